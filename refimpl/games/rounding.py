"""Telling a real part of c in the kernel of G from one that rounding put there."""

import math

from refimpl._core.arrays import EPS, Array, norm, random_vector
from refimpl.games.operator import KERNEL_ROUNDINGS, Operator

_PROBES = 4
"""Random products for each entry's size. With four, an estimate is ten times short once in a thousand."""


def explained_by_rounding(operator: Operator, w: Array, x: Array, c: Array) -> float:
    """How long the part w of the field Gx + c in the kernel could be, if only rounding had made it.

    Rounding moves entry i of the field by about eps·√(cᵢ² + Σⱼ Gᵢⱼ² xⱼ²). Only the entries that w has count,
    so a small part in a row of its own is not lost beside a huge x elsewhere. Products with x under random
    weights give the sums without a look at G's entries.
    """
    length = norm(w)
    if length == 0:
        return 0.0
    squares = c * c
    for seed in range(_PROBES):
        weights = random_vector(operator.xp, operator.n, seed) * math.sqrt(operator.n / _PROBES)
        squares += operator.apply(x * weights) ** 2
    along_w = float((abs(w) / length * squares**0.5).sum())
    return KERNEL_ROUNDINGS * EPS[operator.matrix.dtype] * along_w
