"""P4: the midpoint's average against optimistic and alternating descent, each tuned on another game.

A product is one with A and one with Aᵀ. The rivals are bare loops, which spares them an optimiser's checks,
and each counts the better of its last iterate and its average.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from refimpl import ConvergenceError, Game
from refimpl._core.arrays import norm
from refimpl.testing.games import bilinear_game, orthogonal

from .paper import planted
from .subject import Subject, Verdict

MOST_PRODUCTS = 4000
COSTS = ("steps", "products", "seconds")
TARGETS = (1e-2, 1e-6)

Iterates = Iterator[tuple[np.ndarray, np.ndarray, float]]
"""After each step: the state, the point to average, and the products spent on it."""


def _halves(game: Game) -> tuple[Any, Any, np.ndarray, np.ndarray, int]:
    A, p = game.matrix, game.matrix.shape[0]
    return A, A.T.tocsr() if sp.issparse(A) else A.T, game.c[:p], -game.c[p:], p


def optimistic(game: Game, eta: float) -> Iterates:
    (A, At, a, b, p), x, previous = _halves(game), np.zeros(game.n), game.c
    while True:
        F = np.concatenate([A @ x[p:] + a, -b - At @ x[:p]])
        x, previous = x - eta * (2 * F - previous), F
        yield x, x, 1


def alternating(game: Game, eta: float) -> Iterates:
    (A, At, a, b, p), x = _halves(game), np.zeros(game.n)
    while True:
        x[:p] -= eta * (A @ x[p:] + a)
        x[p:] += eta * (At @ x[:p] + b)
        yield x, x, 1


def midpoint(subject: Subject, options: dict[str, Any], game: Game, eta: float) -> Iterates:
    stepper, x = subject.stepper(game, eta, **options), np.zeros(game.n)
    with suppress(ConvergenceError):
        for _ in range(100):
            result = stepper(x)
            x = result.x
            yield x, result.midpoint, result.operator_calls if options else math.inf


def curve(iterates: Iterates, game: Game) -> np.ndarray:
    """Rows of steps, products, seconds and the relative residual. Looking at it is off the clock."""
    rows, total, products, seconds, look = [], np.zeros(game.n), 0.0, 0.0, 1.0
    start = time.perf_counter()
    for steps, (x, point, spent) in enumerate(iterates, 1):
        total += point
        products += spent
        if MOST_PRODUCTS < products < math.inf:
            break
        if steps >= look or products == MOST_PRODUCTS:
            seconds += time.perf_counter() - start
            if not norm(x) < 1e100:
                break
            residual = min(norm(game.field(x)), norm(game.field(total / steps))) / norm(game.c)
            rows.append((steps, products, seconds, residual))
            if not TARGETS[-1] < residual < 1e6:
                break
            look, start = 1.05 * steps, time.perf_counter()
    return np.array(rows).reshape(-1, 4)


def _cost(rows: np.ndarray, cost: int, target: float) -> tuple[float, float]:
    """The cost of reaching the target, and to break a tie among those who do not, the least residual."""
    rows = rows[rows[:, cost] < math.inf]
    return rows[rows[:, 3] <= target, cost].min(initial=math.inf), max(rows[:, 3].min(initial=1), target)


@dataclass(frozen=True)
class Entry:
    """One method's result on one game, at the step size that was best for this cost and target."""

    game: str
    target: float
    cost: str
    method: str
    stiffness: float
    spent: float
    residual: float
    curve: np.ndarray


def compete(subject: Subject, name: str, payoff: Callable[[np.random.Generator], Any]) -> Iterator[Entry]:
    tuning, final = (planted(payoff(rng), rng)[0] for rng in map(np.random.default_rng, (1, 0)))
    large = 10.0 ** np.arange(1, 10)
    # The ladders of η‖A‖ run past the edge of stability: 1/√3 for optimistic descent, and 2 for alternating.
    entrants: dict[str, list[Any]] = {
        "midpoint": [(partial(midpoint, subject, {}), stiffness) for stiffness in large[2:]]
        + [
            (
                partial(midpoint, subject, {"solver": "minres", "rtol": target / 2, "max_calls": MOST_PRODUCTS}),
                stiffness,
            )
            for target in TARGETS
            for stiffness in (1 / target, 3 / target, 10 / target)
        ],
        "optimistic": [(optimistic, stiffness) for stiffness in (0.2, 0.35, 0.45, 0.5, 0.55, 0.65)],
        "alternating": [(alternating, stiffness) for stiffness in (0.5, 1, 1.4, 1.7, 1.9, 2.1)],
    }

    def run(game: Game, method: Callable[[Game, float], Iterates], stiffness: float) -> np.ndarray:
        with np.errstate(all="ignore"):
            return curve(method(game, stiffness / game.norm_estimate), game)

    for method, settings in entrants.items():
        trials, finals = [run(tuning, *setting) for setting in settings], {}
        for target in TARGETS:
            for cost, label in enumerate(COSTS):
                best = min(range(len(settings)), key=[_cost(rows, cost, target) for rows in trials].__getitem__)
                if best not in finals:
                    finals[best] = run(final, *settings[best])
                yield Entry(
                    name, target, label, method, settings[best][1], *_cost(finals[best], cost, target), finals[best]
                )


def _conditioned(condition: float, rng: np.random.Generator) -> Any:
    return bilinear_game(np.geomspace(1, 1 / condition, 100), orthogonal(100, rng), orthogonal(100, rng)).A


def _sparse(rng: np.random.Generator) -> Any:
    return (2 * sp.eye_array(5000) + sp.random_array((5000, 5000), density=6e-4, rng=rng) / 2).tocsr()


GAMES: dict[str, Callable[[np.random.Generator], Any]] = {
    "dense, condition 2": partial(_conditioned, 2),
    "dense, condition 30": partial(_conditioned, 30),
    "dense, condition 1e4": partial(_conditioned, 1e4),
    "sparse, 10,000 unknowns": _sparse,
}


def wins(entries: list[Entry], cost: str) -> list[bool]:
    """For each game and target, whether the midpoint is ahead of both rivals."""
    results = {(e.game, e.target, e.method): (e.spent, e.residual) for e in entries if e.cost == cost}
    return [
        ours < min(results[game, target, "optimistic"], results[game, target, "alternating"])
        for (game, target, method), ours in results.items()
        if method == "midpoint"
    ]


def verdict(entries: list[Entry]) -> Verdict:
    """Only the count of steps decides, since it alone is the paper's measure and the same on every machine."""
    measured = ", ".join(f"{sum(wins(entries, cost))}/{len(wins(entries, cost))} by {cost}" for cost in COSTS)
    claim = "It beats optimistic and alternating descent"
    return Verdict("P4", claim, "fewer steps on every game", f"ahead in {measured}", all(wins(entries, "steps")))


def table(entries: list[Entry]) -> list[list[str]]:
    """What each method spent to reach the target. A dash means that it did not, within its budget."""
    methods = list(dict.fromkeys(entry.method for entry in entries))
    spent = {(e.game, e.target, e.cost, e.method): "–" if e.spent == math.inf else f"{e.spent:.3g}" for e in entries}
    rows = [["game", "residual", *(f"{cost}: {' / '.join(method[:3] for method in methods)}" for cost in COSTS)]]
    for game, target in dict.fromkeys((entry.game, entry.target) for entry in entries):
        rows.append(
            [
                game,
                f"{target:g}",
                *(" / ".join(spent[game, target, cost, method] for method in methods) for cost in COSTS),
            ]
        )
    return rows
