"""How well the field is known near x, measured from the field itself.

The dtype of x does not say. A field may compute in float32 or bfloat16 and return float64, and its units are
unknown. So we step a length ℓ to either side of x along one direction, on a ladder of lengths. If the field is a
parabola along that line, the values on one rung predict those on the rung below. What they miss by is the
*defect*. Curvature gives a defect that falls quickly with ℓ, and rounding gives one that stays.

The longest rung whose defect is still rounding is the best length for finite differences. On an affine field that
is as long as x itself, so the products are as exact as the field.

References
----------
Moré and Wild, "Estimating computational noise", SIAM Journal on Scientific Computing 33 (2011), for the idea of
reading the noise from differences along a line.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, row_norms, to_host
from refimpl.backend import Backend
from refimpl.optim.evaluator import Evaluator
from refimpl.optim.metrics import Scaling

_RATIO = 10.7
"""Between two rungs. It is far from a power of two, so that their rounding errors are unrelated."""

_MARGIN = 8
"""A defect is rounding if it is at most this many times the precision, relative to the field's terms."""

_RESOLVED = 0.25
"""A rung sees the slope through the rounding once its defect is at most this part of the field's change."""

_STUCK = 0.1
"""Entries that do not move are too few to matter while they hold less than this share of the field's norm."""

_COARSEST = 2.0**-5
"""Four times the eps of bfloat16. Anything rougher is the shape of the field, and not rounding."""

_HARMLESS = 1000
"""Rounding up to this many eps of the field's value is not worth another rung to pin it down."""

_MOST_RUNGS = 18
"""In each direction. It spans the 16 digits of float64."""

_MOST_JUMPS = 64
"""In the search for the first rung. It spans the exponents of float64."""


class Rounding(NamedTuple):
    """What is known of each problem's field. Norms are those of the scaled field SF, and of S⁻¹x."""

    noise: np.ndarray
    """The norm of the rounding error of the field at x."""
    precision: np.ndarray
    """The eps of the arithmetic that would explain it, and at least that of x."""
    slope: np.ndarray
    """The norm of the Jacobian, from below."""
    length: np.ndarray
    """How far a finite difference may move an entry of x."""
    difference_error: np.ndarray
    """The error of such a difference quotient, along a unit vector."""


def probe_direction(rows: Array, backend: Backend) -> Array:
    """A fixed vector (n,) with no pattern, whose entries are between ½ and 1 in size."""
    xp = backend.xp
    scattered = xp.sin(xp.arange(1.0, rows.shape[1] + 1) ** 2)
    return (scattered + xp.sign(scattered)) / 2


class _Rung(NamedTuple):
    """One problem's rung, compared with the rung below it."""

    length: float
    slope: float
    """The change of the field, per unit of length."""
    defect: float
    flat: bool
    """Whether the field did not change at all on the rung below."""
    stuck: bool
    """Whether the entries that did not change there make up a fair share of the field."""

    @property
    def sees_slope(self) -> bool:
        return not self.flat and self.defect <= _RESOLVED * self.slope * self.length / _RATIO < math.inf


