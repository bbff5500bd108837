"""Products with a sparse matrix, shared among threads.

A matrix that is stored by rows (CSR) *gathers*: each thread computes its own entries of the result. One that is
stored by columns (CSC), such as the transpose of a CSR matrix, *scatters*: each thread adds to all entries, so it
needs a buffer of its own.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from numerics.numba_backend import krylov
from numerics.numba_backend.runtime import THREADS, in_parallel, split
from refimpl._core.arrays import Array
from refimpl.backend import Multiplier

AFFORDABLE_BYTES = 1 << 27
"""A copy by rows is made if it takes at most these 128 MiB, or no more than two float64 states."""

ENTRIES_PER_NANOSECOND = 3
"""About the speed of a product that stays in the cache, which decides whether it is worth a second thread."""

FEWEST_SORTED_ROWS = 20_000
"""The processor learns the lengths of fewer rows by heart."""

ENTRIES_PER_WRONG_GUESS = 20
"""A wrong guess at the end of a row costs about as much as multiplying so many entries."""

SORTED_WINDOW = 512
"""Rows are sorted within windows of this many, so that those which use the same part of a vector stay together."""

MOST_SCATTERING_THREADS = 4
"""Each one costs a buffer as large as the result, and a step should need only a few vectors of memory."""


class _Share(NamedTuple):
    """One thread's rows of a CSR matrix, or columns of a CSC matrix: the first arguments of a kernel."""

    starts: Array
    indices: Array
    data: Array
    first: int
    end: int


def sparse_multiplier(matrix: csr_array | csc_array) -> Multiplier:
    """The function that multiplies by a CSR or CSC matrix."""
    two_states = 2 * np.dtype(np.float64).itemsize * sum(matrix.shape)
    if matrix.data.nbytes + matrix.indices.nbytes <= max(two_states, AFFORDABLE_BYTES):
        matrix = matrix.tocsr()
        places = _order_by_length(matrix)
        if places is not None:
            return _by_rows(_shares(matrix[places], THREADS), _unsigned(places))
    if matrix.format == "csr":
        return _by_rows(_shares(matrix, THREADS), None)
    return _by_columns(_shares(matrix, MOST_SCATTERING_THREADS))


def _order_by_length(matrix: csr_array) -> Array | None:
    """An order of the rows in which neighbours are equally long, or None if that would gain little.

    A processor guesses that a row ends where the last one did. On short rows, wrong guesses take half the time.
    """
    lengths = np.diff(matrix.indptr)
    count = len(lengths)
    wrong_guesses = np.count_nonzero(lengths[1:] != lengths[:-1])
    if count < FEWEST_SORTED_ROWS or wrong_guesses * ENTRIES_PER_WRONG_GUESS < matrix.nnz:
        return None
    # As single bytes, lengths are sorted in linear time.
    longest = np.iinfo(np.uint8).max
    windows = np.full((-(-count // SORTED_WINDOW), SORTED_WINDOW), longest, np.uint8)
    windows.reshape(-1)[:count] = np.minimum(lengths, longest)
    order = windows.argsort(axis=1, kind="stable") + np.arange(0, count, SORTED_WINDOW)[:, None]
    return order.reshape(-1)[:count].astype(matrix.indices.dtype)


def _shares(matrix: csr_array | csc_array, most_threads: int) -> list[_Share]:
    """Ranges of rows or columns that hold about equally many entries."""
    entry_ranges = split(matrix.nnz, work=matrix.nnz // ENTRIES_PER_NANOSECOND, most=most_threads)
    cuts = np.array([first for first, _ in entry_ranges[1:]], matrix.indptr.dtype)
    edges = [0, *np.searchsorted(matrix.indptr, cuts).tolist(), len(matrix.indptr) - 1]
    starts = _unsigned(matrix.indptr)
    indices = _unsigned(matrix.indices)
    return [_Share(starts, indices, matrix.data, first, end) for first, end in pairwise(edges)]


def _unsigned(indices: Array) -> Array:
    """The same memory as unsigned integers, which spares the kernels a test for negative indices."""
    return indices.view(f"u{indices.itemsize}")


def _by_rows(shares: list[_Share], places: Array | None) -> Multiplier:
    def multiply(rows: Array, out: Array, scale: float) -> float:
        calls = [(*share, places, rows, out, float(scale)) for share in shares]
        return sum(in_parallel(krylov.gather, calls))

    return multiply


def _by_columns(shares: list[_Share]) -> Multiplier:
    def multiply(rows: Array, out: Array, scale: float) -> float:
        # The first thread writes straight to the result.
        spare = np.empty((len(shares) - 1, out.size), out.dtype)
        buffers = [out, *spare.reshape(-1, *out.shape)]
        in_parallel(krylov.scatter, [(*share, rows, buffer) for share, buffer in zip(shares, buffers, strict=True)])
        return krylov.collect(out.reshape(-1), spare, float(scale))

    return multiply
