"""Running a check from start to end, and running one of its cases again."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

from refimpl.testing.calls import Batch, Caller, mixed_batches, runs_of
from refimpl.testing.case import Case
from refimpl.testing.corpus import corpus
from refimpl.testing.diagnosis import diagnose, fault_findings
from refimpl.testing.kinds import Kind, kind_named
from refimpl.testing.kinds.kind import literal
from refimpl.testing.libraries import Candidate, library_named
from refimpl.testing.mistakes import Finding
from refimpl.testing.outcome import Outcome, where
from refimpl.testing.report import Report
from refimpl.testing.scope import Options, Scope
from refimpl.testing.tolerance import Tolerance
from refimpl.testing.verdict import judge

LONGEST_CODE = 1000
"""A failing case is written out if it takes no more characters than this. A larger one is given by its seed."""


def check(kind: Kind, fn: Candidate, scope: Scope) -> Report:
    """Check ``fn`` on the cases of one kind."""
    caller = caller_of(kind, fn, scope)
    batches = _batches(kind, scope)
    outcomes = judge(kind, scope, caller.answers(batches))
    if scope.batched and any(outcome.failed for outcome in outcomes):
        findings = _diagnose_batched(caller, scope, outcomes)
    else:
        findings = diagnose(kind, scope, outcomes)
    return Report.of(kind, scope, outcomes, findings, partial(_code, kind, scope, outcomes))


def caller_of(kind: Kind, fn: Candidate, scope: Scope) -> Caller:
    if not callable(fn):
        raise TypeError(f"The candidate must be callable, but is a {type(fn).__name__}.")
    return Caller(kind, fn, library_named(scope.array, scope.precision))


def _batches(kind: Kind, scope: Scope) -> list[Batch]:
    runs = runs_of(corpus(kind, scope))
    if not scope.batched:
        return [Batch([run]) for run in runs]
    # A case too stiff to count might make the candidate raise, and take the rest of its batch with it.
    tolerance = Tolerance(scope.precision, scope.rtol, scope.atol)
    counting = [run for run in runs if all(map(tolerance.judges, run))]
    levels = {run[0].level for run in counting if run[0].stiffness}
    return list(mixed_batches(run for run in counting if run[0].level in levels))


def _diagnose_batched(caller: Caller, scope: Scope, outcomes: Sequence[Outcome]) -> list[Finding]:
    """Each case is sent again by itself, to tell a mistake in the formula from one in the handling of batches."""

    def alone(shape: tuple[int, ...]) -> list[Outcome]:
        answers = caller.answers(Batch([run], shape) for run in runs_of(outcome.case for outcome in outcomes))
        by_case = {answer.case: answer for answer in answers}
        return [replace(outcome, answer=by_case[outcome.case]) for outcome in outcomes]

    failed = [outcome for outcome in outcomes if outcome.failed]
    singly = alone((1,))
    if not any(outcome.failed for outcome in singly):
        hint = "Look for a norm, a sum or a transpose over the wrong axes, or for code that knows only one batch axis."
        text = f"It is right in batches of one, but in larger ones it fails {where(failed, outcomes)}. {hint}"
    elif not any(outcome.failed for outcome in alone(())):
        text = "It is right on single cases, but not with batch axes. Look for .T, len() or shape[0]."
    else:
        findings = diagnose(caller.kind, scope, singly)
        names = {finding.mistake for finding in findings}
        return findings + [
            finding for finding in fault_findings(outcomes) if finding.mistake not in names | {"not_finite"}
        ]
    return [Finding("batch", text), *fault_findings(outcomes)]


def written_out(kind: Kind, outcomes: Sequence[Outcome], failing: Outcome) -> str | None:
    """Python code that holds a case's numbers and calls ``candidate`` on them, unless it would be long."""
    # A large matrix is not even worth formatting.
    if failing.case.n**2 > LONGEST_CODE:
        return None
    end = 1 + next(i for i, outcome in enumerate(outcomes) if outcome is failing)
    steps = [outcome.case for outcome in outcomes[end - 1 - failing.case.step : end]]
    expected = ", ".join(map(literal, failing.case.expected.values()))
    code = "\n".join(["import numpy as np", *kind.source(steps), f"expected = {expected}"])
    return code if len(code) <= LONGEST_CODE else None


def _code(kind: Kind, scope: Scope, outcomes: Sequence[Outcome], failing: Outcome) -> str:
    if scope.array == "numpy" and not scope.batched:
        code = written_out(kind, outcomes, failing)
        if code is not None:
            return code
    keywords = scope.keywords() | kind.keywords()
    options = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
    return "\n".join(
        [
            "from math import inf" if repr(math.inf) in options else "",
            "from refimpl.testing import replay",
            f"inputs, result, expected = replay(candidate, {kind.name!r}, {failing.case.id!r}, {options})",
        ]
    ).lstrip()


class Replay(NamedTuple):
    """One call of a candidate."""

    inputs: dict[str, Any]
    """Its arguments by name, as NumPy arrays and floats."""
    result: Any
    """What it returned."""
    expected: Any
    """What it should have returned, in double precision. Several results make a tuple."""


def replay(fn: Candidate, kind: str, case: str, *, eta: float | None = None, **options: Unpack[Options]) -> Replay:
    """Call a candidate on one case of a check, exactly as the check did. An exception that it raises is not caught.

    Parameters
    ----------
    fn : callable
        The candidate.
    kind : str
        The name of the check, without ``check_``.
    case : str
        The id of the case. Its whole batch is sent, and the steps before it in its trajectory.
    eta : float, optional
        For a ``cayley_map``, the step size in its report.
    **options
        Those of the check.

    Returns
    -------
    Replay
        The inputs, the candidate's result and the right one.

    Examples
    --------
    >>> from refimpl import cayley, testing
    >>> report = testing.check_cayley(cayley, sizes=3)
    >>> inputs, result, expected = testing.replay(cayley, "cayley", report.worst, sizes=3)
    >>> inputs["G"].shape
    (3, 3)
    """
    scope = Scope.declare(**options)
    caller = caller_of(kind_named(kind, eta), fn, scope)
    for batch in _batches(caller.kind, scope):
        if any(member.id == case for run in batch.runs for member in run):
            return _replayed(caller, batch, case)
    raise ValueError(f"There is no case {case!r} in {kind} with these options. Pass the same ones as to the check.")


def _replayed(caller: Caller, batch: Batch, case_id: str) -> Replay:
    call = caller.kind.caller(caller.fn, caller.library)
    cases: Sequence[Case] = ()
    steps = batch.steps()
    while not any(case.id == case_id for case in cases):
        cases = next(steps)
        inputs = batch.stacked([case.inputs for case in cases])
        with caller.undisturbed():
            result = call(caller.kind.arguments(inputs, caller.library))
    # These are copies, since later checks share the cases.
    expected = tuple(deepcopy(batch.stacked([case.expected for case in cases])).values())
    return Replay(deepcopy(inputs), result, expected[0] if len(expected) == 1 else expected)
