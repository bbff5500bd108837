"""The calls that most programs make: one state or one matrix at a time, against the line that a user would write."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.linalg.lapack import dgesv

from refimpl import Game, Stepper, cayley, step
from refimpl._core.arrays import FLOAT32, FLOAT64, Array
from refimpl.backend import resolve
from validation.bench.cayley import MILD_ETA, textbook_peers
from validation.bench.inputs import skew, state
from validation.bench.plan import Plan
from validation.bench.timing import Race

STEP = "One step on a built game"
BUILD_AND_STEP = "Building a game and stepping"
STEP_AGAINST_LAPACK = f"{STEP}, against LAPACK"
BUILD_AGAINST_LAPACK = f"{BUILD_AND_STEP}, against LAPACK"
CAYLEY = "One cayley"
STEPPER = "A Stepper against a stored R"

STEP_TITLES = (STEP, STEP_AGAINST_LAPACK, BUILD_AND_STEP, BUILD_AGAINST_LAPACK)

H = MILD_ETA / 2

_STEP_TARGETS = {
    STEP: {"numba": 1, "numpy": 0.4, "cupy": 0.7},
    BUILD_AND_STEP: {"numba": 0.5, "cupy": 0.7},
}
_LARGEST_WITH_TARGET = 50


def _step_race(plan: Plan, title: str, n: int) -> Race:
    backend = resolve(plan.backend)
    xp = backend.xp
    G = backend.asarray(skew(n))
    x = backend.asarray(state(n))
    identity = xp.eye(n)
    game = Game(G)

    def on_built_game() -> Array:
        return step(game, x, MILD_ETA, backend=plan.backend).x

    def with_building() -> Array:
        return step(Game(G), x, MILD_ETA, backend=plan.backend).x

    def by_solve() -> Array:
        return 2 * xp.linalg.solve(identity + H * G, x) - x

    def by_lapack() -> Array:
        """The memory of I − hG is I + hG to LAPACK, so nothing is copied."""
        _, _, m, _ = dgesv((identity - H * G).T, x, overwrite_a=True)
        return 2 * m - x

    against_lapack = title in (STEP_AGAINST_LAPACK, BUILD_AGAINST_LAPACK)
    return Race(
        group=title,
        case=f"n = {n}",
        ours=on_built_game if title in (STEP, STEP_AGAINST_LAPACK) else with_building,
        peers={"dgesv": by_lapack} if against_lapack else {xp.__name__: by_solve},
        tolerance=1e-13,
        target=_STEP_TARGETS.get(title, {}).get(plan.backend) if n <= _LARGEST_WITH_TARGET else None,
        device=plan.device,
    )


def _cayley_race(plan: Plan, n: int, dtype: np.dtype) -> Race:
    backend = resolve(plan.backend)
    G = backend.asarray(skew(n, dtype))
    target = None
    if not plan.device and n >= 64:
        target = 2
    elif plan.backend == "numba":
        target = 1
    return Race(
        group=CAYLEY,
        case=f"n = {n}, {dtype}",
        ours=partial(cayley, G, MILD_ETA, backend=plan.backend),
        peers=textbook_peers(G, MILD_ETA, backend.xp),
        tolerance=100 * MILD_ETA * np.finfo(dtype).eps,
        target=target,
        device=plan.device,
    )


def _stepper_race(plan: Plan, n: int, states: int) -> Race:
    backend = resolve(plan.backend)
    G = skew(n)
    x = backend.asarray(state(n) if states == 1 else state(states * n).reshape(states, n))
    transposed_R = backend.asarray(np.linalg.solve(np.eye(n) + H * G, np.eye(n) - H * G).T.copy())
    stepper = Stepper(Game(G), MILD_ETA, backend=backend)
    return Race(
        group=STEPPER,
        case=f"n = {n}, " + ("one state" if states == 1 else f"{states} states"),
        ours=lambda: stepper(x).x,
        peers={"stored R": lambda: x @ transposed_R},
        tolerance=1e-13,
        target=0.5 if n == 200 and not plan.device else None,
        device=plan.device,
    )


def races(plan: Plan) -> Iterator[Race]:
    for title in (STEP, BUILD_AND_STEP) if plan.device else STEP_TITLES:
        for n in plan.cases(6, 20, 50, 150):
            yield _step_race(plan, title, n)
    for dtype in (FLOAT64, FLOAT32):
        for n in plan.cases(4, 20, 64, 128, 300, 1000):
            yield _cayley_race(plan, n, dtype)
    for n, states in plan.cases((20, 1), (200, 1), (200, 500), (1000, 1)):
        yield _stepper_race(plan, n, states)
