"""Products with G, as the solvers see it: scaled, on one backend, and acting on rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, random_vector
from refimpl.backend import Backend, Multiplier, Scalar
from refimpl.games.matrix import Bounds, Matrix
from refimpl.games.norms import estimate_norm

DENSE_LIMIT = 100_000_000
"""The most entries that a sparse or matrix-free game is ever expanded to: 800 MB."""

_DENSE_GROWTH = 16
"""Whoever could store a matrix is taken to have room for this many times its entries."""

KERNEL_ROUNDINGS = 4
"""Rounding each entry once changes G by at most eps/2·‖|G|‖₂. This allows for entries that were computed."""

_MOST_CANCELLATION = 4
"""Where signs are mixed, ‖|G|‖₂ grows to √n times ‖G‖₂. But rounding errors have mixed signs too, and do not."""

Product = Callable[[Array], Array]


@dataclass(frozen=True)
class Block:
    """A block M of G that is alone in its rows and columns: (Gx)[rows] = M x[columns]."""

    rows: slice
    columns: slice
    forward: Product
    """Multiplies by M."""
    backward: Product
    """Multiplies by Mᵀ."""


class Operator(ABC):
    """G/unit on one backend. Inside the solvers, "G" means this scaled matrix.

    Attributes
    ----------
    matrix : what is stored, divided by ``unit``: G itself, or the payoff matrix A of two players.
    p, q : the shape of ``matrix``.
    n : the number of unknowns.
    """

    stores_G: ClassVar[bool]
    n: int

    def __init__(self, matrix: Matrix, unit: float, bounds: Bounds, backend: Backend) -> None:
        self.unscaled = matrix.on(backend)
        self.matrix = self.unscaled.divided_by(unit)
        self.unit = unit
        self.bounds = bounds
        self.backend = backend
        self.xp = backend.xp
        self.p, self.q = matrix.shape
        self._multipliers: dict[tuple[np.dtype, bool], Multiplier] = {}

    def multiplier(self, dtype: np.dtype, transposed: bool = False) -> Multiplier:
        """Products of ``matrix``, or of its transpose, with vectors of this dtype."""
        key = (dtype, transposed)
        if key not in self._multipliers:
            matrix = self._in_float64 if dtype == FLOAT64 else self.matrix.astype(dtype)
            if transposed:
                matrix = matrix.transposed()
            self._multipliers[key] = matrix.multiplier(self.backend)
        return self._multipliers[key]

    @cached_property
    def _in_float64(self) -> Matrix:
        return self.matrix.astype(FLOAT64)

    @abstractmethod
    def multiply(self, rows: Array, out: Array, scale: float) -> Scalar:
        """Set out[i] = scale·G rows[i], both contiguous, and return the sum of the squares of ``out``."""

    @abstractmethod
    def blocks(self) -> list[Block]:
        """The parts into which Gx = b falls."""

    def apply(self, rows: Array, scale: float = 1.0) -> Array:
        """scale·G times each row, as a new array."""
        out = self.xp.empty(rows.shape, rows.dtype)
        self.multiply(self.xp.ascontiguousarray(rows), out, scale)
        return out

    def apply_transposed(self, rows: Array) -> Array:
        return self.apply(rows, -1.0)

    @cached_property
    def norm(self) -> float:
        """An estimate of ‖G‖₂ from below, as a rule within a few percent."""
        if self.bounds.estimate is not None:
            return self.bounds.estimate
        start = random_vector(self.xp, self.n, seed=3)[None]
        return estimate_norm(self.apply, self.apply_transposed, start)

    @cached_property
    def kernel_level(self) -> float:
        """The largest singular value that the rounding of G's entries could explain.

        A direction w with ‖Gw‖ ≤ kernel_level·‖w‖ counts as kernel, in ``solve`` and in ``advance``.
        """
        most = _MOST_CANCELLATION * self.norm
        absolute_norm = self.matrix.absolute_norm()
        if absolute_norm is None:
            absolute_norm = most / 2  # The middle of its range.
        return KERNEL_ROUNDINGS * EPS[self.matrix.dtype] * min(max(absolute_norm, self.norm), most)

    def dense(self) -> Array:
        """``matrix`` as a dense array, which must not be written to."""
        self.require_room(self.p, self.q)
        return self.matrix.toarray(self.stores_G)

    def require_room(self, rows: int, columns: int) -> None:
        """Refuse a dense matrix that is both huge and far larger than what the game stores."""
        if rows * columns > max(DENSE_LIMIT, _DENSE_GROWTH * self.matrix.stored_entries):
            raise ValueError(
                f"This call needs a dense {rows} x {columns} matrix, which is past the limit of "
                f"{DENSE_LIMIT:,} entries. Use solve, or Stepper with solver='auto': they need none."
            )


class SkewOperator(Operator):
    """A game given by G itself."""

    stores_G = True

    def __init__(self, matrix: Matrix, unit: float, bounds: Bounds, backend: Backend) -> None:
        super().__init__(matrix, unit, bounds, backend)
        self.n = self.p

    def multiply(self, rows: Array, out: Array, scale: float) -> Scalar:
        return self.multiplier(rows.dtype)(rows, out, scale)

    def blocks(self) -> list[Block]:
        everything = slice(None)
        return [Block(everything, everything, self.apply, self.apply_transposed)]


class TwoPlayerOperator(Operator):
    """G = [[0, A], [−Aᵀ, 0]], which is never formed. ``u`` and ``v`` are the players' parts of a state."""

    stores_G = False

    def __init__(self, matrix: Matrix, unit: float, bounds: Bounds, backend: Backend) -> None:
        super().__init__(matrix, unit, bounds, backend)
        self.n = self.p + self.q
        self.u = slice(self.p)
        self.v = slice(self.p, None)

    def times_A(self, v: Array, /, scale: float = 1.0) -> Array:
        """scale·Av for each row v, as a new array."""
        out = self.xp.empty((len(v), self.p), v.dtype)
        self.multiplier(v.dtype)(self.xp.ascontiguousarray(v), out, scale)
        return out

    def times_AT(self, u: Array, /, scale: float = 1.0) -> Array:
        """scale·Aᵀu for each row u, as a new array."""
        out = self.xp.empty((len(u), self.q), u.dtype)
        self.multiplier(u.dtype, transposed=True)(self.xp.ascontiguousarray(u), out, scale)
        return out

    def multiply(self, rows: Array, out: Array, scale: float) -> Scalar:
        if len(rows) > 1:
            out[:, self.u] = self.times_A(rows[:, self.v], scale)
            out[:, self.v] = self.times_AT(rows[:, self.u], -scale)
            return self.backend.squared_norm(out)
        # The two parts of a single row are contiguous, so nothing is copied.
        times_A = self.multiplier(rows.dtype)
        times_AT = self.multiplier(rows.dtype, transposed=True)
        return times_A(rows[:, self.v], out[:, self.u], scale) + times_AT(rows[:, self.u], out[:, self.v], -scale)

    def blocks(self) -> list[Block]:
        return [
            Block(self.u, self.v, self.times_A, self.times_AT),
            Block(self.v, self.u, lambda u: self.times_AT(u, -1.0), lambda v: self.times_A(v, -1.0)),
        ]
