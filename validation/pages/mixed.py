"""The tables of the benchmark group "nash"."""

from collections.abc import Callable, Collection, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from validation import storage
from validation.bench import timing
from validation.bench.nash.peers import HIGHS, PEERS
from validation.bench.nash.races import LargeRow, PeerResult, SparseRow
from validation.pages.origin import measured_on
from validation.tables import markdown

TARGET_AGAINST_HIGHS = 3
TARGET_AGAINST_BEST = 2


class Ratio(NamedTuple):
    """A peer's time over ours."""

    value: float
    is_lower_bound: bool

    def __str__(self) -> str:
        return f"{'≥ ' if self.is_lower_bound else ''}{self.value:.3g}"


def ratio(row: LargeRow, names: Collection[str]) -> Ratio:
    """Against the fastest of these peers. One that stopped short of the gap counts as if it had reached it then."""
    fastest = min((peer for name, peer in row["peers"].items() if name in names), key=lambda peer: peer["seconds"])
    return Ratio(fastest["seconds"] / row["seconds"], fastest["outcome"] != "reached")


def mean_ratio(rows: Sequence[LargeRow], names: Collection[str]) -> Ratio:
    ratios = [ratio(row, names) for row in rows]
    return Ratio(geometric_mean(own.value for own in ratios), any(own.is_lower_bound for own in ratios))


def _seconds(peer: PeerResult) -> str:
    if peer["outcome"] == "reached":
        return f"{peer['seconds']:g}"
    gap = "" if peer["gap"] is None else f" ({peer['gap']:.0e})"
    return f"> {peer['seconds']:g}{gap}"


def _large(rows: Sequence[LargeRow]) -> str:
    table = [["game", "strategies", "played", "nash", *rows[0]["peers"], "against HiGHS", "against the best"]]
    for row in rows:
        ours = [row["game"], f"{row['strategies']:,}", f"{row['played']:,}", f"{row['seconds']:g}"]
        table.append([*ours, *map(_seconds, row["peers"].values()), str(ratio(row, HIGHS)), str(ratio(row, PEERS))])
    means = (
        f"The geometric mean is {mean_ratio(rows, HIGHS)} against the faster HiGHS method, where the target is "
        f"{TARGET_AGAINST_HIGHS}, and {mean_ratio(rows, PEERS)} against the best peer of each game, where it is "
        f"{TARGET_AGAINST_BEST}. Our largest gap was {max(row['gap'] for row in rows):.1e} of the range, and our "
        f"memory peaked at {max(row['copies'] for row in rows):.1f} copies of the payoffs."
    )
    return f"{markdown(table)}\n\n{means}"


def _small(rows: Sequence[timing.Row]) -> str:
    table = [["small game", "ms", "times as fast as linprog"]]
    table += [[row["case"], f"{1e3 * row['seconds']['ours']:.3g}", f"{row['ratio']:.3g}"] for row in rows]
    return markdown(table)


def _sparse(rows: Sequence[SparseRow]) -> str:
    table = [["gap of the sparse game", "seconds", "pairs of products"]]
    table += [[f"{row['gap']:.1e}", f"{row['seconds']:g}", f"{row['products']:,}"] for row in rows]
    return markdown(table)


def tables() -> str:
    """The large games with both means, the small games, and the sparse one."""
    if not (storage.RESULTS / "bench-nash.json").exists():
        return "No run of this group is recorded."
    result = storage.recorded("bench-nash")
    makers: dict[str, Callable[..., str]] = {"large": _large, "small": _small, "sparse": _sparse}
    parts = [make(result[name]) for name, make in makers.items() if result[name]]
    origin = f"The backend is {result['backend']}. {measured_on(result['hardware'], result['versions'])}"
    return "\n\n".join([*parts, origin])
