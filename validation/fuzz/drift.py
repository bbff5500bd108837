"""Long runs of real steps, which must keep the distance to the equilibrium."""

import math
from typing import NamedTuple, TypedDict

import numpy as np

import refimpl
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, norm
from refimpl.testing.games import random_game

LIMIT = 4
"""The relative drift that the rounding of x can explain, in eps a step."""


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
