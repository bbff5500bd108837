"""What the midpoint optimiser and the baselines share: checks, averaging, reports and saved state."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array, to_host
from refimpl._core.errors import NonFiniteError
from refimpl.backend import Backend, resolve

Field: TypeAlias = Callable[[Array], Array]
"""``field(x)``: each player's gradient of its own loss, in the shape of x."""

Product: TypeAlias = Callable[[Array, Array], Array]
"""``product(x, v)``: a matrix that belongs to the point x, times v."""

State: TypeAlias = dict[str, Array]

STATE_FORMAT = 1
AVERAGES = ("uniform", "step", "recent")
_RECENT_POWER = 8


@dataclass(frozen=True)
class Report:
    """What a step did. For a stack of problems, ``eta`` and ``residual`` have one entry each."""

    eta: Any
    """The step size taken."""
    field_calls: int
    operator_calls: int = 0
    """Jacobian products."""
    residual: Any = 0.0
    """Of the inner solve, relative to its right-hand side."""
    truncated: bool = False
    """Whether the inner solve was cut short, as asked for, before it met its tolerance."""
    rejections: int = 0


class Evaluator:
    """Calls the user's functions on rows of shape (k, n), and checks what they return."""

    def __init__(self, field: Field, x: Array, backend: Backend) -> None:
        self.function, self.backend, self.shape, self.dtype = field, backend, x.shape, x.dtype
        self.field_calls = 0
        self.rows = x.reshape(-1, x.shape[-1])
        self._start, self._last = x, (self.rows, x)

    def point(self, rows: Array) -> Array:
        """Rows in the user's shape. The same rows give the same object, so that a model can reuse its work."""
        if rows is self.rows:
            return self._start
        if rows is not self._last[0]:
            self._last = (rows, rows.reshape(self.shape))
        return self._last[1]

    def returned(self, value: Any, name: str) -> Array:
        array = self.backend.asarray(inputs.real_array(value, name))
        if array.shape != self.shape:
            raise ValueError(f"{name} has shape {array.shape}, but x has shape {self.shape}.")
        return self.backend.xp.ascontiguousarray(array, self.dtype).reshape(self.rows.shape)

    def trial(self, rows: Array) -> Array:
        """The field at a point where it may overflow."""
        self.field_calls += 1
        return self.returned(self.function(self.point(rows)), "field(x)")

    def field(self, rows: Array) -> Array:
        return self.finite(self.trial(rows), "The field")

    def finite(self, rows: Array, name: str) -> Array:
        # A sum of squares is the quickest look at every entry, but may overflow by itself.
        if not np.isfinite(to_host(self.backend.inner_products(rows[None], rows))).all():
            require_finite(to_host(self.backend.xp.isfinite(rows).all(axis=1)), name)
        return rows

    def column(self, values: Any) -> Any:
        return self.backend.column(values, self.dtype)


def require_finite(finite: np.ndarray, name: str) -> None:
    if not finite.all():
        raise NonFiniteError(
            f"{name} is not finite: it contains NaN or inf. The optimiser is as it was before this step.",
            np.flatnonzero(~finite).tolist(),
        )


def blend(old: Array, new: Array, weight: Array) -> Array:
    return old + weight * (new - old)


def blend_square(old: Array, new: Array, weight: Array) -> Array:
    return old + weight * (new * new - old)


def moved(x: Array, direction: Array, length: Array) -> Array:
    return x - length * direction


