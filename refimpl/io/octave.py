"""What Octave's ``save`` writes by default: numbers under comments that say what they mean.

A full matrix is written row by row, as any table is. A sparse one is written as triples, a diagonal one as its
diagonal and a range as its ends, so taking those for tables would give other matrices.
"""

from dataclasses import replace

from refimpl.io import text
from refimpl.io.source import Source
from refimpl.io.table import Table

SIGNATURE = rb"(#.*\n)*# (Created by Octave|name: .*\n# type: )"

_WRITTEN_BY_ROWS = {
    b"# type: scalar",
    b"# type: float scalar",
    b"# type: matrix",
    b"# type: float matrix",
}


def read(source: Source) -> list[Table]:
    text.require_length(source.file)
    # An array with an "ndims" line is written one entry a line, column by column.
    declarations = [line.strip() for line in source.file if line.startswith((b"# type:", b"# ndims:"))]
    if len(declarations) != 1 or declarations[0] not in _WRITTEN_BY_ROWS:
        raise ValueError("is in Octave's text format, and is not just one full matrix. Write a .mat file with save -v7")
    no_labels = replace(source.options, header=False, row_labels=False)
    return text.read(replace(source, options=no_labels))
