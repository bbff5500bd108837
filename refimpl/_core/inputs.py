"""Checks on what callers pass in. Each returns the value in the form that the algorithms expect."""

import math
import operator
import sys
from typing import Any

import numpy as np

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, is_sparse, namespace, on_device, peak, to_host

SKEW_TOLERANCE = 100
"""G counts as skew if max|G + Gᵀ| is at most this many eps times max|G|, as a computed QTQᵀ is."""

DEFAULT_RTOL: dict[np.dtype, float] = {FLOAT32: 1e-5, FLOAT64: 1e-10}
"""About two thirds of each precision's digits, which leaves room for the rounding of a stiff step."""

_TILE = 200
"""A large matrix is compared with its transpose in squares of this side, which stay in the cache."""

_LARGEST_COUNT = 10**300
"""Counts enter formulas as floats, which end at 1.8e308."""


def working_dtype(dtype: np.dtype, name: str) -> np.dtype:
    """The precision in which data of this type are taken."""
    if dtype.kind in "biu":  # Booleans, and signed and unsigned integers.
        return FLOAT64
    if dtype.kind == "f" and dtype.itemsize in (4, 8):
        # The size, and not the dtype itself, so that either byte order passes.
        return FLOAT32 if dtype.itemsize == 4 else FLOAT64
    if dtype.kind == "c":
        raise TypeError(f"{name} is complex ({dtype}), but games are real.")
    raise TypeError(f"{name} has dtype {dtype}. Convert it to an array of float32 or float64.")


def result_dtype(*values: Any) -> np.dtype:
    """The one rule of precision: float32 if every game or array given is, otherwise float64. None is left out."""
    for value in values:
        if value is not None and value.dtype != FLOAT32:
            return FLOAT64
    return FLOAT32


def real_array(value: Any, name: str) -> Array:
    """A float32 or float64 array, which may be the caller's own."""
    if type(value) is np.ndarray:
        if value.dtype is FLOAT64 or value.dtype is FLOAT32:
            return value
    elif not on_device(value):
        if is_sparse(value):
            raise TypeError(f"{name} is sparse, but must be a dense array. Pass {name}.toarray().")
        if _has_masked_entries(value):
            raise ValueError(f"{name} has masked entries. Fill them first.")
        value = np.asarray(value)
    return value.astype(working_dtype(value.dtype, name), copy=False)


def _has_masked_entries(value: Any) -> bool:
    """``np.asarray`` drops masks in silence, those of the arrays in a list too."""
    if isinstance(value, list | tuple):
        only_numbers = set(map(type, value)) <= {float, int}
        return not only_numbers and any(map(_has_masked_entries, value))
    # If numpy.ma is not loaded there is no masked array, and loading it takes milliseconds.
    return "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def finite_peak(values: Array, name: str) -> float:
    """max|values|, which must be finite."""
    largest = peak(values)
    if not math.isfinite(largest):
        raise ValueError(f"{name} is not finite: it contains {'NaN' if math.isnan(largest) else 'inf'}.")
    return largest


def finite_array(value: Any, name: str) -> Array:
    """A real array of any shape, without NaN or inf."""
    if type(value) is int:
        value = _as_float(value, name)
    array = real_array(value, name)
    finite_peak(array, name)
    return array


def _as_float(integer: int, name: str) -> float:
    """NumPy would make an array of objects from an integer past 64 bits."""
    try:
        return float(integer)
    except OverflowError:
        raise ValueError(f"{name} is too large for a float.") from None


def vector(value: Any, length: int, name: str) -> Array:
    """One finite vector."""
    array = real_array(value, name)
    if array.shape != (length,):
        raise ValueError(f"{name} has shape {array.shape}, but the game needs shape ({length},).")
    finite_peak(array, name)
    return array


def states(value: Any, n: int, name: str = "x") -> Array:
    """A finite state of n unknowns, or a stack of them."""
    array = real_array(value, name)
    if array.shape[-1:] != (n,):
        raise ValueError(f"{name} has shape {array.shape}, but the game needs shape (..., {n}).")
    finite_peak(array, name)
    return array


