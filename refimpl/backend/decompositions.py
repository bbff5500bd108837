"""The invariant planes of a dense skew matrix, and the SVD, from LAPACK's building blocks.

Both have a shortcut for large matrices. LAPACK's fastest decomposition is the symmetric one, and MᵀM has
the planes of M as its eigenspaces. Squaring loses the small frequencies, so only the large ones are taken
from it, and what is left goes the long way.
"""

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

Factors = tuple[np.ndarray, np.ndarray, np.ndarray]

SHORTCUT_FROM = 96
"""The size from which the shortcut is faster."""

TRUSTED_RANGE = 16
"""Frequencies within this factor of the largest lose at most that factor in accuracy by squaring."""


def skew_planes(G: np.ndarray) -> Factors:
    r"""U, ω and V with :math:`G = U \omega V^T - V \omega U^T`, ω descending and [U, V] orthogonal.

    ω has n // 2 entries. For odd n, U has one more column, which lies in the kernel.
    """
    gram = _gram_if_useful(G) if G.dtype == np.float64 else None
    return _by_reflections(G) if gram is None else _by_squaring(G, gram)


def _by_reflections(G: np.ndarray) -> Factors:
    """Householder reflections make G tridiagonal, which joins only even to odd indices.

    That is the two-player game of a bidiagonal matrix of half the size, so its SVD gives the planes
    (Ward and Gray).
    """
    if len(G) < 2:
        return np.eye(len(G), dtype=G.dtype), np.empty(0, G.dtype), G[:, :0]
    H, Q = scipy.linalg.hessenberg(G, calc_q=True, check_finite=False)
    below = np.diagonal(H, -1)
    left, omega, right = svd((np.diag(below, -1) - np.diag(below, 1))[0::2, 1::2], full=True)
    gemm = blas.get_blas_funcs("gemm", dtype=G.dtype)
    return gemm(1, Q[:, 0::2], left), omega, gemm(1, Q[:, 1::2], right.T)


def _by_squaring(G: np.ndarray, gram: np.ndarray) -> Factors:
    """Each ω² is a double eigenvalue of GᵀG. One eigenvector u gives the plane, with v = −Gu/ω."""
    n, gemm = len(G), blas.dgemm
    reflectors, d, e, tau, _ = lapack.dsytrd(gram, lower=True, lwork=64 * n, overwrite_a=True)
    squares, Z = scipy.linalg.eigh_tridiagonal(d, e, lapack_driver="stevd", check_finite=False)
    first = np.arange(n - 1, 0, -2)
    gaps = -np.diff(squares[first], prepend=np.inf, append=0)
    trusted = squares[first] > squares[-1] / TRUSTED_RANGE**2
    # Neighbours mix by eps/gap, which must be small enough for a first-order correction.
    first = first[trusted & (np.minimum(gaps[:-1], gaps[1:]) > 1e-7 * squares[-1])]
    k = len(first)
    if k < n / 8:
        return _by_reflections(G)
    Z = np.asfortranarray(Z[:, np.concatenate([first, np.setdiff1d(np.arange(n), [first, first - 1])])])
    Z[1:] = _reflect(reflectors[1:, :-1], tau, Z[1:])
    U, rest = Z[:, :k], Z[:, k:]
    V = gemm(1, G.T, U)
    omega = np.sqrt(np.einsum("ij,ij->j", V, V))
    V /= omega
    # Sharing the correction equally between U and V leaves the planes invariant.
    # It is below 1e-8, so float32 is enough to apply it.
    overlap, U32, V32 = (M.astype(np.float32) for M in (gemm(0.5, U, V, trans_a=True), U, V))
    U -= blas.sgemm(1, V32, overlap, trans_b=True)
    V -= blas.sgemm(1, U32, overlap)
    if 2 * k == n:
        return U, omega, V
    for basis in (U, V):
        rest = gemm(-1, basis, gemm(1, basis, rest, trans_a=True), 1, rest)
    small = gemm(0.5, gemm(1, G.T, rest), rest, trans_a=True)
    U2, omega2, V2 = _by_reflections(small - small.T)
    omega = np.concatenate([omega, omega2])
    order = np.argsort(-omega, kind="stable")
    turned = gemm(1, rest, np.hstack([U2, V2])).T
    U, V = np.vstack([U.T, turned[: U2.shape[1]]]), np.vstack([V.T, turned[U2.shape[1] :]])
    return U[np.append(order, np.arange(len(order), len(U)))].T, omega[order], V[order].T


def svd(A: np.ndarray, full: bool) -> Factors:
    """U, σ and Vᵀ. With V from AᵀA, the QR factorisation of AV is diagonal but for the small σ."""
    if A.shape[0] < A.shape[1]:
        V, sigma, Ut = svd(A.T, full)
        return Ut.T, sigma, V.T
    gram = _gram_if_useful(A)
    if gram is None:
        return scipy.linalg.svd(A, full_matrices=full, check_finite=False)
    (p, q), gemm = A.shape, blas.get_blas_funcs("gemm", dtype=A.dtype)
    squares, V = scipy.linalg.eigh(gram, driver="evd", overwrite_a=True, check_finite=False)
    V = np.asfortranarray(V[:, ::-1])
    k = np.count_nonzero(squares > squares[-1] / TRUSTED_RANGE**2)
    geqrt, gemqrt = lapack.get_lapack_funcs(("geqrt", "gemqrt"), dtype=A.dtype)
    R, blocks, _ = geqrt(64, gemm(1, A, V), overwrite_a=True)
    U, sigma = np.eye(p, p if full else q, dtype=A.dtype, order="F"), abs(np.diagonal(R))
    U[np.arange(k), np.arange(k)] = np.sign(np.diagonal(R)[:k])
    if k < q:
        U[k:q, k:q], sigma[k:], right = scipy.linalg.svd(np.triu(R[k:q, k:]), check_finite=False)
        V[:, k:] = gemm(1, V[:, k:], right.T)
    order = np.argsort(-sigma, kind="stable")
    U[:q, :q] = U[:q, order]
    return gemqrt(R, blocks, U, overwrite_c=True)[0], sigma[order], V.T[order]


def _gram_if_useful(M: np.ndarray) -> np.ndarray | None:
    """The lower triangle of MᵀM, unless M is small or few of its singular values are large."""
    if M.shape[1] < SHORTCUT_FROM:
        return None
    a, flip = (M.T, 0) if M.flags.c_contiguous else (M, 1)
    gram = blas.get_blas_funcs("syrk", dtype=M.dtype)(1, a, trans=flip, lower=True)
    diagonal = np.diagonal(gram).astype(np.float64)
    fourth_powers = 2 * np.einsum("ij,ij->", gram, gram, dtype=np.float64) - np.sum(diagonal**2)
    return gram if diagonal.sum() ** 2 > fourth_powers * len(gram) / 8 else None


def _reflect(reflectors: np.ndarray, tau: np.ndarray, C: np.ndarray) -> np.ndarray:
    return lapack.dormqr("L", "N", reflectors, tau, C, lwork=64 * (C.shape[1] + 65))[0]
