"""What is known at the point where a step starts."""

import numpy as np

from refimpl._core.arrays import EPS, Array
from refimpl.optim import rounding
from refimpl.optim.evaluator import Evaluator
from refimpl.optim.formulas import moved
from refimpl.optim.metrics import Scaling
from refimpl.optim.rounding import Rounding


class Start:
    """The point x, the scaled field f = SF(x), and what has been found out about the field so far.

    Parameters
    ----------
    calls : Evaluator
    F : array
        The field at x, which no later call may overwrite.
    scaling : Scaling
    longest : ndarray
        The longest half step that will be tried.

    Attributes
    ----------
    rounding : Rounding or None
        None until something needs it enough to pay for ``measure``.
    """

    def __init__(self, calls: Evaluator, F: Array, scaling: Scaling, longest: np.ndarray) -> None:
        self.calls = calls
        self.backend = calls.backend
        self.x = calls.x
        self.eps = EPS[calls.dtype]
        self.scaling = scaling
        self.f = scaling.apply(F)
        self.rounding: Rounding | None = None
        self._F = F
        self._longest = longest
        self._repeated = False

    def require_repeatable(self) -> None:
        """Raise if the field is random. It costs one call, the first time."""
        if not self._repeated:
            self.calls.require_repeatable(self._F)
            self._repeated = True

    def measure(self) -> Rounding:
        """The field's rounding. It costs from six to about thirty calls, the first time."""
        if self.rounding is None:
            self.require_repeatable()
            self.rounding = rounding.measure(self.calls, self.scaling, self.f, self._longest)
        return self.rounding

    @property
    def precision(self) -> float | np.ndarray:
        """The eps of the field: that of x, unless it was measured."""
        return self.eps if self.rounding is None else self.rounding.precision

    def scaled_field(self, point: Array) -> Array:
        """SF at a point where it may overflow."""
        return self.scaling.apply(self.calls.trial_field(point))

    def moved(self, direction: Array, length: np.ndarray) -> Array:
        """x − length·direction, worked out in the precision of the direction and rounded to that of x."""
        x = self.x.astype(direction.dtype, copy=False)
        point = self.backend.fuse(moved)(x, direction, self.backend.column(length, direction.dtype))
        return point.astype(self.x.dtype, copy=False)
