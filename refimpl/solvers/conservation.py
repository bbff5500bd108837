"""Keeping the distance to the equilibrium when the midpoint is not exact.

The exact step keeps ‖x − x*‖ for every equilibrium x*. An error in m changes that distance, and an iterative
solver errs the same way in every step, so the changes would add up to a drift. The repairs here move m by
no more than its residual.
"""

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, Lengths, on_device, row_dots
from refimpl.solvers.equation import Equation

_NORM_ROUNDINGS = 8
"""Rounding the entries of an exact m, and then its inner products, changes m·(m − r) by at most this many eps."""


def reflected(equation: Equation, x: Array, m: Array, residual: Array) -> Array:
    """The point m′ for which 2m′ − x is the mirror image of x in the plane through m that is normal to F(m).

    Since G is skew, F(m)·(m − x*) = 0 for any m at all. So the plane holds every equilibrium, and the mirror
    image is as far from each of them as x is. For an exact midpoint, m′ = m.

    The residual gives the field for free: hF(m) = x − m − ρ. Then m′ is m plus the part of ρ normal to F(m).
    That is a projection P of ρ, and the error of m′ is (P − K)ρ with K = (I + hG)⁻¹. Both 2P − I and 2K − I
    are orthogonal, so the error is at most ‖ρ‖, as that of m is.

    It overwrites x.
    """
    hF = x
    hF -= m
    hF -= residual
    along = _ratio(_quick_dots(hF, residual), _quick_dots(hF, hF))
    centre = hF
    centre *= equation.operator.backend.column(-along, FLOAT64)
    centre += residual
    centre += m
    return centre


def mend_residual(equation: Equation, m: Array, m_norm: Array, residual: Array) -> Array:
    """Take the rounding of hGm along m out of the residual, in place, and return how long it was.

    The true residual has m·ρ = m·(r − m), since m·Gm = 0. Without this, the plane of ``reflected`` would miss
    the equilibrium by eps·h‖G‖·‖m‖.
    """
    if equation.h * equation.operator.bounds.norm <= _NORM_ROUNDINGS:
        return np.zeros(len(m))
    excess = _ratio(row_dots(m, equation.r - m) - _quick_dots(m, residual), m_norm**2)
    residual += equation.operator.backend.column(excess, FLOAT64) * m
    return abs(excess) * m_norm


def _quick_dots(first: Array, second: Array) -> Array:
    """Inner products whose last digits do not matter. BLAS would wake threads that then slow the next products."""
    return row_dots(first, second) if on_device(first) else np.einsum("ij,ij->i", first, second)


def _ratio(numerator: Array, denominator: Array) -> Array:
    """Zero for a row of zeros."""
    return np.where(denominator > 0, numerator / denominator, 0.0)


def allowed_defect(scale: Lengths, m_norm: Lengths, r_norm: Lengths, eps: float) -> Lengths:
    """How far rounding can take m·(m − r) from zero, for a state of the length ``scale``."""
    return _NORM_ROUNDINGS * eps * (scale * scale + m_norm * r_norm)


def keeps_norm(equation: Equation, m: Array, m_norm: Array, residual_norm: Array, eps: float) -> Array:
    """For each row, whether m·(m − r) = 0 to rounding.

    The exact m has that, since m·Gm = 0. With c = 0 it says that ‖2m − x‖ = ‖x‖. A monotone game has
    m·Gm ≥ 0, and only must not gain in length.
    """
    scale = np.maximum(equation.scale, m_norm)
    small_residual = residual_norm <= _NORM_ROUNDINGS * eps * scale
    if small_residual.all():
        return small_residual  # m·(m − r) = −m·ρ, so there is no need to look.
    operator = equation.operator
    allowed = allowed_defect(scale, m_norm, equation.r_norm, eps)
    defect = row_dots(m, m - equation.r)
    if operator.is_skew:
        return abs(defect) <= allowed
    return defect <= allowed + equation.h * operator.deficit * m_norm**2


def rescaled(equation: Equation, m: Array, m_norm: Array, residual_norm: Array, c_is_zero: bool) -> tuple[Array, Array]:
    """The multiple of m that has m·(m − r) = 0, and how far it is from m.

    This takes out what the rounding of a stiff product, eps·h‖G‖, has done to the length of the next state.
    With c ≠ 0, r can be far longer than x, and a defect that is the rounding of r is better left alone.
    """
    eps = EPS[FLOAT64] / _NORM_ROUNDINGS if c_is_zero else EPS[FLOAT64]
    kept = keeps_norm(equation, m, m_norm, residual_norm, eps)
    if kept.all():
        return m, np.zeros(len(m))
    stretch = np.where(kept, 0.0, _ratio(row_dots(m, equation.r - m), row_dots(m, m)))
    return m + equation.operator.backend.column(stretch, FLOAT64) * m, abs(stretch) * m_norm
