"""Restarted GMRES, for comparing with a port that uses it. It makes no use of the skewness of G."""

import math

import numpy as np

from refimpl._core.arrays import Array
from refimpl.solvers.arnoldi import Arnoldi, gmres
from refimpl.solvers.budget import Budget
from refimpl.solvers.refined import IterativeSolver

_LEAST_CALLS = 2000
_CALLS_PER_UNKNOWN = 1000
"""Restarts can make it stagnate for ever. This ends that within seconds on a small game."""


class Gmres(IterativeSolver):
    name = "gmres"
    remedy = "Raise restart or max_calls, or use solver='minres', which never restarts."

    def default_calls(self) -> float:
        calls = super().default_calls()
        if self.task.restart < self.operator.n:
            # A cycle that is much shorter than h‖G‖ gains little, so many more are needed.
            calls *= 1 + self.task.stiffness / self.task.restart
        return min(calls, _LEAST_CALLS + _CALLS_PER_UNKNOWN * self.operator.n)

    def iterate(self, r: Array, target: float, budget: Budget) -> Array:
        def times_hG(rows: Array) -> Array:
            return self.operator.apply(rows, self.task.h)

        space = Arnoldi(times_hG, r, self.task.restart, self.operator.backend)
        # The rows of a stack are solved apart, and share the target equally. h is in the product already.
        targets = np.full(len(r), target / math.sqrt(len(r)))
        return gmres(space, np.ones(len(r)), targets, budget)[0]


SOLVER = Gmres
