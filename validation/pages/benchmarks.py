"""The tables of the benchmarks."""

from validation import storage
from validation.bench import cliffs
from validation.bench.command import GROUPS, rows_with_origins
from validation.bench.timing import Row
from validation.pages.origin import measured_on
from validation.tables import markdown

_NOT_RECORDED = "No run of this group is recorded."


def recorded_rows(backend: str) -> list[Row]:
    return rows_with_origins(storage.RESULTS / f"bench-{backend}.json")


def _target(row: Row) -> str:
    if row["target"] is None:
        return ""
    missed = ", missed" if row["ratio"] < row["target"] else ""
    return f"{row['target']:g}{missed}"


def _cells(row: Row, on_numpy: Row | None) -> dict[str, str]:
    """One race's row, by heading. ``on_numpy`` is the same race on the default backend."""
    seconds = row["seconds"]
    return {
        row["group"]: row["case"],
        "ms": f"{1e3 * seconds['ours']:.3g}",
        "peer": row["peer"],
        "times as fast": f"{row['ratio']:.3g}",
        "target": _target(row),
        "on NumPy": "" if on_numpy is None else f"{on_numpy['ratio']:.3g}",
        "its target": "" if on_numpy is None else _target(on_numpy),
        "copies": f"{seconds['ours'] / seconds['copy']:.1f}" if "copy" in seconds else "",
        "first call, s": f"{row['first_call']:.2g}",
        "peak MB": f"{row['peak_bytes'] / 1e6:.3g}",
    }


def _table(rows: list[Row], default_rows: list[Row]) -> str:
    """The races of one title, without the columns that none of them fills."""
    on_numpy = {(row["group"], row["case"]): row for row in default_rows}
    cells = [_cells(row, on_numpy.get((row["group"], row["case"]))) for row in rows]
    headings = [heading for heading in cells[0] if any(own[heading] for own in cells)]
    return markdown([headings, *([own[heading] for heading in headings] for own in cells)])


def group(backend: str, *names: str) -> str:
    """The tables of these groups on one backend, and what they were measured with."""
    recorded = recorded_rows(backend)
    if not any(row["group"] in GROUPS[name].tables for name in names for row in recorded):
        return _NOT_RECORDED
    # The default backend's ratios stand beside numba's.
    has_default = backend == "numba" and (storage.RESULTS / "bench-numpy.json").exists()
    default_rows = recorded_rows("numpy") if has_default else []
    tables = []
    origins = []
    for name in names:
        for title in GROUPS[name].tables:
            rows = [row for row in recorded if row["group"] == title]
            if not rows:
                raise ValueError(f"bench-{backend}.json has no table {title!r}. Run the group {name!r} with its peers.")
            tables.append(_table(rows, default_rows))
            origins.append(measured_on(**rows[0]["origin"]))
    return "\n\n".join([*tables, *dict.fromkeys(origins)])


def sparse_games() -> str:
    """The group "cliffs": a row for each game, and a column for each step size and for ``solve``."""
    if not (storage.RESULTS / "bench-cliffs.json").exists():
        return _NOT_RECORDED
    result = storage.recorded("bench-cliffs")
    rows: list[cliffs.Row] = result["rows"]
    games: dict[tuple[str, int], dict[str, str]] = {}
    for row in rows:
        heading = "solve" if row["eta_norm"] is None else f"η‖G‖ = {row['eta_norm']:g}"
        games.setdefault((row["structure"], row["unknowns"]), {})[heading] = cliffs.summary(row)
    table = [["game", "unknowns", *next(iter(games.values()))]]
    for (structure, unknowns), cells in games.items():
        table.append([structure, f"{unknowns:,}", *cells.values()])

    drift = max((row["defect"] or 0 for row in rows if row["eta_norm"] is not None), default=0)
    residual = max((row["defect"] or 0 for row in rows if row["eta_norm"] is None), default=0)
    accuracy = (
        f"Of the {len(rows)} calls, {sum(row['outcome'] == 'answered' for row in rows)} answered. "
        f"No step changed ‖x‖ by more than {drift:.1e} of itself, "
        f"and `solve` left ‖F(x)‖/‖c‖ at {residual:.1e} or less."
    )
    origin = f"The backend is {result['backend']}. {measured_on(result['hardware'], result['versions'])}"
    return "\n\n".join([markdown(table), accuracy, origin])
