"""A diagonal matrix, as the regularisers of a quadratic game mostly are."""

from typing import Any, Self

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import Array, namespace, peak, read_only, to_host
from refimpl.backend import Backend, Multiplier, Scalar
from refimpl.games.matrix import Bounds, Matrix


class DiagonalMatrix(Matrix):
    """``data`` is the diagonal."""

    storage = "sparse"
    data: Array

    @classmethod
    def checked(cls, given: Any, name: str, skew: bool) -> tuple[Self, float]:
        return cls(given.copy()), inputs.finite_peak(given, name)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.data), len(self.data)

    @property
    def stored_entries(self) -> int:
        return len(self.data)

    def multiplier(self, backend: Backend) -> Multiplier:
        def multiply(rows: Array, out: Array, scale: float) -> Scalar:
            backend.xp.multiply(rows, self.data, out=out)
            out *= scale
            return backend.squared_norm(out)

        return multiply

    def absolute_norm(self) -> float:
        return peak(self.data)

    def as_diagonal(self) -> Array:
        return self.data

    def astype(self, dtype: np.dtype) -> Self:
        return type(self)(self.data.astype(dtype, copy=False))

    def divided_by(self, unit: float) -> Self:
        return type(self)(self.data / self.dtype.type(unit))

    def bounds(self, skew: bool) -> Bounds:
        return Bounds.from_entries(peak(self.data), terms=1)

    def toarray(self, skew: bool) -> Array:
        return namespace(self.data).diag(self.data)

    def tosparse(self) -> Any:
        import scipy.sparse

        return scipy.sparse.diags_array(to_host(self.data), format="csr")

    def for_callers(self) -> Any:
        return read_only(self.data)

    def outer_products(self, left: Array, right: Array) -> Any:
        return (left * right).sum(axis=0)


class MultipleOfIdentity(DiagonalMatrix):
    """A diagonal that the caller gave as one number, and gets back as one."""

    def for_callers(self) -> float:
        return float(self.data[0])

    def outer_products(self, left: Array, right: Array) -> float:
        return float((left * right).sum())
