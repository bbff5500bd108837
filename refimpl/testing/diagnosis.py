"""Naming the mistake: first by a formula that reproduces the answers, then by the pattern of the errors."""

from collections.abc import Sequence

import numpy as np

from refimpl.testing import fitting, mistakes
from refimpl.testing.corpus import AT_REST, SCALED
from refimpl.testing.fitting import Explanations, Probe
from refimpl.testing.mistakes import Finding
from refimpl.testing.outcome import Fault, Outcome
from refimpl.testing.precision import PRECISIONS


def diagnose(outcomes: Sequence[Outcome]) -> list[Finding]:
    """Nothing if all is well. Otherwise at least one finding, if only that no known mistake fits."""
    failed = [outcome for outcome in outcomes if outcome.failed]
    judged = [outcome for outcome in outcomes if outcome.judged and not outcome.missing]
    wrong = [outcome for outcome in judged if not outcome.right]
    findings: list[Finding] = []
    if any(not outcome.fault for outcome in wrong) or _diverges(judged):
        unknown = Finding("unknown", f"No known mistake fits these answers. It fails {_where(wrong, judged)}.")
        findings = next(_explanations(judged), [unknown])
    explained = bool(findings) and findings[0].mistake != "unknown"
    faults: dict[str, list[tuple[Fault, Outcome]]] = {}
    for outcome in failed:
        if outcome.fault:
            faults.setdefault(outcome.fault.mistake, []).append((outcome.fault, outcome))
    for mistake, hits in faults.items():
        fault, first = hits[0]
        if first.missing:
            findings.append(Finding(mistake, f"Cases are missing: {len(hits)}, the first of them {first.case.id}."))
        elif mistake != "not_finite" or not explained:
            findings.append(Finding(mistake, f"It {fault.text}, {_where([hit for _, hit in hits], judged)}."))
    if mutated := sorted({name for outcome in failed for name in outcome.mutated}):
        findings.append(Finding("mutated_input", f"Mutated input: it changed {' and '.join(mutated)} in place."))
    return findings


def _explanations(judged: Sequence[Outcome]) -> Explanations:
    """The surest first."""
    answered = [outcome for outcome in judged if not outcome.fault]
    if "cotangent" in judged[0].case.inputs:
        yield from _lower_precision(judged)
        yield list(fitting.wrong_gradients(answered))
        return
    # The most telling cases go first, so that a wrong guess is dropped at once.
    mild = sorted((o for o in answered if 0 < o.case.stiffness <= 3), key=lambda o: (-o.case.level, o.case.n))
    probes = [Probe(outcome) for outcome in mild if outcome.case.n <= 16 and not outcome.case.step]
    affine = [probe for probe in probes if not probe.B.any()]
    free = [probe for probe in affine if not probe.c.any() and probe.x.any()]
    if not all(probe.outcome.right for probe in free):
        yield from fitting.wrong_map(free)
    elif not all(probe.outcome.right for probe in affine if probe.c.any()):
        yield from fitting.wrong_offset([probe for probe in affine if probe.c.any()])
    elif not all(probe.outcome.right for probe in probes if probe.B.any()):
        yield from fitting.wrong_linearization([probe for probe in probes if probe.B.any()])
    if all(outcome.right for outcome in judged if not outcome.case.step):
        text = "First steps are right but later ones are not: a stale factorisation or warm start is carried over."
        yield [Finding("stale_state", text)]
    yield from _lower_precision(judged)
    yield from _unstable(judged)
    yield from _unconverged(judged, free)


