"""Sums and products of matrices with more digits than a float64 holds, for where their terms cancel."""

import math
import sys

from refimpl._core.arrays import Array, peak
from refimpl.backend import Backend


def split_product(A: Array, B: Array, backend: Backend) -> tuple[Array, Array]:
    """Two matrices whose sum is AB. The first is exact, and the second is 2^``exact_bits`` times smaller.

    The leading bits of both factors are so few that their product is exact. What is left is small, and so is
    its rounding.
    """
    bits = exact_bits(len(B))
    A_high = _leading(A, bits)
    B_high = _leading(B, bits)
    matmul = backend.matmul
    return matmul(A_high, B_high), matmul(A_high, B - B_high) + matmul(A - A_high, B)


def two_sum(A: Array, B: Array) -> tuple[Array, Array]:
    """The rounded sum and its error, which together are A + B exactly (Knuth)."""
    total = A + B
    B_in_total = total - A
    return total, (A - (total - B_in_total)) + (B - B_in_total)


def exact_bits(terms: int) -> int:
    """With so many bits in each factor, every partial sum of so many products fits the 53 of a float64."""
    return (53 - math.ceil(math.log2(terms))) // 2


def _leading(values: Array, bits: int) -> Array:
    grid = max(math.ldexp(1.0, math.frexp(peak(values))[1] - bits), sys.float_info.min)
    return (values / grid).round() * grid
