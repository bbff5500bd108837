"""The floating-point formats in which a candidate may work, and what each is allowed."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Precision:
    name: str
    eps: float
    judged_up_to: float
    """The largest η‖G‖ that counts for the verdict."""
    reported_up_to: float
    scale: float
    """The corpus scales its inputs by this and by its inverse. Squares of them stay in range."""
    drift: float
    """A norm counts as preserved while it changes by no more than this."""

    @property
    def tiny(self) -> float:
        """Below this, numbers lose digits."""
        return float(np.finfo(self.round(0).dtype).tiny)

    def round(self, values: Any) -> np.ndarray:
        """The nearest values of this format. Those of bfloat16 are held in float32."""
        if self.name != "bfloat16":
            return np.array(values, self.name)
        mantissa, exponent = np.frexp(values)
        return np.array(np.ldexp(np.round(mantissa * 256) / 256, exponent), np.float32)

    def allowed(self, n: int, stiffness: float) -> float:
        """The relative error of a backward-stable method: a modest multiple of eps times the condition.

        LAPACK's own eigensolvers need 100·n. A 16-bit format has no such room: every mistake would pass.
        """
        multiple = {"bfloat16": 2 + math.sqrt(n) / 2, "float16": 6 + 2 * math.sqrt(n)}.get(self.name)
        return (multiple or 100 * n) * self.eps * (1 + stiffness / 2)


PRECISIONS = {
    precision.name: precision
    for precision in (
        Precision("float64", 2.0**-52, 1e-3 * 2.0**52, 1e13, 2.0**40, 1e-12),
        Precision("float32", 2.0**-23, 1e-3 * 2.0**23, 1e8, 2.0**12, 1e-4),
        Precision("float16", 2.0**-10, 1, 1e3, 4, 1e-2),
        Precision("bfloat16", 2.0**-7, 1, 1e3, 2.0**12, 4e-2),
    )
}


def precision_of(dtype: Any) -> Precision:
    """From a name, or a dtype of NumPy, PyTorch or JAX."""
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype).rpartition(".")[2]
    if name not in PRECISIONS:
        raise ValueError(f"dtype must be one of {', '.join(PRECISIONS)}, not {dtype!r}.")
    return PRECISIONS[name]
