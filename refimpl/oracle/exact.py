"""Error-free transformations: sums and products of floats that lose nothing."""

import math

import numpy as np

ROUNDOFF = 2.0**-53


def two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """s = fl(a + b) and e, with a + b = s + e exactly (Knuth)."""
    s = a + b
    b_part = s - a
    return s, (a - (s - b_part)) + (b - b_part)


def two_product(a: float, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """p = fl(ab) and e, with ab = p + e exactly unless something underflows (Dekker)."""
    a_high = (a * 134217729.0) - (a * 134217729.0 - a)
    spread = b * 134217729.0
    b_high = spread - (spread - b)
    a_low, b_low, p = a - a_high, b - b_high, a * b
    return p, a_low * b_low - (((p - a_high * b_high) - a_low * b_high) - a_high * b_low)


def leading_bits(values: np.ndarray, exponent: int | np.ndarray, bits: int) -> np.ndarray:
    """``values``, of size at most 2^exponent, rounded to multiples of 2^(exponent − bits)."""
    pivot = np.ldexp(1.5, exponent - bits + 52)
    return (values + pivot) - pivot


def exact_bits(terms: int) -> int:
    """If two factors have this many leading bits each, a sum of ``terms`` products is exact in any order."""
    return (53 - math.ceil(math.log2(terms))) // 2


class Sum:
    """A running sum in double-double. Entry by entry, it is within ROUNDOFF·slack of high + low."""

    def __init__(self, start: np.ndarray) -> None:
        self.high, self.low, self.slack = start, np.zeros_like(start), np.zeros_like(start)

    def add(self, term: np.ndarray) -> None:
        self.high, error = two_sum(self.high, term)
        self.add_small(error)

    def add_small(self, term: np.ndarray) -> None:
        """Add to the low part. This is the only operation that rounds."""
        self.low += term
        self.slack += abs(self.low)

    def add_product(self, a: float, b: np.ndarray) -> None:
        product, error = two_product(a, b)
        self.add(product)
        self.add_small(error)

    def value(self) -> np.ndarray:
        """The nearest float."""
        self.high, self.low = two_sum(self.high, self.low)
        return self.high

    def doubt(self) -> np.ndarray:
        """Entry by entry, how far the sum can be from ``value()``."""
        return abs(self.low) + ROUNDOFF * self.slack
