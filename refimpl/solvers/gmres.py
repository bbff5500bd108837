"""Restarted GMRES (Saad and Schultz), for any matrix: it also serves Jacobians that are not skew."""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from ..arrays import EPS, Array, norm, to_host
from ..backend import Backend
from .refinement import Budget

DEFAULT_RESTART = 64


def gmres(
    multiply: Callable[[Array], Array],
    r: Array,
    target: float,
    budget: Budget,
    restart: int,
    backend: Backend,
) -> tuple[Array, float]:
    """m with ‖r − multiply(m)‖ ≤ ``target``, or the last iterate; and the norm of that residual."""
    xp = backend.xp
    m, residual, size = xp.zeros_like(r), r, norm(r)
    basis = xp.empty((min(restart, r.size, max(int(budget.left), 0)) + 1, r.size), r.dtype)
    while size > target and budget.left >= 1:
        basis[0] = residual.ravel() / size
        steps = min(len(basis) - 1, int(budget.left))
        y, left = _cycle(lambda v: multiply(v.reshape(r.shape)), basis, steps, target / size, budget, backend)
        m += backend.matmul(xp.asarray(size * y, r.dtype)[None], basis[: len(y)]).reshape(r.shape)
        if size * left <= target or budget.left < 2 or not left < 1:
            return m, size * left
        residual = r - multiply(m)
        budget.spend(1)
        before, size = size, norm(residual)
        if not size < before:
            break
    return m, size


def _cycle(
    multiply: Callable[[Array], Array],
    basis: Array,
    steps: int,
    target: float,
    budget: Budget,
    backend: Backend,
) -> tuple[np.ndarray, float]:
    """Arnoldi's process from basis[0]: the best coefficients, and the share of the residual they leave."""
    xp = backend.xp
    columns = xp.zeros((steps, steps + 1), basis.dtype)
    problem = _LeastSquares(steps, EPS[basis.dtype])
    for j in range(steps):
        w = multiply(basis[j]).reshape(1, -1)
        budget.spend(1)
        # Classical Gram-Schmidt keeps the basis orthogonal only when done twice.
        for _ in range(2):
            overlap = backend.matmul(w, basis[: j + 1].T)
            w = w - backend.matmul(overlap, basis[: j + 1])
            columns[j, : j + 1] += overlap[0]
        columns[j, j + 1] = length = xp.sqrt(backend.squared_norm(w))
        xp.divide(w[0], xp.maximum(length, np.finfo(basis.dtype).tiny), out=basis[j + 1], casting="same_kind")
        if (j + 1) % backend.check_every == 0 or j + 1 == steps:
            for column in to_host(columns[problem.size : j + 1]).tolist():
                if not problem.add(column) or abs(problem.g[-1]) <= target:
                    return problem.solution()
    return problem.solution()


class _LeastSquares:
    """min ‖e₀ − Hy‖ for a Hessenberg H that grows by columns, kept triangular by Givens rotations."""

    def __init__(self, steps: int, eps: float) -> None:
        self.R, self.g, self.size, self.eps = np.zeros((steps, steps)), [1.0], 0, eps
        self.rotations: list[tuple[float, float]] = []

    def add(self, column: list[float]) -> bool:
        """Take in a column. False means that the Krylov space is exhausted."""
        j = self.size
        for i, (cos, sin) in enumerate(self.rotations):
            column[i], column[i + 1] = (
                cos * column[i] + sin * column[i + 1],
                cos * column[i + 1] - sin * column[i],
            )
        pivot = math.hypot(column[j], column[j + 1])
        if not 0 < pivot < math.inf:
            return False
        cos, sin = column[j] / pivot, column[j + 1] / pivot
        self.rotations.append((cos, sin))
        self.R[: j + 1, j], self.g[j:] = [*column[:j], pivot], [cos * self.g[j], -sin * self.g[j]]
        self.size += 1
        return column[j + 1] > self.eps * math.hypot(*column)

    def solution(self) -> tuple[np.ndarray, float]:
        if not self.size:
            return np.zeros(1), 1.0
        R = self.R[: self.size, : self.size]
        return scipy.linalg.solve_triangular(R, self.g[:-1], check_finite=False), abs(self.g[-1])
