"""P1 to P3: our reading of the paper's abstract, with our own constants."""

from collections.abc import Iterable, Iterator

import numpy as np

from refimpl import Game
from refimpl._core.arrays import Array, norm, row_norms, to_host
from refimpl.testing.games import random_game
from validation.claims.games import Matrix, Planted, planted
from validation.claims.subject import Subject, Verdict

ROCK_PAPER_SCISSORS = np.array([[0.0, 1, -1], [-1, 0, 1], [1, -1, 0]])
STEP_SIZES = np.logspace(-2, 12, 8)

P1_DRIFT_LIMIT = 1e-10
"""Over 200 steps. It is what one step of an iterative solver may be off by, at its default tolerance."""

P3_DRIFT_LIMIT = 1e-11
"""Over 50 steps on dense games, where the library promises 1e-12 for one."""

FIELD_ROUNDING = 1e-14
"""What P2 allows for rounding in F(average), relative to ‖G‖‖x‖. Without it, the bound falls below eps at a huge η."""

SLOPE_TOLERANCE = 0.05
"""The residual oscillates around its trend, so a fitted slope is only near −1."""


def _games(real: Iterable[Matrix] = ()) -> Iterator[Planted]:
    """A singular game, a badly conditioned one, the real matrices given, and a G that is not of two players."""
    rng = np.random.default_rng(0)
    graded = random_game((40, 25), "graded", rng).A
    for A in (ROCK_PAPER_SCISSORS, graded, *real):
        yield planted(A, rng)
    G = random_game(21, "spread", rng).G
    x_star = rng.standard_normal(21)
    yield Planted(Game(G, -G @ x_star), x_star)


def _drift(states: Array, x_star: Array) -> float:
    """The largest relative change of ‖x − x*‖ along an orbit."""
    distances = row_norms(states - x_star)
    return float(abs(distances / distances[0] - 1).max())


def _averages(states: Array) -> Array:
    """The mean of the first T midpoints, in a row for each T = 1, 2, …"""
    midpoints = (states[1:] + states[:-1]) / 2
    T = np.arange(1, len(states))
    return np.cumsum(midpoints, axis=0) / T[:, None]


def _share_of_bound(game: Game, states: Array, x_star: Array, eta: float) -> float:
    """The largest ‖F(average)‖ as a share of its bound, which is 2‖x₀ − x*‖/(ηT) plus rounding.

    Each step is x⁺ − x = −ηF(m) and F is affine, so F(average) = (x₀ − x_T)/(ηT). Both of those points lie on one
    sphere around x*, so they are at most its diameter apart.
    """
    T = np.arange(1, len(states))
    radius = norm(states[0] - x_star)
    rounding = FIELD_ROUNDING * game.norm_bound * (radius + norm(x_star))
    bounds = 2 * radius / (eta * T) + rounding
    residuals = row_norms(to_host(game.field(_averages(states))))
    return float((residuals / bounds).max())


def bounded_orbits(subject: Subject, real: Iterable[Matrix] = ()) -> Verdict:
    """P1: the distance to an equilibrium stays what it was."""
    steps = 200
    drifts = []
    for game, x_star in _games(real):
        for eta_norm in (1, 100):
            states = subject.orbit(game, np.zeros(game.n), eta_norm / game.norm_bound, steps)
            drifts.append(_drift(states, x_star))
    drift = max(drifts)
    return Verdict(
        id="P1",
        claim="Orbits are bounded",
        expected="‖x − x*‖ constant",
        measured=f"drift {drift:.1e} in {steps} steps",
        holds=drift <= P1_DRIFT_LIMIT,
    )


def _slope(subject: Subject) -> float:
    """The slope of log ‖F(average)‖ against log T."""
    # All of this game's planes turn by between 0.1 and 1 radian a step, so each has gone round by T = 100.
    first = 100
    last = 2000
    rng = np.random.default_rng(1)
    game = planted(random_game((30, 30), "spread", rng).A, rng).game
    states = subject.orbit(game, np.zeros(game.n), 1, last)
    residuals = row_norms(game.field(_averages(states)))
    T = np.arange(first, last + 1)
    return float(np.polyfit(np.log(T), np.log(residuals[T - 1]), 1)[0])


def fast_average(subject: Subject) -> Verdict:
    """P2: the field at the average of T midpoints falls like 1/T."""
    eta = 1
    shares = []
    for game, x_star in _games():
        states = subject.orbit(game, np.zeros(game.n), eta, 300)
        shares.append(_share_of_bound(game, states, x_star, eta))
    share = max(shares)
    slope = _slope(subject)
    return Verdict(
        id="P2",
        claim="The average converges like 1/T",
        expected="‖F‖ ≤ 2‖x₀ − x*‖/(ηT); slope −1",
        measured=f"{share:.2f} of the bound; slope {slope:.3f}",
        holds=share <= 1 and abs(slope + 1) < SLOPE_TOLERANCE,
    )


def any_step_size(subject: Subject) -> Verdict:
    """P3: P1 and P2 hold at every η.

    The games are singular, which is the hard case. They have c = 0, since a huge η would magnify whatever part of
    a rounded c lies in the kernel.
    """
    rng = np.random.default_rng(2)
    drifts = []
    shares = []
    for size in (3, 21, (40, 25)):
        game = random_game(size, "deficient", rng).game()
        x_star = np.zeros(game.n)
        for eta in STEP_SIZES:
            states = subject.orbit(game, rng.standard_normal(game.n), eta, 50)
            drifts.append(_drift(states, x_star))
            shares.append(_share_of_bound(game, states, x_star, eta))
    drift = max(drifts)
    share = max(shares)
    return Verdict(
        id="P3",
        claim="Stability does not depend on η",
        expected="P1 and P2 for η = 1e-2 to 1e12",
        measured=f"drift {drift:.1e}; {share:.2f} of the bound",
        holds=drift <= P3_DRIFT_LIMIT and share <= 1,
    )
