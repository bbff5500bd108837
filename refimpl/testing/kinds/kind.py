"""What every kind of check has to say, and what most of them say alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from refimpl import oracle
from refimpl._core.arrays import FLOAT64, Array
from refimpl.testing.case import AT_REST, CUBIC, DAMPED, OFFSET, Case, Inputs, Outputs
from refimpl.testing.drafts import Draft, Plan
from refimpl.testing.families import Family, SkewMatrices
from refimpl.testing.libraries import Candidate, Library, to_numpy
from refimpl.testing.mistakes import WRONG_MAPS, Finding, Mistake
from refimpl.testing.outcome import Answer, Outcome, UnreadableError
from refimpl.testing.precision import Precision, widen
from refimpl.testing.problem import Part, Problem, distance
from refimpl.testing.scope import Scope
from refimpl.testing.tolerance import Tolerance

Explanations = Iterator[list[Finding]]
"""Accounts of a failure, the surest first."""


@dataclass(frozen=True)
class Kind(ABC):
    """One form of candidate: its cases, how it is called, and the ways in which it goes wrong.

    A new kind implements ``cases`` and ``problems``, and takes one line in :data:`refimpl.testing.kinds.KINDS`.
    """

    name: ClassVar[str]
    family: ClassVar[Family] = SkewMatrices()
    mistakes: ClassVar[tuple[Mistake, ...]] = WRONG_MAPS
    has_state: ClassVar[bool] = False
    """Whether the candidate gets c and x."""
    largest: ClassVar[float] = math.inf
    """The most unknowns, unless ``sizes`` asks for more."""
    legend: ClassVar[str] = ""
    """What G and eta stand for in a report, if the candidate's arguments have other names."""

    # Making the cases

    def stiffest(self, precision: Precision) -> float:
        """The largest η‖G‖ of a case."""
        return math.inf

    def built_in_eta(self) -> float | None:
        """The step size of a candidate that takes none."""
        return None

    def keywords(self) -> dict[str, float]:
        """What :func:`refimpl.testing.kinds.kind_named` needs, beside the name, to make this kind again."""
        return {}

    def plan(self, scope: Scope) -> Plan:
        eta = self.built_in_eta()
        stiffest = self.stiffest(scope.precision)
        return Plan(self.family, scope, stiffest, self.largest, self.has_state, None if eta is None else abs(eta))

    @abstractmethod
    def cases(self, draft: Draft) -> Iterator[Case]:
        """The cases of a draft, with their certified answers."""

    def counts(self, case: Case) -> bool:
        """Whether the case is there for the verdict, and not only for the diagnosis."""
        return True

    # Calling the candidate

    def arguments(self, inputs: Inputs, library: Library) -> Inputs:
        """The inputs as the candidate gets them."""
        return {name: value if isinstance(value, float) else library.array(value) for name, value in inputs.items()}

    def caller(self, fn: Candidate, library: Library) -> Callable[[Inputs], object]:
        """What calls the candidate. A new one is made for each trajectory, and for each case outside one."""
        return lambda arguments: fn(*arguments.values())

    def source(self, cases: Sequence[Case]) -> Iterator[str]:
        """Python code that calls ``candidate`` as ``caller`` does."""
        (case,) = cases
        yield from assignments(case.inputs)
        yield f"result = candidate({', '.join(case.inputs)})"

    def read(self, returned: Any, case: Case) -> Outputs:
        """What the candidate returned, as arrays by name."""
        values = self.values(returned, case)
        return {name: numeric(value, like=case.expected[name]) for name, value in values.items()}

    def values(self, returned: Any, case: Case) -> dict[str, Any]:
        """What the candidate returned, by name."""
        names = list(case.expected)
        values = [returned] if len(names) == 1 else list(returned)
        if len(values) != len(names):
            raise UnreadableError(
                "shape", f"returned {len(values)} values in place of {', '.join(names)}: a wrong shape"
            )
        return dict(zip(names, values, strict=True))

    def answers(self, outputs: Outputs, cases: Sequence[Case], batch: tuple[int, ...]) -> list[Answer]:
        """The answer to each case of a batch of this shape. A single case has the shape ()."""
        rows = {}
        for name, array in outputs.items():
            shape = cases[0].expected[name].shape
            if array.shape != batch + shape:
                raise UnreadableError("shape", f"returned a wrong shape for {name}: {array.shape}, not {batch + shape}")
            rows[name] = array.reshape(len(cases), *shape)
        return [Answer.of(case, {name: rows[name][i] for name in rows}) for i, case in enumerate(cases)]

    # Judging the answers

    @abstractmethod
    def problems(self, case: Case) -> list[Problem]:
        """The case as steps, on which the wrong formulas can be tried."""

    def comparable(self, answer: Answer) -> list[Problem]:
        """Those problems whose x⁺ the answer holds."""
        return [] if answer.fault else self.problems(answer.case)

    def catalogue(self) -> Sequence[Mistake]:
        """The wrong formulas that the cases must tell from the right one."""
        return self.mistakes

    def unseen(self, answers: Sequence[Answer], tolerance: Tolerance) -> Iterator[str]:
        """The mistakes that these cases would let pass, among those that are not a formula for one step."""
        yield from ()

    def explanations(self, judged: Sequence[Outcome]) -> Explanations:
        """What the pattern of the failures says, if no formula gives the candidate's answers."""
        yield from ()

    def drift(self, answer: Answer) -> float | None:
        """How much the norm changed, in a case that should keep it."""
        if not {OFFSET, CUBIC, DAMPED, AT_REST}.isdisjoint(answer.case.traits):
            return None
        if answer.fault:
            return math.inf
        problem = self.problems(answer.case)[0]
        x_next = problem.x_next(answer.outputs)
        if x_next.ndim == 1:
            return abs(distance(x_next) - distance(problem.x)) / (distance(problem.x) or 1)
        defect = float(abs(x_next.conj().T @ x_next - np.eye(x_next.shape[1])).max())
        return math.inf if math.isnan(defect) else defect


