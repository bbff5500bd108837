"""The sets that a player can be kept in, checked once. Users import them from ``refimpl.sets``."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import Array, read_only, to_host


@dataclass(frozen=True)
class Simplex:
    """The probability vectors: no entry is negative, and the sum is 1.

    Examples
    --------
    >>> from refimpl import Game, solve
    >>> solve(Game.bilinear([[3, 0], [0, 1]]), within=(Simplex(), Simplex())).x.round(9)
    array([0.25, 0.75, 0.25, 0.75])
    """


@dataclass(frozen=True, init=False, eq=False)
class Box:
    """The vectors with lower ≤ x ≤ upper in every entry.

    Parameters
    ----------
    lower, upper : number, or array with an entry for each of the player's unknowns
        An infinite end is no bound, and is the default. Equal ends fix an entry.

    Examples
    --------
    >>> from refimpl import Game, solve
    >>> solve(Game.bilinear([[1]], a=[1], b=[1]), within=(Box(2, 5), Box(upper=3))).x
    array([2., 3.])
    """

    lower: Array
    upper: Array

    def __init__(self, lower: ArrayLike = -math.inf, upper: ArrayLike = math.inf) -> None:
        lower = _end(lower, "lower")
        upper = _end(upper, "upper")
        if lower.ndim and upper.ndim and lower.shape != upper.shape:
            raise ValueError(f"lower has {len(lower)} entries, but upper has {len(upper)}.")
        lows, highs = np.broadcast_arrays(np.atleast_1d(lower), upper)
        is_empty = (lows > highs) | (lows == math.inf) | (highs == -math.inf)
        if is_empty.any():
            i = int(is_empty.argmax())
            place = f" in entry {i}" if len(lows) > 1 else ""
            raise ValueError(
                f"The box is empty: no number lies from lower = {lows[i]} up to upper = {highs[i]}{place}."
            )
        vars(self).update(lower=lower, upper=upper)


@dataclass(frozen=True)
class Ball:
    """The vectors with ‖x‖₂ ≤ radius.

    Parameters
    ----------
    radius : float
        It may be zero, which fixes the player at zero, or infinite, which leaves it free.

    Examples
    --------
    >>> from refimpl import Game, solve
    >>> solve(Game.bilinear([[3], [4]]), within=(Ball(10), Box(1, 1))).x.round(9)
    array([-6., -8.,  1.])
    """

    radius: float = 1.0

    def __post_init__(self) -> None:
        radius = _end(self.radius, "radius")
        if radius.ndim or radius < 0:
            raise ValueError(f"radius must be one number that is not negative, not {self.radius}.")
        vars(self).update(radius=float(radius))


ConvexSet: TypeAlias = Simplex | Box | Ball

Within: TypeAlias = ConvexSet | tuple[ConvexSet | None, ConvexSet | None]
"""A set for each of two players, or one for the whole state of a game without players."""


def _end(value: ArrayLike | None, name: str) -> Array:
    """A bound as an array of our own, in main memory."""
    if value is None:
        raise TypeError(f"{name} is None. Where there is no bound, leave it out or use an infinity.")
    array = np.array(to_host(inputs.real_array(value, name)))
    if array.ndim > 1:
        raise ValueError(f"{name} must be a number or a vector, but has shape {array.shape}.")
    if np.isnan(array).any():
        raise ValueError(f"{name} contains NaN. Where there is no bound, use an infinity.")
    return read_only(array)
