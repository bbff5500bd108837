"""The players' effect on each other, which turns a step of descent into a midpoint step.

J is the two cross blocks of the Jacobian. With B = M⁻¹J and d = M⁻¹F, the step is Δ = −η(I + hB)⁻¹d, so it goes along
the field that is expected at the midpoint. Each class here estimates that direction without a linear solve.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from refimpl._core.arrays import Array, to_host
from refimpl.optim.evaluator import Evaluator, Product
from refimpl.optim.formulas import blend
from refimpl.optim.networks.metric import Direction, LayerMetric
from refimpl.optim.saved_state import State

CouplingOption: TypeAlias = Literal["product", "secant"] | None

SECANT_MOMENTUM = 0.5
"""The secant magnifies the noise of minibatches, and this much momentum takes it out again."""


class Response:
    """How the players answer each other's move along d. Nothing is computed until it is asked for.

    Parameters
    ----------
    jvp : callable or None
        The product with the cross blocks. Without it, the product is a difference of fields.
    first : int
        The number of the first player's parameters.
    reach : ndarray
        How far along d such a difference goes.
    """

    def __init__(
        self, F: Array, metric: LayerMetric, calls: Evaluator, jvp: Product | None, first: int, reach: np.ndarray
    ) -> None:
        self.d = metric.descent.vector
        self.products = 0
        self._F = F
        self._metric = metric
        self._calls = calls
        self._jvp = jvp
        self._first = first
        self._reach = reach

    @cached_property
    def Bd(self) -> Direction:
        calls = self._calls
        if self._jvp is None:
            Jd = self._by_differences()
        else:
            Jd = calls.rows(self._jvp(calls.point(calls.x), self.d.reshape(calls.shape)), "jvp(x, v)")
        self.products += 1
        calls.require_finite(Jd, "The product with the cross blocks")
        return self._metric.solve(Jd)

    @cached_property
    def frequency(self) -> np.ndarray:
        """ω = ‖Bd‖/‖d‖ in the metric: how fast the players turn about each other. It is zero where d is."""
        of_d = to_host(self._metric.descent.squared_length).astype(float)
        of_Bd = to_host(self.Bd.squared_length)
        return np.sqrt(np.where(of_d > 0, of_Bd / of_d, 0))

    def _by_differences(self) -> Array:
        """Each player moves alone, and the other's gradient changes.

        The move is as long as half a step, since over a tiny one the kinks of a rectifier would swamp the difference.
        """
        calls = self._calls
        reach = calls.column(self._reach)
        first = slice(self._first)
        second = slice(self._first, None)
        # The field may return the same buffer at its next call.
        Jd = self._F.copy()
        for mover, other in ((first, second), (second, first)):
            x = calls.x.copy()
            x[:, mover] -= reach * self.d[:, mover]
            Jd[:, other] -= calls.trial_field(x)[:, other]
        return Jd / reach


class Coupling(ABC):
    entries: tuple[str, ...] = ()
    """What it keeps in the state."""
    takes_a_product = False
    """Whether it does in every step."""

    @abstractmethod
    def direction(self, response: Response, h: np.ndarray, calls: Evaluator, state: State) -> Array:
        """Its estimate of (I + hB)⁻¹d."""


def _in_one_plane(d: Array, Bd: Array, h: Array, shrink: Array) -> Array:
    return shrink * (d - h * Bd)


class OneProduct(Coupling):
    """In one invariant plane of a zero-sum game B² = −ω², and so (I + hB)⁻¹d = (d − hBd)/(1 + h²ω²) exactly.

    The product is on the minibatch that d came from, so each player also answers the noise in the other's move. That
    steadies the discriminator much as a penalty on its gradient does.
    """

    takes_a_product = True

    def direction(self, response: Response, h: np.ndarray, calls: Evaluator, state: State) -> Array:
        shrink = 1 / (1 + (h * response.frequency) ** 2)
        formula = calls.backend.fuse(_in_one_plane)
        return formula(response.d, response.Bd.vector, calls.column(h), calls.column(shrink))


class Uncoupled(Coupling):
    """J = 0, with momentum: the direction is a running mean of d. This is Adam in our metric."""

    entries = ("mean",)

    def __init__(self, momentum: np.ndarray) -> None:
        self.momentum = momentum

    def direction(self, response: Response, h: np.ndarray, calls: Evaluator, state: State) -> Array:
        backend = calls.backend
        before = backend.asarray(state.get("mean", response.d))
        state["mean"] = backend.fuse(blend)(before, response.d, calls.column(1 - self.momentum))
        return state["mean"]


def _half_a_step_on(now: Array, before: Array, half: Array) -> Array:
    return now + half * (now - before)


class Secant(Uncoupled):
    """The last step changed d by about −ηBd. So d − hBd is near d + (d − d_before)/2, which costs no product."""

    def direction(self, response: Response, h: np.ndarray, calls: Evaluator, state: State) -> Array:
        before = calls.backend.asarray(state.get("mean", response.d))
        now = super().direction(response, h, calls, state)
        return calls.backend.fuse(_half_a_step_on)(now, before, now.dtype.type(0.5))


def choose(option: CouplingOption, momentum: np.ndarray) -> Coupling:
    """The coupling that ``coupling=`` asks for."""
    if option is None:
        return Uncoupled(momentum)
    if option == "secant":
        return Secant(momentum)
    if option != "product":
        raise ValueError(f"coupling must be 'product', 'secant' or None, not {option!r}.")
    if momentum.any():
        raise ValueError("The product is about the latest minibatch, so it takes no momentum. Use coupling='secant'.")
    return OneProduct()
