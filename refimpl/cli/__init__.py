"""The ``cayley-midpoint`` command. Nothing heavy is imported until the arguments are parsed."""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from refimpl import __version__
from refimpl._core.errors import ConvergenceError, NoEquilibriumError

_KINDS = (
    "step (default), bilinear_step, cayley, trajectory, linearly_implicit_step, nonlinear_step, "
    "step_gradients or cayley_gradients"
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cayley-midpoint",
        description="The implicit midpoint (Cayley) step for zero-sum games.",
        epilog="Exit status: 0 on success; 1 for no equilibrium, no convergence or a failed check; 2 for bad input.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    solve = commands.add_parser(
        "solve",
        help="find the equilibrium of a game",
        description="Solve min over u, max over v of u'Av + a'u + b'v, for the equilibrium of least norm. Files "
        "may be Matrix Market (.mtx, .mtx.gz), .npy, .npz, .mat or text. FILE:NAME picks one array of several.",
        allow_abbrev=False,
    )
    solve.add_argument("file", metavar="FILE", help="the payoff matrix A")
    solve.add_argument("--a", metavar="FILE", help="one number for each row of A (default: zero)")
    solve.add_argument("--b", metavar="FILE", help="one number for each column of A (default: zero)")
    solve.add_argument("--skew", action="store_true", help="FILE is a skew G: solve Gx + c = 0")
    solve.add_argument("--c", metavar="FILE", help="with --skew, the constant term (default: zero)")
    solve.add_argument("--x0", metavar="FILE", help="find the equilibrium nearest this point")
    solve.add_argument("--rtol", type=float, help="the relative residual to reach (default: 1e-10)")
    solve.add_argument("--max-calls", type=int, metavar="N", help="the most products to spend on iterating")
    solve.add_argument("--backend", metavar="NAME", help="numpy (default), numba or cupy")
    solve.add_argument("--out", type=Path, metavar="FILE", help="write x = [u; v] as .npy, in place of printing it")

    vectors = commands.add_parser("vectors", help="write the test cases and their certified answers as JSON")
    vectors.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")

    check = commands.add_parser("check", help="check an implementation against the oracle")
    check.add_argument("candidate", help="MODULE:FUNCTION, FILE.py:FUNCTION, or a JSON file of outputs")
    check.add_argument("--vectors", type=Path, metavar="FILE", help="the vectors that the outputs were made from")
    check.add_argument("--rtol", type=float, help="the tolerance of an iterative solver")
    check.add_argument("--eta-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="of eta times the norm of G")
    check.add_argument(
        "--sizes", type=int, nargs=2, metavar=("LEAST", "MOST"), help="the numbers of unknowns supported"
    )
    for command in (vectors, check):
        command.add_argument("--kind", help=_KINDS)
        command.add_argument("--dtype", help="float64 (default), float32, float16 or bfloat16")
        command.add_argument("--seed", type=int, help="of the cases (default: 0)")
    for command in (solve, check):
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        module = import_module(".solve" if options.command == "solve" else ".conformance", __name__)
        status: int = getattr(module, options.command)(options)
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (NoEquilibriumError, ConvergenceError) as error:
        name = "no_equilibrium" if isinstance(error, NoEquilibriumError) else "not_converged"
        message = str(error).partition(" The best iterate")[0]
        return _fail(options, name, f"{getattr(options, 'file', options.command)}: {message}", 1)
    except OSError as error:
        return _fail(options, "error", f"{error.filename}: {error.strerror}." if error.filename else str(error), 2)
    except (ValueError, TypeError) as error:
        return _fail(options, "error", str(error), 2)
    except MemoryError:
        return _fail(options, "error", f"{getattr(options, 'file', options.command)}: out of memory.", 2)


def _fail(options: argparse.Namespace, name: str, message: str, status: int) -> int:
    if getattr(options, "json", False):
        print(json.dumps({"status": name, "message": message}))
    say(message)
    return status


def say(message: str) -> None:
    """One line on standard error. A file's name or contents cannot steer the terminal."""
    line = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in message)
    print(f"cayley-midpoint: {line}", file=sys.stderr)
