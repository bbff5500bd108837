"""Rows of text as a table. The first row is the heading."""

import re
from collections.abc import Sequence
from typing import TypeAlias

Rows: TypeAlias = Sequence[Sequence[str]]

_MARKUP = re.compile(r"[\\`*|<\[&~$]|\b_|_\b")
"""What Markdown would not show as it is. An underscore within a word is safe."""


def plain(rows: Rows) -> str:
    """A table for the terminal, with its columns lined up.

    >>> print(plain([["n", "seconds"], ["100", "2"]]))
    n    seconds
    100  2
    """
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def as_text(cell: str) -> str:
    """The cell on one line, with nothing in it that Markdown reads as markup."""
    one_line = " ".join(cell.split())
    return _MARKUP.sub(r"\\\g<0>", one_line)


def markdown(rows: Rows) -> str:
    """A Markdown table of plain text. A cell may hold a file's name, so none is read as markup."""
    return marked_up([[as_text(cell) for cell in row] for row in rows])


def marked_up(rows: Rows) -> str:
    """A Markdown table whose cells are Markdown already."""
    heading, *body = rows
    rule = ["---"] * len(heading)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *body))
