"""P4: the midpoint against optimistic and alternating descent, each tuned on another game of the same kind.

A contest is one game and one target for the residual ‖F‖/‖c‖. A method counts the better of its last iterate and
its average. This module tunes and runs the methods, and ``standings`` judges that.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from validation.claims import entrants
from validation.claims.entrants import MOST_PRODUCTS, Loop, Restart
from validation.claims.games import Payoff
from validation.claims.measures import Course, Look, Setting
from validation.claims.subject import Subject

Cost: TypeAlias = Literal["products", "seconds"]
COSTS: tuple[Cost, ...] = ("products", "seconds")
TARGETS = (1e-2, 1e-6)

RESTARTS = (
    *(Restart(fall=fall) for fall in (0.4, 0.2, 0.1, 0.6)),
    *(Restart(period=period) for period in (4, 6, 10, 16, 25, 40, 64, 100, 250, 640)),
    Restart(),
)

RIVALS: dict[str, tuple[Loop, tuple[float, ...]]] = {
    "optimistic": (entrants.optimistic, (0.55, 0.57, 0.5, 0.4, 0.3, 0.65)),
    "alternating": (entrants.alternating, (1.9, 1.98, 1.7, 1.4, 1, 2.1)),
}
"""With the values of η‖A‖ to try. They run past the edge of stability, which is 1/√3 for one and 2 for the other."""

TIMINGS = 3
"""A run is timed so often, in turns with those that it is compared with, and its fastest time counts."""

NEAR = 1.5
"""Tuning gives up a setting at this many times the best one's products. The others may still be the fastest."""

Curves: TypeAlias = dict[Setting, list[Look]]

Grid: TypeAlias = Sequence[Sequence[Setting]]
"""What tuning may choose from, with an option along each axis."""


class Outcome(NamedTuple):
    """Outcomes compare as tuples, and the lesser is better. So the cost decides among those that got there."""

    residual: float
    """The least residual of the run, counted no lower than the target."""
    spent: float
    """The cost of reaching the target, or else of the whole run."""


@dataclass(frozen=True)
class Entry:
    """One method's result on one game, at the setting that tuning found best for this cost and target."""

    game: str
    target: float
    cost: Cost
    method: str
    setting: str
    outcome: Outcome
    curve: list[Look]

    @property
    def reached(self) -> bool:
        return self.outcome.residual <= self.target


def _grids(subject: Subject, target: float) -> dict[str, Grid]:
    # By P2, one step leaves a residual of about 1/(η‖A‖). The solver's rtol is cautious, so it may be looser.
    eta_norms = [factor / target for factor in (10, 100, 3, 1)]
    solvers = {"auto": partial(entrants.default_midpoint, subject)}
    for factor in (1, 2, 2.8, 4, 5.6, 8, 16, 32):
        rtol = factor * target
        solvers[f"minres to {rtol:g}"] = partial(entrants.matrix_free_midpoint, subject, rtol)
    grids: dict[str, Grid] = {
        "midpoint": [[Setting(method, eta_norm, name) for name, method in solvers.items()] for eta_norm in eta_norms]
    }
    for name, (loop, rival_eta_norms) in RIVALS.items():
        methods = {str(restart): partial(entrants.restarted, loop, restart) for restart in RESTARTS}
        grids[name] = [
            [Setting(method, eta_norm, rule) for rule, method in methods.items()] for eta_norm in rival_eta_norms
        ]
    return grids


def _least_residual(curve: list[Look], target: float) -> float:
    return max(target, min(look.residual for look in curve))


def _by_products(curve: list[Look], target: float) -> Outcome:
    counted = [look for look in curve if look.products < math.inf]
    return Outcome(_least_residual(counted, target), counted[-1].products)


def _by_seconds(course: Course, curves: Curves, target: float) -> dict[Setting, Outcome]:
    fastest = dict.fromkeys(curves, math.inf)
    for _ in range(TIMINGS):
        for setting, curve in curves.items():
            fastest[setting] = min(fastest[setting], course.seconds(setting, curve[-1].steps))
    return {setting: Outcome(_least_residual(curves[setting], target), fastest[setting]) for setting in curves}


def _search(course: Course, grid: Grid, target: float) -> Curves:
    """The runs of a search for the fewest products. It varies one option and then the other, until neither changes."""
    curves: Curves = {}

    def outcome(place: tuple[int, int]) -> Outcome:
        setting = grid[place[0]][place[1]]
        if setting not in curves:
            enough = [NEAR * curve[-1].products for curve in curves.values() if curve[-1].residual <= target]
            curves[setting] = course.follow(setting, target, budget=min([MOST_PRODUCTS, *enough]))
        return _by_products(curves[setting], target)

    best = (0, 0)
    while True:
        before = best
        # The best so far comes first, so that it wins a tie and the search must end.
        best = min([best, *((best[0], column) for column in range(len(grid[0])))], key=outcome)
        best = min([best, *((row, best[1]) for row in range(len(grid)))], key=outcome)
        if best == before:
            return curves


def _tune(course: Course, grid: Grid, target: float) -> dict[Cost, Setting]:
    curves = _search(course, grid, target)
    fewest_products = min(curves, key=lambda setting: _by_products(curves[setting], target))
    # Only the runs that got furthest can win, so the others need no timing.
    least = min(_least_residual(curve, target) for curve in curves.values())
    furthest = {setting: curve for setting, curve in curves.items() if _least_residual(curve, target) == least}
    timed = _by_seconds(course, furthest, target)
    return {"products": fewest_products, "seconds": min(timed, key=lambda setting: timed[setting])}


def compete(subject: Subject, name: str, payoff: Payoff) -> Iterator[Entry]:
    """An entry for each target, method and cost, on one kind of game."""
    tuning = Course.draw(payoff, seed=1)
    judged = Course.draw(payoff, seed=0)
    for target in TARGETS:
        chosen = {method: _tune(tuning, grid, target) for method, grid in _grids(subject, target).items()}
        fastest = {own["seconds"]: judged.follow(own["seconds"], target) for own in chosen.values()}
        timed = _by_seconds(judged, fastest, target)
        for method, own in chosen.items():
            setting = own["products"]
            curve = judged.follow(setting, target)
            yield Entry(name, target, "products", method, str(setting), _by_products(curve, target), curve)
            setting = own["seconds"]
            yield Entry(name, target, "seconds", method, str(setting), timed[setting], fastest[setting])
