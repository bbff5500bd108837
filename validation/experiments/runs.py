"""One job from start to end: train, score at checkpoints, and test the best of them."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from refimpl._core.arrays import Array, row_norms
from validation.experiments.job import Job
from validation.experiments.records import Record
from validation.experiments.solving import SOLVERS, start_training
from validation.experiments.task import Budget, Figures
from validation.experiments.training import Training
from validation.machine import describe

WARM_UP = Budget(steps=3)
"""An optimiser's first step differs from the later ones, so it takes more than one to compile every kernel."""


class _Best:
    """For each problem, the parameters with the lowest validation score so far."""

    def __init__(self, training: Training) -> None:
        self.backend = training.backend
        self.x = training.x0.copy()
        self.scores = np.full(len(self.x), np.inf)

    def offer(self, x: Array, scores: Array) -> None:
        better = self.backend.asarray(np.flatnonzero(scores < self.scores))
        self.x[better] = x[better]
        self.scores = np.fmin(self.scores, scores)


def _checkpoint(training: Training, best: _Best, tuning: bool) -> Figures:
    """One point of each curve. Both the last iterate and the average are offered as the best."""
    report = training.optimizer.last
    average = training.optimizer.average
    assert report is not None
    assert average is not None
    point: Figures = {"parameter_norm": row_norms(training.x), "eta": report.eta, "seconds": training.seconds}
    candidates = {"last": training.finite(training.x), "average": training.finite(average)}
    for name, x in candidates.items():
        point[name] = training.problem.score(x)
        best.offer(x, point[name])
    if not tuning:
        point |= training.problem.track(candidates["last"], candidates["average"], training.recent)
    return {name: np.where(training.diverged, np.nan, values) for name, values in point.items()}


def _stored(value: float | str | list[float]) -> float | str | list[float] | None:
    """A figure as JSON holds it: to five digits, or None if it is not finite. A picture stays as it is."""
    if isinstance(value, str | list):
        return value
    return float(f"{value:.5g}") if math.isfinite(value) else None


def _record(job: Job, training: Training, tested: Figures, points: list[Figures], row: int) -> Record:
    record: Record = {
        "steps": training.optimizer.steps,
        "field_calls": training.field_calls,
        "operator_calls": training.operator_calls,
        "machine": describe(job.conditions.backend),
    }
    for name, values in tested.items():
        record[name] = None if training.diverged[row] else _stored(values[row])
    record["curves"] = {}
    for point in points:
        for name, values in point.items():
            record["curves"].setdefault(name, []).append(_stored(values[row]))
    return record


def _train_and_test(job: Job) -> list[Record]:
    budget = job.conditions.budget(job.task)
    checkpoints = job.conditions.checkpoints(job.task)
    if job.tuning and not job.conditions.quick:
        budget = budget.part(job.task.tuning_share)
        checkpoints = math.ceil(job.task.tuning_share * checkpoints)
    training = start_training(job)
    best = _Best(training)
    points = []
    for checkpoint in range(1, checkpoints + 1):
        training.train(until=budget.part(checkpoint / checkpoints), whole=budget)
        training.mark_explosions()
        if training.diverged.all():
            break
        points.append(_checkpoint(training, best, job.tuning))
    # Tuning never sees the test data.
    tested = {"score": best.scores} if job.tuning else training.problem.test(best.x)
    return [_record(job, training, tested, points, row) for row in range(len(job.seeds))]


@cache
def _thread_pools() -> ThreadpoolController:
    """Those of the BLAS libraries. Finding them takes a search of all that the process has loaded."""
    return ThreadpoolController()


def run(job: Job) -> list[Record]:
    """A record for each seed, from a run on one thread. Its ``score`` is None if the run diverged."""
    if job.optimizer in SOLVERS and len(job.seeds) > 1:
        # These solve on the host, where a stack gains nothing.
        pairs = zip(job.seeds, job.settings, strict=True)
        return [run(replace(job, seeds=(seed,), settings=(setting,)))[0] for seed, setting in pairs]
    with _thread_pools().limit(limits=1), np.errstate(all="ignore"):
        if not job.conditions.quick:
            # Compilation happens on a copy, before the clock starts.
            start_training(job).train(until=WARM_UP, whole=WARM_UP)
        return _train_and_test(job)
