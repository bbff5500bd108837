"""Products of stacks of matrices, by cuBLAS on the views as they are.

``cupy.matmul`` would copy every view that is not contiguous, such as one layer's weights in a stack of states.
"""

from typing import NamedTuple

import cupy
import numpy as np
from cupy_backends.cuda.libs import cublas

from refimpl._core.arrays import FLOAT32, FLOAT64, Array

_GEMM = {FLOAT32: cublas.sgemmStridedBatched, FLOAT64: cublas.dgemmStridedBatched}

# cuBLAS takes its two scalar factors by their addresses on the host, so these arrays must stay alive.
_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in (FLOAT32, FLOAT64)}
_ADDRESS_OF_ZERO = {dtype: values.ctypes.data for dtype, values in _ZERO_AND_ONE.items()}
_ADDRESS_OF_ONE = {dtype: values[1:].ctypes.data for dtype, values in _ZERO_AND_ONE.items()}


class _Operand(NamedTuple):
    """How cuBLAS, which stores matrices by columns, reads the transpose of each matrix of a stack."""

    array: cupy.ndarray
    transpose: int
    """1 if cuBLAS has to transpose what it finds in memory, and otherwise 0."""
    leading_dimension: int
    """Entries from one contiguous row or column to the next."""
    matrix_stride: int
    """Entries from one matrix to the next. Zero repeats a single matrix through the batch."""


def _operand(M: Array) -> _Operand:
    """A stack as it is, if its rows or its columns are contiguous, and otherwise a copy."""
    count, rows, columns = M.shape
    matrix_stride, row_stride, column_stride = (stride // M.itemsize for stride in M.strides)
    if count <= 1:
        matrix_stride = 0
    # The stride along an axis of length 1 means nothing.
    if (column_stride == 1 or columns == 1) and (row_stride >= columns or rows == 1):
        return _Operand(M, 0, row_stride if rows > 1 else columns, matrix_stride)
    if (row_stride == 1 or rows == 1) and column_stride >= rows:
        return _Operand(M, 1, column_stride, matrix_stride)
    return _Operand(M.copy(), 0, columns, rows * columns if count > 1 else 0)


def product(A: Array, B: Array, out: Array | None, add: bool) -> Array:
    """A @ B for two stacks, of which one may hold a single matrix. See ``Backend.product``."""
    count = max(len(A), len(B))
    _, rows, inner = A.shape
    columns = B.shape[2]
    if out is None:
        out = cupy.empty((count, rows, columns), A.dtype)
        add = False
    a = _operand(A)
    b = _operand(B)
    c = _operand(out)

    # cuBLAS sees only pointers, so a mismatch would read or write the wrong memory in silence.
    shapes_fit = B.shape[1] == inner and {len(A), len(B)} <= {1, count} and out.shape == (count, rows, columns)
    writable_in_place = c.array is out and not c.transpose
    if not (shapes_fit and writable_in_place and A.dtype == B.dtype == out.dtype):
        raise ValueError(f"Stacks {A.shape} of {A.dtype} and {B.shape} of {B.dtype} do not give {out.shape}.")

    # By columns this is outᵀ = 1·BᵀAᵀ + β·outᵀ, so B comes first.
    one = _ADDRESS_OF_ONE[A.dtype]
    beta = one if add else _ADDRESS_OF_ZERO[A.dtype]
    _GEMM[A.dtype](
        cupy.cuda.device.get_cublas_handle(), b.transpose, a.transpose, columns, rows, inner, one,
        b.array.data.ptr, b.leading_dimension, b.matrix_stride,
        a.array.data.ptr, a.leading_dimension, a.matrix_stride,
        beta, c.array.data.ptr, c.leading_dimension, c.matrix_stride,
        count,
    )  # fmt: skip
    return out
