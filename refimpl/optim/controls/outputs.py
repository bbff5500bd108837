"""Step control for networks: their outputs must stay near their linear prediction."""

import numpy as np

from refimpl._core.arrays import Array
from refimpl.optim.controls.base import REJECTION, Control, Trial
from refimpl.optim.evaluator import Outputs, require_no_noise
from refimpl.optim.landing import Landing
from refimpl.optim.problem import Problem
from refimpl.optim.saved_state import State

UNSOLVED = 0.3
"""The share of its residual that a truncated solve should leave. With more than twice this it is rejected.

Such a step is short, so the outputs would pass it, but it is no step of this method.
"""

GROWTH = 1.004
"""Per accepted step. Against ``FALL`` on a rejection, this settles at about one rejection in 25."""

FALL = 0.9
"""A network's error is heavy-tailed, so one rejection is weak evidence against the step size that was planned."""

_NEGLIGIBLE_ERROR = 1e-3
"""Below this the step is far too short to creep, and it grows as under the other controls."""

_NEGLIGIBLE_NOISE = 0.1
"""Noise in the outputs below this share of the tolerance cannot reject a step."""


class OutputControl(Control):
    """The error is the root mean square by which the outputs miss their linear prediction, in their own units."""

    judges_rough_solves = True

    def __init__(
        self, problem: Problem, landing: Landing, state: State, tolerance: np.ndarray, outputs: Outputs
    ) -> None:
        super().__init__(problem, landing, state)
        self._outputs = outputs
        self._at_start = self._observe(self.start.x)
        # Dividing a norm by this gives a root mean square, in units of the tolerance.
        self._unit = tolerance * self._at_start.shape[1] ** 0.5
        if state["steps"] == 1:
            self.start.require_repeatable()
            self._require_repeatable_outputs()

    def _observe(self, point: Array) -> Array:
        calls = self.start.calls
        values = calls.array(self._outputs(calls.point(point)), "outputs(x)")
        return values.reshape(len(point), -1).copy()

    def _require_repeatable_outputs(self) -> None:
        difference = self.start.backend.norms(self._observe(self.start.x) - self._at_start)[0]
        require_no_noise(difference > _NEGLIGIBLE_NOISE * self._unit, "outputs(x)")

    def after_rejection(self, rejections: int) -> None:
        # Single rejections are routine. Noise shows as a shorter step that fails too.
        if rejections == 2:
            self._require_repeatable_outputs()

    def trial(self, h: np.ndarray) -> Trial:
        norms = self.start.backend.norms
        trial = self.proposal(self.problem.solve(h), h)
        unsolved = trial.error
        if self.problem.effort.truncate:
            unsolved = np.where(trial.converged, 0, trial.residual / self.problem.solver.f_norm / UNSOLVED)
            if (unsolved > REJECTION).any():
                return trial._replace(error=unsolved)

        # Outputs that hardly move cannot miss by much, which spares their second evaluation.
        change = self._observe(trial.x_next) - self._at_start
        error = norms(change)[0] / self._unit
        if not (error <= REJECTION).all():
            # For a quadratic o(t), the miss o(1) − o(0) − o'(0) is 2·(o(1) − 2·o(½) + o(0)).
            change_halfway = self._observe((self.start.x + trial.x_next) / 2) - self._at_start
            miss = norms(2 * change - 4 * change_halfway)[0]
            error = np.minimum(error, miss / self._unit)
        return trial._replace(error=np.maximum(error, unsolved))

    def next_eta(self, taken: np.ndarray, planned: np.ndarray, ceiling: np.ndarray, error: np.ndarray) -> np.ndarray:
        """The error is alike at all step sizes below the one that breaks a network, so creep up and fall a little."""
        grown = np.where(error > _NEGLIGIBLE_ERROR, GROWTH * taken, super().next_eta(taken, planned, ceiling, error))
        tried = np.minimum(planned, ceiling)
        if (taken == tried).all():
            return grown
        # With no plan, the ceiling was tried, and it says nothing about the right step size.
        fallen = np.where(planned < np.inf, np.maximum(taken, FALL * tried), taken)
        return np.where(taken < tried, fallen, grown)
