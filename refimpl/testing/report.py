"""The verdict on a candidate, as a table, as JSON and as an exception."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from refimpl.testing.diagnosis import diagnose
from refimpl.testing.outcome import Outcome


@dataclass(frozen=True)
class Row:
    """The cases at one level of η‖G‖. ``ratio`` is the worst error over the error allowed."""

    stiffness: float
    cases: int
    error: float
    ratio: float
    norm_drift: float | None
    verdict: str


@dataclass(frozen=True, repr=False)
class Report:
    kind: str
    dtype: str
    passed: bool
    diagnosis: str
    """Empty if it passed."""
    mistakes: tuple[str, ...]
    """Short names for the findings in ``diagnosis``."""
    rows: tuple[Row, ...]
    right_up_to: float | None
    norm_preserved_up_to: float | None
    """The largest level of η‖G‖ up to which every case kept the norm, or None."""
    smallest_failure: str | None
    """Python code that calls ``candidate`` on it."""

    @classmethod
    def of(cls, kind: str, outcomes: Sequence[Outcome]) -> "Report":
        with np.errstate(all="ignore"):
            findings = diagnose(outcomes)
            levels = sorted({outcome.case.level for outcome in outcomes})
            rows = tuple(_row([outcome for outcome in outcomes if outcome.case.level == level]) for level in levels)
        precision, failed = outcomes[0].precision, [outcome for outcome in outcomes if outcome.failed]
        drift = max(precision.drift, 10 * outcomes[0].rtol)
        # Among the smallest, the one nearest η‖G‖ = 1 is the easiest to work out by hand.
        smallest = min(
            failed, key=lambda o: (o.case.n, o.case.step, len(o.case.traits), abs(math.log(o.case.level))), default=None
        )
        return cls(
            kind,
            precision.name,
            not failed,
            " ".join(finding.text for finding in findings),
            tuple(finding.mistake for finding in findings),
            rows,
            _up_to(rows, [row.ratio <= 1 and row.verdict != "not judged" for row in rows]),
            _up_to(rows, [row.norm_drift is not None and row.norm_drift <= drift for row in rows]),
            None if smallest is None else _code(kind, smallest, outcomes),
        )

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """An error that is not finite becomes None."""
        rows = [{k: None if v == math.inf else v for k, v in asdict(row).items()} for row in self.rows]
        return asdict(self) | {"mistakes": list(self.mistakes), "rows": rows}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False)

    def __repr__(self) -> str:
        lines = [f"{'PASS' if self.passed else 'FAIL'}: {self.kind} in {self.dtype}. {self.diagnosis}".rstrip(), ""]
        lines.append(f"{'η‖G‖':>7} {'cases':>6} {'error':>9} {'/allowed':>9} {'norm drift':>11}")
        for row in self.rows:
            drift = "" if row.norm_drift is None else f"{row.norm_drift:.1e}"
            lines.append(
                f"{row.stiffness:>7g} {row.cases:>6} {row.error:>9.1e} {row.ratio:>9.2g} {drift:>11}  {row.verdict}"
            )
        lines.append("")
        for claim, level in (("Right", self.right_up_to), ("Norm preserved", self.norm_preserved_up_to)):
            if level is not None:
                lines.append(f"{claim} up to η‖G‖ = {level:g}.")
        if self.smallest_failure:
            lines += ["The smallest failing case:", "", self.smallest_failure]
        return "\n".join(lines).rstrip()


class ConformanceError(AssertionError):
    """A candidate failed. ``report`` says how."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def _row(outcomes: Sequence[Outcome]) -> Row:
    judged = [outcome for outcome in outcomes if outcome.judged and outcome.case.stiffness]
    verdict = "FAIL" if any(outcome.failed for outcome in outcomes) else "ok" if judged else "not judged"
    return Row(
        outcomes[0].case.level,
        len(outcomes),
        max(outcome.error for outcome in outcomes),
        max(outcome.error / outcome.allowed for outcome in outcomes),
        max((outcome.drift for outcome in outcomes if outcome.drift is not None), default=None),
        verdict,
    )


def _up_to(rows: Sequence[Row], good: list[bool]) -> float | None:
    count = [*good, False].index(False)
    return rows[count - 1].stiffness if count else None


def _literal(value: Any) -> str:
    if np.ndim(value) == 0:
        return repr(float(value))
    return f"np.array({value.tolist()}{'' if value.dtype == float else f', np.{value.dtype}'})"


def _code(kind: str, failing: Outcome, outcomes: Sequence[Outcome]) -> str:
    end = next(i for i, outcome in enumerate(outcomes) if outcome is failing) + 1
    lines, call = ["import numpy as np"], f"candidate({', '.join(failing.case.inputs)})"
    if kind == "trajectory":
        lines.append(f"stepper = candidate({failing.case.inputs['eta']!r})")
        call = "stepper(A, a, b, u, v)"
    for outcome in outcomes[end - 1 - failing.case.step : end]:
        inputs = outcome.case.inputs
        lines += [f"{name} = {_literal(inputs[name])}" for name in inputs if (name, kind) != ("eta", "trajectory")]
        lines.append(f"result = {call}")
    lines.append(f"expected = {', '.join(map(_literal, failing.case.expected.values()))}")
    return "\n".join(lines)
