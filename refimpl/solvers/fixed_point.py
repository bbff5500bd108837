"""The fixed-point iteration m ← r − hGm, which is what most people write first.

It is the recurrence with α = 1, and sums the series Σ (−hG)ᵏ r. That converges only for h‖G‖ < 1.
"""

import math

from refimpl._core.arrays import Array
from refimpl.backend import Backend, Scalar
from refimpl.solvers import recurrence
from refimpl.solvers.budget import Budget
from refimpl.solvers.protocol import Stalled
from refimpl.solvers.refined import IterativeSolver

_DEFAULT_CALLS = 100_000
"""Each product shrinks the residual by h‖G‖, so this reaches 1e-10 up to h‖G‖ = 0.9997."""


class FixedPoint(IterativeSolver):
    name = "fixed_point"
    remedy = "It needs η‖G‖ < 2. Use solver='auto', or 'minres' on a skew game, which converge at every step size."

    def default_calls(self) -> float:
        return _DEFAULT_CALLS

    def iterate(self, r: Array, target: float, budget: Budget) -> Array:
        return recurrence.iterate(self.operator, self.task.h, r, target, budget, _UnitWeight(self.operator.backend))


class _UnitWeight:
    def __init__(self, backend: Backend) -> None:
        self._alpha = backend.constant(1.0)
        self._last_seen = math.inf

    def weight(self, residual_squared: Scalar, p_squared: Scalar, w_squared: Scalar, floor: float) -> Scalar:
        return self._alpha

    def check(self, residual_squared: float) -> None:
        # Where the series converges, each term is shorter than the one before.
        if not residual_squared < self._last_seen:
            raise Stalled("the iteration diverged")
        self._last_seen = residual_squared


SOLVER = FixedPoint
