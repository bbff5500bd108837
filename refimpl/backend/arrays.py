"""What all kernels build on: where a backend's arrays live, and the product of two matrices.

Large products go through SciPy's BLAS, like the factorisations. NumPy loads a second copy of BLAS, and two pools
of spinning threads slow each other down.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from scipy.linalg import blas

from refimpl._core.arrays import FLOAT32, FLOAT64, Array, to_host

SMALL_PRODUCT = 8192
"""Up to this many multiplications, NumPy's product is used: it is cheaper to call, and wakes no threads."""


class Blas:
    """SciPy's BLAS routines for one dtype, looked up once."""

    def __init__(self, dtype: np.dtype) -> None:
        self.axpy: Callable[..., Array] = blas.get_blas_funcs("axpy", dtype=dtype)
        self.scal: Callable[..., Array] = blas.get_blas_funcs("scal", dtype=dtype)
        self.dot: Callable[..., float] = blas.get_blas_funcs("dot", dtype=dtype)
        self.gemv: Callable[..., Array] = blas.get_blas_funcs("gemv", dtype=dtype)
        self.trsv: Callable[..., Array] = blas.get_blas_funcs("trsv", dtype=dtype)
        self.gemm: Callable[..., Array] = blas.get_blas_funcs("gemm", dtype=dtype)
        self.syrk: Callable[..., Array] = blas.get_blas_funcs("syrk", dtype=dtype)


BLAS = {FLOAT32: Blas(FLOAT32), FLOAT64: Blas(FLOAT64)}


def transposed_for_blas(M: Array) -> tuple[Array, bool]:
    """Mᵀ without a copy: an array for BLAS, and whether BLAS has to transpose that array to get Mᵀ.

    BLAS stores matrices by columns, so the memory of a C-ordered M already is Mᵀ.
    """
    if M.flags.c_contiguous:
        return M.T, False
    return M, True


def lower_gram(M: Array, scale: float = 1) -> Array:
    """The lower triangle of scale·MᵀM, with zeros above it."""
    array, transpose = transposed_for_blas(M)
    return BLAS[M.dtype].syrk(scale, array, trans=transpose, lower=True)


class ArrayKernels:
    """The part of a backend that its three families of kernels share."""

    xp: ModuleType = np

    def asarray(self, value: Any) -> Any:
        """An array or a sparse matrix, in this backend's memory."""
        return to_host(value)

    def matmul(self, A: Array, B: Array) -> Array:
        """A @ B for two matrices of one dtype."""
        if A.size * B.shape[1] <= SMALL_PRODUCT:
            return A.dot(B)
        # BLAS computes (AB)ᵀ = BᵀAᵀ by columns, which is AB by rows.
        b, transpose_b = transposed_for_blas(B)
        if len(A) == 1:
            return BLAS[A.dtype].gemv(1.0, b, A[0], trans=transpose_b)[None]
        a, transpose_a = transposed_for_blas(A)
        return BLAS[A.dtype].gemm(1.0, b, a, trans_a=transpose_b, trans_b=transpose_a).T
