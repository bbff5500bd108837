"""Naming the mistake: first by a formula that reproduces the answers, then by the pattern of the errors."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from ..arrays import norm
from . import mistakes, nonlinear
from .mistakes import Finding, Scalar
from .outcome import Outcome
from .precision import PRECISIONS


class _Probe:
    """An answer to a mild case, to be compared with other formulas than the right one."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, (self.G, self.c, self.x, self.eta) = outcome, outcome.linear
        self.first = len(outcome.case.inputs.get("u", ()))

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        mu, V = np.linalg.eigh(1j * self.G)
        return -1j * mu, V

    def apply(self, formula: Scalar, vector: np.ndarray | None = None, eta: float | None = None) -> np.ndarray:
        """formula(ηG) times x, or times another vector."""
        eigenvalues, V = self._spectrum
        return ((V * formula((eta or self.eta) * eigenvalues)) @ (V.conj().T @ (self.x if vector is None else vector))).real

    def distance(self, predicted: np.ndarray) -> float:
        return norm(self.outcome.result - predicted) / max(norm(predicted), *self.outcome.case.scales.values())


def _fits(probes: Sequence[_Probe], predict: Callable[[_Probe], np.ndarray], slack: float = 1) -> bool:
    return bool(probes) and all(probe.distance(predict(probe)) <= slack * probe.outcome.allowed for probe in probes)


def diagnose(outcomes: Sequence[Outcome]) -> list[Finding]:
    """Nothing if all is well. Otherwise at least one finding, if only that no known mistake fits."""
    failed = [outcome for outcome in outcomes if outcome.failed]
    judged = [outcome for outcome in outcomes if outcome.judged and (not outcome.fault or outcome.fault.mistake != "missing")]
    wrong = [outcome for outcome in judged if not outcome.right]
    findings = []
    if any(not outcome.fault for outcome in wrong) or _diverges(judged):
        findings = next(_explanations(judged), None) or [
            Finding("unknown", f"No known mistake fits these answers. It fails {_where(wrong, judged)}.")
        ]
    faults = {outcome.fault.mistake: outcome.fault for outcome in reversed(failed) if outcome.fault}
    for mistake, fault in faults.items():
        hit = [outcome for outcome in failed if outcome.fault and outcome.fault.mistake == mistake]
        if mistake == "missing":
            findings.append(Finding(mistake, f"The outputs of {len(hit)} cases are missing, the first of them {hit[0].case.id}."))
        elif mistake != "not_finite" or not findings or findings[0].mistake == "unknown":
            findings.append(Finding(mistake, f"It {fault.text}, {_where(hit, judged)}."))
    if mutated := sorted({name for outcome in failed for name in outcome.mutated}):
        findings.append(Finding("mutated_input", f"Mutated input: it changed {' and '.join(mutated)} in place."))
    return findings


def _explanations(judged: Sequence[Outcome]) -> Iterator[list[Finding]]:
    answered = [outcome for outcome in judged if not outcome.fault]
    if "cotangent" in judged[0].case.inputs:
        yield from _lower_precision(judged)
        yield list(_wrong_gradients(answered))
        return
    # The most telling cases go first, so that a wrong guess is dropped at once.
    mild = sorted((o for o in answered if 0 < o.case.stiffness <= 3), key=lambda o: (-o.case.level, o.case.n))
    probes = [_Probe(outcome) for outcome in mild if outcome.case.n <= 16 and not outcome.case.step]
    affine = [probe for probe in probes if "B ≠ 0" not in probe.outcome.case.traits]
    free = [probe for probe in affine if not probe.c.any() and probe.x.any()]
    if not all(probe.outcome.right for probe in free):
        yield from _wrong_map(free)
    elif not all(probe.outcome.right for probe in affine):
        yield from _wrong_offset([probe for probe in affine if probe.c.any()])
    elif not all(probe.outcome.right for probe in probes):
        yield from _wrong_linearization([probe for probe in probes if probe not in affine])
    if all(outcome.right for outcome in judged if not outcome.case.step):
        yield [Finding("stale_state", "First steps are right but later ones are not: a stale factorisation or warm start is carried over.")]
    yield from _lower_precision(judged)
    yield from _by_pattern(judged, free)


