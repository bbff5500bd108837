"""Solvers for the midpoint equation (I + hG) m = r, and for its limit Gd = F as h grows without bound.

``protocol.py`` says what a solver is, ``planner.py`` which ones to try, and ``judge.py`` whether an answer
is good. Each solver has the file of its name. All of them work on G/unit and on rows of norm about 1.
"""
