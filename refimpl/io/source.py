"""An open file, and the limits on what is read from it. Sizes are checked before anything is allocated."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

from refimpl.io.table import TextOptions

MOST_ROWS = 20_000_000
"""Or columns. A solve keeps about a dozen vectors of that length, which is 2 GB."""

MOST_ENTRIES = 100_000_000
"""800 MB in float64."""

_CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class Source:
    """What the reader of a format is given."""

    file: BinaryIO
    """Unpacked, at its start, and able to seek."""
    key: str | None
    """The NAME of FILE:NAME."""
    options: TextOptions

    def pick(self, names: Sequence[str]) -> str:
        """The array that was asked for, or the only one."""
        if self.key is None and len(names) == 1:
            return names[0]
        if self.key is None or self.key not in names:
            raise ValueError(f"holds the arrays {list(names)}. Pick one as FILE:NAME")
        return self.key


def require_size(shape: Sequence[int], entries: int | None = None) -> None:
    """Refuse a matrix that is too large. ``entries`` is how many a sparse one stores."""
    if entries is None:
        entries = math.prod(shape)
    if max(shape, default=0) > MOST_ROWS or entries > MOST_ENTRIES:
        raise ValueError(
            f"declares shape {tuple(shape)} with {entries:,} entries, past the limit of {MOST_ROWS:,} rows or columns "
            f"and {MOST_ENTRIES:,} entries. Save it in sparse form, or pass a LinearOperator to refimpl.solve"
        )


def read_at_most(file: BinaryIO, limit: int) -> bytes | None:
    """The rest of the file, or None if that is longer than ``limit``."""
    # A single read(limit) would allocate the whole limit, however short the file.
    content = io.BytesIO()
    while content.tell() <= limit:
        chunk = file.read(_CHUNK_BYTES)
        if not chunk:
            return content.getvalue()
        content.write(chunk)
    return None
