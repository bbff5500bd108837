"""Estimating the 2-norm of a matrix from a few products."""

import math
from collections.abc import Callable

import numpy as np

from refimpl._core.arrays import Array, norm

_ROUNDS = 6
"""Each is a product with M and one with Mᵀ. Six leave the estimate a few percent short, as a rule."""

_EXHAUSTED = 1e-5
"""A new vector this much shorter than the longest may be float32 rounding alone: the space is complete."""


def estimate_norm(forward: Callable[[Array], Array], backward: Callable[[Array], Array], start: Array) -> float:
    """‖M‖₂ from below, where ``forward`` multiplies by M and ``backward`` by Mᵀ.

    Golub-Kahan bidiagonalisation builds orthonormal bases in which M is bidiagonal. The entries of that
    matrix are the lengths of the new vectors, and its norm approaches M's.
    """
    current = start / norm(start)
    previous: Array | float = 0.0
    lengths = [0.0]
    for product in (forward, backward) * _ROUNDS:
        new = product(current)
        new -= lengths[-1] * previous
        length = norm(new)
        if not math.isfinite(length):
            raise ValueError("The operator's output is not finite: it contains NaN or inf.")
        lengths.append(length)
        if length <= _EXHAUSTED * max(lengths):
            break
        new /= length
        previous = current
        current = new
    # The symmetric matrix with these entries beside its diagonal has the singular values as eigenvalues.
    return float(np.linalg.eigvalsh(np.diag(lengths[1:], -1))[-1])
