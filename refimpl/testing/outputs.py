"""Checking the file of outputs that a candidate in another language wrote for the vectors.

Such a file can be wrong where the candidate is right: its matrices may be flattened by columns, or its numbers
rounded. Both are recognised, so that neither is taken for a mistake in the formula.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.calls import read_answers
from refimpl.testing.case import Case
from refimpl.testing.checking import written_out
from refimpl.testing.corpus import select
from refimpl.testing.diagnosis import diagnose
from refimpl.testing.kinds import Kind
from refimpl.testing.mistakes import Finding
from refimpl.testing.outcome import MISSING, Answer, Fault, Outcome, quoted
from refimpl.testing.problem import distance
from refimpl.testing.report import Report
from refimpl.testing.scope import ALL_SIZES, ALL_STEPS, Scope
from refimpl.testing.tolerance import Tolerance
from refimpl.testing.vectors import Vectors, read_object
from refimpl.testing.verdict import blind_spots, judge

FULL_DIGITS = 15
"""A file with more digits than this was not rounded."""

FEWEST_DIGITS = 2
"""A file with fewer digits than this holds whole numbers, which no writer makes of a right answer."""


@dataclass(frozen=True)
class Layout:
    """How a flat list of numbers fills an array."""

    order: Literal["C", "F"] = "C"
    """By rows, or by columns."""
    interleaved: bool = False
    """Whether each real part is followed by its imaginary part. Otherwise all real parts come first."""

    def array(self, numbers: Array, like: Array) -> Array:
        if np.iscomplexobj(like):
            real, imaginary = numbers.reshape(-1, 2).T if self.interleaved else numbers.reshape(2, -1)
            numbers = real + 1j * imaginary
        return numbers.reshape(like.shape, order=self.order)


_BY_COLUMNS = Finding(
    "column_order",
    "The flat matrices are right when they are read in column order, as R, MATLAB and Julia flatten them. Flat "
    "outputs go by rows, so write the transpose, or nested rows. If they do go by rows, the matrices are transposed, "
    "as happens when the sign of G is reversed.",
)
_INTERLEAVED = Finding(
    "complex_order", "Real and imaginary parts alternate in the outputs. All real parts of a matrix should come first."
)
_OTHER_LAYOUTS = {
    Layout("F"): [_BY_COLUMNS],
    Layout("C", interleaved=True): [_INTERLEAVED],
    Layout("F", interleaved=True): [_BY_COLUMNS, _INTERLEAVED],
}


@dataclass(frozen=True)
class OutputsFile:
    """A JSON object from the id of each case to its numbers."""

    path: Path
    content: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "OutputsFile":
        return cls(path, read_object(path))

    def vectors(self, kind: Kind, scope: Scope) -> Vectors:
        """The vectors that the outputs answer, made anew: those for the scope's ranges, or those for no ranges."""
        scope = replace(scope, atol=0.0)
        made_to_order = Vectors.generate(kind, scope)
        if not self._strangers(made_to_order):
            return made_to_order
        return Vectors.generate(kind, replace(scope, eta_range=ALL_STEPS, sizes=ALL_SIZES))

    def check(self, vectors: Vectors, scope: Scope) -> Report:
        strangers = self._strangers(vectors)
        if strangers:
            raise ValueError(
                f"{self.path}: {strangers[0][:40]!r} is not the id of a case. Was it made from other vectors, or by "
                "another release? Pass the file that it was made from as --vectors."
            )
        kind = vectors.kind
        scope = replace(scope, precision=vectors.precision)
        answers = [self._answer(kind, case, Layout()) for case in select(vectors.cases, scope)]
        # Vectors of format 1 were not tried against the known mistakes when they were made. What such a file cannot
        # show under any options is reported, and does not stand in the way of a pass.
        excused = []
        if vectors.format == 1:
            excused = blind_spots(kind, vectors.right_answers(), Tolerance(vectors.precision, sharp=True))
        outcomes = judge(kind, scope, answers, excused)

        def code_for(failing: Outcome) -> str:
            return written_out(kind, outcomes, failing) or f"# The case {failing.case.id!r} of the vectors."

        report = Report.of(kind, scope, outcomes, self._findings(kind, scope, outcomes), code_for)
        return replace(report, eta=kind.keywords().get("eta"), indistinguishable=tuple(excused))

    def _strangers(self, vectors: Vectors) -> list[str]:
        return sorted(self.content.keys() - {case.id for case in vectors.cases})

    def _findings(self, kind: Kind, scope: Scope, outcomes: Sequence[Outcome]) -> list[Finding]:
        """What is wrong with the file, and then what is wrong with the candidate once that is allowed for."""
        if not any(outcome.failed for outcome in outcomes):
            return []
        digits = _digits_kept(outcomes)
        best = _allowing_for(digits, outcomes)
        layout_findings: list[Finding] = []
        for layout, findings in _OTHER_LAYOUTS.items():
            reread = [replace(outcome, answer=self._answer(kind, outcome.case, layout)) for outcome in outcomes]
            # Another layout must put most of the failures right. A few may remain for a reason of their own.
            if 4 * _failures(_allowing_for(digits, reread)) < _failures(best):
                outcomes = reread
                best = _allowing_for(digits, reread)
                layout_findings = findings

        findings = diagnose(kind, scope, best) + layout_findings
        if _failures(best) < _failures(outcomes):
            text = (
                f"The numbers in the file are rounded to {digits} digits, which is too few to judge them. "
                "Write 17 significant digits: %.17g in C, and digits = I(17) in R's jsonlite."
            )
            findings.append(Finding("rounded_file", text))
        return findings

    def _answer(self, kind: Kind, case: Case, layout: Layout) -> Answer:
        if case.id not in self.content:
            return Answer(case, fault=MISSING)
        written = self.content[case.id]
        if written is None:
            return Answer(case, fault=Fault("raised", "gave no answer"))
        try:
            parts = _by_output(written, case)
            numbers = np.array([number for part in parts for number in _numbers(part)])
        except (KeyError, ValueError, OverflowError) as error:
            text = f"gave something else than the numbers of {', '.join(case.expected)}: {quoted(error)}"
            return Answer(case, fault=Fault("type", text))

        counts = [like.size * (2 if np.iscomplexobj(like) else 1) for like in case.expected.values()]
        if len(numbers) != sum(counts):
            text = f"gave {len(numbers)} numbers in place of {sum(counts)}: a wrong shape"
            return Answer(case, fault=Fault("shape", text))
        if _has_nested_rows(parts):
            layout = replace(layout, order="C")
        pieces = np.split(numbers, np.cumsum(counts)[:-1])
        arrays = [layout.array(piece, like) for piece, like in zip(pieces, case.expected.values(), strict=True)]
        (answer,) = read_answers(kind, arrays if len(arrays) > 1 else arrays[0], [case], ())
        return answer


