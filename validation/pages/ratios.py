"""One chart of every race: how many times as fast as its fastest peer each of our calls is."""

from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from validation import storage
from validation.bench.command import GROUPS
from validation.bench.nash.peers import PEERS
from validation.pages import mixed
from validation.pages.benchmarks import recorded_rows

_NASH = "nash"


class _Series(NamedTuple):
    label: str
    colour: str
    marker: str
    offset: float
    """From the middle of a line of the chart, so that the backends do not hide each other."""


_SERIES = {
    "numba": _Series("numba", "#0072b2", "o", -0.22),
    "numpy": _Series("NumPy, the default", "#d55e00", "s", 0.0),
    "cupy": _Series("CuPy on a GPU, release 0.1.0", "#777777", "^", 0.22),
}


def ratios_by_title(backend: str) -> dict[str, list[float]]:
    """The ratios of one backend's races, by the title of their table."""
    ratios: dict[str, list[float]] = {}
    for row in recorded_rows(backend):
        ratios.setdefault(row["group"], []).append(row["ratio"])
    nash = storage.recorded("bench-nash")
    if nash["backend"] == backend:
        ratios[_NASH] = [mixed.ratio(game, PEERS).value for game in nash["large"]]
        ratios[_NASH] += [row["ratio"] for row in nash["small"]]
    return ratios


def draw(path: Path) -> None:
    titles = [title for group in GROUPS.values() for title in group.tables] + [_NASH]
    figure = Figure((9.5, 0.3 * len(titles) + 1.2), layout="constrained")
    axes = figure.subplots()
    everything: list[float] = []
    for backend, series in _SERIES.items():
        points = [
            (ratio, titles.index(title) + series.offset)
            for title, ratios in ratios_by_title(backend).items()
            for ratio in ratios
        ]
        across, down = zip(*points, strict=True)
        axes.scatter(across, down, 14, series.colour, marker=series.marker, alpha=0.8, label=series.label, zorder=3)
        everything += across

    left = min(everything) / 1.5
    axes.axvspan(left, 1, color="#fbe9e7")
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlim=(left, 1.5 * max(everything)), ylim=(len(titles) - 0.5, -0.5))
    axes.set_xlabel("Times as fast as the fastest peer. In the shaded part, we lose")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(range(len(titles)), titles)
    axes.set_yticks([line + 0.5 for line in range(len(titles))], minor=True)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(axis="y", which="minor", color="0.85")
    axes.grid(axis="x", color="0.85")
    figure.legend(loc="outside upper right", ncols=len(_SERIES), frameon=False)
    figure.savefig(path, dpi=100)
