"""Restarted GMRES (Saad and Schultz) for (I + hB) m = r. B need not be skew, so it also serves Jacobians.

Each row of r is a problem of its own. The Krylov space of B does not depend on h, so a second solve with
another h costs no further products.
"""

from collections.abc import Callable

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, row_norms, to_host
from refimpl.backend import Backend
from refimpl.solvers.budget import Budget

DEFAULT_RESTART = 64


def _normalized(w: Array, squared_length: Array, tiny: Array) -> Array:
    return w / np.maximum(np.sqrt(squared_length), tiny)


class Arnoldi:
    """An orthonormal basis V of span(r, Br, B²r, …), and the Hessenberg H with B V[:j] = V[:j + 1] H.

    Classical Gram-Schmidt keeps a long basis orthogonal only with two ``passes``.
    """

    def __init__(
        self, multiply: Callable[[Array], Array], r: Array, most: int, backend: Backend, passes: int = 2
    ) -> None:
        self.multiply, self.r, self.backend, self.passes = multiply, r, backend, passes
        self.most, self.r_norm = min(most, r.shape[1]), backend.norms(r)[0]
        self.basis = backend.xp.empty((min(self.most, 32) + 1, *r.shape), r.dtype)
        self.start(r, self.r_norm)

    def start(self, residual: Array, length: np.ndarray) -> None:
        self.restarted, self.length, self.size = residual is not self.r, length, 0
        self.H = np.zeros((len(residual), len(self.basis), len(self.basis) - 1))
        divisor = self.backend.column(np.where(length > 0, length, 1), residual.dtype)
        self.backend.xp.divide(residual, divisor, out=self.basis[0])

    def extend(self, steps: int) -> None:
        """Add vectors. Their columns of H reach the host together, at the end."""
        backend, xp, first = self.backend, self.backend.xp, self.size
        while first + steps >= len(self.basis):
            more = min(len(self.basis), self.most + 1 - len(self.basis))
            self.basis = xp.concatenate([self.basis, xp.empty((more, *self.r.shape), self.r.dtype)])
            self.H = np.pad(self.H, ((0, 0), (0, more), (0, more)))
        columns = xp.zeros((steps, first + steps + 1, len(self.r)), self.r.dtype)
        tiny = np.finfo(self.r.dtype).tiny
        for j, column in enumerate(columns, first + 1):
            w, known = self.multiply(self.basis[j - 1]), self.basis[:j]
            for _ in range(self.passes):
                overlaps = backend.inner_products(known, w)
                w = backend.subtract_combination(w, overlaps, known)
                column[:j] += overlaps
            column[j] = backend.inner_products(w[None], w)[0]
            self.basis[j] = backend.fuse(_normalized)(w, column[j, :, None], tiny)
        self.size += steps
        new = np.arange(first, self.size)
        self.H[:, : self.size + 1, new] = to_host(columns).T
        self.H[:, new + 1, new] **= 0.5

    @property
    def norm(self) -> np.ndarray:
        """‖B‖₂ from below."""
        return np.sqrt((self.H[:, : self.size + 1, : self.size] ** 2).sum(axis=1).max(axis=1, initial=0))

    def grow(self, h: np.ndarray, target: np.ndarray, budget: Budget) -> None:
        """Extend until the least residual is down to ``target``, or the cycle or the budget ends.

        That residual is length/‖z‖, where z₀ = 1 and zᵀ(I + hH) = 0.
        """
        z = np.ones((len(h), self.most + 1))
        for j in range(self.most):
            if not (self.length > target * np.sqrt((z[:, : j + 1] ** 2).sum(axis=1))).any():
                return
            if j == self.size:
                steps = int(min(self.backend.check_every, self.most - j, budget.left))
                if steps < 1:
                    return
                self.extend(steps)
                budget.spend(steps)
            column = self.H[:, : j + 2, j]
            z[:, j + 1] = -(z[:, j] / h + (z[:, : j + 1] * column[:, :-1]).sum(axis=1)) / column[:, -1]

    def best(self, h: np.ndarray) -> tuple[Array, np.ndarray]:
        """The vector of the space with the least residual, and the norm of that residual."""
        j, xp = self.size, self.backend.xp
        shifted = np.eye(j + 1, j) + h[:, None, None] * self.H[:, : j + 1, :j]
        finite = np.isfinite(shifted).all(axis=(1, 2))
        shifted[~finite] = 0
        U, sigma, Vt = np.linalg.svd(shifted)
        usable = sigma > EPS[FLOAT64] ** 2 * sigma[:, :1]
        y = (np.where(usable, U[:, :1, :j][:, 0] / sigma, 0)[:, None] @ Vt)[:, 0]
        left = np.sqrt(U[:, 0, j] ** 2 + (~usable * U[:, 0, :j] ** 2).sum(axis=1))
        weights = xp.asarray(np.ascontiguousarray(-y.T * self.length, self.r.dtype))
        m = self.backend.subtract_combination(None, weights, self.basis[:j])
        return m, np.where(finite, left * self.length, np.nan)


def gmres(space: Arnoldi, h: np.ndarray, target: np.ndarray, budget: Budget) -> tuple[Array, np.ndarray]:
    """m with a residual of norm ``target`` in each row, or the last iterate; and the norms reached."""
    if space.restarted:
        space.start(space.r, space.r_norm)
    m = None
    while True:
        space.grow(h, target, budget)
        correction, left = space.best(h)
        m = correction if m is None else m + correction
        if budget.left < 2 or not ((left > target) & (left < space.length)).any():
            return m, left
        residual = space.r - m - space.backend.column(h, m.dtype) * space.multiply(m)
        budget.spend(1)
        left = row_norms(residual)
        if not ((left > target) & (left < space.length)).any():
            return m, left
        space.start(residual, left)
