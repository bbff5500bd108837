"""What every judge works with: a source of random choices, and the ways to give a verdict."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from refimpl import ConvergenceError
from refimpl._core.arrays import Array, norm, to_host

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Draw:
    """The random choices of one case, which its seed alone fixes, and the backend to run it on."""

    rng: np.random.Generator
    backend: str
    descriptions: list[str] = field(default_factory=list)

    def describe(self, case: str) -> None:
        """Say what was drawn, for the report of a failure."""
        self.descriptions.append(f"The case: {case}.")

    def pick(self, *choices: Choice) -> Choice:
        """One of the choices, each as likely as the others."""
        return choices[self.rng.integers(len(choices))]

    def pick_weighted(self, weights: Mapping[Choice, float]) -> Choice:
        """One of the keys, with a probability in proportion to its weight."""
        shares = np.array(list(weights.values()), float)
        return list(weights)[self.rng.choice(len(shares), p=shares / shares.sum())]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def magnitude(self, lowest_power: float, highest_power: float) -> float:
        """10 to a power that is uniform between the two."""
        return 10 ** self.rng.uniform(lowest_power, highest_power)


class WrongAnswer(Exception):
    """A call broke a promise. The message says which."""


class FairRefusal(Exception):
    """A call raised ``ConvergenceError`` on a case that it need not solve."""


def require(holds: bool | np.bool_, promise: str) -> None:
    """Give the verdict "wrong" unless the promise holds."""
    if not holds:
        raise WrongAnswer(promise)


def require_at_most(value: float, limit: float, what: str) -> None:
    """Give the verdict "wrong" if the value is above the limit, or if either is NaN."""
    require(value <= limit, f"{what} is {value:.3g}, above {limit:.3g}.")


@contextmanager
def may_refuse(allowed: bool) -> Iterator[None]:
    """Accept a ``ConvergenceError`` from the block if ``allowed``. Anywhere else it counts as a failure."""
    try:
        yield
    except ConvergenceError as error:
        if allowed:
            raise FairRefusal(str(error)) from error
        raise


def distance(computed: Array, exact: Array) -> float:
    """The 2-norm of the error of an answer from any backend, in float64."""
    return norm(to_host(computed).astype(float) - exact)
