"""``cayley-midpoint nash``: the mixed strategies of a payoff table that is stored in a file."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

import numpy as np

from refimpl._core.arrays import Array, to_host
from refimpl.backend import resolve
from refimpl.cli.console import printable, progress_line
from refimpl.cli.reading import add_text_arguments, say_what_was_read, text_options
from refimpl.cli.writing import check_out, console_beside
from refimpl.io import files
from refimpl.io.output import replacing
from refimpl.io.table import Table
from refimpl.linear.nash import MixedEquilibrium, nash

_LONGEST_LIST = 100
"""Of a larger support, only the likeliest so many strategies are printed. JSON and --out have them all."""


class _Played(TypedDict):
    """A strategy of a support."""

    index: int
    label: str | None
    probability: float


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Find the best mixed strategies of a zero-sum game. Each entry is what the column player pays the row player, "
        "so rows maximise. FILE may be text, Matrix Market, .npy, .npz or .mat. FILE:NAME picks one array of several."
    )
    parser.allow_abbrev = False
    parser.add_argument("file", metavar="FILE", help="the payoff table")
    parser.add_argument("--minimize", action="store_true", help="the entries are the row player's losses")
    parser.add_argument("--rtol", type=float, help="the gap to reach, as a share of their range (default: 1e-10)")
    parser.add_argument("--max-calls", type=int, metavar="N", help="the most products to spend on iterating")
    parser.add_argument("--backend", metavar="NAME", help="numpy (default), numba or cupy")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write the result as .npz, or as [row; column] if FILE ends in .npy"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_text_arguments(parser)


def run(options: argparse.Namespace) -> int:
    check_out(options.out, [options.file])
    backend = resolve(options.backend)
    table = files.read_table(options.file, text_options(options))
    options.facts["shape"] = table.shape
    say_what_was_read(options.file, table)

    payoffs = -table.values if options.minimize else table.values
    with progress_line("gap") as progress:
        result = nash(payoffs, rtol=options.rtol, backend=backend, max_calls=options.max_calls, progress=progress)
    result = replace(result, row=to_host(result.row), column=to_host(result.column))
    if options.minimize:
        # Subtracting from zero, unlike negating, leaves no −0.
        result = replace(result, value=0.0 - result.value, value_remainder=0.0 - result.value_remainder)

    if options.out is not None:
        _write(options.out, result)
    report = _as_json(options, table, result, backend.name) if options.json else _as_text(options, table, result)
    print(report, file=console_beside(options.out))
    return 0


def _write(out: Path, result: MixedEquilibrium) -> None:
    with replacing(out) as file:
        if out.suffix.lower() == ".npy":
            np.save(file, np.concatenate([result.row, result.column]))
        else:
            np.savez(file, **vars(result))


def _support(strategy: Array, labels: Sequence[str] | None) -> list[_Played]:
    """The strategies that are played, in the table's order."""
    return [
        _Played(index=i, label=None if labels is None else labels[i], probability=float(strategy[i]))
        for i in np.flatnonzero(strategy).tolist()
    ]


def _as_json(options: argparse.Namespace, table: Table, result: MixedEquilibrium, backend: str) -> str:
    report = {
        "status": "solved",
        "shape": table.shape,
        "rows": "minimise" if options.minimize else "maximise",
        "value": result.value,
        "value_remainder": result.value_remainder,
        "gap": result.gap,
        "row_support": _support(result.row, table.row_labels),
        "column_support": _support(result.column, table.column_labels),
        "operator_calls": result.operator_calls,
        "backend": backend,
    }
    if options.out is None:
        return json.dumps(report | {"row": result.row.tolist(), "column": result.column.tolist()})
    return json.dumps(report | {"out": str(options.out)})


def _as_text(options: argparse.Namespace, table: Table, result: MixedEquilibrium) -> str:
    aims = "rows minimise, columns maximise" if options.minimize else "rows maximise, columns minimise"
    remainder = f" {result.value_remainder:+}" if result.value_remainder else ""
    lines = [
        f"value {_shortest(result.value, result.gap)}{remainder} ({aims})",
        f"gap   {result.gap:.1e}",
        *_listing("row", result.row, table.row_labels),
        *_listing("column", result.column, table.column_labels),
    ]
    if options.out is not None:
        lines.append(f"wrote {printable(str(options.out))}")
    return "\n".join(lines)


def _shortest(value: float, gap: float) -> str:
    """The value without the digits that the gap leaves open, so that a fair game shows 0 and not 1e-17."""
    candidates = ["0", *(f"{value:.{digits}g}" for digits in range(1, 18))]
    # The value is the middle of an interval as long as the gap. Seventeen digits give the float itself.
    shortest = next(float(text) for text in candidates if abs(float(text) - value) <= gap / 2)
    return repr(shortest).removesuffix(".0")


def _listing(kind: str, strategy: Array, labels: Sequence[str] | None) -> list[str]:
    """A support, likeliest first. A strategy with no label is named by its number, counted from 1."""
    support = _support(strategy, labels)
    # Rounded as they are printed, so that equal probabilities stay in the table's order.
    support.sort(key=lambda played: -float(f"{played['probability']:.10g}"))
    lines = [f"{kind}s played: {len(support):,} of {len(strategy):,}"]
    for played in support[:_LONGEST_LIST]:
        name = printable(played["label"] or f"{kind} {played['index'] + 1}")
        lines.append(f"  {played['probability']:<16.10g} {name}")
    if len(support) > _LONGEST_LIST:
        lines.append(f"  and {len(support) - _LONGEST_LIST:,} more, which --json and --out give")
    return lines
