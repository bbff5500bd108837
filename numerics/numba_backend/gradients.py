"""The gradient in G of ⟨W, R⟩ for many small Cayley transforms R, in one pass over memory.

It is the skew part of −2h·KᵀWKᵀ with K = (R + I)/2, as in ``refimpl/linear/rules.py``. With L = R + I and
Q = L(WᵀL), that is (h/4)(Q − Qᵀ). Written so, the right factor of both products is read by rows.

Tiny matrices are worked on in tiles, one in each lane, as in ``batched.py``. Larger ones go one at a time, with
neighbouring entries of a row in each vector, so that their products stay in the first-level cache.
"""

import numpy as np

from numerics.numba_backend import batched
from numerics.numba_backend.lanes import BYTES, load, splat, store
from numerics.numba_backend.runtime import in_parallel, kernel, split
from refimpl._core.arrays import Array

LARGEST_TILED = 8
"""Up to this size, a row would fill at most half of a float32 vector."""


def small_cayley_vjp(R: Array, h: Array, W: Array, threads: int) -> Array:
    """The gradients for stacks (k, n, n), with one half step for each matrix or one for all."""
    count, n, _ = R.shape
    gradient = np.empty(R.shape, R.dtype)
    arguments = (batched.flat(R), h.copy(), batched.flat(W), n, gradient.reshape(-1))
    # In about nanoseconds: each entry is copied, and takes part in 2n multiplications.
    work = count * n * n * (24 + n) // 24
    compute = _by_tiles if n <= LARGEST_TILED else _by_rows
    in_parallel(compute, [(*arguments, *share) for share in split(count, work, batched.MOST_LANES, threads)])
    return gradient


@kernel()
def _by_tiles(R: Array, h: Array, W: Array, n: int, gradient: Array, start: int, end: int) -> None:
    """Matrices ``start`` to ``end`` of the flat stacks."""
    lanes = BYTES // gradient.itemsize
    size = n * n
    L = batched.aligned_vectors(size, gradient)
    tile = batched.aligned_vectors(size, gradient)  # It holds W, then Q, and then the gradient.
    Wt_L = batched.aligned_vectors(size, gradient)
    scale = batched.aligned_vectors(1, gradient)

    for first in range(start, end, lanes):
        count = min(lanes, end - first)
        batched.interleave(R, first * size, L, size, count, lanes)
        batched.interleave(W, first * size, tile, size, count, lanes)
        for lane in range(count):
            scale[lane] = h[first + lane if len(h) > 1 else 0] / 4
        for i in range(n):
            store(L, i * n + i, load(L, i * n + i) + splat(L, 1))
        _multiply_tiles(tile, 1, n, L, Wt_L, n)
        _multiply_tiles(L, n, 1, Wt_L, tile, n)
        for i in range(n):
            for j in range(i + 1):
                entry = load(scale, 0) * (load(tile, i * n + j) - load(tile, j * n + i))
                store(tile, j * n + i, splat(tile, -1) * entry)
                store(tile, i * n + j, entry)
        batched.separate(tile, gradient, first * size, size, count, lanes)


@kernel()
def _multiply_tiles(A: Array, down: int, across: int, B: Array, C: Array, n: int) -> None:
    """C = AB in each lane, where entry (i, k) of A is its vector ``i*down + k*across``."""
    for i in range(n):
        for j in range(n):
            total = splat(C, 0)
            for k in range(n):
                total = total + load(A, i * down + k * across) * load(B, k * n + j)
            store(C, i * n + j, total)


@kernel()
def _by_rows(R: Array, h: Array, W: Array, n: int, gradient: Array, start: int, end: int) -> None:
    """Matrices ``start`` to ``end`` of the flat stacks."""
    lanes = BYTES // gradient.itemsize
    # The rows of the three matrices below are padded with zeros, to a whole number of vectors.
    vectors = (n + lanes - 1) // lanes
    width = vectors * lanes
    L = batched.aligned_vectors(n * vectors, gradient)
    Wt_L = batched.aligned_vectors(n * vectors, gradient)
    Q = batched.aligned_vectors(n * vectors, gradient)

    for matrix in range(start, end):
        first = matrix * n * n
        for i in range(n):
            for j in range(n):
                L[np.uintp(i * width + j)] = R[np.uintp(first + i * n + j)]
            L[np.uintp(i * width + i)] += 1
        _multiply(W, first, 1, n, L, Wt_L, n, vectors)
        _multiply(L, 0, width, 1, Wt_L, Q, n, vectors)
        scale = gradient.dtype.type(h[matrix if len(h) > 1 else 0] / 4)
        for i in range(n):
            for j in range(n):
                difference = Q[np.uintp(i * width + j)] - Q[np.uintp(j * width + i)]
                gradient[np.uintp(first + i * n + j)] = scale * difference


@kernel()
def _multiply(A: Array, first: int, down: int, across: int, B: Array, C: Array, n: int, vectors: int) -> None:
    """C = AB, where entry (i, k) of A is ``A[first + i*down + k*across]``, and B and C have padded rows.

    Four rows of C are summed at once. They share each load of B, and four independent sums keep the processor busy.
    """
    for i0 in range(0, n, 4):
        # Past the end, the last row is computed again.
        i1 = min(i0 + 1, n - 1)
        i2 = min(i0 + 2, n - 1)
        i3 = min(i0 + 3, n - 1)
        for j in range(vectors):
            sum0 = sum1 = sum2 = sum3 = splat(C, 0)
            for k in range(n):
                b = load(B, k * vectors + j)
                column = first + k * across
                sum0 = sum0 + splat(C, A[np.uintp(column + i0 * down)]) * b
                sum1 = sum1 + splat(C, A[np.uintp(column + i1 * down)]) * b
                sum2 = sum2 + splat(C, A[np.uintp(column + i2 * down)]) * b
                sum3 = sum3 + splat(C, A[np.uintp(column + i3 * down)]) * b
            store(C, i0 * vectors + j, sum0)
            store(C, i1 * vectors + j, sum1)
            store(C, i2 * vectors + j, sum2)
            store(C, i3 * vectors + j, sum3)
