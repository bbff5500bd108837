"""Parts of the model that are dense matrices, each with an exact solver."""

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, row_norms, to_host
from refimpl.backend import Backend
from refimpl.games.game import Game
from refimpl.linear.step import step
from refimpl.optim.evaluator import Evaluator
from refimpl.optim.jacobian.interface import Multiply, Part, Solution, Solver
from refimpl.optim.metrics import DiagonalScaling
from refimpl.optim.optimizer import DenseMatrix
from refimpl.optim.start import Start
from refimpl.solvers.budget import Budget

_LEAST_SHIFT = 16 * EPS[FLOAT64]
"""Relative to a Gram matrix. A shift below its rounding could leave it singular."""


def _matrices(calls: Evaluator, given: DenseMatrix, name: str) -> Array:
    """A stack with one matrix for each problem."""
    value = given(calls.point(calls.x)) if callable(given) else given
    array = calls.array(value, name).astype(calls.dtype, copy=False)
    if array.ndim != len(calls.shape) + 1 or array.shape[:-2] != calls.shape[:-1]:
        raise ValueError(f"{name} has shape {array.shape}, but must be one matrix for each problem.")
    stack = array.reshape(-1, *array.shape[-2:])
    calls.require_finite(calls.backend.xp.ascontiguousarray(stack).reshape(len(stack), -1), name)
    return stack


class CrossBlock(Part):
    """J = [[0, A], [−Aᵀ, 0]], the coupling of a two-player zero-sum game."""

    def __init__(self, start: Start, A: DenseMatrix) -> None:
        self.start = start
        self.A = _matrices(start.calls, A, "cross")
        n = start.x.shape[1]
        if sum(self.A.shape[1:]) != n:
            raise ValueError(f"cross has shape {self.A.shape[1:]}, which does not add up to {n} parameters.")

    def at(self, point: Array) -> Multiply:
        backend = self.start.backend
        first = self.A.shape[1]

        def multiply(v: Array) -> Array:
            rows = v.astype(self.A.dtype, copy=False)[:, None]
            for_first = backend.product(rows[:, :, first:], self.A.swapaxes(1, 2))
            for_second = -backend.product(rows[:, :, :first], self.A)
            return backend.xp.concatenate([for_first, for_second], axis=2)[:, 0]

        return multiply

    def exact_solver(self, f: Array, budget: Budget) -> Solver | None:
        scaling = self.start.scaling
        if not isinstance(scaling, DiagonalScaling):
            return None
        A = self.A
        if scaling.diagonal is not None:
            first = A.shape[1]
            A = scaling.diagonal[:, :first, None] * A * scaling.diagonal[:, None, first:]
        return TwoPlayerSolver(A, f, self.start.backend, budget)


class TwoPlayerSolver:
    """B = [[0, A], [−Aᵀ, 0]] is a game, and y is the midpoint of its exact step from f."""

    def __init__(self, A: Array, f: Array, backend: Backend, budget: Budget) -> None:
        self.games = [Game.bilinear(matrix) for matrix in A]
        self.f = f
        self.backend = backend
        self.budget = budget
        self.f_norm = row_norms(f)
        self.norm = np.array([game.norm_bound for game in self.games])

    def solve(self, h: np.ndarray, rtol: float) -> Solution:
        y = self.f.copy()
        residual = np.zeros(len(h))
        products = 0
        for row in np.flatnonzero(h).tolist():
            result = step(self.games[row], self.f[row], 2 * h[row], backend=self.backend)
            y[row] = result.midpoint
            # The bound is for 2y − f.
            residual[row] = result.error_bound / 2
            products = max(products, result.operator_calls)
        self.budget.spend(products)
        solved = np.ones(len(h), bool)
        return Solution(y, residual, converged=solved, exact=solved)

    def eigenvalues(self) -> list[np.ndarray]:
        return []


class Factor(Part):
    """J = KᵀK, such as a Gauss-Newton matrix, where K has a row for each example."""

    def __init__(self, start: Start, K: DenseMatrix) -> None:
        self.start = start
        self.K = _matrices(start.calls, K, "factor")
        n = start.x.shape[1]
        if self.K.shape[2] != n:
            raise ValueError(f"factor has {self.K.shape[2]} columns, but x has {n} parameters.")

    def at(self, point: Array) -> Multiply:
        product = self.start.backend.product

        def multiply(v: Array) -> Array:
            rows = v.astype(self.K.dtype, copy=False)[:, None]
            return product(product(rows, self.K.swapaxes(1, 2)), self.K)[:, 0]

        return multiply

    def exact_solver(self, f: Array, budget: Budget) -> Solver | None:
        scaling = self.start.scaling
        if not isinstance(scaling, DiagonalScaling):
            return None
        # The Gram matrix squares the condition number, which float32 could not bear.
        K = self.K.astype(FLOAT64, copy=False)
        if scaling.diagonal is not None:
            K = K * scaling.diagonal[:, None]
        return SampleSpaceSolver(K, f, self.start.backend, budget)


class SampleSpaceSolver:
    """B = KᵀK with few rows in K. By Woodbury's identity, y = f − Kᵀw with (I/h + KKᵀ) w = Kf."""

    def __init__(self, K: Array, f: Array, backend: Backend, budget: Budget) -> None:
        self.K = K
        self.f = f
        self.backend = backend
        self.budget = budget
        self.gram = backend.product(K, K.swapaxes(1, 2))
        self.Kf = backend.product(K, f.astype(FLOAT64, copy=False)[:, :, None])
        self.f_norm = row_norms(f)
        self.norm = to_host(self.gram.trace(axis1=1, axis2=2))

    def solve(self, h: np.ndarray, rtol: float) -> Solution:
        xp = self.backend.xp
        product = self.backend.product
        # At h = 0 the shift is as large as a float can be, which makes w vanish.
        wanted_shift = np.minimum(1 / h, np.finfo(FLOAT64).max)
        shift = np.maximum(wanted_shift, _LEAST_SHIFT * self.norm)
        shifted = self.gram + xp.asarray(shift)[:, None, None] * xp.eye(self.gram.shape[1])
        w = xp.linalg.solve(shifted, self.Kf)
        y = self.f - product(w.swapaxes(1, 2), self.K)[:, 0]
        self.budget.spend(1)

        # The residual is Kᵀ(w − hKy), whose norm needs only the Gram matrix.
        gap = w - xp.asarray(h)[:, None, None] * product(self.K, y[:, :, None])
        squared_residual = to_host((gap * product(self.gram, gap)).sum(axis=(1, 2)))
        solved = shift == wanted_shift
        return Solution(y.astype(self.f.dtype, copy=False), np.sqrt(abs(squared_residual)), solved, exact=solved)

    def eigenvalues(self) -> list[np.ndarray]:
        return []
