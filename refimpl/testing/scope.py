"""The options of a check: what the candidate's author declares about it."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal, TypedDict

import numpy as np

from refimpl._core import inputs
from refimpl.testing.precision import Precision, precision_of

LibraryName = Literal["numpy", "torch", "jax"]

MOST_UNKNOWNS = 512
"""The size of the largest case. The oracle's work on a whole matrix grows with the cube of this."""

LOOSEST_RTOL = 5e-3
"""At this tolerance a right answer may be off by 5% or more, which is about as far as a wrong formula is."""

ALL_STEPS = (0.0, math.inf)
ALL_SIZES = (1, math.inf)


class Options(TypedDict, total=False):
    """The keywords of every ``check_`` function. ``help`` on any of them describes these, as docs/checking.md does."""

    dtype: object
    rtol: float | None
    atol: float | None
    eta_range: tuple[float, float]
    sizes: int | tuple[int, float]
    array: LibraryName
    batched: bool
    seed: int


@dataclass(frozen=True)
class Scope:
    """Options that have been checked. A tolerance that was not declared is 0."""

    precision: Precision
    rtol: float = 0.0
    atol: float = 0.0
    eta_range: tuple[float, float] = ALL_STEPS
    sizes: tuple[int, float] = ALL_SIZES
    array: LibraryName = "numpy"
    batched: bool = False
    seed: int = 0

    @classmethod
    def declare(
        cls,
        *,
        dtype: object = "float64",
        rtol: float | None = None,
        atol: float | None = None,
        eta_range: tuple[float, float] = ALL_STEPS,
        sizes: int | tuple[int, float] = ALL_SIZES,
        array: LibraryName = "numpy",
        batched: bool = False,
        seed: int = 0,
    ) -> "Scope":
        """
        dtype : dtype or str, default "float64"
            The candidate's precision: float64, float32, float16 or bfloat16, in any library's spelling.
        rtol, atol : float, optional
            The relative and the absolute tolerance at which an iterative solver stops.
        eta_range : (low, high), optional
            The step sizes that the candidate supports, measured as η‖G‖₂. Every case lies within them.
        sizes : int or (least, most), optional
            The numbers of unknowns that it supports. Cases of these sizes are made, up to 512.
        array : {"numpy", "torch", "jax"}, default "numpy"
            The library whose arrays it gets.
        batched : bool, default False
            Whether every array gets one or two leading batch axes. A batch shares its step size.
        seed : int, default 0
            Selects the cases. A seed gives the same inputs, bit for bit, on every machine.
        """
        if not isinstance(batched, bool | np.bool_):
            raise TypeError(f"batched must be True or False, not {batched!r}.")
        scope = cls(
            precision=precision_of(dtype),
            rtol=_tolerance(rtol, "rtol"),
            atol=_tolerance(atol, "atol"),
            eta_range=_interval(eta_range, "eta_range"),
            sizes=_sizes(sizes),
            array=array,
            batched=bool(batched),
            seed=inputs.count(seed, "seed", 0),
        )
        if scope.rtol > LOOSEST_RTOL:
            raise ValueError(
                f"With rtol = {rtol:g}, a wrong formula would pass. The most that can be declared is {LOOSEST_RTOL}."
            )
        return scope

    def admits_stiffness(self, stiffness: float) -> bool:
        low, high = self.eta_range
        return low <= stiffness <= high

    def admits_size(self, n: int) -> bool:
        least, most = self.sizes
        return least <= n <= most

    def keywords(self) -> dict[str, object]:
        """The options that make this scope again. Those at their defaults are left out, except for the seed."""
        default = vars(Scope(self.precision))
        changed = {name: value for name, value in vars(self).items() if value != default[name]}
        return {"dtype": self.precision.name, "seed": self.seed} | changed


def _tolerance(value: float | None, name: str) -> float:
    if value is None:
        return 0.0
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}.")
    return float(value)


def _interval(pair: tuple[float, float], name: str) -> tuple[float, float]:
    if np.shape(pair) != (2,) or not all(isinstance(end, Real) for end in pair):
        raise TypeError(f"{name} must be a pair of numbers, the least and the most, not {pair!r}.")
    low, high = pair
    if not (0 <= low <= high and high > 0 and low < math.inf):
        raise ValueError(f"{name} must run from a number that is not negative up to a positive one, not {pair!r}.")
    return float(low), float(high)


def _sizes(sizes: int | tuple[int, float]) -> tuple[int, float]:
    if not isinstance(sizes, tuple | list | np.ndarray):
        n = inputs.count(sizes, "sizes")
        sizes = (n, n)
    least, most = _interval(sizes, "sizes")
    if least > MOST_UNKNOWNS:
        raise ValueError(
            f"sizes starts at {least:g}, but cases have at most {MOST_UNKNOWNS} unknowns. "
            "For larger ones, give your own inputs and outputs to verify_cayley or verify_step."
        )
    if most < math.inf:
        most = math.floor(most)
    return max(math.ceil(least), 1), most
