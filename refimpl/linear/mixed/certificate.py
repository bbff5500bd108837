"""The proof that a pair of strategies is an answer.

Whatever the column player does, x earns at least min(Aᵀx). Whatever the row player does, y pays at most max(Ay).
The value of the game lies between the two, and their difference is the *duality gap*.
"""

import math
from dataclasses import dataclass

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array
from refimpl.linear.mixed.payoffs import Payoffs

_RESERVE = 0.99
"""The share of the tolerance that the gap may use. The rest covers the rounding of the tolerance itself."""

_MOST_REGRET = 4
"""In tolerances. A single strategy is off by more than the average over all of them, which is what the gap bounds."""


@dataclass(frozen=True)
class Guarantee:
    """One player's strategy, and the payoff that it is sure of."""

    strategy: Array
    replies: Array
    """The payoff under each of the opponent's pure strategies."""
    payoff: float
    """The worst of those, as it was computed."""
    rounding: float
    """How far that can be from exact."""


def as_probabilities(weights: Array, dtype: np.dtype) -> Array:
    """Weights that are not negative, scaled so that their sum is exactly 1, in float64 and in ``dtype``.

    A sum that missed 1 by eps would add eps times any offset of the payoffs to the gap. So the running sums are
    rounded to multiples of eps/2, all of which are floats. Their differences are then exact, and a zero stays zero.
    """
    grid = 2 / EPS[dtype]
    sums = weights.cumsum()
    sums = np.rint(sums / sums[-1] * grid) / grid
    probabilities = sums.copy()
    probabilities[1:] -= sums[:-1]
    return probabilities


class Certificate:
    """The best strategy of each player so far. The methods offer theirs, and none of them is trusted.

    Attributes
    ----------
    row, column : the best guarantees. They need not come from the same offer.
    tolerance : the gap to reach, in the units of ``payoffs``.
    """

    def __init__(self, payoffs: Payoffs, rtol: float, dtype: np.dtype) -> None:
        self.payoffs = payoffs
        self.dtype = dtype
        self.tolerance = _RESERVE * rtol * payoffs.spread
        self.row = Guarantee(np.empty(0), np.empty(0), -math.inf, 0.0)
        self.column = Guarantee(np.empty(0), np.empty(0), math.inf, 0.0)

    @property
    def gap(self) -> float:
        """At least the exact duality gap, but for the rounding of this sum."""
        return self.column.payoff - self.row.payoff + self.row.rounding + self.column.rounding

    @property
    def relative_gap(self) -> float:
        """The gap as a share of the range of the payoffs."""
        return self.gap / max(self.payoffs.spread, EPS[FLOAT64])

    @property
    def reached(self) -> bool:
        return self.gap <= self.tolerance

    @property
    def is_tidy(self) -> bool:
        """Whether the gap is reached, and every strategy that is played is about as good as the best one.

        A small gap alone would allow a bad strategy a tiny probability, where it should have none.
        """
        if not self.reached:
            return False
        worst_row = self.column.replies[self.row.strategy > 0].min()
        worst_column = self.row.replies[self.column.strategy > 0].max()
        regret = max(self.column.payoff - worst_row, worst_column - self.row.payoff)
        return bool(regret <= _MOST_REGRET * self.tolerance)

    @property
    def is_hopeless(self) -> bool:
        """Whether the gap is mostly rounding, of the products and the probabilities, and that exceeds the tolerance."""
        rounding = self.row.rounding + self.column.rounding + EPS[self.dtype] * self.payoffs.spread
        return self.tolerance < rounding and self.gap < 2 * rounding

    def offer(self, row_weights: Array, column_weights: Array) -> tuple[Array, Array]:
        """Keep whichever strategy is better than before. Returns Ay and Aᵀx, for the strategies offered."""
        x = as_probabilities(row_weights, self.dtype)
        y = as_probabilities(column_weights, self.dtype)
        earned = self.payoffs.row_payoffs(y)
        paid = self.payoffs.column_payoffs(x)
        row = Guarantee(x, paid, float(paid.min()), self.payoffs.rounding(x))
        column = Guarantee(y, earned, float(earned.max()), self.payoffs.rounding(y))
        # A pair that is an answer is taken whole. An older strategy that is as good may play what it need not.
        is_answer = column.payoff - row.payoff + row.rounding + column.rounding <= self.tolerance
        if is_answer or row.payoff - row.rounding > self.row.payoff - self.row.rounding:
            self.row = row
        if is_answer or column.payoff + column.rounding < self.column.payoff + self.column.rounding:
            self.column = column
        return earned, paid
