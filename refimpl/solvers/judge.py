"""The one place that decides whether a midpoint is good: by its residual, recomputed in float64.

No solver is trusted. Each only proposes corrections, and iterative refinement adds them up until the true
residual meets a goal.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, row_norms
from refimpl.solvers.budget import Budget
from refimpl.solvers.conservation import keeps_norm
from refimpl.solvers.equation import Equation
from refimpl.solvers.protocol import OutOfBudget, Stalled

_AIM = 0.8
"""A solver aims for this share of the goal, since its own idea of the residual differs a little from the true one."""

Correction = Callable[[Array, float, Budget], Array]
"""``correct(residual, target, budget)`` solves the equation roughly, aiming for a residual of norm ``target``."""


class Midpoint(NamedTuple):
    """Rows m, with their residuals ρ = r − (I + hG) m and the norms of both."""

    m: Array
    residual: Array
    m_norm: Array
    residual_norm: Array

    @classmethod
    def of(cls, equation: Equation, m: Array) -> "Midpoint":
        residual = equation.residual(m)
        return cls(m, residual, row_norms(m), row_norms(residual))


class Goal(Protocol):
    def first_target(self, equation: Equation) -> float:
        """The residual norm to aim for before anything is known of m. Zero means as small as possible."""

    def allowed(self, equation: Equation, midpoint: Midpoint) -> Array:
        """The residual norm that each row may keep."""


@dataclass(frozen=True)
class Tolerance:
    """The next state is to be within ``rtol``. It has twice the error of m."""

    rtol: float

    def first_target(self, equation: Equation) -> float:
        least_m_norm = equation.r_norm / (1 + equation.h * equation.operator.bounds.norm)
        return _target(self.rtol / 2 * np.maximum(equation.scale, least_m_norm))

    def allowed(self, equation: Equation, midpoint: Midpoint) -> Array:
        return self.rtol / 2 * np.maximum(equation.scale, midpoint.m_norm)


@dataclass(frozen=True)
class Rounding:
    """The residual is to be rounding alone, or too small to show in a result of this ``dtype``.

    At a stiff step, rounding alone can still change the length of x. With ``keep_norm`` that fails too.
    """

    dtype: np.dtype
    keep_norm: bool = False

    def first_target(self, equation: Equation) -> float:
        return 0.0

    def allowed(self, equation: Equation, midpoint: Midpoint) -> Array:
        eps = EPS[self.dtype]
        invisible = 2 * eps * np.maximum(equation.scale, midpoint.m_norm)
        allowed = np.maximum(equation.noise(midpoint.m_norm), invisible)
        if not self.keep_norm:
            return allowed
        return np.where(keeps_norm(equation, midpoint.m, midpoint.m_norm, allowed, eps), allowed, -1.0)


def _target(allowed: Array) -> float:
    """One target for a whole stack: that of the most demanding row. A row of zeros demands nothing."""
    positive = allowed[allowed > 0]
    return _AIM * float(positive.min()) if positive.size else 0.0


def _meets(midpoint: Midpoint, allowed: Array) -> bool:
    return bool(((midpoint.residual_norm <= allowed) & (midpoint.m_norm < math.inf)).all())


def refine(equation: Equation, correct: Correction, goal: Goal, budget: Budget, strict: bool = True) -> Midpoint:
    """Correct m until its true residual meets the goal, or raise ``Stalled`` with the best m.

    Unless ``strict``, a residual that stops falling at the level of rounding passes too.
    """
    best: Array | None = None
    residual = equation.r
    worst_before = math.inf
    target = goal.first_target(equation)
    try:
        while True:
            m = correct(residual, target, budget).astype(FLOAT64, copy=False)
            del residual  # A large game has room for only a few vectors.
            if best is not None:
                m += best
            midpoint = Midpoint.of(equation, m)
            budget.spend(1)
            allowed = goal.allowed(equation, midpoint)
            if _meets(midpoint, allowed):
                return midpoint

            worst = float(midpoint.residual_norm.max())
            if worst < worst_before:
                best = m
            if not budget.affords(1):
                raise OutOfBudget(budget)
            if not worst < worst_before / 2:
                if not strict and _meets(midpoint, np.maximum(allowed, equation.noise(midpoint.m_norm))):
                    return midpoint
                raise Stalled("its residual stopped falling" if worst < math.inf else "it overflowed")

            worst_before = worst
            target = _target(allowed)
            residual = midpoint.residual
            del midpoint
    except Stalled as stall:
        stall.best = best
        raise
