"""The known mistakes on a user's own inputs, which cannot be chosen so as to show them."""

import math
from collections.abc import Sequence
from dataclasses import replace

from refimpl.testing.fitting import Probe
from refimpl.testing.kinds import Kind
from refimpl.testing.mistakes import Finding, Mistake, carried_to_offsets
from refimpl.testing.outcome import Outcome
from refimpl.testing.precision import Precision
from refimpl.testing.problem import Part, Problem, distance
from refimpl.testing.tolerance import tells_apart
from refimpl.testing.verdict import MOST_TELLING

LIKENESS = 5
"""An output shows a mistake if it is this many times nearer to that mistake's answer than to the right one."""

MOST_TRIED = 16
"""The mistakes are tried on this many of a batch's matrices."""


def _essential_mistakes(kind: Kind, problem: Problem) -> list[Mistake]:
    essential = [wrong for wrong in kind.mistakes if wrong.essential]
    wrong_maps = [wrong for wrong in essential if wrong.part is Part.MAP]
    if problem.part is Part.MAP:
        return wrong_maps
    carried = [carried for wrong in wrong_maps for carried in carried_to_offsets(wrong)]
    return carried + [wrong for wrong in essential if wrong.part is Part.OFFSET]


def with_likeness_test(
    kind: Kind, precision: Precision, outcomes: Sequence[Outcome]
) -> tuple[list[Outcome], list[Finding]]:
    """Fail an output that is within the tolerance, but is plainly the answer of a known mistake.

    The user's steps may be so short that even the identity is within the tolerance, and they cannot be sharpened.
    """
    suspects = [
        Probe(problem, outcome)
        for outcome in outcomes
        for problem in kind.problems(outcome.case)
        if outcome.error > _least_suspect_error(problem, precision)
    ]
    suspects.sort(key=lambda probe: -probe.error)
    for probe in suspects[:MOST_TRIED]:
        for wrong in _essential_mistakes(kind, probe.problem):
            if LIKENESS * probe.misfit(wrong) < probe.error:
                # Its tolerance becomes half of the way to the mistake.
                sharpened = replace(probe.outcome, allowed=probe.error / 2)
                judged = [sharpened if outcome is probe.outcome else outcome for outcome in outcomes]
                return judged, list(wrong.findings)
    return list(outcomes), []


def _least_suspect_error(problem: Problem, precision: Precision) -> float:
    """A smaller error than this may be rounding, whatever it resembles."""
    right = problem.x_next(problem.case.expected)
    unavoidable = distance(precision.round(right), right) / problem.scale
    step_length = distance(right, problem.x) / problem.scale
    # An error is notable beside the rounding of the easiest cases, or beside a step that is shorter still.
    notable = min(precision.planes_multiple * precision.eps / 2, step_length / 4)
    # A step below an eighth of eps is lost when it is added to x, so leaving it out is no mistake.
    return max(notable, LIKENESS * unavoidable, precision.eps / 8)


def indistinguishable(kind: Kind, outcomes: Sequence[Outcome]) -> tuple[str, ...]:
    """The mistakes that stay within the tolerance on the batch's most telling steps."""
    telling = sorted(outcomes, key=lambda outcome: abs(math.log(outcome.case.level / MOST_TELLING)))
    hidden: dict[tuple[Part, int], str] = {}
    caught: set[tuple[Part, int]] = set()
    for outcome in telling[:MOST_TRIED]:
        (problem,) = kind.problems(outcome.case)
        right = problem.x_next(outcome.case.expected)
        for number, wrong in enumerate(_essential_mistakes(kind, problem)):
            key = (problem.part, number)
            if key in caught:
                continue
            if tells_apart(distance(wrong.answer(problem), right) / problem.scale, outcome.allowed):
                caught.add(key)
            else:
                hidden[key] = wrong.findings[0].mistake
    return tuple(dict.fromkeys(name for key, name in hidden.items() if key not in caught))
