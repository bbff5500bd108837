"""The array type, and small helpers that work alike on NumPy and CuPy arrays."""

import math
import sys
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
"""A NumPy array, or a CuPy array, which has the same interface.

Inside the solvers, states are rows: a stack of k states of n unknowns has shape (k, n).
"""

Lengths = TypeVar("Lengths", float, Array)
"""The length of one vector, or those of the rows of a stack."""

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

EPS: dict[np.dtype, float] = {FLOAT32: 2.0**-23, FLOAT64: 2.0**-52}
"""The gap between 1 and the next float."""

_SAFE_SQUARE = 1e280
"""A sum of squares between this and its reciprocal has lost no term that matters to overflow or underflow."""

_TINY_ARRAY = 48
"""Up to this many entries, Python's own ``hypot`` takes less time than any call of NumPy."""

_SMALL_ARRAY = 8192
"""Up to this many, the cost of a call counts for more than its arithmetic, and BLAS wakes no threads."""

_SMALL_ON_DEVICE = 65_536
"""Up to this many, fetching an array from a GPU is one wait, where reducing it there is several launches too."""


@cache
def _is_device_type(kind: type) -> bool:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return "cupy" in packages or "cupyx" in packages


def on_device(value: object) -> bool:
    """Whether this is a CuPy array, sparse matrix or operator. Asking does not import CuPy."""
    kind: type = type(value)
    return kind is not np.ndarray and _is_device_type(kind)


def namespace(value: object) -> ModuleType:
    """The module that makes arrays of this kind, which the code calls ``xp``."""
    return sys.modules["cupy"] if on_device(value) else np


def to_host(value: Any) -> Any:
    """The value in main memory."""
    return value.get() if on_device(value) else value


def is_sparse(matrix: object) -> bool:
    return hasattr(matrix, "tocsr")


def read_only(array: Array) -> Array:
    """The same numbers, in an array through which the original cannot be changed."""
    if on_device(array):
        return array.copy()  # CuPy has no read-only arrays.
    # Unlike a cleared flag, a read-only buffer cannot be made writable again.
    return np.asarray(array.data.toreadonly())


def peak(values: Array) -> float:
    """max|values|, with no temporary array. It is NaN if any value is."""
    size = values.size
    if not size:
        return 0.0
    if type(values) is not np.ndarray and size <= _SMALL_ON_DEVICE:
        values = to_host(values)
    if size <= _SMALL_ARRAY:
        # These are quicker to call than max and min, and they too stop at a NaN.
        return max(values.item(values.argmax()), -values.item(values.argmin()))
    return max(float(values.max()), -float(values.min()))


def power_of_two(size: Any) -> Any:
    """The largest power of two not above ``size``, or 1/2 for zero. Dividing by it rounds nothing."""
    exponent = np.frexp(size)[1]
    return np.ldexp(1.0, exponent - 1)


def row_norms(rows: Array) -> Array:
    """The 2-norm of each row, on the host in float64, safe from overflow and underflow."""
    if len(rows) == 1:
        return np.array([norm(rows)])
    return _safe_row_norms(rows)


def _safe_row_norms(rows: Array) -> Array:
    xp = namespace(rows)
    rows = rows.astype(FLOAT64, copy=False)
    if xp is np:
        squares = np.einsum("ij,ij->i", rows, rows)
    else:
        # A sum along an axis gets only one block of GPU threads for each row, and a total gets them all.
        axis = 1 if len(rows) > 1 else None
        squares = to_host((rows * rows).sum(axis=axis)).reshape(-1)
    norms = np.sqrt(squares)
    if squares.min() > 1 / _SAFE_SQUARE and squares.max() < _SAFE_SQUARE:
        return norms

    unsafe = np.flatnonzero(~((squares > 1 / _SAFE_SQUARE) & (squares < _SAFE_SQUARE)))
    if len(unsafe) < len(rows):
        rows = rows[xp.asarray(unsafe)]
    with np.errstate(all="ignore"):
        units = power_of_two(to_host(abs(rows).max(axis=1)))
        scaled = rows / xp.asarray(units)[:, None]
        norms[unsafe] = units * to_host(xp.linalg.norm(scaled, axis=1))
    return norms


def row_dots(first: Array, second: Array) -> Array:
    """The inner product of each pair of rows, on the host. NumPy sums pairwise, so long rows stay accurate."""
    return to_host((first * second).sum(axis=1))


def norm(values: Array) -> float:
    """The 2-norm of a vector, or the Frobenius norm of a matrix."""
    size = values.size
    if type(values) is not np.ndarray and size <= _SMALL_ON_DEVICE:
        values = to_host(values)
    if size <= _TINY_ARRAY:
        return math.hypot(*values.ravel().tolist())
    if size <= _SMALL_ARRAY:
        values = values.astype(FLOAT64, copy=False)
        square = float(np.vdot(values, values))
        if 1 / _SAFE_SQUARE < square < _SAFE_SQUARE:
            return math.sqrt(square)
    return float(_safe_row_norms(values.reshape(1, -1))[0])


def random_vector(xp: ModuleType, n: int, seed: int) -> Array:
    """A Gaussian vector of norm about 1, the same on every call."""
    return xp.random.default_rng(seed).standard_normal(n) / math.sqrt(n)
