"""Factorisations of I + hG, and what a sparse one would cost."""

from typing import Any

import numpy as np

from refimpl._core.arrays import FLOAT64, Array, power_of_two, row_norms, to_host
from refimpl.backend import Solve
from refimpl.games.operator import Operator


def whole(operator: Operator, h: float, dtype: np.dtype) -> Solve:
    """LU with partial pivoting. A two-player game must be sparse."""
    if not operator.sparse:
        M = operator.dense().astype(dtype, order="C")
        M *= h
        M.reshape(-1)[:: operator.n + 1] = 1
        return operator.backend.lu(M)
    import scipy.sparse as sp

    hM = h * to_host(operator.astype(FLOAT64))
    hG = hM if operator.skew else sp.bmat([[None, hM], [-hM.T, None]])
    # While h‖G‖ is mild the diagonal pivots are safe, and a symmetric ordering fills in far less.
    return _sparse_lu(operator, hG, pivot=h * operator.size.bound > 1e4)


def halved(operator: Operator, h: float, dtype: np.dtype) -> Solve:
    r"""Eliminate the larger player. If that is u,

    .. math:: (I + h^2 A^T A) m_v = r_v + h A^T r_u, \qquad m_u = r_u - h A m_v.

    This squares the condition number, which refinement makes up for while eps·h²‖A‖² < 1.
    """
    xp, (forward, backward) = operator.xp, operator.multipliers(dtype)
    A = operator.astype(dtype) if operator.sparse else operator.dense().astype(dtype, copy=False)
    large, small, sign = slice(operator.p), slice(operator.p, None), 1
    if operator.p < operator.q:
        A, large, small, sign, forward, backward = A.T, small, large, -1, backward, forward
    if operator.sparse:
        hA = h * to_host(A)
        solve_small = _sparse_lu(operator, hA.T @ hA, pivot=False)
    else:
        solve_small = operator.backend.gram_cholesky(A, h)

    def solve(r: Array) -> Array:
        r_large, rhs = xp.ascontiguousarray(r[:, large]), xp.empty((len(r), A.shape[1]), dtype)
        backward(r_large, rhs, sign * h)
        rhs += r[:, small]
        m, moved = xp.empty_like(r), xp.empty_like(r_large)
        m[:, small] = m_small = xp.ascontiguousarray(solve_small(rhs))
        forward(m_small, moved, sign * h)
        m[:, large] = r_large - moved
        return m

    return solve


def _sparse_lu(operator: Operator, M: Any, pivot: bool) -> Solve:
    """Factor I + M on the host."""
    import scipy.sparse as sp
    from scipy.sparse.linalg import splu

    options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    try:
        factors = splu(sp.csc_array(M + sp.identity(M.shape[0], format="csr")), **({} if pivot else options))
    except RuntimeError as error:
        raise np.linalg.LinAlgError(str(error)) from error
    return operator.backend.sparse_lu(factors)


def in_precision(solve: Solve, dtype: np.dtype) -> Solve:
    """A solver for ``dtype`` as one for float64 rows of any size."""
    if dtype == FLOAT64:
        return solve

    def scaled(rows: Array) -> Array:
        unit = float(power_of_two(row_norms(rows).max()))
        return solve((rows / unit).astype(dtype)).astype(FLOAT64) * unit

    return scaled


def fills_in_when_halved(operator: Operator) -> bool:
    """Whether AᵀA has far more entries than A, as it does if A has a dense row."""
    A = to_host(operator.matrix)
    counts = np.diff(A.indptr) if operator.p >= operator.q else np.bincount(A.indices)
    return min(np.square(counts, dtype=float).sum(), min(A.shape) ** 2) > max(50 * A.nnz, 1e6)


def sparse_flops(operator: Operator) -> float:
    """The work of a band LU after a reverse Cuthill-McKee ordering. SuperLU's ordering is seldom worse."""
    import scipy.sparse as sp
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    M = to_host(operator.matrix)
    pattern = sp.csr_array((np.ones(M.nnz, bool), M.indices, M.indptr), M.shape)
    if not operator.skew:
        pattern = sp.bmat([[None, pattern], [pattern.T, None]], format="csr")
    # Hubs go last, as in any fill-reducing ordering. Each widens every front by one.
    hubs = np.diff(pattern.indptr) > max(16, 10 * np.sqrt(operator.n))
    if hubs.any():
        pattern = pattern[~hubs][:, ~hubs]
    n = pattern.shape[0]
    if not n:
        return 2.0 * operator.n**3
    position = np.argsort(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    first, filled = position.copy(), np.diff(pattern.indptr) > 0
    if filled.any():
        nearest = np.minimum.reduceat(position[pattern.indices], pattern.indptr[:-1][filled])
        first[filled] = np.minimum(first[filled], nearest)
    front = np.cumsum(np.bincount(first, minlength=n)) - np.arange(n) + hubs.sum()
    return float(2 * np.square(front, dtype=float).sum() + float(hubs.sum()) ** 3)
