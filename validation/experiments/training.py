"""A stack of problems in training, with the clock that all methods are held to."""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from refimpl import ConvergenceError, Midpoint, NonFiniteError, baselines
from refimpl._core.arrays import Array, row_norms
from refimpl.backend import resolve
from refimpl.optim.optimizer import Optimizer
from validation.experiments.adversarial import Adversarial
from validation.experiments.gan_methods import FOR_NETWORKS
from validation.experiments.job import Job
from validation.experiments.task import Budget, Context, Problem, Setting

OPTIMIZERS: dict[str, Callable[..., Optimizer]] = {
    "midpoint": Midpoint,
    "gda": baselines.DescentAscent,
    "extragradient": baselines.Extragradient,
    "adam": baselines.Adam,
    "extra_adam": baselines.ExtraAdam,
}
_MIDPOINT_OPTIONS = ("control", "tolerance", "metric", "decay", "restart", "truncate")

ADAM_DECAY = 0.999
"""Adam's usual β₂, for a setting that names no ``decay``."""

EXPLOSION = 1e4
"""A run has diverged once its parameters are not finite, or this many times longer than at the start."""

COSINE_FALL = 0.999999
"""The share of η that the cosine schedule has taken away at the end. The rest keeps the last step positive."""

RECENT_STEPS = 9
"""So many iterates are kept, to measure how the loss oscillates."""


def _stacked(settings: Sequence[Setting]) -> Setting:
    """One setting for the whole stack, with an array wherever its problems differ."""
    stacked = {}
    for name in settings[0]:
        values = [setting[name] for setting in settings]
        stacked[name] = values[0] if len(set(values)) == 1 else np.array(values)
    return stacked


def _optimizer(job: Job, setting: Setting, problem: Problem) -> Optimizer:
    if isinstance(problem, Adversarial) and job.optimizer in FOR_NETWORKS:
        return FOR_NETWORKS[job.optimizer](problem.model, setting)
    options = {name: setting[name] for name in _MIDPOINT_OPTIONS if name in setting}
    if "beta1" in setting:
        options["betas"] = (setting["beta1"], options.pop("decay", ADAM_DECAY))
    return OPTIMIZERS[job.optimizer](setting["eta"], average="recent", backend=job.conditions.backend, **options)


class Training:
    """The state of a job's runs. A problem that diverges is set aside, and the others go on."""

    def __init__(self, job: Job) -> None:
        conditions = job.conditions
        self.backend = resolve(conditions.backend)
        self.setting = _stacked(job.settings)
        context = Context(job.seeds, self.setting, job.tuning, conditions.quick, self.backend, conditions.data)
        self.problem = job.task.problem(context)
        self.optimizer = self._new_optimizer(job)
        self.x0 = self.problem.start()
        self.x = self.x0
        self.diverged = np.zeros(len(job.seeds), bool)
        self.recent: deque[Array] = deque(maxlen=RECENT_STEPS)
        # A run on a CPU has one thread. Its processor time leaves out the turns that other programs take on its core.
        self.clock = time.perf_counter if conditions.device else time.process_time
        self.seconds = 0.0
        self.field_calls = 0
        self.operator_calls = 0

    def _new_optimizer(self, job: Job) -> Optimizer:
        return _optimizer(job, self.setting, self.problem)

    def train(self, until: Budget, whole: Budget) -> None:
        """Go on until the run has used so much. A schedule of η is spread over the ``whole`` budget."""
        cosine = np.asarray(self.setting.get("schedule")) == "cosine"
        # The clock goes on from where the last call left it, so evaluation in between is free.
        began = self.clock() - self.seconds
        while self.seconds < until.seconds and self.optimizer.steps < until.steps and not self.diverged.all():
            if cosine.any():
                done = max(self.seconds / whole.seconds, self.optimizer.steps / whole.steps)
                fallen = cosine * COSINE_FALL * math.sin(math.pi / 2 * done) ** 2
                self.optimizer.eta = self.setting["eta"] * (1 - fallen)
            self._step(self.problem.minibatch())
            # Each step ends by fetching a check of its result, so a GPU is never behind the clock.
            self.seconds = self.clock() - began

    def mark_explosions(self) -> None:
        """Count the problems whose parameters have grown too far as diverged."""
        limits = EXPLOSION * np.maximum(row_norms(self.x0), self.problem.solution_norm)
        # A NaN is not below the limit either.
        self.diverged |= ~(row_norms(self.x) < limits)

    def finite(self, x: Array) -> Array:
        """x, with the start in the place of each diverged problem, so that the whole stack can be scored."""
        alive = self.backend.asarray(~self.diverged)[:, None]
        return self.backend.xp.where(alive, x, self.x0)

    def _step(self, arguments: dict[str, Any]) -> None:
        """One step on this minibatch. If some problems fail, the others take it again without them."""
        while not self.diverged.all():
            try:
                self._try_step(**arguments)
                return
            except (NonFiniteError, ConvergenceError) as error:
                if error.rows is None or self.diverged[error.rows].all():
                    # No new problem is to blame, so another try would fail in the same way.
                    self.diverged[:] = True
                else:
                    self.diverged[error.rows] = True

    def _try_step(self, field: Callable[[Array], Array], **model: Any) -> None:
        def field_of_the_others(x: Array) -> Array:
            return field(x) * self.backend.column(~self.diverged, x.dtype)

        if self.diverged.any():
            # A diverged problem rests at its start, with no field.
            self.x = self.optimizer.step(self.finite(self.x), field_of_the_others, **model)
        else:
            self.x = self.optimizer.step(self.x, field, **model)
        report = self.optimizer.last
        assert report is not None
        self.field_calls += report.field_calls
        self.operator_calls += report.operator_calls
        self.recent.append(self.x)
