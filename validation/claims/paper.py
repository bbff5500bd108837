"""P1 to P3: our reading of the paper's abstract, with our own constants."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from refimpl import Game
from refimpl._core.arrays import norm, row_norms, to_host
from refimpl.testing.games import random_game

from .subject import Subject, Verdict

ROCK_PAPER_SCISSORS = np.array([[0.0, 1, -1], [-1, 0, 1], [1, -1, 0]])
STEP_SIZES = np.logspace(-2, 12, 8)


def planted(A: Any, rng: np.random.Generator) -> tuple[Game, np.ndarray]:
    """The two-player game of A around a random equilibrium, and that point."""
    u, v = (rng.standard_normal(size) for size in A.shape)
    return Game.bilinear(A, -A @ v, -A.T @ u), np.concatenate([u, v])


def _games(real: Sequence[Any] = ()) -> Iterator[tuple[Game, np.ndarray]]:
    rng = np.random.default_rng(0)
    for A in (ROCK_PAPER_SCISSORS, random_game((40, 25), "graded", rng).A, *real):
        yield planted(A, rng)
    G, centre = random_game(21, "spread", rng).G, rng.standard_normal(21)
    yield Game(G, -G @ centre), centre


def _drift(states: np.ndarray, centre: np.ndarray) -> float:
    distances = row_norms(states - centre)
    return float(abs(distances / distances[0] - 1).max())


def _averages(states: np.ndarray) -> np.ndarray:
    """The mean of the first T midpoints, for each T."""
    return np.cumsum((states[1:] + states[:-1]) / 2, axis=0) / np.arange(1, len(states))[:, None]


def _bound_share(game: Game, states: np.ndarray, centre: np.ndarray, eta: float) -> float:
    """The largest ‖F(average)‖ over its bound, 2‖x₀ − x*‖/(ηT) plus rounding."""
    T, radius = np.arange(1, len(states)), norm(states[0] - centre)
    rounding = 1e-14 * game.norm_bound * (radius + norm(centre))
    return float((row_norms(to_host(game.field(_averages(states)))) / (2 * radius / (eta * T) + rounding)).max())


def bounded_orbits(subject: Subject, real: Sequence[Any] = ()) -> Verdict:
    drift = max(
        _drift(subject.orbit(game, 0 * centre, eta / game.norm_bound, 200), centre)
        for game, centre in _games(real)
        for eta in (1, 100)
    )
    return Verdict("P1", "Orbits are bounded", "‖x − x*‖ constant", f"drift {drift:.1e} in 200 steps", drift <= 1e-10)


def fast_average(subject: Subject) -> Verdict:
    share = max(_bound_share(game, subject.orbit(game, 0 * centre, 1, 300), centre, 1) for game, centre in _games())
    # All of this game's planes turn by between 0.1 and 1 radian, so T·θ ≫ 1 from T = 100.
    rng = np.random.default_rng(1)
    game, centre = planted(random_game((30, 30), "spread", rng).A, rng)
    residuals = row_norms(game.field(_averages(subject.orbit(game, 0 * centre, 1, 2000))))
    slope = np.polyfit(np.log(np.arange(100, 2001)), np.log(residuals[99:]), 1)[0]
    expected, measured = "‖F‖ ≤ 2‖x₀ − x*‖/(ηT); slope −1", f"{share:.2f} of the bound; slope {slope:.3f}"
    return Verdict("P2", "The average converges like 1/T", expected, measured, share <= 1 and abs(slope + 1) < 0.05)


def any_step_size(subject: Subject) -> Verdict:
    rng, drifts, shares = np.random.default_rng(2), [], []
    for size in (3, 21, (40, 25)):
        game = random_game(size, "deficient", rng).game()
        for eta in STEP_SIZES:
            states = subject.orbit(game, rng.standard_normal(game.n), eta, 50)
            drifts.append(_drift(states, 0 * states[0]))
            shares.append(_bound_share(game, states, 0 * states[0], eta))
    measured = f"drift {max(drifts):.1e}; {max(shares):.2f} of the bound"
    holds = max(drifts) <= 1e-11 and max(shares) <= 1
    return Verdict("P3", "Stability does not depend on η", "P1 and P2 for η = 1e-2 to 1e12", measured, holds)
