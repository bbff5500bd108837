"""Naming the mistake: first by a formula that reproduces the answers, then by the pattern of the errors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from refimpl.testing import patterns
from refimpl.testing.fitting import formula_fits
from refimpl.testing.kinds import Kind
from refimpl.testing.kinds.kind import Explanations
from refimpl.testing.mistakes import Finding
from refimpl.testing.outcome import MISSING, NOT_FINITE, Fault, Outcome, where
from refimpl.testing.scope import Scope


def diagnose(kind: Kind, scope: Scope, outcomes: Sequence[Outcome]) -> list[Finding]:
    """Nothing if all is well. Otherwise at least one finding, if only that no known mistake fits."""
    present = [outcome for outcome in outcomes if outcome.fault is not MISSING]
    judged = [outcome for outcome in present if outcome.judged]
    wrong = [outcome for outcome in judged if not outcome.right]

    findings: list[Finding] = []
    explained = False
    if any(not outcome.fault for outcome in wrong) or patterns.diverges(judged):
        # Wrong formulas overflow freely.
        with np.errstate(all="ignore"):
            findings = next(_explanations(kind, scope, present), [])
        explained = bool(findings)
        if not explained:
            findings = [Finding("unknown", f"No known mistake fits these answers. It fails {where(wrong, judged)}.")]

    for finding in fault_findings(outcomes):
        # A formula that diverges ends in inf, and that needs no word of its own.
        if not (explained and finding.mistake == NOT_FINITE.mistake):
            findings.append(finding)
    return findings


def _explanations(kind: Kind, scope: Scope, outcomes: Sequence[Outcome]) -> Explanations:
    judged = [outcome for outcome in outcomes if outcome.judged]
    yield from formula_fits(kind, judged)
    yield from patterns.lower_precision(scope.precision, judged)
    yield from kind.explanations(judged)
    yield from patterns.absolute_tolerance(outcomes)
    yield from patterns.unstable(scope.precision, judged)
    yield from patterns.unconverged(scope, judged)


def fault_findings(outcomes: Sequence[Outcome]) -> Iterator[Finding]:
    """One finding for each type of failure that needs no comparing."""
    judged = [outcome for outcome in outcomes if outcome.judged]
    failed = [outcome for outcome in outcomes if outcome.failed]
    first_faults: dict[str, Fault] = {}
    hits = defaultdict(list)
    for outcome in failed:
        if outcome.fault:
            first_faults.setdefault(outcome.fault.mistake, outcome.fault)
            hits[outcome.fault.mistake].append(outcome)

    for name, fault in first_faults.items():
        if fault is MISSING:
            yield Finding(name, f"Cases are missing: {len(hits[name])}, the first of them {hits[name][0].case.id}.")
        else:
            yield Finding(name, f"It {fault.text}, {where(hits[name], judged)}.")

    mutated = sorted({name for outcome in failed for name in outcome.answer.mutated})
    if mutated:
        yield Finding("mutated_input", f"Mutated input: it changed {' and '.join(mutated)} in place.")
