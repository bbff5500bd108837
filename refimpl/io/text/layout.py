"""Where the numbers of a table are, decided from its first lines and from what the user says."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

from refimpl.io.table import TextOptions
from refimpl.io.text.cells import NUMBER, counts, is_numeric, is_text
from refimpl.io.text.dialect import CELLS_EXAMINED, Dialect, Row

_SCALE_FACTOR = re.compile(r"\s*(Common scale factor|[\d.]+e[-+]\d+\s*\*)")
"""What Octave and MATLAB print above a matrix that they show scaled."""

_MATRIX_LITERAL = re.compile(r"=\s*\[\s*[-+.\d]")
"""As in A = [1 2, where the first row of numbers follows some text."""


class Side(Enum):
    """What the first column is."""

    DATA = auto()
    TEXT = auto()
    """Labels, which are not parsed."""
    INDEX = auto()
    """It counts, and the heading shows that it is not data."""
    SET_APART = auto()
    """Numbers that are written unlike the others, or have no heading. They may be labels."""
    COUNTING = auto()
    """It counts as far as the head goes. If it does so to the end, it may be an index."""


@dataclass(frozen=True)
class Layout:
    title_lines: list[int]
    """The lines above the table that are left out: titles, and the heading."""
    names: list[str] | None
    """The heading's cells, if it names each column."""
    first_line: int
    """Where the rows start."""
    top: list[str]
    """The cells of the first row."""
    top_may_be_heading: bool
    side: Side
    columns: slice
    """The cells of a row that are not in an empty margin."""
    empty_columns: int


def find_layout(head: Iterable[Row], dialect: Dialect, options: TextOptions) -> Layout:
    titles, rows = _split_off_titles([row for row in head if any(row.cells)])
    columns = _columns(rows)
    has_heading = _has_heading(titles, rows, columns, dialect)
    top_is_heading = _is_heading(rows, columns) if options.header is None else options.header
    if top_is_heading and not has_heading:
        if len(rows) == 1:
            raise ValueError("holds no numbers below its heading")
        titles.append(rows.pop(0))
        columns = _columns(rows)
        has_heading = True

    names = _names(titles, rows, columns, dialect)
    width = _width(columns)
    side = _kind_of_side(rows, columns, names, dialect, options)
    if side is Side.TEXT and width == 1:
        raise ValueError("holds no numbers beside its row labels")
    if names is not None and len(names) < width and side is Side.DATA:
        names = None  # It was a title after all.

    top_is_open = options.header is None and not has_heading
    return Layout(
        title_lines=[row.line.number for row in titles if not row.line.text.startswith("sep=")],
        names=names,
        first_line=rows[0].line.number,
        top=rows[0].cells[columns],
        top_may_be_heading=top_is_open and _top_is_set_apart(rows, columns, side),
        side=side,
        columns=columns,
        empty_columns=max(len(rows[0].cells) - width, 0),
    )


def _split_off_titles(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """The lines of text at the top, and the rows below them."""
    with_numbers = [row for row in rows if any(map(is_numeric, _filled(row)[:CELLS_EXAMINED]))]
    if not with_numbers:
        raise ValueError("holds no numbers in rows. Write one row a line, as in 1,-2,0")
    model = with_numbers[-1]
    start = next(i for i, row in enumerate(rows) if row is model or not _is_title(row, model))
    for row in rows[: start + 1]:
        if _SCALE_FACTOR.match(row.line.text):
            raise ValueError(f"line {row.line.number} scales the numbers below it. Save the matrix with save -v7")
    return rows[:start], rows[start:]


def _kind_of_side(
    rows: Sequence[Row], columns: slice, names: list[str] | None, dialect: Dialect, options: TextOptions
) -> Side:
    if options.row_labels is not None:
        return Side.TEXT if options.row_labels else Side.DATA
    side = _side(rows, columns)
    if _are_labels(side):
        return Side.TEXT

    # Spreadsheets and pandas leave the corner above the labels empty, and R leaves it out.
    width = _width(columns)
    corner_is_empty = names is not None and len(names) == width and not names[0]
    corner_is_missing = names is not None and len(names) == width - 1
    if all(map(_starts_with_quoted_number, rows)):
        return Side.TEXT if corner_is_empty or corner_is_missing else Side.SET_APART
    if counts(side):
        numbered_columns = corner_is_missing and counts(names or [])
        return Side.INDEX if corner_is_empty or numbered_columns else Side.COUNTING
    # A missing corner is no sign over two columns, or between spaces: any title may have that many cells.
    if corner_is_empty or (corner_is_missing and dialect.delimiter is not None and width > 2):
        return Side.SET_APART
    others = (cell for row in rows for cell in row.cells[columns.start + 1 : columns.start + CELLS_EXAMINED])
    return Side.SET_APART if _rising_integers_among_decimals(side, others) else Side.DATA


def _top_is_set_apart(rows: Sequence[Row], columns: slice, side: Side) -> bool:
    """Whether the first row counts, or is written unlike the others."""
    start = columns.start + (side is Side.TEXT)
    top = rows[0].cells[start : columns.stop]
    others = (cell for row in rows[1:] for cell in row.cells[start : start + CELLS_EXAMINED])
    return counts(top) or _ends_with_quoted_number(rows[0], rows[-1]) or _rising_integers_among_decimals(top, others)


def _rising_integers_among_decimals(cells: Sequence[str], others: Iterable[str]) -> bool:
    """Labels such as 2020, 2021, 2022 around floats, which pandas writes with a decimal mark even if they are whole."""
    if len(cells) < 3 or not all(cell.isdecimal() for cell in cells):
        return False
    rising = all(int(earlier) < int(later) for earlier, later in pairwise(cells))
    return rising and all("." in cell or "," in cell for cell in others if cell)


def _filled(row: Row) -> list[str]:
    return list(filter(None, row.cells))


def _side(rows: Sequence[Row], columns: slice) -> list[str]:
    """The first column."""
    return [row.cells[columns.start] if len(row.cells) > columns.start else "" for row in rows]


def _columns(rows: Sequence[Row]) -> slice:
    """From the first to the last column in which any row has a cell that is not empty."""
    start = min(_margin(row.cells) for row in rows)
    stop = max(len(row.cells) - _margin(reversed(row.cells)) for row in rows)
    return slice(start, stop)


def _margin(cells: Iterable[str]) -> int:
    """How many empty cells come first."""
    return next(i for i, cell in enumerate(cells) if cell)


def _width(columns: slice) -> int:
    return int(columns.stop - columns.start)


def _is_title(row: Row, model: Row) -> bool:
    """Whether a line above the numbers is text. ``model`` is a row of the table.

    A title may hold a number, as "Table 1" does. But one typing error must not turn a row into a title, so such a
    line has to differ from a row in two ways.
    """
    cells = _filled(row)
    if all(map(is_text, cells)):
        return True
    if _MATRIX_LITERAL.search(row.line.text):
        return False
    model_cells = _filled(model)
    label_cells = int(is_text(model_cells[0]))
    is_word = [is_text(cell) for cell in cells[:CELLS_EXAMINED]]
    differences = sum(is_word[label_cells:]) + (len(cells) != len(model_cells))
    return differences >= 2 and 2 * sum(is_word) >= len(is_word)


def _names(titles: Sequence[Row], rows: Sequence[Row], columns: slice, dialect: Dialect) -> list[str] | None:
    """The cells of the last title, if it has one for each column. The first may be empty or missing."""
    if not titles:
        return None
    heading = titles[-1]
    width = _width(columns)
    filled = _filled(heading)
    if dialect.delimiter is not None and width < len(filled) <= len(rows[0].cells):
        raise ValueError(
            f"line {heading.line.number} has {len(filled)} headings, but only {width} columns hold numbers"
        )
    aligned = heading.cells[columns]
    if len(aligned) == width and len(filled) <= width and any(aligned) and all(aligned[1:]):
        return aligned
    if len(aligned) == len(filled) == width - 1:
        return filled
    return None


def _has_heading(titles: Sequence[Row], rows: Sequence[Row], columns: slice, dialect: Dialect) -> bool:
    """Whether the text above the rows is surely their heading, so that their first row cannot be."""
    names = _names(titles, rows, columns, dialect)
    if names is None:
        return False
    top = rows[0].cells[columns]
    labelled = is_text(top[0]) or _starts_with_quoted_number(rows[0])
    if len(names) < _width(columns) and not labelled:
        return False
    if _width(columns) == 1:
        return True  # It stands where pandas would have put its 0.
    # A title may fall into as many pieces as there are columns: at its spaces, or at a comma and a space.
    is_prose = ", " in titles[-1].line.text and ", " not in rows[0].line.text
    may_be_title = dialect.delimiter is None or is_prose or len(names) == 1
    if not may_be_title or _starts_with_quoted_number(rows[0]):
        return True
    return not counts(top[1:] if labelled or not top[0] else top)


def _is_heading(rows: Sequence[Row], columns: slice) -> bool:
    """Whether the first row, though it holds numbers, has a corner that no row of data could have."""
    if len(rows) < 2 or _width(columns) < 2:
        return False
    top = rows[0].cells[columns]
    side = _side(rows[1:], columns)
    if len(top) == _width(columns) - 1:  # The corner is missing.
        return (counts(top) and counts(side)) or (_are_labels(side) and not is_text(top[0]))
    if not top[0]:
        return counts(top[1:]) or _are_labels(side)
    return is_text(top[0]) and counts(top[1:]) and counts(side)


def _are_labels(cells: Sequence[str]) -> bool:
    """Whether a column is text. A label such as "None" may stand among the others, but a number may not."""
    if not all(cells) or any(map(NUMBER.fullmatch, cells)):
        return False
    return 2 * sum(map(is_text, cells)) >= len(cells)


def _starts_with_quoted_number(row: Row) -> bool:
    """R quotes labels and not data. A spreadsheet quotes a number only for the sake of its comma."""
    text = row.line.text.strip()
    quoted = text.startswith('"') and not text.endswith('"')
    return quoted and is_numeric(row.cells[0]) and "," not in row.cells[0]


def _ends_with_quoted_number(row: Row, model: Row) -> bool:
    """The same for a heading, above a row that is not quoted."""
    quoted = row.line.text.rstrip().endswith('"') and "," not in row.cells[-1]
    return quoted and not model.line.text.rstrip().endswith('"')
