"""``refimpl.step`` and ``refimpl.solve`` on games with a symmetric part, in every form."""

import math
from typing import Any

import numpy as np

import refimpl
from refimpl import Game, NoEquilibriumError, oracle
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm
from refimpl._core.inputs import DEFAULT_RTOL
from refimpl.games.players import split_offset
from validation.fuzz.draw import Draw, WrongAnswer, distance, require, require_at_most
from validation.fuzz.forms import in_form, pick_form
from validation.fuzz.solve import PROMISED_ERROR

KERNEL_EDGE = 1e-13
"""The entries are exact, so a singular value below this share of the largest is zero."""


class Case:
    """A quadratic game with small whole numbers, times powers of two, so that its kernel is exact."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self.dtype: np.dtype = FLOAT32 if draw.chance(1 / 2) else FLOAT64
        p, q = (int(draw.magnitude(0, 2.2)) for _ in range(2))
        self.A = self._low_rank(p, q)
        self.P, dense_P = self._regulariser(p)
        self.Q, dense_Q = self._regulariser(q)
        self.G = np.block([[dense_P, self.A], [-self.A.T, dense_Q]]).astype(FLOAT64)
        self.form = pick_form(draw)
        self.as_whole = draw.chance(1 / 3)
        kind = "monotone" if self.as_whole else "quadratic"
        draw.describe(f"{self.form} {kind} {self.dtype}, {p} × {q}, P {type(self.P)}, Q {type(self.Q)}")

    def _integers(self, rows: int, columns: int) -> Array:
        return self.draw.rng.integers(-2, 3, (rows, columns)).astype(self.dtype)

    def _low_rank(self, rows: int, columns: int) -> Array:
        rank = int(self.draw.rng.integers(1, 2 * min(rows, columns) + 1))
        return self._integers(rows, rank) @ self._integers(rank, columns)

    def _regulariser(self, size: int) -> tuple[Any, Array]:
        """What the game is given, and the same as a dense matrix."""
        scale = 2.0 ** int(self.draw.rng.integers(-6, 7))
        kind = self.draw.pick("none", "number", "diagonal", "matrix")
        if kind == "none":
            return None, np.zeros((size, size))
        if kind == "number":
            return scale, scale * np.eye(size)
        if kind == "diagonal":
            diagonal = scale * self._integers(1, size)[0] ** 2
            return diagonal, np.diag(diagonal)
        factor = self._integers(size, int(self.draw.rng.integers(1, 2 * size + 1)))
        matrix = scale * factor @ factor.T
        return in_form(pick_form(self.draw), matrix), matrix

    def game(self, c: Array) -> Game:
        c = c.astype(self.dtype)
        if self.as_whole:
            return Game.monotone(in_form(self.form, self.G.astype(self.dtype)), c)
        return Game.quadratic(in_form(self.form, self.A), *split_offset(c, len(self.A)), P=self.P, Q=self.Q)


def judge_step(draw: Draw) -> None:
    case = Case(draw)
    x, c = draw.rng.standard_normal((2, len(case.G))).astype(case.dtype)
    eta_times_norm = draw.magnitude(-6, 11)
    eta = eta_times_norm / (float(np.linalg.norm(case.G, 2)) or 1.0)
    draw.describe(f"η‖G‖ = {eta_times_norm:.3g}")

    result = refimpl.step(case.game(c), x, eta, backend=draw.backend)
    exact = oracle.step(Game.monotone(case.G, c), x, eta)
    error = distance(result.x, exact.x)
    allowed = 50 * math.sqrt(len(x)) * EPS[case.dtype] * (1 + eta_times_norm / 2)
    if result.solver != "direct":
        allowed += 1.1 * DEFAULT_RTOL[case.dtype]
    require(result.x.dtype == case.dtype, f"The step of a {case.dtype} game is {result.x.dtype}.")
    require_at_most(error, result.error_bound + exact.error_bound, "Against error_bound, the error")
    require_at_most(error, allowed * max(norm(x), norm(exact.x)), "The error")


def judge_solve(draw: Draw) -> None:
    case = Case(draw)
    _, singular_values, Vt = np.linalg.svd(case.G)
    rank = int(np.count_nonzero(singular_values > KERNEL_EDGE * singular_values[0]))
    condition = singular_values[0] / singular_values[rank - 1] if rank else 1.0
    draw.describe(f"rank {rank}, condition {condition:.3g}")
    if 100 * condition * EPS[case.dtype] > 0.1:
        case.dtype = FLOAT64  # In float32 the slowest directions might count as kernel.
        case.as_whole = True

    centre, start = draw.rng.standard_normal((2, len(case.G))).astype(case.dtype)
    c = -case.G @ centre
    if 0 < rank < len(case.G) and draw.chance(1 / 3):
        try:
            refimpl.solve(case.game(c + 0.01 * norm(c) * Vt[-1]), start, backend=draw.backend)
        except NoEquilibriumError:
            return
        raise WrongAnswer("A game with no equilibrium was solved.")

    try:
        result = refimpl.solve(case.game(c), start, backend=draw.backend)
    except NoEquilibriumError as denial:
        raise WrongAnswer(f"An equilibrium was denied: {denial}") from denial
    nearest = start + Vt[:rank].T @ (Vt[:rank] @ (centre.astype(FLOAT64) - start))
    allowed = max(PROMISED_ERROR[case.dtype], 100 * condition * EPS[case.dtype])
    require_at_most(distance(result.x, nearest), allowed * norm(nearest), "The error of x")
