"""The numba backend: compiled kernels for batches of small games and for the Krylov loops."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from refimpl._core.arrays import EPS, Array, is_sparse
from refimpl._core.inputs import SKEW_TOLERANCE
from refimpl.backend import Backend, Multiplier, Scalar
from refimpl.linear.cayley import UNPIVOTED

from . import batched, krylov
from .fusion import fused
from .runtime import THREADS, in_parallel, split

LARGEST_SMALL_GAME = 64


class NumbaBackend(Backend):
    name = "numba"

    def small_cayley(self, G: Array, h: Array) -> tuple[Array, Array] | None:
        count, n = G.shape[:2]
        if n > LARGEST_SMALL_GAME:
            return None
        R, done = np.empty(G.shape, G.dtype), np.empty(count, np.bool_)
        flat = np.ascontiguousarray(G).reshape(-1)
        # Read-only arrays are a type of their own to numba. Passing only those saves a compilation.
        flat.flags.writeable = False
        limits = np.array([SKEW_TOLERANCE * EPS[G.dtype], UNPIVOTED[G.dtype], EPS[G.dtype]])
        parts = split(count, count * n * n * (8 + n) // 32, multiple=16)
        in_parallel(batched.cayley, [(flat, h.copy(), n, limits, R.reshape(-1), done, *part) for part in parts])
        return R, np.flatnonzero(~done)

    def multiplier(self, matrix: Any) -> Multiplier:
        if not is_sparse(matrix):
            return super().multiplier(matrix)
        # Threads share a product best by rows, which is worth a copy unless memory may be short.
        if matrix.data.nbytes + matrix.indices.nbytes <= max(16 * sum(matrix.shape), 1 << 27):
            matrix = matrix.tocsr()
        # Unsigned indices spare the kernels a test for negative ones.
        starts, indices = (index.view(f"u{index.itemsize}") for index in (matrix.indptr, matrix.indices))
        by_rows = matrix.format == "csr"
        # A product by columns needs a buffer for each thread, so it gets few.
        cuts = [lo for lo, _ in split(matrix.nnz, matrix.nnz, most=THREADS if by_rows else 4)]
        edges = [0, *np.searchsorted(matrix.indptr, np.array(cuts[1:], matrix.indptr.dtype)), len(starts) - 1]
        parts = [(starts, indices, matrix.data, int(lo), int(hi)) for lo, hi in pairwise(edges)]

        def gather(rows: Array, out: Array, scale: float) -> Scalar:
            return sum(in_parallel(krylov.gather, [(*part, rows, out, float(scale)) for part in parts]))

        def scatter(rows: Array, out: Array, scale: float) -> Scalar:
            spare = np.empty((len(parts) - 1, out.size), out.dtype)
            buffers = [out, *spare.reshape(-1, *out.shape)]
            in_parallel(krylov.scatter, [(*part, rows, into) for part, into in zip(parts, buffers, strict=True)])
            return krylov.collect(out.reshape(-1), spare, float(scale))

        return gather if by_rows else scatter

    def fuse(self, formula: Callable[..., Array]) -> Callable[..., Array]:
        return fused(formula)

    def subtract_combination(self, w: Array | None, weights: Array, basis: Array) -> Array:
        out = np.zeros(basis.shape[1:], basis.dtype) if w is None else w.copy()
        krylov.subtract_combination(out, np.ascontiguousarray(weights), basis)
        return out

    def squared_norm(self, values: Array) -> Scalar:
        return krylov.squared_norm(values.ravel())

    def recur(
        self, m: Array, p: Array, older: Array, w: Array, alpha: Scalar, previous: Scalar, pp: Scalar
    ) -> tuple[Scalar, Scalar]:
        arguments = (m.ravel(), p.ravel(), older.ravel(), w.ravel(), alpha, 1 - previous)
        count = len(split(p.size, p.size + w.size))
        total = sum(in_parallel(krylov.recur, [(*arguments, part, count) for part in range(count)]))
        return total, total + (1 - alpha) ** 2 * pp
