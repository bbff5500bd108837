"""Sparse products and vector updates. Vectors are the rows of C-ordered arrays.

Loop counters are unsigned, since numba would otherwise test every index for being negative. A kernel that writes a
vector also sums its squares, which saves a second pass over memory.
"""

import numpy as np
from numba import uint64

from numerics.numba_backend.runtime import kernel
from refimpl._core.arrays import Array

PIECE = 2048
"""Entries of a vector that are updated together: 16 KiB in float64, which stay in the first-level cache."""


@kernel("contract")
def gather(
    starts: Array,
    indices: Array,
    data: Array,
    first: int,
    end: int,
    places: Array | None,
    rows: Array,
    out: Array,
    scale: float,
) -> float:
    """What rows ``first`` to ``end`` of a CSR matrix M give of y = scale·Mx. Returns the sum of the squares.

    If the rows have been reordered, ``places`` says where in y each belongs.
    """
    one = uint64(1)
    factor = data.dtype.type(scale)
    squares = 0.0
    for k in range(len(rows)):
        x = rows[k]
        y = out[k]
        entry = uint64(starts[first])
        for i in range(uint64(first), uint64(end)):
            row_end = uint64(starts[i + one])
            total = data.dtype.type(0)
            # Two entries at a time. The compiler's own unrolling costs more to set up than a short row takes.
            while entry + one < row_end:
                total += data[entry] * x[indices[entry]] + data[entry + one] * x[indices[entry + one]]
                entry += uint64(2)
            if entry < row_end:
                total += data[entry] * x[indices[entry]]
                entry += one
            value = factor * total
            if places is None:
                y[i] = value
            else:
                y[places[i]] = value
            squares += np.float64(value) ** 2
    return squares


@kernel("contract")
def scatter(starts: Array, indices: Array, data: Array, first: int, end: int, rows: Array, out: Array) -> None:
    """What columns ``first`` to ``end`` of a CSC matrix M contribute to y = Mx."""
    for k in range(len(rows)):
        x = rows[k]
        y = out[k]
        y[:] = 0
        for j in range(uint64(first), uint64(end)):
            x_j = x[j]
            for entry in range(uint64(starts[j]), uint64(starts[j + uint64(1)])):
                y[indices[entry]] += data[entry] * x_j


@kernel("contract", "reassoc")
def collect(out: Array, others: Array, scale: float) -> float:
    """Add up the threads' contributions: out = scale·(out + Σ others). Returns ‖out‖²."""
    for other in others:
        for i in range(len(out)):
            out[i] += other[i]
    squares = 0.0
    for i in range(len(out)):
        value = scale * out[i]
        out[i] = value
        squares += value * value
    return squares


@kernel("contract", "reassoc")
def squared_norm(values: Array) -> float:
    """Σ values², summed in float64."""
    squares = 0.0
    for i in range(len(values)):
        squares += np.float64(values[i]) ** 2
    return squares


@kernel("contract", "reassoc")
def combine(y: Array, beta: float, x: Array, alpha: float) -> float:
    """y = β·y + α·x. Returns ‖y‖²."""
    # Factors in float64 would turn the arithmetic of float32 vectors into float64.
    of_y = y.dtype.type(beta)
    of_x = y.dtype.type(alpha)
    squares = 0.0
    for i in range(len(y)):
        value = of_y * y[i] + of_x * x[i]
        y[i] = value
        squares += np.float64(value) ** 2
    return squares


@kernel("contract")
def recur(m: Array, p: Array, older: Array, w: Array, alpha: float, beta: float, share: int, shares: int) -> float:
    """One of ``shares`` equal parts of m += α·p and older = β·older − α·w. Returns its part of ‖older‖²."""
    of_p = p.dtype.type(alpha)
    for i in range(uint64(len(p) * share // shares), uint64(len(p) * (share + 1) // shares)):
        m[i] += of_p * p[i]
    first = len(w) * share // shares
    end = len(w) * (share + 1) // shares
    return combine(older[first:end], beta, w[first:end], -alpha)


@kernel("contract")
def subtract_combination(out: Array, weights: Array, basis: Array) -> None:
    """out −= Σⱼ weights[j]·basis[j] for each row. Each piece of ``out`` takes all its terms while it is cached."""
    for k in range(len(out)):
        for start in range(0, out.shape[1], PIECE):
            piece = out[k, start : start + PIECE]
            for j in range(len(basis)):
                weight = weights[j, k]
                vector = basis[j, k, start : start + PIECE]
                for i in range(len(piece)):
                    piece[i] -= weight * vector[i]
