"""The common part of all solvers that work by corrections."""

import math
from abc import abstractmethod

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm, power_of_two
from refimpl.solvers import conservation, recurrence
from refimpl.solvers.budget import Budget
from refimpl.solvers.equation import StepEquation
from refimpl.solvers.judge import Goal, Midpoint, Tolerance, refine
from refimpl.solvers.protocol import Answer, Solver

MOST_CALLS = 2_000_000
"""No default budget is larger, so that a hopeless solve ends."""

FLOAT32_STIFFNESS = 1e3
"""Below this h‖G‖, a correction in float32 still gains about four digits, at half the traffic to memory."""

_BELOW_ROUNDING = 8
"""An iteration is not asked to shrink a residual below eps over this. There it would only imagine progress."""

_SPARE_CALLS = 100
"""Added to every default budget, for the refinement of a mild step."""


class RefinedSolver(Solver):
    """A solver that proposes corrections, and leaves it to the judge when to stop."""

    @abstractmethod
    def goal(self) -> Goal:
        """When a midpoint is good enough."""

    @abstractmethod
    def correct(self, residual: Array, target: float, budget: Budget) -> Array:
        """New rows d with (I + hG) d ≈ residual, aiming for a remainder of norm ``target``."""

    def step(self, equation: StepEquation, budget: Budget) -> Answer:
        midpoint = refine(equation, self.correct, self.goal(), budget, self.task.strict)
        m = midpoint.m
        centre, moved = self._centre(equation, midpoint)
        error = (equation.error(midpoint.m_norm, midpoint.residual_norm) + moved) * equation.units
        if centre is not m:
            centre *= equation.unit
        m *= equation.unit

        # x⁺ = 2m − x, summed as m + (m − x) so that 2m cannot overflow.
        x_next = centre - equation.x
        x_next += centre
        return Answer(x_next, m, error)

    def _centre(self, equation: StepEquation, midpoint: Midpoint) -> tuple[Array, Array]:
        """The point through which x is reflected, which is m but for a repair, and what that adds to its error."""
        m, _, m_norm, residual_norm = midpoint
        return conservation.rescaled(equation, m, m_norm, residual_norm, c_is_zero=self.task.c is None)


class IterativeSolver(RefinedSolver):
    """A solver that needs only products with G, and stops at a tolerance. A new one need only define ``iterate``."""

    @abstractmethod
    def iterate(self, r: Array, target: float, budget: Budget) -> Array:
        """New rows m for which r − (I + hG) m has the norm ``target``, or the last iterate if the budget ends.

        It works in the dtype of r, with ``self.operator`` and ``self.task.h``, and spends its products from the
        budget.
        """

    def default_calls(self) -> float:
        """The budget unless the caller sets one: twice what Chebyshev iteration needs."""
        return _SPARE_CALLS + 2 * recurrence.iterations(self.task.stiffness, self.task.rtol)

    def allowance(self) -> float:
        return self.task.max_calls or math.ceil(min(self.default_calls(), MOST_CALLS))

    def goal(self) -> Goal:
        return Tolerance(self.task.rtol)

    def float32_gain(self) -> float | None:
        """The most that one correction in float32 is to shrink the residual by, or None to iterate in float64."""
        # If G is zero, h may be too large for float32.
        if self.task.dtype == FLOAT32 and 0 < self.task.stiffness < FLOAT32_STIFFNESS:
            return EPS[FLOAT32] / _BELOW_ROUNDING
        return None

    def correct(self, residual: Array, target: float, budget: Budget) -> Array:
        size = norm(residual)
        if size == 0:
            return residual.copy()
        float32_gain = self.float32_gain()
        if float32_gain is not None:
            unit = float(power_of_two(size))
            target = max(target, float32_gain * size)
            return self.iterate((residual / unit).astype(FLOAT32), target / unit, budget).astype(FLOAT64) * unit
        target = max(target, EPS[FLOAT64] * size / (_BELOW_ROUNDING + self.task.stiffness))
        return self.iterate(residual, target, budget)

    def _centre(self, equation: StepEquation, midpoint: Midpoint) -> tuple[Array, Array]:
        m, residual, m_norm, residual_norm = midpoint
        # A residual above the tolerance is the rounding of a stiff product. It says nothing of m's error.
        informative = (residual_norm <= self.goal().allowed(equation, midpoint)).all()
        if not (informative and self.operator.is_skew):
            return super()._centre(equation, midpoint)
        mended = conservation.mend_residual(equation, m, m_norm, residual)
        return conservation.reflected(equation, equation.scaled_x(), m, residual), mended
