"""Finding the wrong formula that reproduces a candidate's answers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.case import PLANES
from refimpl.testing.kinds import Kind
from refimpl.testing.kinds.kind import Explanations
from refimpl.testing.mistakes import Finding, Mistake, carried_to_offsets, mistake, with_factor
from refimpl.testing.outcome import Outcome
from refimpl.testing.problem import Part, Problem, distance, solve

MILD = 3
"""Up to this η‖G‖ a wrong formula still has a small rounding error of its own, so it can be matched closely."""

SMALL = 16
"""Cases up to this size are enough to identify a formula, and are quick to try."""

MOST_PROBES = 100
"""A user's own batch may hold thousands of answers. A formula that fits this many fits them all."""

CLEARLY = 50
"""One error counts as negligible beside another if it is this many times smaller."""

MOSTLY = 3
"""A mistake explains an error if it leaves no more than a third of it."""

GROSS = 1e-3
"""A formula is named from a loose fit only if the candidate is off by this much. Less may be a solver's tolerance."""

LOOSE_FIT_LIMITS = (MILD, 0.5, 0.1)
"""A loose fit is tried on ever shorter steps, since a solver inside the candidate may diverge on the longer ones."""


@dataclass(frozen=True)
class Probe:
    """An answer, to be compared with other formulas than the right one."""

    problem: Problem
    outcome: Outcome

    @cached_property
    def x_next(self) -> Array:
        return self.problem.x_next(self.outcome.answer.outputs)

    @cached_property
    def error(self) -> float:
        return distance(self.x_next, self.problem.x_next(self.outcome.case.expected)) / self.problem.scale

    def misfit(self, wrong: Mistake) -> float:
        """How far the answer is from that of a mistake."""
        predicted = wrong.answer(self.problem)
        size = distance(predicted)
        return distance(self.x_next, predicted) / max(size, self.problem.scale) if size < math.inf else math.inf


def formula_fits(kind: Kind, judged: Sequence[Outcome]) -> Explanations:
    """The mistakes that give the candidate's answers, to within rounding first, and then loosely."""
    probes = _probes(kind, judged)
    earlier_error = 0.0
    for part in Part:
        chosen = [probe for probe in probes if probe.problem.part is part][:MOST_PROBES]
        error = max((probe.error for probe in chosen if probe.error > probe.outcome.allowed), default=0)
        # A part takes the earlier ones for granted. So it is to blame only if their errors are negligible beside its.
        if error > CLEARLY * earlier_error:
            catalogue = _catalogue(kind, chosen[0], has_maps=any(probe.problem.part is Part.MAP for probe in probes))
            yield from _close_fits(catalogue, chosen)
            yield from _loose_fits(catalogue, chosen)
        earlier_error = max(earlier_error, error)


def _probes(kind: Kind, judged: Sequence[Outcome]) -> list[Probe]:
    """The answers that show a formula best, with the most telling first, so that a wrong guess is dropped at once.

    Very large or small inputs are left out, because an absolute tolerance spoils them.
    """
    usable = [outcome for outcome in judged if outcome.case.is_ordinary and outcome.case.step == 0]
    if not usable:
        return []
    # Where there are no mild or small cases, the nearest ones serve.
    stiffest = max(MILD, 10 * min(outcome.case.stiffness for outcome in usable))
    largest = max(SMALL, 1 + min(outcome.case.n for outcome in usable))
    mild = [outcome for outcome in usable if outcome.case.stiffness <= stiffest and outcome.case.n <= largest]
    mild.sort(key=lambda outcome: (outcome.right, -outcome.case.level, PLANES in outcome.case.traits))
    return [Probe(problem, outcome) for outcome in mild for problem in kind.comparable(outcome.answer)]


def _catalogue(kind: Kind, first: Probe, has_maps: bool) -> list[Mistake]:
    """The mistakes to try on the part of ``first``. ``has_maps`` says whether any probe has c = 0."""
    part = first.problem.part
    catalogue = [wrong for wrong in kind.catalogue() if wrong.part is part]
    # In a user's own data every c may be nonzero. A wrong map then has to be found there.
    stands_in = part is Part.OFFSET and not has_maps and first.problem.x.ndim == 1
    if stands_in:
        wrong_maps = (wrong for wrong in kind.mistakes if wrong.part is Part.MAP)
        catalogue += [carried for wrong in wrong_maps for carried in carried_to_offsets(wrong)]
    if part is Part.MAP or stands_in:
        catalogue += _measured_mistakes(first)
    return catalogue


