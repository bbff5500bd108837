"""The linear system behind a step, and what its residual says about an answer."""

import math
from dataclasses import dataclass

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, Lengths, power_of_two, row_norms
from refimpl._core.scaling import LARGEST_FLOAT
from refimpl.games.matrix import BOUND_MARGIN
from refimpl.games.operator import Operator
from refimpl.solvers.arnoldi import DEFAULT_RESTART

_TYPICAL_ROUNDINGS = 4
"""The computed residual of the best answer that floats can hold is within this many eps of its terms."""

_EPS = EPS[FLOAT64]


def residual_noise(r_norm: Lengths, product_noise: Lengths) -> Lengths:
    """The norm of a residual that is rounding alone, where ``product_noise`` is eps·h‖G‖·‖m‖."""
    return _TYPICAL_ROUNDINGS * (_EPS * r_norm + product_noise)


def midpoint_error(
    residual_norm: Lengths, r_norm: Lengths, m_norm: Lengths, in_product: Lengths, growth: float
) -> Lengths:
    """A bound on the error of m. Since ‖(I + hG)⁻¹‖ ≤ 1, it is the residual plus the worst rounding of that.

    ``in_product`` bounds the rounding of hGm. ``growth`` is h times a negative eigenvalue that rounding has left in
    the symmetric part of G, and makes that 1 a little more.
    """
    in_sums = 2 * _EPS * (r_norm + m_norm)
    return (residual_norm + in_product + in_sums) / (1 - growth) * BOUND_MARGIN


@dataclass(frozen=True)
class Task:
    """What a solver is told once, before it sees any state."""

    operator: Operator
    h: float
    """The half step that goes with the scaled G. It is infinite for ``solve``."""
    dtype: np.dtype
    """The precision of the result."""
    rtol: float
    max_calls: int | None = None
    restart: int = DEFAULT_RESTART
    eta: float = math.inf
    """The step size, in the caller's units."""
    c: Array | None = None
    """The constant term, in the caller's units. None stands for zero."""
    c_norm: float = 0.0
    states: float = 1
    """How many states will be stepped. It is infinite for a ``Stepper``."""
    strict: bool = True
    """Whether to fail rather than settle for what rounding allows, as is right if a better solver is at hand."""

    @property
    def stiffness(self) -> float:
        """h‖G‖ from above. The condition of I + hG is at most about this."""
        G_norm = self.operator.bounds.norm
        return self.h * G_norm if G_norm else 0.0  # h may be infinite.


class Equation:
    """(I + hG) m = r for each row of r. An error counts relative to the larger of ‖m‖ and ``scale``."""

    def __init__(self, operator: Operator, h: float, r: Array, scale: Array, transposed: bool = False) -> None:
        self.operator = operator
        self._times_G = operator.apply_transposed if transposed else operator.apply
        self.h = h
        self.r = r
        self.r_norm = row_norms(r)
        self.scale = scale

    def residual(self, m: Array) -> Array:
        """ρ = r − (I + hG) m."""
        residual = self._times_G(m, -self.h)
        residual -= m
        residual += self.r
        return residual

    def noise(self, m_norm: Array) -> Array:
        """The norm of a residual that is rounding alone. No solver can be asked for less."""
        operator = self.operator
        return residual_noise(self.r_norm, operator.product_eps * self.h * operator.bounds.norm * m_norm)

    def error(self, m_norm: Array, residual_norm: Array) -> Array:
        """A bound on the error of m."""
        in_product = self.h * self.operator.bounds.rounding * m_norm
        return midpoint_error(residual_norm, self.r_norm, m_norm, in_product, self.h * self.operator.deficit)


class StepEquation(Equation):
    """The equation of a step from the rows x, where r = x − hc. Each row is divided by its own unit.

    Attributes
    ----------
    x, x_norm, hc_norm : x, ‖x‖ and h‖c‖, in the caller's units.
    units : the unit of each row, on the host.
    unit : the same, in a form that broadcasts against the rows.
    """

    def __init__(self, task: Task, x: Array) -> None:
        xp = task.operator.xp
        self.x = x
        self.x_norm = row_norms(x)
        self.hc_norm = task.eta / 2 * task.c_norm
        self.units = power_of_two(np.minimum(np.maximum(self.x_norm, self.hc_norm), LARGEST_FLOAT))
        self.unit = float(self.units[0]) if len(x) == 1 else xp.asarray(self.units)[:, None]
        self._xp = xp

        r = self.scaled_x()
        if task.c is not None:
            # hc/unit, with the exponents combined first, since hc itself may overflow.
            h_mantissa, h_exponent = math.frexp(task.eta / 2)
            unit_exponents = np.frexp(self.units)[1] - 1
            r -= h_mantissa * xp.ldexp(task.c, xp.asarray(h_exponent - unit_exponents)[:, None])
        super().__init__(task.operator, task.h, r, self.x_norm / self.units)

    def scaled_x(self) -> Array:
        """x/unit in float64, as a new array."""
        return self._xp.ascontiguousarray(self._xp.divide(self.x, self.unit, dtype=FLOAT64))
