"""Launches of the Krylov kernels, whose scalars stay on the device."""

from dataclasses import dataclass
from typing import Any

import cupy

from refimpl._core.arrays import FLOAT64, Array
from refimpl.backend import Multiplier

from .compilation import kernel

_THREADS, _MOST_BLOCKS = 512, 512


@dataclass(slots=True)
class Parts:
    """A number on the device: the sum of ``count`` float64 values from ``start`` on."""

    values: Array
    start: int
    count: int

    @property
    def address(self) -> int:
        return self.values.data.ptr + 8 * self.start

    def view(self) -> Array:
        return self.values[self.start : self.start + self.count]

    def __float__(self) -> float:
        return float(self.view().get().sum())

    def __add__(self, other: "Parts") -> "Parts":
        return Parts(cupy.concatenate([self.view(), other.view()]), 0, self.count + other.count)


@dataclass(slots=True)
class Weight:
    """top / (‖p‖² + ww), or ``top`` itself. The kernel that uses it works it out, and leaves ``value``."""

    top: Parts
    ww: Parts | None
    floor: float
    value: Parts | None


def _blocks(threads: int) -> int:
    return max(1, min(_MOST_BLOCKS, -(-threads // _THREADS)))


def csr_multiplier(matrix: Any) -> Multiplier | None:
    """None where a few rows are so long that their threads would hold up all others."""
    rows, columns = matrix.shape
    lanes = 1 << min(5, (matrix.nnz // rows // 4).bit_length())
    longest = int(cupy.diff(matrix.indptr).max())
    if longest > lanes * max(256, matrix.nnz // 10_000) or matrix.indices.itemsize != 4:
        return None
    launch, blocks = kernel("krylov.cu", "csr_multiply", matrix.dtype, LANES=lanes), _blocks(rows * lanes)
    fixed = (matrix.indptr, matrix.indices, matrix.data, rows, columns)

    def multiply(x: Array, out: Array, scale: float) -> Parts:
        parts = cupy.empty(blocks)
        launch((blocks,), (_THREADS,), (*fixed, len(x), x, out, float(scale), parts))
        return Parts(parts, 0, blocks)

    return multiply


def recur(
    m: Array, p: Array, older: Array, w: Array, alpha: Weight, previous: Weight, pp: Parts
) -> tuple[Parts, Parts]:
    assert previous.value is not None
    blocks, top, ww = _blocks(max(p.size, w.size)), alpha.top, alpha.ww
    out = cupy.empty(1 + 2 * blocks)
    sums = (top.address, top.count, pp.address, pp.count, *((ww.address, ww.count) if ww else (0, 0)))
    arguments = (m, p, p.size, older, w, w.size, *sums, float(alpha.floor), previous.value.address, out)
    kernel("krylov.cu", "recur", p.dtype, LANES=1)((blocks,), (_THREADS,), arguments)
    alpha.value = alpha.value or Parts(out, 0, 1)
    return Parts(out, 1, blocks), Parts(out, 1 + blocks, blocks)


def inner_products(basis: Array, w: Array) -> Array:
    basis, w = cupy.ascontiguousarray(basis), cupy.ascontiguousarray(w)
    (j, k, n), launch = basis.shape, kernel("krylov.cu", "inner_products", w.dtype, LANES=1)
    chunks = max(1, min(n // 4096, 1024 // (j * k)))
    parts = cupy.empty((j, k * chunks), w.dtype)
    launch((parts.size,), (256,), (basis, w, k, n, chunks, parts))
    if chunks == 1:
        return parts
    sums = cupy.empty((j, k), w.dtype)
    launch((sums.size,), (64,), (parts, 0, 1, chunks, 1, sums))
    return sums


def squared_norm(values: Array) -> Parts:
    flat = values.reshape(1, -1)
    return Parts(inner_products(flat[None], flat).astype(FLOAT64, copy=False).ravel(), 0, 1)


subtract_combination = cupy.ElementwiseKernel(
    "T w, raw T weights, raw T basis, int64 terms, int64 rows, int64 width",
    "T result",
    """
    const long long row = rows == 1 ? 0 : i / width;
    T total = w;
    for (long long j = 0; j < terms; ++j) total -= weights[j * rows + row] * basis[j * rows * width + i];
    result = total;
    """,
    "subtract_combination",
)
