"""Restarted GMRES for (I + hB) m = r. B need not be skew, so it also serves Jacobians.

Each row of r is a problem of its own. The Krylov space of B does not depend on h, so a second solve with
another h costs no further products.

References
----------
Saad and Schultz, "GMRES: a generalized minimal residual algorithm for solving nonsymmetric linear systems",
SIAM Journal on Scientific and Statistical Computing 7 (1986).
"""

from collections.abc import Callable

import numpy as np

from refimpl._core.arrays import Array, row_norms, to_host
from refimpl.backend import Backend
from refimpl.solvers.budget import Budget

DEFAULT_RESTART = 64
"""The number of basis vectors after which GMRES starts again. It bounds the memory, at 64 copies of r."""

_FIRST_CAPACITY = 32
"""Room for the basis starts at this many vectors and then doubles, so that a short solve allocates little."""


def _normalized(w: Array, squared_length: Array, tiny: Array) -> Array:
    return w / np.maximum(np.sqrt(squared_length), tiny)


class Projection:
    """GMRES's small problem: the coefficients y that minimise ‖length·e₁ − (I + hH) y‖, for each row.

    The factorisation I + hH = QR solves it for every size j at once. With q = length·Qᵀe₁, the coefficients
    solve R[:j, :j] y = q[:j], and the residual is the norm of the rest of q.

    Attributes
    ----------
    residuals : ndarray, shape (k, size + 1)
        The least residual within the first 0, 1, …, size basis vectors. It is NaN if H is not finite.
    """

    def __init__(self, H: np.ndarray, h: np.ndarray, length: np.ndarray) -> None:
        count, _, size = H.shape
        # With length·e₁ as one more column, the triangular factor holds q, and Q is never formed.
        augmented = np.zeros((count, size + 1, size + 1))
        augmented[:, :, :size] = np.eye(size + 1, size) + h[:, None, None] * H
        augmented[:, 0, size] = length
        triangle = np.asarray(np.linalg.qr(augmented, mode="r"))
        q = triangle[:, :, size]
        self.R = triangle[:, :size, :size]
        self.q = q[:, :size]
        self.residuals = np.hypot.accumulate(abs(q[:, ::-1]), axis=1)[:, ::-1]

        # A zero pivot means that I + hB is singular on the space. That basis vector cannot reduce the residual.
        pivots = self.R.diagonal(axis1=1, axis2=2)
        if not pivots.all():
            singular = pivots == 0
            unremoved = np.hypot.accumulate(abs(self.q) * singular, axis=1)
            self.residuals[:, 1:] = np.hypot(self.residuals[:, 1:], unremoved)
            self.R = self.R + singular[:, None] * np.eye(size)
            self.q = self.q * ~singular

    def coefficients(self, sizes: np.ndarray | None = None) -> np.ndarray:
        """y, within all the basis vectors, or within the first ``sizes[i]`` of them in row i."""
        q = self.q
        if sizes is not None:
            q = q * (np.arange(q.shape[1]) < sizes[:, None])
        return np.linalg.solve(self.R, q[:, :, None])[:, :, 0]

    def solution_norms(self) -> np.ndarray:
        """‖y‖ within the first 0, 1, …, size basis vectors."""
        # Basis vector j adds q[j] times column j of R⁻¹ to the solution before it.
        solutions = np.cumsum(np.linalg.inv(self.R) * self.q[:, None], axis=2)
        return np.pad(np.linalg.norm(solutions, axis=1), ((0, 0), (1, 0)))

    def inverse_norms(self, sizes: np.ndarray) -> np.ndarray:
        """‖(I + hB)⁻¹‖₂ within the first ``sizes[i]`` basis vectors of row i."""
        norms = np.zeros(len(sizes))
        for row in np.flatnonzero(sizes):
            size = sizes[row]
            norms[row] = 1 / np.linalg.svd(self.R[row, :size, :size], compute_uv=False)[-1]
        return norms


