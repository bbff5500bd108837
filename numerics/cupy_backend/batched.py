"""Launches of ``batched.cu``: the Cayley transform of many small matrices."""

from typing import NamedTuple

import cupy
import numpy as np

from numerics.cupy_backend.compilation import NULL, WARP_SIZE, divide_rounding_up, kernel
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array
from refimpl._core.inputs import SKEW_TOLERANCE
from refimpl.backend import limits

LARGEST_SMALL_GAME = WARP_SIZE
"""A matrix is worked on by one warp at most, and to pivot, it needs one thread for each column."""

TINY_BELOW = 8
"""A matrix below this size is shared by one or two threads, and a block has shared memory for twice the warps."""

THREE_COLUMNS_UP_TO = {FLOAT64: 21, FLOAT32: 30}
"""The largest n at which a thread keeps three columns. Past it, they would crowd its registers."""

FULL_WARP_WITH_TWO_COLUMNS = range(13, 17)
"""At these sizes, two columns a thread put four matrices on 28 or 32 of a warp's threads."""


class _Pass(NamedTuple):
    """One launch over the batch. It takes the matrices in which no column of hG has a larger squared norm."""

    pivots: bool
    columns_per_thread: int
    largest_squared_column: float


def columns_per_thread(n: int, dtype: np.dtype) -> int:
    """More of them share each broadcast of a pivot column, until the registers run out."""
    if n < TINY_BELOW:
        return min(n, 4)
    if n in FULL_WARP_WITH_TWO_COLUMNS or n > THREE_COLUMNS_UP_TO[dtype]:
        return 2
    return 3


def small_cayley(G: Array, h: Array) -> tuple[Array, Array]:
    """The transforms of a stack (k, n, n), and the indices of the matrices that were left undone."""
    count, n, _ = G.shape
    eps = EPS[G.dtype]
    G = cupy.ascontiguousarray(G)
    R = cupy.empty(G.shape, G.dtype)
    undone = cupy.empty(count, bool)
    # The kernel takes an array of half steps, or one for all, which needs no copy to the device.
    half_steps = cupy.asarray(np.ascontiguousarray(h)) if len(h) > 1 else NULL
    common_half_step = 0.0 if len(h) > 1 else float(h[0])
    warps = 4 if n < TINY_BELOW else 2

    mild = _Pass(False, columns_per_thread(n, G.dtype), limits.UNPIVOTED[G.dtype])
    stiff = _Pass(True, 1, limits.INVERTIBLE**2 / eps**2 / n)
    for pivots, columns, limit in (mild, stiff):
        threads_per_matrix = divide_rounding_up(n, columns)
        matrices_per_block = WARP_SIZE // threads_per_matrix * warps
        blocks = divide_rounding_up(count, matrices_per_block)
        any_undone = cupy.zeros(1, np.int32)
        launch = kernel("batched.cu", "cayley", G.dtype, N=n, OWN=columns, WARPS=warps, STIFF=int(pivots))
        arguments = (G, R, count, half_steps, common_half_step, SKEW_TOLERANCE * eps, limit, eps, undone, any_undone)
        launch((blocks,), (WARP_SIZE * warps,), arguments)
        if not any_undone.get()[0]:
            return R, np.empty(0, np.intp)
    return R, cupy.flatnonzero(undone)
