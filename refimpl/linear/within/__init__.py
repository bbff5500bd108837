"""Equilibria within sets: an x in C with F(x)·(y − x) ≥ 0 for every y in C. This is not in Xue and Bailey's paper.

To learn the method, read ``splitting.py``, and then ``search.py``, which runs it and finishes it.
"""
