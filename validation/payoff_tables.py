"""Awkward payoff tables, and a judge of mixed strategies in rational arithmetic. The tests and ``fuzz`` share them."""

from collections.abc import Callable
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from refimpl._core.arrays import Array, to_host
from refimpl.linear.nash import MixedEquilibrium

Kind: TypeAlias = Callable[[np.random.Generator, int, int], Array]
"""Draws a table with m rows and n columns."""

CLEARLY_WORSE = 1000
"""A strategy that is worse than the best by this many times the tolerance must have a probability of exactly zero."""


def _gaussian(random: np.random.Generator, m: int, n: int) -> Array:
    return random.standard_normal((m, n))


def _ties(random: np.random.Generator, m: int, n: int) -> Array:
    return random.integers(-1, random.integers(1, 4), (m, n)).astype(float)


def _mostly_zero(random: np.random.Generator, m: int, n: int) -> Array:
    return _ties(random, m, n) * (random.random((m, n)) < random.uniform(0.02, 0.3))


def _repeated(random: np.random.Generator, m: int, n: int) -> Array:
    A = _gaussian(random, m, n) if random.random() < 0.5 else _ties(random, m, n)
    return A[random.integers(m // 2 + 1, size=m)][:, random.integers(n // 2 + 1, size=n)]


def _dominated(random: np.random.Generator, m: int, n: int) -> Array:
    """Copies of strategies that are worse by anything from rounding to a lot."""
    row_losses = 10 ** random.uniform(-16, 0, (m, 1)) * random.integers(2, size=(m, 1))
    column_losses = 10 ** random.uniform(-16, 0, n) * random.integers(2, size=n)
    return _repeated(random, m, n) - row_losses + column_losses


def _nearly_tied(random: np.random.Generator, m: int, n: int) -> Array:
    tied = (_ties, _repeated, _low_rank, _mostly_zero)[random.integers(4)](random, m, n)
    return tied + 10 ** random.uniform(-15, -4) * _gaussian(random, m, n)


def _low_rank(random: np.random.Generator, m: int, n: int) -> Array:
    rank = int(random.integers(1, min(m, n) // 2 + 2))
    return _gaussian(random, m, rank) @ _gaussian(random, rank, n)


def _tournament(random: np.random.Generator, m: int, n: int) -> Array:
    wins = np.triu(_ties(random, m, m), 1)
    return wins - wins.T


def _smooth(random: np.random.Generator, m: int, n: int) -> Array:
    distances = np.subtract.outer(np.linspace(0, 1, m), np.linspace(0, 1, n))
    return random.choice([-1, 1]) * np.exp(-(10 ** random.uniform(0, 3)) * distances**2)


def _constant(random: np.random.Generator, m: int, n: int) -> Array:
    return np.full((m, n), random.choice([0, 1, -0.1]))


def _mixed_scales(random: np.random.Generator, m: int, n: int) -> Array:
    digits = random.uniform(1, 8)
    A = _gaussian(random, m, n) if random.random() < 0.5 else _ties(random, m, n)
    return 10 ** random.uniform(-digits, 0, (m, 1)) * A * 10 ** random.uniform(-digits, 0, n)


def _wild_entries(random: np.random.Generator, m: int, n: int) -> Array:
    return _gaussian(random, m, n) * 10 ** random.uniform(-random.uniform(2, 30), 0, (m, n))


def _outliers(random: np.random.Generator, m: int, n: int) -> Array:
    A = _ties(random, m, n)
    for _ in range(random.integers(1, 4)):
        A[random.integers(m), random.integers(n)] = random.choice([-1, 1]) * 10 ** random.uniform(2, 13)
    return A


def _diagonal(random: np.random.Generator, m: int, n: int) -> Array:
    """Every strategy is played, with probabilities of very different sizes."""
    return np.diag(random.choice([-1, 1]) * 10 ** random.uniform(-random.uniform(0, 12), 0, m))


KINDS: dict[str, Kind] = {
    "Gaussian": _gaussian,
    "ties": _ties,
    "mostly zero": _mostly_zero,
    "repeated": _repeated,
    "dominated": _dominated,
    "nearly tied": _nearly_tied,
    "low rank": _low_rank,
    "tournament": _tournament,
    "smooth": _smooth,
    "constant": _constant,
    "mixed scales": _mixed_scales,
    "wild entries": _wild_entries,
    "outliers": _outliers,
    "diagonal": _diagonal,
}


def draw_table(random: np.random.Generator, kind: str, m: int, n: int) -> Array:
    """A table of this kind. One in four has an offset, of either sign, and one in four is in extreme units."""
    A = KINDS[kind](random, m, n)
    if random.random() < 0.25:
        A = A + random.choice([-1, 1]) * 10 ** random.uniform(0, 15)
    if random.random() < 0.25:
        A = A * 10 ** random.uniform(-280, 280)
    return A


def _as_integers(values: Array) -> tuple[Array, int]:
    """Python integers, and the denominator that turns them into these floats."""
    ratios = [value.as_integer_ratio() for value in values.ravel().tolist()]
    common = max(denominator for _, denominator in ratios)  # All are powers of two.
    numerators = [numerator * (common // denominator) for numerator, denominator in ratios]
    return np.array(numerators, object).reshape(values.shape), common


def broken_promise(A: Array, result: MixedEquilibrium, rtol: float) -> str | None:
    """What is wrong with this answer to the game A, or None. Nothing here is rounded.

    The true value lies between what the two strategies guarantee, so no second solver is needed.
    """
    entries, A_denominator = _as_integers(A)
    x, x_denominator = _as_integers(to_host(result.row))
    y, y_denominator = _as_integers(to_host(result.column))
    if min(x) < 0 or min(y) < 0 or sum(x) != x_denominator or sum(y) != y_denominator:
        return "The strategies are not probabilities."

    earned = entries @ y
    paid = x @ entries
    upper = Fraction(max(earned), A_denominator * y_denominator)
    lower = Fraction(min(paid), A_denominator * x_denominator)
    value = Fraction(result.value) + Fraction(result.value_remainder)
    tolerance = Fraction(rtol) * Fraction(entries.max() - entries.min(), A_denominator)
    if upper - lower > result.gap:
        return f"The duality gap is {float(upper - lower):.3g}, above the reported {result.gap:.3g}."
    if max(upper - value, value - lower) > result.gap:
        return f"The value may be further off than the reported {result.gap:.3g}."
    if result.gap > tolerance:
        return f"The gap is {result.gap:.3g}, above the tolerance {float(tolerance):.3g}."
    if result.value_remainder and np.spacing(abs(result.value)) < tolerance / 2:
        return "The value has a remainder, though a float is near enough."

    worst_row = Fraction(min(earned[x > 0]), A_denominator * y_denominator)
    worst_column = Fraction(max(paid[y > 0]), A_denominator * x_denominator)
    if max(upper - worst_row, worst_column - lower) > CLEARLY_WORSE * tolerance:
        return "A strategy that is clearly worse than the best is played."
    return None
