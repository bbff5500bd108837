"""The invariant planes of a dense skew matrix, and the SVD, from LAPACK's building blocks.

An invariant plane of a skew G is spanned by orthonormal u and v with Gu = −ωv and Gv = ωu. The number ω is
the plane's frequency, and a double singular value of G.

Both decompositions have a shortcut for large matrices M. LAPACK's fastest decomposition is the symmetric
eigenproblem, and the eigenvectors of the Gram matrix MᵀM are the right singular vectors of M. Squaring loses the
small singular values, so only the large ones are taken from it, and the rest go the long way.
"""

from typing import TypeAlias

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from refimpl._core.arrays import FLOAT32, FLOAT64, Array
from refimpl.backend.arrays import BLAS, lower_gram

Factors: TypeAlias = tuple[Array, Array, Array]

SHORTCUT_FROM = 96
"""The size from which the shortcut is faster."""

TRUSTED_RANGE = 16
"""Singular values within this factor of the largest lose at most that factor in accuracy by squaring."""

LEAST_TRUSTED_SHARE = 1 / 8
"""With fewer trusted values than this share of the size, nearly all the work is left for the long way anyhow."""

LEAST_GAP = 1e-7
"""Eigenvectors mix by eps over their relative gap. From this gap on, the square of the mixing is below eps."""

BLOCK = 64
"""The block size that LAPACK's blocked routines get, or get room for. It is the largest that ``ormqr`` uses."""


def skew_planes(G: Array) -> Factors:
    """The invariant planes of a skew matrix: G = U·diag(ω)·Vᵀ − V·diag(ω)·Uᵀ.

    Parameters
    ----------
    G : ndarray of shape (n, n)
        Exactly skew, and scaled so that the squares of its large entries neither overflow nor underflow.

    Returns
    -------
    U, omega, V : ndarray
        ``omega`` has n // 2 entries in descending order, and [U, V] is orthogonal. For odd n, U has one more
        column than V, which lies in the kernel and is left out of the formula above.

    Examples
    --------
    >>> U, omega, V = skew_planes(np.array([[0.0, 3, 0], [-3, 0, 4], [0, -4, 0]]))
    >>> omega.round(12), U.shape, V.shape
    (array([5.]), (3, 2), (3, 1))
    """
    if G.dtype == FLOAT64:
        gram = _gram_if_useful(G)
        if gram is not None:
            return _planes_by_squaring(G, gram)
    return _planes_by_reflections(G)


def _planes_by_reflections(G: Array) -> Factors:
    """The long way (Ward and Gray, ACM Transactions on Mathematical Software 4, 1978).

    Householder reflections give G = QTQᵀ with a skew tridiagonal T, which joins only even to odd indices. So T is
    the two-player game of a bidiagonal matrix of half the size, and the SVD of that gives the planes.
    """
    if len(G) < 2:
        return np.eye(len(G), dtype=G.dtype), np.empty(0, G.dtype), G[:, :0]
    H, Q = scipy.linalg.hessenberg(G, calc_q=True, check_finite=False)
    # H is T but for rounding. Building T from one diagonal makes it exactly skew.
    subdiagonal = np.diagonal(H, -1)
    T = np.diag(subdiagonal, -1) - np.diag(subdiagonal, 1)
    even_vectors, omega, odd_vectors_by_row = svd(T[0::2, 1::2], full=True)
    gemm = BLAS[G.dtype].gemm
    U = gemm(1, Q[:, 0::2], even_vectors)
    V = gemm(1, Q[:, 1::2], odd_vectors_by_row.T)
    return U, omega, V


def _planes_by_squaring(G: Array, gram: Array) -> Factors:
    """The shortcut. Each ω² is a double eigenvalue of GᵀG, and one eigenvector u gives the plane: v = −Gu/ω."""
    n = len(G)
    # GᵀG is made tridiagonal by hand, so that only the eigenvectors that we need are transformed back.
    reflectors, diagonal, off_diagonal, tau, _ = lapack.dsytrd(gram, lower=True, lwork=BLOCK * n, overwrite_a=True)
    squares, Z = scipy.linalg.eigh_tridiagonal(diagonal, off_diagonal, lapack_driver="stevd", check_finite=False)
    trusted = _trusted_pairs(squares)
    k = len(trusted)
    if k < LEAST_TRUSTED_SHARE * n:
        return _planes_by_reflections(G)

    others = np.setdiff1d(np.arange(n), [trusted, trusted - 1])
    Z = np.asfortranarray(Z[:, np.concatenate([trusted, others])])
    workspace = BLOCK * (Z.shape[1] + BLOCK + 1)
    Z[1:] = lapack.dormqr("L", "N", reflectors[1:, :-1], tau, Z[1:], lwork=workspace)[0]

    U = Z[:, :k]
    V = blas.dgemm(1, G.T, U)
    omega = np.sqrt(np.einsum("ij,ij->j", V, V))
    V /= omega
    _make_orthogonal_to_each_other(U, V)
    if 2 * k == n:
        return U, omega, V
    return _with_remaining_planes(G, (U, omega, V), Z[:, k:])


def _trusted_pairs(squares: Array) -> Array:
    """Of the ascending eigenvalues of GᵀG, the upper index of each pair that is large and clear of its neighbours."""
    largest = squares[-1]
    upper = np.arange(len(squares) - 1, 0, -2)
    gaps = -np.diff(squares[upper], prepend=np.inf, append=0)
    large = squares[upper] > largest / TRUSTED_RANGE**2
    separated = np.minimum(gaps[:-1], gaps[1:]) > LEAST_GAP * largest
    return upper[large & separated]