class _Ladder:
    """The field at x ± ℓSu for ℓ = start·ratio^j. Each rung is evaluated once, for all problems together."""

    def __init__(self, calls: Evaluator, scaling: Scaling, f: Array, explicit_step: np.ndarray) -> None:
        self._calls = calls
        self._scaling = scaling
        self._f = f.astype(FLOAT64, copy=False)
        u = calls.backend.xp.broadcast_to(probe_direction(f, calls.backend), f.shape)
        self._direction = scaling.apply(u)
        self._parts: dict[int, tuple[Array, Array]] = {}
        self._measures: dict[int, np.ndarray] = {}
        self.u_norm = float(row_norms(u[:1])[0])
        self.f_norm = row_norms(self._f)
        # Lengths are per entry, since the entries of u are about 1.
        self.x_size = row_norms(scaling.undo(calls.x)) / self.u_norm
        self.step_size = explicit_step * to_host(abs(self._f).max(axis=1))
        self._start = self._locate()

    def _odd_and_even(self, length: np.ndarray) -> tuple[Array, Array]:
        """The parts of the field's change that keep and that flip their sign with ℓ."""
        calls = self._calls
        offset = calls.backend.column(length, FLOAT64) * self._direction
        ahead = self._scaling.apply(calls.trial_field(calls.x + offset)) - self._f
        behind = self._scaling.apply(calls.trial_field(calls.x - offset)) - self._f
        return (ahead - behind) / 2, (ahead + behind) / 2

    def _locate(self) -> np.ndarray:
        """The length of rung 0: the usual eps^(1/3) of central differences, times a length that the problem has."""
        fraction = EPS[self._calls.dtype] ** (1 / 3)
        fallback = np.where(self.step_size > 0, self.step_size, 1)
        length = fraction * np.where(self.x_size > 0, self.x_size, fallback)
        self._parts[0] = self._odd_and_even(length)
        change = row_norms(self._parts[0][0])

        # If x is zero, or tiny beside its distance from the equilibrium, it says nothing about the units.
        # Then start from the explicit step, and come down until the field changes by a small part of itself.
        too_short = (change <= fraction**2 * self.f_norm) & (self.step_size > self.x_size) & (self.x_size > 0)
        searching = too_short | (self.x_size == 0)
        wanted = np.where(too_short, fraction * self.step_size, length)
        for _ in range(_MOST_JUMPS):
            if (wanted != length).any():
                length = wanted
                self._parts[0] = self._odd_and_even(length)
                change = row_norms(self._parts[0][0])
            searching &= ~(change <= _RATIO * fraction * self.f_norm) & (self.f_norm > 0)
            if not searching.any():
                break
            # One jump is limited, since a field that grows faster than linearly overstates its slope.
            shrink = np.fmax(fraction * self.f_norm / change, fraction)
            wanted = np.where(searching, length * shrink, length)
        return length

    def rung(self, j: int, row: int) -> _Rung:
        if j not in self._measures:
            for index in (j, j - 1):
                if index not in self._parts:
                    self._parts[index] = self._odd_and_even(self._start * _RATIO**index)
            odd, even = self._parts[j]
            odd_below, even_below = self._parts[j - 1]
            # On a parabola, the odd part is proportional to ℓ and the even part to ℓ².
            misses = (odd_below - odd / _RATIO, even_below - even / _RATIO**2)
            unchanged = self._f * (odd_below == 0)
            self._measures[j] = self._calls.backend.norms(odd, odd_below, unchanged, *misses)
        change, change_below, unchanged_norm, odd_miss, even_miss = self._measures[j][:, row].tolist()
        length = float(self._start[row]) * _RATIO**j
        return _Rung(
            length,
            slope=change / length if length else 0.0,
            defect=math.hypot(odd_miss, even_miss),
            flat=change_below == 0,
            stuck=unchanged_norm > _STUCK * float(self.f_norm[row]),
        )


