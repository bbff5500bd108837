"""An entrywise formula as one vectorised loop. numba's own array expressions do not vectorise a square root."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import overload

from refimpl._core.arrays import Array

_compile = numba.njit(nogil=True, error_model="numpy")


def _entries(values: tuple[Any, ...], i: int) -> tuple[Any, ...]:
    """Entry i of each array, and each scalar as it is."""
    raise NotImplementedError("Only kernels can call this.")


@overload(_entries, strict=False)
def _(values: Any, i: Any) -> Any:
    if not len(values):
        return lambda values, i: ()
    if isinstance(values[0], numba.types.Array):
        return lambda values, i: (values[0][i],) + _entries(values[1:], i)  # noqa: RUF005
    return lambda values, i: (values[0],) + _entries(values[1:], i)  # noqa: RUF005


@cache
def fused(formula: Callable[..., Array]) -> Callable[..., Array]:
    if "tanh" in formula.__code__.co_names:  # Only NumPy vectorises that.
        return formula
    scalar = _compile(formula)

    @_compile
    def loop(out: np.ndarray, values: tuple[Any, ...]) -> None:
        for i in range(len(out)):
            out[i] = scalar(*_entries(values, i))

    def apply(*values: Any) -> Array:
        first = values[0]
        if first.size < 512 or any(value.size > 1 and value.shape != first.shape for value in values):
            return formula(*values)
        out = np.empty(first.shape, first.dtype)
        loop(out.ravel(), tuple([value.ravel() if value.size > 1 else value.flat[0] for value in values]))
        return out

    return apply
