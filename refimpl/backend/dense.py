"""The kernels that factor or decompose a matrix. They may overwrite it, and raise ``LinAlgError`` if they fail."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol, TypeAlias

import numpy as np
from scipy.linalg import blas, lapack

from refimpl._core.arrays import FLOAT32, FLOAT64, Array, peak
from refimpl._core.inputs import is_own_mirror
from refimpl.backend import decompositions, elimination
from refimpl.backend.arrays import BLAS, ArrayKernels, lower_gram
from refimpl.backend.limits import UNPIVOTED

Solve: TypeAlias = Callable[[Array], Array]
"""``solve(rows)`` applies the inverse of a factored matrix to each row of an array (k, n)."""

Measures: TypeAlias = tuple[float, float, float, float]
"""Of a midpoint m for r = x − hc: ‖x‖, ‖m‖, the norm of the residual r − m − hGm, and the defect m·(m − r)."""

_LU_ROUTINES = {dtype: lapack.get_lapack_funcs(("getrf", "getrs"), dtype=dtype) for dtype in (FLOAT32, FLOAT64)}

_WORTH_A_CALL = 65
"""From this size on, a call of LAPACK for each game beats NumPy's one for the stack, which copies it to float64."""

LARGEST_BATCHED_INVERSE = 128
"""Up to this size one call inverts a whole stack. Larger ones may use threads, so they go to SciPy's LAPACK."""


class TwoWaySolve(Protocol):
    """A ``Solve`` that can also apply the inverse of the transpose."""

    def __call__(self, rows: Array, /, transposed: bool = False) -> Array: ...


class SparseFactors(Protocol):
    """The factors that ``scipy.sparse.linalg.splu`` returns."""

    def solve(self, rhs: Array, /, trans: str) -> Array: ...


