"""Launches of the kernels in ``krylov.cu``, whose scalars stay on the device.

Fetching a number makes the host wait for all the work that it has queued. So a norm is left on the device as one
partial sum for each block of threads, and the next kernel that needs it adds them up itself.
"""

from dataclasses import dataclass

import cupy
from cupyx.scipy.sparse import csr_matrix

from numerics.cupy_backend.compilation import NULL, WARP_SIZE, divide_rounding_up, kernel
from refimpl._core.arrays import FLOAT64, Array
from refimpl.backend import Multiplier

THREADS = 512
MOST_BLOCKS = THREADS
"""With no more blocks than a block has threads, each thread of the next kernel fetches one partial sum at most."""

ENTRIES_PER_LANE = 4
"""A sparse row gets more threads, called lanes, until each has fewer than this many entries on average."""

HARMLESS_ROW = 256
HARMLESS_SHARE = 10_000
"""A lane may have to take 256 entries, or a 10,000th of the matrix. With more, the product would wait for it."""

INNER_PRODUCT_THREADS = 256
SUMMING_THREADS = 64
LEAST_CHUNK = 4096
MOST_CHUNKS = 1024
"""Few and long inner products are cut into chunks, of 16 entries a thread or more, so that they fill the device."""


@dataclass(slots=True)
class PartialSums:
    """A number on the device: the sum of ``count`` float64 values from ``start`` on."""

    values: cupy.ndarray
    start: int
    count: int

    @property
    def address(self) -> int:
        return self.values.data.ptr + FLOAT64.itemsize * self.start

    def view(self) -> cupy.ndarray:
        return self.values[self.start : self.start + self.count]

    def __float__(self) -> float:
        return float(self.view().get().sum())

    def __add__(self, other: "PartialSums") -> "PartialSums":
        return PartialSums(cupy.concatenate([self.view(), other.view()]), 0, self.count + other.count)


@dataclass(slots=True)
class Weight:
    """The recipe for α = numerator/(‖p‖² + ww), or for α = numerator if there is no ``ww``.

    The kernel of ``recur`` works it out, and leaves it in ``value`` for the next iteration.
    """

    numerator: PartialSums
    ww: PartialSums | None
    floor: float
    value: PartialSums | None


def _blocks(threads: int) -> int:
    """The blocks to launch for work that could use so many threads. The kernels loop over what is beyond them."""
    return max(1, min(MOST_BLOCKS, divide_rounding_up(threads, THREADS)))


def csr_multiplier(matrix: csr_matrix) -> Multiplier | None:
    """The function that multiplies by a CSR matrix, or None where CuPy's own product has to.

    That is where the indices are not 32 bits wide, or a few rows are so long that they would hold up all others.
    """
    rows, columns = matrix.shape
    mean_row = matrix.nnz // rows
    lanes = min(WARP_SIZE, 2 ** (mean_row // ENTRIES_PER_LANE).bit_length())
    longest_row = int(cupy.diff(matrix.indptr).max())
    if longest_row > lanes * max(HARMLESS_ROW, matrix.nnz // HARMLESS_SHARE) or matrix.indices.itemsize != 4:
        return None
    launch = kernel("krylov.cu", "csr_multiply", matrix.dtype, LANES=lanes)
    blocks = _blocks(rows * lanes)
    matrix_arguments = (matrix.indptr, matrix.indices, matrix.data, rows, columns)

    def multiply(x: Array, out: Array, scale: float) -> PartialSums:
        squares = cupy.empty(blocks)
        launch((blocks,), (THREADS,), (*matrix_arguments, len(x), x, out, float(scale), squares))
        return PartialSums(squares, 0, blocks)

    return multiply


def recur(
    m: Array, p: Array, older: Array, w: Array, alpha: Weight, previous: Weight, pp: PartialSums
) -> tuple[PartialSums, PartialSums]:
    """One iteration in one launch. See ``Backend.recur``."""
    assert previous.value is not None, "The iteration before has worked out its weight."
    blocks = _blocks(max(p.size, w.size))
    # The kernel writes α, then the partial sums of ‖p_next‖², then those of the squared residual.
    out = cupy.empty(1 + 2 * blocks)
    ww = (NULL, 0) if alpha.ww is None else (alpha.ww.address, alpha.ww.count)
    vectors = (m, p, p.size, older, w, w.size)
    sums = (alpha.numerator.address, alpha.numerator.count, pp.address, pp.count, *ww)
    launch = kernel("krylov.cu", "recur", p.dtype, LANES=1)
    launch((blocks,), (THREADS,), (*vectors, *sums, float(alpha.floor), previous.value.address, out))
    if alpha.value is None:
        alpha.value = PartialSums(out, 0, 1)
    return PartialSums(out, 1, blocks), PartialSums(out, 1 + blocks, blocks)


def inner_products(basis: Array, w: Array) -> Array:
    """For a basis (j, k, n) and rows (k, n), the inner products (j, k)."""
    basis = cupy.ascontiguousarray(basis)
    w = cupy.ascontiguousarray(w)
    j, k, n = basis.shape
    launch = kernel("krylov.cu", "inner_products", w.dtype, LANES=1)
    chunks = max(1, min(n // LEAST_CHUNK, MOST_CHUNKS // (j * k)))
    parts = cupy.empty((j, k * chunks), w.dtype)
    launch((parts.size,), (INNER_PRODUCT_THREADS,), (basis, w, k, n, chunks, parts))
    if chunks == 1:
        return parts
    # Without a second factor, the same kernel adds up the chunks.
    sums = cupy.empty((j, k), w.dtype)
    launch((sums.size,), (SUMMING_THREADS,), (parts, NULL, 1, chunks, 1, sums))
    return sums


def squared_norm(values: Array) -> PartialSums:
    row = values.reshape(1, -1)
    total = inner_products(row[None], row).astype(FLOAT64, copy=False)
    return PartialSums(total.ravel(), 0, 1)


# CuPy runs the body once for each entry i of the result. It does not index a ``raw`` argument for us.
_subtract_combination = cupy.ElementwiseKernel(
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


def subtract_combination(w: Array | None, weights: Array, basis: Array) -> Array:
    """w − Σⱼ weights[j]·basis[j] for each row, in one pass. A ``w`` of None stands for zero."""
    out = cupy.empty(basis.shape[1:], basis.dtype)
    if not len(basis):
        return cupy.zeros_like(out) if w is None else w.copy()
    start = out.dtype.type(0) if w is None else w
    return _subtract_combination(start, weights, basis, *basis.shape, out)
