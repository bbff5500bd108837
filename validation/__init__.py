"""Checks of the claims made for the method, experiments and benchmarks. Run ``python -m validation``."""
