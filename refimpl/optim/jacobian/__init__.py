"""Models J of the Jacobian, and solvers for (I + hB) y = f, where B = SJS is J in the metric M = S⁻².

A model is a sum of ``parts``. GMRES, in ``krylov``, solves with any sum. A ``dense`` part that stands alone has an
exact solver of its own.
"""
