"""The search for one method's best setting."""

import math

from validation.experiments.records import Tuning
from validation.experiments.task import Grid, Ladder, Setting, settings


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

    def untried(self) -> list[Setting]:
        return [point for point in settings(self.grid) if point not in self.tried]

    def add(self, point: Setting, score: float) -> None:
        """Note a trial. The score of one that diverged is inf."""
        self.tried.append(point)
        self.scores.append(score)

    def _ladders(self) -> dict[str, Ladder]:
        return {name: axis for name, axis in self.grid.items() if isinstance(axis, Ladder)}

    def widen(self) -> None:
        """Add a rung to each ladder that has the best point at an end."""
        for name, ladder in self._ladders().items():
            self.grid[name] = ladder.around(self.best[name])

    def _is_inside(self, name: str) -> bool:
        values = [point[name] for point in self.tried]
        return min(values) < self.best[name] < max(values)

    def result(self, seeds: list[int]) -> Tuning:
        trials = []
        for point, score in zip(self.tried, self.scores, strict=True):
            trials.append(point | {"score": score if score < math.inf else None})
        inside = all(self._is_inside(name) for name in self._ladders())
        return Tuning(best=self.best, inside=inside, seeds=seeds, trials=trials)
