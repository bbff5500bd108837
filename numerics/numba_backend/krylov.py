"""Sparse products and vector updates. Vectors are the rows of C-ordered arrays."""

import numpy as np
from numba import uint64

from .runtime import kernel


@kernel("contract")
def gather(
    starts: np.ndarray, indices: np.ndarray, data: np.ndarray, lo: int, hi: int,
    rows: np.ndarray, out: np.ndarray, scale: float,
) -> float:  # fmt: skip
    """Entries lo to hi of scale·M x, for a CSR matrix. Returns the sum of their squares."""
    squares = 0.0
    for k in range(len(rows)):
        x, y = rows[k], out[k]
        for i in range(uint64(lo), uint64(hi)):
            total = data.dtype.type(0)
            for entry in range(uint64(starts[i]), uint64(starts[i + uint64(1)])):
                total += data[entry] * x[indices[entry]]
            y[i] = value = scale * total
            squares += value * value
    return squares


@kernel("contract")
def scatter(
    starts: np.ndarray, indices: np.ndarray, data: np.ndarray, lo: int, hi: int,
    rows: np.ndarray, out: np.ndarray,
) -> None:  # fmt: skip
    """What columns lo to hi of a CSC matrix contribute to M x."""
    for k in range(len(rows)):
        x, y = rows[k], out[k]
        y[:] = 0
        for j in range(uint64(lo), uint64(hi)):
            value = x[j]
            for entry in range(uint64(starts[j]), uint64(starts[j + uint64(1)])):
                y[indices[entry]] += data[entry] * value


@kernel("contract", "reassoc")
def collect(out: np.ndarray, others: np.ndarray, scale: float) -> float:
    """out = scale·(out + Σ others). Returns its squared norm."""
    for other in others:
        for i in range(len(out)):
            out[i] += other[i]
    squares = 0.0
    for i in range(len(out)):
        out[i] = value = scale * out[i]
        squares += value * value
    return squares


@kernel("contract", "reassoc")
def squared_norm(values: np.ndarray) -> float:
    squares = 0.0
    for i in range(len(values)):
        squares += np.float64(values[i]) ** 2
    return squares


@kernel("contract", "reassoc")
def recur(
    m: np.ndarray, p: np.ndarray, older: np.ndarray, w: np.ndarray,
    alpha: float, beta: float, part: int, parts: int,
) -> float:  # fmt: skip
    """One of ``parts`` shares of m += α p and older = β·older − α w. Returns its share of ‖older‖²."""
    for i in range(uint64(len(p) * part // parts), uint64(len(p) * (part + 1) // parts)):
        m[i] += alpha * p[i]
    squares = 0.0
    for i in range(uint64(len(w) * part // parts), uint64(len(w) * (part + 1) // parts)):
        older[i] = value = beta * older[i] - alpha * w[i]
        squares += value * value
    return squares


@kernel("contract")
def subtract_combination(out: np.ndarray, weights: np.ndarray, basis: np.ndarray) -> None:
    """out −= Σⱼ weights[j]·basis[j] for each row, in pieces that stay in the cache."""
    for k in range(len(out)):
        for start in range(0, out.shape[1], 2048):
            piece = out[k, start : start + 2048]
            for j in range(len(basis)):
                weight, vector = weights[j, k], basis[j, k, start : start + 2048]
                for i in range(len(piece)):
                    piece[i] -= weight * vector[i]
