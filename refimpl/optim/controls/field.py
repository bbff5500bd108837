"""The default step control: compare the field at the midpoint with the model's prediction of it.

It keeps x from moving away from the equilibrium x* of a monotone field, in three ways.

1. If the prediction y and the scaled field g = SF(m) differ, x is reflected in the plane through m that is normal
   to g. For an exact midpoint that is 2m − x again. For any other m it still brings x no farther from any x* with
   F(m)·(m − x*) ≥ 0, so the model's errors cannot add up to a spiral.
2. If they differ only by rounding, m is the midpoint as well as the field can tell, and the step is 2m − x.
3. A stiff step magnifies the rounding of the field. It falls short by that error, which puts x on the safe side,
   and it is rejected if it would lose half of the field's digits.

References
----------
Solodov and Svaiter, "A hybrid projection-proximal point algorithm", Journal of Convex Analysis 6 (1999), for the
separating plane through an inexact proximal point.
"""

import numpy as np

from refimpl._core.arrays import to_host
from refimpl.optim.controls.base import REJECTION, Control, Trial
from refimpl.optim.jacobian.interface import Solution
from refimpl.optim.jacobian.krylov import MILD, Krylov
from refimpl.optim.landing import FULL_STEP, MIDPOINT, Landing, Reach
from refimpl.optim.problem import ROUNDING_MARGIN, Problem
from refimpl.optim.saved_state import State

_SAFETY = 4
"""A step falls short by this many times its expected error, since rounding errors scatter."""


class Comparison:
    """The prediction y beside the scaled field g at the midpoint m.

    Attributes
    ----------
    miss : ndarray
        ‖g − y‖.
    rounding : ndarray
        The most that rounding could add to the miss.
    unexplained : ndarray
        The part of the miss that is due neither to rounding nor to the solve's residual.
    affine : ndarray of bool
        Whether the field is what the model says, between x and m.
    exact : ndarray of bool
        Whether m is also the midpoint, to rounding.
    """

    def __init__(self, problem: Problem, solution: Solution, h: np.ndarray) -> None:
        start = problem.start
        y = solution.y
        self.solution = solution
        self.m = start.moved(start.scaling.apply(y), h)
        # A copy, since the field may return the same buffer at its next call.
        self.g = start.scaled_field(self.m).astype(y.dtype)
        self.y_norm, self.g_norm, self.miss = start.backend.norms(y, self.g, self.g - y)
        self.rounding = problem.rounding_at(h * self.y_norm)
        self.unexplained = np.maximum(self.miss - 2 * solution.residual - self.rounding, 0)
        self.affine = solution.converged & (self.unexplained == 0)
        self.exact = self.affine & solution.exact

    @property
    def projection(self) -> np.ndarray:
        """g·y/g·g, by the law of cosines."""
        return (1 + (self.y_norm / self.g_norm) ** 2 - (self.miss / self.g_norm) ** 2) / 2


