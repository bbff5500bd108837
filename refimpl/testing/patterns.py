"""What the pattern of a candidate's errors says, where its formula is right or cannot be found."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refimpl.testing.case import AT_REST, PLANES, SCALED
from refimpl.testing.kinds.kind import Explanations
from refimpl.testing.mistakes import UNCONVERGED, Finding
from refimpl.testing.outcome import NOT_FINITE, Outcome, where
from refimpl.testing.precision import FLOAT16, PRECISIONS, Precision
from refimpl.testing.scope import Scope
from refimpl.testing.tolerance import SOLVER_MARGIN, Tolerance, sensitivity

NEARLY_RIGHT = 0.03
"""An error below this may be a solver's. A wrong formula is further off on a step of moderate length."""

TINY = 30
"""Inputs count as tiny if they are this many times smaller than usual. float32 cases are up to 4,096 times smaller."""


def _is_ordinary(outcome: Outcome) -> bool:
    """Whether the case moves a state of ordinary size."""
    return outcome.case.stiffness > 0 and not {SCALED, AT_REST} & set(outcome.case.traits)


def lower_precision(precision: Precision, judged: Sequence[Outcome]) -> Explanations:
    """The errors stay within what a coarser format is allowed, and look like its rounding."""
    for lower in PRECISIONS.values():
        within = [o for o in judged if _is_ordinary(o) and o.case.stiffness <= min(10, lower.judged_up_to)]
        if lower.eps <= precision.eps or all(o.right for o in within):
            continue
        if all(o.error <= Tolerance(lower).allowed(o.case) for o in within) and _looks_like_rounding(lower, within):
            name = "float16, or to TF32 in matrix products" if lower is FLOAT16 else lower.name
            text = f"Lower precision inside: its errors are those of rounding to about {name}."
            yield [Finding("lower_precision", text)]


def _looks_like_rounding(lower: Precision, within: Sequence[Outcome]) -> bool:
    """Rounding leaves about eps in nearly every case. A solver's tolerance leaves nothing in the easy ones."""
    # On short steps only the planes that are made hard to round may show it.
    if all(PLANES in o.case.traits and _must_round(o, lower) for o in within if not o.right):
        return all(o.error > lower.eps * o.case.stiffness / 10 for o in within if not o.right)

    # The shortest steps, the planes and the smallest matrices may have too little to round.
    top = min(1, max(o.case.level for o in within))
    dense = [o for o in within if o.case.level >= top / 2 and PLANES not in o.case.traits and o.case.n > 2]
    in_eps = [o.error / lower.eps for o in dense if _must_round(o, lower)]
    if not in_eps:
        return False
    least, low, high, most = np.quantile(in_eps, [0.02, 0.25, 0.75, 0.9])
    is_everywhere = least > 1e-3 * top
    is_of_that_size = high > 0.02 * top
    is_even = most < 30 * low
    return bool(is_everywhere and is_of_that_size and is_even)


def _must_round(outcome: Outcome, lower: Precision) -> bool:
    matrix = next(iter(outcome.case.inputs.values()))
    with np.errstate(over="ignore"):
        return bool((lower.round(matrix) != matrix).any())


def absolute_tolerance(outcomes: Sequence[Outcome]) -> Explanations:
    """An error of a fixed size is small beside an ordinary state or field, and large beside a tiny one."""
    # The solver may also diverge, so shorter steps are looked at if the longer ones show nothing.
    for limit in (1, 0.1):
        yield from _absolute_tolerance(outcomes, limit)


