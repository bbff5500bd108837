"""The one equilibrium of a dense game whose matrix is square and has no kernel, by LU."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import FLOAT64, Array, norm, random_vector
from refimpl.backend import TwoWaySolve
from refimpl.games.operator import TwoPlayerOperator
from refimpl.solvers.budget import Budget
from refimpl.solvers.protocol import EquilibriumSolver, LeastSquares, Stalled

_INVERSE_ITERATIONS = 3
"""Solves that turn a random vector towards the direction that the matrix shrinks most."""

_CLEARANCE = 32
"""The least singular value must seem this far above the kernel's edge. One below the edge would then have grown
32³ times faster than the rest in those solves, and shown."""

_LARGEST_RESIDUAL = 0.1
"""The share of that direction which a solve may leave. Factors whose rounding hides a kernel leave all of it."""


class _Factors(NamedTuple):
    solve: TwoWaySolve
    smallest: float
    """The least singular value, from above."""


class Invertible(EquilibriumSolver):
    """It factors G, or the payoff matrix A of a bilinear game once for both players.

    It stalls unless the factors show that there is no kernel, since only then is any equilibrium the nearest.
    """

    name = "direct"

    def least_squares(self, F: Array, target: float, budget: Budget) -> LeastSquares:
        operator = self.operator
        if self._factors is None:
            raise Stalled("G is too near to singular for LU")
        solve, smallest = self._factors
        if not isinstance(operator, TwoPlayerOperator):
            return LeastSquares(solve(F), False, smallest)
        # G takes [u; v] to [Av; −Aᵀu].
        u = -solve(F[:, operator.p :], transposed=True)
        v = solve(F[:, : operator.p])
        return LeastSquares(operator.xp.concatenate([u, v], axis=1), False, smallest)

    @cached_property
    def _factors(self) -> _Factors | None:
        operator = self.operator
        M = operator.dense() if isinstance(operator, TwoPlayerOperator) else operator.whole_dense()
        try:
            solve = operator.backend.lu(M.astype(FLOAT64, order="C"))
        except np.linalg.LinAlgError:
            return None

        w = random_vector(operator.xp, len(M), seed=0)[None]
        for iteration in range(_INVERSE_ITERATIONS):
            z = w / norm(w)
            w = solve(z, transposed=iteration % 2 == 1)
        growth = norm(w)
        if not 0 < growth * _CLEARANCE * operator.highest_kernel_level < 1:
            return None
        # Now w is about M⁻¹z. Check that with the matrix itself, which the factors only approximate.
        image = operator.blocks()[0].forward(w)
        return _Factors(solve, 1 / growth) if norm(image - z) <= _LARGEST_RESIDUAL else None