def _wrong_map(free: Sequence[_Probe]) -> Iterator[list[Finding]]:
    for slack in (1, 10):
        for factor, scaled in mistakes.STEP_FACTORS.items():
            for formula, findings in mistakes.formulas():
                if findings + scaled and _fits(free, lambda p: p.apply(formula, eta=factor * p.eta), slack):  # noqa: B023
                    yield findings + scaled
        first = free[0]
        right, result = first.apply(mistakes.cayley), first.outcome.result
        gain = float((result * right).sum() / (right * right).sum())
        if _fits(free, lambda p: gain * p.apply(mistakes.cayley)):  # noqa: B023
            yield [Finding("gain", f"Right angle, wrong gain: every result is {gain:.12g} times the right one.")]
        moved, turned = first.x - result, first.eta / 2 * first.G @ (first.x + result)
        ratio = float((moved * turned).sum() / (turned * turned).sum())
        if math.isfinite(ratio) and ratio and _fits(free, lambda p: p.apply(mistakes.cayley, eta=ratio * p.eta)):  # noqa: B023
            yield [Finding("step_size", f"It takes the step for {ratio:.12g} times η.")]
        # Only a fine format can tell a formula with a large rounding error from its neighbours.
        if first.outcome.precision.eps > 1e-6:
            break
    if any(_fits(free, lambda p: p.apply(mistakes.cayley, eta=eta)) for eta in (1, 2, -1, -2)):  # noqa: B023
        yield [Finding("step_size", "η is ignored: the step is the same for every η.")]
    if free[0].first:
        yield from _wrong_players(free)


def _wrong_players(free: Sequence[_Probe]) -> Iterator[list[Finding]]:
    def alternating(probe: _Probe, u_first: bool) -> np.ndarray:
        leads = (np.arange(len(probe.x)) < probe.first) == u_first
        x = probe.x - probe.eta * leads * (probe.G @ probe.x)
        return x - probe.eta * ~leads * (probe.G @ x)

    def cooperating(probe: _Probe) -> np.ndarray:
        hS = probe.eta / 2 * (np.triu(probe.G) - np.tril(probe.G))
        return 2 * np.linalg.lstsq(np.eye(len(hS)) + hS, probe.x)[0] - probe.x

    if any(_fits(free, lambda probe: alternating(probe, order)) for order in (True, False)):  # noqa: B023
        yield [Finding("alternating", "It is alternating descent-ascent: each player takes an explicit step in turn.")]
    if _fits([probe for probe in free if probe.outcome.case.level <= 1], cooperating, 3):
        yield [Finding("same_direction", "One player has a reversed sign: both descend, so G is symmetric.")]


def _wrong_offset(probes: Sequence[_Probe]) -> Iterator[list[Finding]]:
    for factor, finding in mistakes.OFFSETS:
        if _fits(probes, lambda p: p.apply(mistakes.cayley) + p.apply(lambda z: factor(z, p.eta), p.c)):  # noqa: B023
            yield [finding]
    for on_a, on_b, finding in mistakes.PLAYER_OFFSETS if probes[0].first else ():

        def predict(p: _Probe) -> np.ndarray:
            c = p.c * np.where(np.arange(len(p.c)) < p.first, on_a, on_b)  # noqa: B023
            return p.apply(mistakes.cayley) - p.eta * p.apply(lambda z: 1 / (1 + z / 2), c)

        if _fits(probes, predict):
            yield [finding]
    if np.mean([not probe.outcome.right for probe in probes if probe.outcome.case.level >= 0.5] or [0]) > 0.8:
        yield [mistakes.misplaced("the step is right for c = 0 only")]


def _wrong_linearization(probes: Sequence[_Probe]) -> Iterator[list[Finding]]:
    def B(probe: _Probe) -> np.ndarray:
        return np.asarray(probe.outcome.case.inputs["B"], float)

    def skew_only(p: _Probe) -> np.ndarray:
        return p.x - p.eta * p.apply(lambda z: 1 / (1 + z / 2), nonlinear.field(p.G, p.c, B(p), p.x))

    if _fits(probes, skew_only):
        yield [Finding("partial_jacobian", "Its Jacobian is G alone: the derivative of the nonlinear term is left out.")]
    for linearized, name in ((True, "linearly implicit step, with one Newton iteration"), (False, "full nonlinear step")):
        if _fits(probes, lambda p: nonlinear.certified_step(p.G, p.c, B(p), p.x, p.eta, linearized=linearized)[0]):  # noqa: B023
            yield [Finding("other_step", f"It is the {name}, which is not the kind being checked.")]


