"""Running a candidate on the corpus."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from refimpl._core import inputs
from refimpl.testing.corpus import Case, corpus
from refimpl.testing.outcome import Fault, Outcome, interpret
from refimpl.testing.precision import Precision, precision_of
from refimpl.testing.report import Report


@dataclass(frozen=True)
class Scope:
    """What the candidate's author declares. Cases outside it are not run.

    Attributes
    ----------
    rtol : the tolerance of an iterative solver.
    eta_range : the least and the largest step size, measured as η‖G‖₂.
    sizes : the least and the most unknowns.
    """

    rtol: float | None = None
    eta_range: tuple[float, float] = (0, math.inf)
    sizes: tuple[float, float] = (1, math.inf)

    def select(self, cases: Sequence[Case]) -> list[Case]:
        (low, high), (least, most) = self.eta_range, self.sizes
        return [case for case in cases if low <= case.stiffness <= high and least <= case.n <= most]

    def report(self, kind: str, precision: Precision, answers: Iterator[tuple[Case, Any, Any, Any]]) -> Report:
        rtol = 0.0 if self.rtol is None else inputs.tolerance(self.rtol, np.dtype(float))
        if rtol > 5e-3:
            raise ValueError(
                f"With rtol = {rtol:g}, a wrong formula would pass. The most that can be declared is 0.005."
            )
        outcomes = [Outcome(case, precision, rtol, *answer) for case, *answer in answers]
        if not any(outcome.judged and outcome.case.stiffness for outcome in outcomes):
            raise ValueError(f"No case that counts in {precision.name} lies within eta_range and sizes.")
        return Report.of(kind, outcomes)


def check(kind: str, fn: Callable[..., Any], *, dtype: Any = float, seed: int = 0, **scope: Any) -> Report:
    """Check ``fn`` on the cases of one kind. ``scope`` holds the fields of :class:`Scope`."""
    if not callable(fn):
        raise TypeError(f"The candidate must be callable, but is a {type(fn).__name__}.")
    precision, declared = precision_of(dtype), Scope(**scope)
    cases = declared.select(corpus(kind, precision, inputs.count(seed, "seed", 0)))
    return declared.report(kind, precision, _answers(kind, fn, cases))


def _answers(kind: str, fn: Callable[..., Any], cases: Sequence[Case]) -> Iterator[tuple[Case, Any, Any, Any]]:
    """For each case: the outputs, the fault if there was one, and the names of the inputs it changed."""
    stepper: Any = None
    fault: Fault | None
    outputs: dict[str, np.ndarray]
    for case in cases:
        given = {name: value if name == "eta" else value.copy() for name, value in case.inputs.items()}
        # A warning filter that raises must not turn a stiff case into a failure.
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            try:
                if kind == "trajectory":
                    stepper = stepper if case.step and stepper is not None else fn(given["eta"])
                    returned = stepper(*list(given.values())[:-1])
                else:
                    returned = fn(*given.values())
            except (Exception, SystemExit) as error:
                first_line = str(error).strip().partition("\n")[0][:200]
                outputs, fault = {}, Fault("raised", f"raised {type(error).__name__}({first_line!r})")
            else:
                outputs, fault = interpret(case, returned)
        yield case, outputs, fault, tuple(name for name in given if not np.array_equal(given[name], case.inputs[name]))
