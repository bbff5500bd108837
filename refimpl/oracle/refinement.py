"""Iterative refinement of (I + hG)m = x − hc, with a residual that is kept exactly.

Each round, a plain LU proposes a correction d to the midpoint m. We round d to few bits and cut G into slices of
few bits, so that ordinary BLAS computes their products without error. The LU need not be right: it only sets how
fast the residual shrinks. A late correction is so small that a plain product with it loses nothing that counts.
"""

import itertools
import math

import numpy as np

from refimpl._core.arrays import Array
from refimpl.oracle.exact import ROUNDOFF, Sum, exact_bits, leading_bits
from refimpl.oracle.rounded import (
    exponent_above,
    frobenius_norm,
    largest_magnitudes,
    multiply,
    rough_solver,
    row_norms,
    shifted,
)

UNDERFLOW = 2.0**-600
"""Covers all underflows together. Each loses less than 2⁻¹⁰⁷⁴, and is then multiplied by h‖G‖ < 2³⁰⁰ at most."""

RESIDUAL_GOAL = ROUNDOFF / 2**10
"""Relative to the answer. At a thousandth of a rounding, the residual hardly ever changes how the answer rounds."""

TAIL_GOAL = RESIDUAL_GOAL / 2**4
"""G is sliced until the rounding of products with the rest of it is a small part of the residual's goal."""

PATIENCE = 3
"""Refinement gives up when this many rounds have not halved the residual. One round alone may fail by chance."""


class SlicedMatrix:
    """hG, with G cut into pieces that sum to it exactly: slices of ``bits`` bits each, and then a tail.

    A slice times a vector of ``bits`` bits is exact. The tail times a vector d, and then times h, is off by at most
    ``tail_error``·‖d‖. For the whole of G that is ``plain_error``·‖d‖.
    """

    def __init__(self, G: Array, h: float) -> None:
        self.G = G
        self.h = h
        self.bits = exact_bits(len(G))
        self.slices: list[Array] = []
        self.tail = G
        self.plain_error = self.tail_error = self._product_error(G)
        while self.tail_error > TAIL_GOAL:
            # The entries of G are below 1, and each slice takes the next bits.
            next_slice = leading_bits(self.tail, -self.bits * len(self.slices), self.bits)
            self.slices.append(next_slice)
            self.tail = self.tail - next_slice
            self.tail_error = self._product_error(self.tail)

    def _product_error(self, M: Array) -> float:
        """The error of h·Md for ‖d‖ = 1. A rounded sum of n products is off by less than 2n·ROUNDOFF of their sizes."""
        return self.h * len(M) * frobenius_norm(M) * 2 * ROUNDOFF

    def subtract_product(self, total: Sum, d: Array) -> None:
        """total −= hGd, for rows d of ``bits`` bits."""
        for piece in self.slices:
            total.add_product(-self.h, multiply(piece, d))
        if self.tail_error:
            total.add(-self.h * multiply(self.tail, d))

    def subtract_plain_product(self, total: Sum, d: Array) -> None:
        """total −= hGd, for any rows d."""
        total.add(-self.h * multiply(self.G, d))


def refine(G: Array, h: float, x: Array, residual: Sum, inverse_norm: float) -> tuple[Array, Array]:
    """x⁺ = 2m − x for each row of x, and a bound on its error. The caller decides whether that is small enough.

    G and x are scaled to entries below 1. ``residual`` starts as x − hc, which is the residual of m = 0.
    ``inverse_norm`` bounds ‖(I + hG)⁻¹‖₂.
    """
    solve = rough_solver(shifted(G, h, shift=1))
    hG = SlicedMatrix(G, h)
    x_next = Sum(-x)
    x_norm = row_norms(x)
    unseen_error = np.full(len(x), UNDERFLOW)  # What is in the true residual, and not in the sum that we keep.
    shortfalls = [math.inf] * PATIENCE
    rounded_residual = residual.value()
    scale = x_norm

    for turn in itertools.count():
        d = solve(rounded_residual)
        plain_error = hG.plain_error * row_norms(d)
        if (plain_error <= TAIL_GOAL * scale).all():
            hG.subtract_plain_product(residual, d)
            unseen_error += plain_error
        else:
            d = leading_bits(d, exponent_above(largest_magnitudes(d)), hG.bits)
            hG.subtract_product(residual, d)
            unseen_error += hG.tail_error * row_norms(d)
        x_next.add(2 * d)
        residual.add(-d)
        rounded_residual = residual.value()
        if turn == 0:
            continue  # One correction has too few bits to be the answer.

        residual_norm = row_norms(rounded_residual)
        uncertainty = row_norms(residual.error_bound()) + unseen_error
        rounded_x_next = x_next.value()
        scale = np.maximum(x_norm, row_norms(rounded_x_next))
        # A residual below its own uncertainty is as good as it gets.
        shortfall = float((residual_norm / np.maximum(RESIDUAL_GOAL * scale, uncertainty)).max())
        improving = shortfall < shortfalls[-PATIENCE] / 2  # False for NaN.
        if shortfall <= 1 or not improving:
            break
        shortfalls.append(shortfall)

    midpoint_error = inverse_norm * (residual_norm + uncertainty)
    return rounded_x_next, 2 * midpoint_error + row_norms(x_next.error_bound())
