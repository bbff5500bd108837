"""``Midpoint`` at its defaults on affine monotone fields, over units, precisions and step sizes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import refimpl
from refimpl._core.arrays import EPS, Array, norm, to_host
from refimpl.testing.games import SPECTRA, random_game
from validation.fuzz.draw import Draw, require, require_at_most

STEPS = 4

GROWTH = 30
"""The distance to the equilibrium may grow by this many roundings of x and x* in a step."""

ERROR = 100
"""A step may be off by this many such roundings, times the condition number of its equation."""


class Arithmetic(NamedTuple):
    """The precision in which a field computes."""

    name: str
    eps: float
    rounded: Callable[[np.ndarray], np.ndarray]


def _bfloat16(values: np.ndarray) -> np.ndarray:
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.round(fraction * 256) / 256, exponent).astype(np.float32)


FLOAT64 = Arithmetic("float64", 2.0**-52, lambda values: values.astype(np.float64))
FLOAT32 = Arithmetic("float32", 2.0**-23, lambda values: values.astype(np.float32))
FLOAT16 = Arithmetic("float16", 2.0**-10, lambda values: values.astype(np.float16).astype(np.float32))
BFLOAT16 = Arithmetic("bfloat16", 2.0**-7, _bfloat16)


class AffineCase:
    """F(x) = J(x − x*) in units of 1, with ‖J‖ about 1. The optimiser sees it in the units drawn."""

    def __init__(self, draw: Draw) -> None:
        rng = draw.rng
        self.arithmetic = draw.pick_weighted({FLOAT64: 4, FLOAT32: 4, FLOAT16: 1, BFLOAT16: 1})
        self.dtype = np.dtype(np.float32 if draw.chance(1 / 3) else np.float64)
        self.eps = max(self.arithmetic.eps, EPS[self.dtype])
        rounded = self.arithmetic.rounded

        most = draw.pick_weighted({3: 3, 8: 3, 24: 1})
        players = (int(rng.integers(1, most)), int(rng.integers(1, most)))
        size = players if draw.chance(0.5) else sum(players)
        # The skew part and the diagonal round apart from each other, so J stays monotone.
        G = random_game(size, draw.pick(*SPECTRA), rng).scaled(1, np.dtype(np.float64)).G
        self.n = len(G)
        damping = draw.pick(0, 0, 1, draw.magnitude(-4, 0)) * rng.random(self.n) * (rng.random(self.n) < 0.5)
        self.J = rounded(G + np.diag(damping))

        self.equilibrium = rounded(draw.pick(0, 1, draw.magnitude(-1, 2)) * rng.standard_normal(self.n))
        self.c = rounded(-self.J.astype(float) @ self.equilibrium)
        self.centred = draw.chance(0.3)
        offset = draw.pick(1, draw.magnitude(-1, 2)) * rng.standard_normal(self.n)
        start = draw.pick(self.equilibrium + offset, self.equilibrium + offset, 0 * offset, 1e-6 * offset)
        if not self.equilibrium.any():
            start = offset

        self.x_unit = draw.pick(1, draw.magnitude(-30, 30))
        self.F_unit = draw.pick(1, self.x_unit, draw.magnitude(-30, 30))
        self.x = (start * self.x_unit).astype(self.dtype)
        self.eta = draw.pick(draw.magnitude(-2, 2), draw.magnitude(-6, 13))
        self.returned = draw.pick(np.dtype(np.float64), self.J.dtype)

    def _in_units(self, values: np.ndarray) -> np.ndarray:
        return (self.arithmetic.rounded(values).astype(float) * self.F_unit).astype(self.returned)

    def plain(self, x: Array) -> np.ndarray:
        """A point in units of 1, in float64."""
        return to_host(x).astype(float) / self.x_unit

    def field(self, x: Array) -> np.ndarray:
        point = self.arithmetic.rounded(self.plain(x))
        return self._in_units(self.J @ (point - self.equilibrium) if self.centred else self.J @ point + self.c)

    def jvp(self, x: Array, v: Array) -> np.ndarray:
        # Scaling v keeps it within the range of float16.
        direction = self.plain(v)
        length = norm(direction) or 1.0
        product = self.arithmetic.rounded(self.J @ self.arithmetic.rounded(direction / length))
        return product.astype(float) * length * self.F_unit


def judge(draw: Draw) -> None:
    """No step may move away, be less accurate than the field allows, hide its residual, or be cut needlessly."""
    case = AffineCase(draw)
    jvp = draw.pick(None, case.jvp)
    eta_unit = case.x_unit / case.F_unit
    optimizer = refimpl.Midpoint(case.eta * eta_unit, backend=draw.backend)
    J = case.J.astype(float)
    J_norm = np.linalg.norm(J, 2)
    equilibrium = case.equilibrium.astype(float)

    def condition(h: float) -> float:
        """By how much a step magnifies the rounding of the field, relative to x."""
        return 1 + h * J_norm / np.linalg.svd(np.eye(case.n) + h * J, compute_uv=False)[-1]

    x = case.x
    for _ in range(STEPS):
        z = case.plain(x) - equilibrium
        rounding = case.eps * (norm(case.plain(x)) + norm(equilibrium))
        x = optimizer.step(x, case.field, jvp)
        z_next = case.plain(x) - equilibrium
        require(x.dtype == case.dtype, "The precision of x changed.")
        require_at_most(norm(z_next) - norm(z), GROWTH * rounding, "The growth of the distance")

        assert optimizer.last is not None
        h = float(optimizer.last.eta) / eta_unit / 2
        step = -2 * h * np.linalg.solve(np.eye(case.n) + h * J, J @ z)
        error = norm(z_next - z - step)
        require_at_most(error, ERROR * condition(h) * rounding, "The error of the step")
        # The residual bounds the error, since ‖(I + hJ)⁻¹‖ ≤ 1.
        vouched = 2 * h * float(optimizer.last.residual) * norm(J @ z)
        require_at_most(error, 10 * vouched + GROWTH * rounding, "The error beyond the reported residual")
        if condition(case.eta / 2) < case.eps**-0.5 / 10:
            require(optimizer.last.eta == optimizer.eta, "The step size was cut, though the field allows it.")
