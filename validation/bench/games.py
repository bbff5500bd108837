"""The inputs of the benchmarks."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from refimpl import Game


def skew_stack(count: int, n: int, dtype: Any, xp: Any = np) -> Any:
    """Random skew matrices of norm 1. They repeat after a thousand."""
    M = np.random.default_rng(0).standard_normal((min(count, 1000), n, n))
    G = M - M.swapaxes(1, 2)
    G /= np.linalg.norm(G, 2, axis=(1, 2), keepdims=True)
    return xp.asarray(G.astype(dtype))[xp.arange(count) % len(G)]


def sparse_payoff(size: int, structure: str) -> sp.csr_matrix:
    """A square A of norm about 1: five "random" entries a row, or the five-point pattern of a "grid"."""
    rng, rows = np.random.default_rng(0), np.repeat(np.arange(size), 5)
    if structure == "grid":
        side = round(size**0.5)
        columns = (rows + np.tile([-side, -1, 0, 1, side], size)) % size
    else:
        columns = rng.integers(size, size=len(rows))
    A = sp.csr_matrix((rng.standard_normal(len(rows)), (rows, columns)), (size, size))
    return A / Game.bilinear(A).norm_estimate


def whole(A: Any) -> Any:
    """G for a payoff matrix."""
    if sp.issparse(A):
        return sp.bmat([[None, A], [-A.T, None]], format="csr")
    p, q = A.shape
    return np.block([[np.zeros((p, p), A.dtype), A], [-A.T, np.zeros((q, q), A.dtype)]])


def state(n: int, dtype: Any = float) -> np.ndarray:
    return np.random.default_rng(1).standard_normal(n).astype(dtype)
