"""The command line of the validation. Each command imports its own libraries only when it runs."""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TypeAlias

from refimpl.backend import resolve
from validation.experiments import EXPERIMENTS
from validation.machine import installed_backends

Command: TypeAlias = Callable[[argparse.Namespace], int]
"""Takes the parsed options, and returns the exit status."""

BAD_INPUT = 2
INTERRUPTED = 130
"""The status that a shell gives to a program that Ctrl-C ended."""


def _fastest_backend(name: str | None) -> str:
    """The backend asked for, or else numba if it is installed."""
    if name is None:
        name = "numba" if find_spec("numba") else "numpy"
    return resolve(name).name


def _backends_to_check(name: str | None) -> list[str]:
    """The backend asked for, or else all that are installed."""
    if name is None:
        return installed_backends()
    return [resolve(name).name]


def _claims(options: argparse.Namespace) -> int:
    from validation.claims import command

    return command.main(_backends_to_check(options.backend), options.data, options.out)


def _experiment(options: argparse.Namespace) -> int:
    from validation.experiments import command
    from validation.experiments.job import Conditions

    tasks = command.select(options.command, options.tasks, options.methods, options.skip_tuning)
    conditions = Conditions(options.command, _fastest_backend(options.backend), options.data, options.quick)
    return command.main(conditions, tasks, options.first_seed, options.scheduler, options.out)


def _bench(options: argparse.Namespace) -> int:
    from validation.bench import command
    from validation.bench.plan import Plan

    plan = Plan(_fastest_backend(options.backend), options.quick, options.data)
    return command.main(plan, options.only, options.out)


def _fuzz(options: argparse.Namespace) -> int:
    from validation import fuzz

    cases = 500 if options.quick else options.cases
    steps = 2000 if options.quick else 1_000_000
    return fuzz.main(cases, steps, options.first_seed, _backends_to_check(options.backend), options.out)


def _ports(options: argparse.Namespace) -> int:
    from validation import ports

    return ports.main(options.out)


def _pages(options: argparse.Namespace) -> int:
    from validation import pages

    return pages.main()


def _parser() -> argparse.ArgumentParser:
    # Options that several commands share. A command lists those that it takes as its parents.
    out = argparse.ArgumentParser(add_help=False)
    out.add_argument("--out", type=Path, default=Path("report"), metavar="DIR", help="default: report")
    backend = argparse.ArgumentParser(add_help=False)
    backend.add_argument("--backend", metavar="NAME", help="numpy, numba or cupy")
    data = argparse.ArgumentParser(add_help=False)
    data.add_argument("--data", type=Path, metavar="DIR", help="a folder of MNIST, matrices or series")
    quick = argparse.ArgumentParser(add_help=False)
    quick.add_argument("--quick", action="store_true", help="a run of seconds, whose figures mean nothing")
    seed = argparse.ArgumentParser(add_help=False)
    seed.add_argument("--first-seed", type=int, default=0, metavar="N", help="default: 0")

    parser = argparse.ArgumentParser(prog="python -m validation")
    parser.set_defaults(data=None, first_seed=0)
    commands = parser.add_subparsers(dest="command")

    def add(name: str, run: Command, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, parents=parents)
        command.set_defaults(run=run)
        return command

    add("claims", _claims, "check M1 to M6 and P1 to P4, and write a report (the default)", out, backend, data)

    for name, summary in EXPERIMENTS.items():
        experiment = add(name, _experiment, summary, out, backend, data, quick, seed)
        experiment.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
        experiment.add_argument("--tasks", nargs="+", metavar="NAME", help="only these tables")
        experiment.add_argument("--methods", nargs="+", metavar="NAME", help="only these rows, and midpoint")
        experiment.add_argument("--skip-tuning", action="store_true", help="use the settings in validation/results")

    bench = add("bench", _bench, "time each public call beside its peers", out, backend, data, quick)
    bench.add_argument("--only", nargs="+", metavar="GROUP", help="such as cayley, krylov or cliffs")

    summary = "count wrong answers among generated cases, and measure the drift of a long run"
    fuzz = add("fuzz", _fuzz, summary, out, backend, quick, seed)
    fuzz.add_argument("--cases", type=int, default=100_000)

    add("ports", _ports, "check other libraries' implementations with the conformance kit", out)
    add("pages", _pages, "rewrite the generated parts of the README and the docs from validation/results")
    return parser


def _with_command(arguments: Sequence[str]) -> list[str]:
    """The arguments, with the default command in front if they name none."""
    if not arguments:
        return ["claims"]
    if arguments[0].startswith("-") and arguments[0] not in ("-h", "--help"):
        return ["claims", *arguments]
    return list(arguments)


def _run(options: argparse.Namespace) -> int:
    if options.data is not None:
        # Workers in other folders must find it too.
        options.data = options.data.resolve()
        if not options.data.is_dir():
            raise ValueError(f"--data: {options.data} is not a folder.")
    if options.first_seed < 0:
        raise ValueError("--first-seed must not be negative.")
    run: Command = options.run
    return run(options)


def main(arguments: Sequence[str]) -> int:
    """Run a command. The status is 0 on success, 1 if a check fails, and 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The tables hold η and ‖, which an encoding such as cp1252 lacks. The files are always UTF-8.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(_with_command(arguments))
    try:
        return _run(options)
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print(f"validation: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("\nInterrupted. An experiment goes on from here if it is started again.", file=sys.stderr)
        return INTERRUPTED


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
