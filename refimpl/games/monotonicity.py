"""Checking that a symmetric matrix S has no negative eigenvalue, as the symmetric part of a monotone one has none.

Every error bound rests on that: with S ⪰ −δI, ‖(I + hJ)⁻¹‖₂ ≤ 1/(1 − hδ). A matrix such as XᵀX is semidefinite
only up to rounding, so the check passes a tiny δ, the *deficit*, and the bounds take it into account.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from refimpl._core.arrays import EPS, FLOAT64, Array, is_sparse, norm, random_vector, to_host
from refimpl._core.inputs import SKEW_TOLERANCE

_CHOLESKY_ROUNDINGS = 16
"""Cholesky's method is taken to be exact for a matrix within this plus √n times eps·‖S‖ of S."""

_MOST_FLOPS = 2e10
"""A sparse S whose factorisation would take more, about ten seconds, is probed by products instead."""

_LANCZOS_STEPS = 200
"""So many find a negative eigenvalue down to about a thousandth of ‖S‖, and often a far smaller one."""

_EXHAUSTED = 1e-6
"""A new Lanczos vector this much shorter than ‖S‖ may be float32 rounding alone: the space is complete."""


class NotSemidefinite(Exception):
    """``eigenvalue`` is at least the most negative one, or None if only its sign is known."""

    def __init__(self, eigenvalue: float | None) -> None:
        super().__init__()
        self.eigenvalue = eigenvalue


def deficit_of_entries(S: Any, size: float, dtype: np.dtype) -> float:
    """δ for a dense or sparse S. The entries that S came from were in ``dtype``, in a matrix of this ``size``."""
    S = to_host(S).astype(FLOAT64, copy=False)
    n = S.shape[0]
    row_sums = np.ravel(abs(S).sum(axis=1))
    # Gershgorin: no eigenvalue is below a diagonal entry less the rest of its row.
    lower_bound = float((2 * S.diagonal() - row_sums).min())
    if lower_bound >= 0:
        return 0.0
    S_norm = min(float(row_sums.max()), norm(S.data if is_sparse(S) else S))
    rounding = (_CHOLESKY_ROUNDINGS + math.sqrt(n)) * EPS[FLOAT64] * S_norm
    if -lower_bound <= rounding:
        return -lower_bound

    tolerated = max(SKEW_TOLERANCE * EPS[dtype] * size, rounding)
    if is_sparse(S) and _factoring_flops(S) > _MOST_FLOPS:
        require_no_negative_product(lambda v: S @ v, np, n, tolerated)
        return 0.0
    # If S + sI has a Cholesky factor, no eigenvalue is below −s − rounding.
    for shift in sorted({-rounding, rounding, max(rounding, EPS[dtype] * S_norm), tolerated}):
        if _is_definite(S, shift):
            return shift + rounding
    require_no_negative_product(lambda v: S @ v, np, n, tolerated)  # For the size of the eigenvalue.
    raise NotSemidefinite(None)


def _factoring_flops(S: Any) -> float:
    from refimpl.backend.fill import factorisation_flops

    return factorisation_flops(S)


def _is_definite(S: Any, shift: float) -> bool:
    if is_sparse(S):
        from refimpl.backend.sparse_lu import has_positive_pivots

        return has_positive_pivots(S, shift)
    shifted = S.copy()
    shifted.flat[:: len(S) + 1] += shift
    return scipy.linalg.lapack.dpotrf(shifted.T, lower=True, overwrite_a=True, clean=False)[1] == 0


def require_no_negative_product(times_S: Callable[[Array], Array], xp: Any, n: int, tolerated: float) -> None:
    """Look for a v with vᵀSv < −tolerated·‖v‖² by the Lanczos iteration. Finding none is evidence, not proof."""
    v = random_vector(xp, n, seed=4)
    v /= norm(v)
    v_before: Array | float = 0.0
    diagonal: list[float] = []
    beside = [0.0]
    for _ in range(min(2 * n, _LANCZOS_STEPS)):
        w = times_S(v) - beside[-1] * v_before
        diagonal.append(float((w * v).sum()))
        w -= diagonal[-1] * v
        beside.append(norm(w))
        if beside[-1] <= _EXHAUSTED * max(*beside, *map(abs, diagonal)):
            break
        v_before = v
        v = w / beside[-1]
    least = float(scipy.linalg.eigvalsh_tridiagonal(diagonal, beside[1:-1])[0])
    if least < -tolerated:
        raise NotSemidefinite(least)
