r"""Trial steps of the midpoint optimiser, and how far each can be trusted.

With S = M^(-1/2) for the metric M, the linear model gives y from (I + h S J S) y = S F(x). The midpoint is
m = x − hSy, and the step is x⁺ = x − ηSy.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, Array
from refimpl.optim.linearization import Jacobian, Solution
from refimpl.optim.optimizer import moved

REJECTION = 2
"""A trial fails if its error is more than this many times the tolerance."""

_NEWTON_ITERATIONS = 20
_RESIDUAL = 0.3


class Trial(NamedTuple):
    """``error`` is 1 at the control's tolerance. It leaves out what more work on the solve would remove."""

    midpoint: Array
    following: Array
    residual: np.ndarray
    converged: np.ndarray
    error: np.ndarray


class Attempt:
    """The ways to take a step from x, for any half step h. ``accuracy`` is that of a Jacobian product."""

    def __init__(
        self, jacobian: Jacobian, x: Array, f: Array, accuracy: float, tolerance: np.ndarray, restart: bool
    ) -> None:
        self.jacobian, self.calls, self.x, self.norms = jacobian, jacobian.calls, x, jacobian.calls.backend.norms
        self.accuracy, self.tolerance, self.restart = accuracy, tolerance, restart
        self.solver = jacobian.solver(x, f)
        self.f_norm = self.solver.f_norm

    def _moved(self, direction: Array, length: np.ndarray) -> Array:
        return self.calls.backend.fuse(moved)(self.x, direction, self.calls.column(length))

    def _trial(self, y: Array, h: np.ndarray, residual: np.ndarray, converged: np.ndarray) -> Trial:
        direction = self.jacobian.scaled(y)
        m = self._moved(direction, h)
        following = m if self.restart else self._moved(direction, 2 * h)
        return Trial(m, following, residual, converged, np.zeros(len(h)))

    def _noise(self, solution: Solution, h: np.ndarray, y_norm: np.ndarray, accuracy: float) -> np.ndarray:
        """How far S F(m) may be from y through rounding alone."""
        x_norm = self.norms(self.x if self.jacobian.scale is None else self.x / self.jacobian.scale)[0]
        rounding = EPS[self.x.dtype] * solution.norm * x_norm
        return 8 * (accuracy * (self.f_norm + solution.norm * h * y_norm) + rounding)

    def unchecked(self, h: np.ndarray) -> Trial:
        y, residual, converged, _ = self.solver.solve(h)
        return self._trial(y, h, residual, converged)

    def by_field(self, h: np.ndarray) -> Trial:
        """If the model is right, g = S F(m) equals y. The error is ‖g − y‖/‖y‖.

        Where they differ, x is reflected in the plane through m that is normal to F(m). For an exact
        midpoint that is 2m − x again. For any other, it still brings x no farther from any x* with
        F(m)·(m − x*) ≥ 0, so the model's errors cannot add up to a spiral.
        """
        solution, column = self.solver.solve(h), self.calls.column
        y, residual, converged, _ = solution
        trial = self._trial(y, h, residual, converged)
        g = self.jacobian.scaled(self.calls.trial(trial.midpoint))
        y_norm, g_norm, miss = self.norms(y, g, g - y)
        excess = miss - 2 * residual - self._noise(solution, h, y_norm, self.accuracy)
        affine = converged & (excess <= 0)
        if affine.all():
            return trial
        along = (1 + (y_norm / g_norm) ** 2 - (miss / g_norm) ** 2) / 2  # g·y/g·g
        error = np.maximum(miss / y_norm / self.tolerance, np.where(along > 0, 0, 2 * REJECTION))
        if not self.jacobian.truncate:
            error = np.where(converged, error, np.maximum(excess, 0) / y_norm / self.tolerance)
        following = self._moved(self.jacobian.scaled(g), np.where(affine, 0, along) * (h if self.restart else 2 * h))
        if affine.any():
            following = self.calls.backend.xp.where(column(affine) > 0, trial.following, following)
        return trial._replace(following=following, error=np.where(affine, 0, error))

    def by_outputs(self, outputs: Callable[[Array], Array]) -> Callable[[np.ndarray], Trial]:
        """The error is the RMS by which the outputs miss their linear prediction, in their own units.

        A second difference gives it: for a quadratic, the miss is twice o(1) − 2·o(½) + o(0). If the
        outputs hardly move at all, that is not worked out.
        """
        backend = self.calls.backend

        def observe(rows: Array) -> Array:
            values = backend.asarray(inputs.real_array(outputs(self.calls.point(rows)), "outputs(x)"))
            return values.reshape(len(rows), -1).copy()

        start = observe(self.x)
        unit = self.tolerance * start.shape[1] ** 0.5

        def attempt(h: np.ndarray) -> Trial:
            trial = self.unchecked(h)
            # A truncated solve that leaves most of its residual is short, but is no step of this method.
            cut_short = ~trial.converged & bool(self.jacobian.truncate)
            unsolved = np.where(cut_short, trial.residual / self.f_norm / _RESIDUAL, 0)
            if (unsolved > REJECTION).any():
                return trial._replace(error=unsolved)
            change = observe(trial.following) - start
            error = self.norms(change)[0] / unit
            if not (error <= REJECTION).all():
                half = observe((self.x + trial.midpoint) / 2 if self.restart else trial.midpoint)
                error = np.minimum(error, self.norms(2 * change - 4 * (half - start))[0] / unit)
            return trial._replace(error=np.maximum(error, unsolved))

        return attempt

    def newton(self, h: np.ndarray) -> Trial:
        """Newton's method on y = S F(x − hSy), from the linearly implicit step."""
        jacobian, solution, before = self.jacobian, self.solver.solve(h), np.inf
        y = solution.y
        for _ in range(_NEWTON_ITERATIONS):
            m = self._moved(jacobian.scaled(y), h)
            miss = jacobian.scaled(self.calls.trial(m)) - y
            residual, y_norm = self.norms(miss, y)
            converged = residual <= jacobian.rtol * y_norm + self._noise(solution, h, y_norm, EPS[y.dtype])
            if converged.all() or not (converged | (residual < 10 * before)).all():
                break
            solution, before = jacobian.solver(m, miss).solve(h), residual
            y = y + self.calls.column(~converged) * solution.y
        return self._trial(y, h, residual, converged)._replace(error=np.where(converged, 0, np.inf))
