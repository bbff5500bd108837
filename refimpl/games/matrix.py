"""What the algorithms may ask of a matrix, whether it is dense, sparse or known only by its products."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, namespace, norm, to_host
from refimpl.backend import Backend, Multiplier

Storage: TypeAlias = Literal["dense", "sparse", "matrix_free"]

BOUND_MARGIN = 1 + 1e-6
"""A bound is itself computed in floats. This covers that rounding, for sums of up to 1e9 terms."""

_ROUNDOFF = EPS[FLOAT64] / 2


def product_rounding(terms: int, absolute_norm: float) -> float:
    """The most that a float64 product Mv is off, given ‖|M|‖₂·‖v‖ and the most terms in a row.

    Each term of an inner product is rounded once for each addition, by at most eps/2 (Higham,
    *Accuracy and Stability of Numerical Algorithms*, chapter 3). Two more roundings cover a scale factor.
    """
    return (terms + 2) * _ROUNDOFF * absolute_norm


class Bounds(NamedTuple):
    """What is known of the size of a matrix M."""

    norm: float
    """At least ‖M‖₂."""
    rounding: float
    """A product with a float64 unit vector is off by at most this much."""
    estimate: float | None = None
    """‖M‖₂ from below, if it had to be measured to find the bounds."""

    @classmethod
    def from_entries(cls, absolute_norm: float, terms: int) -> "Bounds":
        """From a bound on ‖|M|‖₂, where |M| holds the absolute values, and the most terms in a row or column."""
        bound = absolute_norm * BOUND_MARGIN
        return cls(bound, product_rounding(terms, bound))


class Matrix(ABC):
    """A checked matrix that no caller can change. ``data`` is the array, sparse matrix or operator behind it."""

    storage: ClassVar[Storage]

    def __init__(self, data: Any) -> None:
        self.data = data

    @classmethod
    @abstractmethod
    def checked(cls, given: Any, name: str, skew: bool) -> tuple[Self, float]:
        """A matrix of our own from a caller's, and the size of its largest entry. With ``skew``, it must be."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.data.shape

    @property
    def dtype(self) -> np.dtype:
        return self.data.dtype

    @property
    def product_eps(self) -> float:
        """The precision of a product with a float64 vector."""
        return EPS[FLOAT64]

    @property
    @abstractmethod
    def stored_entries(self) -> int:
        """How many numbers it holds."""

    def transposed(self) -> Self:
        return type(self)(self.data.T)

    def by_rows(self) -> Self:
        """The same matrix, laid out as ``checked`` leaves one. A transpose is only a view."""
        return self

    def as_diagonal(self) -> Array | None:
        """The diagonal of a square matrix that is known to have no other entry, and otherwise None."""
        return None

    def is_exactly_skew(self) -> bool:
        """Whether a square matrix is known to have Mᵀ = −M."""
        return False

    def tosparse(self) -> Any:
        """The entries as a SciPy matrix on the host. An operator has none."""
        import scipy.sparse

        return scipy.sparse.csr_array(to_host(self.data))

    def on(self, backend: Backend) -> Self:
        """The same matrix in a backend's memory."""
        return type(self)(backend.asarray(self.data))

    def multiplier(self, backend: Backend) -> Multiplier:
        """A function that multiplies rows of this matrix's dtype by it."""
        return backend.multiplier(self.data)

    def absolute_norm(self) -> float | None:
        """‖|M|‖₂ from below, by one round of the power method. None if the entries cannot be seen."""
        magnitudes = abs(self.data)
        row_sums = magnitudes @ namespace(self.data).ones(self.shape[1], self.dtype)
        length = norm(row_sums)
        if not length:
            return 0.0
        return norm(magnitudes.T @ (row_sums / length))

    @abstractmethod
    def astype(self, dtype: np.dtype) -> Self:
        """The matrix for products with vectors of this dtype."""

    @abstractmethod
    def divided_by(self, unit: float) -> Self:
        """M/unit. The unit is plus or minus a power of two, so this rounds nothing."""

    @abstractmethod
    def bounds(self, skew: bool) -> Bounds:
        """Bounds on its norm and on the rounding of its products. ``skew`` may spare some work."""

    @abstractmethod
    def toarray(self, skew: bool) -> Array:
        """The entries, as a dense array that must not be written to. With ``skew``, it is exactly skew."""

    @abstractmethod
    def for_callers(self) -> Any:
        """The data, in a form through which this matrix cannot be changed."""

    @abstractmethod
    def outer_products(self, left: Array, right: Array) -> Any:
        """Σₖ left[k] right[k]ᵀ at the entries that this matrix stores, or None if it stores none."""
