"""Turning each invariant plane by its angle. It needs a dense decomposition, and works at any step size."""

import math
from functools import cached_property

from refimpl._core.arrays import FLOAT64, Array, row_norms
from refimpl.solvers.budget import Budget
from refimpl.solvers.closed_form import ClosedFormSteps
from refimpl.solvers.equation import StepEquation, Task
from refimpl.solvers.judge import Midpoint
from refimpl.solvers.planes import Planes
from refimpl.solvers.protocol import Answer, EquilibriumSolver, LeastSquares, Solver


class Schur(Solver, EquilibriumSolver):
    name = "schur"
    remedy = "Use solver='auto', which needs no dense matrix."

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        task.operator.require_skew("solver='schur'")

    @cached_property
    def _planes(self) -> Planes:
        return Planes(self.operator)

    @cached_property
    def _one_step(self) -> ClosedFormSteps:
        return ClosedFormSteps(self._planes, self.task.eta, 1, self.task.c)

    def prepare(self) -> None:
        _ = self._one_step

    def step(self, equation: StepEquation, budget: Budget) -> Answer:
        x = equation.x.astype(FLOAT64, copy=False)
        x_next, m = self._one_step(x)  # The average of one midpoint is that midpoint.
        checked = Midpoint.of(equation, m / equation.unit)
        budget.spend(1)
        error = equation.error(checked.m_norm, checked.residual_norm) * equation.units
        # The residual speaks of m, and x⁺ was not computed from m.
        error += row_norms(x_next - m - (m - x)) / 2
        return Answer(x_next, m, error)

    def least_squares(self, F: Array, target: float, budget: Budget) -> LeastSquares:
        planes = self._planes
        turning = planes.turning
        # G multiplies by −iω in a plane, so its inverse multiplies by i/ω.
        inverse = planes.xp.where(turning, 1j / planes.omega, 0)
        count = int(turning.sum())
        smallest = float(planes.omega[turning].min()) if count else math.inf
        return LeastSquares(planes.states(inverse * planes.coordinates(F)), 2 * count < planes.n, smallest)


SOLVER = Schur
