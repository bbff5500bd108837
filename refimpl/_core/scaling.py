"""Keeping numbers inside the range of the floats.

The algorithms work on G/unit and on states of norm about 1, so that no product or square overflows or
underflows. Every unit is a power of two, so scaling rounds nothing.
"""

import math

import numpy as np

from refimpl._core.arrays import FLOAT32, FLOAT64, Array, peak, power_of_two
from refimpl._core.errors import ConvergenceError

LARGEST_FLOAT = float(np.finfo(FLOAT64).max)

SAFE_NORM: dict[np.dtype, float] = {FLOAT64: 1e130, FLOAT32: 1e25}
"""A state with a norm between this and its reciprocal needs no scaling, for a result of this precision.

In float64 the square of its residual, which is eps times shorter, is still a normal float.
"""

_ORDINARY_ENTRY = 2.0**20
"""A matrix whose largest entry is within this factor of 1 is safe as it is, in float32 too, which spares a copy."""


def matrix_unit(largest_entry: float) -> float:
    """What to divide a matrix by."""
    if largest_entry == 0 or 1 / _ORDINARY_ENTRY < largest_entry < _ORDINARY_ENTRY:
        return 1.0
    return float(power_of_two(largest_entry))


def exponent_of(size: float) -> int:
    """The k with 2ᵏ ≤ size < 2ᵏ⁺¹. A ratio of two sizes may overflow, but a difference of exponents cannot."""
    return math.frexp(size)[1] - 1


def scaled_half_step(h: float, unit: float) -> float:
    """h·unit, the half step that goes with G/unit. It stays finite, so that a zero frequency never turns."""
    return min(h * unit, LARGEST_FLOAT)


def rounded(states: Array, dtype: np.dtype) -> Array:
    """A float64 result in the caller's precision, if it fits."""
    if not peak(states) <= float(np.finfo(dtype).max):
        raise ConvergenceError(f"The result overflows {dtype}. Scale x and c down, or take a smaller step.")
    return states.astype(dtype, copy=False)
