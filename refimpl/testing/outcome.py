"""What a candidate made of one case, and how far off that is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from refimpl.testing.case import Case, Outputs
from refimpl.testing.problem import distance

LONGEST_QUOTE = 160
"""The most characters that a report quotes of a message, so that it stays short."""


def quoted(error: BaseException) -> str:
    """An exception's type and the start of its message, in ASCII and on one line."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}({ascii(first_line)[:LONGEST_QUOTE]})"


@dataclass(frozen=True)
class Fault:
    """A failure that needs no comparing."""

    mistake: str
    """Its short name."""
    text: str
    """What the candidate did, as the rest of a sentence that starts with "It"."""
    exception: BaseException | None = None


NOT_FINITE = Fault("not_finite", "returned NaN or inf")
MISSING = Fault("missing", "is missing")


class UnreadableError(Exception):
    """What a candidate returned is not the arrays that were asked for."""

    def __init__(self, mistake: str, text: str) -> None:
        super().__init__(text)
        self.fault = Fault(mistake, text)


@dataclass(frozen=True)
class Answer:
    """What a candidate did with a case."""

    case: Case
    outputs: Outputs = field(default_factory=dict)
    """Empty after a fault. A gradient that the candidate does not give is left out."""
    fault: Fault | None = None
    mutated: tuple[str, ...] = ()
    """The inputs that it changed."""

    @classmethod
    def of(cls, case: Case, outputs: Outputs) -> "Answer":
        if all(np.isfinite(value).all() for value in outputs.values()):
            return cls(case, outputs)
        return cls(case, fault=NOT_FINITE)

    @cached_property
    def errors(self) -> dict[str, float]:
        """The relative error of each output."""
        case = self.case
        return {name: distance(value, case.expected[name]) / case.scales[name] for name, value in self.outputs.items()}


@dataclass(frozen=True)
class Outcome:
    """An answer, with the error that it is allowed and whether it counts for the verdict."""

    answer: Answer
    allowed: float
    judged: bool

    @property
    def case(self) -> Case:
        return self.answer.case

    @property
    def fault(self) -> Fault | None:
        return self.answer.fault

    @cached_property
    def error(self) -> float:
        return math.inf if self.fault else math.hypot(*self.answer.errors.values())

    @property
    def right(self) -> bool:
        return self.error <= self.allowed

    @property
    def failed(self) -> bool:
        """A file must hold every case, even one that does not count."""
        if self.fault is MISSING:
            return True
        return self.judged and (not self.right or bool(self.answer.mutated))


def where(hit: Sequence[Outcome], judged: Sequence[Outcome]) -> str:
    """What some cases have in common, as the end of a sentence."""
    if len(hit) == len(judged):
        return "in every case"
    shared = [trait for trait in hit[0].case.traits if _sets_apart(trait, hit, judged)]
    level = min(outcome.case.level for outcome in hit)
    if level > min(outcome.case.level for outcome in judged):
        shared.append(f"eta*norm(G) from {level:g}")
    n = min(outcome.case.n for outcome in hit)
    if n > max(2, min(outcome.case.n for outcome in judged)):
        shared.append(f"sizes from {n}")
    count = f"in {len(hit)} of {len(judged)} cases"
    return f"{count}, all with {' and '.join(shared)}" if shared else count


def _sets_apart(trait: str, hit: Sequence[Outcome], judged: Sequence[Outcome]) -> bool:
    in_every_hit = all(trait in outcome.case.traits for outcome in hit)
    return in_every_hit and not all(trait in outcome.case.traits for outcome in judged)
