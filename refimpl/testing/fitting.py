"""Which wrong formula reproduces a candidate's answers to the mild cases."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from refimpl._core.arrays import norm
from refimpl.testing import mistakes, nonlinear
from refimpl.testing.mistakes import Finding, Scalar, cayley, resolvent
from refimpl.testing.outcome import Outcome

Explanations = Iterator[list[Finding]]


class Probe:
    """An answer, to be compared with other formulas than the right one."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome, (self.G, self.c, self.x, self.eta) = outcome, outcome.linear
        self.B = np.asarray(outcome.case.inputs.get("B", 0), float)
        self.is_u = np.arange(len(self.x)) < len(outcome.case.inputs.get("u", ()))

    @cached_property
    def _spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        mu, V = np.linalg.eigh(1j * self.G)
        return -1j * mu, V

    def apply(self, formula: Scalar, vector: np.ndarray | None = None, factor: float = 1) -> np.ndarray:
        """formula(factor·ηG) times x, or times another vector."""
        eigenvalues, V = self._spectrum
        coordinates = V.conj().T @ (self.x if vector is None else vector)
        return ((V * formula(factor * self.eta * eigenvalues)) @ coordinates).real

    def distance(self, predicted: np.ndarray) -> float:
        return norm(self.outcome.result - predicted) / max(norm(predicted), *self.outcome.case.scales.values())


def _fits(probes: Sequence[Probe], predictions: Iterable[np.ndarray], slack: float = 1) -> bool:
    pairs = zip(probes, predictions, strict=True)
    return bool(probes) and all(probe.distance(guess) <= slack * probe.outcome.allowed for probe, guess in pairs)


def wrong_map(free: Sequence[Probe]) -> Explanations:
    """For probes with c = 0."""
    # A formula may have a large rounding error of its own, but only a fine format can allow for that.
    for slack in (1, 10) if free[0].outcome.precision.eps < 1e-6 else (1,):
        for factor, scaled in mistakes.STEP_FACTORS.items():
            for formula, findings in mistakes.formulas():
                if findings + scaled and _fits(free, (p.apply(formula, factor=factor) for p in free), slack):
                    yield findings + scaled
    first = free[0]
    right, result = first.apply(cayley), first.outcome.result
    gain = float((result * right).sum() / (right * right).sum())
    if _fits(free, (gain * p.apply(cayley) for p in free)):
        yield [Finding("gain", f"Right angle, wrong gain: every result is {gain:.12g} times the right one.")]
    moved, turned = first.x - result, first.eta / 2 * first.G @ (first.x + result)
    ratio = float((moved * turned).sum() / (turned * turned).sum())
    if math.isfinite(ratio) and _fits(free, (p.apply(cayley, factor=ratio) for p in free)):
        yield [Finding("step_size", f"It takes the step for {ratio:.12g} times η.")]
    if any(_fits(free, (p.apply(cayley, factor=eta / p.eta) for p in free)) for eta in (1, 2, -1, -2)):
        yield [Finding("step_size", "η is ignored: the step is the same for every η.")]
    if first.is_u.any():
        yield from _wrong_players(free)


def _wrong_players(free: Sequence[Probe]) -> Explanations:
    def alternating(probe: Probe, leads: np.ndarray) -> np.ndarray:
        x = probe.x - probe.eta * leads * (probe.G @ probe.x)
        return x - probe.eta * ~leads * (probe.G @ x)

    def cooperating(probe: Probe) -> np.ndarray:
        hS = probe.eta / 2 * (np.triu(probe.G) - np.tril(probe.G))
        return 2 * np.linalg.lstsq(np.eye(len(hS)) + hS, probe.x)[0] - probe.x

    if any(_fits(free, (alternating(p, p.is_u == u_first) for p in free)) for u_first in (True, False)):
        yield [Finding("alternating", "It is alternating descent-ascent: each player takes an explicit step in turn.")]
    # A symmetric I + hS is singular at η‖G‖ = 2.
    safe = [probe for probe in free if probe.outcome.case.level <= 1]
    if _fits(safe, map(cooperating, safe), 3):
        yield [Finding("same_direction", "One player has a reversed sign: both descend, so G is symmetric.")]


def wrong_offset(probes: Sequence[Probe]) -> Explanations:
    """For probes with c ≠ 0, where those with c = 0 are right."""
    for formula, power, finding in mistakes.OFFSETS:
        if _fits(probes, (p.apply(cayley) - p.eta**power * p.apply(formula, p.c) for p in probes)):
            yield [finding]
    for on_a, on_b, finding in mistakes.PLAYER_OFFSETS if probes[0].is_u.any() else ():
        pushes = (p.eta * p.apply(resolvent, p.c * np.where(p.is_u, on_a, on_b)) for p in probes)
        if _fits(probes, (p.apply(cayley) - push for p, push in zip(probes, pushes, strict=True))):
            yield [finding]
    telling = [probe.outcome for probe in probes if probe.outcome.case.level >= 0.5]
    if sum(not outcome.right for outcome in telling) > 0.8 * len(telling):
        yield [mistakes.misplaced("the step is right for c = 0 only")]


def wrong_linearization(probes: Sequence[Probe]) -> Explanations:
    """For probes with B ≠ 0, where the affine ones are right."""
    if _fits(probes, (p.x - p.eta * p.apply(resolvent, nonlinear.field(p.G, p.c, p.B, p.x)) for p in probes)):
        yield [Finding("partial_jacobian", "Its Jacobian is G alone: the nonlinear term's derivative is left out.")]
    for linearized, name in ((True, "linearly implicit step"), (False, "full nonlinear step")):
        steps = (nonlinear.certified_step(p.G, p.c, p.B, p.x, p.eta, linearized=linearized)[0] for p in probes)
        if _fits(probes, steps):
            yield [Finding("other_step", f"It is the {name}, which is not the kind being checked.")]


def wrong_gradients(answered: Sequence[Outcome]) -> Iterator[Finding]:
    factors = {0: "zero", -1: "of reversed sign", 2: "twice too large", 0.5: "half of what it should be"}
    wrong = (name for o in answered if not o.right for name, error in o.errors.items() if error > o.allowed / 2)
    for name in dict.fromkeys(wrong):
        given = [outcome for outcome in answered if name in outcome.outputs]
        how = ""
        for factor, words in factors.items():
            gaps = (
                norm(o.outputs[name] - factor * o.case.expected[name]) / o.case.scales[name] / o.allowed for o in given
            )
            how = f": it is {words}" if max(gaps) <= 2 else how
        yield Finding(f"gradient_{name}", f"The gradient in {name} is wrong{how}.")
