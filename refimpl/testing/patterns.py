"""What the pattern of a candidate's errors says, where its formula is right or cannot be found.

These rules only choose the words for a failure, and never decide a verdict. Their thresholds are loose on purpose:
each lies between the behaviours that it separates in the planted mistakes of the tests.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from refimpl.testing.case import PLANES, SCALED
from refimpl.testing.kinds.kind import Explanations
from refimpl.testing.mistakes import UNCONVERGED, Finding
from refimpl.testing.outcome import NOT_FINITE, Outcome, where
from refimpl.testing.precision import FLOAT16, PRECISIONS, Precision
from refimpl.testing.scope import Scope
from refimpl.testing.tolerance import SOLVER_MARGIN, Tolerance, sensitivity

SHORT = 0.1
"""Up to this η‖G‖, any iteration converges within a few rounds."""

MODERATE = 100
"""Up to this η‖G‖, rounding is still small beside a solver's error. Past it, the square of η‖G‖ starts to show."""

NEARLY_RIGHT = 0.03
"""An error below this may be a solver's. A wrong formula is further off on a step of moderate length."""

SHORT_STEP_ERROR = SHORT**2 / 2
"""The error of explicit Euler on a short step. A solver that has done anything at all is nearer."""

BLOWN_UP = 5
"""A result that keeps the norm is off by 2 at most, so an error above this is divergence."""

FAR_APART = 30
"""Two errors or two sizes are of different orders if one is this many times the other."""


def lower_precision(precision: Precision, judged: Sequence[Outcome]) -> Explanations:
    """The errors stay within what a coarser format is allowed, and look like its rounding."""
    for lower in PRECISIONS.values():
        stiffest = min(MODERATE / 10, lower.judged_up_to)
        within = [outcome for outcome in judged if outcome.case.is_ordinary and outcome.case.stiffness <= stiffest]
        if lower.eps <= precision.eps or all(outcome.right for outcome in within):
            continue
        would_pass = all(outcome.error <= Tolerance(lower).allowed(outcome.case) for outcome in within)
        if would_pass and _looks_like_rounding(lower, within):
            name = "float16, or to TF32 in matrix products" if lower is FLOAT16 else lower.name
            text = f"Lower precision inside: its errors are those of rounding to about {name}."
            yield [Finding("lower_precision", text)]


def _looks_like_rounding(lower: Precision, within: Sequence[Outcome]) -> bool:
    """Rounding leaves about eps in nearly every case. A solver's tolerance leaves nothing in the easy ones."""
    # On short steps only the planes that are made hard to round may show it. Rounding G moves them by eps·η‖G‖/2.
    wrong = [outcome for outcome in within if not outcome.right]
    if all(PLANES in outcome.case.traits and _must_round(outcome, lower) for outcome in wrong):
        return all(outcome.error > lower.eps * outcome.case.stiffness / 10 for outcome in wrong)

    # The shortest steps, the planes and the smallest matrices may have too little to round.
    top = min(1, max(outcome.case.level for outcome in within))
    in_eps = [
        outcome.error / (lower.eps * top)
        for outcome in within
        if outcome.case.level >= top / 2 and PLANES not in outcome.case.traits and outcome.case.n > 2
        if _must_round(outcome, lower)
    ]
    if not in_eps:
        return False
    least, low, high, most = np.quantile(in_eps, [0.02, 0.25, 0.75, 0.9])
    is_everywhere = least > 1e-3
    is_of_that_size = high > 0.02
    is_even = most < FAR_APART * low
    return bool(is_everywhere and is_of_that_size and is_even)


def _must_round(outcome: Outcome, lower: Precision) -> bool:
    matrix = next(iter(outcome.case.inputs.values()))
    return bool((lower.round(matrix) != matrix).any())


def absolute_tolerance(outcomes: Sequence[Outcome]) -> Explanations:
    """An error of a fixed size is small beside an ordinary state or field, and large beside a tiny one."""
    # The solver may also diverge, so the short steps are looked at by themselves if the longer ones show nothing.
    for stiffest in (1, SHORT):
        mild = [outcome for outcome in outcomes if 0 < outcome.case.stiffness <= stiffest and not outcome.fault]
        ordinary = [outcome for outcome in mild if outcome.case.is_ordinary]
        spoilt = _spoilt_by_being_tiny(mild, ordinary)
        if not spoilt:
            continue

        atol = max(
            outcome.error * math.sqrt(outcome.case.n) / sensitivity(outcome.case) for outcome in ordinary + spoilt
        )
        enough = 10.0 ** math.ceil(math.log10(atol))
        text = (
            f"It stops on an absolute tolerance: it leaves errors of up to {atol:.0e}, however small the inputs are. "
            f"If that is meant, declare the solver's tolerance as atol, or try atol={enough:.0e}."
        )
        finding = Finding("absolute_tolerance", text)
        with_atol = [
            replace(outcome, allowed=outcome.allowed + SOLVER_MARGIN * enough * sensitivity(outcome.case))
            for outcome in outcomes
            if outcome.judged and SCALED not in outcome.case.traits
        ]
        # A tiny G comes with a huge η, which may trouble a candidate for other reasons. A tiny state leaves no doubt.
        has_tiny_state = any((outcome.case.step_size or 0) < FAR_APART for outcome in spoilt)
        if all(outcome.right for outcome in with_atol):
            yield [finding]
        elif has_tiny_state:
            yield [finding, _unconverged_finding(with_atol)]


