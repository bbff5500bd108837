"""Calls to the user's functions, and checks on what they return."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT32, Array, to_host
from refimpl._core.errors import ConvergenceError, NonFiniteError
from refimpl.backend import Backend

Field: TypeAlias = Callable[[Array], ArrayLike]
"""``field(x)``: each player's gradient of its own loss, in the shape of x."""

Product: TypeAlias = Callable[[Array, Array], ArrayLike]
"""``product(x, v)``: a matrix that belongs to the point x, times v."""

Outputs: TypeAlias = Callable[[Array], ArrayLike]
"""``outputs(x)``: a network's outputs on a few examples."""

_FLOAT16 = np.dtype(np.float16)
_FLOAT16_EPS = 2.0**-10


class NoisyFieldError(ConvergenceError, ValueError):
    """A function gave two different answers at one point, within one step. ``rows`` lists the problems."""


def require_finite(finite: np.ndarray, name: str) -> None:
    """``finite`` has one entry for each problem."""
    if not finite.all():
        raise NonFiniteError(
            f"{name} is not finite: it contains NaN or inf. The optimiser is as it was before this step.",
            np.flatnonzero(~finite).tolist(),
        )


def require_no_noise(noisy: np.ndarray, name: str) -> None:
    """``noisy`` has one entry for each problem."""
    if noisy.any():
        raise NoisyFieldError(
            f"{name} is random: two calls at the same x give different values. Dropout, fresh noise "
            "or a new minibatch in each call does this. Draw them once before each step, or reseed the generator "
            "at the start of each call. The optimiser is as it was before this step.",
            rows=np.flatnonzero(noisy).tolist(),
        )


class Evaluator:
    """The user's functions during one step. It turns rows (k, n) into the user's shape, and back.

    Attributes
    ----------
    x : array, shape (k, n)
        Where the step starts.
    shape : tuple
        The shape in which the user gave it.
    field_calls : int
    returned_eps : float
        That of the coarsest dtype among x and the fields and products so far.
    """

    def __init__(self, field: Field, x: Array, backend: Backend) -> None:
        self.backend = backend
        self.shape = x.shape
        self.dtype = x.dtype
        self.x = x.reshape(-1, x.shape[-1])
        self.field_calls = 0
        self.returned_eps = EPS[x.dtype]
        self._field = field
        self._given_x = x
        self._latest_rows = self.x
        self._latest_point = x

    def point(self, rows: Array) -> Array:
        """Rows in the user's shape and precision. The same rows give the same object, so a model can reuse work."""
        if rows is self.x:
            return self._given_x
        if rows is not self._latest_rows:
            self._latest_rows = rows
            self._latest_point = rows.astype(self.dtype, copy=False).reshape(self.shape)
        return self._latest_point

    def array(self, value: Any, name: str) -> Array:
        """What a user's function returned, as a real array of this backend."""
        if getattr(value, "dtype", None) == _FLOAT16:
            self.returned_eps = max(self.returned_eps, _FLOAT16_EPS)
            value = value.astype(FLOAT32)
        return self.backend.asarray(inputs.real_array(value, name))

    def rows(self, value: ArrayLike, name: str) -> Array:
        """The same, as rows in the precision of x. They may be a buffer that the function fills again."""
        array = self.array(value, name)
        self.returned_eps = max(self.returned_eps, EPS[array.dtype])
        if array.shape != self.shape:
            raise ValueError(f"{name} has shape {array.shape}, but x has shape {self.shape}.")
        return self.backend.xp.ascontiguousarray(array, self.dtype).reshape(self.x.shape)

    def trial_field(self, rows: Array) -> Array:
        """The field at a point where it may overflow."""
        self.field_calls += 1
        return self.rows(self._field(self.point(rows)), "field(x)")

    def field(self, rows: Array, *, to_be_squared: bool = False) -> Array:
        """The field, which must be finite. If it is ``to_be_squared``, so must its square."""
        F = self.trial_field(rows)
        if not self._has_finite_squares(F):
            self.require_finite(F, "The field")
            if to_be_squared:
                self.require_finite(F * F, f"The square of the field, which Adam's scaling keeps in {self.dtype},")
        return F

    def require_finite(self, rows: Array, name: str) -> None:
        if not self._has_finite_squares(rows):
            require_finite(to_host(self.backend.xp.isfinite(rows).all(axis=1)), name)

    def _has_finite_squares(self, rows: Array) -> bool:
        """A sum of squares is the quickest look at every entry. It can also overflow when they are all finite."""
        return bool(np.isfinite(to_host(self.backend.inner_products(rows[None], rows))).all())

    def column(self, values: ArrayLike) -> Array:
        """A number for each problem, in a form that multiplies rows in the precision of x."""
        return self.backend.column(values, self.dtype)
