"""Judging answers so that a pass means something.

Every known mistake is tried on the very cases that the candidate answered. If one comes near to passing, the cases
of uncoupled planes are held to a sharper tolerance. If one would pass even so, the candidate can fail but cannot pass.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from refimpl._core.arrays import Array
from refimpl.testing.case import PLANES, Case
from refimpl.testing.kinds import Kind
from refimpl.testing.mistakes import Mistake, mistake
from refimpl.testing.outcome import Answer, Outcome
from refimpl.testing.precision import round_to_bits
from refimpl.testing.problem import Problem, distance
from refimpl.testing.scope import Scope
from refimpl.testing.tolerance import SURE_MARGIN, Tolerance, tells_apart

MOST_TELLING = 2.5
"""Just past η‖G‖ = 2 the series have diverged, and rounding has hardly grown. Cases near here are tried first."""

WIDE_MARGIN = 4
"""The tolerance is sharpened unless each mistake fails by this factor, since a mistake has milder relatives."""


class InconclusiveError(ValueError):
    """The options leave no cases that tell the right formula from every known mistake. ``mistakes`` names those."""

    def __init__(self, message: str, mistakes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.mistakes = tuple(mistakes)


def judge(kind: Kind, scope: Scope, answers: Sequence[Answer], excused: Collection[str] = ()) -> list[Outcome]:
    """The outcome of each answer.

    If they are all right, but a mistake that is not ``excused`` would pass too, this raises InconclusiveError.
    """
    tolerance = Tolerance(scope.precision, scope.rtol, scope.atol)
    judged = [answer for answer in answers if kind.counts(answer.case) and tolerance.judges(answer.case)]
    if not any(answer.case.stiffness for answer in judged):
        raise InconclusiveError(
            f"No case that counts in {scope.precision.name} lies within eta_range and sizes, at this rtol and atol. "
            "Widen the ranges, or lower the tolerances."
        )

    unseen = blind_spots(kind, judged, tolerance, WIDE_MARGIN)
    if unseen:
        tolerance = replace(tolerance, sharp=True)
        unseen = [name for name in blind_spots(kind, judged, tolerance) if name not in excused]

    counted = {answer.case for answer in judged}
    outcomes = [Outcome(answer, tolerance.allowed(answer.case), answer.case in counted) for answer in answers]
    if unseen and not any(outcome.failed for outcome in outcomes):
        raise InconclusiveError(
            f"A pass would mean too little. In {scope.precision.name}, with these options, the cases cannot tell the "
            f"right formula from these mistakes: {', '.join(unseen)}. Bring eta_range nearer to (0, 3), widen sizes, "
            "lower rtol or atol, or check the same code in a finer dtype.",
            unseen,
        )
    return outcomes


def blind_spots(kind: Kind, judged: Sequence[Answer], tolerance: Tolerance, margin: float = SURE_MARGIN) -> list[str]:
    """The names of the mistakes that are within ``margin`` tolerances on all of these cases."""
    cases = tuple(answer.case for answer in judged if answer.case.stiffness)
    return [*_unseen_formulas(kind, cases, tolerance, margin), *kind.unseen(judged, tolerance)]


@lru_cache(maxsize=16)
def _unseen_formulas(kind: Kind, selected: tuple[Case, ...], tolerance: Tolerance, margin: float) -> tuple[str, ...]:
    """This does not depend on the candidate, so checks with the same options share it."""
    cases = sorted(
        selected,
        key=lambda case: (abs(math.log(case.stiffness / MOST_TELLING)) // 1, PLANES not in case.traits),
    )
    largest = max((case.n for case in cases), default=0)
    # The first few cases catch nearly every mistake, so the others are worked out only when they are needed.
    problems_of = cache(kind.problems)

    def is_caught(wrong: Mistake) -> bool:
        for case in cases:
            for problem in problems_of(case):
                if problem.part is wrong.part:
                    gap = distance(wrong.answer(problem), problem.x_next(problem.case.expected)) / problem.scale
                    if tells_apart(gap, tolerance.allowed(case), margin):
                        return True
        return False

    unseen: dict[str, None] = {}
    for wrong in [*kind.catalogue(), *_coarser_formats(tolerance)]:
        names = [finding.mistake for finding in wrong.findings]
        if wrong.essential and wrong.least_size <= largest and not unseen.keys() >= set(names) and not is_caught(wrong):
            unseen |= dict.fromkeys(names)
    return tuple(unseen)


def _coarser_formats(tolerance: Tolerance) -> list[Mistake]:
    """Rounding G to float32 within float64, or to TF32 within float32. A declared tolerance may excuse that."""
    bits = tolerance.precision.shortcut_bits
    if bits is None or tolerance.rtol or tolerance.atol:
        return []

    def answer(problem: Problem) -> Array:
        return replace(problem, G=round_to_bits(problem.G, bits)).step()

    return [mistake("lower_precision", "G is rounded to a coarser format.", answer)]
