"""The full midpoint equation by Newton's method. The step shrinks only where that fails."""

import numpy as np

from refimpl.optim.controls.base import Control, Trial, Uncontrolled

_MOST_ITERATIONS = 20
"""Newton's method doubles its digits once it is near. If it needs more than this, a shorter step is cheaper."""

_DIVERGENCE = 10
"""The iteration is given up when its residual grows by this factor. Less is common before it settles."""


class NewtonControl(Control):
    """Newton's method on y = SF(x − hSy), starting from the linearly implicit step."""

    def trial(self, h: np.ndarray) -> Trial:
        trial = self._iterate(h)
        # The field may be too coarse for the tolerance that the precision of x suggests.
        in_doubt = not trial.converged.all() and self.start.rounding is None
        if in_doubt and (self.start.measure().precision > self.start.eps).any():
            trial = self._iterate(h)
        return trial.failing_if_unsolved()

    def _iterate(self, h: np.ndarray) -> Trial:
        start = self.start
        rtol = self.problem.effort.rtol
        solution = self.problem.solve(h)
        y = solution.y
        residual_before = np.full(len(h), np.inf)
        for _ in range(_MOST_ITERATIONS):
            m = start.moved(start.scaling.apply(y), h)
            miss = start.scaled_field(m) - y
            residual, y_norm = start.backend.norms(miss, y)
            converged = residual <= rtol * y_norm + self.problem.rounding_at(h * y_norm)
            diverging = ~converged & ~(residual < _DIVERGENCE * residual_before)
            if converged.all() or diverging.any():
                break
            correction = self.problem.solver_at(m, miss).solve(h, rtol).y
            y = y + start.backend.column(~converged, y.dtype) * correction
            residual_before = residual
        return self.proposal(solution._replace(y=y, converged=converged), h)._replace(residual=residual)


class UncontrolledNewton(Uncontrolled, NewtonControl):
    """The same at the step size given. It raises where Newton's method fails."""

    solve_name = "Newton"
    trial = NewtonControl.trial
