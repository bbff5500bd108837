"""NumPy's ``.npy``: one dense array."""

from typing import IO

import numpy as np

from refimpl._core.arrays import Array
from refimpl.io.source import Source, require_size
from refimpl.io.table import Table

SIGNATURE = rb"\x93NUMPY"

_LARGEST_NUMBER_BYTES = 32
"""A complex long double. Anything wider is text or a record, whose size the limit on entries would not bound."""


def read(source: Source) -> list[Table]:
    return [Table(load(source.file))]


def load(file: IO[bytes]) -> Array:
    """The array, once its header has passed the limits."""
    require_size(declared_shape(file))
    file.seek(0)
    array: Array = np.load(file, allow_pickle=False)
    return array


def declared_shape(file: IO[bytes]) -> tuple[int, ...]:
    """The shape in the header."""
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise ValueError(
            "holds pickled objects, which are never loaded. Use np.save on numbers, or scipy.sparse.save_npz"
        )
    if dtype.itemsize > _LARGEST_NUMBER_BYTES:
        raise ValueError(f"holds {dtype}, not numbers")
    return shape
