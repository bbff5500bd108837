"""What a file holds, and the choice between the ways in which an ambiguous file can be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import scipy.sparse as sp

from refimpl._core.arrays import Array

Values: TypeAlias = Array | sp.sparray
DecimalMark: TypeAlias = Literal["point", "comma"]


@dataclass(frozen=True)
class TextOptions:
    """What the user says about a text file. None leaves a question to the reader. Other formats ignore these."""

    encoding: str | None = None
    """UTF-8 by default."""
    header: bool | None = None
    """Whether a line names the columns."""
    row_labels: bool | None = None
    """Whether the first column names the rows."""
    decimal: DecimalMark | None = None


@dataclass(frozen=True)
class Table:
    """One reading of a file: its numbers, and the names of its rows and columns where it has them."""

    values: Values
    column_labels: Sequence[str] | None = None
    label_column: Sequence[str] | Array | None = None
    """The column that names the rows. One that only counts stays numeric until `row_labels` is asked for."""
    notes: tuple[str, ...] = ()
    """What was left out of the numbers, in words for the user."""
    options: tuple[str, ...] = ()
    """The command-line options that pick this reading from among the file's others."""
    doubts: tuple[str, ...] = ()
    """Why the file has other readings."""
    last_resort: bool = False
    """Whether this reading counts only if the other inputs rule out the plainer ones."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    @property
    def row_labels(self) -> Sequence[str] | None:
        if isinstance(self.label_column, np.ndarray):
            return [np.format_float_positional(number, trim="-") for number in self.label_column]
        return self.label_column

    def is_vector(self, length: int) -> bool:
        """Whether this is one row or one column of that length."""
        long_axes = [size for size in self.shape if size != 1]
        return long_axes == [length] or (length == 1 and not long_axes)

    def vector(self) -> Array:
        """The numbers of one row or one column, as a dense vector."""
        dense: Array = self.values if isinstance(self.values, np.ndarray) else self.values.toarray()
        return dense.reshape(-1)


def describe(shape: Sequence[int]) -> str:
    """A shape in words, such as "4 x 3". Every console can show it."""
    if len(shape) < 2:
        return f"a vector of {shape[0]}" if shape else "one number"
    return " x ".join(map(str, shape))


def settle(name: str, readings: Sequence[Table]) -> Table:
    """The one reading that is left. If several are, the error says which options tell them apart."""
    candidates = [table for table in readings if not table.last_resort] or readings
    if len(candidates) == 1:
        return candidates[0]
    doubts = dict.fromkeys(doubt for table in candidates for doubt in table.doubts)
    choices = [f"{' '.join(table.options)} for {describe(table.shape)}" for table in candidates]
    raise ValueError(f"{name}: is ambiguous: {', and '.join(doubts)}. Pass {', or '.join(choices)}.")
