"""Games of any size whose planes, kernel and equilibria are known exactly, with no rounding at all.

G = QTQᵀ, where T holds one block [[0, ω], [−ω, 0]] for each plane. Q is a product of shuffles and of *layers* of 4 × 4
Hadamard blocks, whose entries are ±1/2. So Q is sparse and exactly orthogonal. Frequencies and coordinates have so few
bits that G, c and the states come out exact even in float32. A judge then need not allow for errors of its own.
"""

import math
from typing import Literal

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from refimpl import Game
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array
from validation.fuzz.draw import Draw
from validation.fuzz.forms import game_in_form, pick_form

COORDINATE_BITS = 3
"""Coordinates are integers from −7 to 7, times a power of two."""

FREQUENCY_BITS = range(3, 11)
"""Frequencies get what the dtype has to spare, within this range. More bits make more of them distinct."""

MOST_OCTAVES = {FLOAT32: 14, FLOAT64: 40}
"""log₂ of the condition, less one at most. Every frequency then stays above what may count as kernel."""

MOST_GRADED_OCTAVES_BY_PRODUCTS = 7
"""A matrix-free solve needs more products than the condition, unless the slow planes are few. This keeps it short."""

LARGEST_DENSE = 600
"""Larger games are sparse or matrix-free, to keep the run short."""

LARGEST_FILLED = 1500
LOCAL_REACH = 32
"""Shuffles over the whole game make its factors nearly dense. Above that size, local ones keep the run short."""

SCALE_OCTAVES = {FLOAT32: 20, FLOAT64: 300}
"""How far the scales of G and x reach, so that their product, and a far start, still fit the dtype."""

Spectrum = Literal["even", "graded", "outliers"]


class ExactGame:
    """A skew or two-player game of about ``n`` unknowns.

    Columns 2k and 2k + 1 of ``Q`` span the plane of frequency ``omega[k]`` > 0, and the columns from ``rank`` on
    span the kernel. The *coordinates* of a state x are Qᵀx.
    """

    def __init__(self, draw: Draw, n: int) -> None:
        self.draw = draw
        self.dtype: np.dtype = draw.pick(FLOAT32, FLOAT64)
        self.eps = EPS[self.dtype]
        self.form = pick_form(draw, dense=n <= LARGEST_DENSE)
        self.spectrum: Spectrum = draw.pick("even", "graded", "outliers")
        self.layers = draw.pick(0, 1, 2)
        self.G_scale = self._power_of_two()
        self.x_scale = self._power_of_two()

        planes = n // 2
        singular = draw.chance(1 / 2)
        if singular:
            planes = int(draw.rng.integers(max(1, planes // 2), planes + 1))
        self.n = n if singular else 2 * planes
        self.rank = 2 * planes
        self.omega = self.G_scale * self._frequencies(planes)
        self.norm = float(self.omega.max())
        self.condition = self.norm / float(self.omega.min())

        self.first_player: int | None = None
        if draw.chance(1 / 2):
            self.first_player = int(draw.rng.integers(planes, self.n - planes + 1))
            self.Q = self._two_player_basis(self.first_player, planes)
        else:
            self.Q = self._orthogonal(self.n)
        first = 2 * np.arange(planes)
        upper = sp.csr_array((self.omega, (first, first + 1)), shape=(self.n, self.n))
        self.T = upper - upper.T
        self.G = sp.csr_array(self.Q @ self.T @ self.Q.T)
        self.G.data = self._exactly(self.G.data)

    def __str__(self) -> str:
        return (
            f"{self.form} {self.dtype}, n = {self.n}, rank {self.rank}, first player {self.first_player}, "
            f"{self.layers} layers, {self.spectrum} spectrum, condition {self.condition:.3g}"
        )

    def game(self, c: Array) -> Game:
        p = self.first_player
        return game_in_form(self.form, self.G if p is None else self.G[:p, p:], c, two_players=p is not None)

    def coordinates(self, octaves: int = 0) -> Array:
        """Random coordinates, none of them zero, which are 2^octaves times the usual size."""
        magnitudes = self.draw.rng.integers(1, 2**COORDINATE_BITS, self.n)
        return np.ldexp(self.x_scale * magnitudes * self.draw.rng.choice([-1, 1], self.n), octaves)

    def state(self, coordinates: Array) -> Array:
        """The vector with these coordinates, in the game's dtype."""
        return self._exactly(self.Q @ coordinates)

    def constant_term(self, equilibrium: Array) -> Array:
        """The c for which the state with these coordinates is an equilibrium."""
        return self.state(-(self.T @ equilibrium))

    def _exactly(self, values: Array) -> Array:
        rounded = values.astype(self.dtype)
        assert np.array_equal(rounded, values), "The budget of bits keeps every entry exact."
        return rounded

    def _power_of_two(self) -> float:
        reach = SCALE_OCTAVES[self.dtype]
        return self.draw.pick(1.0, 2.0 ** int(self.draw.rng.integers(-reach, reach + 1)))

    def _frequencies(self, count: int) -> Array:
        """Frequencies up to 1: a mantissa above 1/2, divided by 2 to the power of the plane's octave."""
        rng = self.draw.rng
        most = MOST_OCTAVES[self.dtype]
        if self.spectrum == "graded" and self.form == "matrix-free":
            most = MOST_GRADED_OCTAVES_BY_PRODUCTS
        span = 0 if self.spectrum == "even" else int(rng.integers(1, most + 1))
        if self.spectrum == "graded":
            octaves = rng.integers(0, span + 1, count)
        else:
            octaves = np.zeros(count, int)
            octaves[: self.draw.pick(1, 3, math.ceil(count / 200))] = span
        # Each layer costs a vector two bits: its entries may halve, and their sums may double.
        precision = np.finfo(self.dtype).nmant + 1
        spare_bits = precision - span - 2 * self.layers - COORDINATE_BITS
        bits = int(rng.integers(FREQUENCY_BITS[0], min(spare_bits, FREQUENCY_BITS[-1]) + 1))
        mantissas = rng.integers(2 ** (bits - 1) + 1, 2**bits + 1, count)
        return np.ldexp(mantissas.astype(float), -bits - octaves)

    def _orthogonal(self, n: int) -> sp.csr_array:
        blocks = sp.kron(sp.eye_array(n // 4), scipy.linalg.hadamard(4) / 2)
        layer = sp.block_diag([blocks, sp.eye_array(n % 4)], format="csr")
        Q = sp.eye_array(n, format="csr")
        for _ in range(self.layers):
            Q = layer @ Q[self._shuffle(n)]
        # This last shuffle only renumbers the unknowns, which hides any band from a solver.
        return sp.csr_array(Q[self.draw.rng.permutation(n)])

    def _shuffle(self, n: int) -> Array:
        """A random order of n indices. In a large game that has to be factored, none of them moves far."""
        local = self.n > LARGEST_FILLED and self.spectrum != "even"
        reach = LOCAL_REACH if local else n * n
        return np.argsort(np.arange(n) + reach * self.draw.rng.random(n))

    def _two_player_basis(self, p: int, planes: int) -> sp.csr_array:
        """Each plane joins one direction of the first player's p to one of the second player's."""
        both = sp.block_diag([self._orthogonal(p), self._orthogonal(self.n - p)], format="csr")
        in_planes = np.column_stack([np.arange(planes), p + np.arange(planes)]).ravel()
        return both[:, np.concatenate([in_planes, np.setdiff1d(np.arange(self.n), in_planes)])]
