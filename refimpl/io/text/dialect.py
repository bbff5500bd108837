"""How a file separates its cells and marks its decimals."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from refimpl.io.table import DecimalMark
from refimpl.io.text.cells import GROUPED_DIGITS, NUMBER, counts, is_numeric, is_text
from refimpl.io.text.lines import Line

_DELIMITERS = (";", "\t", ",", None)
"""None is any run of spaces and tabs. A tie goes to the earlier, as 1,5;2,5 holds commas and 1, 2 holds a space."""

CELLS_EXAMINED = 30
_LETTERS_EXAMINED = 1000
"""Of each line of the head. More would tell nothing new, and would slow down a wide file."""

_SEPARATOR = re.compile(r"[;,\s]")
_DECLARATION = re.compile(r"sep=(.)")
"""Excel's way to name the delimiter, on the first line."""
_LABEL_IN_BRACKETS = re.compile(r"(?<![^,]) *(\([^()]*\)) *(?![^,])")
"""A whole cell such as (2,0), which people do not quote."""
_NUMBERED_TITLE = re.compile(r"[A-Za-z]+ \d+")
"""Such as "Table 1", which is no sign that spaces separate the cells."""
_TWO_INTEGERS = re.compile(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*")
"""Either two cells, or one number with a decimal comma."""


class Row(NamedTuple):
    line: Line
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    delimiter: str | None
    decimal: DecimalMark | None = None
    """None if the head shows no sign of it."""
    row_separator: str | None = None
    """What ends a row within a line, as the semicolon does in MATLAB."""
    last_resort: bool = False
    """See `refimpl.io.table.Table`."""

    def split(self, text: str) -> list[str]:
        if self.delimiter is None:
            # Not str.split, which would also cut at the no-break space that groups thousands.
            text = re.sub(r"[ \t]+", " ", text.strip())
        delimiter = self.delimiter or " "
        if delimiter == "," and "(" in text and '"' not in text:
            text = _LABEL_IN_BRACKETS.sub(r'"\1"', text)
        if '"' not in text:
            return list(map(str.strip, text.split(delimiter)))
        if self.delimiter is not None:
            text = re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', text)
        try:
            (cells,) = csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True)
        except csv.Error:
            return [text.replace('"', "")]  # The quotes do not fit this delimiter.
        return [cell.strip() for cell in cells]

    def rows(self, lines: Iterable[Line]) -> Iterator[Row]:
        for line in lines:
            if self.row_separator is None:
                yield Row(line, self.split(line.text))
                continue
            for part in line.text.split(self.row_separator):
                if part.strip():
                    yield Row(line, self.split(part))

    @property
    def doubtful_mark(self) -> str:
        """The mark that may group thousands. Semicolons separate cells where decimals are marked with commas."""
        if self.decimal is not None:
            return "," if self.decimal == "point" else "."
        return "." if self.delimiter == ";" else ","

    def number(self, cell: str) -> float:
        """The cell's value. A ValueError completes a sentence that starts with the cell's place."""
        if not cell:
            raise ValueError("is empty. Write 0 for a zero")
        is_plain = NUMBER.fullmatch(cell) is not None
        if (self.doubtful_mark in cell or not is_plain) and GROUPED_DIGITS.fullmatch(cell):
            remedy = "Save it without"
            if is_plain and self.decimal is None:
                remedy += ", or name the decimal mark with --decimal"
            raise ValueError(f"may hold a thousands separator: {cell!r}. {remedy}")
        if not is_plain:
            kind = "finite" if cell.lower().lstrip("+-") in ("nan", "inf", "infinity") else "a plain number"
            raise ValueError(f"is not {kind}: {cell[:40]!r}")
        if self.decimal is not None and self.doubtful_mark in cell:
            raise ValueError(f"is {cell[:40]!r}, but the decimal mark is the {self.decimal}")

        plain = cell.lower().replace(",", ".").replace("−", "-").replace("d", "e")
        numerator, _, denominator = plain.partition("/")
        divisor = float(denominator or 1)
        value = float(numerator) / divisor if divisor else math.nan
        if not math.isfinite(value):
            raise ValueError(f"is not finite: {cell[:40]!r}")
        return value


def dialects(head: Sequence[Line], decimal: DecimalMark | None) -> list[Dialect]:
    """The dialect of a file, or two if its commas can be read in two ways. ``decimal`` is the user's word."""
    head = [_shortened(line) for line in head]
    delimiter = _delimiter(head)
    both = _both_meanings_of_commas(head, delimiter, decimal)
    if both:
        return [dialect for dialect in both if decimal in (None, dialect.decimal)]
    dialect = Dialect(delimiter)
    return [replace(dialect, decimal=decimal or _decimal_mark(head, dialect))]


