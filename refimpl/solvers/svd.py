"""The singular value decomposition of the whole of G, for the equilibria of a game that has no invariant planes."""

from dataclasses import replace
from functools import cached_property

from refimpl._core.arrays import Array
from refimpl.games.dense import DenseMatrix
from refimpl.solvers.budget import Budget
from refimpl.solvers.congruence import two_player_game
from refimpl.solvers.protocol import EquilibriumSolver, LeastSquares
from refimpl.solvers.schur import Schur


class Svd(EquilibriumSolver):
    """The planes of the two-player game with the payoff matrix G are the singular vectors of G."""

    name = "svd"

    @cached_property
    def _as_payoff(self) -> Schur:
        game = two_player_game(DenseMatrix(self.operator.whole_dense()), self.operator.backend)
        game.kernel_level = self.operator.kernel_level
        return Schur(replace(self.task, operator=game))

    def least_squares(self, F: Array, target: float, budget: Budget) -> LeastSquares:
        # That game takes [u; v] to [Gv; −Gᵀu], so Gd = F is its system for v.
        xp = self.operator.xp
        solved = self._as_payoff.least_squares(xp.concatenate([F, xp.zeros_like(F)], axis=1), target, budget)
        return solved._replace(d=solved.d[:, self.operator.n :])
