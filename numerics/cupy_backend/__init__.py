"""The CuPy backend, for NVIDIA GPUs.

- ``batched.py`` and ``batched.cu`` are the Cayley transform of many small matrices.
- ``krylov.py`` and ``krylov.cu`` hold the sparse products and vector updates, whose scalars stay on the device.
- ``products.py`` multiplies stacks of matrices without copying them.
- ``compilation.py`` compiles the ``.cu`` files and entrywise formulas.

The Schur reduction of a general G, and sparse factorisations, are computed on the host.
"""

import warnings
from collections.abc import Callable
from typing import Any

import cupy
import cupyx
import cupyx.scipy.linalg
import cupyx.scipy.sparse
import cupyx.scipy.sparse.linalg
import numpy as np

from numerics.cupy_backend import batched, krylov, products
from numerics.cupy_backend.compilation import fused
from refimpl._core.arrays import Array, is_sparse, on_device, to_host
from refimpl.backend import Backend, Multiplier, Scalar, Solve, TwoWaySolve
from refimpl.backend.dense import SparseFactors


class CupyBackend(Backend):
    """Every kernel on the GPU. See :class:`refimpl.backend.Backend` for each method."""

    name = "cupy"
    xp = cupy

    check_every = 16
    """A look at the residual stalls the device. The price of looking rarely is at most 15 idle iterations."""

    product_speed = 30
    """Only the order of magnitude matters: it weighs products on the device against factoring on the host."""

    def __init__(self) -> None:
        try:
            cupy.cuda.runtime.getDeviceCount()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise ImportError(f"CuPy finds no GPU ({error})") from error

    def asarray(self, value: Any) -> Any:
        if not is_sparse(value):
            return cupy.asarray(value)
        if on_device(value):
            return value
        return cupyx.scipy.sparse.csr_matrix(value)

    def matmul(self, A: Array, B: Array) -> Array:
        return A @ B

    # The Krylov kernels.

    def multiplier(self, matrix: Any) -> Multiplier:
        if is_sparse(matrix):
            multiply = krylov.csr_multiplier(matrix.tocsr())
            if multiply is not None:
                return multiply
        return super().multiplier(matrix)

    def squared_norm(self, values: Array) -> Scalar:
        return krylov.squared_norm(values)

    def constant(self, value: float) -> Scalar:
        on_the_device = krylov.PartialSums(cupy.full(1, float(value)), start=0, count=1)
        return krylov.Weight(numerator=on_the_device, ww=None, floor=0.0, value=on_the_device)

    def weight(self, numerator: Scalar, first: Scalar, second: Scalar, floor: float) -> Scalar:
        # ``first`` is ‖p‖², which ``recur`` is given anyhow.
        return krylov.Weight(numerator=numerator, ww=second, floor=floor, value=None)

    def recur(
        self, m: Array, p: Array, older: Array, w: Array, alpha: Scalar, previous: Scalar, pp: Scalar
    ) -> tuple[Scalar, Scalar]:
        return krylov.recur(m, p, older, w, alpha, previous, pp)

    def inner_products(self, basis: Array, w: Array) -> Array:
        return krylov.inner_products(basis, w)

    def subtract_combination(self, w: Array | None, weights: Array, basis: Array) -> Array:
        return krylov.subtract_combination(w, weights, basis)

    # The dense kernels.

    def small_cayley(self, G: Array, h: Array) -> tuple[Array, Array] | None:
        if not len(G) or G.shape[1] > batched.LARGEST_SMALL_GAME:
            return None
        return batched.small_cayley(G, h)

    def lu(self, M: Array) -> TwoWaySolve:
        # CuPy only warns of a zero pivot, where the caller needs an error.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            factors, pivots = cupyx.scipy.linalg.lu_factor(M, check_finite=False)
        if not factors.diagonal().all():
            raise np.linalg.LinAlgError("LU met a zero pivot")

        def solve(rows: Array, transposed: bool = False) -> Array:
            return cupyx.scipy.linalg.lu_solve((factors, pivots), rows.T, trans=int(transposed), check_finite=False).T

        return solve

    def gram_cholesky(self, B: Array, h: float) -> Solve:
        hB = B * B.dtype.type(h)
        with cupyx.errstate(linalg="raise"):
            L = cupy.linalg.cholesky(hB.T @ hB + cupy.eye(B.shape[1], dtype=B.dtype))

        def solve(rows: Array) -> Array:
            halfway = cupyx.scipy.linalg.solve_triangular(L, rows.T, lower=True)
            return cupyx.scipy.linalg.solve_triangular(L, halfway, lower=True, trans=1).T

        return solve

    def inverse_cholesky(self, M: Array) -> Array:
        with cupyx.errstate(linalg="raise"):
            L = cupy.linalg.cholesky(M)
        return cupyx.scipy.linalg.solve_triangular(L, cupy.eye(len(M)), lower=True)

    def sparse_lu(self, factors: SparseFactors) -> TwoWaySolve:
        return super().sparse_lu(cupyx.scipy.sparse.linalg.SuperLU(factors))

    def svd(self, A: Array, full: bool) -> tuple[Array, Array, Array]:
        with cupyx.errstate(linalg="raise"):
            return cupy.linalg.svd(A, full_matrices=full)

    def skew_planes(self, G: Array) -> tuple[Array, Array, Array]:
        U, omega, V = super().skew_planes(to_host(G))
        return cupy.asarray(U), cupy.asarray(omega), cupy.asarray(V)

    # The training kernels.

    def fuse(self, formula: Callable[..., Array]) -> Callable[..., Array]:
        return fused(formula)

    def product(self, A: Array, B: Array, out: Array | None = None, add: bool = False) -> Array:
        return products.product(A, B, out, add)
