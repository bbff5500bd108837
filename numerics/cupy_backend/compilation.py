"""CUDA kernels from this folder's sources, and from entrywise formulas."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np


@cache
def kernel(file: str, name: str, dtype: np.dtype, **constants: int) -> Any:
    lines = [f"typedef {'float' if dtype == np.float32 else 'double'} T;"]
    lines += [f"constexpr int {key} = {value};" for key, value in constants.items()]
    lines.append(Path(__file__).with_name(file).read_text())
    return cupy.RawKernel("\n".join(lines), name)


class _Expression(np.lib.mixins.NDArrayOperatorsMixin):
    """C code that grows as NumPy's operators and ufuncs are applied to it."""

    _OPERATORS = (("add", "+"), ("subtract", "-"), ("multiply", "*"), ("divide", "/"), ("greater", ">"))

    def __init__(self, code: str) -> None:
        self.code = code

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **_: Any) -> "_Expression":
        codes, name = [operand.code for operand in operands], ufunc.__name__
        if symbol := dict(self._OPERATORS).get(name):
            return _Expression(f"T({f' {symbol} '.join(codes)})")
        return _Expression(f"{'fmax' if name == 'maximum' else name}({', '.join(codes)})")


@cache
def _entrywise(formula: Callable[..., Any], *dtypes: np.dtype) -> Any:
    code = formula(*(_Expression(f"T(x{i})") for i in range(len(dtypes)))).code
    parameters = ", ".join(f"{dtype.name if i else 'T'} x{i}" for i, dtype in enumerate(dtypes))
    return cupy.ElementwiseKernel(parameters, "T result", f"result = {code}", f"fused_{formula.__name__}")


def fused(formula: Callable[..., Any]) -> Callable[..., Any]:
    """The result has the type of the first argument."""
    return lambda *values: _entrywise(formula, *[value.dtype for value in values])(*values)
