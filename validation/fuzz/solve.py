"""``refimpl.solve`` on games with a planted equilibrium."""

import numpy as np

import refimpl
from refimpl import NoEquilibriumError
from refimpl._core.arrays import norm
from refimpl._core.inputs import DEFAULT_RTOL
from validation.fuzz.draw import Draw, distance, may_refuse, require, require_at_most
from validation.fuzz.small_case import SmallCase


def judge(draw: Draw) -> None:
    """A planted equilibrium must be found, and a planted push along the kernel must be reported."""
    case = SmallCase(draw)
    known = case.known
    centre = draw.rng.standard_normal(case.n) * case.x_scale
    moving = known.Q[:, : 2 * np.count_nonzero(known.omega)]
    c = -known.G.astype(float) @ centre
    pushed = moving.shape[1] < case.n and c.any() and draw.chance(1 / 3)
    game = case.game((c + pushed * 0.01 * norm(c) * known.Q[:, -1]).astype(case.dtype))
    try:
        with may_refuse(case.spectrum == "graded"):
            result = refimpl.solve(game, case.x, backend=draw.backend)
    except NoEquilibriumError:
        # In float32, the smallest frequencies of a graded game count as its kernel.
        edge = 2 * np.count_nonzero(known.omega > 1.1 * case.n * case.eps * known.norm)
        in_kernel = norm(known.Q[:, edge:].T @ c) > DEFAULT_RTOL[case.dtype] * norm(c) / 2
        require(pushed or in_kernel, "An equilibrium was denied.")
        return
    require(not pushed, "A game with no equilibrium was solved.")
    start = case.x.astype(float)
    nearest = start + moving @ (moving.T @ (centre - start))
    if case.spectrum != "graded":
        allowed = (1e-6 if case.dtype == float else 1e-3) * max(norm(nearest), norm(start))
        require_at_most(distance(result.x, nearest), allowed, "The error of x")
