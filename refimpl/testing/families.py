"""The families of matrices that cases are drawn from."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.case import COMPLEX, DAMPED, PLANES
from refimpl.testing.games import (
    SPECTRA,
    Stream,
    frequencies,
    orthogonal,
    random_game,
    shuffled,
    two_player_matrix,
    uniform,
    weighted_outer,
)
from refimpl.testing.precision import Precision


class Shape(NamedTuple):
    """The size of a matrix, or the sizes of its two blocks, and the name of its structure."""

    size: int | tuple[int, int]
    structure: str

    @property
    def n(self) -> int:
        return self.size if isinstance(self.size, int) else sum(self.size)


def _shapes(*pairs: tuple[int | tuple[int, int], str]) -> tuple[Shape, ...]:
    return tuple(Shape(*pair) for pair in pairs)


class Family(ABC):
    """Matrices of one type, in many shapes."""

    usual: tuple[Shape, ...]
    """The shapes that come at every step size."""
    rare: tuple[Shape, ...]
    """The trivial shapes and the costly ones, which come at a few step sizes."""
    structures: tuple[str, ...] = SPECTRA
    """Those that can be made at any size."""
    smallest = 2
    """The fewest unknowns at which a step does anything."""

    def shape(self, n: int, turn: int) -> Shape:
        """A shape with n unknowns. Successive turns give different ones."""
        return Shape(n, self.structures[turn % len(self.structures)])

    def planes(self, n: int) -> Shape:
        """The shape in which pairs of coordinates turn at frequency 1, each pair by itself.

        The whole state then shows a wrong formula's largest error, and a right method has very little to round.
        """
        return Shape(n, PLANES)

    @abstractmethod
    def draw(self, shape: Shape, stream: Stream) -> Array:
        """A matrix of that shape, in double precision."""

    def round(self, matrix: Array, precision: Precision) -> Array:
        """A matrix nearby that the precision can hold, and that is still of the family."""
        return precision.round(matrix)

    def traits(self, shape: Shape) -> dict[str, bool]:
        unequal = isinstance(shape.size, tuple) and shape.size[0] != shape.size[1]
        odd = shape.n % 2 == 1
        return {
            PLANES: shape.structure == PLANES,
            "G = 0": shape.structure == "zero",
            "an odd size": odd,
            "a singular G": odd or unequal or shape.structure in ("zero", "deficient"),
            f"a {shape.structure} spectrum": shape.structure in ("graded", "repeated"),
        }


def _skew(shape: Shape, stream: Stream) -> Array:
    """A real skew matrix of norm 1, unless it is zero or the small one of whole numbers."""
    if shape.structure == "whole numbers":
        return np.array([[0.0, 1, 2], [-1, 0, 3], [-2, -3, 0]])
    if shape.structure != PLANES:
        return random_game(shape.size, shape.structure, stream).G
    # Coordinate 0 comes first, so that it always lies in a plane. At n = 2 this is J = [[0, 1], [−1, 0]].
    n = shape.n
    order = np.concatenate([[0], 1 + shuffled(n - 1, stream)])
    half = np.zeros((n, n))
    half[order[0 : n - 1 : 2], order[1::2]] = 1
    return half - half.T


class SkewMatrices(Family):
    """Real matrices with Gᵀ = −G."""

    usual = _shapes(
        (3, "whole numbers"), (2, "spread"), (3, "spread"), (4, "repeated"), (5, "graded"), (6, "deficient"),
        ((2, 3), "spread"), (8, "graded"), ((4, 4), "deficient"), (13, "spread"), (16, "repeated"), (24, "spread"),
    )  # fmt: skip
    rare = _shapes((1, "zero"), (4, "zero"), (33, "graded"), (70, "spread"))

    def draw(self, shape: Shape, stream: Stream) -> Array:
        return _skew(shape, stream)


class PayoffMatrices(Family):
    """The p × q matrices A of two players. The game has p + q unknowns, and ‖G‖₂ = ‖A‖₂."""

    usual = _shapes(
        ((2, 2), "spread"), ((1, 3), "spread"), ((3, 1), "spread"), ((3, 2), "graded"), ((4, 4), "deficient"),
        ((4, 4), "repeated"), ((5, 8), "graded"), ((9, 4), "deficient"), ((12, 12), "spread"),
    )  # fmt: skip
    rare = _shapes(((2, 3), "zero"), ((17, 16), "graded"), ((34, 37), "spread"))

    def shape(self, n: int, turn: int) -> Shape:
        """By turns, the first player has a half, two thirds and one third of the unknowns."""
        p = (n // 2, 2 * n // 3, max(n // 3, 1))[turn % 3]
        return Shape((p, n - p), super().shape(n, turn).structure)

    def planes(self, n: int) -> Shape:
        return Shape((n - n // 2, n // 2), PLANES)

    def draw(self, shape: Shape, stream: Stream) -> Array:
        p, q = blocks(shape)
        if shape.structure == PLANES:
            return np.eye(p, q)[:, shuffled(q, stream)]
        return random_game((p, q), shape.structure, stream).G[:p, p:]

    def traits(self, shape: Shape) -> dict[str, bool]:
        p, q = blocks(shape)
        return super().traits(shape) | {"players of unequal size": p != q}


def blocks(shape: Shape) -> tuple[int, int]:
    """The sizes of the two blocks of a shape that has them."""
    assert isinstance(shape.size, tuple)
    return shape.size


class StiefelGenerators(PayoffMatrices):
    """The skew matrices [[S, −Vᵀ], [V, 0]], where S is p × p and V is q × p."""

    def draw(self, shape: Shape, stream: Stream) -> Array:
        p, _ = blocks(shape)
        G = two_player_matrix(super().draw(shape, stream))
        if shape.structure not in (PLANES, "zero"):
            G[:p, :p] = _skew(Shape(p, shape.structure), stream)
        return G

    def traits(self, shape: Shape) -> dict[str, bool]:
        p, q = blocks(shape)
        return {PLANES: shape.structure == PLANES, "a tall V": q > p, "a wide V": q < p}


class SkewHermitianMatrices(Family):
    """Complex matrices with Gᴴ = −G: the real part is skew, and the imaginary part is symmetric."""

    usual = _shapes(
        (2, "spread"), (1, "spread"), (3, "real"), (3, "spread"), (4, "repeated"), (5, "graded"), (6, "deficient"),
        (4, "imaginary"), (8, "real"), (13, "spread"), (16, "repeated"),
    )  # fmt: skip
    rare = _shapes((4, "zero"), (33, "graded"), (48, "spread"))
    structures = (*SPECTRA, "real")
    smallest = 1

    def draw(self, shape: Shape, stream: Stream) -> Array:
        n = shape.n
        if shape.structure == PLANES:
            # A single complex number is a plane too.
            return _skew(shape, stream) + 0j if n > 1 else np.array([[1j]])
        if shape.structure == "real":
            return _skew(Shape(n, "spread"), stream) + 0j

        signs = np.where(stream.random(n) < 0.5, -1, 1)
        omega = signs * frequencies("spread" if shape.structure == "imaginary" else shape.structure, n, stream)
        Q = orthogonal(n, stream)
        symmetric = weighted_outer(Q, omega / 2, Q)
        symmetric = symmetric + symmetric.T
        if shape.structure == "imaginary":
            return 1j * symmetric

        # G = D(iS)Dᴴ for a diagonal D of phases, whose cosines and sines come from the tangent t of half the angle.
        # Real arithmetic gives the same bits on every machine, which complex products do not.
        t = uniform(stream, n)
        cos = (1 - t * t) / (1 + t * t)
        sin = 2 * t / (1 + t * t)
        real = (np.outer(cos, sin) - np.outer(sin, cos)) * symmetric
        imaginary = (np.outer(cos, cos) + np.outer(sin, sin)) * symmetric
        return real + 1j * imaginary

    def traits(self, shape: Shape) -> dict[str, bool]:
        real = shape.structure in ("real", "zero") or (shape.structure == PLANES and shape.n > 1)
        return {PLANES: shape.structure == PLANES, COMPLEX: not real, "an odd size": shape.n % 2 == 1}


class MonotoneMatrices(Family):
    """Real matrices with G + Gᵀ ⪰ 0. A state-space model with A = −G loses energy or keeps it."""

    usual = _shapes(
        (2, "damped"), (1, "diagonal"), (3, "LegS"), (4, "lossless"), (4, "LegT"), (5, "damped"), (6, "diagonal"),
        (7, "lossless"), (8, "LegS"), (13, "damped"), (16, "LegT"),
    )  # fmt: skip
    rare = _shapes((4, "zero"), (33, "damped"), (64, "LegS"))
    structures = ("damped", "LegS", "lossless", "LegT", "diagonal")
    smallest = 1

    def draw(self, shape: Shape, stream: Stream) -> Array:
        n = shape.n
        if shape.structure in ("LegS", "LegT"):
            return _hippo(n, shape.structure)
        if shape.structure == "zero":
            return np.zeros((n, n))
        if shape.structure == "diagonal" or n == 1:
            return np.diag(frequencies("spread", n, stream))
        if shape.structure == PLANES:
            return _skew(shape, stream)
        G = _skew(Shape(n, "spread"), stream)
        if shape.structure == "lossless":
            return G
        Q = orthogonal(n, stream)
        return G + weighted_outer(Q, frequencies("spread", n, stream), Q)

    def round(self, matrix: Array, precision: Precision) -> Array:
        """Rounding can push an eigenvalue of G + Gᵀ below zero. The diagonal is raised until that is ruled out."""
        G = precision.round(matrix)
        if not np.isfinite(G).all() or not (G + G.T).any():
            return G
        largest = abs(matrix).max()
        shift = precision.eps * largest
        while not _is_positive_definite(G + G.T):
            G = precision.round(matrix + shift * np.eye(len(G)))
            shift *= 2
        return G

    def traits(self, shape: Shape) -> dict[str, bool]:
        lossless = shape.structure == "zero" or (shape.structure in ("lossless", PLANES) and shape.n > 1)
        return {
            PLANES: shape.structure == PLANES,
            DAMPED: not lossless,
            "a HiPPO matrix": shape.structure in ("LegS", "LegT"),
        }


def _hippo(n: int, measure: str) -> Array:
    """−A for the scaled (LegS) or the translated (LegT) Legendre measure, in the orthonormal basis.

    See Gu, Dao, Ermon, Rudra and Ré, "HiPPO: Recurrent Memory with Optimal Polynomial Projections" (2020).
    """
    degrees = np.arange(n)
    roots = np.sqrt(2 * degrees + 1)
    products = np.outer(roots, roots)
    if measure == "LegS":
        return np.tril(products, -1) + np.diag(degrees + 1.0)
    signs = 1 - 2 * (degrees % 2)
    return np.tril(products) + np.triu(products * np.outer(signs, signs), 1)


def _is_positive_definite(symmetric: Array) -> bool:
    """Whether elimination meets only pivots that are positive by more than its own rounding can explain.

    It goes entry by entry, so that every machine decides alike.
    """
    n = len(symmetric)
    margin = 2 * (n + 1) * 2.0**-53 * math.fsum(abs(symmetric.diagonal()))
    rest = symmetric - margin * np.eye(n)
    while rest.size:
        if not rest[0, 0] > 0:
            return False
        rest = rest[1:, 1:] - np.outer(rest[1:, 0] / rest[0, 0], rest[0, 1:])
    return True