def numeric(value: Any, like: Array) -> Array:
    """A copy of one output in double precision. It may be complex only if ``like`` is."""
    array = to_numpy(value)
    if array.dtype.kind == "c" and like.dtype.kind != "c":
        raise UnreadableError("type", "returned complex numbers in place of real arrays")
    if array.dtype.kind not in "biufc":
        raise UnreadableError("type", f"returned {type(value).__name__} in place of an array of numbers")
    return array.astype(like.dtype)


def assignments(inputs: Inputs) -> Iterator[str]:
    return (f"{name} = {literal(value)}" for name, value in inputs.items())


def literal(value: Array | float) -> str:
    """Python code for exactly this value."""
    if isinstance(value, float) or value.ndim == 0:
        return repr(float(value))
    if value.dtype == FLOAT64:
        return f"np.array({value.tolist()})"
    return f"np.array({value.tolist()}, np.{value.dtype})"


def given(case: Case, name: str) -> Array:
    """One input of a case, in double precision."""
    return widen(case.inputs[name])


def map_problem(case: Case, G: Array, eta: float, name: str, columns: int | None = None) -> Problem:
    """The output ``name`` as the first columns of the Cayley transform of G, or all of them."""
    x = np.eye(len(G), columns)
    return Problem(case, G, np.zeros_like(x), x, eta, (name,), Part.MAP)


def certified_rows(G: Array, c: Array, rows: Array, eta: float) -> tuple[Array, Array]:
    """The step from each row and a bound on its error, for any G with G + Gᵀ ⪰ 0. For a skew G, η may be negative."""
    if eta == 0:
        return rows, np.zeros(len(rows))
    sign = math.copysign(1, eta)
    return oracle.certify(sign * G, sign * c, rows, abs(eta), FLOAT64)


def certified_step(G: Array, c: Array, x: Array, eta: float) -> tuple[Array, float]:
    """x⁺ and a bound on its error."""
    rows, bounds = certified_rows(G, c, x[None], eta)
    return rows[0], float(bounds[0])


def certified_map(G: Array, eta: float, columns: int | None = None) -> tuple[Array, float]:
    """The first columns of the Cayley transform, or all, and a bound on their error in the Frobenius norm."""
    unit_vectors = np.eye(columns or len(G), len(G))
    rows, bounds = certified_rows(G, np.zeros(len(G)), unit_vectors, eta)
    return np.ascontiguousarray(rows.T), combined(bounds.tolist())


def combined(bounds: Sequence[float]) -> float:
    """The bound on a matrix from those on its columns, rounded upwards."""
    return math.nextafter(math.hypot(*bounds), math.inf)


def fails_only_with(trait: str, judged: Sequence[Outcome]) -> bool:
    """Whether the cases without the trait are right, while most of those with it are wrong.

    Only moderate steps are compared. Short ones hide a mistake, and long ones bring out others.
    """
    moderate = [outcome for outcome in judged if 0.05 <= outcome.case.stiffness <= 3]
    with_trait = [outcome.right for outcome in moderate if trait in outcome.case.traits]
    without = [outcome.right for outcome in moderate if trait not in outcome.case.traits]
    return bool(without) and all(without) and 2 * sum(with_trait) < len(with_trait)
