"""The catalogue of wrong formulas that all kinds of check share. Each kind adds those of its own.

The catalogue has two uses. Before a pass, it shows that the cases would have caught each mistake. After a failure,
it names the mistake that gives the candidate's answers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import scipy.linalg

from refimpl._core.arrays import Array
from refimpl.testing.problem import Part, Problem

LONGEST_SERIES = 12
"""The highest degree of a truncated series that is recognised as one."""

Answer = Callable[[Problem], Array]

Formula = Callable[[Problem, float], Array]
"""A function of z = factor·ηG, times x. The right one is (1 − z/2)/(1 + z/2)."""


class Finding(NamedTuple):
    mistake: str
    """A short name, for programs."""
    text: str


@dataclass(frozen=True)
class Mistake:
    """A way to be wrong, with the answers that it gives."""

    findings: tuple[Finding, ...]
    answer: Answer
    part: Part = Part.MAP
    """The problems on which ``answer`` holds."""
    essential: bool = True
    """Whether the kit refuses a pass on cases that this mistake would pass too."""
    least_size: int = 1
    """With fewer unknowns than this, the formula is the right one."""


def mistake(name: str, text: str, answer: Answer, part: Part = Part.MAP, least_size: int = 1) -> Mistake:
    """An essential mistake with one finding."""
    return Mistake((Finding(name, text),), answer, part, least_size=least_size)


REVERSED = Finding("reversed_sign", "Reversed sign: it turns the opposite way, as with -G or the transpose of R.")
DOUBLED = Finding("doubled_step", "η stands in for η/2, so the step is twice as long as it should be.")
HALVED = Finding("halved_step", "eta is halved twice, so the step is half as long as it should be.")

STEP_FACTORS: dict[float, tuple[Finding, ...]] = {
    -1: (REVERSED,),
    2: (DOUBLED,),
    0.5: (HALVED,),
    -2: (REVERSED, DOUBLED),
    -0.5: (REVERSED, HALVED),
}
"""Any formula may have been given one of these multiples of ηG."""

UNCONVERGED = "A truncated series or an unconverged inner solve"


class _Method(NamedTuple):
    formula: Formula
    finding: Finding
    essential: bool = True


def _polynomial(coefficients: Sequence[float]) -> Formula:
    return lambda problem, factor: problem.polynomial(coefficients, factor)


def _other_methods() -> Iterator[_Method]:
    """What may stand in the place of the Cayley transform, the likeliest first."""
    yield _Method(
        _polynomial([1, -1]),
        Finding("explicit_euler", "It is explicit Euler, x - eta F(x): plain descent-ascent."),
    )
    yield _Method(
        lambda problem, factor: problem.resolvent(problem.x, 2 * factor),
        Finding("implicit_euler", "It is implicit Euler, inv(I + eta G) x: the proximal point step."),
    )
    yield _Method(
        lambda problem, factor: problem.resolvent(problem.x, factor),
        Finding("midpoint", "It returns the midpoint m, an implicit Euler step of eta/2, in place of 2m - x."),
    )
    yield _Method(
        lambda problem, factor: scipy.linalg.expm(-factor * problem.eta * problem.G) @ problem.x,
        Finding("exponential", "It is the matrix exponential exp(-eta G): the exact flow, or a zero-order hold."),
    )
    yield _Method(
        _polynomial([1, -1, 1]),
        Finding("extragradient", "It is extragradient: the series I - eta G + (eta G)^2."),
    )
    yield _Method(
        _polynomial([1]),
        Finding("no_step", "It does not move: it is the identity, and x comes back unchanged."),
    )
    yield _Method(
        lambda problem, factor: problem.step(factor) - problem.x,
        Finding("increment", "It returns the change of x in place of the next x."),
    )
    yield _Method(
        lambda problem, factor: -problem.step(factor),
        Finding("negated", "The sign of the whole result is flipped."),
    )
    for degree in range(2, LONGEST_SERIES + 1):
        yield from _series(degree)


def _series(degree: int) -> Iterator[_Method]:
    """The Cayley transform is 1 + 2q + 2q² + … in q = −z/2. These are the usual ways to cut it short."""
    finding = Finding(
        "truncated_series",
        f"{UNCONVERGED}: a polynomial of degree {degree} in eta G stands in for the inverse. "
        "It does not keep the norm, and it diverges from eta*norm(G) = 2.",
    )
    # A fixed-point iteration ends the series in 2. A series for the inverse, times 1 + q, ends it in 1.
    for last in (2, 1):
        in_q = [1] + [2] * (degree - 1) + [last]
        in_z = [coefficient * (-0.5) ** k for k, coefficient in enumerate(in_q)]
        first_wrong_degree = degree + 1 if last == 2 else degree
        # A longer series is what a right iteration computes. On short steps it has converged, and must pass.
        yield _Method(_polynomial(in_z), finding, essential=first_wrong_degree <= 4)
    if 3 <= degree <= 6:
        text = f"It is a truncated series of the exponential, of degree {degree}, as in a Runge-Kutta method."
        taylor = [(-1) ** k / math.factorial(k) for k in range(degree + 1)]
        yield _Method(_polynomial(taylor), Finding("exponential", text))


def with_factor(formula: Formula, factor: float) -> Answer:
    return lambda problem: formula(problem, factor)


def wrong_maps_at(factor: float) -> Iterator[Mistake]:
    """The other methods, where the multiple of ηG that they are given is no mistake."""
    for method in _other_methods():
        yield Mistake((method.finding,), with_factor(method.formula, factor), essential=method.essential)


def _wrong_maps() -> Iterator[Mistake]:
    """Single mistakes come before pairs, so that the simplest explanation is met first."""
    for factor, findings in STEP_FACTORS.items():
        yield Mistake(findings, with_factor(Problem.step, factor))
    yield from wrong_maps_at(1)
    for factor, findings in STEP_FACTORS.items():
        for method in _other_methods():
            yield Mistake((method.finding, *findings), with_factor(method.formula, factor), essential=False)


WRONG_MAPS = tuple(_wrong_maps())


def with_offset_term(term: Answer) -> Answer:
    """The step in which ``term`` is subtracted from Rx. The right term is η(I + hG)⁻¹c."""
    return lambda problem: problem.without_offset().step() - term(problem)


def offset_term(problem: Problem) -> Array:
    return problem.eta * problem.resolvent(problem.c)


def misplaced(how: str) -> Finding:
    advice = "The step should solve (I + hG) x_next = (I - hG) x - eta c, with h = eta/2."
    return Finding("c_misplaced", f"c is misplaced: {how}. {advice}")


def _wrong_offset(finding: Finding, term: Answer) -> Mistake:
    return Mistake((finding,), with_offset_term(term), Part.OFFSET)


WRONG_OFFSETS = (
    _wrong_offset(Finding("c_dropped", "c is dropped: the constant term has no effect."), lambda p: 0 * p.c),
    _wrong_offset(misplaced("it is added where it should be subtracted"), lambda p: -offset_term(p)),
    _wrong_offset(misplaced("-eta c is applied after the solve"), lambda p: p.eta * p.c),
    _wrong_offset(misplaced("-eta c is applied before the rotation"), lambda p: 2 * offset_term(p) - p.eta * p.c),
    _wrong_offset(misplaced("it has half of its weight"), lambda p: offset_term(p) / 2),
    _wrong_offset(misplaced("it has twice its weight"), lambda p: offset_term(p) * 2),
    _wrong_offset(misplaced("it is not multiplied by eta"), lambda p: p.resolvent(p.c)),
)


def carried_to_offsets(wrong_map: Mistake) -> Iterator[Mistake]:
    """A wrong map with each of the ways in which it may treat c. Users' own data may have no case with c = 0."""
    treatments: list[Answer] = [
        # The same method on the whole field; then with only G reversed; then with c added afterwards.
        lambda problem: wrong_map.answer(problem.homogeneous())[:-1],
        lambda problem: wrong_map.answer(replace(problem, c=-problem.c).homogeneous())[:-1],
        lambda problem: wrong_map.answer(problem.without_offset()) - problem.eta * problem.c,
    ]
    for answer in treatments:
        yield replace(wrong_map, answer=answer, part=Part.OFFSET)
