"""What a step returns, and the parts of its error bound that do not depend on the solver."""

from typing import Any, NamedTuple

from refimpl._core.arrays import EPS, FLOAT64, Array, Lengths

LENGTH_MARGIN = 1.001
"""Covers the rounding of the lengths in a bound that is made of lengths alone."""

MOST_GROWTH = 0.5
"""The most that h times a negative eigenvalue left by rounding may be. It then doubles the error bound."""

_OUTER_ROUNDING = 4 * EPS[FLOAT64]
"""Forming x − hc and then 2m − x rounds each of x and hc by at most this share of its length."""


class Step(NamedTuple):
    """The result of a step, in the shape and precision of the state given."""

    x: Array
    """The next state."""
    midpoint: Array
    error_bound: Any
    """At least ‖x − exact‖₂: a float, or an array with one entry for each state of a stack."""
    operator_calls: int
    """Products with G, or pairs of one with A and one with Aᵀ. A stack counts once."""
    solver: str
    """The solver that gave the answer."""


def step_error(m_error: Lengths, x_norm: Lengths, hc_norm: float, x_next_norm: Lengths, eps: float) -> Lengths:
    """A bound on the error of x⁺ = 2m − x, rounded to the precision ``eps``, from one on the error of m."""
    return 2 * m_error + _OUTER_ROUNDING * (x_norm + hc_norm) + eps * x_next_norm
