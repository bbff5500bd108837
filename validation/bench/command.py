"""``python -m validation bench``."""

from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .. import storage
from ..machine import describe, versions
from . import core, timing
from .core import Plan

GROUPS: dict[str, Callable[[Plan], Iterator[timing.Race]]] = {
    "cayley": core.batched_cayley,
    "krylov": core.matrix_free_step,
    "dense": core.dense_step,
    "schur": core.schur,
    "solve": core.equilibrium,
    "repeated": core.repeated_steps,
    "oracle": core.certified,
    "training": lambda plan: import_module(".training", __package__).training(plan) if find_spec("torch") else iter(()),
}
ON_DEVICE = ("cayley", "krylov", "dense")


def line(row: dict[str, Any]) -> str:
    seconds, target = row["seconds"], row["target"]
    verdict = "" if target is None else f"target {target:g}×: {'met' if row['ratio'] >= target else 'MISSED'}"
    copies = f"{seconds['ours'] / seconds['copy']:.1f} copies" if "copy" in seconds else ""
    return (
        f"{row['group']:<30} {row['case']:<48} {1e3 * seconds['ours']:9.4g} ms {row['ratio']:7.2f}× {row['peer']:<10} "
        f"first {row['first_call']:.3g} s, peak {row['peak_bytes'] / 1e6:.3g} MB  {copies}  {verdict}"
    )


def main(plan: Plan, groups: Sequence[str] | None, out: Path) -> int:
    if unknown := set(groups or ()) - set(GROUPS):
        raise ValueError(f"There is no group {unknown.pop()!r}. Choose from: {', '.join(GROUPS)}.")
    for peer in ("torch", "flint"):
        if not find_spec(peer):
            print(f"{peer} is not installed, so it is left out as a peer.")
    rows = []
    for name in groups or (ON_DEVICE if plan.device else GROUPS):
        for race in GROUPS[name](plan):
            rows.append(timing.run(race, 1 if plan.quick else 5))
            print(line(rows[-1]), flush=True)
    header = {"backend": plan.backend, "quick": plan.quick, "hardware": describe(plan.backend), "versions": versions()}
    storage.save(out / f"bench-{plan.backend}.json", header | {"rows": rows})
    return 0
