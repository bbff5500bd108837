"""``oracle.step``, against ball arithmetic, which is the usual way to a certified answer."""

from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from refimpl import Game, oracle
from refimpl._core.arrays import Array
from validation.bench.inputs import skew, state
from validation.bench.plan import Plan
from validation.bench.timing import Race

TITLE = "oracle.step"

BITS = 128
"""The peer's precision: float64's 53 bits and the 40 that η‖G‖ = 1e12 can cost, rounded up to whole words."""


def _race(n: int, eta: float) -> Race:
    import flint

    G = skew(n)
    x = state(n)
    flint.ctx.prec = BITS
    shifted = flint.arb_mat(np.eye(n).tolist()) + flint.arb_mat(G.tolist()) * (eta / 2)
    column = flint.arb_mat(x[:, None].tolist())

    def by_flint() -> Array:
        x_next = 2 * shifted.solve(column) - column
        return np.array([float(entry) for entry in x_next.entries()])

    return Race(
        group=TITLE,
        case=f"n = {n}, η‖G‖ = {eta:g}",
        ours=lambda: oracle.step(Game(G), x, eta).x,
        peers={"flint": by_flint},
        tolerance=1e-15,  # The oracle promises 4 eps.
        target=20 if n >= 200 else 2,
    )


def races(plan: Plan) -> Iterator[Race]:
    if find_spec("flint"):
        for n, eta in plan.cases((20, 1.0), (20, 1e3), (200, 1.0), (201, 1e12)):
            yield _race(n, eta)
