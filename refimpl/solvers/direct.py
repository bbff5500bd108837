"""A factorisation of I + hG, refined to the level of rounding."""

import math
from functools import cached_property, partial

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, norm, power_of_two, random_vector, row_norms
from refimpl.backend import TwoWaySolve
from refimpl.games.operator import KERNEL_ROUNDINGS, Block
from refimpl.solvers import golub_kahan
from refimpl.solvers.budget import Budget
from refimpl.solvers.equation import Equation, StepEquation, Task
from refimpl.solvers.factorisations import Factorisation
from refimpl.solvers.judge import Goal, Midpoint, Rounding, refine
from refimpl.solvers.protocol import EquilibriumSolver, LeastSquares, Stalled
from refimpl.solvers.refined import RefinedSolver

_POWER_ROUNDS = 2
"""The first round picks out the slowest planes from a random vector, and the second measures them."""


class Direct(RefinedSolver, EquilibriumSolver):
    """It factors on first use, in the given ``precision``."""

    name = "direct"
    remedy = "Use solver='schur' or a smaller eta."

    def __init__(self, task: Task, factorisation: Factorisation, precision: np.dtype = FLOAT64) -> None:
        super().__init__(task)
        self.factorisation = factorisation
        self.precision = precision

    @cached_property
    def _solve(self) -> TwoWaySolve | None:
        try:
            return self.factorisation.factor(self.operator, self.task.h, self.precision)
        except np.linalg.LinAlgError:
            return None

    def prepare(self) -> None:
        _ = self._solve

    def goal(self) -> Goal:
        return Rounding(self.task.dtype, keep_norm=self.task.strict)

    def correct(self, residual: Array, target: float, budget: Budget, transposed: bool = False) -> Array:
        if self._solve is None:
            raise Stalled("I + hG is singular in floating point")
        budget.spend(self.factorisation.products)
        solve = partial(self._solve, transposed=True) if transposed else self._solve
        if self.precision == FLOAT64:
            return self.operator.xp.ascontiguousarray(solve(residual))
        # A late residual would underflow in float32.
        unit = float(power_of_two(row_norms(residual).max()))
        correction = solve((residual / unit).astype(self.precision))
        return self.operator.xp.ascontiguousarray(correction, FLOAT64) * unit

    def _centre(self, equation: StepEquation, midpoint: Midpoint) -> tuple[Array, Array]:
        if self.task.strict and self.operator.storage == "dense":
            return midpoint.m, np.zeros(len(midpoint.m))  # The goal has seen to the norm.
        return super()._centre(equation, midpoint)

    def least_squares(self, F: Array, target: float, budget: Budget) -> LeastSquares:
        """Restarted midpoint steps, combined in the best way.

        With K = (I + hG)⁻¹, a restart at the midpoint moves by d = hKy for y = F. It takes Gd = (I − K)y out
        of the field: nearly all of it in a plane with hω ≫ 1, and none in the kernel. LSQR finds the y that
        leaves the least. Unlike plain restarts, it is not held up by a few slow planes, and does not drift
        along the kernel when c has a part there.
        """
        operator = self.operator
        h = self.task.h

        def removed(y: Array, transposed: bool = False) -> Array:
            return y - self._resolvent(y, budget, transposed)

        everything = slice(None)
        block = Block(everything, everything, removed, partial(removed, transposed=True))
        run = golub_kahan.Run(operator, block, F, target, _removed_share(h * operator.kernel_level))
        try:
            found = golub_kahan.finish([run], budget, cost=0)
        except Stalled as stall:
            stall.best = None  # It is a y, and no step.
            raise
        d = h * self._resolvent(found.d, budget)
        smallest = min(_tangent(found.smallest), self._probed_tangent) / h

        # A solve rounds by eps·h‖G‖. And in a kernel that is only numerical, a restart moves by h²ω times F.
        leak = EPS[FLOAT64] * h * operator.norm * norm(d)
        if found.hit_kernel and d.any():
            leak += h * h * operator.kernel_level / KERNEL_ROUNDINGS * run.residual_norm
        return LeastSquares(d, found.hit_kernel, smallest, leak)

    @cached_property
    def _probed_tangent(self) -> float:
        """About the least hω, if that is above 1. LSQR is done so soon that it may never meet that plane.

        K(I − K) multiplies a plane by t/(1 + t²), where t = hω, and the kernel by zero. The power method finds
        the largest of these gains.
        """
        unlimited = Budget()
        z = random_vector(self.operator.xp, self.operator.n, seed=0)[None]
        gain = 0.0
        for _ in range(_POWER_ROUNDS):
            z /= norm(z)
            z = self.correct(z - self.correct(z, 0.0, unlimited), 0.0, unlimited)
            gain = norm(z)
            if not gain > 0:
                return math.inf
        return 1 / gain

    def _resolvent(self, rows: Array, budget: Budget, transposed: bool = False) -> Array:
        """K or Kᵀ times the rows."""
        equation = Equation(self.operator, self.task.h, rows, np.zeros(1), transposed)
        try:
            return refine(equation, partial(self.correct, transposed=transposed), Rounding(FLOAT64), budget).m
        except Stalled as stall:
            stall.best = None
            raise


def _removed_share(t: float) -> float:
    """The singular value of I − K in a plane with hω = t."""
    return t / math.hypot(1, t)


def _tangent(share: float) -> float:
    """The inverse of ``_removed_share``."""
    return share / math.sqrt(1 - share * share) if share < 1 else math.inf
