"""One training run, under the rules that all methods share."""

import math
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from refimpl import ConvergenceError, Midpoint, NonFiniteError, baselines
from refimpl._core.arrays import Array, row_norms
from refimpl.backend import resolve
from refimpl.optim.optimizer import Optimizer

from ..machine import describe
from . import EXPERIMENTS
from .task import Context, Problem, Setting, Task

OPTIMIZERS: dict[str, type[Optimizer]] = {
    "midpoint": Midpoint,
    "gda": baselines.DescentAscent,
    "alternating": baselines.Alternating,
    "extragradient": baselines.Extragradient,
    "optimistic": baselines.Optimistic,
    "adam": baselines.Adam,
    "extra_adam": baselines.ExtraAdam,
}
_MIDPOINT_OPTIONS = ("control", "tolerance", "metric", "decay", "restart", "truncate")

EXPLOSION = 1e4
"""A run has diverged once its parameters are not finite, or this many times longer than at the start."""


@dataclass(frozen=True)
class Job:
    """Runs that train together as one stack: a seed and a setting for each."""

    experiment: str
    task: str
    optimizer: str
    seeds: tuple[int, ...]
    settings: tuple[Setting, ...]
    tuning: bool
    quick: bool
    backend: str
    data: Path | None

    def limits(self, task: Task) -> tuple[float, float, int]:
        """Seconds, steps and checkpoints."""
        if self.quick:
            return math.inf, 4, 2
        seconds = task.gpu_seconds if self.backend == "cupy" and task.gpu_seconds else task.seconds
        return seconds, task.steps or math.inf, task.checkpoints


def run(job: Job) -> list[dict[str, Any]]:
    """A record for each seed. Its ``score`` is None if the run diverged."""
    with threadpool_limits(1), np.errstate(all="ignore"):
        task = EXPERIMENTS[job.experiment]()[job.task]
        # Compilation happens on a copy, before the clock starts.
        _Training(job, task).train(math.inf, 3, (math.inf, math.inf))
        return _Training(job, task).records()


class _Training:
    def __init__(self, job: Job, task: Task) -> None:
        self.job, self.task, self.backend = job, task, resolve(job.backend)
        columns = {name: [setting[name] for setting in job.settings] for name in job.settings[0]}
        self.setting = {
            name: values[0] if len(set(values)) == 1 else np.array(values) for name, values in columns.items()
        }
        self.problem = task.problem(Context(job.seeds, self.setting, job.tuning, job.quick, self.backend, job.data))
        self.optimizer = _optimizer(job, self.setting, self.problem)
        self.x = self.x0 = self.problem.start()
        self.diverged = np.zeros(len(job.seeds), bool)
        self.recent: deque[Array] = deque(maxlen=9)
        self.seconds, self.field_calls, self.operator_calls = 0.0, 0, 0

    def train(self, seconds: float, steps: float, whole: tuple[float, float]) -> None:
        optimizer, began = self.optimizer, time.perf_counter() - self.seconds
        cosine = np.asarray(self.setting.get("schedule")) == "cosine"
        while self.seconds < seconds and optimizer.steps < steps and not self.diverged.all():
            if cosine.any():
                done = max(self.seconds / whole[0], optimizer.steps / whole[1])
                optimizer.eta = self.setting["eta"] * (1 - cosine * 0.999999 * math.sin(math.pi / 2 * done) ** 2)
            self._step(self.problem.minibatch())
            # Each step ends by fetching a check of its result, so a GPU is never behind the clock.
            self.seconds = time.perf_counter() - began

    def _step(self, arguments: dict[str, Any]) -> None:
        field = given = arguments["field"]
        if self.diverged.any():
            # The others go on. A diverged problem rests at its start, with no field.
            out = self.backend.asarray(np.flatnonzero(self.diverged))
            self.x = self.x.copy()
            self.x[out] = self.x0[out]

            def field(x: Array) -> Array:
                return given(x) * self.backend.column(~self.diverged, x.dtype)

        try:
            self.x = self.optimizer.step(self.x, **arguments | {"field": field})
        except (NonFiniteError, ConvergenceError) as error:
            self.diverged[slice(None) if error.rows is None or self.diverged[error.rows].all() else error.rows] = True
            if not self.diverged.all():
                self._step(arguments)
            return
        assert self.optimizer.last is not None
        self.field_calls += self.optimizer.last.field_calls
        self.operator_calls += self.optimizer.last.operator_calls
        self.recent.append(self.x)

    def records(self) -> list[dict[str, Any]]:
        """The checkpoint is the last iterate or the average, whichever ever scores best on validation."""
        (seconds, steps, checkpoints), problem, count = self.job.limits(self.task), self.problem, len(self.x)
        best, chosen, curves = np.full(count, np.inf), self.x0.copy(), []
        for share in np.arange(1, checkpoints + 1) / checkpoints:
            self.train(share * seconds, share * steps, (seconds, steps))
            length = row_norms(self.x)
            self.diverged |= ~(length < EXPLOSION * np.maximum(row_norms(self.x0), problem.reach))
            if self.diverged.all():
                break
            assert self.optimizer.last is not None
            point = {"parameter_norm": length, "eta": self.optimizer.last.eta, "seconds": self.seconds}
            average, alive = self.optimizer.average, self.backend.asarray(~self.diverged)[:, None]
            x, average = (self.backend.xp.where(alive, rows, self.x0) for rows in (self.x, average))
            for name, candidate in (("last", x), ("average", average)):
                point[name] = problem.score(candidate)
                better = self.backend.asarray(np.flatnonzero(point[name] < best))
                chosen[better], best = candidate[better], np.fmin(best, point[name])
            point |= {} if self.job.tuning else problem.track(x, average, self.recent)
            curves.append({name: np.where(self.diverged, np.nan, values) for name, values in point.items()})
        tested = {"score": best} if self.job.tuning else problem.test(chosen)
        shared = {"steps": self.optimizer.steps, "field_calls": self.field_calls, "operator_calls": self.operator_calls}
        return [
            shared
            | {"machine": describe(self.job.backend)}
            | {name: None if self.diverged[i] else _plain(values[i]) for name, values in tested.items()}
            | {"curves": {name: [_plain(point[name][i]) for point in curves] for name in (curves or [{}])[0]}}
            for i in range(count)
        ]


def _plain(value: Any) -> Any:
    if isinstance(value, str | list):
        return value
    return float(f"{value:.5g}") if math.isfinite(value) else None


def _optimizer(job: Job, setting: Setting, problem: Problem) -> Optimizer:
    options = {name: setting[name] for name in _MIDPOINT_OPTIONS if name in setting}
    if "beta1" in setting:
        options["betas"] = (setting["beta1"], options.pop("decay", 0.999))
    if job.optimizer == "alternating":
        options["first"] = problem.first
    return OPTIMIZERS[job.optimizer](setting["eta"], average="recent", backend=job.backend, **options)
