"""Rivals that run their own loop, under the clock and the checkpoints of all the others.

SciPy's ``least_squares`` cannot be paused at a checkpoint, and a new call would forget its trust region. So such a
solver runs once, to the end of its budget, and its path is then replayed to the checkpoints.
"""

from collections.abc import Callable

import numpy as np

from refimpl._core.arrays import Array
from refimpl.optim.evaluator import Evaluator, Product
from refimpl.optim.optimizer import Advance, Model, Optimizer
from refimpl.optim.saved_state import State
from validation.experiments import heads_solvers, rnn_solver
from validation.experiments.job import Job
from validation.experiments.path import SolverPath
from validation.experiments.task import Budget
from validation.experiments.training import Training

SOLVERS: dict[str, Callable[..., None]] = {
    "heads_direct": heads_solvers.direct,
    "heads_least_squares": heads_solvers.by_least_squares,
    "rnn_least_squares": rnn_solver.by_least_squares,
}
"""Each takes a problem with one seed, a setting, and the path to fill."""


class _Follower(Optimizer):
    """Steps to wherever its ``field`` points. It gives a replayed path the running average that every method has."""

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        x_next = calls.field(calls.x)
        return Advance(x_next, point=x_next)


class Solving(Training):
    """The run of a solver on one seed. It may end before its time is up."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.solver = SOLVERS[job.optimizer]
        self.path: SolverPath | None = None

    def _new_optimizer(self, job: Job) -> Optimizer:
        return _Follower(1, average="recent", backend=self.backend)

    def train(self, until: Budget, whole: Budget) -> None:
        if self.path is None:
            self.path = SolverPath(whole, self.clock)
            self.solver(self.problem, self.setting, self.path)
        for visit in self.path.visits[self.optimizer.steps :]:
            if self.seconds >= until.seconds or self.optimizer.steps >= until.steps or self.diverged.all():
                return
            self._go_to(self.backend.asarray(visit.x[None]))
            self.seconds = visit.seconds
            self.field_calls = visit.field_calls
            self.operator_calls = visit.operator_calls

    def _go_to(self, x_next: Array) -> None:
        self._step({"field": lambda x: x_next})


def start_training(job: Job) -> Training:
    """The state of a job's runs, whichever kind its method is."""
    return Solving(job) if job.optimizer in SOLVERS else Training(job)