class _Reading:
    """The search of one problem's ladder."""

    def __init__(self, ladder: _Ladder, row: int, eps: float) -> None:
        self.rung: Callable[[int], _Rung] = lambda j: ladder.rung(j, row)
        self.eps = eps
        self.u_norm = ladder.u_norm
        self.f_norm = float(ladder.f_norm[row])
        self.x_size = float(ladder.x_size[row])
        self.step_size = float(ladder.step_size[row])

    def terms(self, j: int) -> float:
        """The size of the terms that the field adds up, where the defect of rung j is measured."""
        rung = self.rung(j)
        return self.f_norm + rung.slope * (self.x_size + rung.length / _RATIO)

    def is_rounding(self, j: int, precision: float) -> bool:
        return self.rung(j).defect <= _MARGIN * precision * self.terms(j) < math.inf

    def is_smooth(self, j: int) -> bool:
        """Whether the field is a parabola there, to the precision of x."""
        rung = self.rung(j)
        # Entries that get stuck on the way down look smooth only because they have stopped moving.
        got_stuck = rung.stuck and not self.rung(0).stuck
        return rung.sees_slope and not got_stuck and self.is_rounding(j, self.eps)

    def is_long(self, j: int) -> bool:
        """Whether the rung is as long as x and as the step, so that a longer one would gain nothing."""
        rung = self.rung(j)
        beyond_step = rung.length >= self.step_size or rung.slope * rung.length >= self.f_norm
        return rung.length >= self.x_size and beyond_step

    def lowest(self) -> int:
        """Go down until the field stops changing, or its defect is the rounding of x and has stopped falling."""
        for j in range(0, -_MOST_RUNGS, -1):
            rung = self.rung(j)
            if rung.flat:
                break
            if self.is_smooth(j):
                if rung.defect <= _HARMLESS * self.eps * self.f_norm:
                    break
                if j < 0 and rung.defect > self.rung(j + 1).defect / math.sqrt(_RATIO):
                    break
        return j

    def is_within_one_stair(self, j: int) -> bool:
        """Whether rung j is smooth only since a coarse part of the field stands still, while a fine part moves.

        Then the defect leaps on the next rung, by more than curvature could make it, and stays level.
        """
        if j == 0 or self.is_rounding(j + 1, self.eps * _RATIO**4):
            return False
        return self.rung(2).defect <= _MARGIN * self.rung(0).defect

    def is_level_above(self, j: int) -> bool:
        """Whether the defect of rung j + 1 is rounding too, which rung j may have missed by luck.

        It is if the rung after that has the same precision. Curvature would grow with the cube of the length.
        """
        if self.is_long(j):
            return False
        precision = self.rung(j + 1).defect / self.terms(j + 1)
        return precision <= _COARSEST / _MARGIN and self.is_rounding(j + 2, precision)

    def coarse_noise(self, lowest: int, *, unstuck: bool) -> tuple[int, float] | None:
        """The first rung from 0 up that sees the slope of a coarse field, and the largest defect up to there."""
        for j in range(_MOST_RUNGS):
            rung = self.rung(j)
            if rung.sees_slope and not (unstuck and rung.stuck):
                noise = max(self.rung(below).defect for below in range(lowest, j + 1))
                if self.is_level_above(j):
                    noise = max(noise, self.rung(j + 1).defect)
                return (j, noise) if noise <= _COARSEST * self.terms(j) else None
            if not math.isfinite(rung.defect) or (j >= 2 and self.is_long(j - 2)):
                break
        return None

    def noise(self) -> tuple[int, float] | None:
        """A rung whose defect is rounding, and the size of that rounding. None if there is no such rung."""
        # The large entries of a coarse field may stand still while its small ones, with their finer steps, move.
        # If they never move, they are constants.
        if self.rung(0).stuck:
            found = self.coarse_noise(0, unstuck=True)
            if found is not None:
                return found
        lowest = self.lowest()
        smooth = [j for j in range(lowest, 1) if self.is_smooth(j)]
        if smooth and not self.is_within_one_stair(smooth[-1]):
            return smooth[-1], max(self.rung(j).defect for j in smooth[:2])
        return self.coarse_noise(lowest, unstuck=False)

    def rounding(self) -> tuple[float, float, float, float, float]:
        """The fields of ``Rounding``."""
        least_noise = self.eps * self.f_norm
        found = self.noise()
        if found is None:
            # The field is constant or jumps. Nothing is learned, and the control will judge the step.
            return least_noise, self.eps, 0.0, self.rung(0).length, 0.0
        j, noise = found
        precision = max(self.eps, noise / self.terms(j))
        while j < _MOST_RUNGS and not self.is_long(j) and self.is_rounding(j + 1, precision):
            j += 1
        noise = max(noise, least_noise)
        rung = self.rung(j)
        length = rung.length if self.is_long(j) else self.balanced_length(j, noise)
        # A quotient divides the rounding by its length. Curvature adds at most as much again.
        error = max(rung.defect, noise) / (length * self.u_norm)
        return noise, precision, rung.slope / self.u_norm, length, error

    def balanced_length(self, j: int, noise: float) -> float:
        """The length, from rung j − 1 to rung j, at which curvature spoils a difference as much as rounding does."""
        above = self.rung(j + 1)
        shortest = self.rung(j).length / _RATIO
        if not 0 < above.defect < math.inf:
            return shortest
        # Curvature adds a term in ℓ³ to a central difference. The defect is that term, scaled to the rung below.
        balanced = above.length * (noise / (_RATIO * above.defect)) ** (1 / 3)
        return min(max(balanced, shortest), self.rung(j).length)


def measure(calls: Evaluator, scaling: Scaling, f: Array, h: np.ndarray) -> Rounding:
    """Measure the field around x, where SF is f, for half steps of up to h. Each rung costs two calls."""
    ladder = _Ladder(calls, scaling, f, h)
    rows = [_Reading(ladder, row, EPS[calls.dtype]).rounding() for row in range(len(f))]
    return Rounding(*np.array(rows).T)
