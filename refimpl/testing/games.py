"""Games built from a chosen spectrum and basis, so that the right answer is known without solving.

Only +, −, × and ÷ enter, entry by entry, so a seed gives the same bits on every machine.
"""

from dataclasses import dataclass

import numpy as np

from refimpl.games.game import Game

SPECTRA = ("spread", "graded", "repeated", "deficient")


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
        if self.A is None:
            return Game(self.G, c)
        p = len(self.A)
        return Game.bilinear(self.A) if c is None else Game.bilinear(self.A, c[:p], -c[p:])

    def cayley(self, eta: float) -> np.ndarray:
        """R in closed form: each plane turned by 2 arctan(ηω/2)."""
        theta, first = 2 * np.arctan(eta * self.omega / 2), 2 * np.arange(len(self.omega))
        turn = np.eye(len(self.Q))
        turn[first, first] = turn[first + 1, first + 1] = np.cos(theta)
        turn[first + 1, first], turn[first, first + 1] = np.sin(theta), -np.sin(theta)
        return self.Q @ turn @ self.Q.T

    def scaled(self, factor: float, dtype: np.dtype) -> "KnownGame":
        A = None if self.A is None else (self.A * factor).astype(dtype)
        return KnownGame((self.G * factor).astype(dtype), A, self.Q, self.omega * factor)


def frequencies(kind: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """``count`` frequencies in descending order. The largest is 1, unless the kind is "zero"."""
    omega = np.sort(0.1 + 0.9 * rng.random(count))[::-1].copy()
    omega[:1] = 1
    if kind == "graded":
        omega = np.ldexp(omega, -(24 * np.arange(count) // max(count - 1, 1)))
    elif kind == "repeated":
        omega = np.ceil(2 * omega) / 2
    elif kind == "deficient":
        omega[(count + 1) // 2 :] = 0
    elif kind == "zero":
        omega[:] = 0
    return omega


def uniform(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Entries between −1 and 1."""
    return 2 * rng.random(shape) - 1


def orthogonal(n: int, rng: np.random.Generator) -> np.ndarray:
    """A dense orthogonal matrix: rounds of rotations between shuffled pairs of rows."""
    Q = np.eye(n)
    for _ in range(2 * n.bit_length()):
        order = np.argsort(rng.random(n))
        first, second, t = order[0 : n - 1 : 2], order[1::2], uniform(rng, n // 2, 1)
        cos, sin = (1 - t * t) / (1 + t * t), 2 * t / (1 + t * t)
        Q[first], Q[second] = cos * Q[first] - sin * Q[second], sin * Q[first] + cos * Q[second]
    return Q


def skew_game(omega: np.ndarray, Q: np.ndarray) -> KnownGame:
    """The game that turns columns 2k and 2k + 1 of Q at frequency ω[k]."""
    half = _weighted_outer(Q[:, 0::2], omega, Q[:, 1::2])
    return KnownGame(half - half.T, None, Q, omega)


def bilinear_game(sigma: np.ndarray, U: np.ndarray, V: np.ndarray) -> KnownGame:
    """The two-player game of A = U σ Vᵀ."""
    (p, q), k = (len(U), len(V)), len(sigma)
    A, both = _weighted_outer(U, sigma, V), np.zeros((p + q, p + q))
    both[:p, :p], both[p:, p:] = U, V
    planes = np.column_stack([np.arange(k), p + np.arange(k)]).ravel()
    Q = both[:, np.concatenate([planes, np.setdiff1d(np.arange(p + q), planes)])]
    G = np.block([[np.zeros((p, p)), A], [-A.T, np.zeros((q, q))]])
    return KnownGame(G, A, Q, np.pad(sigma, (0, (p + q) // 2 - k)))


def random_game(size: int | tuple[int, int], kind: str, rng: np.random.Generator) -> KnownGame:
    """A game of norm 1 with ``size`` unknowns, or with two players of these sizes."""
    if isinstance(size, int):
        return skew_game(frequencies(kind, size // 2, rng), orthogonal(size, rng))
    return bilinear_game(frequencies(kind, min(size), rng), *(orthogonal(n, rng) for n in size))


def _weighted_outer(U: np.ndarray, weights: np.ndarray, V: np.ndarray) -> np.ndarray:
    total = np.zeros((len(U), len(V)))
    for k, weight in enumerate(weights):
        total += np.outer(weight * U[:, k], V[:, k])
    return total
