"""What the commands ``vectors``, ``check`` and ``verify`` share."""

import argparse

from refimpl.testing.kinds import KINDS, Kind, kind_named
from refimpl.testing.precision import PRECISIONS
from refimpl.testing.report import Report
from refimpl.testing.scope import Options, Scope

DTYPES = ", ".join(PRECISIONS)


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments that decide which cases are made."""
    parser.add_argument("--kind", help=f"one of {', '.join(KINDS)} (default: step)")
    parser.add_argument("--dtype", help=f"one of {DTYPES} (default: float64)")
    parser.add_argument("--eta-range", type=float, nargs=2, metavar=("LOW", "HIGH"), help="of eta times the norm of G")
    parser.add_argument(
        "--sizes", type=int, nargs="+", metavar="N", help="one number of unknowns, or the least and most"
    )
    parser.add_argument("--eta", type=float, help="the signed step size that is built into a cayley_map")
    parser.add_argument("--seed", type=int, help="of the cases (default: 0)")


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def kind_of(options: argparse.Namespace) -> Kind:
    return kind_named(options.kind or "step", options.eta)


def scope_of(options: argparse.Namespace) -> Scope:
    """The arguments have the names of the kit's options. Those that were left out keep their defaults."""
    given = {
        name: value for name, value in vars(options).items() if name in Options.__annotations__ and value is not None
    }
    if len(given.get("sizes", ())) == 1:
        (given["sizes"],) = given["sizes"]
    return Scope.declare(**given)


def show(report: Report, options: argparse.Namespace) -> int:
    """Print the report, and return the exit status."""
    print(report.to_json() if options.json else report)
    return 0 if report.passed else 1
