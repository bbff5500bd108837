"""P4: the midpoint against optimistic and alternating descent, each tuned on another game of the same kind.

A contest is one game and one target for the residual ‖F‖/‖c‖. A method counts the better of its last iterate and
its average, and the one that reaches the target at the least cost is ahead.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from refimpl import Game
from refimpl._core.arrays import norm
from validation.claims import entrants
from validation.claims.entrants import MOST_PRODUCTS, Iterates, Method
from validation.claims.games import Payoff, planted
from validation.claims.subject import Subject, Verdict

Cost: TypeAlias = Literal["steps", "products", "seconds"]
COSTS: tuple[Cost, ...] = ("steps", "products", "seconds")
TARGETS = (1e-2, 1e-6)
RIVALS = ("optimistic", "alternating")

LOOK_SPACING = 1.05
"""The residual is looked at whenever the steps have grown by this factor. A look costs more than a rival's step."""

DIVERGED_RESIDUAL = 1e6
DIVERGED_NORM = 1e100
"""A run ends at either. The second stops it before the residual can overflow."""


class Look(NamedTuple):
    """What a run had spent when it had this residual."""

    steps: float
    products: float
    seconds: float
    residual: float


class Outcome(NamedTuple):
    """Outcomes compare as tuples, and the lesser is ahead. So the residual only decides if neither got there."""

    spent: float
    """The cost of reaching the target, or inf."""
    residual: float
    """The least residual of the run, counted no lower than the target."""


class Setting(NamedTuple):
    method: Method
    eta_norm: float
    """η‖A‖."""


@dataclass(frozen=True)
class Entry:
    """One method's result on one game, at the setting that tuning found best for this cost and target."""

    game: str
    target: float
    cost: Cost
    method: str
    eta_norm: float
    outcome: Outcome
    curve: list[Look]


def follow(iterates: Iterates, game: Game) -> list[Look]:
    """Follow a run until it reaches every target, diverges or has spent its budget. Looking is off the clock."""
    curve = []
    total = np.zeros(game.n)
    products = 0.0
    seconds = 0.0
    next_look = 1.0
    start = time.perf_counter()
    for steps, (x, point, spent) in enumerate(iterates, 1):
        total += point
        products += spent
        if MOST_PRODUCTS < products < math.inf:
            break
        if steps < next_look and products != MOST_PRODUCTS:
            continue
        seconds += time.perf_counter() - start
        if not norm(x) < DIVERGED_NORM:
            break
        residual = min(norm(game.field(x)), norm(game.field(total / steps))) / norm(game.c)
        curve.append(Look(steps, products, seconds, residual))
        if not min(TARGETS) < residual < DIVERGED_RESIDUAL:
            break
        next_look = LOOK_SPACING * steps
        start = time.perf_counter()
    return curve


def _run(setting: Setting, game: Game) -> list[Look]:
    eta = setting.eta_norm / game.norm_estimate
    with np.errstate(all="ignore"):  # Some settings are meant to diverge.
        return follow(setting.method(game, eta), game)


def _outcome(curve: list[Look], cost: Cost, target: float) -> Outcome:
    spent = math.inf
    residual = 1.0  # That of the start, x = 0.
    for look in curve:
        so_far = getattr(look, cost)
        if so_far == math.inf:
            continue
        residual = min(residual, look.residual)
        if look.residual <= target:
            spent = min(spent, so_far)
    return Outcome(spent, max(residual, target))


def _settings(subject: Subject) -> dict[str, list[Setting]]:
    """What tuning may choose from, for each method."""
    midpoint = [Setting(partial(entrants.default_midpoint, subject), 10.0**power) for power in range(3, 10)]
    for target in TARGETS:
        # By P2, one step leaves a residual of about 1/(η‖A‖). The solve may use up half of the target.
        method = partial(entrants.matrix_free_midpoint, subject, target / 2)
        midpoint += [Setting(method, factor / target) for factor in (1, 3, 10)]
    # The rivals' lists run past the edge of stability: η‖A‖ = 1/√3 for optimistic descent, and 2 for alternating.
    return {
        "midpoint": midpoint,
        "optimistic": [Setting(entrants.optimistic, eta_norm) for eta_norm in (0.2, 0.35, 0.45, 0.5, 0.55, 0.65)],
        "alternating": [Setting(entrants.alternating, eta_norm) for eta_norm in (0.5, 1, 1.4, 1.7, 1.9, 2.1)],
    }


def _draw(payoff: Payoff, seed: int) -> Game:
    rng = np.random.default_rng(seed)
    return planted(payoff(rng), rng).game


def compete(subject: Subject, name: str, payoff: Payoff) -> Iterator[Entry]:
    """An entry for each method, target and cost, on one kind of game."""
    tuning_game = _draw(payoff, seed=1)
    final_game = _draw(payoff, seed=0)
    for method, settings in _settings(subject).items():
        trials = [_run(setting, tuning_game) for setting in settings]
        finals: dict[Setting, list[Look]] = {}
        for target, cost in product(TARGETS, COSTS):
            outcomes = [_outcome(curve, cost, target) for curve in trials]
            best = settings[outcomes.index(min(outcomes))]
            if best not in finals:
                finals[best] = _run(best, final_game)
            curve = finals[best]
            yield Entry(name, target, cost, method, best.eta_norm, _outcome(curve, cost, target), curve)


def _contests(entries: Sequence[Entry]) -> list[tuple[str, float]]:
    """The pairs of a game and a target, in order."""
    return list(dict.fromkeys((entry.game, entry.target) for entry in entries))


def _outcomes(entries: Sequence[Entry], contest: tuple[str, float], cost: Cost) -> dict[str, Outcome]:
    """Each method's outcome in one contest."""
    return {
        entry.method: entry.outcome for entry in entries if (entry.game, entry.target) == contest and entry.cost == cost
    }


def wins(entries: Sequence[Entry], cost: Cost) -> list[bool]:
    """For each contest, whether the midpoint is ahead of both rivals."""
    ahead = []
    for contest in _contests(entries):
        outcomes = _outcomes(entries, contest, cost)
        ahead.append(all(outcomes["midpoint"] < outcomes[rival] for rival in RIVALS))
    return ahead


def verdict(entries: Sequence[Entry]) -> Verdict:
    """Only the count of steps decides, since it alone is the paper's measure and the same on every machine."""
    contests = len(_contests(entries))
    tallies = [f"{sum(wins(entries, cost))}/{contests} by {cost}" for cost in COSTS]
    return Verdict(
        id="P4",
        claim="It beats optimistic and alternating descent",
        expected="fewer steps on every game",
        measured=f"ahead in {', '.join(tallies)}",
        holds=all(wins(entries, "steps")),
    )


def _shown(outcome: Outcome) -> str:
    return "–" if outcome.spent == math.inf else f"{outcome.spent:.3g}"


def table(entries: Sequence[Entry]) -> list[list[str]]:
    """What each method spent to reach each target. A dash means that it did not get there within its budget."""
    methods = ("midpoint", *RIVALS)
    legend = " / ".join(method[:3] for method in methods)
    rows = [["game", "residual", *(f"{cost}: {legend}" for cost in COSTS)]]
    for game, target in _contests(entries):
        row = [game, f"{target:g}"]
        for cost in COSTS:
            outcomes = _outcomes(entries, (game, target), cost)
            row.append(" / ".join(_shown(outcomes[method]) for method in methods))
        rows.append(row)
    return rows