def _step_ratio(problem: Problem, x_next: Array) -> float:
    """The multiple of η that best explains a step. The midpoint rule says x − x⁺ = ηF((x + x⁺)/2)."""
    moved = problem.x - x_next
    pushed = problem.eta * (problem.G @ (problem.x + x_next) / 2 + problem.c)
    return _best_factor(pushed, moved)


def _best_factor(model: Array, observed: Array) -> float:
    """The real number that takes ``model`` nearest to ``observed``."""
    return float(np.vdot(model, observed).real / np.vdot(model, model).real)


def _measured_mistakes(first: Probe) -> Iterator[Mistake]:
    """The mistakes that have a number in them, which is read off one answer."""
    gain = _best_factor(first.problem.step(), first.x_next)
    text = f"Right angle, wrong gain: every result is {gain:.12g} times the right one."
    yield mistake("gain", text, lambda problem: gain * problem.step())

    ratio = _step_ratio(first.problem, first.x_next)
    yield mistake("step_size", f"It takes the step for {ratio:.12g} times eta.", with_factor(Problem.step, ratio))

    eta = ratio * first.problem.eta
    text = f"eta is ignored: it takes the step for eta = {eta:.6g}, whatever it is given."
    yield mistake("step_size", text, lambda problem: problem.step(eta / problem.eta))

    # If ε is added to the diagonal of I + hG, the right equation for x⁺ is off by εx⁺.
    shift = _best_factor(first.x_next, _shifted_matrix(first.problem, 0) @ (first.problem.step() - first.x_next))
    text = f"It adds {shift:.3g} to the diagonal of I + hG. That matrix is never singular, and needs no such help."
    yield mistake("regularized", text, lambda problem: _regularized(problem, shift))


def _shifted_matrix(problem: Problem, shift: float) -> Array:
    return (1 + shift) * problem.identity + problem.eta / 2 * problem.G


def _regularized(problem: Problem, shift: float) -> Array:
    right_side = _shifted_matrix(problem, 0) @ problem.step()
    return solve(_shifted_matrix(problem, shift), right_side)


def _close_fits(catalogue: Sequence[Mistake], probes: Sequence[Probe]) -> Explanations:
    """A mistake fits if it leaves only rounding, and accounts for most of the worst error."""
    leftover = max(probe.error for probe in probes) / MOSTLY
    for wrong in catalogue:
        if all(probe.misfit(wrong) <= min(probe.outcome.allowed, leftover) for probe in probes):
            yield list(wrong.findings)


def _loose_fits(catalogue: Sequence[Mistake], probes: Sequence[Probe]) -> Explanations:
    """A wrong formula that is solved only to a tolerance is still far nearer to its answers than the right one is."""
    for limit in LOOSE_FIT_LIMITS:
        within = [probe for probe in probes if probe.outcome.case.stiffness <= limit]
        within.sort(key=lambda probe: -probe.error)
        if not within or within[0].error < max(GROSS, within[0].outcome.allowed):
            return
        # An answer that has blown up is far from everything, and that must not make everything fit.
        reach = min(within[0].error, 1) / CLEARLY
        for wrong in catalogue:
            # A series is left to the close fits. An iteration that stops on a tolerance resembles many of them.
            is_series = any(finding.mistake == "truncated_series" for finding in wrong.findings)
            if not is_series and all(probe.misfit(wrong) <= reach + probe.outcome.allowed for probe in within):
                misfit = max(probe.misfit(wrong) for probe in within)
                if misfit < within[0].error / MOSTLY:
                    *others, last = wrong.findings
                    remark = f"That fits its answers within {misfit:.0e}, up to eta*norm(G) = {limit:g}."
                    yield [*others, Finding(last.mistake, f"{last.text} {remark}")]
