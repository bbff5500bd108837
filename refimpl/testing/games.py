"""Games built from a chosen spectrum and basis, so that the right answer is known without solving.

Only +, −, × and ÷ enter, entry by entry, so a seed gives the same bits on every machine.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from refimpl.games.game import Game
from refimpl.games.players import split_offset

SPECTRA = ("spread", "graded", "repeated", "deficient")
"""Frequencies between 0.1 and 1; falling over seven decades; only ½ and 1; or half of them zero."""

GRADED_BITS = 24
"""A graded spectrum falls by 2 to this power, so that float32 can hardly tell its smallest frequency from zero."""


class Stream:
    """Random numbers from the raw bits of PCG64.

    NumPy keeps those bits the same in every release. It does not promise that for the methods of a ``Generator``.
    """

    def __init__(self, seed: Sequence[int]) -> None:
        self._bits = np.random.PCG64(seed)

    def random(self, size: int | tuple[int, ...]) -> np.ndarray:
        """Numbers from 0 up to 1, each made of the top 53 of 64 bits."""
        count = size if isinstance(size, int) else math.prod(size)
        top_bits = self._bits.random_raw(count) >> np.uint64(11)
        return (top_bits * 2.0**-53).reshape(size)

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * float(self.random(1)[0])


Source = np.random.Generator | Stream
"""Where the random numbers come from."""


@dataclass(frozen=True)
class KnownGame:
    """G = Q blockdiag(J(ω₀), J(ω₁), …, 0) Qᵀ, up to the rounding of G. ``A`` is None unless two play."""

    G: np.ndarray
    A: np.ndarray | None
    Q: np.ndarray
    omega: np.ndarray

    @property
    def norm(self) -> float:
        return float(self.omega.max(initial=0))

    def game(self, c: np.ndarray | None = None) -> Game:
        """The game with the field F(x) = Gx + c."""
        if self.A is None:
            return Game(self.G, c)
        if c is None:
            return Game.bilinear(self.A)
        p = len(self.A)
        return Game.bilinear(self.A, *split_offset(c, p))

    def cayley(self, eta: float) -> np.ndarray:
        """R in closed form: each plane turned by θ = 2 arctan(ηω/2)."""
        theta = 2 * np.arctan(eta * self.omega / 2)
        first = 2 * np.arange(len(self.omega))
        second = first + 1
        turn = np.eye(len(self.Q))
        turn[first, first] = np.cos(theta)
        turn[first, second] = -np.sin(theta)
        turn[second, first] = np.sin(theta)
        turn[second, second] = np.cos(theta)
        return self.Q @ turn @ self.Q.T

    def scaled(self, factor: float, dtype: np.dtype) -> "KnownGame":
        """The game of ``factor``·G, rounded to ``dtype``."""
        A = None if self.A is None else (self.A * factor).astype(dtype)
        return KnownGame((self.G * factor).astype(dtype), A, self.Q, self.omega * factor)


def frequencies(kind: str, count: int, rng: Source) -> np.ndarray:
    """``count`` frequencies in descending order from 1, for a kind in SPECTRA. The kind "zero" gives zeros."""
    omega = np.sort(0.1 + 0.9 * rng.random(count))[::-1].copy()
    omega[:1] = 1
    if kind == "graded":
        halvings = GRADED_BITS * np.arange(count) // max(count - 1, 1)
        omega = np.ldexp(omega, -halvings)
    elif kind == "repeated":
        omega = np.ceil(2 * omega) / 2
    elif kind == "deficient":
        omega[(count + 1) // 2 :] = 0
    elif kind == "zero":
        omega[:] = 0
    return omega


def uniform(rng: Source, *shape: int) -> np.ndarray:
    """Entries between −1 and 1."""
    return 2 * rng.random(shape) - 1


def shuffled(n: int, rng: Source) -> np.ndarray:
    """The numbers 0 to n − 1 in a random order."""
    return np.argsort(rng.random(n), kind="stable")


def orthogonal(n: int, rng: Source) -> np.ndarray:
    """A dense orthogonal matrix: rounds of rotations between shuffled pairs of rows."""
    Q = np.eye(n)
    # A round can double the nonzeros of a row, so twice log₂n rounds fill it.
    for _ in range(2 * n.bit_length()):
        order = shuffled(n, rng)
        first = order[0 : n - 1 : 2]
        second = order[1::2]
        # t is the tangent of half the angle. It gives the cosine and the sine without a library's trigonometry.
        t = uniform(rng, n // 2, 1)
        cos = (1 - t * t) / (1 + t * t)
        sin = 2 * t / (1 + t * t)
        upper = Q[first]
        lower = Q[second]
        Q[first] = cos * upper - sin * lower
        Q[second] = sin * upper + cos * lower
    return Q


def skew_game(omega: np.ndarray, Q: np.ndarray) -> KnownGame:
    """The game that turns columns 2k and 2k + 1 of Q at frequency ω[k]."""
    half = weighted_outer(Q[:, 0::2], omega, Q[:, 1::2])
    return KnownGame(half - half.T, None, Q, omega)


def bilinear_game(sigma: np.ndarray, U: np.ndarray, V: np.ndarray) -> KnownGame:
    """The two-player game of A = U σ Vᵀ."""
    p = len(U)
    n = p + len(V)
    A = weighted_outer(U, sigma, V)

    # Plane k is spanned by column k of U and column k of V. The other columns follow, and span the kernel.
    both = np.zeros((n, n))
    both[:p, :p] = U
    both[p:, p:] = V
    k = np.arange(len(sigma))
    planes = np.column_stack([k, p + k]).ravel()
    kernel = np.setdiff1d(np.arange(n), planes)
    Q = both[:, np.concatenate([planes, kernel])]

    omega = np.pad(sigma, (0, n // 2 - len(sigma)))
    return KnownGame(two_player_matrix(A), A, Q, omega)


def two_player_matrix(A: np.ndarray) -> np.ndarray:
    """G = [[0, A], [−Aᵀ, 0]]."""
    p, q = A.shape
    G = np.zeros((p + q, p + q))
    G[:p, p:] = A
    G[p:, :p] = -A.T
    return G


def random_game(size: int | tuple[int, int], kind: str, rng: Source) -> KnownGame:
    """A game of norm 1 with ``size`` unknowns, or with two players of these sizes."""
    if isinstance(size, int):
        omega = frequencies(kind, size // 2, rng)
        return skew_game(omega, orthogonal(size, rng))
    p, q = size
    sigma = frequencies(kind, min(p, q), rng)
    U = orthogonal(p, rng)
    V = orthogonal(q, rng)
    return bilinear_game(sigma, U, V)


def weighted_outer(U: np.ndarray, weights: np.ndarray, V: np.ndarray) -> np.ndarray:
    """U diag(weights) Vᵀ, summed in a fixed order. A matrix product would round as the machine's BLAS does."""
    total = np.zeros((len(U), len(V)))
    for k, weight in enumerate(weights):
        total += np.outer(weight * U[:, k], V[:, k])
    return total
