"""``cayley-midpoint vectors``."""

import argparse
from pathlib import Path

from refimpl.cli.conformance import add_case_arguments, kind_of, scope_of
from refimpl.io.output import replacing
from refimpl.testing.vectors import Vectors
from refimpl.testing.verdict import judge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    add_case_arguments(parser)


def run(options: argparse.Namespace) -> int:
    scope = scope_of(options)
    vectors = Vectors.generate(kind_of(options), scope)
    # If even the right answers could not pass, this raises, and saves the user from answering in vain.
    judge(vectors.kind, scope, vectors.right_answers())
    if options.out is None:
        print(vectors.to_json(), end="")
    else:
        with replacing(options.out) as file:
            file.write(vectors.to_json().encode())
    return 0
