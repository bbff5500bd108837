"""The floating-point formats in which a candidate may work, and the rounding error that each may leave."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core.arrays import Array

TF32_BITS = 11
"""The significant bits that a GPU's TF32 matrix products keep of each float32 factor. float16 has as many."""


def round_to_bits(values: ArrayLike, bits: int) -> Array:
    """The nearest numbers with this many significant bits, in float64 or complex128."""
    values = np.asarray(values)
    if np.iscomplexobj(values):
        return round_to_bits(values.real, bits) + 1j * round_to_bits(values.imag, bits)
    mantissa, exponent = np.frexp(values.astype(float))
    return np.ldexp(np.round(np.ldexp(mantissa, bits)), exponent - bits)


def widen(values: ArrayLike) -> Array:
    """The same values in float64, or in complex128 if they are complex."""
    return np.asarray(values, complex if np.iscomplexobj(values) else float)


@dataclass(frozen=True)
class Precision:
    """A format, and what the kit asks of a candidate that works in it."""

    name: str
    bits: int
    """The significant bits of a number."""
    storage: str
    """The NumPy dtype that holds its values. NumPy has no bfloat16."""
    dense_multiple: Callable[[int], float]
    """How many eps a backward-stable method may lose on a well-conditioned game of n unknowns."""
    planes_multiple: float
    """The same on uncoupled planes, where no sum has more than two terms, whatever the size."""
    judged_up_to: float
    """The largest η‖G‖ that counts for the verdict."""
    reported_up_to: float
    """The largest η‖G‖ that is run."""
    scale: float
    """Some cases scale their inputs by this or by its inverse. Squares of them stay in range."""
    drift: float
    """A norm counts as preserved while it changes by no more than this."""
    shortcut_bits: int | None = None
    """The bits of the coarser format that a candidate may use unawares, where the kit can tell the two apart."""

    @property
    def eps(self) -> float:
        """The gap between 1 and the next number."""
        return 2.0 ** (1 - self.bits)

    @property
    def tiny(self) -> float:
        """Below this, numbers lose digits."""
        return float(np.finfo(self.storage).tiny)

    def store(self, values: ArrayLike) -> Array:
        """The nearest values of this format, as a candidate gets them."""
        values = np.asarray(values)
        if np.iscomplexobj(values):
            parts = self.round(values.real) + 1j * self.round(values.imag)
            return parts.astype(np.promote_types(self.storage, np.complex64))
        if self.name == "bfloat16":
            values = round_to_bits(values, self.bits)
        return np.array(values, self.storage)

    def round(self, values: ArrayLike) -> Array:
        """The nearest values of this format, held in double precision."""
        return widen(self.store(values))

    def round_down(self, value: float) -> float:
        """A number of this format that is just below a positive ``value``, or equal to it."""
        nearest = float(self.round(value))
        if nearest <= value:
            return nearest
        gap = self.eps * max(value, self.tiny)
        return float(self.round(value - gap))


# The 32-bit and 64-bit formats are judged while eps·η‖G‖ ≤ 1e-3, so that a right answer keeps some digits.
# The 16-bit formats have few digits to begin with. They are judged up to η‖G‖ = 3, which is the first level
# at which a truncated series diverges.
FLOAT64 = Precision(
    name="float64",
    bits=53,
    storage="float64",
    # A method built on LAPACK's eigensolvers needs this much. Elimination needs far less.
    dense_multiple=lambda n: 100 * n,
    planes_multiple=32,
    judged_up_to=1e-3 * 2.0**52,
    reported_up_to=1e13,
    scale=2.0**40,
    drift=1e-12,
    shortcut_bits=24,
)
FLOAT32 = Precision(
    name="float32",
    bits=24,
    storage="float32",
    # TF32 has 8192 times the eps of float32, so it would pass if the multiple went on growing with n.
    dense_multiple=lambda n: min(100 * n, 400),
    planes_multiple=32,
    judged_up_to=1e-3 * 2.0**23,
    reported_up_to=1e8,
    scale=2.0**12,
    drift=1e-4,
    shortcut_bits=TF32_BITS,
)
FLOAT16 = Precision(
    name="float16",
    bits=11,
    storage="float16",
    dense_multiple=lambda n: 6 + 2 * math.sqrt(n),
    planes_multiple=6,
    judged_up_to=3,
    reported_up_to=1e3,
    scale=4,
    drift=1e-2,
)
BFLOAT16 = Precision(
    name="bfloat16",
    bits=8,
    storage="float32",
    dense_multiple=lambda n: 2 + math.sqrt(n) / 2,
    planes_multiple=2,
    judged_up_to=3,
    reported_up_to=1e3,
    scale=2.0**12,
    drift=4e-2,
)

PRECISIONS = {precision.name: precision for precision in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)}
"""From the finest to the coarsest."""

_REAL_PARTS = {"complex128": "float64", "complex64": "float32"}


def dtype_name(dtype: Any) -> str:
    """The name of a dtype of NumPy, PyTorch or JAX. A name that NumPy does not know is left as it is."""
    try:
        return np.dtype(dtype).name
    except TypeError:
        return str(dtype).rpartition(".")[2]


def precision_of(dtype: object) -> Precision:
    """The format of a dtype, or of its real and imaginary parts."""
    name = dtype_name(dtype)
    name = _REAL_PARTS.get(name, name)
    if name not in PRECISIONS:
        raise ValueError(f"dtype must be one of {', '.join(PRECISIONS)}, not {dtype!r}.")
    return PRECISIONS[name]
