"""One step on a dense game, against an LU factorisation of the whole of I + hG."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from refimpl import Game, step
from refimpl._core.arrays import FLOAT32, FLOAT64, Array
from refimpl.backend import resolve
from validation.bench.inputs import skew, skew_of_payoff, state
from validation.bench.plan import Plan
from validation.bench.timing import Race, Runner

TWO_PLAYERS = "Dense two-player step"
GENERAL = "Dense step"


class _Case(NamedTuple):
    group: str
    n: int
    eta: float
    dtype: np.dtype = FLOAT64
    target_on_host: float | None = None
    built_beforehand: bool = False


def _by_lu(solve: Callable[[Array, Array], Array], G: Array, x: Array, eta: float) -> Array:
    shifted = eta / 2 * G
    # The diagonal of a skew matrix is zero, so setting it adds I without another pass.
    shifted.reshape(-1)[:: len(G) + 1] = 1
    return 2 * solve(shifted, x) - x


def scipy_solve(M: Array, x: Array) -> Array:
    """SciPy at its fastest. Mᵀ lies in memory as LAPACK wants it, so it is factored in place, with no checks."""
    factors = scipy.linalg.lu_factor(M.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.lu_solve(factors, x, trans=1, check_finite=False)


def _race(plan: Plan, case: _Case) -> Race:
    backend = resolve(plan.backend)
    build: Callable[[], Game]
    if case.group == TWO_PLAYERS:
        p = case.n // 2
        # A Gaussian p × p matrix has a norm of about 2√p.
        A = (np.random.default_rng(0).standard_normal((p, p)) / (2 * p**0.5)).astype(case.dtype)
        G = backend.asarray(skew_of_payoff(A))
        build = partial(Game.bilinear, backend.asarray(A))
    else:
        G = backend.asarray(skew(case.n, case.dtype))
        build = partial(Game, G)
    x = backend.asarray(state(case.n, case.dtype))
    game = build() if case.built_beforehand else None

    peers: dict[str, Runner] = {backend.xp.__name__: partial(_by_lu, backend.xp.linalg.solve, G, x, case.eta)}
    if not plan.device:
        peers["scipy"] = partial(_by_lu, scipy_solve, G, x, case.eta)
    return Race(
        group=case.group,
        case=f"n = {case.n}, {x.dtype}, η‖G‖ = {case.eta:g}" + ", on a built game" * case.built_beforehand,
        ours=lambda: step(game or build(), x, case.eta, backend=backend).x,
        peers=peers,
        tolerance=1000 * case.eta * np.finfo(case.dtype).eps,
        target=None if plan.device else case.target_on_host,
        device=plan.device,
    )


def races(plan: Plan) -> Iterator[Race]:
    for case in plan.cases(
        _Case(TWO_PLAYERS, 4, eta=1),
        _Case(TWO_PLAYERS, 200, eta=10),
        _Case(TWO_PLAYERS, 2000, eta=10, target_on_host=2.5),
        _Case(TWO_PLAYERS, 2000, eta=100, target_on_host=2.5),
        _Case(TWO_PLAYERS, 4000, eta=10, target_on_host=2.5),
        _Case(TWO_PLAYERS, 2000, eta=10, dtype=FLOAT32),
        _Case(TWO_PLAYERS, 2000, eta=1e9),
        *(
            _Case(GENERAL, n, eta=10, target_on_host=1.5, built_beforehand=built)
            for built in (True, False)
            for n in (1000, 2000, 4000)
        ),
    ):
        yield _race(plan, case)
