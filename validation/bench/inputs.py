"""The matrices and states of the benchmarks. Each is the same in every run."""

from types import ModuleType
from typing import Literal, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from refimpl import Game
from refimpl._core.arrays import Array

Pattern: TypeAlias = Literal["random", "grid"]

DISTINCT_MATRICES = 1000
"""A stack repeats after so many, since finding the norms of millions would take longer than the race."""

ENTRIES_A_ROW = 5
"""As in the five-point stencil of a grid."""


def skew_stack(count: int, n: int, dtype: DTypeLike, xp: ModuleType = np) -> Array:
    """A stack (count, n, n) of random skew matrices of norm 1, as an array of the library ``xp``."""
    M = np.random.default_rng(0).standard_normal((min(count, DISTINCT_MATRICES), n, n))
    G = M - M.swapaxes(1, 2)
    G /= np.linalg.norm(G, 2, axis=(1, 2), keepdims=True)
    return xp.asarray(G.astype(dtype))[xp.arange(count) % len(G)]


def skew(n: int, dtype: DTypeLike = float) -> Array:
    """One random skew matrix of norm 1."""
    return skew_stack(1, n, dtype)[0]


def sparse_payoff(size: int, pattern: Pattern) -> sp.csr_matrix:
    """A square A of norm about 1, with its entries at "random" places or at the neighbours in a "grid"."""
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(size), ENTRIES_A_ROW)
    if pattern == "grid":
        side = round(size**0.5)
        columns = (rows + np.tile([-side, -1, 0, 1, side], size)) % size
    else:
        columns = rng.integers(size, size=len(rows))
    A = sp.csr_matrix((rng.standard_normal(len(rows)), (rows, columns)), (size, size))
    return A / Game.bilinear(A).norm_estimate


def skew_of_payoff(A: Array | sp.spmatrix) -> Array | sp.spmatrix:
    """G = [[0, A], [−Aᵀ, 0]], for a peer that knows nothing of two players."""
    if sp.issparse(A):
        return sp.bmat([[None, A], [-A.T, None]], format="csr")
    p, q = A.shape
    return np.block([[np.zeros((p, p), A.dtype), A], [-A.T, np.zeros((q, q), A.dtype)]])


def state(n: int, dtype: DTypeLike = float) -> Array:
    """A random x."""
    return np.random.default_rng(1).standard_normal(n).astype(dtype)


def linear_terms(A: sp.spmatrix) -> tuple[Array, Array]:
    """Linear terms a and b with which the game of A has an equilibrium."""
    p, q = A.shape
    return -A @ state(q), -A.T @ state(p)