class Optimizer:
    """``x = optimizer.step(x, field)``, for a flat parameter vector, or a stack (k, n) of separate problems.

    Parameters
    ----------
    eta : the step size, or one for each problem. It may be set anew between steps.
    average : how ``.average`` weights the points: "uniform"; "step", by step size; "recent", like the
        eighth power of time; a number, the decay of an exponential average; or None.
    """

    def __init__(
        self, eta: Any, *, average: str | float | None = "uniform", backend: str | Backend | None = None
    ) -> None:
        if average not in (*AVERAGES, None) and (isinstance(average, str) or not 0 <= average < 1):
            raise ValueError(f"average must be one of {AVERAGES}, a decay below 1 or None, not {average!r}.")
        self.eta, self._weighting = eta, average
        self._backend = None if backend is None else resolve(backend)
        self._state: State = {"steps": np.array(0)}
        self.last: Report | None = None

    @property
    def eta(self) -> Any:
        return self._eta if self._eta.ndim else float(self._eta)

    @eta.setter
    def eta(self, eta: Any) -> None:
        self._eta = inputs.step_sizes(eta)

    @property
    def steps(self) -> int:
        return int(self._state["steps"])

    @property
    def average(self) -> Array:
        """The weighted mean of the midpoints, or of a baseline's iterates. None before the first step."""
        if "average" not in self._state:
            return None
        dtype = f"f{int(self._state['bytes'])}"
        return self._state["average"].astype(dtype).reshape(self._state["shape"].tolist())

    def step(self, x: Any, field: Field, jvp: Product | None = None, **model: Any) -> Array:
        """The next parameters. Methods that use no Jacobian ignore ``jvp`` and ``model``."""
        x = inputs.real_array(x, "x")
        backend = self._backend or resolve(None, x)
        x, state = backend.asarray(x), dict(self._state)
        if x.ndim not in (1, 2) or not x.size or x.shape != tuple(state.get("shape", x.shape)):
            wanted = tuple(state["shape"].tolist()) if "shape" in state else "(n,) or (k, n)"
            raise ValueError(f"x has shape {x.shape}, but this optimiser needs shape {wanted}.")
        if self._eta.shape not in ((), x.shape[:-1]):
            raise ValueError(f"eta has shape {self._eta.shape}, but x holds problems of shape {x.shape[:-1]}.")
        calls = Evaluator(field, x, backend)
        state |= {"steps": state["steps"] + 1, "shape": np.array(x.shape), "bytes": np.array(x.itemsize)}
        eta = np.full(len(calls.rows), self._eta)
        with np.errstate(all="ignore"):
            following, point, details = self._advance(calls.rows, calls, eta, state, jvp=jvp, **model)
            calls.finite(following, "The next x")
            details = {"eta": eta} | details
            if self._weighting is not None:
                self._accumulate(point, details["eta"], state, backend)
        if x.ndim == 1:
            details = {k: v.item() if isinstance(v, np.ndarray) else v for k, v in details.items()}
        self._state, self.last = state, Report(field_calls=calls.field_calls, **details)
        return following.reshape(x.shape)

    def _advance(
        self, x: Array, calls: Evaluator, eta: np.ndarray, state: State, *_: Any, **model: Any
    ) -> tuple[Array, Array, dict[str, Any]]:
        """The next rows, the rows to average and fields of the report. Entries of ``state`` are replaced."""
        raise NotImplementedError

    def _accumulate(self, point: Array, eta: np.ndarray, state: State, backend: Backend) -> None:
        t, weighting = int(state["steps"]), self._weighting
        if weighting == "step":
            state["time"] = state.get("time", 0) + eta
            share = eta / state["time"]
        elif isinstance(weighting, float | int):
            share = (1 - weighting) / (1 - weighting**t)
        else:
            power = _RECENT_POWER if weighting == "recent" else 0
            share = (power + 1) / (t + power)
        if "average" in state:
            old = backend.asarray(state["average"])
            state["average"] = backend.fuse(blend)(old, point, backend.column(share, FLOAT64))
        else:
            # In float32, a long mean would stop taking in new points.
            state["average"] = point.astype(FLOAT64)

    def state(self) -> dict[str, np.ndarray]:
        """All that the optimiser has learned, as NumPy arrays: ``np.savez(path, **optimizer.state())``."""
        header = {"format": STATE_FORMAT, "optimizer": type(self).__name__, "eta": self._eta}
        return {name: np.array(to_host(value)) for name, value in (header | self._state).items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Resume from ``state()``, in an optimiser that was made with the same options."""
        found = {name: np.array(value) for name, value in state.items()}
        kind, version = str(found.pop("optimizer", None)), found.pop("format", None)
        if (kind, version) != (type(self).__name__, STATE_FORMAT):
            raise ValueError(
                f"This is a state of {kind} in format {version}, "
                f"but {type(self).__name__} reads its own, in format {STATE_FORMAT}."
            )
        self.eta = found.pop("eta")
        self._state, self.last = found, None
