"""``cayley-midpoint vectors`` and ``cayley-midpoint check``."""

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

from refimpl._core import inputs
from refimpl.io.output import replacing
from refimpl.testing import checking
from refimpl.testing.vectors import Vectors


def _corpus(options: argparse.Namespace) -> tuple[str, str, int]:
    return options.kind or "step", options.dtype or "float64", inputs.count(options.seed or 0, "--seed", 0)


def vectors(options: argparse.Namespace) -> int:
    text = Vectors.generate(*_corpus(options)).to_json()
    if options.out is None:
        print(text, end="")
    else:
        with replacing(options.out) as file:
            file.write(text.encode())
    return 0


def check(options: argparse.Namespace) -> int:
    scope = {name: value for name in ("rtol", "eta_range", "sizes") if (value := getattr(options, name)) is not None}
    kind, dtype, seed = _corpus(options)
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
