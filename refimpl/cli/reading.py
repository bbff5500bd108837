"""The arguments and the report of every subcommand that reads a matrix from a file."""

import argparse
import io

from refimpl.cli.console import say
from refimpl.io.table import Table, TextOptions, describe


def add_text_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("text files")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a line of FILE names the columns"
    )
    group.add_argument(
        "--row-labels", action=argparse.BooleanOptionalAction, help="whether the first column of FILE names the rows"
    )
    group.add_argument("--decimal", choices=("point", "comma"), help="the decimal mark, where a file leaves it open")
    group.add_argument("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")


def text_options(options: argparse.Namespace) -> TextOptions:
    """What the arguments of `add_text_arguments` say."""
    if options.encoding is not None:
        try:
            io.TextIOWrapper(io.BytesIO(), options.encoding)
        except LookupError:
            raise ValueError(f"--encoding {options.encoding} is unknown. Try utf-8, utf-16 or cp1252.") from None
    return TextOptions(options.encoding, options.header, options.row_labels, options.decimal)


def say_what_was_read(name: str, table: Table) -> None:
    """Give the shape and what was left out, so that a file which was taken for another matrix is noticed."""
    say("; ".join([f"{name}: read as {describe(table.shape)}", *table.notes]) + ".")
