"""Products with G, and what is known of its size."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, is_sparse, namespace, norm, power_of_two
from refimpl.backend import Backend, Multiplier, Scalar
from refimpl.games.matrix_free import MatrixFree, random_vector

DENSE_LIMIT = 100_000_000
"""The most entries that a sparse or matrix-free game is ever expanded to (800 MB)."""


@dataclass(frozen=True)
class Size:
    """The algorithms work on G/unit, so that no product or square leaves the range of the floats."""

    unit: float
    bound: float
    """At least ‖G/unit‖₂, and at least the 2-norm of its entrywise absolute value."""
    rounding: float
    """A float64 product with a unit vector is off by at most this much."""
    estimate: float | None = None
    """‖G/unit‖₂ from below, if it had to be measured already."""


def measure(matrix: Any, largest: float, skew: bool) -> Size:
    unit = 1.0 if largest == 0 or 2.0**-20 < largest < 2.0**20 else float(power_of_two(largest))
    matrix = divided(matrix, unit)
    if isinstance(matrix, MatrixFree):
        rows, xp = matrix.shape[0], matrix.xp
        estimate = estimate_norm(
            lambda v: matrix.multiply(v, xp.empty((1, rows))),
            lambda v: (matrix if skew else matrix.T).multiply(v, xp.empty((1, matrix.shape[1]))),
            random_vector(xp, matrix.shape[1], 3)[None],
            skew,
        )
        terms = 16 + math.sqrt(max(matrix.shape))
        return Size(unit, 2 * estimate, terms * EPS[matrix.dtype] * estimate, estimate)
    if is_sparse(matrix):
        bound, terms = _sparse_bound(matrix, skew) if matrix.nnz else (0.0, 0)
    else:
        bound, terms = norm(matrix), max(matrix.shape)
    bound *= 1 + 1e-6
    return Size(unit, bound, (terms + 2) * EPS[FLOAT64] / 2 * bound)


def _sparse_bound(csr: Any, skew: bool) -> tuple[float, int]:
    """min(‖M‖_F, √(‖M‖₁‖M‖∞)), and the most entries in a row or column."""
    xp = namespace(csr)
    magnitudes = type(csr)((abs(csr.data).astype(FLOAT64, copy=False), csr.indices, csr.indptr), csr.shape)
    row_sum = float((magnitudes @ xp.ones(csr.shape[1])).max())
    column_sum = row_sum if skew else float((magnitudes.T @ xp.ones(csr.shape[0])).max())
    terms = int(xp.diff(csr.indptr).max())
    if not skew:
        magnitudes.data[:] = 1
        terms = max(terms, int((magnitudes.T @ xp.ones(csr.shape[0])).max()))
    del magnitudes
    return min(norm(csr.data), math.sqrt(row_sum * column_sum)), terms


def divided(matrix: Any, unit: float) -> Any:
    if unit == 1:
        return matrix
    if isinstance(matrix, MatrixFree):
        return replace(matrix, factor=matrix.factor / unit)
    if is_sparse(matrix):
        return type(matrix)((divided(matrix.data, unit), matrix.indices, matrix.indptr), matrix.shape)
    return matrix / matrix.dtype.type(unit)


def estimate_norm(
    forward: Callable[[Array], Array], backward: Callable[[Array], Array], start: Array, skew: bool
) -> float:
    """‖M‖₂ from below, by twelve products of Golub-Kahan bidiagonalisation."""
    current, previous, lengths = start / norm(start), 0.0, [0.0]
    for product in (forward, backward) * 6:
        following = product(current)
        following += (lengths[-1] if skew else -lengths[-1]) * previous
        lengths.append(norm(following))
        if not math.isfinite(lengths[-1]):
            raise ValueError("The operator's output is not finite: it contains NaN or inf.")
        if lengths[-1] <= 1e-5 * max(lengths):
            break
        following /= lengths[-1]
        current, previous = following, current
    return float(np.linalg.eigvalsh(np.diag(lengths[1:], -1))[-1])


class Operator:
    """G/unit on one backend, acting on the rows of (k, n) arrays. ``matrix`` is G/unit, or A/unit."""

    def __init__(self, matrix: Any, skew: bool, size: Size, backend: Backend) -> None:
        self.original, self.matrix = matrix, divided(matrix, size.unit)
        self.skew, self.size, self.backend, self.xp = skew, size, backend, backend.xp
        self.p, self.q = matrix.shape
        self.n = self.p if skew else self.p + self.q
        self.matrix_free, self.sparse = isinstance(matrix, MatrixFree), is_sparse(matrix)
        self._multipliers: dict[np.dtype, tuple[Multiplier, Multiplier]] = {}

    def multipliers(self, dtype: np.dtype) -> tuple[Multiplier, Multiplier]:
        """Products with A and Aᵀ, or with G twice, for vectors of this dtype."""
        if dtype not in self._multipliers:
            M = self.astype(dtype)
            forward = self._multiplier(M)
            self._multipliers[dtype] = forward, (forward if self.skew else self._multiplier(M.T))
        return self._multipliers[dtype]

    def _multiplier(self, M: Any) -> Multiplier:
        if self.matrix_free:
            return lambda rows, out, scale: self.backend.squared_norm(M.multiply(rows, out, scale))
        return self.backend.multiplier(M)

    def astype(self, dtype: np.dtype) -> Any:
        M = self.matrix
        if self.matrix_free or M.dtype == dtype:
            return M
        return type(M)((M.data.astype(dtype), M.indices, M.indptr), M.shape) if self.sparse else M.astype(dtype)

    def multiply(self, rows: Array, out: Array, scale: float) -> Scalar:
        """The backend's ``Multiplier`` for the whole of G."""
        forward, backward = self.multipliers(rows.dtype)
        if self.skew:
            return forward(rows, out, scale)
        u, v = slice(self.p), slice(self.p, None)
        if len(rows) == 1:
            return forward(rows[:, v], out[:, u], scale) + backward(rows[:, u], out[:, v], -scale)
        Av, ATu = (self.xp.empty((len(rows), size), rows.dtype) for size in (self.p, self.q))
        total = forward(rows[:, v].copy(), Av, scale) + backward(rows[:, u].copy(), ATu, -scale)
        out[:, u], out[:, v] = Av, ATu
        return total

    def apply(self, rows: Array, scale: float = 1.0) -> Array:
        """scale·G times each row, as a new array."""
        out = self.xp.empty(rows.shape, rows.dtype)
        self.multiply(self.xp.ascontiguousarray(rows), out, scale)
        return out

    @cached_property
    def norm(self) -> float:
        """An estimate of ‖G/unit‖₂ from below, as a rule within a few percent."""
        if self.size.estimate is not None:
            return self.size.estimate
        start = random_vector(self.xp, self.n, 3)[None]
        return estimate_norm(self.apply, self.apply, start, skew=True)

    def dense(self) -> Array:
        """``matrix`` as a dense array."""
        return self._expand(self.matrix)

    def dense_original(self) -> Array:
        return self._expand(self.original)

    def _expand(self, matrix: Any) -> Array:
        if not self.sparse and not self.matrix_free:
            return matrix
        self.require_room(self.p, self.q)
        dense = matrix.toarray()
        return (dense - dense.T) / 2 if self.matrix_free and self.skew else dense

    def require_room(self, rows: int, columns: int) -> None:
        """Refuse a dense matrix that is both huge and far larger than what the game stores."""
        stored = 0 if self.sparse or self.matrix_free else self.p * self.q
        if rows * columns > max(DENSE_LIMIT, 16 * stored):
            raise ValueError(
                f"This call needs a dense {rows} x {columns} matrix, which is past the limit of "
                f"{DENSE_LIMIT:,} entries. Use solve, or Stepper with solver='auto': they need none."
            )
