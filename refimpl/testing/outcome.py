"""What a candidate made of one case, and how far off that is."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refimpl._core.arrays import norm
from refimpl.testing.corpus import AT_REST, BENT, OFFSET, Case
from refimpl.testing.precision import Precision


@dataclass(frozen=True)
class Fault:
    """A failure that needs no comparing. ``mistake`` is its short name."""

    mistake: str
    text: str


@dataclass(frozen=True)
class Outcome:
    case: Case
    precision: Precision
    rtol: float
    outputs: dict[str, np.ndarray]
    """Empty after a fault. A gradient that the candidate does not give is left out."""
    fault: Fault | None = None
    mutated: tuple[str, ...] = ()

    @cached_property
    def errors(self) -> dict[str, float]:
        case = self.case
        return {name: norm(value - case.expected[name]) / case.scales[name] for name, value in self.outputs.items()}

    @cached_property
    def error(self) -> float:
        return math.inf if self.fault else math.hypot(*self.errors.values())

    @cached_property
    def allowed(self) -> float:
        """An iterative solver's tolerance is relative to a right-hand side that may hold (I − hG)x."""
        stiffness = self.case.stiffness
        return self.precision.allowed(self.case.n, stiffness) + 10 * self.rtol * (1 + stiffness / 2)

    @property
    def judged(self) -> bool:
        return self.case.stiffness <= self.precision.judged_up_to and self.rtol * self.case.stiffness <= 0.02

    @property
    def right(self) -> bool:
        return self.error <= self.allowed

    @property
    def missing(self) -> bool:
        return self.fault is not None and self.fault.mistake == "missing"

    @property
    def failed(self) -> bool:
        return self.missing or (self.judged and (not self.right or bool(self.mutated)))

    @cached_property
    def linear(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """G, c, x and η in float64. For a Cayley transform, x is the identity."""
        given = {name: np.asarray(value, float) for name, value in self.case.inputs.items()}
        if "A" in given:
            (p, q), A = given["A"].shape, given["A"]
            given["G"] = np.block([[np.zeros((p, p)), A], [-A.T, np.zeros((q, q))]])
            given["c"], given["x"] = np.concatenate([given["a"], -given["b"]]), np.concatenate([given["u"], given["v"]])
        n = self.case.n
        return given["G"], given.get("c", np.zeros(n)), given.get("x", np.eye(n)), float(given["eta"])

    @property
    def result(self) -> np.ndarray:
        return np.concatenate(list(self.outputs.values()))

    @property
    def drift(self) -> float | None:
        """How much the norm changed, in a case that should keep it."""
        if {OFFSET, AT_REST, BENT} & set(self.case.traits) or "cotangent" in self.case.inputs:
            return None
        if self.fault:
            return math.inf
        if "R" in self.outputs:
            return float(np.nan_to_num(abs(self.result.T @ self.result - np.eye(self.case.n)), nan=math.inf).max())
        return abs(norm(self.result) / norm(self.linear[2]) - 1)


def interpret(case: Case, returned: Any) -> tuple[dict[str, np.ndarray], Fault | None]:
    """A candidate's return value as arrays of the right shapes, or the reason why it is not."""
    names, gradients = list(case.expected), "cotangent" in case.inputs
    try:
        values = [returned] if len(names) == 1 else list(returned)
        if len(values) != len(names):
            return {}, Fault("shape", f"returned {len(values)} values in place of {', '.join(names)}: a wrong shape")
        arrays = {n: np.asarray(v) for n, v in zip(names, values, strict=True) if v is not None or not gradients}
        if any(array.dtype.kind in "cOSU" for array in arrays.values()) or not arrays:
            kinds = ", ".join("complex numbers" if np.iscomplexobj(v) else type(v).__name__ for v in values)
            return {}, Fault("type", f"returned {kinds} in place of real arrays")
        arrays = {name: array.astype(float) for name, array in arrays.items()}
    except Exception as error:
        return {}, Fault("type", f"returned something that np.asarray cannot read as {', '.join(names)} ({error})")
    for name, array in arrays.items():
        if array.shape != case.expected[name].shape:
            return {}, Fault(
                "shape", f"returned a wrong shape for {name}: {array.shape}, not {case.expected[name].shape}"
            )
        if not np.isfinite(array).all():
            return {}, Fault("not_finite", "returned NaN or inf")
    if gradients and "G" in arrays:
        arrays["G"] = (arrays["G"] - arrays["G"].T) / 2
    return arrays, None
