"""The command line of the validation."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from refimpl.backend import resolve

from .experiments import EXPERIMENTS

_COMMANDS = {
    "claims": "check M1 to M6 and P1 to P4, and write a report with plots (the default)",
    "heads": "linear heads on frozen features of MNIST, and policy evaluation",
    "rnn": "forecasting with a small RNN",
    "mixture": "a GAN on a ring of Gaussians",
    "gan": "a GAN on MNIST",
    "bench": "time each public call beside its peers",
    "fuzz": "count wrong answers among generated cases, and measure the drift of a long run",
    "ports": "check SciPy, PyTorch, PEFT and a JAX port with the conformance kit",
    "pages": "rewrite the generated parts of the docs from validation/results",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m validation")
    commands = parser.add_subparsers(dest="command")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name != "pages":
            command.add_argument("--out", type=Path, default=Path("report"), metavar="DIR", help="default: report")
        if name not in ("pages", "ports"):
            command.add_argument("--backend", metavar="NAME", help="numpy, numba or cupy")
        if name in ("claims", "bench", *EXPERIMENTS):
            command.add_argument("--data", type=Path, metavar="DIR", help="a folder of MNIST, matrices or series")
        if name in ("bench", "fuzz", *EXPERIMENTS):
            command.add_argument("--quick", action="store_true", help="a run of seconds, whose figures mean nothing")
        if name in ("fuzz", *EXPERIMENTS):
            command.add_argument("--first-seed", type=int, default=0, metavar="N")
        if name in EXPERIMENTS:
            command.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
            command.add_argument("--tasks", nargs="+", metavar="NAME", help="only these tables")
            command.add_argument("--methods", nargs="+", metavar="NAME", help="only these rows, and midpoint")
            command.add_argument("--skip-tuning", action="store_true", help="use the settings in validation/results")
    commands.choices["fuzz"].add_argument("--cases", type=int, default=100_000)
    commands.choices["bench"].add_argument("--only", nargs="+", metavar="GROUP", help="such as cayley or krylov")
    return parser


def _run(options: argparse.Namespace) -> Any:
    name = options.command
    if getattr(options, "data", None) is not None:
        options.data = options.data.resolve()
        if not options.data.is_dir():
            raise ValueError(f"--data: {options.data} is not a folder.")
    if getattr(options, "first_seed", 0) < 0:
        raise ValueError("--first-seed must not be negative.")
    if name in ("pages", "ports"):
        return import_module(f"validation.{name}").main(*[options.out] if name == "ports" else [])
    claims = import_module("validation.claims.command")
    if name == "claims":
        return claims.main(options.backend, options.data, options.out)
    backend = resolve(options.backend or ("numba" if find_spec("numba") else "numpy")).name
    if name == "fuzz":
        sizes = (500, 2000) if options.quick else (options.cases, 1_000_000)
        backends = [backend] if options.backend else claims.installed_backends()
        return import_module("validation.fuzz").main(*sizes, options.first_seed, backends, options.out)
    if name == "bench":
        bench = import_module("validation.bench.command")
        return bench.main(bench.Plan(backend, options.quick, options.data), options.only, options.out)
    sweep = import_module("validation.experiments.sweep")
    tasks = sweep.select(name, options.tasks, options.methods, options.skip_tuning)
    return sweep.main(
        name, tasks, options.data, options.first_seed, options.quick, backend, options.scheduler, options.out
    )


def main(arguments: Sequence[str]) -> int:
    named = arguments and (not arguments[0].startswith("-") or arguments[0] in ("-h", "--help"))
    options = _parser().parse_args(arguments if named else ["claims", *arguments])
    try:
        return int(_run(options))
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"validation: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. An experiment goes on from here if it is started again.", file=sys.stderr)
        return 130


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
