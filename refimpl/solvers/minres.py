"""The minimal-residual iteration: the best answer that any method can build from the same products.

With αₖ = ‖residual‖²/‖(I + hG) pₖ‖², the recurrence gives the iterates of full GMRES, but keeps only three
vectors. Its limit for an infinite h is LSQR.
"""

import math

from refimpl._core.arrays import Array
from refimpl.backend import Scalar
from refimpl.solvers import lsqr, recurrence
from refimpl.solvers.budget import Budget
from refimpl.solvers.protocol import EquilibriumSolver, LeastSquares
from refimpl.solvers.refined import IterativeSolver

_LEAST_CALLS = 2000
_CALLS_PER_UNKNOWN = 500
"""In exact arithmetic it ends within n products. Rounding can delay that a hundredfold on a graded spectrum."""


class Minres(IterativeSolver, EquilibriumSolver):
    name = "minres"

    def default_calls(self) -> float:
        return min(super().default_calls(), _LEAST_CALLS + _CALLS_PER_UNKNOWN * self.operator.n)

    def iterate(self, r: Array, target: float, budget: Budget) -> Array:
        return recurrence.iterate(self.operator, self.task.h, r, target, budget, weights=self)

    def weight(self, residual_squared: Scalar, p_squared: Scalar, w_squared: Scalar, floor: float) -> Scalar:
        # ‖(I + hG)p‖² = ‖p‖² + ‖w‖², since p·Gp = 0.
        return self.operator.backend.weight(residual_squared, p_squared, w_squared, floor)

    def check(self, residual_squared: float) -> None:
        """The least residual cannot grow."""

    def least_squares(self, F: Array, target: float, budget: Budget) -> LeastSquares:
        operator = self.operator
        blocks = operator.blocks()
        # Each player has a system of its own, which may be done sooner than the other's.
        share = target / math.sqrt(len(blocks))
        runs = [lsqr.Run(operator, block, F, share, operator.kernel_level) for block in blocks]
        return lsqr.finish(runs, budget, cost=2 / len(blocks))


SOLVER = Minres
