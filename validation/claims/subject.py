"""What the checks look at, and what they say of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import refimpl
from refimpl import Game
from refimpl._core.arrays import to_host
from refimpl.baselines import DescentAscent

J = np.array([[0.0, 1], [-1, 0]])


class Verdict(NamedTuple):
    id: str
    claim: str
    expected: str
    measured: str
    holds: bool


@dataclass(frozen=True)
class Subject:
    """The library on one backend. The tests put broken methods in its place."""

    backend: str

    def cayley(self, G: np.ndarray, eta: float) -> np.ndarray:
        return np.asarray(to_host(refimpl.cayley(G, eta, backend=self.backend)))

    def stepper(self, game: Game, eta: float, **options: Any) -> Any:
        return refimpl.Stepper(game, eta, backend=self.backend, **options)

    def orbit(self, game: Game, x: Any, eta: float, steps: int, **options: Any) -> np.ndarray:
        """The start and each state after it."""
        stepper, states = self.stepper(game, eta, **options), [np.asarray(x, float)]
        for _ in range(steps):
            states.append(to_host(stepper(states[-1]).x))
        return np.array(states)

    def descent(self, game: Game, x: Any, eta: float, steps: int) -> np.ndarray:
        optimizer, states = DescentAscent(eta, average=None, backend=self.backend), [np.asarray(x, float)]
        for _ in range(steps):
            states.append(to_host(optimizer.step(states[-1], game.field)))
        return np.array(states)
