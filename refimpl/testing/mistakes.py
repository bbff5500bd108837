"""The catalogue of wrong formulas. Each is a scalar function of z, an eigenvalue of ηG."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

Scalar = Callable[[np.ndarray], np.ndarray]


class Finding(NamedTuple):
    mistake: str
    text: str


def cayley(z: np.ndarray) -> np.ndarray:
    return (1 - z / 2) / (1 + z / 2)


def resolvent(z: np.ndarray) -> np.ndarray:
    return 1 / (1 + z / 2)


REVERSED = Finding("reversed_sign", "Reversed sign: it turns the opposite way, as with −G or the transpose of R.")
DOUBLED = Finding("doubled_step", "η stands in for η/2, so the step is twice as long as it should be.")
HALVED = Finding("halved_step", "η is halved twice, so the step is half as long as it should be.")
STEP_FACTORS: dict[float, list[Finding]] = {
    1: [],
    -1: [REVERSED],
    2: [DOUBLED],
    0.5: [HALVED],
    -2: [REVERSED, DOUBLED],
    -0.5: [REVERSED, HALVED],
}
"""Any formula may also have been given a multiple of ηG."""

UNCONVERGED = "A truncated series or an unconverged inner solve"


def formulas() -> Iterator[tuple[Scalar, list[Finding]]]:
    """What may stand in the place of (1 − z/2)/(1 + z/2), the likeliest first."""
    yield cayley, []
    named: list[tuple[Scalar, str, str]] = [
        (lambda z: 1 - z, "explicit_euler", "It is explicit Euler, x − ηF(x): plain descent-ascent."),
        (lambda z: 1 / (1 + z), "implicit_euler", "It is implicit Euler, (I + ηG)⁻¹x: the proximal point step."),
        (
            resolvent,
            "midpoint",
            "It returns the midpoint m, an implicit Euler step of η/2, in place of 2m − x.",
        ),
        (lambda z: np.exp(-z), "exponential", "It is the matrix exponential exp(−ηG), which turns by ηω."),
        (lambda z: 1 - z + z**2, "extragradient", "It is extragradient: the series I − ηG + η²G²."),
        (lambda z: 1 + 0 * z, "no_step", "It does not move: x comes back unchanged."),
        (lambda z: cayley(z) - 1, "increment", "It returns the change x⁺ − x in place of x⁺."),
        (lambda z: -cayley(z), "negated", "It returns −x⁺: the sign of the whole result is flipped."),
    ]
    yield from ((formula, [Finding(mistake, text)]) for formula, mistake, text in named)
    for degree in range(2, 13):
        finding = Finding(
            "truncated_series",
            f"{UNCONVERGED}: a polynomial of degree {degree} in ηG stands in for the inverse. "
            "It does not keep the norm, and it diverges from η‖G‖ = 2.",
        )
        for last in (2, 1):
            yield _polynomial([1, *[2] * (degree - 1), last], -0.5), [finding]
        if 2 < degree < 7:
            text = f"It is a truncated series of the exponential, of degree {degree}, as in a Runge-Kutta method."
            yield _polynomial([1 / math.factorial(k) for k in range(degree + 1)], -1), [Finding("exponential", text)]


def _polynomial(coefficients: list[float], factor: float) -> Scalar:
    return lambda z: np.polynomial.polynomial.polyval(factor * z, coefficients)


DROPPED = Finding("c_dropped", "c is dropped: the constant term has no effect.")


def misplaced(how: str) -> Finding:
    return Finding("c_misplaced", f"c is misplaced: {how}. The step should solve (I + hG)x⁺ = (I − hG)x − ηc.")


OFFSETS: list[tuple[Scalar, int, Finding]] = [
    # −c is multiplied by a formula and a power of η, which should be the resolvent and 1.
    (lambda z: 0 * z, 1, DROPPED),
    (lambda z: -resolvent(z), 1, misplaced("it is added where it should be subtracted")),
    (lambda z: 1 + 0 * z, 1, misplaced("−ηc is applied after the solve")),
    (cayley, 1, misplaced("−ηc is applied before the rotation")),
    (lambda z: resolvent(z) / 2, 1, misplaced("it has half of its weight")),
    (lambda z: resolvent(z) * 2, 1, misplaced("it has twice its weight")),
    (resolvent, 0, misplaced("it is not multiplied by η")),
]
PLAYER_OFFSETS: list[tuple[int, int, Finding]] = [
    # The factors on a and on b.
    (1, -1, misplaced("b enters as +b, but c = [a; −b]")),
    (-1, 1, misplaced("a enters as −a, but c = [a; −b]")),
    (1, 0, Finding("c_dropped", "Part of c is dropped: b has no effect.")),
    (0, 1, Finding("c_dropped", "Part of c is dropped: a has no effect.")),
]
