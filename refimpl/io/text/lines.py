"""The lines of a text that hold something: not blank, and not comments."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, TextIO

from refimpl.io.text.cells import SPREADSHEET_ERROR

_HEAD_LETTERS = 8192
_HEAD_ROWS = 3
"""The layout is decided from at least this many letters and rows of numbers, which takes a few milliseconds."""

_MOST_HEAD_LINES = 1000
"""Ends the search for those rows in a file that is not a table."""

_COMMENT_LINE = re.compile(rf"\s*(?!{SPREADSHEET_ERROR})[#%]")
_COMMENT_AFTER_A_NUMBER = re.compile(r"(?<=\d) +# .*")
_ENDS_IN_A_NUMBER = re.compile(r'(^|[,;\s"])[-+]?[\d.]+([eE][-+]?\d+)?\W*$')
_OPEN_QUOTE = re.compile(r'(^|[,;\t])"[^"]*$')


class Line(NamedTuple):
    number: int
    """Counted from 1, as an editor does."""
    text: str


def lines(stream: TextIO) -> Iterator[Line]:
    """From the start of the stream. A quoted cell that runs over several lines is joined into one."""
    stream.seek(0)
    numbered = enumerate(stream, 1)
    for number, text in numbered:
        if text.isspace() or _COMMENT_LINE.match(text):
            continue
        if "\0" in text:
            raise ValueError(
                "is not UTF-8 text. Name its encoding, as in --encoding utf-16, or save it as CSV, .mtx, .npy or .mat"
            )
        if text.count('"') % 2 and _OPEN_QUOTE.search(text):
            text = _until_the_quote_closes(Line(number, text), numbered)
        if " # " in text:
            text = _COMMENT_AFTER_A_NUMBER.sub("", text)
        yield Line(number, text.rstrip("\n"))


def _until_the_quote_closes(opening: Line, numbered: Iterator[tuple[int, str]]) -> str:
    parts = [opening.text]
    quotes = opening.text.count('"')
    for _, text in numbered:
        parts.append(text)
        quotes += text.count('"')
        if quotes % 2 == 0:
            return " ".join(part.rstrip("\n") for part in parts)
    raise ValueError(f"line {opening.number} is not valid CSV: it opens a quote that is never closed")


def first_lines(stream: TextIO) -> list[Line]:
    """The head of the file, from which its dialect and layout are decided."""
    head = []
    letters = 0
    rows = 0
    for line in islice(lines(stream), _MOST_HEAD_LINES):
        head.append(line)
        letters += len(line.text)
        rows += bool(_ENDS_IN_A_NUMBER.search(line.text[-80:]))
        if letters >= _HEAD_LETTERS and rows >= _HEAD_ROWS:
            break
    return head
