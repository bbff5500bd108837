"""Square, regularised, constrained and batched games, against SciPy's or NumPy's call for the same problem.

The peers check nothing, assume that there is one equilibrium, and give no bound on their error.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.linalg
import scipy.optimize

from refimpl import Game, solve, step, step_batch
from refimpl._core.arrays import Array
from refimpl.sets import Box
from validation.bench.dense import scipy_solve
from validation.bench.inputs import skew_stack, state
from validation.bench.plan import Plan
from validation.bench.timing import Race

SQUARE = "solve, dense and square"
QUADRATIC = "Quadratic games"
BOX = "solve within a box"
BATCH = "step_batch"

ETA = 1.0
H = ETA / 2
RIDGE = 0.1


def _payoff(p: int, q: int) -> Array:
    """A Gaussian matrix of norm about 1."""
    return np.random.default_rng(0).standard_normal((p, q)) / (p**0.5 + q**0.5)


def _square_race(p: int, backend: str) -> Race:
    A = _payoff(p, p)
    a, b = state(2 * p).reshape(2, p)

    def by_lu() -> Array:
        """The equilibrium has Aᵀu = −b and Av = −a. Aᵀ lies in memory as LAPACK wants it."""
        factors = scipy.linalg.lu_factor(A.T, check_finite=False)
        u = scipy.linalg.lu_solve(factors, -b, check_finite=False)
        v = scipy.linalg.lu_solve(factors, -a, trans=1, check_finite=False)
        return np.concatenate([u, v])

    def ours() -> Array:
        return solve(Game.bilinear(A, a, b), backend=backend).x

    return Race(SQUARE, f"{p:,} a player", ours, {"scipy": by_lu}, tolerance=1e-6, target=0.8)


def _quadratic_races(p: int, q: int, dense: bool, backend: str) -> Iterator[Race]:
    A = _payoff(p, q)
    factor = _payoff(p, p)
    P = factor @ factor.T + RIDGE * np.eye(p) if dense else RIDGE * np.eye(p)
    G = np.block([[P, A], [-A.T, RIDGE * np.eye(q)]])
    x, c = state(2 * (p + q)).reshape(2, -1)
    identity = np.eye(p + q)

    def build() -> Game:
        return Game.quadratic(A, c[:p], -c[p:], P=P if dense else RIDGE, Q=RIDGE)

    case = f"n = {p + q:,}, " + ("a dense P" if dense else "a ridge")
    game = build()
    yield Race(
        group=QUADRATIC,
        case=f"step on a built game, {case}",
        ours=lambda: step(game, x, ETA, backend=backend).x,
        peers={"scipy": lambda: 2 * scipy_solve(identity + H * G, x - H * c) - x},
        tolerance=1e-12,
    )
    yield Race(
        group=QUADRATIC,
        case=f"solve, {case}",
        ours=lambda: solve(build(), backend=backend).x,
        peers={"scipy": lambda: scipy_solve(G.copy(), -c)},
        tolerance=1e-6,
    )


def _box_race(p: int, q: int, backend: str) -> Race:
    """Least squares within bounds: min ½‖Aᵀu + b‖² over 0 ≤ u ≤ 1, with v as the residual."""
    A = _payoff(p, q)
    b = state(q)

    def by_scipy(method: str) -> Array:
        return scipy.optimize.lsq_linear(A.T, -b, (0, 1), method, tol=1e-10).x

    return Race(
        group=BOX,
        case=f"{p:,} bounded unknowns, {q:,} equations",
        ours=lambda: solve(Game.quadratic(A, b=b, Q=1), within=(Box(0, 1), None), backend=backend).x[:p],
        peers={method: partial(by_scipy, method) for method in ("bvls", "trf")},
        tolerance=1e-4,
    )


def _batch_race(count: int, n: int, backend: str) -> Race:
    G = skew_stack(count, n, float)
    x = state(count * n).reshape(count, n)
    identity = np.eye(n)
    return Race(
        group=BATCH,
        case=f"{count:,} × {n}²",
        ours=lambda: step_batch(G, None, x, ETA, backend=backend).x,
        peers={"numpy": lambda: 2 * np.linalg.solve(identity + H * G, x[..., None])[..., 0] - x},
        tolerance=1e-13,
    )


def races(plan: Plan) -> Iterator[Race]:
    for p in plan.cases(200, 1000, 2000, 4000):
        yield _square_race(p, plan.backend)
    for p, q, dense in plan.cases((30, 20, False), (900, 600, False), (900, 600, True)):
        yield from _quadratic_races(p, q, dense, plan.backend)
    for p, q in plan.cases((10, 30), (300, 500)):
        yield _box_race(p, q, plan.backend)
    for count, n in plan.cases((50, 6), (20_000, 6), (2000, 24), (100, 90)):
        yield _batch_race(count, n, plan.backend)
