"""Error-free transformations: sums and products of floats that lose nothing.

References
----------
T. J. Dekker, A floating-point technique for extending the available precision, Numerische Mathematik 18, 1971.
K. Ozaki, T. Ogita, S. Oishi and S. M. Rump, Error-free transformations of matrix multiplication by using fast
routines of matrix multiplication and its applications, Numerical Algorithms 59, 2012.
"""

import math
from typing import TypeVar

import numpy as np

from refimpl._core.arrays import Array

Floats = TypeVar("Floats", float, Array)

PRECISION = 53
"""The significant bits of a float64."""

ROUNDOFF = 2.0**-PRECISION
"""The largest relative error of one operation, which is half of eps."""

SPLITTER = 2.0**27 + 1
"""Multiplying by this cuts a float64 into two halves of 26 bits, whose products with other halves are exact."""


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum s and its error e, with a + b = s + e exactly (Knuth)."""
    s = a + b
    b_in_s = s - a
    a_in_s = s - b_in_s
    return s, (a - a_in_s) + (b - b_in_s)


def _halves(a: Floats) -> tuple[Floats, Floats]:
    """high + low = a exactly, with at most 26 significant bits in each."""
    spread = a * SPLITTER
    high = spread - (spread - a)
    return high, a - high


def two_product(a: float, b: Array) -> tuple[Array, Array]:
    """The rounded product p and its error e, with ab = p + e exactly unless something underflows (Dekker)."""
    a_high, a_low = _halves(a)
    b_high, b_low = _halves(b)
    p = a * b
    # Taken off in this order, the four partial products leave no rounding error.
    return p, a_low * b_low - (((p - a_high * b_high) - a_low * b_high) - a_high * b_low)


def leading_bits(values: Array, exponent: int | Array, bits: int) -> Array:
    """``values``, of size at most 2^exponent, rounded to multiples of 2^(exponent − bits)."""
    # The last bit of this number is worth one such multiple, so adding it rounds away all that is smaller.
    # With the factor 1.5, that also holds when a negative value is added.
    large = np.ldexp(1.5, exponent - bits + PRECISION - 1)
    rounded = values + large
    rounded -= large
    return rounded


def exact_bits(terms: int) -> int:
    """If two factors have this many leading bits each, a sum of ``terms`` products is exact in any order."""
    return (PRECISION - math.ceil(math.log2(terms))) // 2


class Sum:
    """A running sum of arrays, in twice the precision, that knows its own error.

    It is kept as two floats, ``high`` + ``low``. Only additions to ``low`` round, each by at most ROUNDOFF times its
    result. So, entry by entry, the true sum is within ROUNDOFF·``rounded_total`` of high + low.

    Examples
    --------
    >>> total = Sum(np.array([1e30]))
    >>> total.add(np.array([1.0]))
    >>> total.add(np.array([-1e30]))
    >>> total.value()
    array([1.])
    """

    def __init__(self, start: Array) -> None:
        self.high = start
        self.low = np.zeros(start.shape)
        self.rounded_total = np.zeros(start.shape)

    def add(self, term: Array) -> None:
        self.high, error = two_sum(self.high, term)
        self._add_to_low(error)

    def add_product(self, a: float, b: Array) -> None:
        product, error = two_product(a, b)
        self.add(product)
        self._add_to_low(error)

    def _add_to_low(self, term: Array) -> None:
        self.low += term
        self.rounded_total += abs(self.low)

    def value(self) -> Array:
        """The float nearest to high + low. It becomes the new ``high``, which changes nothing about their sum."""
        self.high, self.low = two_sum(self.high, self.low)
        return self.high

    def error_bound(self) -> Array:
        """Entry by entry, how far the true sum can be from the last ``value()``."""
        return abs(self.low) + ROUNDOFF * self.rounded_total
