"""The terms in which an experiment is written: tasks, methods and their grids of settings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from refimpl._core.arrays import Array
from refimpl.backend import Backend

Setting = dict[str, Any]


@dataclass(frozen=True)
class Ladder:
    """Values in geometric progression. Tuning adds rungs while the best one is at an end."""

    first: float
    ratio: float
    count: int
    below: float = np.inf

    def __iter__(self) -> Iterator[float]:
        return (float(f"{self.first * self.ratio**i:.3g}") for i in range(self.count))

    def around(self, best: float) -> "Ladder":
        values = list(self)
        if best == values[0]:
            return replace(self, first=self.first / self.ratio, count=self.count + 1)
        if best == values[-1] and best * self.ratio < self.below:
            return replace(self, count=self.count + 1)
        return self


Grid = dict[str, Ladder | tuple[Any, ...]]


def settings(grid: Grid) -> list[Setting]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


@dataclass(frozen=True)
class Method:
    """``optimizer`` is a name in ``runs.OPTIMIZERS``. ``fixed`` and one point of ``grid`` make a setting.

    A method ``like`` another is not tuned: it takes that one's best setting, under its own ``fixed``.
    """

    optimizer: str
    grid: Grid = field(default_factory=dict)
    fixed: Setting = field(default_factory=dict)
    like: str | None = None


@dataclass(frozen=True)
class Context:
    """Where a run takes place. ``tuning`` selects data that the final runs do not use for their scores."""

    seeds: Sequence[int]
    setting: Setting
    """A value that differs between the problems of a stack is an array."""
    tuning: bool
    quick: bool
    backend: Backend
    data: Path | None


class Problem(Protocol):
    """A stack of problems, one for each seed. A seed fixes the start and the order of the minibatches."""

    first: int
    """How many parameters the first player has."""
    reach: float
    """The norm of the solution, where it is known to lie far out."""

    def start(self) -> Array: ...

    def minibatch(self) -> dict[str, Any]:
        """The next keyword arguments of ``Optimizer.step``."""

    def score(self, x: Array) -> np.ndarray:
        """On validation data, to choose a checkpoint. Lower is better."""

    def track(self, x: Array, average: Array, recent: Sequence[Array]) -> dict[str, np.ndarray]:
        """Further figures for the curves."""

    def test(self, x: Array) -> dict[str, Sequence[Any]]:
        """``score`` on test data, and whatever else is reported of the chosen parameters."""


@dataclass(frozen=True)
class Task:
    """One comparison. Each run lasts ``seconds`` of training, or ``steps`` steps."""

    title: str
    figure: str
    problem: Callable[[Context], Problem]
    methods: dict[str, Method]
    seconds: float = np.inf
    gpu_seconds: float | None = None
    steps: int | None = None
    checkpoints: int = 8
    tuning_seeds: int = 2
    needs: Callable[[Path | None], list[Path]] = lambda data: []
    """The data files, which it finds or fetches. It raises ValueError if it cannot."""


def epochs(seeds: Sequence[int], examples: int, size: int, backend: Backend) -> Iterator[Array]:
    """Indices (seeds, size) without end. Each example comes once in each pass."""
    generators = [np.random.default_rng([seed, 1]) for seed in seeds]
    while True:
        order = backend.asarray(np.stack([rng.permutation(examples) for rng in generators]))
        yield from (order[:, start : start + size] for start in range(0, examples - size + 1, size))


def draws(seeds: Sequence[int], stream: int, shape: tuple[int, ...], backend: Backend) -> Iterator[Array]:
    """Standard normal arrays (seeds, *shape) in float32 without end, made in blocks on the backend."""
    xp = backend.xp
    generators = [xp.random.default_rng(1000 * seed + stream) for seed in seeds]
    while True:
        yield from xp.stack([rng.standard_normal((128, *shape), dtype=np.float32) for rng in generators], axis=1)
