"""The pictures of an experiment, drawn from its results."""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from refimpl._core.arrays import Array
from validation.experiments.gan import unpack
from validation.experiments.mixture import CENTRES
from validation.experiments.records import ExperimentResult, Record, TaskResult

_COLOURS = {
    "midpoint": "C0",
    "midpoint_no_coupling": "C1",
    "midpoint_no_penalty": "C2",
    "adam": "C3",
    "adam_r1": "C3",
    "extra_adam": "C4",
    "extra_adam_r1": "C4",
    "muon_r1": "C5",
    "soap_r1": "black",
    "direct": "black",
    "extragradient": "C6",
    "gda": "C7",
    "least_squares": "C8",
    "least_squares_lsmr": "C9",
}
"""The methods that the pictures show. No experiment has two of one colour."""

_SCORES = ("last", "average")
_TRACKED = {
    "parameter_norm": "parameter norm",
    "gradient_norm": "gradient norm",
    "oscillation": "loss oscillation",
    "residual": "game residual",
    "modes": "modes covered",
}
_COLUMNS = 3


class _Panel(NamedTuple):
    task: TaskResult
    curves: tuple[str, ...]
    """The least of these is drawn."""
    title: str


def _median_curve(runs: list[Record], name: str) -> Array:
    """The median over the seeds, as far as the shortest of their curves goes."""
    curves = [np.array(run["curves"].get(name, []), float) for run in runs]
    length = min(len(curve) for curve in curves)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Every seed may have diverged.
        return np.nanmedian([curve[:length] for curve in curves], axis=0)


def _plot(axes: Axes, panel: _Panel) -> None:
    for method, colour in _COLOURS.items():
        if method in panel.task["runs"]:
            runs = panel.task["runs"][method]
            least = np.min([_median_curve(runs, name) for name in panel.curves], axis=0)
            axes.plot(_median_curve(runs, "seconds"), least, ".-", color=colour, label=method)
    scale = "linear" if panel.curves == ("modes",) else "log"
    axes.set(title=panel.title, xlabel="seconds", yscale=scale)


def _panels(result: ExperimentResult) -> list[_Panel]:
    """The score of each timed contest. A GAN has only one, and shows what else it tracked."""
    timed = [task for task in result["tasks"].values() if "seconds" in task["budget"] and "midpoint" in task["runs"]]
    if len(timed) > 1:
        return [_Panel(task, _SCORES, task["title"]) for task in timed]
    (task,) = timed
    tracked = [_Panel(task, (name,), title) for name, title in _TRACKED.items()]
    return [_Panel(task, _SCORES, task["figure"]), *tracked]


def curves(result: ExperimentResult, path: Path) -> None:
    """Medians over the seeds. A score is the better of the last iterate's and the average's, on validation data."""
    panels = _panels(result)
    rows = math.ceil(len(panels) / _COLUMNS)
    figure = Figure((11, 3.1 * rows + 0.4), layout="constrained")
    for axes, panel in zip(figure.subplots(rows, _COLUMNS).flat, panels, strict=False):
        _plot(axes, panel)
    # Not every task has every method.
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=len(lines), fontsize="small")
    figure.savefig(path, dpi=90)


def _draw_digits(axes: Axes, picture: str) -> None:
    rows_of_digits = np.split(unpack(picture), 5)
    axes.imshow(np.block([list(row) for row in rows_of_digits]), cmap="gray_r")


def _draw_points(axes: Axes, coordinates: list[float]) -> None:
    axes.plot(*CENTRES.T, "o", color="0.85", markersize=13)
    axes.plot(coordinates[0::2], coordinates[1::2], ".", markersize=2)
    axes.set(xlim=(-2.6, 2.6), ylim=(-2.6, 2.6), aspect="equal")


def samples(result: ExperimentResult, path: Path) -> None:
    """What the first seed's generator draws, unpicked."""
    task = next(iter(result["tasks"].values()))
    # There is room for eight, which leaves out descent-ascent.
    shown = [method for method in _COLOURS if method in task["runs"]]
    digits = result["experiment"] == "gan"
    figure = Figure((11, 4.2 if digits else 5.6), layout="constrained")
    for axes, method in zip(figure.subplots(2, 4).flat, shown, strict=False):
        axes.set(title=method, xticks=[], yticks=[])
        picture = task["runs"][method][0]["picture"]
        if picture is None:
            axes.text(0.5, 0.5, "diverged", ha="center")
        elif digits:
            _draw_digits(axes, picture)
        else:
            _draw_points(axes, picture)
    figure.savefig(path, dpi=110)


KINDS = {"curves": curves, "samples": samples}
