"""Matrix Market, as specified at https://math.nist.gov/MatrixMarket/formats.html.

SciPy does the parsing. The checks here are for the faults that it passes over in silence.
"""

import codecs
import io
import re

import scipy.io
import scipy.sparse as sp

from refimpl.io.source import Source, read_at_most, require_size
from refimpl.io.table import Table

SIGNATURE = rb"(?i)(\xef\xbb\xbf)?\s*%+ ?MatrixMarket[ \t]+(?=matrix|vector)"
"""The banner, as people also write it: in any case, with one percent sign, or after a byte-order mark."""

_HEAD_BYTES = 1 << 20
"""Room for the banner, the comments and the line of sizes."""

_MOST_BYTES_AN_ENTRY = 200
"""Several times what two indices and a double take, so that padding fits and an endless file does not."""

_INDEX = rb"\d+"
_INTEGER = rb"[-+]?\d+"
_REAL = rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|infinity|nan)"
_COMMENTS_AND_SIZES = re.compile(rb"(?:\s*%.*\n)*+\s*.*\n?")


def read(source: Source) -> list[Table]:
    head = _with_standard_banner(source.file.read(_HEAD_BYTES))
    rows, columns, entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(head))
    require_size((rows, columns), entries if layout == "coordinate" else None)
    if field == "complex":
        raise ValueError("is complex, but games are real")
    if symmetry != "general" and rows != columns:
        raise ValueError(f"says it is {symmetry}, but is not square")

    rest = read_at_most(source.file, _MOST_BYTES_AN_ENTRY * entries)
    if rest is None:
        raise ValueError(f"is far longer than its {entries} entries can be")
    content = head + rest + b"\n"
    # SciPy allocates for the declared count before it reads. Even one triangle takes more bytes than this.
    if len(content) < entries // 2:
        raise ValueError(f"is cut short: it declares {entries:,} entries in {len(content)} bytes")

    start = _end_of_match(_COMMENTS_AND_SIZES, content, 0)
    _check_entries(content, start, layout, field)
    if symmetry != "general" and layout == "array":
        _check_triangle_is_full(len(content[start:].split()), rows, symmetry)
    matrix = scipy.io.mmread(io.BytesIO(content), spmatrix=False)
    if symmetry != "general" and layout == "coordinate":
        _check_only_one_triangle(matrix, symmetry)
    return [Table(matrix)]


def _with_standard_banner(head: bytes) -> bytes:
    banner = re.match(SIGNATURE, head)
    if banner is None:
        return head.removeprefix(codecs.BOM_UTF8)
    return b"%%MatrixMarket " + head[banner.end() :]


def _end_of_match(pattern: re.Pattern[bytes], content: bytes, start: int) -> int:
    match = pattern.match(content, start)
    return match.end() if match else start


def _check_entries(content: bytes, start: int, layout: str, field: str) -> None:
    """SciPy would read the 1 of "1,5" or of "1.0D+03", and pass over the rest."""
    parts = [_INDEX, _INDEX] if layout == "coordinate" else []
    if field != "pattern":
        parts.append(_INTEGER if "integer" in field else _REAL)
    entry = rb"[ \t]+".join(parts)
    # With *+ the match keeps no places to go back to, so its memory does not grow with the file.
    valid_lines = re.compile(rb"(?:\s*+%s[ \t\r]*+\n)*+\s*" % entry, re.IGNORECASE)
    end = _end_of_match(valid_lines, content, start)
    if end < len(content):
        number = content.count(b"\n", 0, end) + 1
        line = content[end : end + 60].splitlines()[0].decode("latin-1")
        raise ValueError(f"line {number}, {line!r}, is not one entry of a Matrix Market file of type {layout} {field}")


def _check_triangle_is_full(found: int, rows: int, symmetry: str) -> None:
    wanted = rows * (rows - 1) // 2
    if symmetry != "skew-symmetric":
        wanted += rows  # The diagonal.
    if found != wanted:
        raise ValueError(f"holds {found} numbers, but a {symmetry} array of {rows} rows has {wanted}")


def _check_only_one_triangle(matrix: sp.coo_array, symmetry: str) -> None:
    """SciPy mirrors each entry, so one that is given in both triangles would count twice."""
    if symmetry == "skew-symmetric" and matrix.diagonal().any():
        i = matrix.diagonal().nonzero()[0][0] + 1
        raise ValueError(f"says it is skew-symmetric, but its diagonal entry ({i}, {i}) is not zero")
    # Converting to CSR adds up repeated entries.
    if matrix.tocsr().nnz < matrix.nnz:
        raise ValueError(f"says it is {symmetry}, but gives an entry twice or in both triangles. Mark it general")
