"""What the midpoint optimiser and the baselines share: the interface, and the books that a step keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl.backend import Backend, resolve
from refimpl.optim import averages, options, saved_state
from refimpl.optim.averages import AverageOption
from refimpl.optim.evaluator import Evaluator, Field, Outputs, Product
from refimpl.optim.saved_state import Options, State

DenseMatrix: TypeAlias = ArrayLike | Callable[[Array], ArrayLike]
"""A matrix for each problem, or a function of x that gives it."""


class SharedOptions(TypedDict, total=False):
    """The options of every optimiser. See ``Optimizer``."""

    average: AverageOption
    backend: str | Backend | None


class Model(TypedDict, total=False):
    """What a step may be told about the game, besides its field and ``jvp``. See ``Midpoint``."""

    curvature: Product | None
    cross: DenseMatrix | None
    factor: DenseMatrix | None
    outputs: Outputs | None


_MODEL_NAMES = tuple(Model.__annotations__)


@dataclass(frozen=True)
class Report:
    """What a step did. For a stack of problems, ``eta`` and ``residual`` have one entry each."""

    eta: float | np.ndarray
    """The step size taken."""
    field_calls: int
    operator_calls: int = 0
    """Jacobian products."""
    residual: float | np.ndarray = 0.0
    """Of the inner solve, relative to its right-hand side. It includes the rounding of the field and the products."""
    truncated: bool = False
    """Whether the inner solve was cut short, as asked for, before it met its tolerance."""
    rejections: int = 0
    """How many longer steps were tried first."""


class Advance(NamedTuple):
    """The outcome of a step, in rows."""

    x_next: Array
    point: Array
    """What goes into the average."""
    report: Report | None = None
    """None for a step that was taken as asked, with no solve."""


class Optimizer(ABC):
    """``x = optimizer.step(x, field)``, for a flat parameter vector, or a stack (k, n) of separate problems.

    Parameters
    ----------
    eta : float or array_like
        The step size, or one for each problem. It may be set anew between steps. Zero gives a step of length zero.
    average : {"auto", "step", "restarted", "uniform", "recent"}, float or None
        How ``.average`` weights the points: by step size; the same, but afresh whenever the speed has halved;
        equally; like the eighth power of time; with a number as the decay of an exponential mean; or not at all.
        "auto" is "step", or "restarted" for ``Midpoint(restart=True)``.
    backend : str or Backend, optional
        The default is that of x.

    Attributes
    ----------
    last : Report or None
        What the latest step did.
    """

    _automatic_average = "step"

    def __init__(
        self, eta: ArrayLike, *, average: AverageOption = "auto", backend: str | Backend | None = None
    ) -> None:
        self._eta = options.step_sizes(eta)
        self._average = averages.choose(average, self._automatic_average)
        self._backend = None if backend is None else resolve(backend)
        self._state: State = {"steps": np.array(0)}
        self.last: Report | None = None

    # What a method of its own provides.

    @abstractmethod
    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        """Step from ``calls.x``. ``state`` is a draft, which counts this step, and is kept only if all goes well."""

    def _options(self) -> Options:
        """Those of its options that affect a step."""
        return {}

    def _entries(self) -> tuple[str, ...]:
        """What every step leaves in the state."""
        return ()

    # What all methods share.

    @property
    def eta(self) -> float | np.ndarray:
        """The step size. Assign to it to follow a schedule."""
        return self._eta.copy() if self._eta.ndim else float(self._eta)

    @eta.setter
    def eta(self, eta: ArrayLike) -> None:
        self._eta = options.step_sizes(eta)

    @property
    def steps(self) -> int:
        """The number of steps taken."""
        return int(self._state["steps"])

    @property
    def options(self) -> Options:
        """The options that a saved state records."""
        return self._options() | {"average": None if self._average is None else self._average.option}

    @property
    def average(self) -> Array | None:
        """The weighted mean of the midpoints, or of a baseline's iterates. None before the first step."""
        if "average" not in self._state:
            return None
        dtype = np.dtype(f"f{int(self._state['bytes'])}")
        return self._state["average"].astype(dtype).reshape(self._state["shape"].tolist())

    def step(self, x: ArrayLike, field: Field, jvp: Product | None = None, **model: Unpack[Model]) -> Array:
        """Take one step. If it raises, the optimiser is as it was before.

        Parameters
        ----------
        x : array_like, shape (n,) or (k, n)
            Both players' parameters. It is not changed.
        field : callable
            ``field(x)`` is each player's gradient of its own loss. Within a step it must be one fixed function.
        jvp, curvature, cross, factor, outputs : optional
            See ``Midpoint``. The baselines ignore them.

        Returns
        -------
        array
            The next parameters, in the shape and the precision of x.

        Raises
        ------
        NonFiniteError
            If the field, a product or the next x holds NaN or inf.
        ConvergenceError
            If no step can be trusted, or the field is random within the step.
        """
        for name in model:
            if name not in _MODEL_NAMES:
                raise TypeError(f"step() has no argument {name!r}. It takes x, field, jvp, {', '.join(_MODEL_NAMES)}.")
        x = inputs.real_array(x, "x")
        self._require_shape(x.shape)
        backend = self._backend or resolve(None, x)
        calls = Evaluator(field, backend.asarray(x), backend)
        eta = np.full(len(calls.x), self._eta)

        state = dict(self._state)
        state["steps"] = np.array(self.steps + 1)
        state["shape"] = np.array(x.shape)
        state["bytes"] = np.array(x.itemsize)
        # A trial step may overflow. What is kept is checked.
        with np.errstate(all="ignore"):
            x_next, point, report = self._advance(calls, eta, state, jvp, model)
            calls.require_finite(x_next, "The next x")
            report = report or Report(eta, calls.field_calls)
            if self._average is not None:
                self._average.add(point, np.asarray(report.eta), calls, state)
        if x.ndim == 1:
            report = replace(report, eta=np.asarray(report.eta).item(), residual=np.asarray(report.residual).item())
        self._state = state
        self.last = report
        return x_next.reshape(x.shape)

    def _require_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) not in (1, 2) or 0 in shape:
            raise ValueError(f"x has shape {shape}, but must have shape (n,) or (k, n), and not be empty.")
        earlier = tuple(self._state["shape"].tolist()) if "shape" in self._state else shape
        if shape != earlier:
            raise ValueError(f"x has shape {shape}, but this optimiser has been stepping an x of shape {earlier}.")
        options.require_one_for_each_problem(self._eta, "eta", shape)

    def state(self) -> dict[str, np.ndarray]:
        """Its options and all that it has learned, as NumPy arrays: ``np.savez(path, **optimizer.state())``."""
        return saved_state.pack(type(self).__name__, self._eta, self.options, self._state)

    def restore(self, state: Mapping[str, ArrayLike]) -> None:
        """Resume exactly where ``state()`` was called, with the step size of that moment.

        Parameters
        ----------
        state : mapping
            What ``state()`` gave, or ``np.load`` of it.

        Raises
        ------
        ValueError
            If it was saved by another kind of optimiser or with other options, or is not complete.

        Examples
        --------
        >>> from refimpl import Midpoint
        >>> first, second = Midpoint(0.5), Midpoint(0.5)
        >>> x = first.step([1.0], lambda x: x)
        >>> second.restore(first.state())
        >>> second.steps, second.average.round(6)
        (1, array([0.8]))
        """
        saved = saved_state.unpack(state, type(self).__name__, self.options)
        eta = options.step_sizes(saved.eta)
        learned = saved.learned
        if learned["steps"]:
            entries = ["steps", "shape", "bytes", *self._entries()]
            if self._average is not None:
                entries += self._average.entries
                if saved.format == 1:
                    learned |= self._average.from_format_1(learned, eta)
            # Format 1 records no options, but most of them show in which entries there are.
            saved_state.require_entries(learned, entries)
            saved_state.require_no_other_entries(learned, entries)
        self._eta = eta
        self._state = learned
        self.last = None
