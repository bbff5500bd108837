"""The numba backend: compiled kernels for batches of small games, for the Krylov loops and for training.

- ``batched.py`` is the Cayley transform of many small matrices, written with the SIMD vectors of ``lanes.py``.
  ``gradients.py`` is its gradient, and ``solves.py`` the step of many small games.
- ``single.py`` is the transform and the step of one small game.
- ``krylov.py`` holds the sparse products and vector updates, and ``sparse.py`` shares a product among threads.
- ``fusion.py`` compiles entrywise formulas.
- ``runtime.py`` compiles kernels and runs them on threads.

Everything else, such as the factorisations, is inherited from the NumPy backend.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from numerics.numba_backend import batched, gradients, krylov, single, solves
from numerics.numba_backend.fusion import fused
from numerics.numba_backend.runtime import THREADS, in_parallel, thread_count
from numerics.numba_backend.sparse import sparse_multiplier
from refimpl._core.arrays import Array, is_sparse
from refimpl.backend import Backend, Multiplier, Scalar
from refimpl.backend.dense import Measures
from refimpl.backend.elimination import invert_by_halves


class NumbaBackend(Backend):
    """The NumPy backend with its hot loops compiled. See :class:`refimpl.backend.Backend` for each method."""

    name = "numba"

    threads = THREADS
    """The most that a batch of small games may use."""

    def small_cayley(self, G: Array, h: Array) -> tuple[Array, Array] | None:
        count, n, _ = G.shape
        if n > single.LARGEST_SINGLE_GAME:
            return None
        fits_a_tile = n <= batched.LARGEST_SMALL_GAME
        if count <= single.FEW or not fits_a_tile:
            R, undone = single.small_cayley(G, h, self.threads)
            if not (len(undone) and fits_a_tile):  # A tile can also pivot.
                return R, undone
        return batched.small_cayley(G, h, self.threads)

    def small_cayley_vjp(self, R: Array, h: Array, cotangent: Array) -> Array | None:
        if R.shape[1] > batched.LARGEST_SMALL_GAME:
            return None
        return gradients.small_cayley_vjp(R, h, cotangent, self.threads)

    def small_solve(self, G: Array, h: Array, r: Array) -> tuple[Array, Array] | None:
        if G.shape[1] > batched.LARGEST_SMALL_GAME:
            return super().small_solve(G, h, r)
        return solves.small_solve(G, h, r, self.threads)

    def small_step(self, G: Array, c: Array | None, x: Array, h: float) -> tuple[Array, Array, Measures]:
        n = len(x)
        if n > single.LARGEST_SINGLE_GAME:
            return super().small_step(G, c, x, h)
        x_next = np.empty(n)
        m = np.empty(n)
        return x_next, m, single.step(G, c, x, h, x_next, m)

    def skew_outer_products(self, left: Array, right: Array) -> Array | None:
        return solves.skew_outer_products(left, right, self.threads)

    def unpivoted_inverse(self, stack: Array) -> Array:
        if self.has_own_inverse:
            return self.inverse(stack)
        invert_by_halves(stack, single.invert, single.LARGEST_SINGLE_GAME)
        return stack

    def multiplier(self, matrix: Any) -> Multiplier:
        if is_sparse(matrix):
            return sparse_multiplier(matrix)
        return super().multiplier(matrix)

    def squared_norm(self, values: Array) -> Scalar:
        return krylov.squared_norm(values.ravel())

    def combine(self, y: Array, beta: float, x: Array, alpha: float) -> Scalar:
        return krylov.combine(y.ravel(), float(beta), x.ravel(), float(alpha))

    def recur(
        self, m: Array, p: Array, older: Array, w: Array, alpha: Scalar, previous: Scalar, pp: Scalar
    ) -> tuple[Scalar, Scalar]:
        arguments = (m.ravel(), p.ravel(), older.ravel(), w.ravel(), alpha, 1 - previous)
        shares = thread_count(work=(p.size + w.size) // 4)  # In about nanoseconds.
        pp_next = sum(in_parallel(krylov.recur, [(*arguments, share, shares) for share in range(shares)]))
        return pp_next, pp_next + (1 - alpha) ** 2 * pp

    def subtract_combination(self, w: Array | None, weights: Array, basis: Array) -> Array:
        out = np.zeros(basis.shape[1:], basis.dtype) if w is None else w.copy()
        krylov.subtract_combination(out, np.ascontiguousarray(weights), basis)
        return out

    def fuse(self, formula: Callable[..., Array]) -> Callable[..., Array]:
        return fused(formula)
