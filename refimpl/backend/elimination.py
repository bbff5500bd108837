"""Inverting I + hG without pivoting, at the speed of a matrix product.

The symmetric part of I + hG is positive definite. So is that of each leading block, and of each Schur complement,
so none of them is singular. The rounding grows with h‖G‖ faster than a pivoted LU's: see ``limits.py``.

The functions that invert overwrite a stack (k, n, n), which may be a view, with its inverses.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from refimpl._core.arrays import FLOAT32, FLOAT64, Array

_MANY = 32
"""From this many matrices on, LAPACK's cost for each call outweighs n passes of NumPy over all."""

_LARGEST_TOGETHER = 16
"""Above this size, two halves and their products are faster than those passes."""

_LARGEST_FOR_LAPACK = 64
"""Above this size, two halves and their products are faster than LAPACK's inverse."""

_ALIGNMENT = 8
"""The first half has a multiple of so many rows, which suits the vectors of BLAS."""

_INVERSE_ROUTINES = {dtype: lapack.get_lapack_funcs(("getrf", "getri"), dtype=dtype) for dtype in (FLOAT32, FLOAT64)}


def laid_out(stack: Array) -> Array:
    """The same stack, in the order in memory on which NumPy is fastest.

    For many tiny matrices that has the batch as the innermost axis, so that NumPy's loops are long.
    """
    if len(stack) >= _MANY and stack.shape[-1] <= _LARGEST_TOGETHER:
        return _batch_last(stack).transpose(2, 0, 1)
    return np.ascontiguousarray(stack)


def _batch_last(stack: Array) -> Array:
    return np.ascontiguousarray(stack.transpose(1, 2, 0))


def _small_inverter(stack: Array) -> tuple[Callable[[Array], None], int]:
    """What inverts this many small matrices fastest, and the largest size that counts as small for it."""
    if len(stack) >= _MANY:
        return _invert_together, _LARGEST_TOGETHER
    return _invert_each, _LARGEST_FOR_LAPACK


def is_halved(stack: Array) -> bool:
    """Whether these matrices may be inverted by halves. That can lose h³‖G‖³ eps, so the caller checks the result."""
    _, largest_small = _small_inverter(stack)
    return stack.shape[-1] > largest_small


def invert(stack: Array) -> None:
    """With NumPy and SciPy alone."""
    invert_by_halves(stack, *_small_inverter(stack))


def invert_by_halves(stack: Array, invert_small: Callable[[Array], None], largest_small: int) -> None:
    """Halve the matrices until ``invert_small`` can take them. With the Schur complement S = D − CA⁻¹B,

    ⎡A  B⎤⁻¹     ⎡A⁻¹ + XS⁻¹Y   XS⁻¹⎤
    ⎣C  D⎦    =  ⎣S⁻¹Y           S⁻¹⎦,        X = −A⁻¹B,    Y = −CA⁻¹.
    """
    n = stack.shape[-1]
    if n <= largest_small:
        invert_small(stack)
        return
    half = round(n / 2 / _ALIGNMENT) * _ALIGNMENT
    A = stack[:, :half, :half]
    B = stack[:, :half, half:]
    C = stack[:, half:, :half]
    D = stack[:, half:, half:]

    invert_by_halves(A, invert_small, largest_small)
    minus_inverse = -A
    X = minus_inverse @ B
    Y = C @ minus_inverse
    D += C @ X
    invert_by_halves(D, invert_small, largest_small)
    np.matmul(X, D, out=B)
    np.matmul(D, Y, out=C)
    A += np.matmul(B, Y, out=minus_inverse)  # That array is free now, and has A's shape.


def _invert_together(stack: Array) -> None:
    """Gauss-Jordan inversion of all matrices at once."""
    M = _batch_last(stack)
    update = np.empty_like(M)
    for k in range(len(M)):
        # Step k clears column k, which is then free to hold column k of the identity, on its way to the inverse.
        column = M[:, k].copy()
        M[:, k] = 0
        M[k, k] = 1
        M[k] /= column[k]
        column[k] = 0
        M -= np.multiply(column[:, None], M[k], out=update)
    stack[:] = M.transpose(2, 0, 1)


def _invert_each(stack: Array) -> None:
    getrf, getri = _INVERSE_ROUTINES[stack.dtype]
    for index in range(len(stack)):
        # To LAPACK, the memory of a matrix is its transpose. The inverse of that is the transpose of the inverse.
        factors, pivots, _ = getrf(stack[index].T)
        transposed_inverse, _ = getri(factors, pivots, overwrite_lu=True)
        stack[index] = transposed_inverse.T
