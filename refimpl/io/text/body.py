"""The numbers of a table whose layout is known."""

from array import array
from itertools import islice
from typing import NamedTuple, TextIO

import numpy as np

from refimpl._core.arrays import Array
from refimpl.io.text.cells import is_text
from refimpl.io.text.dialect import Dialect, Row
from refimpl.io.text.layout import Layout, Side
from refimpl.io.text.lines import lines


class Body(NamedTuple):
    numbers: Array
    labels: list[str] | None
    """The first column, if it is text."""

    def side_counts(self) -> bool:
        """Whether the first column of numbers goes up in ones to its end."""
        return bool((np.diff(self.numbers[:, 0]) == 1).all())


def read_body(stream: TextIO, dialect: Dialect, layout: Layout) -> Body:
    """Plain numbers go through ``np.loadtxt``. What it refuses is read cell by cell, to its value or its fault."""
    if dialect.doubtful_mark == "," and dialect.row_separator is None and not layout.empty_columns:
        try:
            return _with_loadtxt(stream, dialect, layout)
        except ValueError:
            pass
    return _cell_by_cell(stream, dialect, layout)


def _with_loadtxt(stream: TextIO, dialect: Dialect, layout: Layout) -> Body:
    labelled = layout.side is Side.TEXT
    labels: list[str] = []

    def keep_label(cell: str) -> float:
        labels.append(cell.strip())
        return 0.0

    stream.seek(0)
    # A converter, and not usecols, with which loadtxt would let rows of other lengths pass.
    numbers = np.loadtxt(
        islice(stream, layout.first_line - 1, None),
        delimiter=dialect.delimiter,
        comments=None,
        quotechar='"',
        converters={0: keep_label} if labelled else None,
        ndmin=2,
    )
    if numbers.shape[1] != layout.columns.stop or not np.isfinite([numbers.min(), numbers.max()]).all():
        raise ValueError("loadtxt split a cell, or read NaN or inf")
    if any(label.startswith(("#", "%", '"')) for label in labels):
        raise ValueError("loadtxt took a comment or a quote for a label")
    return Body(numbers[:, 1:], labels) if labelled else Body(numbers, None)


def _cell_by_cell(stream: TextIO, dialect: Dialect, layout: Layout) -> Body:
    numbers = array("d")
    labelled = layout.side is Side.TEXT
    labels = []
    first_number = layout.columns.start + labelled
    empty_line = None
    for row in dialect.rows(line for line in lines(stream) if line.number >= layout.first_line):
        if not any(row.cells):
            empty_line = empty_line or row.line.number
            continue
        if empty_line is not None:
            raise ValueError(f"line {empty_line} is a row of empty cells. Delete it, or fill it with zeros")
        _require_width(row, dialect, layout)
        if labelled:
            labels.append(row.cells[layout.columns.start])
        for column in range(first_number, layout.columns.stop):
            try:
                numbers.append(dialect.number(row.cells[column]))
            except ValueError as error:
                hint = _hint(row, column, layout)
                raise ValueError(f"line {row.line.number}, cell {column + 1} {error}{hint}") from None
    values = np.frombuffer(numbers).reshape(-1, layout.columns.stop - first_number)
    return Body(values, labels if labelled else None)


def _require_width(row: Row, dialect: Dialect, layout: Layout) -> None:
    columns = layout.columns
    if len(row.cells) >= columns.stop and not any(row.cells[: columns.start] + row.cells[columns.stop :]):
        return
    message = f"line {row.line.number} has {len(row.cells)} cells, but the table has {columns.stop}"
    if len(row.cells) == 1 and is_text(row.cells[0]):
        message = f"line {row.line.number} is text below the first row. Delete it, or start it with #"
    elif dialect.delimiter == "," and columns.stop == 2:
        message += ". If its commas are decimal commas, pass --decimal comma"
    elif row.line.number == layout.first_line:
        message += ". If it is a heading, pass --header"
    raise ValueError(message)


def _hint(row: Row, column: int, layout: Layout) -> str:
    """The options that would leave a faulty cell out."""
    hint = ""
    if row.line.number == layout.first_line:
        hint += ". If that line is a heading, pass --header"
    if column == layout.columns.start and layout.columns.stop > column + 1:
        hint += ". If that column holds labels, pass --row-labels"
    return hint
