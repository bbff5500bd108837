"""LSQR: the shortest y that makes ‖b − My‖ least, from products with M and Mᵀ.

Every iterate is a combination of products with Mᵀ, so none has a part in the kernel of M. That is what makes
the equilibrium found the nearest one.

C. C. Paige and M. A. Saunders, *LSQR: An algorithm for sparse linear equations and sparse least squares*,
ACM Transactions on Mathematical Software 8(1), 1982. The symbols are theirs.
"""

import math

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from refimpl._core.arrays import Array
from refimpl.backend import Scalar
from refimpl.games.operator import Block, Operator
from refimpl.solvers.budget import Budget
from refimpl.solvers.protocol import LeastSquares, OutOfBudget, Stalled


class Run:
    """The iteration for one block M, with b = F[rows].

    Golub-Kahan bidiagonalisation builds unit vectors u and v with βu⁺ = Mv − αu and αv⁺ = Mᵀu⁺ − βv. In those
    bases M is bidiagonal, and one plane rotation an iteration solves the small least-squares problem.

    The vectors are kept as βu and αv. Their lengths go into the factors of the next sum, which spares a pass.

    It is done when the residual is down to ``target``, or when Mᵀ shrinks it to ``kernel_level`` of its length.
    """

    def __init__(self, operator: Operator, block: Block, F: Array, target: float, kernel_level: float) -> None:
        self.operator = operator
        self.block = block
        self.target = target
        self.kernel_level = kernel_level
        self._beta_u = F[:, block.rows].copy()
        self._beta = _length(operator.backend.squared_norm(self._beta_u))
        self.residual_norm = self._beta
        self.y = operator.xp.zeros(F[:, block.columns].shape, F.dtype)
        self._alpha_v = self.y.copy()
        self._w = self.y.copy()
        """The next direction in which y moves."""
        self.slope = math.inf
        """‖Mᵀ·residual‖/‖residual‖."""
        self._bidiagonal: list[float] = []
        # With these, the first iteration is like the others.
        self._alpha = self._rho = 1.0
        self._cosine = -1.0
        self._sine = self._rho_bar = 0.0

    @property
    def converged(self) -> bool:
        return self.residual_norm <= self.target

    @property
    def done(self) -> bool:
        return self.converged or self.slope <= self.kernel_level

    def advance(self) -> None:
        """A product with Mᵀ, and unless that shows the residual to lie in the kernel, one with M."""
        self._choose_direction()
        if not self.done:
            self._move()

    def _choose_direction(self) -> None:
        combine = self.operator.backend.combine
        beta = self._beta
        # αv⁺ = Mᵀu − βv.
        product = self.block.backward(self._beta_u)
        alpha_squared = combine(self._alpha_v, -beta / self._alpha, product, 1 / beta)
        self._alpha = _length(alpha_squared)
        self._rho_bar = -self._cosine * self._alpha
        self.slope = abs(self._rho_bar)

    def _move(self) -> None:
        combine = self.operator.backend.combine
        alpha = self._alpha
        theta = self._sine * alpha
        # w⁺ = v − (θ/ρ)w.
        combine(self._w, -theta / self._rho, self._alpha_v, 1 / alpha)
        # βu⁺ = Mv − αu.
        product = self.block.forward(self._alpha_v)
        beta_squared = combine(self._beta_u, -alpha / self._beta, product, 1 / alpha)
        self._beta = _length(beta_squared)
        self._bidiagonal += [self._alpha, self._beta]

        # A rotation takes β out of the small matrix, and the residual shrinks by its sine.
        self._rho = math.hypot(self._rho_bar, self._beta)
        self._cosine = self._rho_bar / self._rho
        self._sine = self._beta / self._rho
        phi = self._cosine * self.residual_norm
        # y⁺ = y + (φ/ρ)w.
        combine(self.y, 1.0, self._w, phi / self._rho)
        self.residual_norm *= self._sine

    def smallest_singular_value(self) -> float:
        """That of the bidiagonal matrix, which approaches the smallest one of M that b has a part in."""
        if not self._bidiagonal:
            return math.inf
        # With these entries beside a zero diagonal, the eigenvalues are the k singular values, zero and their
        # negatives.
        entries = np.array(self._bidiagonal)
        first_positive = len(entries) // 2 + 1
        diagonal = np.zeros(len(entries) + 1)
        return float(eigvalsh_tridiagonal(diagonal, entries, "i", (first_positive, first_positive))[0])


def _length(squared_norm: Scalar) -> float:
    length = math.sqrt(float(squared_norm))
    if not math.isfinite(length):
        raise Stalled("a product was not finite")
    return length


def advance_all(runs: list[Run], budget: Budget, cost: float) -> None:
    """Advance the runs side by side until all are done. An iteration of one spends ``cost`` products."""
    start = math.hypot(*(run.residual_norm for run in runs))
    unfinished = [run for run in runs if not run.done]
    while unfinished:
        if not budget.affords(cost * len(unfinished)):
            raise OutOfBudget(budget)
        for run in unfinished:
            run.advance()
        budget.shrinkage = math.hypot(*(run.residual_norm for run in runs)) / start
        budget.spend(cost * len(unfinished))
        unfinished = [run for run in runs if not run.done]


def finish(runs: list[Run], budget: Budget, cost: float) -> LeastSquares:
    """The solution of the least-squares problem that the runs make up between them."""
    try:
        advance_all(runs, budget, cost)
    except OutOfBudget as stall:
        stall.best = _solution(runs)
        raise
    hit_kernel = not all(run.converged for run in runs)
    return LeastSquares(_solution(runs), hit_kernel, min(run.smallest_singular_value() for run in runs))


def _solution(runs: list[Run]) -> Array:
    operator = runs[0].operator
    y = operator.xp.empty((1, operator.n))
    for run in runs:
        y[:, run.block.columns] = run.y
    return y
