"""``skew_schur``, against the general decompositions that give the same frequencies."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import scipy.linalg

from refimpl import Game, skew_schur
from refimpl._core.arrays import Array
from validation.bench.inputs import skew, skew_of_payoff
from validation.bench.plan import Plan
from validation.bench.timing import Race, Runner

AGAINST_SCHUR = "skew_schur against schur"
AGAINST_EIGH = "skew_schur against eigh"
TWO_PLAYERS = "skew_schur of two players"

TARGETS_FROM = 500
"""Below this n, a race has no target."""


def _by_schur(G: Array) -> Array:
    """The real Schur form of a skew matrix has its frequencies just below the diagonal, with zeros between them."""
    T = scipy.linalg.schur(G)[0]
    descending = np.sort(abs(np.diagonal(T, -1)))[::-1]
    return descending[: len(G) // 2]


def _by_eigh(G: Array) -> Array:
    """iG is Hermitian, with the eigenvalues ±ω."""
    descending = np.linalg.eigh(1j * G)[0][::-1]
    return descending[: len(G) // 2]


def _races(n: int) -> Iterator[Race]:
    G = skew(n)
    A = np.random.default_rng(0).standard_normal((n // 2, n // 2))

    def general() -> Array:
        return skew_schur(G).omega

    def two_players() -> Array:
        return skew_schur(Game.bilinear(A)).omega

    def race(group: str, ours: Runner, peers: dict[str, Runner], target: float) -> Race:
        return Race(group, f"n = {n}", ours, peers, tolerance=1e-12, target=target if n >= TARGETS_FROM else None)

    yield race(AGAINST_SCHUR, general, {"schur": partial(_by_schur, G)}, target=3)
    yield race(AGAINST_EIGH, general, {"eigh": partial(_by_eigh, G)}, target=2)
    yield race(TWO_PLAYERS, two_players, {"schur": partial(_by_schur, skew_of_payoff(A))}, target=10)


def races(plan: Plan) -> Iterator[Race]:
    for n in plan.cases(50, 500, 1000, 2000):
        yield from _races(n)
