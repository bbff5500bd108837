"""Reading a matrix or a vector from a file of any supported format.

A text file may have several readings, such as with and without its first row. `readings` gives them all, so that a
command can keep those that fit its other inputs. The ``read_`` functions do so for one file alone.
"""

import gzip
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl.io import matlab, matrix_market, npy, npz, octave, text
from refimpl.io.source import Source, read_at_most
from refimpl.io.table import Table, TextOptions, Values, describe, settle

Reader = Callable[[Source], list[Table]]

_BY_SIGNATURE: dict[bytes, Reader] = {
    npy.SIGNATURE: npy.read,
    matrix_market.SIGNATURE: matrix_market.read,
    octave.SIGNATURE: octave.read,
}
"""Formats that say in their first bytes what they are, whatever the file is called. The keys are patterns."""

_BY_SUFFIX: dict[str, Reader] = {
    ".mat": matlab.read,
    ".mtx": matrix_market.read,
    ".npy": npy.read,
    ".npz": npz.read,
}

_SIGNATURE_BYTES = 512

MOST_PIPE_BYTES = 1_000_000_000
"""A pipe is held in memory. This has room for the largest dense matrix that a file may hold."""


def read_table(name: str, options: TextOptions | None = None) -> Table:
    """Read a matrix, with the labels of its rows and columns.

    Parameters
    ----------
    name : str
        FILE, or FILE:NAME for one array of an ``.npz`` or ``.mat`` file.
    options : TextOptions, optional
        What is known about a text file.

    Returns
    -------
    Table
        Its ``values`` are finite, in float32 or float64, and dense or in CSR form.

    Raises
    ------
    ValueError
        If the file is damaged, too large or ambiguous. The message starts with ``name``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "pennies.csv")
    ...     _ = path.write_text(",heads,tails\\nheads,1,-1\\ntails,-1,1\\n")
    ...     table = read_table(str(path))
    >>> table.values.tolist(), table.row_labels
    ([[1.0, -1.0], [-1.0, 1.0]], ['heads', 'tails'])
    """
    return settle(name, matrix_readings(name, options))


def read_matrix(name: str, options: TextOptions | None = None) -> Values:
    """The numbers of `read_table`."""
    return read_table(name, options).values


def read_vector(name: str, length: int, option: str, options: TextOptions | None = None) -> Array:
    """Read one row or one column of this length. ``option`` names it in an error."""
    return settle_vector(name, readings(name, options), length, option).vector()


def matrix_readings(name: str, options: TextOptions | None = None) -> list[Table]:
    """The `readings` of a file that must hold a matrix."""
    tables = readings(name, options)
    if len(tables[0].shape) != 2:
        raise ValueError(f"{name}: holds an array of shape {tables[0].shape}, not a matrix.")
    return tables


def settle_vector(name: str, tables: Sequence[Table], length: int, option: str) -> Table:
    """The one reading that is a vector of this length."""
    fitting = [table for table in tables if table.is_vector(length)]
    if not fitting:
        shape = tables[0].shape
        message = f"{name}: has shape {shape}, but {option} needs one row or column of {length}."
        if shape == (length, 2):
            message += " If its commas are decimal commas, pass --decimal comma."
        raise ValueError(message)
    try:
        return settle(name, fitting)
    except ValueError:
        # The options for headings and labels belong to the matrix, so the remedy lies in this file.
        raise ValueError(
            f"{name}: is ambiguous: as {describe(tables[0].shape)}, it holds more than one vector of {length}. "
            "Save only the vector. If its commas are decimal commas, pass --decimal comma; if not, --decimal point."
        ) from None


def readings(name: str, options: TextOptions | None = None) -> list[Table]:
    """Every way in which the file can be read. The first keeps the most numbers. Only text has more than one."""
    path, key = split(name)
    with path.open("rb") as stored:
        try:
            with _unpacked(stored, path) as file:
                read = _reader(file, path)
                tables = read(Source(file, key, options or TextOptions()))
            return [replace(table, values=_checked(table.values)) for table in tables]
        except MemoryError:
            cause = "does not fit in memory"
        except (ValueError, TypeError) as error:
            cause = str(error).rstrip(".")
        except Exception as error:  # The libraries raise a dozen other kinds on a damaged file.
            cause = f"is damaged ({error!r})"
    raise ValueError(f"{name}: {cause}.")


def split(name: str) -> tuple[Path, str | None]:
    """The FILE and the NAME of FILE:NAME. A colon anywhere else is part of the path."""
    file, _, key = name.rpartition(":")
    if file.lower().endswith((".npz", ".mat")) and not Path(name).exists():
        return Path(file), key
    return Path(name), None


@contextmanager
def _unpacked(file: BinaryIO, path: Path) -> Iterator[BinaryIO]:
    """The file's content, in a form that can be read more than once."""
    if not file.seekable():
        content = read_at_most(file, MOST_PIPE_BYTES)
        if content is None:
            raise ValueError(f"is past the limit of {MOST_PIPE_BYTES:,} bytes for a pipe. Save it as a file")
        file = io.BytesIO(content)
    if path.suffix.lower() == ".gz":
        with gzip.open(file) as unpacked:
            yield cast(BinaryIO, unpacked)
    else:
        yield file


def _reader(file: BinaryIO, path: Path) -> Reader:
    start = file.read(_SIGNATURE_BYTES)
    file.seek(0)
    for signature, read in _BY_SIGNATURE.items():
        if re.match(signature, start):
            return read
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return _BY_SUFFIX.get(suffix, text.read)


def _checked(values: Values) -> Values:
    """Finite numbers in a working precision, dense or in CSR form."""
    if hasattr(values, "check_format"):
        # SciPy trusts the indices of a compressed matrix, and would read outside its arrays.
        values.check_format(full_check=True)
    if 0 in values.shape:
        raise ValueError(f"holds an empty array of shape {values.shape}")
    values = values.astype(inputs.working_dtype(values.dtype, "it"), copy=False)
    if isinstance(values, np.ndarray):
        inputs.finite_peak(values, "it")
        return values
    compressed = values.tocsr()
    inputs.finite_peak(compressed.data, "it")
    return compressed
