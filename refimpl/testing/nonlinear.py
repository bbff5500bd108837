r"""Small nonlinear games with certified steps: :math:`F(x) = Gx + c + B^T (Bx)^3`, cubed entry by entry.

The cubic term is the gradient of a convex function. So F is monotone, the midpoint is unique, and its error
is at most the norm of its residual, as in the linear case. That residual is computed in rational numbers.
"""

from fractions import Fraction

import numpy as np

from refimpl._core.arrays import Array, norm
from refimpl._core.errors import ConvergenceError

MOST_ITERATIONS = 200
"""Far from the midpoint, Newton's method on a cubic gains only a factor of 3/2 in each iteration."""

RESIDUAL = 1e-20
"""The relative residual at which the midpoint counts as exact. It is far below the rounding of float64."""


def field(G: Array, c: Array, B: Array, x: Array) -> Array:
    """F(x) = Gx + c + Bᵀ(Bx)³."""
    return G @ x + c + B.T @ (B @ x) ** 3


def jacobian(G: Array, B: Array, x: Array) -> Array:
    """J(x) = G + 3Bᵀ diag(Bx)² B."""
    return G + 3 * B.T * (B @ x) ** 2 @ B


def _rational(values: Array) -> Array:
    """A vector of floats as exact fractions."""
    return np.array([Fraction(value) for value in values.tolist()], object)


def _over_one_denominator(ratios: list[tuple[int, int]]) -> tuple[Array, int]:
    """The denominators of floats, and of their sums and products, are powers of two. So the largest is common."""
    common = max(denominator for _, denominator in ratios)
    numerators = [numerator * (common // denominator) for numerator, denominator in ratios]
    return np.array(numerators, object), common


class _ExactMatrix:
    """A matrix of floats that multiplies fractions exactly. It sums integers, which is much quicker."""

    def __init__(self, matrix: Array) -> None:
        ratios = [value.as_integer_ratio() for value in matrix.ravel().tolist()]
        numerators, self._denominator = _over_one_denominator(ratios)
        self._numerators = numerators.reshape(matrix.shape)

    def __matmul__(self, vector: Array) -> Array:
        numerators, denominator = _over_one_denominator([value.as_integer_ratio() for value in vector])
        sums = self._numerators @ numerators
        return np.array([Fraction(total, self._denominator * denominator) for total in sums], object)


def certified_step(G: Array, c: Array, B: Array, x: Array, eta: float, *, linearized: bool) -> tuple[Array, float]:
    """The step from x, and a bound on its error. If ``linearized``, F is replaced by its tangent at x."""
    exact_G = _ExactMatrix(G)
    exact_B = _ExactMatrix(B)
    exact_Bt = _ExactMatrix(B.T)
    exact_c = _rational(c)
    exact_x = _rational(x)
    h = Fraction(eta) / 2
    Bx = exact_B @ exact_x

    m = exact_x
    for _ in range(MOST_ITERATIONS):
        Bm = exact_B @ m
        cubes = Bx**3 + 3 * Bx**2 * (Bm - Bx) if linearized else Bm**3
        F = exact_G @ m + exact_c + exact_Bt @ cubes
        residual = (m - exact_x + h * F).astype(float)
        rounded_m = m.astype(float)
        if norm(residual) <= RESIDUAL * max(norm(x), norm(rounded_m)):
            x_next = (2 * m - exact_x).astype(float)
            # x⁺ = 2m − x doubles the error of m, and is then rounded. The extra 0.01 covers the bound's own rounding.
            return x_next, 2.01 * norm(residual) + 2.0**-53 * norm(x_next)
        J = jacobian(G, B, x if linearized else rounded_m)
        m = m - _rational(np.linalg.solve(np.eye(len(x)) + eta / 2 * J, residual))
    raise ConvergenceError("Newton's method did not find the midpoint of a nonlinear case.")