def _by_output(written: Any, case: Case) -> list[Any]:
    """What was written for a case, as a list in the order of its outputs and of their real and imaginary parts."""
    parts = [written]
    if isinstance(written, dict) and written.keys() != {"real", "imag"}:
        parts = [written[name] for name in case.expected]
    elif isinstance(written, list) and len(written) == len(case.expected) > 1:
        parts = written
    halves = [[part["real"], part["imag"]] if isinstance(part, dict) else [part] for part in parts]
    return [half for pair in halves for half in pair]


def _has_nested_rows(parts: Sequence[Any]) -> bool:
    """Whether the first output is a list of lists, which leaves no doubt about its order."""
    first = parts[0]
    return isinstance(first, list) and len(first) > 1 and isinstance(first[0], list)


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item)
    else:
        yield math.nan if value is None else float(value)


def _failures(outcomes: Sequence[Outcome]) -> int:
    return sum(outcome.failed for outcome in outcomes)


def _digits_kept(outcomes: Sequence[Outcome]) -> int:
    """The most digits in any number between 0.1 and 1.

    Writers count digits after the point, or significant ones, or mix the two as R's jsonlite does. Here all agree.
    """
    most = 0
    for outcome in outcomes:
        for array in outcome.answer.outputs.values():
            sizes = abs(np.append(array.real, array.imag))
            # repr gives the shortest text that reads back as the number.
            digits = (len(repr(size)) - len("0.") for size in sizes[(sizes >= 0.1) & (sizes < 1)].tolist())
            most = max(most, max(digits, default=0))
    return most


def _allowing_for(digits: int, outcomes: Sequence[Outcome]) -> list[Outcome]:
    """The outcomes with room for half a unit in the last digit of every number, however the digits are counted."""
    if not FEWEST_DIGITS <= digits <= FULL_DIGITS:
        return list(outcomes)

    def rounding(outcome: Outcome) -> float:
        errors = [
            distance(10.0**-digits / 2 * np.maximum(1, 10 * abs(array))) / outcome.case.scales[name]
            for name, array in outcome.answer.outputs.items()
        ]
        return math.hypot(*errors)

    return [replace(outcome, allowed=outcome.allowed + rounding(outcome)) for outcome in outcomes]
