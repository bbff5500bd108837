"""Sparse LU by SciPy's SuperLU, arranged so that dense rows cost little and Ctrl-C is heard."""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu, splu

from refimpl._core.arrays import Array
from refimpl._core.interrupts import InBackground
from refimpl.backend.dense import DenseKernels
from refimpl.backend.fill import hubs

_QUICK_UNKNOWNS = 2000
"""Up to this size even a full matrix is factored within about a second, so no thread is started."""

_ON_THE_DIAGONAL = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}

_NARROW_PANELS = {"panel_size": 4, "relax": 1}
"""SuperLU's default of 20 columns a panel needs 20 work vectors, and takes twice as long on a path or a tree."""


class SparseFactors:
    """The factors of I + M, for a sparse M on the host with a symmetric pattern."""

    def __init__(self, M: Any, backend: DenseKernels, pivoting: bool) -> None:
        shifted = sp.csc_array(M + sp.identity(M.shape[0], format="csr"))
        factor = partial(_factor, shifted, pivoting)
        self._background = InBackground(factor) if M.shape[0] > _QUICK_UNKNOWNS else None
        factors, order = factor() if self._background is None else self._background.result
        self._order = None if order is None else backend.asarray(order)
        self._solve = backend.sparse_lu(factors)
        self._xp = backend.xp

    def __del__(self) -> None:
        # Our hold on the factors must end before the thread that made them is told to free them.
        vars(self).pop("_solve", None)

    def solve(self, rows: Array, transposed: bool = False) -> Array:
        solve = partial(self._solve, transposed=True) if transposed else self._solve
        if self._order is None:
            return solve(rows)
        solution = self._xp.empty_like(rows)
        solution[:, self._order] = solve(rows[:, self._order])
        return solution


def has_positive_pivots(S: Any, shift: float) -> bool:
    """Whether S + shift·I is positive definite, for a symmetric S on the host."""
    shifted = sp.csc_array(S + shift * sp.identity(S.shape[0], format="csr"))

    def test() -> bool:
        try:
            factors, _ = _factor(shifted, pivoting=False)
        except np.linalg.LinAlgError:
            return False
        # SuperLU leaves the diagonal only where it meets a zero there.
        return bool((factors.perm_r == factors.perm_c).all() and (factors.U.diagonal() > 0).all())

    return InBackground(test).result if S.shape[0] > _QUICK_UNKNOWNS else test()


def _factor(matrix: Any, pivoting: bool) -> tuple[Any, Array | None]:
    """SuperLU's factors, and the order of the unknowns in them if that was changed beforehand."""
    try:
        if pivoting:
            return splu(matrix, **_NARROW_PANELS), None
        is_hub = hubs(matrix)
        if not is_hub.any():
            return splu(matrix, "MMD_AT_PLUS_A", **_ON_THE_DIAGONAL, **_NARROW_PANELS), None
        order = _hubs_last(matrix, is_hub)
        return splu(matrix[order][:, order], "NATURAL", **_ON_THE_DIAGONAL, **_NARROW_PANELS), order
    except RuntimeError as error:
        # SuperLU reports both a zero pivot and some failed allocations in this way.
        if "singular" in str(error):
            raise np.linalg.LinAlgError(str(error)) from None
        raise MemoryError(str(error)) from None


def _hubs_last(matrix: Any, is_hub: Array) -> Array:
    """A minimum-degree order of the other unknowns, and then the hubs.

    Minimum degree would put them last too, but takes time quadratic in their degree to find that out.
    """
    others = np.flatnonzero(~is_hub)
    if len(others):
        # SciPy gives the order only with a factorisation. One that drops every entry costs next to nothing.
        pattern = matrix[others][:, others]
        pattern.data[:] = 0
        pattern.setdiag(1)
        positions = spilu(pattern, 1, 1, permc_spec="MMD_AT_PLUS_A", **_ON_THE_DIAGONAL, **_NARROW_PANELS).perm_c
        others = others[np.argsort(positions)]
    return np.concatenate([others, np.flatnonzero(is_hub)])
