"""The protocol: tune each method on tuning seeds, then run the best setting on eight other seeds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import storage
from ..machine import versions
from . import EXPERIMENTS
from .runs import Job
from .statistics import compare, median
from .task import Grid, Ladder, Method, Setting, Task, settings
from .workers import Runs, executor

SEEDS, MOST_ROUNDS = 8, 6
STACKABLE = ("eta", "tolerance", "r1", "beta1", "decay", "schedule")
"""Settings that may differ within a stack."""


@dataclass(frozen=True)
class Sweep:
    experiment: str
    data: Path | None
    first_seed: int
    quick: bool
    backend: str
    runs: Runs

    def _run(self, name: str, rows: Sequence[tuple[str, Setting, int]], tuning: bool) -> list[dict[str, Any]]:
        """A record for each method, setting and seed. A GPU trains up to eight as one stack."""
        task, stacks = EXPERIMENTS[self.experiment]()[name], dict[Any, list[list[int]]]()
        for i, (method, setting, _) in enumerate(rows):
            group = stacks.setdefault((method, *(v for k, v in setting.items() if k not in STACKABLE)), [[]])
            if len(group[-1]) == (SEEDS if self.backend == "cupy" else 1):
                group.append([])
            group[-1].append(i)
        parts, jobs = [part for group in stacks.values() for part in group], []
        for part in parts:
            methods, chosen, seeds = zip(*(rows[i] for i in part), strict=True)
            optimizer = task.methods[methods[0]].optimizer
            jobs.append(
                Job(self.experiment, name, optimizer, seeds, chosen, tuning, self.quick, self.backend, self.data)
            )
        results = self.runs(jobs, f"{self.experiment}/{name}, {'tuning' if tuning else 'final runs'}")
        records = {i: record for pair in zip(parts, results, strict=True) for i, record in zip(*pair, strict=True)}
        return [records[i] for i in range(len(rows))]

    def _tune(self, name: str, task: Task) -> dict[str, dict[str, Any]]:
        """For each method with a grid: the trials, the best one, and whether that lies inside the grid."""
        grids = {method: spec.grid for method, spec in task.methods.items() if spec.grid}
        seeds = [self.first_seed + 1000 + i for i in range(1 if self.quick else task.tuning_seeds)]
        trials: dict[str, list[tuple[Setting, float]]] = {method: [] for method in grids}
        for _ in range(1 if self.quick else MOST_ROUNDS):
            new = [
                (method, point)
                for method, grid in grids.items()
                for point in settings(grid)[: 2 if self.quick else None]
                if point not in [tried for tried, _ in trials[method]]
            ]
            rows = [(method, task.methods[method].fixed | point, seed) for method, point in new for seed in seeds]
            records = iter(self._run(name, rows, True))
            for method, point in new:
                trials[method].append((point, median([next(records)["score"] for _ in seeds])))
            best = {method: min(tried, key=lambda trial: trial[1])[0] for method, tried in trials.items()}
            inside = {
                method: _is_inside(best[method], [point for point, _ in trials[method]], grid)
                for method, grid in grids.items()
            }
            grids = {method: _widened(grid, best[method]) for method, grid in grids.items()}
        return {
            method: {
                "best": best[method],
                "inside": inside[method],
                "seeds": seeds,
                "trials": [point | {"score": score if score < float("inf") else None} for point, score in tried],
            }
            for method, tried in trials.items()
        }

    def task(self, name: str, task: Task) -> dict[str, Any]:
        tuning, chosen = self._tune(name, task), dict[str, Setting]()
        for method, spec in task.methods.items():
            chosen[method] = (
                (chosen[spec.like] if spec.like else {}) | spec.fixed | tuning.get(method, {}).get("best", {})
            )
        seeds = [self.first_seed + i for i in range(2 if self.quick else SEEDS)]
        # Seed by seed, so that a slow spell of the machine falls on every method.
        rows = [(method, setting, seed) for seed in seeds for method, setting in chosen.items()]
        records = self._run(name, rows, False)
        machines = sorted({record.pop("machine") for record in records})
        runs = {method: records[i :: len(chosen)] for i, method in enumerate(chosen)}
        for first, *others in runs.values():
            for record in others:
                record.pop("picture", None)
            first.setdefault("picture", None)
        seconds, steps, _ = Job(self.experiment, name, "", (), (), False, self.quick, self.backend, None).limits(task)
        return {
            "title": task.title,
            "figure": task.figure,
            "budget": {"steps": steps} if steps < float("inf") else {"seconds": seconds},
            "seeds": seeds,
            "hardware": machines,
            "scores": {method: [record.pop("score") for record in own] for method, own in runs.items()},
            "settings": chosen,
            "tuning": tuning,
            "runs": runs,
        }


def _widened(grid: Grid, best: Setting) -> Grid:
    return {name: axis.around(best[name]) if isinstance(axis, Ladder) else axis for name, axis in grid.items()}


def _is_inside(best: Setting, tried: list[Setting], grid: Grid) -> bool:
    ladders = [name for name, axis in grid.items() if isinstance(axis, Ladder)]
    return all(min(p[name] for p in tried) < best[name] < max(p[name] for p in tried) for name in ladders)


def table(task: dict[str, Any]) -> str:
    lines = [f"{task['title']}: {task['figure']}", f"  {'method':<24}{'median':>10}   median over midpoint's (95%)"]
    for method, scores in task["scores"].items():
        ratio, low, high, p, _ = compare(task["scores"]["midpoint"], scores)
        against = "" if method == "midpoint" else f"   {ratio:.3g} ({low:.3g} to {high:.3g}), p = {p:.3f}"
        diverged = f", {scores.count(None)} diverged" if None in scores else ""
        lines.append(f"  {method:<24}{median(scores):>10.3g}{against}{diverged}")
    return "\n".join(lines)


def select(
    experiment: str, names: Sequence[str] | None, methods: Sequence[str] | None, skip_tuning: bool
) -> dict[str, Task]:
    """Some of an experiment's tasks and methods. ``midpoint`` always runs, as all are compared with it."""
    tasks = EXPERIMENTS[experiment]()
    for given, known in ((names, tasks), (methods, {method: 0 for task in tasks.values() for method in task.methods})):
        if unknown := set(given or ()) - set(known):
            raise ValueError(f"{experiment} has no {unknown.pop()!r}. Choose from: {', '.join(known)}.")
    chosen = {}
    for name in names or tasks:
        specs = tasks[name].methods
        if skip_tuning:
            recorded = storage.load(storage.RESULTS / f"{experiment}.json")["tasks"][name]["settings"]
            specs = {method: Method(spec.optimizer, fixed=recorded[method]) for method, spec in specs.items()}
        wanted = {"midpoint", *(methods or specs)}
        wanted |= {spec.like for method, spec in specs.items() if method in wanted and spec.like}
        chosen[name] = replace(tasks[name], methods={method: specs[method] for method in specs if method in wanted})
    return chosen


def main(
    experiment: str,
    tasks: dict[str, Task],
    data: Path | None,
    first_seed: int,
    quick: bool,
    backend: str,
    scheduler: str | None,
    out: Path,
) -> int:
    results: dict[str, Any] = {}
    if backend != "numpy":
        import_module(backend)
    with executor(backend, scheduler) as pool:
        sweep = Sweep(experiment, data, first_seed, quick, backend, Runs(out / "runs", pool, scheduler))
        for name, task in tasks.items():
            try:
                task.needs(data)
            except ValueError as error:
                if not results:
                    raise
                print(f"{task.title} is left out: {error}")
                continue
            results[name] = sweep.task(name, task)
            print(table(results[name]), flush=True)
    target = next(iter(results.values()))
    header = {"experiment": experiment, "quick": quick, "backend": backend, "versions": versions()}
    summary = {key: target[key] for key in ("hardware", "budget", "seeds", "settings", "scores")}
    storage.save(out / f"{experiment}.json", header | summary | {"tasks": results})
    print(f"Wrote {out / experiment}.json")
    return 0
