"""A table of numbers in text, as spreadsheets, data frames and people write it.

The rule is that text around the numbers is left out, and that numbers are never left out on a guess. A first row or
column that may be either data or labels gives the file two readings, and the caller must settle which is meant.

The first lines decide how cells are separated (`dialect`) and where the numbers are (`layout`). Then ``np.loadtxt``
reads them (`body`).
"""

import io
from dataclasses import replace
from itertools import product
from typing import BinaryIO, TextIO

from refimpl.io.source import Source
from refimpl.io.table import Table, TextOptions
from refimpl.io.text.body import Body, read_body
from refimpl.io.text.cells import is_total
from refimpl.io.text.dialect import Dialect, dialects
from refimpl.io.text.layout import Layout, Side, find_layout
from refimpl.io.text.lines import Line, first_lines

MOST_TEXT_BYTES = 250_000_000
"""Text does not declare its size. At two or three bytes a number, this is about the limit on entries."""


def read(source: Source) -> list[Table]:
    require_length(source.file)
    # Numbers are ASCII, so a byte that does not decode can spoil a label but not change a number.
    stream = io.TextIOWrapper(source.file, source.options.encoding or "utf-8-sig", errors="replace")
    with stream:
        head = first_lines(stream)
        candidates = dialects(head, source.options.decimal)
        if len(candidates) == 1:
            return _readings(stream, head, candidates[0], source.options)
        tables = []
        for dialect in candidates:
            for table in _readings(stream, head, dialect, source.options):
                options = (f"--decimal {dialect.decimal}", *table.options)
                doubts = ("its commas may separate cells or mark decimals", *table.doubts)
                last_resort = table.last_resort or dialect.last_resort
                tables.append(replace(table, options=options, doubts=doubts, last_resort=last_resort))
        return tables


def require_length(file: BinaryIO) -> None:
    """Refuse a text that is too long. A packed file tells its length only by being read."""
    file.seek(MOST_TEXT_BYTES)
    if file.read(1):
        raise ValueError(f"is past the limit of {MOST_TEXT_BYTES:,} bytes for text. Save it as .npy or .npz")
    file.seek(0)


def _readings(stream: TextIO, head: list[Line], dialect: Dialect, options: TextOptions) -> list[Table]:
    """The table with and without its first row, and with and without its first column, as far as each is in doubt."""
    layout = find_layout(dialect.rows(head), dialect, options)
    body = read_body(stream, dialect, layout)
    for kind, labels in {"row": body.labels, "column": layout.names}.items():
        named = list(filter(None, labels or ()))
        if len(named) > 2 and is_total(named[-1]):
            raise ValueError(f"its last {kind}, {named[-1]!r}, holds totals. Delete it")

    row_count, column_count = body.numbers.shape
    top_in_doubt = layout.top_may_be_heading and row_count > 1
    side_counts = layout.side is Side.COUNTING and body.side_counts()
    side_in_doubt = column_count > 1 and (side_counts or layout.side is Side.SET_APART)
    doubts = []
    if top_in_doubt:
        doubts.append(f"line {layout.first_line} may be a heading or data")
    if side_in_doubt:
        doubts.append("the first column may be row labels or data")

    # Each choice is whether to drop the row or column, and the option that says so.
    side_is_index = layout.side is Side.INDEX
    top_choices = {False: "--no-header", True: "--header"} if top_in_doubt else {False: ""}
    side_choices = {False: "--no-row-labels", True: "--row-labels"} if side_in_doubt else {side_is_index: ""}
    # Many 2 × 2 games have a row or a column 0, 1 or 1, 2, and few games have only one row or column.
    plainly_data = body.numbers.shape == (2, 2) and layout.side is not Side.SET_APART

    tables: list[Table] = []
    for drop_top, drop_side in product(top_choices, side_choices):
        table = _cut(body, layout, drop_top, drop_side)
        chosen_by = tuple(filter(None, [top_choices[drop_top], side_choices[drop_side]]))
        last_resort = plainly_data and bool(tables)
        tables.append(replace(table, options=chosen_by, doubts=tuple(doubts), last_resort=last_resort))
    return tables


def _cut(body: Body, layout: Layout, drop_top: bool, drop_side: bool) -> Table:
    """One reading. Its numbers are a view, so that several readings cost no more memory than one."""
    first_row = int(drop_top)
    values = body.numbers[first_row:, int(drop_side) :]
    lines_left_out = list(layout.title_lines)
    names = layout.names
    if drop_top:
        lines_left_out.append(layout.first_line)
        names = layout.top
    column_labels = None if names is None else names[-values.shape[1] :]

    table = Table(values, column_labels)
    if drop_side:
        table = replace(table, label_column=body.numbers[first_row:, 0])
    elif body.labels is not None:
        table = replace(table, label_column=body.labels[first_row:])

    notes = [f"line {number} taken as a heading" for number in lines_left_out]
    if table.label_column is not None:
        notes.append("the first column taken as row labels")
    if layout.empty_columns:
        notes.append(f"{layout.empty_columns} empty column{'s' * (layout.empty_columns > 1)} at the edge left out")
    if any("\N{REPLACEMENT CHARACTER}" in label for label in [*(names or ()), *(body.labels or ())]):
        notes.append("some letters of its labels did not decode, so name its --encoding")
    return replace(table, notes=tuple(notes))
