"""``python -m validation bench``."""

from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from validation import storage
from validation.bench import (
    cayley,
    certified,
    cliffs,
    dense,
    equilibrium,
    frameworks,
    games,
    krylov,
    repeated,
    schur,
    shell,
    single,
    timing,
    training,
)
from validation.bench.nash import races as nash
from validation.bench.plan import Plan
from validation.bench.timing import Origin, Race, Row
from validation.machine import describe, versions

ROUNDS = 5


class Group(NamedTuple):
    races: Callable[[Plan], Iterator[Race]]
    tables: tuple[str, ...]
    """The titles that its races bear."""


GROUPS = {
    "single": Group(single.races, (*single.STEP_TITLES, single.CAYLEY, single.STEPPER)),
    "cayley": Group(cayley.races, (cayley.TITLE,)),
    "krylov": Group(krylov.races, (krylov.AGAINST_CG, krylov.AGAINST_GMRES)),
    "dense": Group(dense.races, (dense.TWO_PLAYERS, dense.GENERAL)),
    "repeated": Group(repeated.races, (repeated.ADVANCE, repeated.STEPPER)),
    "solve": Group(equilibrium.races, (equilibrium.TITLE,)),
    "games": Group(games.races, (games.SQUARE, games.QUADRATIC, games.BOX, games.BATCH)),
    "schur": Group(schur.races, (schur.AGAINST_SCHUR, schur.AGAINST_EIGH, schur.TWO_PLAYERS)),
    "oracle": Group(certified.races, (certified.TITLE,)),
    "training": Group(training.races, (training.ADAM, training.MIDPOINT)),
    "frameworks": Group(
        frameworks.races, (frameworks.TORCH_CAYLEY, frameworks.TORCH_STEP, frameworks.JAX_CAYLEY, frameworks.JAX_STEP)
    ),
    "command": Group(shell.races, (shell.TITLE,)),
}
"""The groups of races that share a result file."""

WITH_OWN_FILE = {"cliffs": cliffs.main, "nash": nash.main}
"""The groups in which a call may be stopped at a time limit, so that their rows are of another kind."""

ALL = (*GROUPS, *WITH_OWN_FILE)
ON_DEVICE = ("single", "cayley", "krylov", "dense")


def _line(row: Row) -> str:
    """One race's result, for the terminal."""
    seconds = row["seconds"]
    parts = [
        f"{row['group']:<30} {row['case']:<48}",
        f"{1e3 * seconds['ours']:9.4g} ms {row['ratio']:7.2f}× {row['peer']:<10}",
        f"first {row['first_call']:.3g} s, peak {row['peak_bytes'] / 1e6:.3g} MB",
    ]
    if "copy" in seconds:
        parts.append(f" {seconds['ours'] / seconds['copy']:.1f} copies")
    if row["target"] is not None:
        verdict = "met" if row["ratio"] >= row["target"] else "MISSED"
        parts.append(f" target {row['target']:g}×: {verdict}")
    return " ".join(parts)


def rows_with_origins(path: Path) -> list[Row]:
    """The rows of a result file, each with what it was measured with."""
    result = storage.load(path)
    rows: list[Row] = result["rows"]
    for row in rows:
        row.setdefault("origin", Origin(hardware=result["hardware"], versions=result["versions"]))
    return rows


def _store(rows: list[Row], plan: Plan, path: Path) -> None:
    """Put these rows in place of the file's tables of the same titles, so that groups can be run one at a time."""
    origin = Origin(hardware=describe(plan.backend), versions=versions())
    kept = []
    # A quick run's figures mean nothing, so they never share a file with real ones.
    if path.exists() and storage.load(path)["quick"] == plan.quick:
        titles = {row["group"] for row in rows}
        kept = [row for row in rows_with_origins(path) if row["group"] not in titles]
    for row in kept:
        if row["origin"] == origin:
            del row["origin"]
    storage.save(path, {"backend": plan.backend, "quick": plan.quick, **origin, "rows": kept + rows})


def _run_races(group: Group, plan: Plan, out: Path) -> None:
    rows = []
    for race in group.races(plan):
        rows.append(timing.run(race, rounds=1 if plan.quick else ROUNDS))
        print(_line(rows[-1]), flush=True)
    _store(rows, plan, out / f"bench-{plan.backend}.json")


def main(plan: Plan, groups: Sequence[str] | None, out: Path) -> int:
    """Run these groups, or all that suit the backend. Each is saved as soon as it ends."""
    if groups is None:
        groups = ON_DEVICE if plan.device else ALL
    for name in groups:
        if name not in ALL:
            raise ValueError(f"There is no group {name!r}. Choose from: {', '.join(ALL)}.")
    for peer in ("torch", "jax", "flint"):
        if not find_spec(peer):
            print(f"{peer} is not installed, so it is left out as a peer.")
    for name in groups:
        if name in WITH_OWN_FILE:
            WITH_OWN_FILE[name](plan, out)
        else:
            _run_races(GROUPS[name], plan, out)
    return 0
