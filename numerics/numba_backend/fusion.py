"""An entrywise formula as one vectorised loop. numba's own array expressions do not vectorise a square root."""

from collections.abc import Callable
from functools import cache

import numba
import numpy as np
from numba.extending import overload

from refimpl._core.arrays import Array

SMALLEST_FUSED = 512
"""On fewer entries NumPy's separate passes cost little, and are not worth a compilation."""

_compile = numba.njit(nogil=True, error_model="numpy")


def _entries(values: tuple[Array, ...], i: int) -> tuple[float, ...]:
    """Entry i of each array, and each scalar as it is."""
    raise NotImplementedError("Only kernels can call this.")


@overload(_entries, strict=False)
def _entries_in_kernels(values: numba.types.BaseTuple, i: numba.types.Integer) -> Callable[..., tuple[float, ...]]:
    """numba calls this with the types of the arguments, and compiles the function that it returns.

    A compiled loop cannot run over a tuple of mixed types, so each call handles the first value and recurses.
    """
    if not len(values):
        return lambda values, i: ()
    if isinstance(values[0], numba.types.Array):
        return lambda values, i: (values[0][i],) + _entries(values[1:], i)  # noqa: RUF005
    return lambda values, i: (values[0],) + _entries(values[1:], i)  # noqa: RUF005


@cache
def fused(formula: Callable[..., Array]) -> Callable[..., Array]:
    """``formula`` in one pass over memory, wherever that is faster. The result is shaped like its first argument."""
    if "tanh" in formula.__code__.co_names:  # Only NumPy vectorises that.
        return formula
    formula_of_scalars = _compile(formula)

    @_compile
    def loop(out: Array, values: tuple[Array, ...]) -> None:
        for i in range(len(out)):
            out[i] = formula_of_scalars(*_entries(values, i))

    def apply(*values: Array) -> Array:
        first = values[0]
        if first.size < SMALLEST_FUSED:
            return formula(*values)
        flattened = []
        for value in values:
            if isinstance(value, np.generic):
                flattened.append(value)
            elif value.shape == first.shape:
                flattened.append(value.ravel())
            elif value.size == 1:
                flattened.append(value.flat[0])
            else:
                # The loop takes full arrays and single numbers, and leaves any other broadcasting to NumPy.
                return formula(*values)
        out = np.empty(first.shape, first.dtype)
        loop(out.ravel(), tuple(flattened))
        return out

    return apply
