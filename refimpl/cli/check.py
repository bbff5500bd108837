"""``cayley-midpoint check``."""

import argparse
import os
import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from refimpl.cli.conformance import add_corpus_arguments, corpus
from refimpl.testing import checking
from refimpl.testing.vectors import Vectors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("candidate", help="MODULE:FUNCTION, FILE.py:FUNCTION, or a JSON file of outputs")
    parser.add_argument("--vectors", type=Path, metavar="FILE", help="the vectors that the outputs were made from")
    parser.add_argument("--rtol", type=float, help="the tolerance of an iterative solver")
    parser.add_argument("--eta-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="of eta times the norm of G")
    parser.add_argument(
        "--sizes", type=int, nargs=2, metavar=("LEAST", "MOST"), help="the numbers of unknowns supported"
    )
    add_corpus_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def run(options: argparse.Namespace) -> int:
    scope = {name: value for name in ("rtol", "eta_range", "sizes") if (value := getattr(options, name)) is not None}
    kind, dtype, seed = corpus(options)
    if options.vectors is not None or Path(options.candidate).is_file() or ":" not in options.candidate:
        if options.vectors is not None and (options.kind, options.dtype, options.seed) != (None,) * 3:
            raise ValueError("The file of vectors fixes --kind, --dtype and --seed. Leave them out.")
        cases = Vectors.generate(kind, dtype, seed) if options.vectors is None else Vectors.read(options.vectors)
        report = cases.check(Path(options.candidate), checking.Scope(**scope))
    else:
        # What the candidate prints must not end up in the report.
        with redirect_stdout(sys.stderr):
            report = checking.check(kind, _load(options.candidate), dtype=dtype, seed=seed, **scope)
    print(report.to_json() if options.json else report)
    return 0 if report.passed else 1


def _load(name: str) -> Callable[..., Any]:
    source, _, function = name.rpartition(":")
    is_file = source.endswith(".py")
    sys.path.insert(0, str(Path(source).resolve().parent) if is_file else os.getcwd())
    try:
        module = argparse.Namespace(**runpy.run_path(source)) if is_file else import_module(source)
        candidate: Callable[..., Any] = attrgetter(function)(module)
    except (Exception, SystemExit) as error:
        raise ValueError(f"{name}: cannot be loaded: {type(error).__name__}: {error}") from None
    return candidate
