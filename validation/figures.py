"""The pictures of an experiment, drawn from its results."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .experiments.gan import unpack
from .experiments.mixture import CENTRES

_SHOWN = ("midpoint", "midpoint_eta_100", "midpoint_r1", "adam", "extra_adam", "adam_r1", "extragradient", "gda")
_TRACKED = {
    "parameter_norm": "parameter norm",
    "gradient_norm": "gradient norm",
    "oscillation": "loss oscillation",
    "residual": "game residual",
    "modes": "modes covered",
}


def _median_curve(runs: list[dict[str, Any]], name: str) -> np.ndarray:
    curves = [np.array(run["curves"].get(name, []), float) for run in runs]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Every seed may have diverged.
        return np.nanmedian([curve[: min(map(len, curves))] for curve in curves], axis=0)


def _plot(axes: Any, task: dict[str, Any], names: tuple[str, ...], title: str) -> None:
    for colour, method in enumerate(_SHOWN):
        if method in task["runs"]:
            runs = task["runs"][method]
            least = np.min([_median_curve(runs, name) for name in names], axis=0)
            axes.plot(_median_curve(runs, "seconds"), least, ".-", color=f"C{colour}", label=method)
    axes.set(title=title, xlabel="seconds", yscale="linear" if names == ("modes",) else "log")


def curves(result: dict[str, Any], path: Path) -> None:
    """Medians over the seeds. A score is the better of the last iterate's and the average's, on validation data."""
    timed = [task for task in result["tasks"].values() if "seconds" in task["budget"]]
    panels: list[Any] = [
        (task, ("last", "average"), task["title"] if len(timed) > 1 else task["figure"]) for task in timed
    ]
    panels += [(timed[0], (name,), title) for name, title in _TRACKED.items() if len(timed) == 1]
    figure = Figure((11, 3.1 * (rows := -(-len(panels) // 3)) + 0.4), layout="constrained")
    for axes, panel in zip(figure.subplots(rows, 3).flat, panels, strict=False):
        _plot(axes, *panel)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=8, fontsize="small")
    figure.savefig(path, dpi=90)


def samples(result: dict[str, Any], path: Path) -> None:
    """What the first seed's generator draws, unpicked."""
    (task,), digits = result["tasks"].values(), result["experiment"] == "gan"
    figure = Figure((11, 4.2 if digits else 5.6), layout="constrained")
    for axes, method in zip(figure.subplots(2, 4).flat, _SHOWN, strict=True):
        axes.set(title=method, xticks=[], yticks=[])
        if (picture := task["runs"][method][0]["picture"]) is None:
            axes.text(0.5, 0.5, "diverged", ha="center")
        elif digits:
            axes.imshow(unpack(picture).reshape(5, 8, 28, 28).swapaxes(1, 2).reshape(140, 224), cmap="gray_r")
        else:
            axes.plot(*CENTRES.T, "o", color="0.85", markersize=13)
            axes.plot(picture[0::2], picture[1::2], ".", markersize=2)
            axes.set(xlim=(-2.6, 2.6), ylim=(-2.6, 2.6), aspect="equal")
    figure.savefig(path, dpi=110)
