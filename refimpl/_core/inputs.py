"""Checks on what callers pass in. Each returns the value in the form that the algorithms expect."""

import math
import operator
from typing import Any

import numpy as np

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, is_sparse, namespace, on_device, peak, to_host

SKEW_TOLERANCE = 100
"""G counts as skew if max|G + Gᵀ| is at most this many eps times max|G|."""

DEFAULT_RTOL = {FLOAT32: 1e-5, FLOAT64: 1e-10}


def working_dtype(dtype: np.dtype, name: str) -> np.dtype:
    if dtype.kind in "biu":
        return FLOAT64
    if dtype.kind == "f" and dtype.itemsize in (4, 8):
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
    if not on_device(value) and type(value) is not np.ndarray:
        if is_sparse(value):
            raise TypeError(f"{name} is sparse, but must be a dense array. Pass {name}.toarray().")
        if np.any(getattr(value, "mask", False) if hasattr(value, "fill_value") else False):
            raise ValueError(f"{name} has masked entries. Fill them first.")
        value = np.asarray(value)
    return value.astype(working_dtype(value.dtype, name), copy=False)


def finite_peak(values: Array, name: str) -> float:
    """max|values|, which must be finite."""
    largest = peak(values)
    if not math.isfinite(largest):
        raise ValueError(f"{name} is not finite: it contains {'NaN' if math.isnan(largest) else 'inf'}.")
    return largest


def vector(value: Any, length: int, name: str) -> Array:
    array = real_array(value, name)
    if array.shape != (length,):
        raise ValueError(f"{name} has shape {array.shape}, but the game needs shape ({length},).")
    finite_peak(array, name)
    return array


def states(value: Any, n: int, name: str = "x") -> Array:
    array = real_array(value, name)
    if array.shape[-1:] != (n,):
        raise ValueError(f"{name} has shape {array.shape}, but the game needs shape (..., {n}).")
    finite_peak(array, name)
    return array


def step_sizes(eta: Any) -> np.ndarray:
    """Step sizes as a float64 array on the host."""
    values = to_host(real_array(float(eta) if type(eta) is int else eta, "eta")).astype(FLOAT64)
    good = (values > 0) & (values < np.inf)
    if not good.all():
        raise ValueError(f"eta must be positive and finite, not {values[~good][0]}.")
    return values


def step_size(eta: Any) -> float:
    if type(eta) is float and 0 < eta < math.inf:
        return eta
    values = step_sizes(eta)
    if values.ndim:
        raise ValueError(f"eta must be a scalar, but has shape {values.shape}.")
    return float(values)


def tolerance(rtol: float | None, dtype: np.dtype) -> float:
    if rtol is None:
        return DEFAULT_RTOL[dtype]
    if not 0 < rtol < 1:
        raise ValueError(f"rtol must be positive and below 1, not {rtol}.")
    return float(rtol)


def count(value: Any, name: str, least: int = 1) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}.") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}.")
    return number


def require_square(shape: tuple[int, ...]) -> None:
    if len(shape) < 2 or shape[-1] != shape[-2] or shape[-1] == 0:
        raise ValueError(
            f"G must be square and not empty, but has shape {shape}. For a payoff matrix, use Game.bilinear(A)."
        )


def batch_shape(G_shape: tuple[int, ...], eta_shape: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(G_shape[:-2], eta_shape)
    except ValueError:
        raise ValueError(
            f"eta has shape {eta_shape}, which does not broadcast with G's batch shape {G_shape[:-2]}."
        ) from None


def not_skew(G: Any, *index: int) -> ValueError:
    *batch, i, j = index
    entries = dict.fromkeys([(*batch, i, j), (*batch, j, i)])
    found = " and ".join(f"G{list(entry)} = {float(G[entry]):.15g}" for entry in entries)
    return ValueError(f"G is not skew-symmetric: {found}. For a payoff matrix, use Game.bilinear(A).")


def skew_part(G: Array) -> Array:
    """(G − Gᵀ)/2 as a new array, for a stack of matrices that are each skew up to rounding."""
    xp = namespace(G)
    finite_peak(G, "G")
    part = xp.negative(G.swapaxes(-1, -2), order="C") if xp is np else (-G.swapaxes(-1, -2)).copy()
    if (part == G).all():
        return part
    with np.errstate(over="ignore"):
        excess = abs(G - part) - SKEW_TOLERANCE * EPS[G.dtype] * abs(G).max(axis=(-2, -1), keepdims=True)
        if (excess > 0).any():
            raise not_skew(G, *map(int, np.unravel_index(int(excess.argmax()), G.shape)))
        total = G + part
        return xp.ascontiguousarray(xp.where(xp.isinf(total), G / 2 + part / 2, total / 2))


def sparse_skew_part(G: Any) -> Any:
    """The same for one CSR matrix without duplicate entries."""
    xp = namespace(G)
    largest = finite_peak(G.data, "G")
    part = G.T.tocsr()
    xp.negative(part.data, out=part.data)
    if all(xp.array_equal(getattr(part, name), getattr(G, name)) for name in ("indptr", "indices", "data")):
        return part
    defect = (G - part).tocoo()
    if peak(defect.data) > SKEW_TOLERANCE * EPS[G.dtype] * largest:
        worst = int(abs(defect.data).argmax())
        raise not_skew(G, int(defect.row[worst]), int(defect.col[worst]))
    return G * 0.5 + part * 0.5 if largest > np.finfo(G.dtype).max / 2 else (G + part) * 0.5
