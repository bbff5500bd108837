"""Products with the matrix of a monotone game, whose symmetric part is positive semidefinite and not zero.

The solvers call it G here too.
"""

from functools import cached_property
from typing import Any

from refimpl._core.arrays import Array
from refimpl.backend import Backend, Scalar
from refimpl.games.dense import DenseMatrix
from refimpl.games.matrix import Matrix, Storage
from refimpl.games.operator import Operator, Structure, TwoPlayerOperator

_SMALL_REGULARISER = 2000
"""Beside a dense A, a sparse P or Q of at most this size is best made dense too: that takes 32 MB."""


class MonotoneOperator(Operator):
    """A game given by its whole matrix."""

    stores_G = True
    is_skew = False

    def multiply(self, rows: Array, out: Array, scale: float) -> Scalar:
        return self.multiplier(rows.dtype)(rows, out, scale)

    def apply_transposed(self, rows: Array, scale: float = 1.0) -> Array:
        return self._product(rows, scale, transposed=True)

    @staticmethod
    def transposed_parts(parts: tuple[Matrix, ...]) -> tuple[Matrix, ...]:
        return (parts[0].transposed().by_rows(),)


class QuadraticOperator(Operator):
    """G = [[P, A], [−Aᵀ, Q]], which is never formed. ``coupling`` is the skew game of A alone."""

    stores_G = False
    is_skew = False

    def __init__(self, structure: Structure, backend: Backend) -> None:
        super().__init__(structure, backend)
        self.P, self.Q = self.parts[1:]
        self.coupling = TwoPlayerOperator(Structure(TwoPlayerOperator, (self.matrix,), 1.0, self.bounds), backend)
        self.u = self.coupling.u
        self.v = self.coupling.v

    @cached_property
    def storage(self) -> Storage:
        storage = super().storage
        if storage == "sparse" and isinstance(self.matrix, DenseMatrix):
            room = max(_SMALL_REGULARISER**2, self.matrix.stored_entries)
            sparse = [part for part in (self.P, self.Q) if part.storage == "sparse" and part.as_diagonal() is None]
            if all(part.shape[0] ** 2 <= room for part in sparse):
                return "dense"
        return storage

    def multiply(self, rows: Array, out: Array, scale: float) -> Scalar:
        self.coupling.multiply(rows, out, scale)
        self._add_regularisers(rows, out, scale)
        return self.backend.squared_norm(out)

    def apply_transposed(self, rows: Array, scale: float = 1.0) -> Array:
        out = self.coupling.apply_transposed(rows, scale)
        self._add_regularisers(rows, out, scale)
        return out

    def _add_regularisers(self, rows: Array, out: Array, scale: float) -> None:
        out[:, self.u] += self._product(rows[:, self.u], scale, part=1)
        out[:, self.v] += self._product(rows[:, self.v], scale, part=2)

    @staticmethod
    def layout(parts: list[Any]) -> list[list[Any]]:
        A, P, Q = parts
        return [[P, A], [-A.T, Q]]
