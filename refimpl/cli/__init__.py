"""The ``cayley-midpoint`` command: it picks a subcommand, runs it, and turns errors into exit statuses.

To add a subcommand, write one module in this folder that follows `Command`, and add one line to `COMMANDS`. Only the
module that was asked for is imported, so ``--help`` and ``--version`` do not wait for NumPy.
"""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Protocol, cast

from refimpl import __version__
from refimpl._core.errors import ConvergenceError, NoEquilibriumError
from refimpl.cli.console import say

COMMANDS = {
    "solve": "find the equilibrium of a game",
    "nash": "find the mixed strategies of a payoff table",
    "vectors": "write the test cases and their certified answers as JSON",
    "check": "check an implementation against the oracle",
    "verify": "say whether stored outputs are right for their inputs",
}
"""The name of each subcommand, which is also the name of its module, and its line in ``--help``."""

NO_ANSWER = 1
BAD_INPUT = 2
# A shell reports a program that a signal ended as 128 plus the signal's number.
INTERRUPTED = 128 + 2
BROKEN_PIPE = 128 + 13


class Command(Protocol):
    """What the module of a subcommand defines."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        """Declare the subcommand's arguments."""

    def run(self, options: argparse.Namespace) -> int:
        """Do the work and return the exit status. Bad input raises `ValueError` or `TypeError`.

        What it puts in the dict ``options.facts`` becomes part of the JSON report of a later failure.
        """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run ``cayley-midpoint`` with these arguments, or with those of the process, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console that lacks a symbol such as η shows its escape. Standard error does so already.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parse(sys.argv[1:] if arguments is None else arguments)
        status = _run(options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain of the same closed pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    return status


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="cayley-midpoint",
        description="The implicit midpoint (Cayley) step for zero-sum games.",
        epilog="Exit status: 0 on success; 1 for no equilibrium, no convergence or a failed check; 2 for bad input.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.set_defaults(facts={})
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary)
        if name in arguments[:1]:
            _command(name).add_arguments(subparser)
    return parser.parse_args(arguments)


def _command(name: str) -> Command:
    return cast(Command, import_module(f"refimpl.cli.{name}"))


def _run(options: argparse.Namespace) -> int:
    """Run the subcommand. An error that the user can act on becomes one line, with no traceback."""
    subject = getattr(options, "file", options.command)
    try:
        return _command(options.command).run(options)
    except BrokenPipeError:
        raise
    except NoEquilibriumError as error:
        _report_failure(options, "no_equilibrium", f"{subject}: {error}")
        return NO_ANSWER
    except ConvergenceError as error:
        # The rest of the message points to an attribute of the exception, which a shell cannot reach.
        cause = str(error).partition(" The best iterate")[0]
        _report_failure(options, "not_converged", f"{subject}: {cause}")
        return NO_ANSWER
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except (ValueError, TypeError) as error:
        message = str(error)
    except MemoryError:
        message = f"{subject}: out of memory."
    _report_failure(options, "error", message)
    return BAD_INPUT


def _report_failure(options: argparse.Namespace, status: str, message: str) -> None:
    if getattr(options, "json", False):
        print(json.dumps({"status": status, "message": message} | options.facts))
    say(message)