def _absolute_tolerance(outcomes: Sequence[Outcome], stiffest: float) -> Explanations:
    mild = [o for o in outcomes if 0 < o.case.stiffness <= stiffest and not o.fault]
    ordinary = [o for o in mild if _is_ordinary(o)]
    usual_error = max((o.error for o in ordinary), default=math.inf)
    if usual_error > NEARLY_RIGHT:
        return
    usual_sensitivity = max(sensitivity(o.case) for o in ordinary)
    largest = max(o.case.n for o in ordinary)
    tiny = [o for o in mild if sensitivity(o.case) > TINY * usual_sensitivity and o.case.n <= largest]
    spoilt = [o for o in tiny if not o.right and o.error > TINY * usual_error]
    if not spoilt:
        return

    atol = max(o.error * math.sqrt(o.case.n) / sensitivity(o.case) for o in ordinary + tiny)
    enough = 10.0 ** math.ceil(math.log10(atol))
    text = (
        f"It stops on an absolute tolerance: it leaves errors of up to {atol:.0e}, however small the inputs are. "
        f"If that is meant, declare the solver's tolerance as atol, or try atol={enough:.0e}."
    )
    finding = Finding("absolute_tolerance", text)
    with_atol = [
        replace(o, allowed=o.allowed + SOLVER_MARGIN * enough * sensitivity(o.case))
        for o in outcomes
        if o.judged and SCALED not in o.case.traits
    ]
    if all(o.right for o in with_atol):
        yield [finding]
    # A tiny G comes with a huge η, which may trouble a candidate for other reasons. A tiny state leaves no doubt.
    elif any((o.case.step_size or 0) < TINY for o in spoilt):
        yield [finding, _unconverged_finding(with_atol)]


def unstable(precision: Precision, judged: Sequence[Outcome]) -> Explanations:
    """Right on mild steps, with an error that grows with the square of the stiffness."""

    def grows_with_the_square(outcome: Outcome) -> bool:
        case = outcome.case
        expected = precision.eps * case.stiffness**2
        # Once that estimate is large no digit is left, and any error fits it.
        fits = expected > 1e-2 or outcome.error <= 30 * case.n * expected
        return case.stiffness > 50 and case.n > 2 and fits

    wrong = [outcome for outcome in judged if not outcome.right]
    if all(map(grows_with_the_square, wrong)):
        text = (
            "The formula is right but not backward stable: its error grows like eps*(eta*norm(G))^2, as with normal "
            f"equations or an explicit inverse times I - hG. It fails {where(wrong, judged)}. "
            "If it never meets such long steps, declare eta_range."
        )
        yield [Finding("unstable", text)]


def diverges(judged: Sequence[Outcome]) -> bool:
    """Whether it blows up in most cases soon past η‖G‖ = 2, and in none of the short steps."""

    def is_blown(outcome: Outcome) -> bool:
        # A result that keeps the norm is off by 2 at most.
        return outcome.error > 5 and outcome.fault in (None, NOT_FINITE)

    past = [is_blown(outcome) for outcome in judged if 2.5 < outcome.case.stiffness <= 100]
    before = [is_blown(outcome) for outcome in judged if outcome.case.level <= 0.1]
    return sum(past) > 0.7 * len(past) and not any(before)


def unconverged(scope: Scope, judged: Sequence[Outcome]) -> Explanations:
    """Nearly right for short steps, and then divergent, or worse by degrees whatever the size."""
    ordinary = [outcome for outcome in judged if _is_ordinary(outcome)]
    if not ordinary:
        return
    shortest = max(0.1, min(outcome.case.level for outcome in ordinary))
    if any(o.error > o.allowed + NEARLY_RIGHT / 6 for o in ordinary if o.case.level <= shortest):
        return

    wrong = [outcome for outcome in judged if not outcome.right]
    moderate = [outcome for outcome in ordinary if outcome.case.level <= max(100, shortest)]
    errors = [outcome.error for outcome in moderate]
    is_uneven = min(errors) < max(errors) / 100
    fails_narrowly = any(o.allowed < o.error < max(NEARLY_RIGHT, 3 * o.allowed) for o in moderate)
    sizes = {outcome.case.n for outcome in ordinary}
    wrong_sizes = {outcome.case.n for outcome in wrong if not outcome.fault}
    at_many_sizes = len(wrong_sizes) >= min(3, len(sizes))
    # A candidate that declares a tolerance is known to iterate.
    only_on_long_steps = bool(scope.rtol or scope.atol) and all(outcome.case.level > shortest for outcome in wrong)
    if (is_uneven and fails_narrowly and at_many_sizes) or only_on_long_steps or diverges(judged):
        yield [_unconverged_finding(judged)]


def _unconverged_finding(judged: Sequence[Outcome]) -> Finding:
    wrong = [outcome for outcome in judged if not outcome.right]
    advice = "An iterative solver may declare rtol, atol and eta_range."
    return Finding("unconverged", f"{UNCONVERGED}: it fails {where(wrong, judged)}. {advice}")
