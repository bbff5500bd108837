"""What a backend provides. The NumPy backend is the base class, and others replace its hot kernels."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import blas, lapack

from refimpl._core.arrays import FLOAT32, FLOAT64, Array, is_sparse, on_device, row_norms, to_host
from refimpl.backend import decompositions

Scalar: TypeAlias = Any
"""A number, or a backend's handle on one that stays on its device. ``float()`` fetches it."""

Multiplier: TypeAlias = Callable[[Array, Array, float], Scalar]
"""``multiply(rows, out, scale)`` sets out[i] = scale·M rows[i], both contiguous, and returns Σ out²."""

Solve: TypeAlias = Callable[[Array], Array]
"""``solve(rows)`` applies the inverse of a factored matrix to each row."""

_BLAS = {
    dtype: dict(zip(names, blas.get_blas_funcs(names, dtype=dtype), strict=True))
    for dtype in (FLOAT32, FLOAT64)
    for names in [("axpy", "scal", "dot", "gemv", "gemm", "syrk")]
}
# Short enough to stay in the cache between BLAS calls, and for OpenBLAS not to wake its threads.
_CHUNK = 8192


class Backend:
    """NumPy and SciPy.

    Dense work goes through SciPy's BLAS alone. NumPy loads a second one, and two pools of spinning
    threads slow each other down.
    """

    name = "numpy"
    xp: ModuleType = np
    check_every = 1
    """How many Krylov iterations run between two looks at the residual."""
    product_speed = 1
    """About how many times faster than the host it multiplies by a sparse matrix."""

    def asarray(self, value: Any) -> Any:
        """An array or a sparse matrix, in this backend's memory."""
        return to_host(value)

    def small_cayley(self, G: Array, h: Array) -> tuple[Array, Array] | None:
        """The Cayley transforms of a (k, n, n) stack that is not checked yet, or None without a kernel.

        Also returns the indices that the kernel left undone, because they are too stiff or not skew.
        """
        return None

    # The kernels of the Krylov loops.

    def multiplier(self, matrix: Any) -> Multiplier:
        def multiply(rows: Array, out: Array, scale: float) -> Scalar:
            if is_sparse(matrix):
                self.xp.multiply(matrix @ rows[0] if len(rows) == 1 else (matrix @ rows.T).T, scale, out=out)
            else:
                self.xp.multiply(self.matmul(rows, matrix.T), scale, out=out)
            return self.squared_norm(out)

        return multiply

    def squared_norm(self, values: Array) -> Scalar:
        flat, dot, total = values.ravel(), _BLAS[values.dtype]["dot"], 0.0
        for start in range(0, flat.size, _CHUNK):
            total += dot(flat, flat, min(_CHUNK, flat.size - start), start, 1, start, 1)
        return total

    def constant(self, value: float) -> Scalar:
        """A weight that is known in advance."""
        return value

    def weight(self, numerator: Scalar, first: Scalar, second: Scalar, floor: float) -> Scalar:
        """numerator / (first + second), at most 1, and zero once the numerator is down to ``floor``."""
        return min(1.0, numerator / (first + second)) if numerator > floor and first + second > 0 else 0.0

    def recur(
        self, m: Array, p: Array, older: Array, w: Array, alpha: Scalar, previous: Scalar, pp: Scalar
    ) -> tuple[Scalar, Scalar]:
        """m += α p and older = (1 − previous)·older − α w, in place.

        Returns ‖older‖², and the same plus (1 − α)²·pp.
        """
        kernels = _BLAS[p.dtype]
        axpy, scal, dot, total = kernels["axpy"], kernels["scal"], kernels["dot"], 0.0
        m, p, older, w = m.ravel(), p.ravel(), older.ravel(), w.ravel()
        for start in range(0, p.size, _CHUNK):
            axpy(p, m, min(_CHUNK, p.size - start), alpha, start, 1, start, 1)
        for start in range(0, w.size, _CHUNK):
            length = min(_CHUNK, w.size - start)
            scal(1 - previous, older, length, start)
            axpy(w, older, length, -alpha, start, 1, start, 1)
            total += dot(older, older, length, start, 1, start, 1)
        return total, total + (1 - alpha) ** 2 * pp

    def inner_products(self, basis: Array, w: Array) -> Array:
        """For a basis (j, k, n) and rows (k, n), the inner products (j, k)."""
        return np.matmul(basis.swapaxes(0, 1), w[:, :, None])[:, :, 0].T

    def norms(self, *stacks: Array) -> np.ndarray:
        """The row norms of several arrays (k, n), summed in their own precision and fetched together."""
        parts = [self.inner_products(rows[None], rows) for rows in stacks]
        squares = to_host(parts[0] if len(parts) == 1 else self.xp.concatenate(parts))
        if np.finfo(squares.dtype).tiny ** 0.7 < squares.min() and squares.max() < np.inf:
            return np.sqrt(squares, dtype=FLOAT64)
        return np.array([row_norms(rows) for rows in stacks])

    def subtract_combination(self, w: Array | None, weights: Array, basis: Array) -> Array:
        """w − Σⱼ weights[j, :, None]·basis[j], as a new array. None stands for zero."""
        total = np.matmul(-weights.T[:, None], basis.swapaxes(0, 1))[:, 0]
        return total if w is None else np.add(total, w, out=total)

    # The kernels of training.

    def fuse(self, formula: Callable[..., Array]) -> Callable[..., Array]:
        """An entrywise formula of NumPy's operators and ufuncs, without literals, as one pass over memory."""
        return formula

    def column(self, values: Any, dtype: np.dtype) -> Any:
        """A host value for each row, in a form that broadcasts against rows (k, n)."""
        values = np.asarray(values, dtype)
        if values.size == 1 or (values == values[0]).all():
            return values.flat[0]
        return self.xp.asarray(values)[:, None]

    def product(self, A: Array, B: Array, out: Array | None = None, add: bool = False) -> Array:
        """A @ B for two stacks (k, ·, ·), put into ``out`` or added to it."""
        multiply: Any = np.multiply if A.shape[2] == 1 else np.matmul
        return np.add(out, multiply(A, B), out=out) if add and out is not None else multiply(A, B, out=out)

    # Dense and sparse factorisations. They may overwrite their argument, and raise LinAlgError.

    def matmul(self, A: Array, B: Array) -> Array:
        """A @ B for two matrices of one dtype."""
        if A.size * B.shape[1] <= 8192:
            return A.dot(B)
        # BLAS reads columns, so a C-ordered matrix goes in as its transpose.
        (a, flip_a), (b, flip_b) = ((M.T, 0) if M.flags.c_contiguous else (M, 1) for M in (A, B))
        if len(A) == 1:
            return _BLAS[A.dtype]["gemv"](1.0, b, A[0], trans=flip_b)[None]
        return _BLAS[A.dtype]["gemm"](1.0, b, a, trans_a=flip_b, trans_b=flip_a).T

    def inverse(self, stack: Array) -> Array:
        """The inverse of each matrix of a stack, by LU with partial pivoting. Singular ones give NaN."""
        if stack.shape[-1] <= 128:
            with suppress(np.linalg.LinAlgError):
                return self.xp.linalg.inv(stack)
        inverses = self.xp.full_like(stack, np.nan)
        for i, M in enumerate(stack):
            with suppress(np.linalg.LinAlgError):
                inverses[i] = self.lu(M)(self.xp.eye(len(M), dtype=M.dtype)).T
        return inverses

    def lu(self, M: Array) -> Solve:
        getrf, getrs = lapack.get_lapack_funcs(("getrf", "getrs"), dtype=M.dtype)
        factors, pivots, info = getrf(M.T, overwrite_a=True)
        if info:
            raise np.linalg.LinAlgError("LU met a zero pivot")
        # SciPy's wrapper shifts the pivots in place, so threads must not share them.
        return lambda rows: getrs(factors, pivots.copy(), rows.T, trans=1)[0].T

    def gram_cholesky(self, B: Array, h: float) -> Solve:
        """Factor I + h²BᵀB."""
        potrf, potrs = lapack.get_lapack_funcs(("potrf", "potrs"), dtype=B.dtype)
        trsv = blas.get_blas_funcs("trsv", dtype=B.dtype)
        b, flip = (B.T, 0) if B.flags.c_contiguous else (B, 1)
        gram = _BLAS[B.dtype]["syrk"](h * h, b, trans=flip, lower=True)
        gram.flat[:: len(gram) + 1] += 1
        L, info = potrf(gram, lower=True, overwrite_a=True, clean=False)
        if info:
            raise np.linalg.LinAlgError("Cholesky met a pivot that is not positive")

        def solve(rows: Array) -> Array:
            if len(rows) == 1:
                return trsv(L, trsv(L, rows[0], lower=True), lower=True, trans=1)[None]
            return potrs(L, rows.T, lower=True)[0].T

        return solve

    def sparse_lu(self, factors: Any) -> Solve:
        """Solves with SciPy's ``SuperLU`` object."""
        return lambda rows: factors.solve(rows.T).T

    def svd(self, A: Array, full: bool) -> tuple[Array, Array, Array]:
        """U, σ and Vᵀ."""
        return decompositions.svd(A, full)

    def skew_planes(self, G: Array) -> tuple[Array, Array, Array]:
        """See :func:`refimpl.decompositions.skew_planes`."""
        return decompositions.skew_planes(G)


NUMPY = Backend()


@cache
def _load(name: str) -> Backend:
    from importlib.metadata import entry_points

    found = entry_points(group="refimpl.backends")
    if name not in found.names:
        known = ", ".join(sorted({"numpy", *found.names}))
        raise ValueError(f"Unknown backend {name!r}. The installed package registers: {known}.")
    try:
        return found[name].load()()
    except ImportError as error:
        extra = "cuda12 or cuda13" if name == "cupy" else name
        raise MissingBackendError(
            f"The {name} backend is not available: {error}. Install the {extra} extra of cayley-midpoint."
        ) from error


class MissingBackendError(ValueError, ImportError):
    """The backend is registered, but its library or its device is missing."""


def resolve(backend: str | Backend | None, *values: Any) -> Backend:
    """The backend asked for. None follows the type of the arrays or games given."""
    if backend is None:
        backend = "cupy" if any(on_device(v) or getattr(v, "on_device", False) for v in values) else NUMPY
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise TypeError(f"backend must be a name such as 'numpy', 'numba' or 'cupy', not {backend!r}.")
    return NUMPY if backend == "numpy" else _load(backend)