def step_sizes(eta: Any) -> Array:
    """Step sizes as a float64 array on the host."""
    if type(eta) is int:
        eta = _as_float(eta, "eta")
    values = to_host(real_array(eta, "eta")).astype(FLOAT64)
    valid = (values > 0) & (values < np.inf)
    if not valid.all():
        raise ValueError(f"eta must be positive and finite, not {values[~valid][0]}.")
    return values


def step_size(eta: Any) -> float:
    """One step size."""
    if isinstance(eta, (float, int)) and 0 < eta <= sys.float_info.max:
        return float(eta)  # The usual case, without the cost of an array.
    values = step_sizes(eta)
    if values.ndim:
        raise ValueError(f"eta must be a scalar, but has shape {values.shape}.")
    return float(values)


def tolerance(rtol: float | None, dtype: np.dtype) -> float:
    """A relative tolerance, or the default for this precision."""
    if rtol is None:
        return DEFAULT_RTOL[dtype]
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must be positive and below 1, not {rtol}.")
    return float(rtol)


def count(value: Any, name: str, least: int = 1) -> int:
    """A whole number."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if abs(number) > _LARGEST_COUNT:
        raise ValueError(f"{name} must be between {least} and {_LARGEST_COUNT:.0e}.")
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number


def require_square(shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] == 0:
        raise ValueError(
            f"G must be square and not empty, but has shape {shape}. For a payoff matrix, use Game.bilinear(A)."
        )


def batch_shape(G_shape: tuple[int, ...], eta_shape: tuple[int, ...], name: str = "eta") -> tuple[int, ...]:
    """The leading axes of a stack of matrices, broadcast with the step sizes."""
    try:
        return np.broadcast_shapes(G_shape[:-2], eta_shape)
    except ValueError:
        raise ValueError(
            f"{name} has shape {eta_shape}, which does not broadcast with G's batch shape {G_shape[:-2]}."
        ) from None


def not_skew(G: Any, *index: int) -> ValueError:
    """The error for the entry at ``index``, which is not the negative of its mirror image."""
    *batch, i, j = index
    entries = [(*batch, i, j)]
    if i != j:
        entries.append((*batch, j, i))
    found = " and ".join(f"G{list(entry)} = {float(G[entry]):.15g}" for entry in entries)
    return ValueError(f"G is not skew-symmetric: {found}. For a payoff matrix, use Game.bilinear(A).")


def is_own_mirror(G: Array) -> bool:
    """Whether Gᵀ = −G exactly, for a square matrix or a stack. An infinite entry may pass."""
    n = G.shape[-1]
    transposed = G.swapaxes(-1, -2)
    if n <= _TILE and G.ndim == 2:
        transposed = transposed.copy()  # NumPy's fast loop is for arrays of one layout.
    if n <= _TILE or on_device(G):
        return not namespace(G).count_nonzero(-transposed != G)
    for i in range(0, n, _TILE):
        for j in range(i, n, _TILE):
            tile = (..., slice(i, i + _TILE), slice(j, j + _TILE))
            if (G[tile] != -transposed[tile]).any():
                return False
    return True


def skew_part(G: Array) -> Array:
    """(G − Gᵀ)/2, for a stack of dense matrices that are each skew up to rounding. It may be the caller's own."""
    finite_peak(G, "G")
    if is_own_mirror(G):
        return G

    xp = namespace(G)
    mirrored = -G.swapaxes(-1, -2)
    with np.errstate(over="ignore"):
        largest = abs(G).max(axis=(-2, -1), keepdims=True)
        excess = abs(G - mirrored) - SKEW_TOLERANCE * EPS[G.dtype] * largest
        if (excess > 0).any():
            worst = np.unravel_index(int(excess.argmax()), G.shape)
            raise not_skew(G, *map(int, worst))
        # Halving first would round the smallest floats, so it is done only where the sum overflows.
        total = G + mirrored
        return xp.ascontiguousarray(xp.where(xp.isinf(total), G / 2 + mirrored / 2, total / 2))