def _shortened(line: Line) -> Line:
    """The start of a long line, cut just before a separator and outside quotes."""
    for separator in _SEPARATOR.finditer(line.text, _LETTERS_EXAMINED):
        start = line.text[: separator.start()]
        if start.count('"') % 2 == 0:
            return Line(line.number, start)
    return line


def _delimiter(head: Sequence[Line]) -> str | None:
    """The one that splits the most lines into numbers."""
    declaration = _DECLARATION.fullmatch(head[0].text) if head else None
    if declaration:
        return declaration[1]
    voters = [line for line in head if not _NUMBERED_TITLE.fullmatch(line.text)]
    votes = {
        delimiter: sum(_holds_numbers(row.cells) for row in Dialect(delimiter).rows(voters))
        for delimiter in _DELIMITERS
    }
    best = max(_DELIMITERS, key=votes.__getitem__)
    if votes[best]:
        return best
    # One column, or no row without a fault. In the second case, a delimiter lets the error name the right cell.
    last = head[-1].text if head else ""
    return next((mark for mark in ";\t," if len(Dialect(mark).split(last)) > 1), None)


def _holds_numbers(cells: Sequence[str]) -> bool:
    """Whether a line was split into several cells that are numbers, but for a label in front."""
    if len(cells) < 2:
        return False
    first, *rest = [cell for cell in cells[:CELLS_EXAMINED] if cell] or [""]
    if not all(map(is_numeric, rest)):
        return False
    return is_numeric(first) or (bool(rest) and is_text(first))


def _decimal_mark(head: Sequence[Line], dialect: Dialect) -> DecimalMark | None:
    """The doubtful mark is the decimal mark if some number has it where no thousands separator could stand."""
    for row in dialect.rows(head):
        # The first cell may be a label such as "2,0". A number there that needs the mark is still read.
        for cell in row.cells[1:CELLS_EXAMINED] or row.cells:
            if dialect.doubtful_mark in cell and NUMBER.fullmatch(cell) and not GROUPED_DIGITS.fullmatch(cell):
                return "point" if dialect.doubtful_mark == "." else "comma"
    return None


def _labelled_decimals(head: Sequence[Line]) -> bool:
    """Whether every row is like "up 2,5": the label "up 2" and a 5, or the label "up" and 2.5."""
    rows = [line.text.partition(" ") for line in head if "," in line.text]
    return all(is_text(label) and "," not in label and _TWO_INTEGERS.fullmatch(rest) for label, _, rest in rows)


def _both_meanings_of_commas(head: Sequence[Line], delimiter: str | None, decimal: DecimalMark | None) -> list[Dialect]:
    """Two dialects for a file in which every comma may as well separate two cells as mark a decimal."""
    if delimiter == "," and _labelled_decimals(head):
        return [Dialect(",", "point"), Dialect(None, "comma")]
    titles = [line.text for line in head if is_text(line.text)]
    data = [line.text for line in head if line.text not in titles]
    if not data:
        return []

    if delimiter == ";":
        # 1,2;3,4 is MATLAB's 2 × 2 matrix, or a spreadsheet's row of two.
        pieces = [piece for text in data for piece in text.split(";") if piece.strip()]
        one_row_or_column = len(data) in (1, len(pieces))
        if one_row_or_column and all(map(_TWO_INTEGERS.fullmatch, pieces)):
            return [Dialect(",", "point", row_separator=";"), Dialect(";", "comma")]

    if delimiter == ",":
        one_column = Dialect(None, "comma")
        if decimal == "comma" and all(NUMBER.fullmatch(text.strip()) for text in data):
            return [one_column]
        if all(map(_TWO_INTEGERS.fullmatch, data)):
            two_columns = Dialect(",", "point")
            if titles and not any(len(two_columns.split(title)) > 1 for title in titles):
                return [two_columns, one_column]  # The heading may name one column.
            side = [text.partition(",")[0] for text in data]
            if not titles and (counts(side) or (len(data) == 2 and counts(two_columns.split(data[0])))):
                # Otherwise 0,5 above 1,5 would pass for an index or a heading, and for the vector (5, 5).
                return [two_columns, replace(one_column, last_resort=len(data) <= 2)]
    return []
