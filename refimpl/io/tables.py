"""A table of numbers from CSV or whitespace-separated text, as spreadsheets and data frames save it.

Headings and row labels are left out only where they cannot be data, and never without a note.
"""

import csv
import re
from collections.abc import Callable, Sequence

import numpy as np

Rows = list[tuple[int, list[str]]]
"""The number of each line, and its cells."""

_NUMBER = re.compile(r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity|nan))", re.ASCII)
_NO_VALUE = re.compile(r"#[A-Z/0!?]+|n/?a|null|none|true|false", re.IGNORECASE)


def read_table(text: str, note: Callable[[str], None]) -> np.ndarray:
    if "\0" in text:
        raise ValueError("is not UTF-8 text. Save it as CSV UTF-8, or as .mtx, .npy, .npz or .mat")
    delimiter, rows = _cells(text.replace("−", "-"))
    first = next(
        (i for i, (_, cells) in enumerate(rows) if not all(_is_label(cell) or not cell for cell in cells)), None
    )
    if first is None:
        raise ValueError("holds no numbers")
    headings = [row for row in rows[:first] if any(row[1])]
    table, cells_in_line = _rectangle(rows[first:]), len(rows[first][1])
    headings, rows, labelled = _without_labels(headings, table, cells_in_line)
    if len(table[0][1]) < cells_in_line:
        note(f"{cells_in_line - len(table[0][1])} empty columns at the edge left out.")
    if headings:
        note(f"line {' and '.join(str(number) for number, _ in headings)} taken as a heading.")
    if labelled:
        note("the first column taken as row labels.")
    return _numbers(rows, delimiter)


def _cells(text: str) -> tuple[str, Rows]:
    lines = {
        i: line for i, line in enumerate(text.splitlines(), 1) if line.strip() and not re.match(r"\s*[#%](\s|$)", line)
    }
    if declared := re.fullmatch(r"sep=(.)", lines.get(1, "")):
        del lines[1]
    # A title may hold any mark, so a line that starts with a letter has a say only if it is the last.
    telling = [line for i, line in lines.items() if not line.lstrip(' "')[:1].isalpha() or i == next(reversed(lines))]
    body = re.sub(r'"[^"\n]*"', "0", "\n".join(telling))
    delimiter = declared[1] if declared else next((mark for mark in ";\t," if mark in body), " ")
    if delimiter == " " or (delimiter == "\t" and " \t" in body and "\t\t" not in body):
        delimiter, lines = " ", {i: " ".join(line.split()) for i, line in lines.items()}
    reader, numbers = csv.reader(lines.values(), delimiter=delimiter, skipinitialspace=True, strict=True), list(lines)
    try:
        return delimiter, [(numbers[reader.line_num - 1], [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ValueError(f"line {numbers[reader.line_num - 1]} is not valid CSV: {error}") from None


def _is_label(cell: str) -> bool:
    return bool(re.match(r"[^\d+\-.,(]", cell) and re.search(r"[^\W\d]", cell)) and not (
        _NUMBER.fullmatch(cell) or _NO_VALUE.fullmatch(cell)
    )


def _rectangle(rows: Rows) -> Rows:
    """Without the empty rows and columns around the table."""
    while not any(rows[-1][1]):
        rows.pop()
    width = max(
        len(cells) - next((i for i, cell in enumerate(reversed(cells)) if cell), len(cells)) for _, cells in rows
    )
    margin = min(next((i for i, cell in enumerate(cells) if cell), width) for _, cells in rows)
    for number, cells in rows:
        if not any(cells):
            raise ValueError(f"line {number} is a row of empty cells. Delete it, or fill it with zeros")
        if len(cells) < width:
            longest = next(line for line, cells in rows if len(cells) >= width)
            raise ValueError(f"line {number} has {len(cells)} cells, but line {longest} has {width}")
    return [(number, cells[margin:width]) for number, cells in rows]


def _counts(cells: Sequence[str]) -> bool:
    """Whether these are 0, 1, 2, … or 1, 2, 3, …"""
    return any(all(cell == str(i) for i, cell in enumerate(cells, start)) for start in (0, 1))


def _without_labels(headings: Rows, rows: Rows, cells_in_line: int) -> tuple[Rows, Rows, bool]:
    (line, top), side = rows[0], [cells[0] for _, cells in rows]
    if (
        len(rows) > 1
        and len(top) > 1
        and not top[0]
        and _counts(top[1:])
        and (_counts(side[1:]) or all(map(_is_label, side[1:])))
    ):
        return [*headings, rows[0]], [(number, cells[1:]) for number, cells in rows[1:]], True
    names = headings[-1][1] if headings else []
    named = sum(map(bool, names))
    unnamed_first = named == len(top) - 1 > 0 and (not names[0] or len(names) == named > 1)
    if len(top) > 1 and (all(map(_is_label, side)) or (unnamed_first and _counts(side))):
        for (number, _), label in zip(rows, side, strict=True):
            if re.fullmatch(r"(grand |sub)?totals?:?|sum", label, re.IGNORECASE):
                raise ValueError(f"line {number} is a row of totals. Delete it")
        return headings, [(number, cells[1:]) for number, cells in rows], True
    if named > len(top) and len(names) <= cells_in_line:
        raise ValueError(f"line {headings[-1][0]} has {named} headings, but only {len(top)} columns hold numbers")
    if len(top) > 1 and (unnamed_first or (headings and len(rows) > 2 and _counts(side))):
        raise ValueError("its first column may be an index, or data. Delete that column, or the heading above it")
    fractional = all(re.search("[.,eE]", cell) for _, cells in rows[1:] for cell in cells)
    if not headings and len(rows) > 1 and len(top) > 1 and _counts(top) and fractional:
        raise ValueError(
            f"line {line} may number the columns, or be data. Delete it, or write its {top[0]} as {top[0]}.0"
        )
    return headings, rows, False


def _numbers(rows: Rows, delimiter: str) -> np.ndarray:
    cells = [cell for _, row in rows for cell in row]
    width = len(rows[0][1])

    def place(index: int) -> str:
        return f"line {rows[index // width][0]}, cell {index % width + 1}"

    # Among semicolons the comma is the decimal mark, and a point may group thousands. Elsewhere it is the reverse.
    doubtful = "." if delimiter == ";" else ","
    marked = [i for i, cell in enumerate(cells) if doubtful in cell]
    if marked and all(re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{doubtful}\d{{3}})+([.,]\d+)?", cells[i]) for i in marked):
        raise ValueError(f"{place(marked[0])}, {cells[marked[0]]!r}, may hold a thousands separator. Save it without")
    plain = cells if any("." in cell for cell in cells) else [cell.replace(",", ".") for cell in cells]
    for index, cell in enumerate(plain):
        if not _NUMBER.fullmatch(cell):
            cause = f"is not a plain number: {cells[index][:40]!r}" if cell else "is empty. Write 0 for a zero"
            raise ValueError(f"{place(index)} {cause}")
    values = np.array(plain, float)
    for index in np.flatnonzero(~np.isfinite(values))[:1]:
        raise ValueError(f"{place(index)} is not finite: {cells[index]!r}")
    return values.reshape(len(rows), width)
