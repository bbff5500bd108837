"""The CuPy backend. The general Schur reduction and sparse factorisations are computed on the host."""

import warnings
from collections.abc import Callable
from typing import Any

import cupy
import cupyx
import cupyx.scipy.linalg
import cupyx.scipy.sparse
import cupyx.scipy.sparse.linalg
import numpy as np

from refimpl._core.arrays import Array, is_sparse, on_device
from refimpl.backend import Backend, Multiplier, Scalar, Solve

from . import dense, krylov
from .compilation import fused


class CupyBackend(Backend):
    name = "cupy"
    xp = cupy
    check_every = 16
    product_speed = 30

    def __init__(self) -> None:
        try:
            cupy.cuda.runtime.getDeviceCount()
        except cupy.cuda.runtime.CUDARuntimeError as error:
            raise ImportError(f"CuPy finds no GPU ({error})") from error

    def asarray(self, value: Any) -> Any:
        if not is_sparse(value):
            return cupy.asarray(value)
        return value if on_device(value) else cupyx.scipy.sparse.csr_matrix(value)

    def small_cayley(self, G: Array, h: Array) -> tuple[Array, Array] | None:
        return dense.small_cayley(G, h) if len(G) and G.shape[1] <= dense.LARGEST_SMALL_GAME else None

    def multiplier(self, matrix: Any) -> Multiplier:
        return (is_sparse(matrix) and krylov.csr_multiplier(matrix.tocsr())) or super().multiplier(matrix)

    def squared_norm(self, values: Array) -> Scalar:
        return krylov.squared_norm(values)

    def constant(self, value: float) -> Scalar:
        parts = krylov.Parts(cupy.full(1, float(value)), 0, 1)
        return krylov.Weight(parts, None, 0.0, parts)

    def weight(self, numerator: Scalar, first: Scalar, second: Scalar, floor: float) -> Scalar:
        return krylov.Weight(numerator, second, floor, None)

    def recur(
        self, m: Array, p: Array, older: Array, w: Array, alpha: Scalar, previous: Scalar, pp: Scalar
    ) -> tuple[Scalar, Scalar]:
        return krylov.recur(m, p, older, w, alpha, previous, pp)

    def inner_products(self, basis: Array, w: Array) -> Array:
        return krylov.inner_products(basis, w)

    def subtract_combination(self, w: Array | None, weights: Array, basis: Array) -> Array:
        out = cupy.empty(basis.shape[1:], basis.dtype)
        if not len(basis):
            return cupy.zeros_like(out) if w is None else w.copy()
        return krylov.subtract_combination(out.dtype.type(0) if w is None else w, weights, basis, *basis.shape, out)

    def fuse(self, formula: Callable[..., Array]) -> Callable[..., Array]:
        return fused(formula)

    def product(self, A: Array, B: Array, out: Array | None = None, add: bool = False) -> Array:
        return dense.product(A, B, out, add)

    def matmul(self, A: Array, B: Array) -> Array:
        return A @ B

    def lu(self, M: Array) -> Solve:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            factors = cupyx.scipy.linalg.lu_factor(M, check_finite=False)
        if not factors[0].diagonal().all():
            raise np.linalg.LinAlgError("LU met a zero pivot")
        return lambda rows: cupyx.scipy.linalg.lu_solve(factors, rows.T, check_finite=False).T

    def gram_cholesky(self, B: Array, h: float) -> Solve:
        hB = B * B.dtype.type(h)
        with cupyx.errstate(linalg="raise"):
            L = cupy.linalg.cholesky(hB.T @ hB + cupy.eye(B.shape[1], dtype=B.dtype))
        triangular = cupyx.scipy.linalg.solve_triangular
        return lambda rows: triangular(L, triangular(L, rows.T, lower=True), lower=True, trans=1).T

    def sparse_lu(self, factors: Any) -> Solve:
        return super().sparse_lu(cupyx.scipy.sparse.linalg.SuperLU(factors))

    def svd(self, A: Array, full: bool) -> tuple[Array, Array, Array]:
        with cupyx.errstate(linalg="raise"):
            return cupy.linalg.svd(A, full_matrices=full)

    def skew_planes(self, G: Array) -> tuple[Array, Array, Array]:
        U, omega, V = super().skew_planes(G.get())
        return cupy.asarray(U), cupy.asarray(omega), cupy.asarray(V)
