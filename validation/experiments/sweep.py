"""The protocol: tune each method on tuning seeds, then run its best setting on eight other seeds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import NamedTuple

from validation.experiments.job import Conditions, Job
from validation.experiments.records import Record, TaskResult, Tuning
from validation.experiments.statistics import median
from validation.experiments.task import Setting, Task
from validation.experiments.tuning import AxisSearch, Search

SEEDS = 8
"""With eight pairs, a permutation test can reach p = 1/128."""

TUNING_SEED_OFFSET = 1000
"""From the first seed to the first tuning seed, which keeps the two sets apart."""

QUICK_SEEDS = 2
QUICK_TRIALS = 2

STACKABLE = ("eta", "tolerance", "r1", "beta1", "momentum", "decay", "schedule")
"""The options that may differ between the problems of one stack."""


class Run(NamedTuple):
    method: str
    setting: Setting
    seed: int


def _stacks(runs: Sequence[Run], size: int) -> list[list[int]]:
    """The indices of the runs, in groups of at most ``size`` that can train together."""
    alike: dict[tuple[object, ...], list[int]] = {}
    for index, run in enumerate(runs):
        shared = [value for name, value in run.setting.items() if name not in STACKABLE]
        alike.setdefault((run.method, *shared), []).append(index)
    stacks = []
    for indices in alike.values():
        stacks += [indices[start : start + size] for start in range(0, len(indices), size)]
    # This restores the order of the runs, as far as the stacks allow.
    return sorted(stacks)


def _chosen_settings(task: Task, tuning: dict[str, Tuning]) -> dict[str, Setting]:
    chosen: dict[str, Setting] = {}
    for name, method in task.methods.items():
        inherited = chosen[method.like] if method.like else {}
        tuned = tuning[name]["best"] if name in tuning else {}
        chosen[name] = inherited | method.fixed | tuned
    return chosen


def _keep_first_picture(records: list[Record]) -> None:
    """Pictures are large, and only that of the first seed is shown."""
    first, *others = records
    first.setdefault("picture", None)
    for record in others:
        record.pop("picture", None)


@dataclass(frozen=True)
class Sweep:
    """All the runs of one task."""

    conditions: Conditions
    name: str
    task: Task
    first_seed: int
    run_jobs: Callable[[Sequence[Job], str], list[list[Record]]]
    """Takes jobs and a title for their progress bar, and gives the records of each job."""

    def _run(self, runs: Sequence[Run], tuning: bool) -> list[Record]:
        """A record for each run. One run would leave most of a GPU idle, so there they train in stacks."""
        stacks = _stacks(runs, size=SEEDS if self.conditions.device else 1)
        jobs = []
        for stack in stacks:
            methods, settings, seeds = zip(*(runs[index] for index in stack), strict=True)
            optimizer = self.task.methods[methods[0]].optimizer
            jobs.append(Job(self.conditions, self.name, optimizer, seeds, settings, tuning))
        stage = "tuning" if tuning else "final runs"
        results = self.run_jobs(jobs, f"{self.conditions.experiment}/{self.name}, {stage}")
        records: dict[int, Record] = {}
        for stack, own in zip(stacks, results, strict=True):
            records.update(zip(stack, own, strict=True))
        return [records[index] for index in range(len(runs))]

    def _tuning_round(self, searches: dict[str, Search], groups: Sequence[list[Setting]], seeds: list[int]) -> None:
        """Try the new points of every method at once, which keeps all the workers busy."""
        most = QUICK_TRIALS if self.conditions.quick else None
        trials = [(method, point) for method, group in zip(searches, groups, strict=True) for point in group[:most]]
        runs = []
        for method, point in trials:
            runs += [Run(method, self.task.methods[method].fixed | point, seed) for seed in seeds]
        records = iter(self._run(runs, tuning=True))
        for method, point in trials:
            scores = [next(records)["score"] for _ in seeds]
            searches[method].add(point, median(scores))

    def tune(self) -> dict[str, Tuning]:
        """The search of each method that has a grid."""
        quick = self.conditions.quick
        first = self.first_seed + TUNING_SEED_OFFSET
        seeds = [first + i for i in range(1 if quick else self.task.tuning_seeds)]
        kind = AxisSearch if self.task.tunes_by_axis else Search
        searches = {name: kind(method.grid) for name, method in self.task.methods.items() if method.grid}
        rounds = zip_longest(*(search.rounds() for search in searches.values()), fillvalue=[])
        for groups in islice(rounds, 1 if quick else None):
            self._tuning_round(searches, groups, seeds)
        return {name: search.result(seeds) for name, search in searches.items()}

    def result(self) -> TaskResult:
        """Tune, and then make the final runs."""
        tuning = self.tune()
        chosen = _chosen_settings(self.task, tuning)
        seeds = [self.first_seed + i for i in range(QUICK_SEEDS if self.conditions.quick else SEEDS)]
        # Seed by seed, so that a slow spell of the machine falls on every method.
        runs = [Run(method, setting, seed) for seed in seeds for method, setting in chosen.items()]

        machines = set()
        scores: dict[str, list[float | None]] = {method: [] for method in chosen}
        records: dict[str, list[Record]] = {method: [] for method in chosen}
        for run, record in zip(runs, self._run(runs, tuning=False), strict=True):
            machines.add(record.pop("machine"))
            scores[run.method].append(record.pop("score"))
            records[run.method].append(record)
        for own in records.values():
            _keep_first_picture(own)

        budget = self.conditions.budget(self.task)
        return TaskResult(
            title=self.task.title,
            figure=self.task.figure,
            budget={"steps": budget.steps} if budget.steps < math.inf else {"seconds": budget.seconds},
            seeds=seeds,
            hardware=sorted(machines),
            scores=scores,
            settings=chosen,
            tuning=tuning,
            runs=records,
        )
