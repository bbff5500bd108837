"""A certified step for any dense monotone G: scale by powers of two, refine, and round the answer and its bound."""

import math

import numpy as np
from numpy.typing import DTypeLike

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array
from refimpl._core.errors import ConvergenceError
from refimpl.oracle.exact import Sum
from refimpl.oracle.refinement import UNDERFLOW, refine
from refimpl.oracle.rounded import (
    exponent_above,
    frobenius_norm,
    has_cholesky_factor,
    largest_magnitudes,
    row_norms,
    shifted,
)

BOUND_MARGIN = 1 + 1e-6
"""Covers the rounding of the bound itself. Its longest sum, a norm of 8192² terms, is off by less than 1e-8."""

CERTIFIED_ERROR = 3 * EPS[FLOAT64]
"""The largest relative bound that is accepted. It leaves room below the promised 4 eps for the last rounding."""

LARGEST_STIFFNESS_EXPONENT = 280
"""With h·max|G| below 2²⁸⁰, and n below 2²⁰, h‖G‖ is below the 2³⁰⁰ that ``UNDERFLOW`` assumes."""

EXPONENT_OF_ZERO = -5000
"""Below the exponent of any product of two floats, so that a state of zeros never sets the scale."""


def certify(G: Array, c: Array | None, rows: Array, eta: float, dtype: DTypeLike) -> tuple[Array, Array]:
    """The midpoint step of the field F(x) = Gx + c from each row, with a proved bound on its error.

    G need not be skew. It is enough that it is *monotone*, G + Gᵀ ⪰ 0, since then ‖(I + hG)⁻¹‖₂ ≤ 1 still.

    Parameters
    ----------
    G : ndarray of shape (n, n)
        A monotone matrix, taken exactly as it is. Rounding may have left G + Gᵀ a negative eigenvalue, which does
        no harm while it is above −2/η.
    c : ndarray of shape (n,), or None for zero
    rows : ndarray of shape (k, n)
        The states x.
    eta : float
        The step size η > 0.
    dtype : dtype
        What to round the result to.

    Returns
    -------
    x_next : ndarray of shape (k, n)
        Within 4 eps of ``dtype``, relative to the larger of ‖x‖ and ‖x⁺‖.
    error_bound : ndarray of shape (k,)
        At least the 2-norm of the error of each row.

    Raises
    ------
    ValueError
        If an input is not finite, or G is too far from monotone.
    ConvergenceError
        If x⁺ overflows, or the answer cannot be certified. It always can for η‖G‖₂ ≤ 1e13.

    Examples
    --------
    For the decay F(x) = x, a step of η = 1 multiplies by (1 − ½)/(1 + ½).

    >>> x_next, error_bound = certify(np.eye(1), None, np.array([[3.0]]), 1.0, np.float64)
    >>> x_next
    array([[1.]])
    """
    if not len(rows):
        return rows.astype(dtype), np.empty(0)
    inputs.finite_peak(rows, "x")
    largest_G = inputs.finite_peak(G, "G")
    largest_c = 0.0 if c is None else inputs.finite_peak(c, "c")

    # h = η/2 is kept as a mantissa and an exponent, since h and hc may be outside the range of a float.
    h_mantissa, eta_exponent = math.frexp(inputs.step_size(eta))
    h_exponent = eta_exponent - 1
    # Move the scale of G into h, which leaves hG as it is. If G is zero, any h will do.
    G_exponent = math.frexp(largest_G)[1] if largest_G else -h_exponent
    if h_exponent + G_exponent > LARGEST_STIFFNESS_EXPONENT:
        raise _past_limit()
    h = math.ldexp(h_mantissa, h_exponent + G_exponent)

    # Underflow is covered by the bound. Anything worse ends as inf or NaN, and fails a check below.
    with np.errstate(all="ignore"):
        G = np.ldexp(G, -G_exponent, dtype=FLOAT64, order="C")
        # Each row gets its own scale, which brings the larger of x and hc to about 1.
        largest_x = largest_magnitudes(rows)
        exponents = np.where(largest_x > 0, exponent_above(largest_x), EXPONENT_OF_ZERO)
        if largest_c:
            exponents = np.maximum(exponents, math.frexp(largest_c)[1] + h_exponent)
        x = np.ldexp(rows, -exponents, dtype=FLOAT64, order="C")
        right_hand_side = Sum(x)
        if c is not None and largest_c:
            right_hand_side.add_product(-h_mantissa, np.ldexp(c, h_exponent - exponents, dtype=FLOAT64))

        x_next, bound = refine(G, h, x, right_hand_side, _inverse_norm(G, h))

        scale = np.maximum(row_norms(x), row_norms(x_next))
        # The bound holds UNDERFLOW at most four times, which matters only when the answer is zero.
        if not (bound <= CERTIFIED_ERROR * scale + 4 * UNDERFLOW).all():
            raise _past_limit()
        return _unscaled(x_next, bound, exponents, np.dtype(dtype))


def _inverse_norm(G: Array, h: float) -> float:
    """A bound on ‖(I + hG)⁻¹‖₂, which is at most 1/λ if vᵀ(I + hG)v ≥ λ‖v‖² for all v."""
    twice_symmetric_part = G + G.T
    if not twice_symmetric_part.any():
        return 1.0
    # λ = 1 holds for a monotone G. Settling for λ = 1/2 also covers one that rounding has made slightly indefinite.
    if has_cholesky_factor(shifted(twice_symmetric_part, h / 2, shift=1 / 2)):
        return 2.0
    rounding_of_the_test = len(G) * EPS[FLOAT64] * h * frobenius_norm(twice_symmetric_part)
    if rounding_of_the_test > 1 / 2:
        raise _past_limit()
    raise ValueError(
        "G is not monotone: G + Gᵀ has a negative eigenvalue, so a residual does not bound the error of this step. "
        "For the system dx/dt = Ax, pass G = −A."
    )


def _unscaled(x_next: Array, bound: Array, exponents: Array, dtype: np.dtype) -> tuple[Array, Array]:
    """The answer in the caller's units and precision, and the bound with that last rounding added."""
    result = np.ldexp(x_next, exponents).astype(dtype)
    if not np.isfinite(result).all():
        raise ConvergenceError(f"The result overflows {dtype}. Scale x and c down, or take a smaller step.")
    rounding = row_norms(np.ldexp(result, -exponents, dtype=FLOAT64) - x_next)
    bound = np.ldexp((bound + rounding) * BOUND_MARGIN, exponents[:, 0])
    # A bound that has become subnormal may have been rounded down.
    return result, np.nextafter(bound, np.inf)


def _past_limit() -> ConvergenceError:
    return ConvergenceError(
        "The oracle cannot certify this step, because η‖G‖ is past its limit of 1e13. Use a smaller eta, "
        "or step(...), which stays orthogonal at every step size."
    )
