"""Stacks of dense matrices on the device."""

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array
from refimpl._core.inputs import SKEW_TOLERANCE
from refimpl.backend.limits import UNPIVOTED

from .compilation import kernel

LARGEST_SMALL_GAME = 32
_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in (FLOAT32, FLOAT64)}
_GEMM = {
    dtype: (gemm, _ZERO_AND_ONE[dtype].ctypes.data, _ZERO_AND_ONE[dtype][1:].ctypes.data)
    for dtype, gemm in ((FLOAT32, cublas.sgemmStridedBatched), (FLOAT64, cublas.dgemmStridedBatched))
}


def columns_per_thread(n: int, dtype: np.dtype) -> int:
    """More of them share each broadcast of a pivot column, until the registers run out."""
    if n < 8:
        return min(n, 4)
    return 2 if 13 <= n <= 16 or n > (21 if dtype == FLOAT64 else 30) else 3


def small_cayley(G: Array, h: np.ndarray) -> tuple[Array, Array]:
    (count, n, _), eps = G.shape, EPS[G.dtype]
    G, R, undone = cupy.ascontiguousarray(G), cupy.empty(G.shape, G.dtype), cupy.empty(count, bool)
    steps = (cupy.asarray(np.ascontiguousarray(h)), 0.0) if len(h) > 1 else (0, float(h[0]))
    warps = 4 if n < 8 else 2  # As many as the shared memory of a block holds.
    for stiff, limit in enumerate((UNPIVOTED[G.dtype], 1e-4 / eps**2 / n)):
        any_undone = cupy.zeros(1, np.int32)
        own = 1 if stiff else columns_per_thread(n, G.dtype)
        blocks = -(-count // (32 // -(-n // own) * warps))
        launch = kernel("batched.cu", "cayley", G.dtype, N=n, OWN=own, WARPS=warps, STIFF=stiff)
        launch((blocks,), (32 * warps,), (G, R, count, *steps, SKEW_TOLERANCE * eps, limit, eps, undone, any_undone))
        if not any_undone.get()[0]:
            return R, ()
    return R, cupy.flatnonzero(undone)


def _layout(M: Array) -> tuple[Array, int, int, int]:
    """M as cuBLAS reads its transpose: the array, whether to flip it, and the steps of lines and matrices."""
    (count, rows, columns), (across, down, along), size = M.shape, M.strides, M.itemsize
    across = across // size if count > 1 else 0
    if (along == size or columns == 1) and (down >= columns * size or rows == 1):
        return M, 0, down // size if rows > 1 else columns, across
    if (down == size or rows == 1) and along >= rows * size:
        return M, 1, along // size, across
    return M.copy(), 0, columns, rows * columns if count > 1 else 0


def product(A: Array, B: Array, out: Array | None, add: bool) -> Array:
    """cuBLAS on the views as they are. ``cupy.matmul`` would copy each one that is not contiguous."""
    (_, rows, inner), columns, count = A.shape, B.shape[2], max(len(A), len(B))
    shape = (count, rows, columns)
    if out is None:
        out, add = cupy.empty(shape, A.dtype), False
    (A, flip_A, line_A, next_A), (B, flip_B, line_B, next_B), (C, flip, line, step) = map(_layout, (A, B, out))
    fitting = B.shape[1] == inner and {len(A), len(B)} <= {1, count} and A.dtype == B.dtype == out.dtype
    if not fitting or out.shape != shape or flip or C is not out:
        raise ValueError(f"Stacks {A.shape} of {A.dtype} and {B.shape} of {B.dtype} do not give {out.shape}.")
    gemm, zero, one = _GEMM[A.dtype]
    gemm(
        cupy.cuda.device.get_cublas_handle(), flip_B, flip_A, columns, rows, inner, one,
        B.data.ptr, line_B, next_B, A.data.ptr, line_A, next_A, one if add else zero, C.data.ptr, line, step, count,
    )  # fmt: skip
    return out
