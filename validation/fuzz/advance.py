"""``refimpl.advance``, which gives the state and the mean midpoint after many steps at once.

Its ``error_bound`` must cover the 2-norm of the error of both. No refusal is fair.
"""

import decimal
import math
from decimal import Decimal

import numpy as np

import refimpl
from refimpl import oracle
from refimpl._core.arrays import EPS, FLOAT64, Array, norm
from validation.fuzz.draw import Draw, distance, require_at_most
from validation.fuzz.exact_game import ExactGame
from validation.fuzz.small_case import SmallCase

DIGITS = 120
"""Of the decimal arithmetic in which planes are turned. Tiny angles cancel some 50, and 1e15 steps lose 15 more."""


def judge(draw: Draw) -> None:
    """A few steps at once must agree with as many steps of the oracle."""
    case = SmallCase(draw)
    steps = draw.pick(1, 2, 3, 6)
    draw.describe(f"{case}, {steps} steps")
    states = [case.x.astype(float)]
    for _ in range(steps):
        states.append(oracle.step(case.known.game(case.c), states[-1], case.eta).x)
    mean_midpoint = (np.mean(states[1:], axis=0) + np.mean(states[:-1], axis=0)) / 2

    result = refimpl.advance(case.game(case.c), case.x, case.eta, steps, backend=draw.backend)

    scale = max(map(norm, states))
    uncertainty = 5 * steps * EPS[FLOAT64] * scale  # The oracle's 4 eps a step, and the rounding of the mean.
    for name, computed, exact in (("x", result.x, states[-1]), ("the average", result.average, mean_midpoint)):
        error = distance(computed, exact)
        require_at_most(error, steps * case.allowed_error * scale, f"The error of {name}")
        require_at_most(error - uncertainty, result.error_bound, f"Against error_bound, the error of {name}")


def judge_long(draw: Draw) -> None:
    """Up to 1e12 steps of up to η‖G‖ = 1e15, on a game whose planes and kernel are known exactly."""
    exact = ExactGame(draw, int(draw.magnitude(0.4, 2)))
    eta = draw.pick(draw.magnitude(-2, 2), draw.magnitude(-8, 15)) / exact.norm
    steps = int(draw.magnitude(0, 12))
    start = exact.coordinates()
    centre = exact.coordinates() if draw.chance(1 / 2) else np.zeros(exact.n)
    c_coordinates = -(exact.T @ centre)
    # A part of c in the kernel, even one from rounding, moves x for ever. So c is zero where x could overflow.
    drift_fits = eta * steps * exact.norm * exact.x_scale < float(np.finfo(exact.dtype).max) / 2**20
    if not drift_fits:
        centre[:] = 0
        c_coordinates[:] = 0
    elif draw.chance(1 / 4):
        c_coordinates[exact.rank :] = exact.G_scale * exact.coordinates()[exact.rank :]
    draw.describe(
        f"{exact}, η‖G‖ = {eta * exact.norm:.3g}, {steps} steps, ‖c‖ = {norm(c_coordinates):.3g}, "
        f"of which {norm(c_coordinates[exact.rank :]):.3g} in the kernel, ‖x‖ = {norm(start):.3g}"
    )

    game = exact.game(exact.state(c_coordinates))
    result = refimpl.advance(game, exact.state(start), eta, steps, backend=draw.backend)

    radius = _complex(start[: exact.rank] - centre[: exact.rank])
    factors = np.array([moves(eta, omega, steps) for omega in exact.omega])
    drift = -eta * steps * c_coordinates[exact.rank :]
    allowed_errors = _allowed_errors(exact, eta, steps, abs(radius), norm(start) + norm(centre), c_coordinates)
    for name, computed, factor, share_of_drift, allowed in zip(
        ("x", "the average"), (result.x, result.average), factors.T, (1, 1 / 2), allowed_errors, strict=True
    ):
        move = np.concatenate([(factor * radius).view(float), share_of_drift * drift])
        uncertainty = 8 * EPS[FLOAT64] * (norm(start) + norm(move))
        error = distance(computed, exact.Q @ (start + move)) - uncertainty
        require_at_most(error, allowed, f"The error of {name}")
        require_at_most(error, result.error_bound, f"Against error_bound, the error of {name}")


def _complex(coordinates: Array) -> Array:
    """One complex number for each plane. A step multiplies it by r = (1 + ihω)/(1 − ihω)."""
    return coordinates[0::2] + 1j * coordinates[1::2]


def moves(eta: float, omega: float, steps: int) -> tuple[complex, complex]:
    """How far the last state and the mean midpoint are from the start, as multiples of start − centre.

    With T steps, those are rᵀ − 1 and (rᵀ − 1)/(2ihωT) − 1.
    """
    with decimal.localcontext(prec=DIGITS):
        a = Decimal(eta) / 2 * Decimal(omega)
        r_real = (1 - a * a) / (1 + a * a)
        r_imag = 2 * a / (1 + a * a)
        real = Decimal(1)
        imag = Decimal(0)
        # Square and multiply, from the leading bit of T down.
        for bit in f"{steps:b}":
            real, imag = real * real - imag * imag, 2 * real * imag
            if bit == "1":
                real, imag = real * r_real - imag * r_imag, real * r_imag + imag * r_real
        length = 2 * a * steps
        return complex(real - 1, imag), complex(imag / length - 1, (1 - real) / length)


def _allowed_errors(
    exact: ExactGame, eta: float, steps: int, radii: Array, scale: float, c_coordinates: Array
) -> tuple[float, float]:
    """What it does to x and to the average if G and c are off by the 50·√n·eps that one step is allowed.

    Nothing here lets the kernel turn. When c is zero, its part of x must stay to rounding, however long the run.
    """
    rounding = 50 * math.sqrt(exact.n) * exact.eps
    h_omega = eta / 2 * exact.omega
    # The planes, the kernel and the centre move by condition times the rounding.
    moved_geometry = rounding * exact.condition * scale
    # dθ/dω = η/(1 + h²ω²), and a point that is out of phase is at worst opposite.
    phase = np.minimum(2, steps * eta * rounding * exact.norm / (1 + h_omega**2))
    # Averaging shrinks a plane by 1/(hωT), and its error with it.
    shrinking = np.minimum(1, 1 / (h_omega * steps))
    # The rounding of c may fall in the kernel, and then moves x at every step. A true drift turns with the kernel.
    drift = 0.0
    if exact.rank < exact.n:
        drift = rounding * eta * steps * (norm(c_coordinates) + exact.condition * norm(c_coordinates[exact.rank :]))
    common = moved_geometry + drift
    return common + norm(phase * radii), common + norm(phase * shrinking * radii)
