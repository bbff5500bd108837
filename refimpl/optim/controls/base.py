"""What the controls share: the search for a step size that passes. Also the control that passes every one."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import Array
from refimpl._core.errors import ConvergenceError
from refimpl.optim.jacobian.interface import Solution
from refimpl.optim.landing import MIDPOINT, Landing
from refimpl.optim.problem import Problem
from refimpl.optim.saved_state import State

REJECTION = 2
"""A trial fails if its error is more than this many times the tolerance. The gap keeps rejections rare."""

MOST_GROWTH = 2
"""Of the step size, from one step to the next."""

_GROWTH_EXPONENT = 0.25
"""The error is of first or second order in h. A smaller exponent than 1/order keeps the step size from swinging."""

_SHRINK_EXPONENT = 0.75
"""Between the 1 and the ½ that would bring an error of first or second order to the tolerance in one go."""

_MOST_SHRINK = 0.1
"""On one rejection. A large error says little about where the right step size is."""

_MOST_REJECTIONS = 100
"""With ``_MOST_SHRINK``, enough for a step size that is 100 orders of magnitude too large."""

_LIMIT_SLACK = 1.5
"""A step may pass its limit by this factor, so that a limit that moves a little causes no rejection."""

_ROUGH_CALLS = 32
"""The products of a first, rough solve, which is enough to reject a step that is far too long."""

_NO_PLAN = np.array(np.inf)


class Trial(NamedTuple):
    """A step that may be taken, with a number or a verdict for each problem."""

    midpoint: Array
    x_next: Array
    residual: np.ndarray
    converged: np.ndarray
    error: np.ndarray
    """It is 1 at the control's tolerance, and leaves out what more work on the solve would remove."""
    limit: np.ndarray | None = None
    """A half step that should not be exceeded, however small the error."""

    def rejected(self, h: np.ndarray) -> np.ndarray:
        inaccurate = ~(self.error <= REJECTION)
        return inaccurate if self.limit is None else inaccurate | (h > _LIMIT_SLACK * self.limit)

    def limited(self, eta: np.ndarray) -> np.ndarray:
        return eta if self.limit is None else np.minimum(eta, 2 * self.limit)

    def failing_if_unsolved(self) -> "Trial":
        return self._replace(error=np.where(self.converged, self.error, np.inf))


class Accepted(NamedTuple):
    trial: Trial
    eta: np.ndarray
    rejections: int


class Control(ABC):
    """The control of one step. What it carries over to the next step goes into ``state``."""

    judges_rough_solves = False
    """Whether ``trial`` can reject a step before its solve has converged."""

    def __init__(self, problem: Problem, landing: Landing, state: State) -> None:
        self.problem = problem
        self.start = problem.start
        self.landing = landing
        self.state = state

    @abstractmethod
    def trial(self, h: np.ndarray) -> Trial:
        """The step for the half step h, within the problem's present budget."""

    def proposal(self, solution: Solution, h: np.ndarray) -> Trial:
        """The step as the linear model gives it, with no error yet."""
        direction = self.start.scaling.apply(solution.y)
        m = self.start.moved(direction, h)
        reach, limit = self.landing.reach(self.problem, h)
        x_next = m if np.all(reach == MIDPOINT) else self.start.moved(direction, reach * h)
        residual = self.problem.honest_residual(solution, h)
        return Trial(m, x_next, residual, solution.converged, np.zeros(len(h)), limit)

    def attempt(self, h: np.ndarray) -> Trial:
        """The trial by which h is accepted or rejected. A truncated solve need not converge, but any other must."""
        effort = self.problem.effort
        if effort.truncate:
            return self.trial(h)
        if self.judges_rough_solves and effort.max_calls > _ROUGH_CALLS:
            self.problem.allow(_ROUGH_CALLS)
            trial = self.trial(h)
            if trial.converged.all() or trial.rejected(h).any():
                return trial
        self.problem.allow(effort.max_calls)
        return self.trial(h).failing_if_unsolved()

    def next_eta(self, taken: np.ndarray, planned: np.ndarray, ceiling: np.ndarray, error: np.ndarray) -> np.ndarray:
        """The step size to try in the next step."""
        return taken * np.minimum(error**-_GROWTH_EXPONENT, MOST_GROWTH)

    def after_rejection(self, rejections: int) -> None:
        """A chance to look for a cause that no step size would cure."""
        self.start.require_repeatable()

    def step(self, ceiling: np.ndarray) -> Accepted:
        """Shrink each problem's step size until its trial passes, and plan the next one."""
        planned = self.state.get("next_eta", _NO_PLAN)
        eta = np.minimum(ceiling, planned)
        for rejections in range(_MOST_REJECTIONS):
            trial = self.attempt(eta / 2)
            rejected = trial.rejected(eta / 2)
            if not rejected.any():
                self.state["next_eta"] = self._plan(trial, eta, planned, ceiling)
                return Accepted(trial, eta, rejections)
            self.after_rejection(rejections + 1)
            shrink = np.where(trial.error <= REJECTION, 1, np.fmax(trial.error**-_SHRINK_EXPONENT, _MOST_SHRINK))
            eta = np.where(rejected, trial.limited(eta * shrink), eta)
        raise self.failure(
            f"No step down to eta = {eta[rejected][0]:.1e} behaves as predicted. The field must be continuous, and "
            "must use the same minibatch and noise in every call within a step.",
            trial,
            rejected,
        )

    def _plan(self, trial: Trial, taken: np.ndarray, planned: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
        # A step that passes with ease at the ceiling lets the next one follow the ceiling, wherever it is set.
        easy = (trial.error <= MOST_GROWTH ** (-1 / _GROWTH_EXPONENT)) & (taken == ceiling)
        next_eta = np.where(easy, np.inf, self.next_eta(taken, planned, ceiling, trial.error))
        # A step of length zero has taught nothing.
        return np.where(taken > 0, trial.limited(next_eta), planned)

    def failure(self, message: str, trial: Trial, failed: np.ndarray) -> ConvergenceError:
        best = trial.x_next.reshape(self.start.calls.shape)
        return ConvergenceError(message, best, np.flatnonzero(failed).tolist())


class Uncontrolled(Control):
    """The step of the formula, at the step size given."""

    solve_name = "inner"

    def trial(self, h: np.ndarray) -> Trial:
        return self.proposal(self.problem.solve(h), h)

    def step(self, ceiling: np.ndarray) -> Accepted:
        trial = self.attempt(ceiling / 2)
        failed = trial.rejected(ceiling / 2)
        if failed.any():
            self.start.require_repeatable()
            raise self.failure(
                f"The {self.solve_name} solve did not converge at eta = {ceiling[failed][0]:g}. Use control=True or "
                "a smaller eta, raise max_calls or rtol, or accept a rough solve with truncate.",
                trial,
                failed,
            )
        return Accepted(trial, ceiling, rejections=0)