def _wrong_gradients(answered: Sequence[Outcome]) -> Iterator[Finding]:
    for name in dict.fromkeys(name for o in answered for name, error in o.errors.items() if error > o.allowed / 2 and not o.right):
        given = [outcome for outcome in answered if name in outcome.outputs]
        how = ""
        for factor, words in ((0, "zero"), (-1, "of reversed sign"), (2, "twice too large"), (0.5, "half of what it should be")):
            if all(norm(o.outputs[name] - factor * o.case.expected[name]) <= 2 * o.allowed * o.case.scales[name] for o in given):
                how = f": it is {words}"
        yield Finding(f"gradient_{name}", f"The gradient in {name} is wrong{how}.")


def _lower_precision(judged: Sequence[Outcome]) -> Iterator[list[Finding]]:
    """Rounding leaves about eps in nearly every case. A solver's tolerance leaves none in the easy ones."""
    for lower in (precision for precision in PRECISIONS.values() if precision.eps > judged[0].precision.eps):
        within = [o for o in judged if 0 < o.case.stiffness <= min(10, lower.judged_up_to) and "very large or small inputs" not in o.case.traits]
        telling = [o.error / lower.eps for o in within if o.case.level >= 0.5 and o.case.n > 3 and "x = 0" not in o.case.traits]
        fits = all(o.error <= lower.allowed(o.case.n, o.case.stiffness) for o in within) and not all(o.right for o in within)
        if fits and telling and np.mean(np.array(telling) > 1e-3) > 0.95 and np.quantile(telling, 0.75) > 0.02 and np.quantile(telling, 0.9) < 30 * np.quantile(telling, 0.25):
            yield [Finding("lower_precision", f"Lower precision inside: its errors are those of rounding to about {lower.name}.")]


def _diverges(judged: Sequence[Outcome]) -> bool:
    """Whether it blows up in most cases soon past η‖G‖ = 2, and in none before."""

    def blown(outcome: Outcome) -> bool:
        return outcome.error > 5 and (outcome.fault is None or outcome.fault.mistake == "not_finite")

    past = [blown(outcome) for outcome in judged if 7 < outcome.case.stiffness <= 100]
    return bool(past) and np.mean(past) > 0.7 and not any(blown(o) for o in judged if o.case.stiffness <= 1)


def _by_pattern(judged: Sequence[Outcome], free: Sequence[_Probe]) -> Iterator[list[Finding]]:
    wrong = [outcome for outcome in judged if not outcome.right]
    eps, where = judged[0].precision.eps, _where(wrong, judged)
    squared = all(o.error <= 30 * o.case.n * eps * o.case.stiffness**2 or eps * o.case.stiffness**2 > 1e-2 for o in wrong)
    if squared and min(outcome.case.stiffness for outcome in wrong) > 50 and (
        all("a singular G" in o.case.traits or o.case.n > 2 for o in wrong) and not any(o.fault for o in wrong if o.case.stiffness < 1e3)
    ):
        text = "The formula is right but not backward stable: its error grows like eps·(η‖G‖)², as with normal equations"
        yield [Finding("unstable", f"{text} or a product with an explicit inverse. It fails {where}.")]
    advice = "For an iterative solver, declare its rtol and eta_range."
    small = [probe for probe in free if probe.outcome.case.level <= 0.1]
    errors = [o.error for o in judged if 0 < o.case.stiffness <= 100 and "x = 0" not in o.case.traits]
    for factor, scaled in mistakes.STEP_FACTORS.items():
        near = [probe.distance(probe.apply(mistakes.cayley, eta=factor * probe.eta)) - probe.outcome.allowed for probe in small]
        if not near or max(near) > 5e-3:
            continue
        gradual = len({o.case.n for o in wrong if not o.fault}) > 2 and any(o.error < max(0.03, 3 * o.allowed) for o in wrong)
        if factor != 1 or _diverges(judged) or (gradual and min(errors) < max(errors) / 100):
            if factor == 1 or max(near) < 1e-4:
                yield [Finding("unconverged", f"{mistakes.UNCONVERGED}: it fails {where}. {advice}"), *scaled]


def _where(hit: Sequence[Outcome], judged: Sequence[Outcome]) -> str:
    """What the failing cases have in common."""
    if len(hit) == len(judged):
        return "in every case"
    shared = [trait for trait in hit[0].case.traits if all(trait in outcome.case.traits for outcome in hit)]
    for label, measure in (("η‖G‖ from", lambda o: o.case.level), ("sizes from", lambda o: o.case.n)):
        if (least := min(map(measure, hit))) > max(min(map(measure, judged)), 2 * (label == "sizes from")):
            shared.append(f"{label} {least:g}")
    return f"in {len(hit)} of {len(judged)} cases" + (f", all with {' and '.join(shared)}" if shared else "")