class Arnoldi:
    """An orthonormal basis V of span(r, Br, B²r, …), and the Hessenberg H with B V[:j] = V[:j + 1] H.

    Parameters
    ----------
    multiply : callable
        The product of B with each row of an array (k, n).
    r : array, shape (k, n)
        The right-hand sides.
    most : int
        The largest number of basis vectors.
    backend : Backend
    passes : int
        Of classical Gram-Schmidt, which keeps a long basis orthogonal only with two.
    """

    def __init__(
        self, multiply: Callable[[Array], Array], r: Array, most: int, backend: Backend, passes: int = 2
    ) -> None:
        self.multiply = multiply
        self.r = r
        self.backend = backend
        self.passes = passes
        self.most = min(most, r.shape[1])
        self.r_norm = backend.norms(r)[0]
        self.basis = backend.xp.empty((min(self.most, _FIRST_CAPACITY) + 1, *r.shape), r.dtype)
        self.start(r, self.r_norm)

    def start(self, residual: Array, length: np.ndarray) -> None:
        """Begin a new basis from ``residual``, whose rows have the norms ``length``."""
        self.restarted = residual is not self.r
        self.length = length
        self.size = 0
        self._H = np.zeros((len(residual), len(self.basis), len(self.basis) - 1))
        divisor = self.backend.column(np.where(length > 0, length, 1), residual.dtype)
        self.backend.xp.divide(residual, divisor, out=self.basis[0])

    @property
    def H(self) -> np.ndarray:
        """The Hessenberg matrix of each row, of shape (k, size + 1, size)."""
        return self._H[:, : self.size + 1, : self.size]

    @property
    def norm(self) -> np.ndarray:
        """‖B‖₂ from below: the length of the longest product so far."""
        return np.sqrt((self.H**2).sum(axis=1).max(axis=1, initial=0))

    def extend(self, steps: int) -> None:
        """Add vectors. Their columns of H reach the host together, so that a GPU is waited for once."""
        backend = self.backend
        first = self.size
        self._make_room(first + steps)
        columns = backend.xp.zeros((steps, first + steps + 1, len(self.r)), self.r.dtype)
        tiny = np.finfo(self.r.dtype).tiny
        for j, column in enumerate(columns, first + 1):
            known = self.basis[:j]
            w = self.multiply(known[-1])
            for _ in range(self.passes):
                inner_products = backend.inner_products(known, w)
                w = backend.subtract_combination(w, inner_products, known)
                column[:j] += inner_products
            column[j] = backend.inner_products(w[None], w)[0]
            self.basis[j] = backend.fuse(_normalized)(w, column[j, :, None], tiny)
        self.size += steps
        new = np.arange(first, self.size)
        self._H[:, : self.size + 1, new] = to_host(columns).T
        # The subdiagonal came as squared lengths.
        self._H[:, new + 1, new] **= 0.5

    def _make_room(self, size: int) -> None:
        xp = self.backend.xp
        while size >= len(self.basis):
            more = min(len(self.basis), self.most + 1 - len(self.basis))
            self.basis = xp.concatenate([self.basis, xp.empty((more, *self.r.shape), self.r.dtype)])
            self._H = np.pad(self._H, ((0, 0), (0, more), (0, more)))

    def grow(self, h: np.ndarray, target: np.ndarray, budget: Budget) -> None:
        """Extend until the least residual is down to ``target``, or the basis is full, or the budget is spent.

        That residual is length/‖z‖, where z₀ = 1 and zᵀ(I + hH) = 0. Each column of H gives one more entry of z.
        """
        z = np.ones((len(h), self.most + 1))
        for j in range(self.most):
            z_norm = np.sqrt((z[:, : j + 1] ** 2).sum(axis=1))
            if not (self.length > target * z_norm).any():
                return
            if j == self.size:
                steps = int(min(self.backend.check_every, self.most - j, budget.left))
                if steps < 1:
                    return
                self.extend(steps)
                budget.spend(steps)
            known_terms = z[:, j] / h + (z[:, : j + 1] * self._H[:, : j + 1, j]).sum(axis=1)
            z[:, j + 1] = -known_terms / self._H[:, j + 1, j]

    def project(self, h: np.ndarray) -> Projection:
        """The system (I + hB) m = r within this space."""
        return Projection(self.H, h, self.length)

    def combine(self, coefficients: np.ndarray) -> Array:
        """Σⱼ coefficients[:, j]·V[j]."""
        weights = self.backend.xp.asarray(np.ascontiguousarray(-coefficients.T, self.r.dtype))
        return self.backend.subtract_combination(None, weights, self.basis[: self.size])

    def best(self, h: np.ndarray) -> tuple[Array, np.ndarray]:
        """The vector of the space with the least residual, and the norm of that residual."""
        projection = self.project(h)
        return self.combine(projection.coefficients()), projection.residuals[:, -1]


def gmres(space: Arnoldi, h: np.ndarray, target: np.ndarray, budget: Budget) -> tuple[Array, np.ndarray]:
    """Solve (I + hB) m = r, until the residual is down to ``target``, stops falling, or the budget is spent.

    Parameters
    ----------
    space : Arnoldi
        It holds B and r. The vectors that it has already are used again.
    h, target : ndarray, shape (k,)
    budget : Budget

    Returns
    -------
    m : array, shape (k, n)
    residual_norms : ndarray, shape (k,)
    """

    def worth_another_cycle(residual_norms: np.ndarray) -> bool:
        return bool(((residual_norms > target) & (residual_norms < space.length)).any())

    if space.restarted:
        space.start(space.r, space.r_norm)
    m = None
    while True:
        space.grow(h, target, budget)
        correction, residual_norms = space.best(h)
        m = correction if m is None else m + correction
        # Another cycle needs a product for the true residual, and at least one for its basis.
        if budget.left < 2 or not worth_another_cycle(residual_norms):
            return m, residual_norms
        residual = space.r - m - space.backend.column(h, m.dtype) * space.multiply(m)
        budget.spend(1)
        residual_norms = row_norms(residual)
        if not worth_another_cycle(residual_norms):
            return m, residual_norms
        space.start(residual, residual_norms)
