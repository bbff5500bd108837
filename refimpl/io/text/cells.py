"""What one cell is: a number, something that was meant as a number, or text.

Only text can be left out as a heading or a label. So a cell such as ``5%``, ``#N/A`` or ``1 234`` is not text, and
is refused with its place.
"""

import re
from collections.abc import Sequence

SPREADSHEET_ERROR = r"#(?:N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)"

_UNSIGNED = r"(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD][-+−]?\d+)?"
_NUMBER = rf"[-+−]?{_UNSIGNED}(?: ?/ ?{_UNSIGNED})?"
_GROUPED_DIGITS = r"[-+−]?[1-9]\d{0,2}(?:[.,'’ \u00a0\u202f]\d{3})+(?:[.,]\d+)?"
# Dashes for a minus sign, currencies, and what a byte becomes that did not decode.
_ORNAMENTS = r"[-+−–—'$€£¥%\ufffd]*"
_NO_VALUE = rf"{SPREADSHEET_ERROR}|[-+]?(?:inf|infinity|nan)|n/?a|<na>|null|none|true|false|[-–—?.]"

NUMBER = re.compile(_NUMBER, re.ASCII)
"""With either decimal mark, or a fraction such as 1/3. Fortran writes its exponent with a D."""

GROUPED_DIGITS = re.compile(_GROUPED_DIGITS)
"""What may be a number with thousands separators."""

_MEANT_AS_NUMBER = re.compile(
    rf"{_ORNAMENTS}(?:{_NUMBER}|{_GROUPED_DIGITS}|[½⅓⅔¼¾])(?:\s?[$€£%]|\ufffd)?|\([\d.]+\)|{_NO_VALUE}", re.IGNORECASE
)
_TOTAL = re.compile(r"(grand |sub|row |column )?(totals?|sum):?", re.IGNORECASE)


def is_numeric(cell: str) -> bool:
    """Whether the cell is one number, or stands for one."""
    return _MEANT_AS_NUMBER.fullmatch(cell) is not None


def is_text(cell: str) -> bool:
    """Whether the cell can be a label. An empty one is not, and nor are several numbers that were not split."""
    if is_numeric(cell):
        return False
    return any(piece and not is_numeric(piece) for piece in re.split(r"[\s,;]+", cell))


def is_total(label: str) -> bool:
    return _TOTAL.fullmatch(label) is not None


def counts(cells: Sequence[str]) -> bool:
    """Whether these are 0, 1, 2, … or 1, 2, 3, …, written as an index is: with no decimal mark.

    One cell alone counts only if it is 0, which is how pandas names an only row or column.
    """
    if len(cells) < 2:
        return list(cells) == ["0"]
    return any(all(cell == str(i) for i, cell in enumerate(cells, start)) for start in (0, 1))
