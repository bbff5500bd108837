"""Running means of an optimiser's points. Each kind says only what share the newest point gets."""

from abc import ABC, abstractmethod
from typing import Literal, TypeAlias

import numpy as np

from refimpl._core.arrays import FLOAT64, Array
from refimpl.optim import options
from refimpl.optim.evaluator import Evaluator
from refimpl.optim.formulas import blend, exponential_share
from refimpl.optim.saved_state import State

AverageOption: TypeAlias = Literal["auto", "step", "restarted", "uniform", "recent"] | float | np.floating | None


class Average(ABC):
    """The mean is ``state["average"]``, in float64: in float32 a long mean would stop taking in new points."""

    option: str | float
    """The value of ``average=`` that asks for this kind."""
    entries: tuple[str, ...] = ("average",)
    """What it keeps in the state."""

    @abstractmethod
    def share(self, point: Array, eta: np.ndarray, calls: Evaluator, state: State) -> np.ndarray:
        """The weight of this step's point, over the sum of all weights so far."""

    def add(self, point: Array, eta: np.ndarray, calls: Evaluator, state: State) -> None:
        backend = calls.backend
        share = self.share(point, eta, calls, state)
        if "average" not in state:
            state["average"] = point.astype(FLOAT64)
            return
        mean = backend.asarray(state["average"])
        state["average"] = backend.fuse(blend)(mean, point, backend.column(share, FLOAT64))

    def from_format_1(self, state: State, eta: np.ndarray) -> State:
        """The entries to add to a state of format 1, whose mean may have been of another kind."""
        return {}


class ByStepSize(Average):
    """Weights η. On an affine field, F(mean) = (x₀ − x_T)/Ση for these weights, however η changes."""

    option = "step"
    entries: tuple[str, ...] = ("average", "time")

    def share(self, point: Array, eta: np.ndarray, calls: Evaluator, state: State) -> np.ndarray:
        time = state.get("time", 0) + eta
        state["time"] = time
        # While every step has had length zero, the mean is the point itself.
        return np.where(time > 0, eta / time, 1)

    def from_format_1(self, state: State, eta: np.ndarray) -> State:
        # A uniform mean is the mean by step size of equal steps.
        return {"time": state.get("time", state["steps"] * eta)}


class Restarted(ByStepSize):
    """Weights η, starting afresh whenever the speed ‖point − x‖/η has halved since the last fresh start.

    While the iterates converge, the mean keeps up with them. Once the noise of minibatches stops their
    progress, the speed stops falling, and the mean goes on to average that noise out.
    """

    option = "restarted"
    entries = ("average", "time", "speed")

    def share(self, point: Array, eta: np.ndarray, calls: Evaluator, state: State) -> np.ndarray:
        speed = calls.backend.norms(point - calls.x)[0] / eta
        speed_at_start = state.get("speed", np.inf)
        afresh = (eta > 0) & (speed <= speed_at_start / 2)
        state["speed"] = np.where(afresh, speed, speed_at_start)
        state["time"] = np.where(afresh, 0, state.get("time", 0))
        return super().share(point, eta, calls, state)

    def from_format_1(self, state: State, eta: np.ndarray) -> State:
        return super().from_format_1(state, eta) | {"speed": np.array(np.inf)}


class Polynomial(Average):
    """Weights t(t + 1)…(t + power − 1) at step t, which grow like t^power."""

    def __init__(self, option: str, power: int) -> None:
        self.option = option
        self.power = power

    def share(self, point: Array, eta: np.ndarray, calls: Evaluator, state: State) -> np.ndarray:
        return np.asarray((self.power + 1) / (int(state["steps"]) + self.power))


class Exponential(Average):
    """Weights that fall by the factor ``decay`` with each step of age."""

    def __init__(self, decay: float) -> None:
        self.option = decay
        self.decay = decay

    def share(self, point: Array, eta: np.ndarray, calls: Evaluator, state: State) -> np.ndarray:
        return exponential_share(self.decay, int(state["steps"]))


_RECENT_POWER = 8
"""It gives the last quarter of a run 92% of the weight, at any length of run."""

_NAMED = {
    kind.option: kind
    for kind in (ByStepSize(), Restarted(), Polynomial("uniform", 0), Polynomial("recent", _RECENT_POWER))
}


def choose(option: AverageOption, automatic: str) -> Average | None:
    """The average that ``average=`` asks for. ``automatic`` names the kind that "auto" stands for."""
    if option is None:
        return None
    named = _NAMED | {"auto": _NAMED[automatic]}
    if isinstance(option, str) and option in named:
        return named[option]
    if isinstance(option, str | bool) or np.ndim(option):
        raise ValueError(f"average must be one of {tuple(named)}, a decay below 1 or None, not {option!r}.")
    return Exponential(float(options.decay(option, "average")))
