"""``cayley-midpoint check``."""

import argparse
import os
import runpy
import sys
from contextlib import redirect_stdout
from importlib import import_module
from operator import attrgetter
from pathlib import Path

from refimpl.cli.conformance import add_case_arguments, add_report_arguments, kind_of, scope_of, show
from refimpl.testing.checking import check
from refimpl.testing.convention import check_map
from refimpl.testing.kinds.maps import CayleyMap
from refimpl.testing.libraries import LIBRARIES, Candidate
from refimpl.testing.outputs import OutputsFile
from refimpl.testing.report import Report
from refimpl.testing.vectors import Vectors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("candidate", help="MODULE:FUNCTION, FILE.py:FUNCTION, or a JSON file of outputs")
    parser.add_argument("--vectors", type=Path, metavar="FILE", help="the vectors that the outputs were made from")
    parser.add_argument("--rtol", type=float, help="the relative tolerance of an iterative solver")
    parser.add_argument("--atol", type=float, help="the absolute tolerance of an iterative solver")
    parser.add_argument("--array", choices=LIBRARIES, help="whose arrays the function gets (default: numpy)")
    parser.add_argument("--batched", action="store_true", help="send the function batches of cases")
    add_case_arguments(parser)
    add_report_arguments(parser)


def run(options: argparse.Namespace) -> int:
    is_file = options.vectors is not None or Path(options.candidate).is_file() or ":" not in options.candidate
    return show(_check_outputs(options) if is_file else _check_function(options), options)


def _check_outputs(options: argparse.Namespace) -> Report:
    if options.array is not None or options.batched:
        raise ValueError("--array and --batched are for a Python function, not for a file of outputs. Leave them out.")
    fixed = (options.kind, options.dtype, options.eta, options.seed)
    if options.vectors is not None and any(value is not None for value in fixed):
        raise ValueError("The file of vectors fixes --kind, --dtype, --eta and --seed. Leave them out.")
    scope = scope_of(options)
    outputs = OutputsFile.read(Path(options.candidate))
    vectors = outputs.vectors(kind_of(options), scope) if options.vectors is None else Vectors.read(options.vectors)
    return outputs.check(vectors, scope)


def _check_function(options: argparse.Namespace) -> Report:
    kind = kind_of(options)
    scope = scope_of(options)
    # What the candidate prints must not end up in the report.
    with redirect_stdout(sys.stderr):
        fn = _load(options.candidate)
        try:
            return check_map(fn, options.eta, scope) if isinstance(kind, CayleyMap) else check(kind, fn, scope)
        except ModuleNotFoundError as error:  # The library that --array names is not installed.
            raise ValueError(str(error)) from None


def _load(name: str) -> Candidate:
    source, _, function = name.rpartition(":")
    is_file = source.endswith(".py")
    sys.path.insert(0, str(Path(source).resolve().parent) if is_file else os.getcwd())
    try:
        module = argparse.Namespace(**runpy.run_path(source)) if is_file else import_module(source)
        candidate: Candidate = attrgetter(function)(module)
    except (Exception, SystemExit) as error:
        raise ValueError(f"{name}: cannot be loaded: {type(error).__name__}: {error}") from None
    return candidate