def _make_orthogonal_to_each_other(U: Array, V: Array) -> None:
    """Remove UᵀV to first order, in place. Taking half from U and half from V leaves the planes invariant."""
    # By LEAST_GAP the correction is below 1e-8, so float32 is enough to apply it.
    half_inner_products = blas.dgemm(0.5, U, V, trans_a=True).astype(FLOAT32)
    U_single = U.astype(FLOAT32)
    V_single = V.astype(FLOAT32)
    U -= blas.sgemm(1, V_single, half_inner_products, trans_b=True)
    V -= blas.sgemm(1, U_single, half_inner_products)


def _with_remaining_planes(G: Array, found: Factors, W: Array) -> Factors:
    """All planes in order, given some of them and an orthonormal basis W of about the rest of the space."""
    gemm = blas.dgemm
    U, omega, V = found
    for basis in (U, V):
        # W −= basis·basisᵀW
        W = gemm(-1, basis, gemm(1, basis, W, trans_a=True), 1, W)

    # WᵀGW is G on the rest of the space. As a half minus its transpose, it is exactly skew.
    half = gemm(0.5, gemm(1, G.T, W), W, trans_a=True)
    U_small, omega_rest, V_small = _planes_by_reflections(half - half.T)
    rest_by_row = gemm(1, W, np.hstack([U_small, V_small])).T

    # The vectors are stacked as rows, which are contiguous and so cheap to put in order.
    U_by_row = np.vstack([U.T, rest_by_row[: U_small.shape[1]]])
    V_by_row = np.vstack([V.T, rest_by_row[U_small.shape[1] :]])
    omega = np.concatenate([omega, omega_rest])
    order = np.argsort(-omega, kind="stable")
    order_with_kernel = np.append(order, np.arange(len(order), len(U_by_row)))
    return U_by_row[order_with_kernel].T, omega[order], V_by_row[order].T


def svd(A: Array, full: bool) -> Factors:
    """The singular value decomposition A = U·diag(σ)·Vᵀ.

    Parameters
    ----------
    A : ndarray of shape (p, q)
        Scaled so that the squares of its large entries neither overflow nor underflow.
    full : bool
        Whether U and V are square, rather than of min(p, q) columns.

    Returns
    -------
    U, sigma, Vt : ndarray
        As from ``scipy.linalg.svd``, with ``sigma`` in descending order.

    Examples
    --------
    >>> svd(np.array([[0.0, 2], [3, 0]]), full=False)[1]
    array([3., 2.])
    """
    if A.shape[0] < A.shape[1]:
        V, sigma, Ut = svd(A.T, full)
        return Ut.T, sigma, V.T
    gram = _gram_if_useful(A)
    if gram is None:
        return _plain_svd(A, full)
    return _svd_by_squaring(A, gram, full)


def _plain_svd(A: Array, full: bool) -> Factors:
    """The long way, by LAPACK's divide and conquer."""
    try:
        return scipy.linalg.svd(A, full_matrices=full, check_finite=False)
    except np.linalg.LinAlgError:
        # That fails on a rare matrix whose singular values cluster. The QR iteration is slower, and more robust.
        return scipy.linalg.svd(A, full_matrices=full, check_finite=False, lapack_driver="gesvd")


def _svd_by_squaring(A: Array, gram: Array, full: bool) -> Factors:
    """The shortcut for a tall A. With V from AᵀA, and AV = QR, R is diagonal but for the block of the small σ."""
    p, q = A.shape
    gemm = BLAS[A.dtype].gemm
    geqrt, gemqrt = lapack.get_lapack_funcs(("geqrt", "gemqrt"), dtype=A.dtype)
    squares, V = scipy.linalg.eigh(gram, driver="evd", overwrite_a=True, check_finite=False)
    V = np.asfortranarray(V[:, ::-1])
    k = np.count_nonzero(squares > squares[-1] / TRUSTED_RANGE**2)
    # R is in the upper triangle. The reflections that make Q are below it, and in ``blocks``.
    R, blocks, _ = geqrt(BLOCK, gemm(1, A, V), overwrite_a=True)

    # The SVD of R: signs for its k trusted columns, and the long way for the block that is left.
    sigma = abs(np.diagonal(R))
    U_of_R = np.eye(p, p if full else q, dtype=A.dtype, order="F")
    U_of_R[np.arange(k), np.arange(k)] = np.sign(np.diagonal(R)[:k])
    if k < q:
        U_block, sigma_block, Vt_block = _plain_svd(np.triu(R[k:q, k:]), full=True)
        U_of_R[k:q, k:q] = U_block
        sigma[k:] = sigma_block
        V[:, k:] = gemm(1, V[:, k:], Vt_block.T)

    order = np.argsort(-sigma, kind="stable")
    U_of_R[:q, :q] = U_of_R[:q, order]
    U, _ = gemqrt(R, blocks, U_of_R, overwrite_c=True)
    return U, sigma[order], V.T[order]


def _gram_if_useful(M: Array) -> Array | None:
    """The lower triangle of MᵀM, or None if M is small or few of its singular values are large."""
    if M.shape[1] < SHORTCUT_FROM:
        return None
    gram = lower_gram(M)
    # (Σσ²)²/Σσ⁴ counts the large singular values, and needs only the trace and the Frobenius norm of MᵀM.
    diagonal = np.diagonal(gram).astype(FLOAT64)
    sum_of_squares = diagonal.sum()
    sum_of_fourth_powers = 2 * np.einsum("ij,ij->", gram, gram, dtype=FLOAT64) - np.sum(diagonal**2)
    if sum_of_squares**2 > sum_of_fourth_powers * len(gram) * LEAST_TRUSTED_SHARE:
        return gram
    return None
