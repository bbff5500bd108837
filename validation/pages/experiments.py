"""The tables of the experiments."""

import math
from collections.abc import Callable, Sequence

from validation import storage
from validation.experiments.records import ExperimentResult, Record, Score, TaskResult, Tuning
from validation.experiments.statistics import compare, median
from validation.pages.origin import measured_on
from validation.tables import markdown

SAME_RESIDUAL = 1.5
"""Residuals within this factor count as the same. At the level of rounding, two exact methods differ by chance."""


def _modes(values: Sequence[Score]) -> str:
    covered = [value or 0 for value in values]  # A run that diverged covers none.
    return f"{median(covered):g} ({min(covered):g})"


def _two_digits(values: Sequence[Score]) -> str:
    return f"{median(values):.2g}"


def _three_digits(values: Sequence[Score]) -> str:
    return f"{median(values):.3g}"


_FURTHER_COLUMNS: dict[str, tuple[str, Callable[[Sequence[Score]], str]]] = {
    "modes": ("modes (fewest)", _modes),
    "value_error": ("value error", _two_digits),
    "prediction_error": ("prediction error", _three_digits),
    "orthogonality_defect": ("max‖WᵀW − I‖", _two_digits),
}
"""For each figure that only some tasks record, its heading and how its cell is made from the seeds' values."""


def _tuned(tuning: Tuning) -> str:
    options = []
    for name, value in tuning["best"].items():
        options.append(f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}")
    edge = "" if tuning["inside"] else ", at an edge"
    return f"{', '.join(options)}; of {len(tuning['trials'])}{edge}"


def _count(runs: list[Record], name: str) -> str:
    return f"{median([run[name] for run in runs]):,.0f}"


def _step_sizes(runs: list[Record]) -> str:
    """At the checkpoints of all the seeds."""
    taken = [eta for run in runs for eta in run["curves"].get("eta", []) if eta is not None]
    return f"{median(taken):.2g} ({min(taken):.2g} to {max(taken):.2g})" if taken else ""


def _seconds_to(run: Record, score: Score) -> Score:
    """The time of the first checkpoint at which a run was within a factor ``SAME_RESIDUAL`` of this score."""
    curves = run["curves"]
    if score is None or not curves:
        return None
    for seconds, *scores in zip(curves["seconds"], curves["last"], curves["average"], strict=True):
        if any(own is not None and own <= SAME_RESIDUAL * score for own in scores):
            return float(seconds)
    return None


def seconds_to_our_residual(task: TaskResult, method: str) -> list[Score]:
    """For each seed, when a method reached the residual with which the midpoint ended. None is never."""
    return [_seconds_to(run, ours) for run, ours in zip(task["runs"][method], task["scores"]["midpoint"], strict=True)]


def _cells(task: TaskResult, method: str) -> dict[str, str]:
    """One method's row, by heading."""
    scores = task["scores"][method]
    runs = task["runs"][method]
    cells = {"method": method, "median": f"{median(scores):.3g}"}
    if None in scores:
        cells["median"] += f" ({scores.count(None)} diverged)"
    if "midpoint" not in task["scores"]:
        # Such a task compares nothing. It asks whether any run goes wrong.
        cells["worst"] = f"{max(score or math.inf for score in scores):.3g}"
        cells["step size taken (least to most)"] = _step_sizes(runs)
    elif method == "midpoint":
        cells |= {"over midpoint's (95%)": "", "p": ""}
    else:
        comparison = compare(task["scores"]["midpoint"], scores)
        cells |= {"over midpoint's (95%)": comparison.ratio_and_interval, "p": f"{comparison.p:.3f}"}
    cells["steps"] = _count(runs, "steps")
    cells["field calls + products"] = f"{_count(runs, 'field_calls')} + {_count(runs, 'operator_calls')}"
    if "direct" in task["scores"]:
        seconds = median(seconds_to_our_residual(task, method))
        cells["seconds to midpoint's residual"] = f"{seconds:.2g}" if seconds < math.inf else "–"
    for name, (heading, cell) in _FURTHER_COLUMNS.items():
        if name in runs[0]:
            cells[heading] = cell([run[name] for run in runs])
    if task["tuning"]:
        cells["tuned"] = _tuned(task["tuning"][method]) if method in task["tuning"] else ""
    return cells


def _caption(task: TaskResult) -> str:
    ((unit, amount),) = task["budget"].items()
    caption = f"The score is the {task['figure']}, after {amount:g} {unit.replace('seconds', 's')}."
    real_score = task["runs"].get("midpoint", [{}])[0].get("real_score")
    if real_score is not None:
        caption += f" Real training digits score {real_score:.2f}."
    return caption


def _section(task: TaskResult) -> str:
    rows = [_cells(task, method) for method in task["scores"]]
    table = markdown([list(rows[0]), *(list(row.values()) for row in rows)])
    return f"### {task['title']}\n\n{_caption(task)}\n\n{table}"


def picture_kinds(result: ExperimentResult) -> list[str]:
    """Every experiment has curves, and one that generates something has samples too."""
    task = next(iter(result["tasks"].values()))
    if task["runs"]["midpoint"][0]["picture"]:
        return ["curves", "samples"]
    return ["curves"]


def tables(name: str) -> str:
    """An experiment's command, its pictures, and a section for each task."""
    result: ExperimentResult = storage.recorded(name)
    options = f"--backend {result['backend']} --first-seed {result['seeds'][0]}"
    command = f"The command is `python -m validation {name} {options}`."
    origin = measured_on(" and ".join(result["hardware"]), result["versions"])
    pictures = [f"![{kind} of {name}](figures/{name}-{kind}.png)" for kind in picture_kinds(result)]
    sections = [_section(task) for task in result["tasks"].values()]
    return "\n\n".join([f"{command} {origin}", *pictures, *sections])
