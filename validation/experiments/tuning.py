"""The search for one method's best setting."""

import math
from collections.abc import Iterator

from validation.experiments.records import Tuning
from validation.experiments.task import Grid, Ladder, Setting, settings

MOST_WIDENINGS = 5
"""A score that improves without end must not widen a grid for ever."""


def _ladders(grid: Grid) -> dict[str, Ladder]:
    return {name: axis for name, axis in grid.items() if isinstance(axis, Ladder)}


class Search:
    """Tries every point of a grid, which grows while the best point lies at its edge.

    A rival whose best step size lay outside its grid would lose for no fault of its own.
    """

    def __init__(self, grid: Grid) -> None:
        self.grid = dict(grid)
        self.tried: list[Setting] = []
        self.scores: list[float] = []

    @property
    def best(self) -> Setting:
        return self.tried[self.scores.index(min(self.scores))]

    def rounds(self) -> Iterator[list[Setting]]:
        """The points to try, in groups. Each group's scores must be added before the next is asked for."""
        return self._cover(self.grid)

    def _cover(self, grid: Grid) -> Iterator[list[Setting]]:
        for _ in range(MOST_WIDENINGS + 1):
            untried = [point for point in settings(grid) if point not in self.tried]
            if untried:
                yield untried
            grid = grid | {name: ladder.around(self.best[name]) for name, ladder in _ladders(grid).items()}

    def add(self, point: Setting, score: float) -> None:
        """Note a trial. The score of one that diverged is inf."""
        self.tried.append(point)
        self.scores.append(score)

    def _is_inside(self, name: str) -> bool:
        values = [point[name] for point in self.tried]
        return min(values) < self.best[name] < max(values)

    def result(self, seeds: list[int]) -> Tuning:
        trials = []
        for point, score in zip(self.tried, self.scores, strict=True):
            trials.append(point | {"score": score if score < math.inf else None})
        inside = all(self._is_inside(name) for name in _ladders(self.grid))
        return Tuning(best=self.best, inside=inside, seeds=seeds, trials=trials)


class AxisSearch(Search):
    """Takes the options one after another, each with the others at their best so far. It is for costly runs.

    It starts from the middle rung of each ladder, and from the first value of each other option.
    """

    def rounds(self) -> Iterator[list[Setting]]:
        start = {name: next(iter(axis)) for name, axis in self.grid.items()}
        start |= {name: ladder.middle for name, ladder in _ladders(self.grid).items()}
        for name, axis in self.grid.items():
            centre = self.best if self.tried else start
            line: Grid = {other: (value,) for other, value in centre.items()}
            yield from self._cover(line | {name: axis})
