"""CUDA kernels from this folder's sources, and from entrywise formulas. CuPy compiles each at its first launch."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import cupy
import numpy as np

from refimpl._core.arrays import Array

WARP_SIZE = 32
"""The threads of a GPU run in groups of this many, called warps."""

NULL = 0
"""What a launch passes for a pointer that the kernel is not to use."""

_C_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "greater": ">"}
_C_FUNCTIONS = {"maximum": "fmax"}
"""The ufuncs whose name in C is not their name in NumPy."""


def divide_rounding_up(count: int, group: int) -> int:
    return (count + group - 1) // group


@cache
def kernel(file: str, name: str, dtype: np.dtype, **constants: int) -> cupy.RawKernel:
    """The kernel ``name`` of a source file, with the type T and the constants defined in front of it.

    Launch it as ``kernel((blocks,), (threads,), arguments)``. A Python int arrives as ``long long``, a float as
    ``double``, and an array as a pointer. The sources stay ASCII, as CuPy may write them out in the locale's encoding.
    """
    c_type = "float" if dtype == np.float32 else "double"
    lines = [f"typedef {c_type} T;"]
    lines += [f"constexpr int {constant} = {value};" for constant, value in constants.items()]
    lines.append(Path(__file__).with_name(file).read_text("ascii"))
    return cupy.RawKernel("\n".join(lines), name)


class _Expression(np.lib.mixins.NDArrayOperatorsMixin):
    """C code that grows as NumPy's operators and ufuncs are applied to it. Running a formula on these translates it."""

    def __init__(self, code: str) -> None:
        self.code = code

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: "_Expression", **_: object) -> "_Expression":
        codes = [operand.code for operand in operands]
        name = ufunc.__name__
        if name in _C_OPERATORS:
            # The cast also brackets the expression, and makes a comparison a number.
            operation = f" {_C_OPERATORS[name]} ".join(codes)
            return _Expression(f"T({operation})")
        function = _C_FUNCTIONS.get(name, name)
        return _Expression(f"{function}({', '.join(codes)})")


@cache
def _entrywise(formula: Callable[..., _Expression], *dtypes: np.dtype) -> cupy.ElementwiseKernel:
    """The kernel of a formula for arguments of these dtypes. It computes in T, the type of the first."""
    type_names = ["T", *(dtype.name for dtype in dtypes[1:])]
    parameters = ", ".join(f"{type_name} x{i}" for i, type_name in enumerate(type_names))
    result = formula(*(_Expression(f"T(x{i})") for i in range(len(dtypes))))
    return cupy.ElementwiseKernel(parameters, "T result", f"result = {result.code}", f"fused_{formula.__name__}")


def fused(formula: Callable[..., Array]) -> Callable[..., Array]:
    """``formula`` as one kernel. The result has the dtype of the first argument."""

    def apply(*values: Array) -> Array:
        compiled = _entrywise(formula, *[value.dtype for value in values])
        return compiled(*values)

    return apply
