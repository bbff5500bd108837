"""T steps at once, plane by plane.

In a plane of frequency ω, let t = hω, and let z and c be the complex coordinates of the state and the constant
term. A step turns z by θ = 2 arctan t about the equilibrium z* = c/(iω). After T steps,

    z_T − z* = exp(iTθ)·(z₀ − z*),        average − z* = S·(z₀ − z*),        S = (exp(iTθ) − 1)/(iωηT).

In the kernel nothing turns, and x drifts by −ηc a step.
"""

from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import Array, to_host
from refimpl._core.scaling import scaled_half_step
from refimpl.solvers.planes import Planes

_SERIES_ANGLE = 0.1
_SERIES_TERMS = 8
"""Below this half angle, 1 − S cancels and its series is used. So many terms then reach rounding."""

_NEGLIGIBLE_T = 1e-100
"""Below this t, the terms of 1 − S underflow before they can be divided by t, and the limit is exact to rounding."""


class _Gains(NamedTuple):
    """What T steps do to z₀ − z* in each plane. None of them is computed by a subtraction that cancels."""

    turn: Array
    """exp(iTθ) − 1."""
    mean: Array
    """S."""
    lag: Array
    """1 − S."""


class ClosedFormSteps:
    """The affine maps from a start to the state after T steps, and to the average of their midpoints.

    Planes that are not ``turning`` count as kernel. By default all turn by their computed frequency.
    Without ``drifts``, the part of c in the kernel is left out.
    """

    def __init__(
        self, planes: Planes, eta: float, steps: int, c: Array | None, turning: Array | None = None, drifts: bool = True
    ) -> None:
        self.planes = planes
        self._eta = eta
        self._T = float(steps)
        self._omega = to_host(planes.omega if turning is None else planes.omega * turning)
        self._shift: Array | float = 0.0
        self._mean_shift: Array | float = 0.0
        with np.errstate(all="ignore"):
            self._t = scaled_half_step(eta / 2, planes.operator.unit) * self._omega
            gains = _gains(self._t, steps)
            self._turn = planes.xp.asarray(gains.turn)
            self._mean = planes.xp.asarray(gains.mean)
            if c is not None:
                self._set_shifts(c[None], gains, drifts)

    def _set_shifts(self, c: Array, gains: _Gains, drifts: bool) -> None:
        """Where the steps take x₀ = 0, and their average."""
        planes = self.planes
        eta = self._eta
        T = self._T
        t = self._t
        # The two forms of each gain are equal. The first overflows as ω → 0, and the second as η → ∞.
        centre = -1j / self._omega / planes.operator.unit
        gain = np.where(t > 1, -gains.turn * centre, -eta * T * gains.mean)
        lag_over_t = np.where(t > _NEGLIGIBLE_T, gains.lag / t, -1j * T)
        mean_gain = np.where(t > 1, gains.lag * centre, -eta * 0.5j * lag_over_t)

        z = planes.coordinates(c)
        drift: Array | float = 0.0
        if drifts:
            outside = planes.outside(c, z)
            # Twice, since a long drift would magnify what rounding left of the planes.
            outside = planes.outside(outside, planes.coordinates(outside))
            drift = outside * eta * -T
        else:
            gain[self._omega == 0] = 0
            mean_gain[self._omega == 0] = 0
        self._shift = planes.states(planes.xp.asarray(gain) * z) + drift
        self._mean_shift = planes.states(planes.xp.asarray(mean_gain) * z) + drift / 2

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        """The last state and the average, for each start."""
        planes = self.planes
        with np.errstate(all="ignore"):
            z = planes.coordinates(rows)
            last = rows + planes.states(self._turn * z) + self._shift
            average = planes.states(self._mean * z) + planes.outside(rows, z) + self._mean_shift
        return last, average


def _gains(t: Array, steps: int) -> _Gains:
    T = float(steps)
    phi = T * np.arctan(t)  # Half of the whole angle Tθ.
    # In a stiff plane θ/2 = π/2 − arctan(1/t). The quarter turns are exact, and T multiplies only the remainder.
    stiff_half_turn = 1j ** (steps % 4) * np.exp(-1j * T * np.arctan(1 / t))
    half_turn = np.where(t > 1, stiff_half_turn, np.exp(1j * phi))
    sine = half_turn.imag
    turn = 2j * sine * half_turn
    mean = half_turn * np.where(t > 0, sine / (T * t), 1)

    # Re S = (1 − a)(1 − b), with a = 1 − sin(2φ)/2φ and b = 1 − arctan(t)/t. Both have series without a constant.
    k = np.arange(1, _SERIES_TERMS + 1)[:, None]
    a = -np.cumprod(-((2 * phi) ** 2) / (2 * k * (2 * k + 1)), axis=0).sum(axis=0)
    b = -((-(t**2)) ** k / (2 * k + 1)).sum(axis=0)
    real_lag = np.where(phi < _SERIES_ANGLE, a + b - a * b, 1 - mean.real)
    return _Gains(turn, mean, real_lag - 1j * mean.imag)
