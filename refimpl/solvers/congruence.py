"""The step of a quadratic game is the step of a skew one, in other coordinates.

Let S = blockdiag(S_u, S_v), with S_u(I + hP)S_uᵀ = I and S_v(I + hQ)S_vᵀ = I. Then

    S(I + hG)Sᵀ = I + h[[0, B], [−Bᵀ, 0]],        B = S_u A S_vᵀ.

So m = Sᵀm̃, where m̃ is the midpoint of the two-player game of B from Sr.
"""

from dataclasses import dataclass

import numpy as np

from refimpl._core.arrays import FLOAT64, Array
from refimpl.backend import Backend, Multiplier, Scalar, TwoWaySolve
from refimpl.games.dense import DenseMatrix
from refimpl.games.matrix import Matrix
from refimpl.games.monotone import QuadraticOperator
from refimpl.games.operator import Operator, Structure, TwoPlayerOperator
from refimpl.solvers.factorisations import Factorisation


def has_diagonal_regularisers(operator: Operator) -> bool:
    if not isinstance(operator, QuadraticOperator):
        return False
    return operator.P.as_diagonal() is not None and operator.Q.as_diagonal() is not None


class _Root:
    """One player's block of S: a vector if its regulariser is diagonal, otherwise an inverse Cholesky factor."""

    def __init__(self, regulariser: Matrix, h: float, backend: Backend) -> None:
        self._backend = backend
        diagonal = regulariser.as_diagonal()
        if diagonal is not None:
            self.S = (1 + h * diagonal.astype(FLOAT64)) ** -0.5
        else:
            shifted = h * regulariser.toarray(skew=False).astype(FLOAT64) + backend.xp.eye(regulariser.shape[0])
            self.S = backend.inverse_cholesky(shifted)

    def apply(self, rows: Array, transposed: bool = False) -> Array:
        """S, or Sᵀ, times each row."""
        if self.S.ndim == 1:
            return rows * self.S
        return self._backend.matmul(rows.astype(FLOAT64, copy=False), self.S if transposed else self.S.T)


@dataclass(frozen=True)
class Congruence(Factorisation):
    """For a dense quadratic game: form B, and factor its game in the ``inner`` way."""

    inner: Factorisation

    def factor(self, operator: Operator, h: float, dtype: np.dtype) -> TwoWaySolve:
        assert isinstance(operator, QuadraticOperator)
        xp = operator.xp
        S_u = _Root(operator.P, h, operator.backend)
        S_v = _Root(operator.Q, h, operator.backend)
        B = S_u.apply(S_v.apply(operator.dense()).T).T
        skew_game = two_player_game(DenseMatrix(B.astype(dtype, copy=False)), operator.backend)
        solve_skew = self.inner.factor(skew_game, h, dtype)

        def times_S(rows: Array, transposed: bool) -> Array:
            parts = [S_u.apply(rows[:, operator.u], transposed), S_v.apply(rows[:, operator.v], transposed)]
            return xp.concatenate(parts, axis=1).astype(dtype, copy=False)

        def solve(r: Array, transposed: bool = False) -> Array:
            # P and Q are symmetric, so the transpose of I + hG has the same S.
            return times_S(solve_skew(times_S(r, transposed=False), transposed), transposed=True)

        return solve


def two_player_game(matrix: Matrix, backend: Backend) -> TwoPlayerOperator:
    """The skew game of a payoff matrix that is scaled already."""
    return TwoPlayerOperator(Structure(TwoPlayerOperator, (matrix,), 1.0, matrix.bounds(skew=False)), backend)


class ScaledCoupling(TwoPlayerOperator):
    """The game of B for diagonal P and Q, by products with A, which is neither copied nor looked at."""

    def __init__(self, game: Operator, h: float) -> None:
        assert isinstance(game, QuadraticOperator)
        self._coupling = game.coupling
        self._S_u = _Root(game.P, h, game.backend).S
        self._S_v = _Root(game.Q, h, game.backend).S
        self.scales = game.xp.concatenate([self._S_u, self._S_v])
        self.least_scale = float(self.scales.min())
        bounds = game.bounds._replace(norm=game.bounds.norm * float(self._S_u.max() * self._S_v.max()))
        super().__init__(Structure(TwoPlayerOperator, (game.matrix,), 1.0, bounds), game.backend)

    def multiplier(self, dtype: np.dtype, transposed: bool = False, part: int = 0) -> Multiplier:
        times_A = self._coupling.multiplier(dtype, transposed)
        before, after = (self._S_u, self._S_v) if transposed else (self._S_v, self._S_u)
        before = before.astype(dtype, copy=False)
        after = after.astype(dtype, copy=False)

        def multiply(rows: Array, out: Array, scale: float) -> Scalar:
            times_A(rows * before, out, scale)
            out *= after
            return self.backend.squared_norm(out)

        return multiply
