"""The verdict on a candidate, as a table, as JSON and as an exception."""

import json
import math
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from refimpl.testing.kinds import Kind
from refimpl.testing.mistakes import Finding
from refimpl.testing.outcome import Outcome, quoted
from refimpl.testing.scope import Scope
from refimpl.testing.tolerance import SOLVER_MARGIN

LONGEST_TRACEBACK = 1000
"""In characters. With the limits on quotes and on code, this keeps a report under 5 kB."""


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
    """The result of a check. It is true if the candidate passed, and it prints as ASCII.

    Attributes
    ----------
    kind, dtype : str
        What was checked, and in which precision.
    passed : bool
        The verdict.
    diagnosis : str
        What is wrong, in words. It is empty after a pass.
    mistakes : tuple of str
        Short names for the findings in ``diagnosis``.
    worst : str or tuple of int
        The case whose error is largest beside its tolerance: its id, or its index in your own batch.
    error, tolerance : float
        The relative error of that case, and the error that it was allowed.
    rows : tuple of Row
        The results at each level of η‖G‖.
    right_up_to, norm_preserved_up_to : float or None
        The largest level up to which every case was right, or kept the norm.
    smallest_failure : str or None
        Python code that repeats the simplest failing case, on a function named ``candidate``.
    eta : float or None
        From ``check_cayley_map``, the signed step size under which the map was judged.
    indistinguishable : tuple of str
        From ``verify_``, the mistakes whose outputs would also have been within the tolerance on these inputs.
    exception : BaseException or None
        The first exception that the candidate raised on a case that counts.
    """

    kind: str
    dtype: str
    passed: bool
    diagnosis: str
    mistakes: tuple[str, ...]
    worst: str | tuple[int, ...]
    error: float
    tolerance: float
    rows: tuple[Row, ...]
    right_up_to: float | None
    norm_preserved_up_to: float | None
    smallest_failure: str | None
    eta: float | None = None
    indistinguishable: tuple[str, ...] = ()
    exception: BaseException | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls,
        kind: Kind,
        scope: Scope,
        outcomes: Sequence[Outcome],
        findings: Sequence[Finding],
        code_for: Callable[[Outcome], str],
    ) -> "Report":
        """``code_for`` says how to repeat a failing case."""
        by_level = defaultdict(list)
        for outcome in outcomes:
            by_level[outcome.case.level].append(outcome)
        with np.errstate(all="ignore"):
            rows = tuple(_row(kind, by_level[level]) for level in sorted(by_level))
        most_drift = max(scope.precision.drift, SOLVER_MARGIN * max(scope.rtol, scope.atol))

        failed = [outcome for outcome in outcomes if outcome.failed]
        worst = max((outcome for outcome in outcomes if outcome.judged), key=_ratio)
        exceptions = (outcome.fault.exception for outcome in failed if outcome.fault)
        texts = [finding.text for finding in findings]
        if kind.legend and any("G" in text for text in texts):
            texts.append(kind.legend)
        return cls(
            kind=kind.name,
            dtype=scope.precision.name,
            passed=not failed,
            diagnosis=" ".join(texts),
            mistakes=tuple(finding.mistake for finding in findings),
            worst=worst.case.id,
            error=worst.error,
            tolerance=worst.allowed,
            rows=rows,
            right_up_to=_up_to(rows, lambda row: row.ratio <= 1 and row.verdict != "not judged"),
            norm_preserved_up_to=_up_to(rows, lambda row: row.norm_drift is not None and row.norm_drift <= most_drift),
            smallest_failure=code_for(min(failed, key=_difficulty)) if failed else None,
            exception=next((exception for exception in exceptions if exception is not None), None),
        )

    @property
    def traceback(self) -> str | None:
        """Where the candidate raised ``exception``: its own frames, and then the innermost ones that fit."""
        if self.exception is None:
            return None
        kit = Path(__file__).parent
        frames = traceback.extract_tb(self.exception.__traceback__)
        blocks = traceback.format_list([frame for frame in frames if kit not in Path(frame.filename).parents])
        blocks = [_ascii(block)[: LONGEST_TRACEBACK // 3].rstrip() + "\n" for block in blocks]
        while len("".join(blocks)) > LONGEST_TRACEBACK:
            blocks[1:3] = ["  ...\n"]
        return "Traceback (most recent call last):\n" + "".join(blocks) + quoted(self.exception)

    def __bool__(self) -> bool:
        return self.passed

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain values. An error that is not finite becomes None."""
        content = {entry.name: _plain(getattr(self, entry.name)) for entry in fields(self) if entry.name != "exception"}
        rows = [{name: _plain(value) for name, value in asdict(row).items()} for row in self.rows]
        return content | {"rows": rows, "traceback": self.traceback}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), allow_nan=False)

    def __repr__(self) -> str:
        verdict = "PASS" if self.passed else "FAIL"
        convention = "" if self.eta is None else f", as cayley(Q, eta={self.eta:.12g})"
        lines = [f"{verdict}: {self.kind} in {self.dtype}{convention}. {self.diagnosis}".rstrip(), ""]

        lines.append(f"{'eta*norm(G)':>11} {'cases':>6} {'error':>9} {'/allowed':>9} {'norm drift':>11}")
        for row in self.rows:
            drift = "" if row.norm_drift is None else f"{row.norm_drift:.1e}"
            lines.append(
                f"{row.stiffness:>11g} {row.cases:>6} {row.error:>9.1e} {row.ratio:>9.2g} {drift:>11}  {row.verdict}"
            )

        worst = self.worst if isinstance(self.worst, str) else list(self.worst) or "the only one"
        lines += [
            "",
            f"The worst case is {worst}, with an error of {self.error:.1e} where {self.tolerance:.1e} is allowed.",
        ]
        if self.right_up_to is not None:
            lines.append(f"Right up to eta*norm(G) = {self.right_up_to:g}.")
        if self.norm_preserved_up_to is not None:
            lines.append(f"Norm preserved up to eta*norm(G) = {self.norm_preserved_up_to:g}.")
        if self.indistinguishable:
            lines.append(
                f"On these inputs, some mistakes are within the tolerance too: {', '.join(self.indistinguishable)}."
            )
        if self.traceback:
            lines += ["", self.traceback]
        if self.smallest_failure:
            lines += ["", "The smallest failing case:", "", self.smallest_failure]
        return _ascii("\n".join(lines))


class ConformanceError(AssertionError):
    """A candidate failed. ``report`` says how."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def _ascii(text: str) -> str:
    """Text that every console can print."""
    return text.replace("η", "eta").encode("ascii", "backslashreplace").decode()


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return list(value)
    return None if value == math.inf else value


def _ratio(outcome: Outcome) -> float:
    return outcome.error / outcome.allowed


def _difficulty(outcome: Outcome) -> tuple[float, ...]:
    """Among the smallest cases, the plain one nearest η‖G‖ = 1 is the easiest to work out by hand."""
    case = outcome.case
    return case.n, case.step, case.stiffness != case.level, len(case.traits), abs(math.log(case.level))


def _row(kind: Kind, outcomes: Sequence[Outcome]) -> Row:
    """Where some cases of a level count, the figures are theirs."""
    level = outcomes[0].case.level
    judged = [outcome for outcome in outcomes if outcome.judged]
    # A case with G = 0 counts at any step size, but it does not vouch for a stiff level.
    if level > 1 and not any(outcome.case.stiffness for outcome in judged):
        judged = []
    verdict = "ok" if judged else "not judged"
    if any(outcome.failed for outcome in outcomes):
        verdict = "FAIL"
    shown = judged or outcomes
    drifts = [kind.drift(outcome.answer) for outcome in shown]
    return Row(
        stiffness=level,
        cases=len(shown),
        error=max(outcome.error for outcome in shown),
        ratio=max(map(_ratio, shown)),
        norm_drift=max((drift for drift in drifts if drift is not None), default=None),
        verdict=verdict,
    )


def _up_to(rows: Sequence[Row], holds: Callable[[Row], bool]) -> float | None:
    """The level of the last row before the first in which something does not hold."""
    level = None
    for row in rows:
        if not holds(row):
            break
        level = row.stiffness
    return level
