"""Mixed strategies: the parts of :func:`refimpl.nash`.

The row player picks probabilities x to maximise xᵀAy, and the column player picks y to minimise it. The paper that
this package implements has no constraints, so nothing here is taken from it.

- ``payoffs.py`` shifts and scales A, and multiplies by it.
- ``certificate.py`` bounds the duality gap of a pair of strategies. It alone decides when the work is done.
- ``pivoting.py``, ``interior.py`` and ``splitting.py`` are three methods that propose such pairs.
- ``subgames.py`` runs the first two on the strategies that matter, and ``search.py`` chooses what to run.
"""
