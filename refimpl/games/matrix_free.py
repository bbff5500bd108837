"""A matrix known only by its products, and the probes that stand in for looking at its entries."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, Self

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, namespace, norm, random_vector
from refimpl.backend import Backend, Multiplier, Scalar
from refimpl.games.matrix import Bounds, Matrix
from refimpl.games.norms import estimate_norm

PROBE_TOLERANCE = 1000
"""The multiple of eps by which an operator may miss linearity and the adjoint identity: room for long sums."""

_NORM_SAFETY = 2
"""The estimate of the norm is a few percent short, so twice that serves as a bound."""

_HIDDEN_ROUNDINGS = 16
"""An operator may be a chain of several. Its product is taken to be within this plus √n eps of exact."""


class MatrixFree(Matrix):
    """``factor`` times a caller's LinearOperator, or its transpose.

    The operator only ever sees 1-D vectors, which it may keep or overwrite.
    """

    storage = "matrix_free"

    def __init__(self, data: Any, is_transposed: bool = False, factor: float = 1.0) -> None:
        super().__init__(data)
        self.is_transposed = is_transposed
        self.factor = factor

    @classmethod
    def checked(cls, given: Any, name: str, skew: bool) -> tuple[Self, float]:
        matrix = cls(given)
        inputs.working_dtype(np.dtype(given.dtype), name)
        return matrix, matrix._probe(name, skew)

    @property
    def xp(self) -> ModuleType:
        return namespace(self.data)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = map(int, self.data.shape)
        return (columns, rows) if self.is_transposed else (rows, columns)

    @property
    def dtype(self) -> np.dtype:
        return inputs.working_dtype(np.dtype(self.data.dtype), "The operator")

    @property
    def product_eps(self) -> float:
        return EPS[self.dtype]

    @property
    def stored_entries(self) -> int:
        return 0

    def transposed(self) -> Self:
        return type(self)(self.data, not self.is_transposed, self.factor)

    def on(self, backend: Backend) -> Self:
        if self.xp is not backend.xp:
            raise TypeError(f"The {backend.name} backend cannot run a LinearOperator on {self.xp.__name__} arrays.")
        return self

    def multiplier(self, backend: Backend) -> Multiplier:
        def multiply(rows: Array, out: Array, scale: float) -> Scalar:
            self._multiply(rows, out, scale)
            return backend.squared_norm(out)

        return multiply

    def absolute_norm(self) -> None:
        return None

    def astype(self, dtype: np.dtype) -> Self:
        return self

    def divided_by(self, unit: float) -> Self:
        return type(self)(self.data, self.is_transposed, self.factor / unit)

    def bounds(self, skew: bool) -> Bounds:
        # A skew operator need not have an rmatvec.
        transpose = self.divided_by(-1) if skew else self.transposed()
        start = random_vector(self.xp, self.shape[1], seed=3)[None]
        estimate = estimate_norm(self.times, transpose.times, start)
        roundings = _HIDDEN_ROUNDINGS + math.sqrt(max(self.shape))
        return Bounds(_NORM_SAFETY * estimate, roundings * self.product_eps * estimate, estimate)

    def toarray(self, skew: bool) -> Array:
        rows, columns = self.shape
        # One product for each column, or for each row if those are fewer.
        if rows < columns:
            dense = self.transposed().times(self.xp.eye(rows))
        else:
            dense = self.times(self.xp.eye(columns)).T.copy()
        inputs.finite_peak(dense, "The operator's output")
        return (dense - dense.T) / 2 if skew else dense

    def for_callers(self) -> Any:
        return self.data

    def outer_products(self, left: Array, right: Array) -> None:
        return None

    def _rmatvec(self, vector: Array) -> Array:
        return self.data.rmatvec(vector)

    def _wrong_adjoint(self, name: str) -> str:
        return f"{name}'s rmatvec is not the adjoint of its matvec: u·{name}v differs from v·{name}ᵀu."

    def _multiply(self, rows: Array, out: Array, scale: float) -> None:
        product = self._rmatvec if self.is_transposed else self.data.matvec
        # As a float64, so that a float32 product is not scaled out of its range.
        factor = np.float64(scale * self.factor)
        for row, image in zip(rows, out, strict=True):
            self.xp.multiply(product(row.copy()).reshape(-1), factor, out=image)

    def times(self, rows: Array) -> Array:
        """The product with each row, as a new float64 array."""
        out = self.xp.empty((len(rows), self.shape[0]))
        self._multiply(rows, out, 1.0)
        return out

    def _probe(self, name: str, skew: bool) -> float:
        """Refuse an operator M that is not linear, or not skew, or has a wrong adjoint. Returns ‖Mv‖."""
        rows, columns = self.shape

        def image(product: Callable[[Array], Array], vector: Array) -> Array:
            output = inputs.finite_array(product(vector.copy()), f"The output of {name}")
            return output.reshape(-1).astype(FLOAT64)

        u = random_vector(self.xp, rows, seed=0)
        v = random_vector(self.xp, columns, seed=1)
        w = random_vector(self.xp, columns, seed=2)
        Mv = image(self.data.matvec, v)
        Mw = image(self.data.matvec, w)
        try:
            MTu = -image(self.data.matvec, u) if skew else image(self._rmatvec, u)
        except NotImplementedError:
            raise TypeError(f"{name} has no adjoint. Give the LinearOperator an rmatvec.") from None

        allowed = PROBE_TOLERANCE * self.product_eps * (norm(MTu) + norm(Mv) + norm(Mw))
        if norm(image(self.data.matvec, v + w) - Mv - Mw) > allowed:
            raise ValueError(
                f"{name} is not linear to {self.dtype} precision. Check its matvec, and that its dtype is "
                "the one it computes in. A constant term belongs in c."
            )

        # An inner product with a random unit vector shrinks both a defect and rounding by √n.
        defect = max(abs(float(u @ Mv - MTu @ v)), abs(float(u @ Mw - MTu @ w)))
        if defect > allowed / math.sqrt(min(rows, columns)):
            if skew:
                raise ValueError(
                    "G is not skew-symmetric: u·Gv differs from −v·Gu. For a payoff matrix, use Game.bilinear(A)."
                )
            raise ValueError(self._wrong_adjoint(name))
        return max(norm(Mv), norm(Mw))


class SymmetricMatrixFree(MatrixFree):
    def _rmatvec(self, vector: Array) -> Array:
        return self.data.matvec(vector)

    def _wrong_adjoint(self, name: str) -> str:
        return f"{name} is not symmetric: u·{name}v differs from v·{name}u. Pass an operator for ({name} + {name}ᵀ)/2."
