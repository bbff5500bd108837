"""Chebyshev iteration: the recurrence with one fixed weight, so that no inner product enters.

With α = 2/(1 + √(1 + h²‖G‖²)), the vectors p are Chebyshev polynomials of the second kind in G.
"""

import math

from refimpl._core.arrays import Array
from refimpl.backend import Backend, Scalar
from refimpl.solvers import recurrence
from refimpl.solvers.budget import Budget
from refimpl.solvers.equation import Task
from refimpl.solvers.protocol import Stalled
from refimpl.solvers.refined import MOST_CALLS, IterativeSolver

_NORM_MARGIN = 1.03
"""The estimate of ‖G‖ is a few percent short, and a frequency beyond the one assumed makes the iteration diverge."""

_WIDENING = 1.25
"""After a divergence, the frequency assumed grows by this factor. So does the number of iterations."""

_TRANSIENT = 10
"""A stable iteration may first grow by about 1/α. Growth of this many times that shows that it diverges."""


class Chebyshev(IterativeSolver):
    name = "chebyshev"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.operator.require_skew("solver='chebyshev'")

    def iterate(self, r: Array, target: float, budget: Budget) -> Array:
        operator = self.operator
        h = self.task.h
        highest_frequency = min(_NORM_MARGIN * operator.norm, operator.bounds.norm)
        if self.task.max_calls is None and recurrence.iterations(h * highest_frequency, self.task.rtol) > MOST_CALLS:
            raise Stalled(f"it would need more than {MOST_CALLS:,} operator calls")
        while True:
            weights = _FixedWeight(operator.backend, h * highest_frequency)
            try:
                return recurrence.iterate(operator, h, r, target, budget, weights)
            except Stalled:
                # Well past the bound on ‖G‖, a missed frequency cannot be the cause.
                if not 0 < highest_frequency <= 2 * operator.bounds.norm:
                    raise
                highest_frequency *= _WIDENING


class _FixedWeight:
    def __init__(self, backend: Backend, stiffness: float) -> None:
        self._growth = _TRANSIENT * (1 + math.hypot(1, stiffness)) / 2
        self._alpha = backend.constant(2 / (1 + math.hypot(1, stiffness)))
        self._ceiling: float | None = None

    def weight(self, residual_squared: Scalar, p_squared: Scalar, w_squared: Scalar, floor: float) -> Scalar:
        return self._alpha

    def check(self, residual_squared: float) -> None:
        if self._ceiling is None:
            self._ceiling = residual_squared * self._growth * self._growth
        elif not residual_squared < self._ceiling:
            raise Stalled("the iteration diverged")


SOLVER = Chebyshev
