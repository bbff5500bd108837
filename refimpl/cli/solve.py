"""``cayley-midpoint solve``."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from refimpl._core.arrays import to_host
from refimpl.backend import resolve
from refimpl.games.game import Game
from refimpl.io import files
from refimpl.io.output import replacing
from refimpl.linear import solve as equilibrium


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


def run(options: argparse.Namespace) -> int:
    if options.skew and (options.a or options.b):
        raise ValueError("--a and --b belong to a payoff matrix. With --skew, give --c.")
    if options.c and not options.skew:
        raise ValueError("--c belongs to a skew G. Add --skew, or give --a and --b.")
    if options.out is not None:
        if not options.out.parent.is_dir() or options.out.is_dir():
            raise ValueError(f"{options.out}: --out must name a file in a folder that exists.")
        sources = [files.split(name)[0] for name in (options.file, options.a, options.b, options.c) if name]
        if options.out.exists() and any(source.exists() and options.out.samefile(source) for source in sources):
            raise ValueError(f"{options.out}: --out would overwrite an input.")
    backend, game = resolve(options.backend), _game(options)
    start = files.read_vector(options.x0, game.n, "--x0")
    with _progress() as progress:
        result = equilibrium.solve(
            game, start, rtol=options.rtol, backend=backend, max_calls=options.max_calls, progress=progress
        )
    x = to_host(result.x)
    if options.out is not None:
        with replacing(options.out) as file:
            np.save(file, x)
    if options.json:
        summary = {"status": "solved", "residual": result.residual, "unknowns": game.n, "players": game.players}
        summary |= {"solver": result.solver, "operator_calls": result.operator_calls, "backend": backend.name}
        print(json.dumps(summary | ({"x": x.tolist()} if options.out is None else {"out": str(options.out)})))
    else:
        print(f"relative residual {result.residual:.3e} ({game.n} unknowns, solver {result.solver})")
        print(f"x = {np.array2string(x, precision=12)}" if options.out is None else f"wrote {options.out}")
    return 0


def _game(options: argparse.Namespace) -> Game:
    matrix = files.read_matrix(options.file)
    rows, columns = matrix.shape
    if not options.skew:
        return Game.bilinear(
            matrix, files.read_vector(options.a, rows, "--a"), files.read_vector(options.b, columns, "--b")
        )
    c = files.read_vector(options.c, rows, "--c")
    try:
        return Game(matrix, c)
    except ValueError as error:
        raise ValueError(f"{options.file}: {error}".replace("use Game.bilinear(A)", "leave out --skew")) from None


@contextmanager
def _progress() -> Iterator[Callable[[int, float], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    start = shown = time.monotonic()

    def show(calls: int, residual: float) -> None:
        nonlocal shown
        if (now := time.monotonic()) > shown + 0.25:
            shown = now
            print(f"\r{now - start:.0f} s, {calls:,} products, residual {residual:.1e}\x1b[K", end="", file=sys.stderr)

    print("solving", end="", file=sys.stderr, flush=True)
    try:
        yield show
    finally:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
