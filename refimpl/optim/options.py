"""Checks on the optimisers' options. A numeric option is one number, or one for each problem of a stack."""

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, to_host


def _numbers(value: ArrayLike, name: str) -> np.ndarray:
    # NumPy would keep a large Python integer as an object.
    given = float(value) if type(value) is int else value
    return to_host(inputs.real_array(given, name)).astype(FLOAT64)


def step_sizes(eta: ArrayLike) -> np.ndarray:
    """Zero is allowed, since a schedule may start or end there."""
    values = _numbers(eta, "eta")
    valid = (values >= 0) & (values < np.inf)
    if not valid.all():
        raise ValueError(f"eta must be finite and not negative, but is {values[~valid][0]}.")
    return values


def positive(value: ArrayLike, name: str) -> np.ndarray:
    values = _numbers(value, name)
    valid = (values > 0) & (values < np.inf)
    if not valid.all():
        raise ValueError(f"{name} must be positive and finite, not {values[~valid][0]}.")
    return values


def decay(value: ArrayLike, name: str) -> np.ndarray:
    values = _numbers(value, name)
    valid = (values >= 0) & (values < 1)
    if not valid.all():
        raise ValueError(f"{name} must be at least 0 and below 1, not {values[~valid][0]}.")
    return values


def switch(value: bool, name: str) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def require_one_for_each_problem(values: np.ndarray, name: str, x_shape: tuple[int, ...]) -> None:
    if values.ndim and values.shape != x_shape[:-1]:
        raise ValueError(f"{name} has shape {values.shape}, but x holds problems of shape {x_shape[:-1]}.")
