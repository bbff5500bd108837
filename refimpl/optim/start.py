"""What is known at the point where a step starts."""

import numpy as np

from refimpl._core.arrays import EPS, Array, row_norms
from refimpl.optim import rounding
from refimpl.optim.evaluator import Evaluator, require_no_noise
from refimpl.optim.formulas import moved
from refimpl.optim.metrics import Scaling
from refimpl.optim.rounding import Rounding, probe_direction

_REPEATABLE = 1e-5
"""Two calls at one point may differ by this much, relative to the size of the field's terms.

It is about 100 eps of float32, since a parallel sum on a GPU rounds differently from call to call.
"""

_NUDGE = 2.0**-5
"""A relative change of x that even bfloat16, with its 8 bits, can see."""


class Start:
    """The point x, the scaled field f = SF(x), and what has been found out about the field so far.

    Parameters
    ----------
    calls : Evaluator
    F : array
        The field at x.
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
        if self.f is F:
            # The field may return the same buffer at its next call.
            self.f = F.copy()
        self.rounding: Rounding | None = None
        self._longest = longest
        self._repeated = False

    def require_repeatable(self) -> None:
        """Raise if the field is random. It costs one call, the first time."""
        if self._repeated:
            return
        self._repeated = True
        difference = row_norms(self.scaling.apply(self.calls.field(self.x)) - self.f)
        if not difference.any():
            return
        # Near an equilibrium the field is a small sum of large terms. Its response to x shows how large.
        nudged = self.x * (1 + _NUDGE * probe_direction(self.x, self.backend))
        response = np.nan_to_num(row_norms(self.scaled_field(nudged) - self.f), posinf=0)
        terms = row_norms(self.f) + response / _NUDGE
        require_no_noise(difference > _REPEATABLE * terms, "field(x)")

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
