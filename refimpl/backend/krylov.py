"""The kernels of the iterative solvers. Vectors are the rows of C-ordered arrays of shape (k, n).

``weight`` and ``recur`` are one iteration of the three-term recurrence for (I + hG)m = r::

    w = hG·p,   α = ‖residual‖² / (‖p‖² + ‖w‖²),   m ← m + α·p,   p_next = (1 − α_previous)·p_older − α·w

The numbers that pass between these kernels are of type :data:`Scalar`, so that a GPU can run many iterations
without waiting for the host.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from refimpl._core.arrays import FLOAT64, Array, is_sparse, row_norms, to_host
from refimpl.backend.arrays import BLAS, ArrayKernels

Scalar: TypeAlias = Any
"""A number, or a backend's own handle on one that stays on its device. ``float()`` fetches it."""

Multiplier: TypeAlias = Callable[[Array, Array, float], Scalar]
"""``multiply(rows, out, scale)`` sets out[i] = scale·M·rows[i], both contiguous, and returns Σ out²."""

CHUNK = 8192
"""Entries in one BLAS call: few enough to stay in the cache for the next, and for OpenBLAS not to wake threads."""

SAFE_SQUARES = 0.7
"""A sum of squares above tiny^0.7 is far enough from underflow that the terms which vanished do not matter."""


class KrylovKernels(ArrayKernels):
    """Matrix-vector products, norms and vector updates."""

    check_every = 1
    """How many iterations run between two looks at the residual. Each look makes a device wait for the host."""

    product_speed = 1
    """About how many times faster than the host this backend multiplies by a sparse matrix."""

    def multiplier(self, matrix: Any) -> Multiplier:
        """The function that multiplies by a dense or sparse matrix, which is in this backend's memory."""

        def multiply(rows: Array, out: Array, scale: float) -> Scalar:
            if not is_sparse(matrix):
                products = self.matmul(rows, matrix.T)
            elif len(rows) == 1:
                products = matrix @ rows[0]
            else:
                products = (matrix @ rows.T).T
            self.xp.multiply(products, scale, out=out)
            return self.squared_norm(out)

        return multiply

    def squared_norm(self, values: Array) -> Scalar:
        """The sum of the squares of all entries."""
        flat = values.ravel()
        dot = BLAS[values.dtype].dot
        total = 0.0
        for start in range(0, flat.size, CHUNK):
            length = min(CHUNK, flat.size - start)
            # After the length come the offset and the stride of each vector.
            total += dot(flat, flat, length, start, 1, start, 1)
        return total

    def combine(self, y: Array, beta: float, x: Array, alpha: float) -> Scalar:
        """Set y = β·y + α·x in place, for contiguous arrays of one dtype, and return ‖y‖²."""
        if self.xp is not np:
            y *= beta
            y += alpha * x
            return self.squared_norm(y)
        blas = BLAS[y.dtype]
        y = y.ravel()
        x = x.ravel()
        squares = 0.0
        for start in range(0, y.size, CHUNK):
            length = min(CHUNK, y.size - start)
            if beta != 1:
                blas.scal(beta, y, length, start)
            blas.axpy(x, y, length, alpha, start, 1, start, 1)
            squares += blas.dot(y, y, length, start, 1, start, 1)
        return squares

    def constant(self, value: float) -> Scalar:
        """A weight α that is known in advance, in the form that ``recur`` takes."""
        return value

    def weight(self, numerator: Scalar, first: Scalar, second: Scalar, floor: float) -> Scalar:
        """The weight α = numerator / (first + second), at most 1.

        It is zero once the numerator, a squared residual, is down to ``floor``. Iterations that run before the
        next look at the residual then change nothing.
        """
        denominator = first + second
        if numerator > floor and denominator > 0:
            return min(1.0, numerator / denominator)
        return 0.0

    def recur(
        self, m: Array, p: Array, older: Array, w: Array, alpha: Scalar, previous: Scalar, pp: Scalar
    ) -> tuple[Scalar, Scalar]:
        """One iteration in place: m += α·p, and ``older`` becomes p_next = (1 − previous)·older − α·w.

        Given ``pp`` = ‖p‖², it returns ‖p_next‖² and the new squared residual ‖p_next‖² + (1 − α)²‖p‖².
        In a two-player game, m and p may have one player's length, and ``older`` and w the other's.
        """
        blas = BLAS[p.dtype]
        m = m.ravel()
        p = p.ravel()
        for start in range(0, p.size, CHUNK):
            length = min(CHUNK, p.size - start)
            blas.axpy(p, m, length, alpha, start, 1, start, 1)
        pp_next = self.combine(older, 1 - previous, w, -alpha)
        return pp_next, pp_next + (1 - alpha) ** 2 * pp

    def inner_products(self, basis: Array, w: Array) -> Array:
        """For a basis (j, k, n) and rows (k, n), the inner products (j, k) of each row with its j basis vectors."""
        return np.matmul(basis.swapaxes(0, 1), w[:, :, None])[:, :, 0].T

    def norms(self, *stacks: Array) -> Array:
        """The row norms of several arrays (k, n), as one float64 array on the host.

        The squares are summed in the arrays' own precision and fetched together, which is the fast way. If one
        of them overflows or nearly underflows, all are computed again with scaling.
        """
        parts = [self.inner_products(rows[None], rows) for rows in stacks]
        squares = to_host(parts[0] if len(parts) == 1 else self.xp.concatenate(parts))
        smallest_safe = np.finfo(squares.dtype).tiny ** SAFE_SQUARES
        if squares.min() > smallest_safe and squares.max() < np.inf:
            return np.sqrt(squares, dtype=FLOAT64)
        return np.array([row_norms(rows) for rows in stacks])

    def subtract_combination(self, w: Array | None, weights: Array, basis: Array) -> Array:
        """w − Σⱼ weights[j]·basis[j] for each row, as a new array. A ``w`` of None stands for zero."""
        total = np.matmul(-weights.T[:, None], basis.swapaxes(0, 1))[:, 0]
        if w is not None:
            total += w
        return total