def _lower_precision(judged: Sequence[Outcome]) -> Explanations:
    """Rounding leaves about eps in nearly every case. A solver's tolerance leaves nothing in the easy ones."""
    for lower in (precision for precision in PRECISIONS.values() if precision.eps > judged[0].precision.eps):
        limit = min(10, lower.judged_up_to)
        within = [o for o in judged if 0 < o.case.stiffness <= limit and not {SCALED, AT_REST} & set(o.case.traits)]
        inexact = [o for o in within if o.case.level >= 0.5 and (lower.round(o.linear[0]) != o.linear[0]).any()]
        in_eps = [o.error / lower.eps for o in inexact if o.case.n > 2]
        if not in_eps or all(o.right for o in within):
            continue
        if all(o.error <= lower.allowed(o.case.n, o.case.stiffness) for o in within):
            least, low, high, most = np.quantile(in_eps, [0.02, 0.25, 0.75, 0.9])
            if least > 1e-3 and high > 0.02 and most < 30 * low:
                text = f"Lower precision inside: its errors are those of rounding to about {lower.name}."
                yield [Finding("lower_precision", text)]


def _unstable(judged: Sequence[Outcome]) -> Explanations:
    wrong = [outcome for outcome in judged if not outcome.right]

    def squared(outcome: Outcome) -> bool:
        stiffness, n = outcome.case.stiffness, outcome.case.n
        expected = outcome.precision.eps * stiffness**2
        return stiffness > 50 and n > 2 and (expected > 1e-2 or outcome.error <= 30 * n * expected)

    if all(map(squared, wrong)):
        text = (
            "The formula is right but not backward stable: its error grows like eps·(η‖G‖)², as with normal "
            f"equations or an explicit inverse times I − hG. It fails {_where(wrong, judged)}."
        )
        yield [Finding("unstable", text)]


def _diverges(judged: Sequence[Outcome]) -> bool:
    """Whether it blows up in most cases soon past η‖G‖ = 2, and in none before."""

    def blown(outcome: Outcome) -> bool:
        return outcome.error > 5 and (outcome.fault is None or outcome.fault.mistake == "not_finite")

    past = [blown(outcome) for outcome in judged if 7 < outcome.case.stiffness <= 100]
    return sum(past) > 0.7 * len(past) and not any(blown(o) for o in judged if o.case.stiffness <= 1)


def _unconverged(judged: Sequence[Outcome], free: Sequence[Probe]) -> Explanations:
    """Nearly right for small steps, and then divergent, or worse by degrees whatever the size."""
    wrong = [outcome for outcome in judged if not outcome.right]
    errors = [o.error for o in judged if 0 < o.case.stiffness <= 100 and AT_REST not in o.case.traits] or [0]
    by_degrees = min(errors) < max(errors) / 100 and any(o.error < max(0.03, 3 * o.allowed) for o in wrong)
    by_degrees &= len({outcome.case.n for outcome in wrong if not outcome.fault}) > 2
    text = (
        f"{mistakes.UNCONVERGED}: it fails {_where(wrong, judged)}. An iterative solver may declare rtol and eta_range."
    )
    small = [probe for probe in free if probe.outcome.case.level <= 0.1]
    for factor, scaled in mistakes.STEP_FACTORS.items() if small else ():
        excess = max(p.distance(p.apply(mistakes.cayley, factor=factor)) - p.outcome.allowed for p in small)
        if excess < 1e-4 if scaled else excess < 5e-3 and (by_degrees or _diverges(judged)):
            yield [Finding("unconverged", text), *scaled]


def _where(hit: Sequence[Outcome], judged: Sequence[Outcome]) -> str:
    """What the failing cases have in common."""
    if len(hit) == len(judged):
        return "in every case"
    shared = [trait for trait in hit[0].case.traits if all(trait in outcome.case.traits for outcome in hit)]
    level, n = min(outcome.case.level for outcome in hit), min(outcome.case.n for outcome in hit)
    shared += [f"η‖G‖ from {level:g}"] * (level > min(outcome.case.level for outcome in judged))
    shared += [f"sizes from {n}"] * (n > max(2, min(outcome.case.n for outcome in judged)))
    return f"in {len(hit)} of {len(judged)} cases" + (f", all with {' and '.join(shared)}" if shared else "")
