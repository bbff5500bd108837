"""The one place that decides whether a midpoint is good: by its residual, recomputed in float64."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, row_norms, to_host
from refimpl.games.operator import Operator
from refimpl.solvers.budget import Budget


class Stalled(Exception):
    """A solver gave up, for the reason given. ``m`` is its best iterate."""

    m: Array = None


@dataclass
class Equation:
    """(I + hG) m = r for each row of r. An error counts relative to the larger of ‖m‖ and ``scale``."""

    operator: Operator
    h: float
    r: Array
    scale: np.ndarray

    def __post_init__(self) -> None:
        self.r_norm = row_norms(self.r)

    def residual(self, m: Array) -> Array:
        residual = self.operator.apply(m, -self.h)
        residual -= m
        residual += self.r
        return residual

    def error(self, m_norm: np.ndarray, residual_norm: np.ndarray) -> np.ndarray:
        """A bound on the error of m: ‖(I + hG)⁻¹‖ ≤ 1, so it is the residual plus that one's rounding."""
        rounding = self.h * self.operator.size.rounding * m_norm + 2 * EPS[FLOAT64] * (self.r_norm + m_norm)
        return (residual_norm + rounding) * (1 + 1e-6)


Correction = Callable[[Array, float, Budget], Array]
"""``correct(residual, target, budget)`` solves the equation roughly, aiming for a residual of ``target``."""

Goal = Callable[[Equation, Array, np.ndarray], np.ndarray]
"""``goal(equation, m, ‖m‖)`` is the residual norm that each row may keep."""


def to_tolerance(rtol: float) -> Goal:
    """The next state 2m − x has twice the error of m."""
    return lambda equation, m, m_norm: rtol / 2 * np.maximum(equation.scale, m_norm)


def to_rounding(eps: float, keep_norm: bool) -> Goal:
    """As small as rounding leaves it. With ``keep_norm``, also m·(m − r) = 0, which is ‖x⁺‖ = ‖x‖ for c = 0."""

    def goal(equation: Equation, m: Array, m_norm: np.ndarray) -> np.ndarray:
        scale = np.maximum(equation.scale, m_norm)
        noise = 4 * EPS[FLOAT64] * (equation.r_norm + equation.h * equation.operator.size.bound * m_norm)
        allowed = np.maximum(noise, 2 * eps * scale)
        if keep_norm and (allowed > 8 * eps * scale).any():
            drift = abs(to_host((m * (m - equation.r)).sum(axis=1)))
            return np.where(drift <= 8 * eps * (scale**2 + m_norm * equation.r_norm), allowed, -1.0)
        return allowed

    return goal


def refine(
    equation: Equation, correct: Correction, goal: Goal, target: float, budget: Budget
) -> tuple[Array, np.ndarray]:
    """Correct m until its true residual meets the goal. Returns m and a bound on its error, or raises."""
    best, residual, worst = None, equation.r, math.inf
    try:
        while True:
            m = correct(residual, target, budget).astype(FLOAT64, copy=False)
            del residual
            if best is not None:
                m += best
            residual = equation.residual(m)
            budget.spend(1)
            m_norm, residual_norm = row_norms(m), row_norms(residual)
            allowed = goal(equation, m, m_norm)
            if ((residual_norm <= allowed) & (m_norm < math.inf)).all():
                return m, equation.error(m_norm, residual_norm)
            before, worst = worst, float(residual_norm.max())
            if worst < before:
                best = m
            if budget.left < 1:
                raise Stalled(f"its budget of {budget.limit:.0f} operator calls ran out")
            if not worst < before / 2:
                raise Stalled("its residual stopped falling" if worst < math.inf else "it overflowed")
    except Stalled as stall:
        stall.m = equation.operator.xp.zeros_like(equation.r) if best is None else best
        raise
