"""What an experiment's result file holds, in format 1."""

from typing import Any, TypeAlias, TypedDict

from validation.experiments.task import Setting

Score: TypeAlias = float | None
"""Lower is better. None stands for a run that diverged."""

Record: TypeAlias = dict[str, Any]
"""One run: ``steps``, ``field_calls``, ``operator_calls``, ``curves``, and the figures of its problem's test."""


class Tuning(TypedDict):
    """The search for one method's setting."""

    best: Setting
    inside: bool
    """Whether each ladder was tried on both sides of the best setting."""
    seeds: list[int]
    trials: list[Setting]
    """Each with its ``score``."""


class TaskResult(TypedDict):
    """One table. The last four entries are by method, and their lists by seed."""

    title: str
    figure: str
    budget: dict[str, float]
    """One entry, "seconds" or "steps"."""
    seeds: list[int]
    hardware: list[str]
    scores: dict[str, list[Score]]
    settings: dict[str, Setting]
    tuning: dict[str, Tuning]
    runs: dict[str, list[Record]]


class ExperimentResult(TypedDict):
    """The file. The entries from ``hardware`` to ``scores`` repeat those of the first task."""

    experiment: str
    quick: bool
    backend: str
    versions: dict[str, str]
    hardware: list[str]
    budget: dict[str, float]
    seeds: list[int]
    settings: dict[str, Setting]
    scores: dict[str, list[Score]]
    tasks: dict[str, TaskResult]
