"""Many steps on one game: ``advance`` against a loop, and a ``Stepper`` against a solve for each step."""

from collections.abc import Iterator

import numpy as np

from refimpl import Game, Stepper, advance
from refimpl._core.arrays import Array
from validation.bench.inputs import skew, state
from validation.bench.plan import Plan
from validation.bench.timing import Race

ADVANCE = "advance"
STEPPER = "A Stepper call"

ETA = 1.0
H = ETA / 2


def _advance_race(n: int, steps: int) -> Race:
    G = skew(n)
    x = state(n)

    def loop() -> Array:
        R = np.linalg.solve(np.eye(n) + H * G, np.eye(n) - H * G)
        y = x
        for _ in range(steps):
            y = R @ y
        return y

    return Race(
        group=ADVANCE,
        case=f"{steps:,} steps, n = {n}",
        ours=lambda: advance(Game(G), x, ETA, steps).x,
        peers={"loop": loop},
        tolerance=1e-7,  # The rounding of R adds up over a million steps.
        target=500,
    )


def _stepper_race(n: int) -> Race:
    G = skew(n)
    x = state(n)
    identity = np.eye(n)
    stepper = Stepper(Game(G), ETA)
    return Race(
        group=STEPPER,
        case=f"n = {n}",
        ours=lambda: stepper(x).x,
        peers={"textbook": lambda: np.linalg.solve(identity + H * G, x - H * (G @ x))},
        tolerance=1e-13,
        target=1 if n == 4 else None,
    )


def races(plan: Plan) -> Iterator[Race]:
    yield _advance_race(200, steps=1000 if plan.quick else 10**6)
    for n in plan.cases(4, 30, 300):
        yield _stepper_race(n)
