"""Reading the arrays that a user hands to ``verify_cayley`` and ``verify_step``."""

import numpy as np

from refimpl import oracle
from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl.testing.libraries import to_numpy
from refimpl.testing.precision import FLOAT64, PRECISIONS, Precision, dtype_name, precision_of

MOST_ASYMMETRY = 0.02
"""In a 16-bit format, the package's usual tolerance for skewness would let any matrix through."""


def _own_precision(value: object) -> Precision:
    """Lists and integers count as float64."""
    dtype = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    return PRECISIONS.get(dtype_name(dtype), FLOAT64)


def precision_for(outputs: object, dtype: object) -> Precision:
    """The declared precision, or else that of the outputs."""
    return _own_precision(outputs) if dtype is None else precision_of(dtype)


def _real(value: object, name: str) -> Array:
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill them first.")
    array = to_numpy(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be a dense array of real numbers, but has dtype {array.dtype}.")
    return array.astype(float)


def finite(value: object, name: str) -> Array:
    """An input, in float64."""
    array = _real(value, name)
    inputs.finite_peak(array, name)
    return array


def skew_matrices(G: object, precision: Precision) -> Array:
    """The skew parts of G. Its asymmetry may be that of the coarser of its own precision and the declared one."""
    matrices = finite(G, "G")
    inputs.require_square(matrices.shape)
    if matrices.shape[-1] > oracle.MOST_UNKNOWNS:
        raise ValueError(f"The oracle takes at most {oracle.MOST_UNKNOWNS} unknowns, not {matrices.shape[-1]}.")
    eps = max(precision.eps, _own_precision(G).eps)
    tolerance = min(inputs.SKEW_TOLERANCE * eps, MOST_ASYMMETRY)
    transposed = matrices.swapaxes(-1, -2)
    excess = abs(matrices + transposed) - tolerance * abs(matrices).max(axis=(-2, -1), keepdims=True)
    if (excess > 0).any():
        *batch, i, j = map(int, np.unravel_index(excess.argmax(), excess.shape))
        raise ValueError(
            f"G is not skew-symmetric in {precision.name}: G{[*batch, i, j]} = {matrices[*batch, i, j]:.15g} and "
            f"G{[*batch, j, i]} = {matrices[*batch, j, i]:.15g}. If it was made in a coarser format, pass that as "
            "dtype. If your code takes the skew part of it, pass that skew part."
        )
    return (matrices - transposed) / 2


def output_array(value: object, name: str, shape: tuple[int, ...]) -> Array:
    """Outputs that are not finite are wrong answers, not bad input."""
    array = _real(value, name)
    if array.shape[-len(shape) :] != shape or not array.size:
        raise ValueError(f"{name} has shape {array.shape}, but G calls for one or more arrays of shape {shape}.")
    return array


def spread(array: Array, name: str, batch: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    """One input for each output."""
    message = f"{name} has shape {array.shape}, which does not fit the outputs. They call for shape {batch + shape}."
    if shape and array.shape[-len(shape) :] != shape:
        raise ValueError(message)
    try:
        return np.broadcast_to(array, batch + shape)
    except ValueError:
        raise ValueError(message) from None
