"""Small helpers that work alike on NumPy and CuPy arrays."""

import math
import sys
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
"""A NumPy or CuPy array. Inside the solvers, a stack of k states has shape (k, n)."""

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
EPS = {FLOAT32: 2.0**-23, FLOAT64: 2.0**-52}


@cache
def _is_device_type(kind: type) -> bool:
    return any(base.__module__.partition(".")[0] in ("cupy", "cupyx") for base in kind.__mro__)


def on_device(value: object) -> bool:
    """Whether this is a CuPy array, sparse matrix or operator."""
    kind: type = type(value)
    return _is_device_type(kind)


def namespace(value: object) -> ModuleType:
    return sys.modules["cupy"] if on_device(value) else np


def to_host(value: Any) -> Any:
    return value.get() if on_device(value) else value


def is_sparse(matrix: object) -> bool:
    return hasattr(matrix, "tocsr")


def peak(values: Array) -> float:
    """max|values| with no temporary array; NaN if any value is."""
    return max(float(values.max()), -float(values.min())) if values.size else 0.0


def power_of_two(size: Array) -> Array:
    """The largest power of two not above ``size``, or 1/2 for zero. Dividing by it rounds nothing."""
    return np.ldexp(1.0, np.frexp(size)[1] - 1)


def row_norms(rows: Array) -> np.ndarray:
    """The 2-norm of each row, on the host in float64, safe from overflow and underflow."""
    xp = namespace(rows)
    rows = rows.astype(FLOAT64, copy=False)
    if xp is np:
        squares = np.einsum("ij,ij->i", rows, rows)
    else:  # A sum along an axis gets only one block of threads for each row.
        squares = (rows * rows).sum(axis=1 if len(rows) > 1 else None).get().reshape(-1)
    if squares.min() > 1e-280 and squares.max() < 1e280:
        return np.sqrt(squares)
    with np.errstate(all="ignore"):
        unit = power_of_two(to_host(abs(rows).max(axis=1)))
        return unit * to_host(xp.linalg.norm(rows / xp.asarray(unit)[:, None], axis=1))


def norm(values: Array) -> float:
    """The 2-norm of a vector, or the Frobenius norm of a matrix."""
    if isinstance(values, np.ndarray) and values.size <= 64:
        return math.hypot(*values.ravel().tolist())
    return float(row_norms(values.reshape(1, -1))[0])
