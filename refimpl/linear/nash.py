"""The mixed strategies of a payoff table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl._core.errors import ConvergenceError
from refimpl._core.scaling import LARGEST_FLOAT
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, MatrixLike
from refimpl.linear.mixed.certificate import Certificate
from refimpl.linear.mixed.payoffs import OperatorPayoffs, payoffs_of
from refimpl.linear.mixed.search import search
from refimpl.solvers.budget import Budget

DEFAULT_MAX_CALLS = 250_000
"""Enough that a subgame which fits in memory is always tried first, so only a larger game is stopped by it."""


@dataclass(frozen=True)
class MixedEquilibrium:
    """The result of :func:`nash`."""

    row: Array
    """The probability of each row. The sum is exactly 1."""
    column: Array
    """The probability of each column."""
    value: float
    """What the row player wins on average."""
    gap: float
    """At least max(A·column) − min(row·A), and at least the error of ``value + value_remainder``."""
    value_remainder: float
    """Zero, unless the payoffs have so large an offset that no float is within the tolerance of the value."""
    operator_calls: int
    """Pairs of products with the whole of A and Aᵀ."""


def nash(
    payoffs: MatrixLike,
    *,
    rtol: float | None = None,
    backend: str | Backend | None = None,
    max_calls: int | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> MixedEquilibrium:
    """The best mixed strategies of a zero-sum game in which the row player maximises.

    The *duality gap*, max(A·column) − min(row·A), is what the two players together could gain by changing their
    strategies. The result's ``gap`` bounds it as if in exact arithmetic. Strategies that are not played have a
    probability of exactly zero. Where several equilibria exist, this is one of them.

    Parameters
    ----------
    payoffs : array, sparse matrix or LinearOperator, of shape (m, n)
        A[i, j] is what column j pays to row i. For a table of the row player's losses, pass its negative. An operator
        needs an ``rmatvec``.
    rtol : float, optional
        The gap to reach, as a share of max(A) − min(A). The default is 1e-10, or 1e-5 for float32 payoffs, whose
        strategies are float32 too.
    backend : str or Backend, optional
        By default, that of the payoffs.
    max_calls : int, optional
        After about so many pairs of products, the iteration on a large game gives up. The default is 250,000.
    progress : callable, optional
        Called with the pairs of products so far, and the gap as a share of the range.

    Returns
    -------
    MixedEquilibrium
        The strategies ``row`` and ``column``, the ``value`` and the ``gap``.

    Raises
    ------
    ConvergenceError
        If the gap is not reached. Its ``x`` is the best result, whose own ``gap`` still holds.

    Examples
    --------
    >>> result = nash([[3, -1], [-2, 1], [-3, -3]])
    >>> result.row.round(4), result.column.round(4)
    (array([0.4286, 0.5714, 0.    ]), array([0.2857, 0.7143]))
    >>> abs(result.value - 1 / 7) <= result.gap < 1e-13
    True
    """
    if isinstance(payoffs, Game):
        raise TypeError("payoffs must be the matrix itself, not a Game. Pass game.matrix.")
    game = Game.bilinear(payoffs)
    dtype = game.dtype
    rtol = inputs.tolerance(rtol, dtype)
    budget = Budget(DEFAULT_MAX_CALLS if max_calls is None else inputs.count(max_calls, "max_calls"))
    scaled = payoffs_of(payoffs, game, rtol, resolve(backend, game), budget)
    del game  # It holds a copy of the payoffs, which the dense methods no longer need.

    certificate = Certificate(scaled, rtol, dtype)
    if progress is not None:
        budget.watch = lambda: progress(math.ceil(budget.spent), min(certificate.relative_gap, 1.0))
    try:
        with np.errstate(all="ignore"):
            search(certificate)
    finally:
        budget.watch = None  # It closes a cycle of references, which would keep the payoffs in memory.

    result = _result(certificate)
    if certificate.reached:
        return result
    if budget.left > 0:
        cause = f"Rounding in {dtype} stands in the way. Raise rtol."
        if isinstance(scaled, OperatorPayoffs):
            cause += " If the operator adds a constant to all payoffs, leave that out."
    else:
        cause = f"That took {result.operator_calls:,} products. Raise rtol or max_calls."
    raise ConvergenceError(
        f"The gap is {certificate.relative_gap:.1e} of the range of the payoffs, not {rtol:.1e}. {cause} "
        "The best iterate is in this error's x.",
        result,
    )


def _result(certificate: Certificate) -> MixedEquilibrium:
    """The answer in the caller's units. These few operations are on fractions, so that they round nothing."""
    payoffs = certificate.payoffs
    row = certificate.row
    column = certificate.column
    unit = Fraction(payoffs.unit)
    lower = Fraction(row.payoff) - Fraction(row.rounding)
    upper = Fraction(column.payoff) + Fraction(column.rounding)
    duality_gap = (upper - lower) * unit
    middle = (lower + upper) / 2 * unit + Fraction(payoffs.shift)

    value = float(middle)
    remainder = 0.0
    error_of_value = duality_gap / 2 + abs(middle - Fraction(value))
    if error_of_value > max(duality_gap, Fraction(certificate.tolerance) * unit):
        remainder = float(middle - Fraction(value))
        error_of_value = duality_gap / 2 + abs(middle - Fraction(value) - Fraction(remainder))

    return MixedEquilibrium(
        row=payoffs.backend.xp.asarray(row.strategy, certificate.dtype),
        column=payoffs.backend.xp.asarray(column.strategy, certificate.dtype),
        value=value,
        gap=_rounded_up(max(duality_gap, error_of_value)),
        value_remainder=remainder,
        operator_calls=math.ceil(payoffs.budget.spent),
    )


def _rounded_up(number: Fraction) -> float:
    nearest = float(min(number, Fraction(LARGEST_FLOAT)))
    return nearest if nearest >= number else math.nextafter(nearest, math.inf)
