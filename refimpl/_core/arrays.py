"""The array type, and small helpers that work alike on NumPy and CuPy arrays."""

import math
import sys
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
"""A NumPy array, or a CuPy array, which has the same interface.

Inside the solvers, states are rows: a stack of k states of n unknowns has shape (k, n).
"""

FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

EPS: dict[np.dtype, float] = {FLOAT32: 2.0**-23, FLOAT64: 2.0**-52}
"""The gap between 1 and the next float."""

_SAFE_SQUARE = 1e280
"""A sum of squares between this and its reciprocal has lost no term that matters to overflow or underflow."""

_SHORT_VECTOR = 64
"""Up to this length, Python's own ``hypot`` takes less time than setting up NumPy's calls."""


@cache
def _is_device_type(kind: type) -> bool:
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return "cupy" in packages or "cupyx" in packages


def on_device(value: object) -> bool:
    """Whether this is a CuPy array, sparse matrix or operator. Asking does not import CuPy."""
    kind: type = type(value)
    return _is_device_type(kind)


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
    if not values.size:
        return 0.0
    return max(float(values.max()), -float(values.min()))


def power_of_two(size: Any) -> Any:
    """The largest power of two not above ``size``, or 1/2 for zero. Dividing by it rounds nothing."""
    exponent = np.frexp(size)[1]
    return np.ldexp(1.0, exponent - 1)


def row_norms(rows: Array) -> Array:
    """The 2-norm of each row, on the host in float64, safe from overflow and underflow."""
    xp = namespace(rows)
    rows = rows.astype(FLOAT64, copy=False)
    if xp is np:
        squares = np.einsum("ij,ij->i", rows, rows)
    else:
        # A sum along an axis gets only one block of GPU threads for each row, and a total gets them all.
        axis = 1 if len(rows) > 1 else None
        squares = to_host((rows * rows).sum(axis=axis)).reshape(-1)
    if squares.min() > 1 / _SAFE_SQUARE and squares.max() < _SAFE_SQUARE:
        return np.sqrt(squares)

    with np.errstate(all="ignore"):
        units = power_of_two(to_host(abs(rows).max(axis=1)))
        scaled = rows / xp.asarray(units)[:, None]
        return units * to_host(xp.linalg.norm(scaled, axis=1))


def row_dots(first: Array, second: Array) -> Array:
    """The inner product of each pair of rows, on the host. NumPy sums pairwise, so long rows stay accurate."""
    return to_host((first * second).sum(axis=1))


def norm(values: Array) -> float:
    """The 2-norm of a vector, or the Frobenius norm of a matrix."""
    if isinstance(values, np.ndarray) and values.size <= _SHORT_VECTOR:
        return math.hypot(*values.ravel().tolist())
    return float(row_norms(values.reshape(1, -1))[0])


def random_vector(xp: ModuleType, n: int, seed: int) -> Array:
    """A Gaussian vector of norm about 1, the same on every call."""
    return xp.random.default_rng(seed).standard_normal(n) / math.sqrt(n)
