"""``cayley-midpoint solve``: the equilibrium of a game that is stored in files."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from refimpl import Game, solve
from refimpl._core.arrays import Array, to_host
from refimpl.backend import resolve
from refimpl.cli.console import printable, progress_line
from refimpl.cli.reading import add_text_arguments, say_what_was_read, text_options
from refimpl.cli.writing import check_out, console_beside
from refimpl.io import files
from refimpl.io.output import replacing
from refimpl.io.table import Table, describe, settle

_VECTORS = ("a", "b", "c", "x0")
"""The options that name the file of a vector."""

_SUMMARY = (
    "relative residual {residual:.3e}, estimated error {error_estimate:.1e} ({unknowns} unknowns, solver {solver})"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Solve min over u, max over v of u'Av + a'u + b'v, for the equilibrium of least norm. Files "
        "may be Matrix Market (.mtx, .mtx.gz), .npy, .npz, .mat or text. FILE:NAME picks one array of several."
    )
    parser.allow_abbrev = False
    parser.add_argument("file", metavar="FILE", help="the payoff matrix A")
    parser.add_argument("--a", metavar="FILE", help="one number for each row of A (default: zero)")
    parser.add_argument("--b", metavar="FILE", help="one number for each column of A (default: zero)")
    parser.add_argument("--skew", action="store_true", help="FILE is a skew G: solve Gx + c = 0")
    parser.add_argument("--c", metavar="FILE", help="with --skew, the constant term (default: zero)")
    parser.add_argument("--x0", metavar="FILE", help="find the equilibrium nearest this point")
    parser.add_argument("--rtol", type=float, help="the relative residual to reach (default: 1e-10)")
    parser.add_argument("--max-calls", type=int, metavar="N", help="the most products to spend on iterating")
    parser.add_argument("--backend", metavar="NAME", help="numpy (default), numba or cupy")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write x = [u; v] as .npy, in place of printing it")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_text_arguments(parser)


def run(options: argparse.Namespace) -> int:
    _check_options(options)
    backend = resolve(options.backend)
    matrix, tables = _read(options)
    options.facts["shape"] = matrix.shape
    vectors = {option: table.vector() for option, table in tables.items()}
    game = _game(options, matrix, vectors)
    if not vectors:
        raise ValueError(
            f"{options.file}: read as {describe(matrix.shape)}, but with no constant term and no start the answer is "
            f"zero for every matrix. Give {'--c' if options.skew else '--a, --b'} or --x0. The strategies of solve "
            "are any real vectors, not probabilities. For mixed strategies, use cayley-midpoint nash."
        )
    say_what_was_read(options.file, matrix)
    for option, table in tables.items():
        say_what_was_read(getattr(options, option), table)

    with progress_line() as progress:
        result = solve(
            game, vectors.get("x0"), rtol=options.rtol, backend=backend, max_calls=options.max_calls, progress=progress
        )
    summary = {
        "status": "solved",
        "shape": matrix.shape,
        "residual": result.residual,
        "error_estimate": result.error_estimate,
        "unknowns": game.n,
        "players": game.players,
        "solver": result.solver,
        "operator_calls": result.operator_calls,
        "backend": backend.name,
    }
    _deliver(options, to_host(result.x), summary)
    return 0


def _check_options(options: argparse.Namespace) -> None:
    """Find the mistakes that need no reading, before any time is spent."""
    if options.skew and (options.a or options.b):
        raise ValueError("--a and --b belong to a payoff matrix. With --skew, give --c.")
    if options.c and not options.skew:
        raise ValueError("--c belongs to a skew G. Add --skew, or give --a and --b.")
    # The start is not among these: a run may go on from its own earlier output.
    check_out(options.out, filter(None, [options.file, options.a, options.b, options.c]))


def _read(options: argparse.Namespace) -> tuple[Table, dict[str, Table]]:
    """The matrix, and the vectors that were given. Their shapes settle which reading of each is meant."""
    for_matrix = text_options(options)
    for_vectors = replace(for_matrix, header=None, row_labels=None)
    candidates = files.matrix_readings(options.file, for_matrix)
    names = {option: getattr(options, option) for option in _VECTORS if getattr(options, option) is not None}
    readings = {option: files.readings(name, for_vectors) for option, name in names.items()}

    def fits(matrix: Table) -> bool:
        rows, columns = matrix.shape
        if options.skew and rows != columns:
            return False
        lengths = _lengths(options, matrix)
        return all(any(table.is_vector(lengths[option]) for table in readings[option]) for option in names)

    # If nothing fits, the reading with all the numbers goes on, to an error that names the input which disagrees.
    matrix = settle(options.file, list(filter(fits, candidates)) or candidates[:1])
    lengths = _lengths(options, matrix)
    vectors = {
        option: files.settle_vector(name, readings[option], lengths[option], f"--{option}")
        for option, name in names.items()
    }
    return matrix, vectors


def _lengths(options: argparse.Namespace, matrix: Table) -> dict[str, int]:
    """The length that each vector must have beside this matrix."""
    rows, columns = matrix.shape
    unknowns = rows if options.skew else rows + columns
    return {"a": rows, "b": columns, "c": rows, "x0": unknowns}


def _game(options: argparse.Namespace, matrix: Table, vectors: dict[str, Array]) -> Game:
    if not options.skew:
        return Game.bilinear(matrix.values, vectors.get("a"), vectors.get("b"))
    try:
        return Game(matrix.values, vectors.get("c"))
    except ValueError as error:
        cause = str(error).replace("use Game.bilinear(A)", "leave out --skew")
        raise ValueError(f"{options.file}: {cause}") from None


def _deliver(options: argparse.Namespace, x: Array, summary: dict[str, Any]) -> None:
    """Write or print x, and print the summary."""
    console = console_beside(options.out)
    if options.out is None:
        outcome = f"x = {np.array2string(x, precision=12)}"
        answer = {"x": x.tolist()} if options.json else {}
    else:
        with replacing(options.out) as file:
            np.save(file, x)
        outcome = f"wrote {printable(str(options.out))}"
        answer = {"out": str(options.out)}

    if options.json:
        print(json.dumps(summary | answer), file=console)
    else:
        print(_SUMMARY.format(**summary), file=console)
        print(outcome, file=console)
