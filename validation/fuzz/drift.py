"""Long runs of real steps, which must keep the distance to the equilibrium."""

import math
from typing import NamedTuple, TypedDict

import numpy as np

import refimpl
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, norm
from refimpl.testing.games import random_game
from validation.fuzz.draw import Draw, distance, require_at_most
from validation.fuzz.exact_game import ExactGame

LIMIT = 4
"""The relative drift that the rounding of x can explain, in eps a step."""


JUDGED_STEPS = 40
"""Enough for a bias to add up beyond the rounding of single steps, and few enough for iterative solvers."""


def judge(draw: Draw) -> None:
    """The default step keeps the distance to an equilibrium to rounding, in every form of game."""
    exact = ExactGame(draw, int(draw.magnitude(0.4, 3.5)))
    # A matrix-free step takes some ten products for each unit of η‖G‖.
    eta_times_norm = draw.magnitude(-2, 1.5 if exact.form == "matrix-free" else 6)
    eta = eta_times_norm / exact.norm
    centre = exact.coordinates() if draw.chance(1 / 2) else np.zeros(exact.n)
    c = exact.constant_term(centre)
    equilibrium = exact.Q @ centre
    x = exact.state(exact.coordinates())
    draw.describe(f"{exact}, η‖G‖ = {eta_times_norm:.3g}, ‖c‖ = {norm(c):.3g}")
    radius = distance(x, equilibrium)

    stepper = refimpl.Stepper(exact.game(c), eta, backend=draw.backend)
    for _ in range(JUDGED_STEPS):
        x = stepper(x).x

    rounding = exact.eps * (radius + norm(equilibrium))
    # The rounding of c moves x by eps·η‖c‖ a step in the kernel, and by eps·‖c‖/ω at most in a plane.
    reach = eta if exact.rank < exact.n else min(eta, 1 / float(exact.omega.min()))
    rounding += exact.eps * reach * norm(c)
    change = abs(distance(x, equilibrium) - radius)
    require_at_most(change / rounding / JUDGED_STEPS, LIMIT, "In roundings a step, the drift")


class Run(NamedTuple):
    size: int | tuple[int, int]
    eta: float
    dtype: np.dtype


RUNS = [
    Run(3, 1e12, FLOAT64),
    Run(4, 0.7, FLOAT64),
    Run(21, 50.0, FLOAT64),
    Run(41, 300.0, FLOAT64),
    Run((25, 20), 3.0, FLOAT64),
    Run(5, 1.0, FLOAT32),
]


class Drift(TypedDict):
    """One row of the result file. ``drift`` is the relative change of ‖x‖ over the whole run."""

    n: int
    eta: float
    dtype: str
    drift: float
    eps_a_step: float


def measure(steps: int) -> list[Drift]:
    """How far ‖x‖ moves in so many steps of each of ``RUNS``."""
    return [_measure_one(run, steps) for run in RUNS]


def _measure_one(run: Run, steps: int) -> Drift:
    game = random_game(run.size, "spread", np.random.default_rng(0)).scaled(1, run.dtype).game()
    stepper = refimpl.Stepper(game, run.eta)
    x = np.ones(game.n, run.dtype)
    for _ in range(steps):
        x = stepper(x).x
    change = abs(norm(x) / math.sqrt(game.n) - 1)
    return Drift(n=game.n, eta=run.eta, dtype=run.dtype.name, drift=change, eps_a_step=change / steps / EPS[run.dtype])
