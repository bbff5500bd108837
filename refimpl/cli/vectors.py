"""``cayley-midpoint vectors``."""

import argparse
from pathlib import Path

from refimpl.cli.conformance import add_corpus_arguments, corpus
from refimpl.io.output import replacing
from refimpl.testing.vectors import Vectors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="default: standard output")
    add_corpus_arguments(parser)


def run(options: argparse.Namespace) -> int:
    text = Vectors.generate(*corpus(options)).to_json()
    if options.out is None:
        print(text, end="")
    else:
        with replacing(options.out) as file:
            file.write(text.encode())
    return 0
