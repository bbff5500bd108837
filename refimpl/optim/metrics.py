"""The metric M of the step Δ = −η(M + hJ)⁻¹F. Its inverse is a learning rate for each parameter.

The step sees only S = M^(-1/2), which is a ``Scaling``. A new metric is a ``Metric`` that returns one.
"""

from abc import ABC, abstractmethod
from typing import Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core.arrays import Array
from refimpl.optim import options
from refimpl.optim.evaluator import Evaluator
from refimpl.optim.formulas import blend_square, exponential_share
from refimpl.optim.saved_state import Options, State


class Scaling(Protocol):
    """A symmetric positive definite matrix S for each problem. Neither method writes into its argument."""

    def apply(self, rows: Array) -> Array:
        """S times each row."""

    def undo(self, rows: Array) -> Array:
        """S⁻¹ times each row."""


class DiagonalScaling:
    """``diagonal`` has shape (k, n) or (1, n). None stands for the identity, which costs nothing."""

    def __init__(self, diagonal: Array | None) -> None:
        self.diagonal = diagonal

    def apply(self, rows: Array) -> Array:
        return rows if self.diagonal is None else self.diagonal * rows

    def undo(self, rows: Array) -> Array:
        return rows if self.diagonal is None else rows / self.diagonal


class Metric(ABC):
    """What it learns goes into the optimiser's state, so that saving it and undoing a step need no more code."""

    entries: tuple[str, ...] = ()
    """What it keeps in the state."""
    squares_the_field = False

    @property
    @abstractmethod
    def options(self) -> Options:
        """What a saved state must agree on."""

    @abstractmethod
    def scaling(self, F: Array, calls: Evaluator, state: State) -> Scaling:
        """S for the step that starts where the field is F."""


class Euclidean(Metric):
    """M = I."""

    @property
    def options(self) -> Options:
        return {"metric": None}

    def scaling(self, F: Array, calls: Evaluator, state: State) -> Scaling:
        return DiagonalScaling(None)


class FixedDiagonal(Metric):
    """M is the diagonal given, for all problems or for each."""

    def __init__(self, diagonal: ArrayLike) -> None:
        self.diagonal = options.positive(diagonal, "metric")
        # S in the memory and the precision of the latest step, so that a GPU is not sent it every time.
        self._placed: dict[tuple[str, np.dtype], Array] = {}

    @property
    def options(self) -> Options:
        return {"metric": self.diagonal}

    def scaling(self, F: Array, calls: Evaluator, state: State) -> Scaling:
        if self.diagonal.shape not in (F.shape[1:], calls.shape):
            raise ValueError(f"metric has shape {self.diagonal.shape}, but x has shape {calls.shape}.")
        place = (calls.backend.xp.__name__, F.dtype)
        if place not in self._placed:
            S = (self.diagonal**-0.5).astype(F.dtype).reshape(-1, F.shape[1])
            self._placed = {place: calls.backend.asarray(S)}
        return DiagonalScaling(self._placed[place])


def _adam_scaling(mean_square: Array, eps: Array, one: Array) -> Array:
    return one / np.sqrt(np.sqrt(mean_square) + eps)


class AdamMetric(Metric):
    """M = √v + ε, where v is the exponential mean of F² with its bias removed.

    References
    ----------
    Kingma and Ba, "Adam: a method for stochastic optimization", ICLR 2015.
    """

    EPS = 1e-8
    """The ε of that paper."""
    entries = ("square",)
    squares_the_field = True

    def __init__(self, decay: np.ndarray) -> None:
        self.decay = decay

    @property
    def options(self) -> Options:
        return {"metric": "adam"}

    def scaling(self, F: Array, calls: Evaluator, state: State) -> Scaling:
        options.require_one_for_each_problem(self.decay, "decay", calls.shape)
        backend = calls.backend
        before = backend.asarray(state["square"]) if "square" in state else backend.xp.zeros_like(F)
        share = exponential_share(self.decay, int(state["steps"]))
        state["square"] = backend.fuse(blend_square)(before, F, calls.column(share))
        number = calls.dtype.type
        return DiagonalScaling(backend.fuse(_adam_scaling)(state["square"], number(self.EPS), number(1)))


MetricOption: TypeAlias = Literal["adam"] | ArrayLike | Metric | None


def choose(option: MetricOption, decay: np.ndarray) -> Metric:
    """The metric that ``metric=`` asks for."""
    if option is None:
        return Euclidean()
    if isinstance(option, Metric):
        return option
    if not isinstance(option, str):
        return FixedDiagonal(option)
    if option != "adam":
        raise ValueError(f"metric must be 'adam', an array or None, not {option!r}.")
    return AdamMetric(decay)
