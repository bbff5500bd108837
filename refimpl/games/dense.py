"""A matrix with all of its entries stored."""

from typing import Any, Self

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import Array, namespace, norm, read_only
from refimpl.games.matrix import Bounds, Matrix


class DenseMatrix(Matrix):
    storage = "dense"
    data: Array

    @classmethod
    def checked(cls, given: Any, name: str, skew: bool) -> tuple[Self, float]:
        own = given.copy(order="C")
        largest = inputs.finite_peak(own, name)
        if skew and not inputs.is_own_mirror(own):
            own = inputs.skew_part(own)
        return cls(own), largest

    @property
    def stored_entries(self) -> int:
        return self.data.size

    def by_rows(self) -> Self:
        return type(self)(self.data.copy(order="C"))

    def as_diagonal(self) -> Array | None:
        count_nonzero = namespace(self.data).count_nonzero
        diagonal = self.data.diagonal()
        return diagonal if count_nonzero(self.data) == count_nonzero(diagonal) else None

    def absolute_norm(self) -> float:
        # Without NumPy's BLAS, whose threads would still be spinning during SciPy's factorisation.
        magnitudes = abs(self.data)
        row_sums = magnitudes.sum(axis=1)
        length = norm(row_sums)
        return norm(namespace(magnitudes).einsum("ij,i->j", magnitudes, row_sums / length)) if length else 0.0

    def is_exactly_skew(self) -> bool:
        return inputs.is_own_mirror(self.data)

    def astype(self, dtype: np.dtype) -> Self:
        return type(self)(self.data.astype(dtype, copy=False))

    def divided_by(self, unit: float) -> Self:
        if unit == 1:
            return self
        return type(self)(self.data / self.dtype.type(unit))

    def bounds(self, skew: bool) -> Bounds:
        return Bounds.from_entries(norm(self.data), max(self.data.shape))  # The Frobenius norm.

    def toarray(self, skew: bool) -> Array:
        return self.data

    def for_callers(self) -> Array:
        return read_only(self.data)

    def outer_products(self, left: Array, right: Array) -> Array:
        return left.T @ right
