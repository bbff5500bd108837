"""A case in the one form that all kinds of check share, so that any formula can be tried on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.case import Case, Outputs

SMALLEST_SQUARE = 1e-280
"""A sum of squares above this has lost nothing that matters to underflow."""


class Part(Enum):
    """What a problem puts to the test. Each part takes those before it for granted."""

    MAP = auto()
    """The matrix that multiplies x. Here c = 0."""
    OFFSET = auto()
    """The constant term c."""
    CUBIC = auto()
    """The nonlinear term."""


def distance(first: Array, second: Array | float = 0.0) -> float:
    """The 2-norm or the Frobenius norm of the difference, real or complex. It is infinite in place of NaN."""
    difference = first - second
    squares = float(np.vdot(difference, difference).real)
    if SMALLEST_SQUARE < squares < math.inf:
        return math.sqrt(squares)
    sizes = np.abs(difference).ravel()
    largest = float(sizes.max(initial=0))
    if not 0 < largest < math.inf:
        return 0.0 if largest == 0 else math.inf
    # Dividing by the largest entry keeps the squares in range.
    sizes = sizes / largest
    return largest * math.sqrt(sizes @ sizes)


def solve(matrix: Array, right_side: Array) -> Array:
    """A wrong formula may meet a singular matrix. Its answer is then NaN, which is far from everything."""
    try:
        return np.linalg.solve(matrix, right_side)
    except np.linalg.LinAlgError:
        return right_side * math.nan


@dataclass(frozen=True, eq=False)
class Problem:
    """The step from x on the field Gx + c, in double precision.

    x may be a matrix, whose columns step side by side. So the Cayley transform is the step from x = I with c = 0.
    """

    case: Case
    G: Array
    c: Array
    x: Array
    eta: float
    names: tuple[str, ...]
    """The outputs that make up x⁺, one above the other."""
    part: Part
    _powers: list[Array] = field(default_factory=list, init=False)

    @property
    def scale(self) -> float:
        """What the error of x⁺ counts relative to."""
        return self.case.scales[self.names[0]]

    @property
    def identity(self) -> Array:
        return np.eye(len(self.G))

    def x_next(self, outputs: Outputs) -> Array:
        return np.concatenate([outputs[name] for name in self.names])

    def resolvent(self, vectors: Array, factor: float = 1) -> Array:
        """(I + hG)⁻¹ times the vectors, with h = ``factor``·η/2."""
        return solve(self.identity + factor * self.eta / 2 * self.G, vectors)

    def step(self, factor: float = 1) -> Array:
        """x⁺ = 2m − x for ``factor`` times the step size. A plain solve suffices to compare formulas."""
        h = factor * self.eta / 2
        m = self.resolvent(self.x - h * self.c, factor)
        return 2 * m - self.x

    def polynomial(self, coefficients: Sequence[float], factor: float) -> Array:
        """Σ coefficients[k]·zᵏ times x, for z = ``factor``·ηG. The powers are kept, as many formulas share them."""
        powers = self._powers
        while len(powers) < len(coefficients):
            powers.append(self.eta * (self.G @ powers[-1]) if powers else self.x)
        total = np.zeros_like(self.x)
        for k, coefficient in enumerate(coefficients):
            total = total + coefficient * factor**k * powers[k]
        return total

    def without_offset(self) -> "Problem":
        return replace(self, c=np.zeros_like(self.c), part=Part.MAP)

    def homogeneous(self) -> "Problem":
        """The same field as a linear one. It has one more unknown, which stays 1 and multiplies c."""
        n = len(self.G)
        G = np.zeros((n + 1, n + 1))
        G[:n, :n] = self.G
        G[:n, n] = self.c
        return replace(self, G=G, c=np.zeros(n + 1), x=np.append(self.x, 1), part=Part.MAP)
