"""Where a step ends: at x − reach·hSy, which is the midpoint for a reach of 1, and the full step for 2."""

from typing import NamedTuple, Protocol

import numpy as np

from refimpl.optim.problem import ROUNDING_MARGIN, Problem

FULL_STEP = 2.0
MIDPOINT = 1.0

_ESCAPE = 0.5
"""The h|λ| at which to leave along a repelling direction. A restart then doubles the distance to the repeller."""

_SLOW_SPIRAL = 0.05
"""A spiral is slow if its real part is below this share of |λ|, so that one turn widens it by at most 37%."""

_WEAKEST_SPIRAL = 1e-6
"""A real part below this share of |λ| is ignored, since products in float32 give as much to a rotation."""


class Reach(NamedTuple):
    reach: float | np.ndarray
    limit: np.ndarray | None = None
    """The longest half step at which it is safe, if there is one."""


class Landing(Protocol):
    avoids_repellers: bool

    def reach(self, problem: Problem, h: np.ndarray, bend: np.ndarray | None = None) -> Reach:
        """For the latest solve of the problem, which was with this h.

        ``bend`` is how much the Jacobian changes per unit of distance, where the control knows that.
        """


class Fixed:
    """Always the same reach."""

    avoids_repellers = False

    def __init__(self, reach: float) -> None:
        self._reach = reach

    def reach(self, problem: Problem, h: np.ndarray, bend: np.ndarray | None = None) -> Reach:
        return Reach(self._reach)


class GuardedRestart:
    """The midpoint, unless going there would draw x to a point that repels the flow dx/dt = −F(x).

    Along an eigenvector of the Jacobian, the flow repels if Re λ < 0. A restart multiplies the distance to the
    equilibrium by 1/(1 + hλ), so a long one attracts whatever λ is, like Newton's method. Hence h|λ| is kept small
    for such a λ. That is enough if λ is real, but a slow outward spiral still has |1 + hλ| > 1. Then the full step
    is taken, since its factor (1 − hλ)/(1 + hλ) is larger than 1 in size exactly where the flow repels.
    """

    avoids_repellers = True

    def reach(self, problem: Problem, h: np.ndarray, bend: np.ndarray | None = None) -> Reach:
        spectra = problem.solver.eigenvalues()
        if not spectra:
            return Reach(MIDPOINT)
        reach = np.full(len(h), MIDPOINT)
        limit = np.full(len(h), np.inf)
        for row, eigenvalues in enumerate(spectra):
            size = abs(eigenvalues)
            threshold = np.maximum(ROUNDING_MARGIN * problem.product_error[row], _WEAKEST_SPIRAL * size)
            if bend is not None:
                # What counts is the Jacobian at the centre of the spiral, which is about ‖f‖/|λ| away. A slow
                # spiral here says nothing about the centre if the Jacobian changes by more on the way.
                change = bend[row] * problem.solver.f_norm[row] / size
                threshold = np.maximum(threshold, np.fmin(change, _SLOW_SPIRAL * size))
            repelling = eigenvalues[eigenvalues.real < -threshold]
            if repelling.size:
                limit[row] = _ESCAPE / abs(repelling).max()
                if (abs(1 + h[row] * repelling) > 1).any():
                    reach[row] = FULL_STEP
        return Reach(reach, limit)
