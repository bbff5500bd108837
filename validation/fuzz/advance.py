"""``refimpl.advance`` against steps of the oracle."""

import numpy as np

import refimpl
from refimpl import oracle
from refimpl._core.arrays import norm
from validation.fuzz.draw import Draw, distance, require_at_most
from validation.fuzz.small_case import SmallCase


def judge(draw: Draw) -> None:
    """A few steps at once must agree with as many single steps."""
    case = SmallCase(draw)
    steps = draw.pick(1, 2, 3, 6)
    states = [case.x.astype(float)]
    for _ in range(steps):
        states.append(oracle.step(case.known.game(case.c), states[-1], case.eta).x)
    mean_midpoint = (np.mean(states[1:], axis=0) + np.mean(states[:-1], axis=0)) / 2

    result = refimpl.advance(case.game(case.c), case.x, case.eta, steps, backend=draw.backend)

    allowed = steps * case.allowed_error * max(map(norm, states))
    require_at_most(distance(result.x, states[-1]), allowed, "The error of x")
    require_at_most(distance(result.average, mean_midpoint), allowed, "The error of the average")
