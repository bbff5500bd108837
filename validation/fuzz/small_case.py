"""A game that is small enough for the oracle, with a state and a step size, over a wide range of scales."""

import math

import numpy as np

from refimpl import Game
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm
from refimpl.testing.games import SPECTRA, random_game
from validation.fuzz.draw import Draw
from validation.fuzz.forms import game_in_form, pick_form

SIZE_WEIGHTS = {6: 30, 16: 10, 48: 4, 130: 1}
"""Limits on a player's size, and how often each is drawn. Small games are cheap, and hold most corner cases."""

POWERS_OF_TEN = {FLOAT32: 12, FLOAT64: 140}
"""How far the scales of G and x reach. Their product, which is the scale of c, must still fit the dtype."""

ORTHOGONALITY = {FLOAT32: 1e-4, FLOAT64: 1e-12}
"""The promised limit on the relative change of a norm in one step."""


class SmallCase:
    """G with known planes (``known``), the constant term ``c``, a state ``x`` and a step size ``eta``."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self.dtype: np.dtype = draw.pick(FLOAT32, FLOAT64)
        self.eps = EPS[self.dtype]
        self.form = pick_form(draw)
        reach = POWERS_OF_TEN[self.dtype]
        self.G_scale = draw.pick(1.0, draw.magnitude(-reach, reach))
        self.x_scale = draw.pick(1.0, draw.magnitude(-reach, reach))

        self.spectrum = draw.pick_weighted(dict.fromkeys(SPECTRA, 5) | {"zero": 1})
        self.known = random_game(self._size(), self.spectrum, draw.rng).scaled(self.G_scale, self.dtype)
        self.n = len(self.known.G)

        # Half of the steps are everyday ones. The others run from negligible to nearly a half turn.
        self.eta_times_norm = draw.pick(draw.magnitude(-2, 2), draw.magnitude(-10, 13))
        self.eta = self.eta_times_norm / self.G_scale
        self.x = self._vector(self.x_scale)
        self.c = self._vector(draw.pick(0.0, self.x_scale * self.G_scale * draw.magnitude(-3, 3)))

    def _size(self) -> int | tuple[int, int]:
        """The size of a general skew game, or the sizes of two players."""
        limit = self.draw.pick_weighted(SIZE_WEIGHTS)
        rows, columns = self.draw.rng.integers(1, limit, 2).tolist()
        if self.draw.chance(1 / 2):
            return rows, columns
        return int(self.draw.rng.integers(1, 2 * limit))

    def _vector(self, scale: float) -> Array:
        """Mostly a random direction, and sometimes one in the fastest plane, or in the slowest or the kernel."""
        direction = self.draw.rng.standard_normal(self.n)
        if self.draw.chance(1 / 3):
            direction = self.known.Q[:, self.draw.pick(0, -1)]
        return np.asarray(direction * scale, self.dtype)

    def game(self, c: Array) -> Game:
        """The game with the constant term c, in the form that was drawn."""
        A = self.known.A
        return game_in_form(self.form, self.known.G if A is None else A, c, two_players=A is not None)

    def __str__(self) -> str:
        matrix = "skew" if self.known.A is None else f"payoffs {self.known.A.shape}"
        return (
            f"{self.form} {self.dtype}, n = {self.n}, {matrix}, {self.spectrum} spectrum, ‖G‖ = {self.G_scale:.3g}, "
            f"η‖G‖ = {self.eta_times_norm:.3g}, ‖x‖ = {norm(self.x):.3g}, ‖c‖ = {norm(self.c):.3g}"
        )

    @property
    def allowed_error(self) -> float:
        """The promised relative error of a direct step: 50·√n·eps times the condition number of I + hG."""
        return 50 * math.sqrt(self.n) * self.eps * (1 + self.eta_times_norm / 2)