class FieldControl(Control):
    """The error is ‖g − y‖/‖y‖, in units of the tolerance."""

    judges_rough_solves = True

    def __init__(self, problem: Problem, landing: Landing, state: State, tolerance: np.ndarray) -> None:
        super().__init__(problem, landing, state)
        self.tolerance = tolerance

    def trial(self, h: np.ndarray) -> Trial:
        seen = self._compare(h)
        if not seen.exact.all():
            seen = self._look_closer(seen, h)
        if self.start.rounding is not None:
            self.state["coarse"] = self.start.rounding.precision > ROUNDING_MARGIN * self.start.eps
        return self._judge(seen, h)

    def _compare(self, h: np.ndarray) -> Comparison:
        return Comparison(self.problem, self.problem.solve_above_rounding(h, self.problem.effort.rtol), h)

    def _look_closer(self, seen: Comparison, h: np.ndarray) -> Comparison:
        """Rule out noise, a field that is coarser than x, and the solve's tolerance as causes of the miss."""
        if not seen.affine.all():
            self.start.require_repeatable()
        if self._may_be_rounding(seen):
            self.start.measure()
            seen = self._compare(h)
        effort = self.problem.effort
        if effort.to_rounding and (seen.affine & ~seen.exact).any():
            self.problem.allow(effort.max_calls)
            solution = self.problem.solve_above_rounding(h, rtol=0.0)
            # A solve that met its tolerance has not failed if it cannot go all the way to rounding.
            converged = solution.converged | seen.solution.converged
            seen = Comparison(self.problem, solution._replace(converged=converged), h)
        return seen

    def _may_be_rounding(self, seen: Comparison) -> bool:
        """Whether to measure the field's rounding. A field that was as precise as x is trusted until a step fails."""
        if self.start.rounding is not None or not seen.unexplained.any():
            return False
        return bool(np.any(self.state.get("coarse", True)) or (self._error(seen) > REJECTION).any())

    def _error(self, seen: Comparison) -> np.ndarray:
        if seen.exact.all():
            return np.zeros(len(seen.miss))
        error = seen.miss / seen.y_norm / self.tolerance
        # If g points against y, the reflection would go backwards, whatever the tolerance.
        error = np.maximum(error, np.where(seen.projection > 0, 0, 2 * REJECTION))
        if not self.problem.effort.truncate:
            # After a rough solve, only what a finished one would leave counts against the step size.
            error = np.where(seen.solution.converged, error, seen.unexplained / seen.y_norm / self.tolerance)
        return np.where(seen.exact | (seen.miss == 0), 0, error)

    def _judge(self, seen: Comparison, h: np.ndarray) -> Trial:
        start = self.start
        reach, limit = self._reach(seen, h)
        # On an affine field, the miss is the true residual.
        residual = np.maximum(self.problem.honest_residual(seen.solution, h), seen.miss * seen.affine)
        if start.rounding is not None and isinstance(self.problem.solver, Krylov):
            shortfall, rounding_limit = self._allowance_for_rounding(seen, h, start.rounding.noise)
            shortfall = np.minimum(shortfall, reach - MIDPOINT)
            reach = reach - shortfall
            # Falling short amounts to a change of y, which the report should own up to.
            residual = residual + shortfall / FULL_STEP * seen.y_norm
            limit = rounding_limit if limit is None else np.minimum(limit, rounding_limit)

        y = seen.solution.y
        if seen.exact.all():
            x_next = seen.m if np.all(reach == MIDPOINT) else start.moved(start.scaling.apply(y), reach * h)
        else:
            # The foot of x on the plane through m is x − h·(g·y/g·g)·Sg. Where m is exact, that is m itself.
            as_predicted = seen.exact | (seen.miss == 0)
            direction = start.backend.xp.where(start.backend.column(as_predicted, y.dtype) > 0, y, seen.g)
            length = reach * h * np.where(as_predicted, 1, seen.projection)
            x_next = start.moved(start.scaling.apply(direction), length)
        return Trial(seen.m, x_next, residual, seen.solution.converged, self._error(seen), limit)

    def _reach(self, seen: Comparison, h: np.ndarray) -> Reach:
        if not self.landing.avoids_repellers or seen.affine.all():
            return self.landing.reach(self.problem, h)
        # Over a distance d, a Jacobian that changes at the rate b makes the model miss by bd²/2.
        bend = np.where(seen.unexplained > 0, 2 * seen.unexplained / (h * seen.y_norm) ** 2, 0)
        reach, limit = self.landing.reach(self.problem, h, bend)
        return Reach(np.where(self._repels_unmodelled(seen), FULL_STEP, reach), limit)

    def _allowance_for_rounding(
        self, seen: Comparison, h: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How much of the reach to give up, and the longest half step that keeps half of the field's digits."""
        norm = self.problem.solver.norm
        distance = h * seen.y_norm
        # An error in the field moves the step by this much times as far. The reflection gains nothing from B.
        gain = h * np.where(seen.exact, seen.solution.inverse_norm, np.minimum(abs(seen.projection), 1))
        field_error = noise + self.start.precision * norm * distance
        magnified = field_error * np.maximum(gain - MILD / norm, 0)
        most_stiffness = np.maximum(self.start.precision**-0.5, MILD)
        # Rounding spreads over all n directions, and only the one away from x* adds to the distance.
        outward = _SAFETY * magnified / self.start.x.shape[1] ** 0.5
        # A gain near the limit means slow modes. They hardly move, so x may be farther from x* than the step is
        # long, and falling short brings it back by less.
        outward *= 1 + np.minimum(gain * norm / most_stiffness, 1)
        outward += seen.solution.hidden_error
        shortfall = np.where(outward > 0, FULL_STEP * outward / distance, 0)

        limit = np.where(seen.solution.converged & (gain * norm > most_stiffness), most_stiffness / norm, np.inf)
        return shortfall, limit

    def _repels_unmodelled(self, seen: Comparison) -> np.ndarray:
        """Whether the field has negative curvature along the step, where the model has none.

        The model's eigenvalues cannot show that, as when it holds only the cross blocks.
        """
        y = seen.solution.y
        f = self.start.f.astype(y.dtype, copy=False)
        changes = self.start.backend.xp.stack([f - seen.g, f - y])
        of_field, of_model = to_host(self.start.backend.inner_products(changes, y))
        uncertainty = (seen.rounding + seen.solution.residual) * seen.y_norm
        return (of_field < -uncertainty) & (of_model >= -uncertainty)
