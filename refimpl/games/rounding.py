"""Telling a real part of c in the kernel of G from one that rounding put there."""

import math
from typing import NamedTuple

from refimpl._core.arrays import Array, norm, random_vector
from refimpl.games.operator import KERNEL_ROUNDINGS, Operator

_PROBES = 16
"""Random products for the size of each entry's rounding. So many find it to about a fifth."""

_SHORT_SUM_ROUNDINGS = 1.5
"""In a small game, G, c and the product Gx each round by under eps/2. Sums of n terms round by about √n·eps/4."""


class Explained(NamedTuple):
    """How long a part of the field in the kernel could be, if only rounding had made it."""

    likely: float
    at_most: float


def explained_by_rounding(operator: Operator, w: Array, x: Array, c: Array) -> Explained:
    """What rounding could add to the field Gx + c in the direction of w.

    It moves entry i of the field by about eps·√(cᵢ² + Σⱼ Gᵢⱼ² xⱼ²). Only the entries that w has count, so a
    small part in a row of its own is not lost beside a huge x elsewhere. Products with x under random weights
    give the sums without a look at G's entries.
    """
    length = norm(w)
    if length == 0:
        return Explained(0.0, 0.0)
    squares = c * c
    for seed in range(_PROBES):
        weights = random_vector(operator.xp, operator.n, seed) * math.sqrt(operator.n / _PROBES)
        squares += operator.apply(x * weights) ** 2
    one_rounding = operator.entry_eps * float((abs(w) / length * squares**0.5).sum())
    likely_roundings = min(max(_SHORT_SUM_ROUNDINGS, math.sqrt(operator.n) / 4), KERNEL_ROUNDINGS)
    return Explained(likely_roundings * one_rounding, KERNEL_ROUNDINGS * one_rounding)
