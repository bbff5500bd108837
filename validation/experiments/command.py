"""``python -m validation heads``, ``rnn``, ``mixture`` and ``gan``."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from validation import storage
from validation.experiments import tasks_of, workers
from validation.experiments.job import Conditions
from validation.experiments.records import ExperimentResult, TaskResult
from validation.experiments.statistics import compare, median
from validation.experiments.store import Store
from validation.experiments.sweep import Sweep
from validation.experiments.task import Method, Task
from validation.machine import versions


def _require_known(experiment: str, given: Sequence[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise ValueError(f"{experiment} has no {name!r}. Choose from: {', '.join(known)}.")


def _as_recorded(methods: dict[str, Method], recorded: TaskResult) -> dict[str, Method]:
    """The methods with no grids, and the settings that tuning chose in the recorded run."""
    return {name: Method(method.optimizer, fixed=recorded["settings"][name]) for name, method in methods.items()}


def _only(methods: dict[str, Method], names: Sequence[str]) -> dict[str, Method]:
    """The methods named, those whose settings they take, and ``midpoint``, with which all are compared."""
    wanted: set[str | None] = {"midpoint", *names}
    wanted |= {method.like for name, method in methods.items() if name in wanted}
    return {name: method for name, method in methods.items() if name in wanted}


def select(
    experiment: str, task_names: Sequence[str] | None, method_names: Sequence[str] | None, skip_tuning: bool
) -> dict[str, Task]:
    """The part of an experiment that the options ask for. None stands for all."""
    tasks = tasks_of(experiment)
    known_methods = dict.fromkeys(name for task in tasks.values() for name in task.methods)
    _require_known(experiment, task_names or (), tasks)
    _require_known(experiment, method_names or (), known_methods)
    selected = {}
    for name in task_names or tasks:
        methods = tasks[name].methods
        if skip_tuning:
            methods = _as_recorded(methods, storage.recorded(experiment)["tasks"][name])
        if method_names:
            methods = _only(methods, method_names)
        if methods:
            selected[name] = replace(tasks[name], methods=methods)
    if not selected:
        raise ValueError("None of these tasks has any of these methods. Leave out --tasks or --methods.")
    return selected


def _table(result: TaskResult) -> str:
    """A task's result, for the terminal."""
    lines = [f"{result['title']}: {result['figure']}", f"  {'method':<24}{'median':>10}   median over midpoint's (95%)"]
    for method, scores in result["scores"].items():
        line = f"  {method:<24}{median(scores):>10.3g}"
        if method != "midpoint" and "midpoint" in result["scores"]:
            comparison = compare(result["scores"]["midpoint"], scores)
            line += f"   {comparison.ratio_and_interval}, p = {comparison.p:.3f}"
        if None in scores:
            line += f", {scores.count(None)} diverged"
        lines.append(line)
    return "\n".join(lines)


def _with_data(tasks: dict[str, Task], data: Path | None) -> dict[str, Task]:
    """The tasks whose data are at hand. The first task's must be."""
    ready: dict[str, Task] = {}
    for name, task in tasks.items():
        try:
            task.needs(data)
        except ValueError as error:
            if not ready:
                raise
            print(f"{task.title} is left out: {error}")
        else:
            ready[name] = task
    return ready


def main(conditions: Conditions, tasks: dict[str, Task], first_seed: int, scheduler: str | None, out: Path) -> int:
    """Run the tasks, and write the experiment's result file. The single runs are kept in ``out/runs``."""
    tasks = _with_data(tasks, conditions.data)
    results = {}
    with workers.start(conditions, scheduler) as pool:
        store = Store(out / "runs", pool)
        for name, task in tasks.items():
            results[name] = Sweep(conditions, name, task, first_seed, store.records).result()
            print(_table(results[name]), flush=True)

    first = next(iter(results.values()))
    result = ExperimentResult(
        experiment=conditions.experiment,
        quick=conditions.quick,
        backend=conditions.backend,
        versions=versions(),
        hardware=first["hardware"],
        budget=first["budget"],
        seeds=first["seeds"],
        settings=first["settings"],
        scores=first["scores"],
        tasks=results,
    )
    path = out / f"{conditions.experiment}.json"
    storage.save(path, result)
    print(f"Wrote {path}")
    return 0