def _spoilt_by_being_tiny(mild: Sequence[Outcome], ordinary: Sequence[Outcome]) -> list[Outcome]:
    """The wrong answers to tiny inputs, if those to ordinary inputs of the same sizes are far better."""
    usual_error = max((outcome.error for outcome in ordinary), default=math.inf)
    if usual_error > NEARLY_RIGHT:
        return []
    usual_sensitivity = max(sensitivity(outcome.case) for outcome in ordinary)
    largest = max(outcome.case.n for outcome in ordinary)
    return [
        outcome
        for outcome in mild
        if not outcome.right and outcome.error > FAR_APART * usual_error and outcome.case.n <= largest
        if sensitivity(outcome.case) > FAR_APART * usual_sensitivity
    ]


def unstable(precision: Precision, judged: Sequence[Outcome]) -> Explanations:
    """Right on mild steps, with an error that grows with the square of the stiffness."""

    def grows_with_the_square(outcome: Outcome) -> bool:
        case = outcome.case
        estimate = FAR_APART * case.n * precision.eps * case.stiffness**2
        # Once the estimate nears 1 no digit is left, and any error fits it. A single plane cannot be ill-conditioned.
        fits = estimate > 1 or outcome.error <= estimate
        return case.level >= MODERATE and case.n > 2 and fits

    wrong = [outcome for outcome in judged if not outcome.right]
    if all(map(grows_with_the_square, wrong)):
        text = (
            "The formula is right but not backward stable: its error grows like eps*(eta*norm(G))^2, as with normal "
            f"equations or an explicit inverse times I - hG. It fails {where(wrong, judged)}. "
            "If it never meets such long steps, declare eta_range."
        )
        yield [Finding("unstable", text)]


def diverges(judged: Sequence[Outcome]) -> bool:
    """Whether it blows up on most steps soon past η‖G‖ = 2, and on no short one."""

    def is_blown(outcome: Outcome) -> bool:
        return outcome.error > BLOWN_UP and outcome.fault in (None, NOT_FINITE)

    past = [is_blown(outcome) for outcome in judged if 2.5 < outcome.case.stiffness <= MODERATE]
    short = [is_blown(outcome) for outcome in judged if outcome.case.level <= SHORT]
    return 3 * sum(past) > 2 * len(past) and not any(short)


def unconverged(scope: Scope, judged: Sequence[Outcome]) -> Explanations:
    """Nearly right for short steps, and then divergent, or worse by degrees whatever the size."""
    ordinary = [outcome for outcome in judged if outcome.case.is_ordinary]
    if not ordinary:
        return
    shortest = max(SHORT, min(outcome.case.level for outcome in ordinary))
    short = [outcome for outcome in ordinary if outcome.case.level <= shortest]
    if any(outcome.error > outcome.allowed + SHORT_STEP_ERROR for outcome in short):
        return

    wrong = [outcome for outcome in judged if not outcome.right]
    moderate = [outcome for outcome in ordinary if outcome.case.level <= max(MODERATE, shortest)]
    errors = [outcome.error for outcome in moderate]
    is_uneven = FAR_APART * min(errors) < max(errors)
    fails_narrowly = any(
        outcome.allowed < outcome.error < max(NEARLY_RIGHT, 3 * outcome.allowed) for outcome in moderate
    )
    sizes = {outcome.case.n for outcome in ordinary}
    wrong_sizes = {outcome.case.n for outcome in wrong if not outcome.fault}
    # One bad output among many good ones of the same size is no pattern.
    by_degrees = is_uneven and fails_narrowly and len(wrong) > 1 and len(wrong_sizes) >= min(3, len(sizes))

    # A candidate that declares a tolerance is known to iterate.
    iterates = bool(scope.rtol or scope.atol)
    only_on_long_steps = all(outcome.case.level > shortest for outcome in wrong)
    if by_degrees or (iterates and only_on_long_steps) or diverges(judged):
        yield [_unconverged_finding(judged)]


def _unconverged_finding(judged: Sequence[Outcome]) -> Finding:
    wrong = [outcome for outcome in judged if not outcome.right]
    advice = "An iterative solver may declare rtol, atol and eta_range."
    return Finding("unconverged", f"{UNCONVERGED}: it fails {where(wrong, judged)}. {advice}")
