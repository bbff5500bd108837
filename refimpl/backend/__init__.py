"""Backends: the few kernels in which the algorithms spend their time.

The algorithms are written once, in terms of a :class:`Backend`. That class is itself the NumPy backend, and
other backends are subclasses that replace the kernels they can do faster. Its methods come in three families:

- ``krylov.py``: matrix-vector products and the vector updates of the iterative solvers.
- ``dense.py``: factorisations and decompositions.
- ``training.py``: the entrywise updates and batched products of the optimisers and models.

``registry.py`` finds a backend by its name. Every backend factors sparse matrices on the host, by ``sparse_lu.py``,
and ``fill.py`` estimates what that would cost.
"""

from refimpl.backend.dense import Solve, TwoWaySolve
from refimpl.backend.krylov import Multiplier, Scalar
from refimpl.backend.numpy_backend import NUMPY, Backend
from refimpl.backend.registry import MissingBackendError, resolve

__all__ = ["NUMPY", "Backend", "MissingBackendError", "Multiplier", "Scalar", "Solve", "TwoWaySolve", "resolve"]
