"""LSQR on I + hG. It needs no skewness and only a few vectors, but two products an iteration."""

import contextlib
import math

from refimpl._core.arrays import Array
from refimpl.games.operator import Block
from refimpl.solvers import golub_kahan
from refimpl.solvers.budget import Budget
from refimpl.solvers.protocol import EquilibriumSolver, LeastSquares, OutOfBudget
from refimpl.solvers.refined import IterativeSolver

_LEAST_CALLS = 2000
_CALLS_PER_UNKNOWN = 500
"""In exact arithmetic it ends within 2n products. Rounding can delay that a hundredfold on a graded spectrum."""


class Lsqr(IterativeSolver, EquilibriumSolver):
    name = "lsqr"

    def default_calls(self) -> float:
        return min(super().default_calls(), _LEAST_CALLS + _CALLS_PER_UNKNOWN * self.operator.n)

    def iterate(self, r: Array, target: float, budget: Budget) -> Array:
        operator = self.operator
        h = self.task.h
        everything = slice(None)
        shifted = Block(
            everything, everything, lambda v: v + operator.apply(v, h), lambda u: u + operator.apply_transposed(u, h)
        )
        # A stack is taken as one long vector. I + hG has no kernel.
        run = golub_kahan.Run(operator, shifted, r, target, kernel_level=0.0)
        with contextlib.suppress(OutOfBudget):
            golub_kahan.advance_all([run], budget, cost=2)
        return run.y

    def least_squares(self, F: Array, target: float, budget: Budget) -> LeastSquares:
        operator = self.operator
        blocks = operator.blocks()
        # Two players have a system each, and one may be done sooner than the other.
        share = target / math.sqrt(len(blocks))
        runs = [golub_kahan.Run(operator, block, F, share, operator.kernel_level) for block in blocks]
        return golub_kahan.finish(runs, budget, cost=2 / len(blocks))


SOLVER = Lsqr
