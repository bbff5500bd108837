"""A game as a pair of linear programs, which the simplex and the interior-point method share.

If the value of a game M is positive, then its strategies are the solutions, scaled to sum to 1, of

    maximise Σy  with  s = 1 − My ≥ 0,  y ≥ 0        minimise Σx  with  t = Mᵀx − 1 ≥ 0,  x ≥ 0.

Both sums are 1/value. The *slacks* s and t say by how much each row and each column is worse than the best one.
"""

from typing import NamedTuple

from refimpl._core.arrays import Array


class Proposal(NamedTuple):
    """Weights on the rows and columns of a subgame."""

    x: Array
    y: Array


class Rescaling(NamedTuple):
    """M = (A − floor)/width, whose value is between 1 and 2."""

    floor: float
    width: float

    @classmethod
    def for_value_between(cls, lower: float, upper: float, least_width: float) -> "Rescaling":
        """For a game A whose value is known to lie between ``lower`` and ``upper``."""
        width = max(upper - lower, least_width)
        return cls(lower - width, width)
