"""Iterative refinement towards an equilibrium: x ← x − G⁺F(x), with G⁺ the pseudo-inverse.

In exact arithmetic one pass lands on the nearest equilibrium. In floats each pass leaves an error in proportion
to its own move, which the next pass takes out, unless that error lies in the kernel.
"""

import math
from dataclasses import dataclass

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm, power_of_two
from refimpl.solvers.budget import Budget
from refimpl.solvers.protocol import EquilibriumSolver, LeastSquares, Stalled

_AIM = {FLOAT64: 2 * EPS[FLOAT64], FLOAT32: 1e-10}
"""The residual to aim for, relative to ‖G‖‖x‖. A float32 game then has its three digits at any condition."""

_CLOSE_ENOUGH = 4
"""A true residual within this factor of the aim ends the descent. Rounding alone leaves about that."""


@dataclass(frozen=True)
class Landing:
    """Where a descent ended."""

    x: Array
    condition: float
    """‖G‖ over the smallest singular value met."""
    error: float
    """What the residual outside the kernel implies for x."""
    leak: float
    """How far rounding may have moved x along the kernel, if there is one."""
    kernel_part: Array | None
    """The part of the field in the kernel, if the last pass ran into one."""


class Descent:
    """One descent on the field Gx + c, for the scaled G. x and c are single rows."""

    def __init__(self, solver: EquilibriumSolver, c: Array, budget: Budget) -> None:
        self.solver = solver
        self.operator = solver.operator
        self.c = c
        self.budget = budget
        self.best = self.operator.xp.zeros_like(c)
        """The iterate with the least residual so far."""
        self.best_residual = math.inf
        self.residual = 1.0
        """The last ‖F‖, relative to the larger of ‖c‖ and ‖G‖‖start‖."""
        self._reference = 1.0

    def run(self, start: Array, enough: float = 0.0, resolution: float = math.inf) -> Landing:
        """Go on until the field outside the kernel is rounding alone, or shorter than ``enough``.

        A part of the field in the kernel is told apart from that rounding if it is longer than ``resolution``.
        """
        operator = self.operator
        aim = _AIM[self.solver.task.dtype]
        self._reference = max(norm(self.c), operator.norm * norm(start)) or 1.0
        # With c = 0 the answer may be zero, and no accuracy relative to it would ever be reached.
        least_size = 0.0 if self.c.any() else EPS[FLOAT64] * norm(start)

        def goal(x: Array) -> float:
            return max(aim * operator.norm * max(norm(x), least_size), enough)

        x = start
        F = self._field(x)
        travelled = 0.0
        smallest = operator.norm
        solver_leak = 0.0
        removed_before = None
        while True:
            target = min(max(goal(x), aim * norm(F)), resolution)
            solved = self._least_squares(x, F, target)
            x = x - solved.d
            travelled += norm(solved.d)
            smallest = min(smallest, solved.smallest)
            solver_leak += solved.leak

            # What this pass removed from the field, and what it was allowed to leave, lay outside the kernel.
            F_before = F
            F = self._field(x)
            if solved.hit_kernel:
                # Beside the part in the kernel, what was removed could be lost in a difference of the fields.
                removed = operator.apply(solved.d)
                self.budget.spend(1)
                kernel_part = F_before - removed
            else:
                removed = F_before - F
                kernel_part = None
            removed_norm = norm(removed)
            outside_kernel = min(norm(F), removed_norm + target)

            # The first pass rounds in proportion to its long move, so there is always a second.
            reached = outside_kernel <= _CLOSE_ENOUGH * goal(x)
            if removed_before is not None and (reached or not removed_norm < removed_before / 2):
                break
            removed_before = removed_norm

        if smallest == 0:  # G is zero.
            return Landing(x, 1.0, 0.0, 0.0, kernel_part)
        condition = operator.norm / smallest
        # Rounding turns the kernel by condition·eps, and so that share of each move lies in it.
        leak = operator.product_eps * condition * travelled + solver_leak
        return Landing(x, condition, outside_kernel / smallest, leak, kernel_part)

    def _least_squares(self, x: Array, F: Array, target: float) -> LeastSquares:
        """The solvers expect a row of norm about 1, and a late F is tiny."""
        unit = float(power_of_two(norm(F)))
        try:
            solved = self.solver.least_squares(F / unit, target / unit, self.budget)
        except Stalled as stall:
            if stall.best is not None:  # An unfinished pass may still give the best iterate.
                self._field(x - unit * stall.best)
            raise
        return solved._replace(d=unit * solved.d, leak=unit * solved.leak)

    def _field(self, x: Array) -> Array:
        F = self.c + self.operator.apply(x) if x.any() else self.c
        self.residual = norm(F) / self._reference
        if not math.isfinite(self.residual):
            raise Stalled("it overflowed")
        if self.residual < self.best_residual:
            self.best = x
            self.best_residual = self.residual
        self.budget.shrinkage = 1.0
        self.budget.spend(1)
        return F
