"""A very stiff step, as a projection on the kernel.

Where hω ≫ 1 in every plane, (I + hG)⁻¹ keeps the kernel and is about G⁺/h elsewhere, with G⁺ the pseudo-inverse.
So least-squares problems with G itself give the step, and their cost and accuracy do not depend on h.
"""

from refimpl._core.arrays import EPS, FLOAT64, Array, norm, power_of_two
from refimpl.solvers.budget import Budget
from refimpl.solvers.equation import StepEquation, Task
from refimpl.solvers.judge import Goal, Rounding
from refimpl.solvers.protocol import Answer, EquilibriumSolver, OutOfBudget, Solver, Stalled
from refimpl.solvers.refined import RefinedSolver


class Projection(RefinedSolver):
    """It goes by the name of the ``inner`` solver, which does the work.

    A plane with hω ≲ 1 makes it fail. If ``inner`` is made for the same h, that one then takes the step itself.
    """

    remedy = "Use solver='schur' or a smaller eta, or raise max_calls."

    def __init__(self, task: Task, inner: EquilibriumSolver) -> None:
        super().__init__(task)
        self.inner = inner
        self.name = inner.name

    def prepare(self) -> None:
        self.inner.prepare()

    def step(self, equation: StepEquation, budget: Budget) -> Answer:
        try:
            return super().step(equation, budget)
        except Stalled as stall:
            takes_this_step = self.inner.task.h == self.task.h
            if isinstance(stall, OutOfBudget) or not takes_this_step or not isinstance(self.inner, Solver):
                raise
        return self.inner.step(equation, budget)

    def goal(self) -> Goal:
        return Rounding(FLOAT64)

    def correct(self, residual: Array, target: float, budget: Budget) -> Array:
        m = self.operator.xp.zeros_like(residual)
        for i in range(len(residual)):
            size = norm(residual[i])
            if size == 0:
                continue
            unit = float(power_of_two(size))
            r = residual[i : i + 1] / unit
            found = self.inner.least_squares(r, max(target / unit, 2 * EPS[FLOAT64]), budget)
            m[i] = found.d[0] * (unit / self.task.h)
            if found.hit_kernel:
                m[i] += (r - self.operator.apply(found.d))[0] * unit
        return m
