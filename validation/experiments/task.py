"""The terms in which an experiment is written: tasks, methods and their grids of settings."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

from refimpl._core.arrays import Array
from refimpl.backend import Backend

Setting: TypeAlias = dict[str, Any]
"""Options of the optimiser and of the problem, by name. It is stored as JSON."""

Figures: TypeAlias = dict[str, Any]
"""Measured values, by name. For a stack, each is a sequence with an entry for each problem."""


@dataclass(frozen=True)
class Ladder:
    """Values in geometric progression, to three digits. Tuning adds rungs while the best one is at an end.

    >>> ladder = Ladder(first=1, ratio=10, count=3)
    >>> list(ladder), list(ladder.around(100))
    ([1.0, 10.0, 100.0], [1.0, 10.0, 100.0, 1000.0])
    """

    first: float
    ratio: float
    count: int

    def __iter__(self) -> Iterator[float]:
        for rung in range(self.count):
            # Rounding makes a rung the same number after the ladder has grown below it.
            yield float(f"{self.first * self.ratio**rung:.3g}")

    @property
    def middle(self) -> float:
        return list(self)[self.count // 2]

    def around(self, best: float) -> "Ladder":
        """This ladder, with one more rung beyond ``best`` if that is at an end."""
        values = list(self)
        if best == values[0]:
            return replace(self, first=self.first / self.ratio, count=self.count + 1)
        if best == values[-1]:
            return replace(self, count=self.count + 1)
        return self


Grid: TypeAlias = dict[str, Ladder | tuple[object, ...]]
"""The values to try for each option."""


def settings(grid: Grid) -> list[Setting]:
    """Every combination of the grid's values."""
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


@dataclass(frozen=True)
class Method:
    """A row of a result table. ``fixed`` and one point of ``grid`` make a setting."""

    optimizer: str
    """A name in ``training.OPTIMIZERS``."""
    grid: Grid = field(default_factory=dict)
    fixed: Setting = field(default_factory=dict)
    like: str | None = None
    """A method like another is not tuned. It takes that one's best setting, changed by its own ``fixed``."""


@dataclass(frozen=True)
class Context:
    """What a problem is built from."""

    seeds: Sequence[int]
    setting: Setting
    """A value that differs between the problems of a stack is an array."""
    tuning: bool
    """Whether to use the data that are set aside for tuning."""
    quick: bool
    backend: Backend
    data: Path | None


class Problem(Protocol):
    """A stack of problems, one for each seed. A seed fixes the start and the order of the minibatches.

    The parameters x have a row for each problem.
    """

    first: int
    """How many parameters the first player has."""
    solution_norm: float
    """Where the solution is known to lie far out, so that going there is not taken for divergence. Otherwise 0."""

    def start(self) -> Array:
        """The first x."""

    def minibatch(self) -> dict[str, Any]:
        """The keyword arguments of the next ``Optimizer.step``."""

    def score(self, x: Array) -> Array:
        """On validation data, to choose a checkpoint. Lower is better."""

    def track(self, x: Array, average: Array, recent: Sequence[Array]) -> Figures:
        """Further figures for the curves. It is called just after ``score(average)``."""

    def test(self, x: Array) -> Figures:
        """``score`` on test data, and whatever else is reported of the chosen parameters."""


class Budget(NamedTuple):
    """A run ends when it has used either of these."""

    seconds: float = math.inf
    steps: float = math.inf

    def part(self, share: float) -> "Budget":
        return Budget(share * self.seconds, share * self.steps)


def _no_files(data: Path | None) -> list[Path]:
    return []


@dataclass(frozen=True)
class Task:
    """One comparison of methods, which makes one table."""

    title: str
    figure: str
    """What the score measures."""
    problem: Callable[[Context], Problem]
    methods: dict[str, Method]
    budget: Budget
    gpu_budget: Budget | None = None
    """For a whole stack of runs on a GPU, if it differs."""
    checkpoints: int = 8
    tuning_seeds: int = 2
    tuning_share: float = 1.0
    """Of the budget, for a run that only tunes."""
    tunes_by_axis: bool = False
    """Whether to search one option at a time, and not the whole grid."""
    needs: Callable[[Path | None], list[Path]] = _no_files
    """Finds or fetches the data files. It raises ValueError if it cannot."""
