"""Any number of steps at once, in closed form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array, peak, to_host
from refimpl._core.errors import ConvergenceError
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, require_game
from refimpl.linear.schur import Planes, half_steps


@dataclass(frozen=True)
class Trajectory:
    """The last state ``x``, and the ``average`` of the midpoints on the way."""

    x: Array
    average: Array


def advance(game: Game, x0: Any, eta: float, steps: int, *, backend: str | Backend | None = None) -> Trajectory:
    r"""Take ``steps`` midpoint steps from states ``x0`` of shape (..., n), at the cost of one Schur form.

    In a plane with equilibrium :math:`z^* = c/(i\omega)`, after T steps,

    .. math:: z_T - z^* = e^{iT\theta} (z_0 - z^*), \qquad
              \bar z - z^* = \frac{e^{iT\theta} - 1}{i \omega \eta T} (z_0 - z^*).

    In the kernel, x drifts by −ηc a step. With no steps, both results are ``x0``.
    """
    require_game(game)
    x0, eta, steps = inputs.states(x0, game.n, "x0"), inputs.step_size(eta), inputs.count(steps, "steps", 0)
    backend = resolve(backend, game, x0)
    dtype = np.result_type(game.dtype, x0.dtype)
    rows = backend.asarray(x0).reshape(-1, game.n).astype(FLOAT64)
    x, average = rows, rows.copy()
    if steps and len(rows):
        x, average = Flow(Planes(game.operator(backend)), eta, steps, game.offset)(rows)
    return Trajectory(rounded(x, dtype).reshape(x0.shape), rounded(average, dtype).reshape(x0.shape))


def rounded(states: Array, dtype: np.dtype) -> Array:
    """A float64 result in the caller's precision, if it fits."""
    if not peak(states) <= float(np.finfo(dtype).max):
        raise ConvergenceError(f"The result overflows {dtype}. Scale x and c down, or take a smaller step.")
    return states.astype(dtype, copy=False)


class Flow:
    """The affine maps from a start to the state and to the average after T steps."""

    def __init__(self, planes: Planes, eta: float, steps: int, c: Array | None) -> None:
        self.planes, xp, T = planes, planes.xp, float(steps)
        omega = to_host(planes.omega)
        with np.errstate(all="ignore"):
            t = half_steps(eta / 2, planes.unit) * omega
            turn, mean, lag = _gains(t, steps)
            self.turn, self.mean = xp.asarray(turn), xp.asarray(mean)
            self.shift = self.mean_shift = 0.0
            if c is None:
                return
            # The two forms of each gain are equal. Each stays finite on its side of t = 1.
            inverse = -1j / omega / planes.unit
            push = np.where(t > 1, -turn * inverse, -eta * T * mean)
            mean_push = np.where(t > 1, lag * inverse, -eta * np.where(t > 1e-100, 0.5j * lag / t, T / 2))
            c = planes.backend.asarray(c).astype(FLOAT64)[None]
            z = planes.coordinates(c)
            # Twice, since a long drift would magnify the rounding left in the planes.
            drift = planes.outside(c, z)
            drift = planes.outside(drift, planes.coordinates(drift)) * eta * -T
            self.shift = planes.states(xp.asarray(push) * z) + drift
            self.mean_shift = planes.states(xp.asarray(mean_push) * z) + drift / 2

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        planes = self.planes
        with np.errstate(all="ignore"):
            z = planes.coordinates(rows)
            x = rows + planes.states(self.turn * z) + self.shift
            return x, planes.states(self.mean * z) + planes.outside(rows, z) + self.mean_shift


def _gains(t: np.ndarray, T: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """e^{iTθ} − 1, the average's gain S, and 1 − S, for t = hω. None of them suffers cancellation."""
    phi = float(T) * np.arctan(t)
    # A stiff plane turns by almost π a step, and T multiplies only the small remainder.
    half_turn = np.where(t > 1, 1j ** (T % 4) * np.exp(-1j * float(T) * np.arctan(1 / t)), np.exp(1j * phi))
    mean = half_turn * np.where(t > 0, half_turn.imag / (float(T) * t), 1)
    # Re(1 − S) = 1 − (1 − a)(1 − b), with the series of a = 1 − sin(2φ)/2φ and b = 1 − arctan(t)/t.
    k = np.arange(1, 9)[:, None]
    a = -np.cumprod(-((2 * phi) ** 2) / (2 * k * (2 * k + 1)), axis=0).sum(axis=0)
    b = -((-(t**2)) ** k / (2 * k + 1)).sum(axis=0)
    lag = np.where(phi < 0.1, a + b - a * b, 1 - mean.real) - 1j * mean.imag
    return 2j * half_turn.imag * half_turn, mean, lag