class DenseKernels(ArrayKernels):
    """Inverses, factorisations and decompositions."""

    def small_cayley(self, G: Array, h: Array) -> tuple[Array, Array] | None:
        """The Cayley transforms of a stack (k, n, n) in one fused kernel, or None if there is no such kernel.

        ``h`` is on the host, and holds one half step for each matrix or one for all. G is not checked yet, so
        the second result lists the matrices that the kernel left undone: those that are not skew, not finite
        or too stiff, by the rules in ``limits.py``. The caller deals with them.
        """
        return None

    def small_cayley_vjp(self, R: Array, h: Array, cotangent: Array) -> Array | None:
        """The gradients in G of ⟨cotangent, R⟩ for a stack of transforms, in one fused kernel, or None."""
        return None

    def small_solve(self, G: Array, h: Array, r: Array) -> tuple[Array, Array] | None:
        """The rows m with (I + hG)m = r, one for each matrix of a stack and in its precision, or None.

        G is not checked yet. The second result is False for each matrix that is left undone: one that is not skew,
        not finite or too stiff. Here, only games that are worth a call of their own are taken on.
        """
        count, n = r.shape
        if self.xp is not np or n < _WORTH_A_CALL:
            return None
        m = np.empty_like(r)
        done = np.zeros(count, bool)
        for k in range(count):
            shifted = np.multiply(G[k], G.dtype.type(h[k if len(h) > 1 else 0]), order="C")
            if peak(np.einsum("ij,ij->i", shifted, shifted)) <= UNPIVOTED[G.dtype] and is_own_mirror(G[k]):
                shifted.flat[:: n + 1] = 1
                m[k] = self.lu(shifted)(r[k : k + 1])[0]
                done[k] = True
        return m, done

    def skew_outer_products(self, left: Array, right: Array) -> Array | None:
        """The skew part of left·rightᵀ for each pair of rows of two arrays (k, n), in one fused kernel, or None."""
        return None

    @np.errstate(all="ignore")
    def small_step(self, G: Array, c: Array | None, x: Array, h: float) -> tuple[Array, Array, Measures]:
        """x⁺, the midpoint m and its ``Measures``, for one state of a small monotone game.

        All arrays are contiguous float64 on the host, whatever the backend. x is not checked yet, and the step may be
        too stiff or overflow. The measures then show that, if only by NaN.
        """
        hG = h * G
        r = x if c is None else x - h * c
        shifted = hG.copy()
        shifted.flat[:: len(x) + 1] += 1
        try:
            solve = self.lu(shifted) if self.xp is np else DenseKernels.lu(self, shifted)
        except np.linalg.LinAlgError:
            return x, x, (math.nan, math.nan, math.nan, math.nan)
        m = solve(r[None])[0]
        # The error of the factors is the same in every step, and would add up. Refinement takes it out.
        m += solve((r - m - hG.dot(m))[None])[0]

        drop = r - m
        x_next = m - x
        x_next += m
        return x_next, m, (blas.dnrm2(x), blas.dnrm2(m), blas.dnrm2(drop - hG.dot(m)), -blas.ddot(m, drop))

    def inverse(self, stack: Array) -> Array:
        """The inverse of each matrix of a stack, by LU with partial pivoting. A singular one gives NaN."""
        n = stack.shape[-1]
        if n <= LARGEST_BATCHED_INVERSE:
            # One singular matrix fails the whole call. The loop below then finds it.
            with suppress(np.linalg.LinAlgError):
                return self.xp.linalg.inv(stack)
        inverses = self.xp.full_like(stack, np.nan)
        for index, M in enumerate(stack):
            with suppress(np.linalg.LinAlgError):
                solve = self.lu(M)
                inverses[index] = solve(self.xp.eye(n, dtype=M.dtype)).T
        return inverses

    @property
    def has_own_inverse(self) -> bool:
        """Whether a subclass replaces ``inverse`` or ``lu``, which must then not be passed over."""
        kind = type(self)
        return kind.inverse is not DenseKernels.inverse or kind.lu is not DenseKernels.lu

    def unpivoted_inverse(self, stack: Array) -> Array:
        """The inverses of a stack on the host, whose symmetric parts are positive definite. It may skip pivoting."""
        if self.has_own_inverse:
            return self.inverse(stack)
        elimination.invert(stack)
        return stack

    def lu(self, M: Array) -> TwoWaySolve:
        """Factor M by LU with partial pivoting."""
        getrf, getrs = _LU_ROUTINES[M.dtype]
        # To LAPACK, the memory of M is Mᵀ. Factoring that, and solving with the transpose, saves a copy.
        factors, pivots, zero_pivot = getrf(M.T, overwrite_a=True)
        if zero_pivot:
            raise np.linalg.LinAlgError("LU met a zero pivot")

        def solve(rows: Array, transposed: bool = False) -> Array:
            # SciPy's wrapper shifts the pivots in place, so threads must not share them.
            columns, _ = getrs(factors, pivots.copy(), rows.T, trans=0 if transposed else 1)
            return columns.T

        return solve

    def gram_cholesky(self, B: Array, h: float) -> Solve:
        """Factor I + h²BᵀB = LLᵀ, the system that is left for one player once the other is eliminated."""
        potrf, potrs = lapack.get_lapack_funcs(("potrf", "potrs"), dtype=B.dtype)
        trsv = BLAS[B.dtype].trsv
        system = lower_gram(B, h * h)
        system.flat[:: len(system) + 1] += 1
        L, bad_pivot = potrf(system, lower=True, overwrite_a=True, clean=False)
        if bad_pivot:
            raise np.linalg.LinAlgError("Cholesky met a pivot that is not positive")

        def solve(rows: Array) -> Array:
            if len(rows) == 1:
                # For one vector, two triangular solves are faster than LAPACK's routine for many.
                halfway = trsv(L, rows[0], lower=True)
                return trsv(L, halfway, lower=True, trans=1)[None]
            columns, _ = potrs(L, rows.T, lower=True)
            return columns.T

        return solve

    def inverse_cholesky(self, M: Array) -> Array:
        """L⁻¹ for a positive definite float64 M = LLᵀ."""
        L, bad_pivot = lapack.dpotrf(M.T, lower=True, overwrite_a=True)
        if bad_pivot:
            raise np.linalg.LinAlgError("Cholesky met a pivot that is not positive")
        return lapack.dtrtri(L, lower=True, overwrite_c=True)[0]

    def sparse_lu(self, factors: SparseFactors) -> TwoWaySolve:
        """Solve with sparse factors, which are always computed on the host."""

        def solve(rows: Array, transposed: bool = False) -> Array:
            return factors.solve(rows.T, trans="T" if transposed else "N").T

        return solve

    def svd(self, A: Array, full: bool) -> tuple[Array, Array, Array]:
        """U, σ and Vᵀ with A = U·diag(σ)·Vᵀ. With ``full``, U and V are square."""
        return decompositions.svd(A, full)

    def skew_planes(self, G: Array) -> tuple[Array, Array, Array]:
        """U, ω and V of a skew matrix, as in :func:`refimpl.backend.decompositions.skew_planes`."""
        return decompositions.skew_planes(G)
