"""Plain floating-point linear algebra in float64, for the oracle alone.

The backends have faster versions of these. The oracle must not use them, since it is their judge. Products and
factorisations all go through SciPy, whose BLAS threads would otherwise compete with NumPy's.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from refimpl._core.arrays import Array

SAFE_NORM = 2.0**450
"""A norm between this and its reciprocal has lost nothing that counts to overflow or underflow in the squares."""


def largest_magnitudes(rows: Array) -> Array:
    """max|row| for each row, as a column."""
    return abs(rows).max(axis=1, keepdims=True)


def exponent_above(magnitudes: Array) -> Array:
    """For each positive number, the e with 2^(e − 1) ≤ number < 2^e. For zero it is 0."""
    return np.frexp(magnitudes)[1]


def row_norms(rows: Array) -> Array:
    """The 2-norm of each row, at any scale."""
    if len(rows) == 1:
        # Most calls have one row, and this takes a third of the time. BLAS scales it by itself.
        return np.array([blas.dnrm2(rows[0])])
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    if norms.min() > 1 / SAFE_NORM and norms.max() < SAFE_NORM:
        return norms
    exponents = exponent_above(largest_magnitudes(rows))
    scaled = np.ldexp(rows, -exponents)
    return np.ldexp(np.sqrt(np.einsum("ij,ij->i", scaled, scaled)), exponents[:, 0])


def frobenius_norm(values: Array) -> float:
    return float(row_norms(values.reshape(1, -1))[0])


def multiply(M: Array, rows: Array) -> Array:
    """M times each row. BLAS stores matrices by columns, so it is handed the transposes, which copies nothing."""
    if len(rows) == 1:
        return blas.dgemv(1.0, M.T, rows[0], trans=True)[None]
    return blas.dgemm(1.0, M.T, rows.T, trans_a=True).T


def shifted(M: Array, factor: float, shift: float) -> Array:
    """shift·I + factor·M."""
    result = factor * M
    result.flat[:: len(M) + 1] += shift
    return result


def rough_solver(M: Array) -> Callable[[Array], Array]:
    """A function that applies about M⁻¹ to each row, by LU. M is overwritten, and a zero pivot gives inf or NaN."""
    factors_of_transpose, pivots, _ = lapack.dgetrf(M.T, overwrite_a=True)
    return lambda rows: lapack.dgetrs(factors_of_transpose, pivots, rows.T, trans=1)[0].T


def has_cholesky_factor(M: Array) -> bool:
    """Whether a symmetric M is positive definite, up to rounding. M is overwritten."""
    _, failed_pivot = lapack.dpotrf(M.T, overwrite_a=True)
    return not failed_pivot
