"""What the checks look at, and what they say of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

import refimpl
from refimpl import Game
from refimpl._core.arrays import Array, to_host
from refimpl.baselines import DescentAscent
from refimpl.linear.result import Step

J = np.array([[0.0, 1], [-1, 0]])
"""The simplest game, min over u and max over v of uv. The game ωJ has the frequency ω."""


class Verdict(NamedTuple):
    """The outcome of one check, as a row of the report."""

    id: str
    claim: str
    expected: str
    measured: str
    holds: bool
    partly: bool = False
    """Whether a claim that does not hold everywhere does so in most cases."""

    @property
    def word(self) -> str:
        if self.holds:
            return "holds"
        return "partly" if self.partly else "FAILS"


class SolverOptions(TypedDict, total=False):
    """The options of ``refimpl.Stepper`` that the checks use."""

    solver: Literal["fixed_point", "minres"]
    rtol: float
    max_calls: int


@dataclass(frozen=True)
class Subject:
    """The library on one backend.

    The checks reach the library only through this class. So the tests can put a broken method in its place, and see
    that each check then fails.
    """

    backend: str

    def cayley(self, G: Array, eta: float) -> Array:
        return np.asarray(to_host(refimpl.cayley(G, eta, backend=self.backend)))

    def stepper(self, game: Game, eta: float, **options: Unpack[SolverOptions]) -> Callable[[Array], Step]:
        return refimpl.Stepper(game, eta, backend=self.backend, **options)

    def orbit(self, game: Game, x: ArrayLike, eta: float, steps: int, **options: Unpack[SolverOptions]) -> Array:
        """The rows x₀, x₁, … of so many midpoint steps."""
        stepper = self.stepper(game, eta, **options)
        return _iterate(lambda state: stepper(state).x, x, steps)

    def descent(self, game: Game, x: ArrayLike, eta: float, steps: int) -> Array:
        """The rows x₀, x₁, … of so many steps of descent-ascent, x⁺ = x − ηF(x)."""
        optimizer = DescentAscent(eta, average=None, backend=self.backend)
        return _iterate(lambda state: optimizer.step(state, game.field), x, steps)


def _iterate(step: Callable[[Array], Array], x: ArrayLike, steps: int) -> Array:
    states = [np.asarray(x, float)]
    for _ in range(steps):
        states.append(to_host(step(states[-1])))
    return np.array(states)
