"""One small matrix at a time, with its rows in SIMD vectors: the inverse, the Cayley transform and the step.

A call on one game spends less time on arithmetic than Python spends on a few NumPy calls. So each kernel here does
its whole job, checks included. Their *work space* holds I + hG in the top left of a larger identity matrix, whose
rows fill whole vectors.
"""

import math

import numpy as np

from numerics.numba_backend.batched import aligned_vectors
from numerics.numba_backend.lanes import BYTES, load, splat, store
from numerics.numba_backend.runtime import in_parallel, kernel, split
from refimpl._core.arrays import EPS, Array
from refimpl._core.inputs import SKEW_TOLERANCE
from refimpl.backend import limits
from refimpl.backend.dense import Measures

LARGEST_SINGLE_GAME = 128
"""At this size the work space takes 136 KiB. For larger ones, BLAS makes better use of the cache."""

FEW = 4
"""So many matrices are done sooner one by one than in a tile of ``batched.py``, most of whose lanes would idle."""

PIVOTS = 4
"""Rows that are eliminated together. A vector of each fills half of AVX2's registers."""

ROUNDS = 2
"""A step solves once and refines once. The inverse has the same error in every step, which would add up."""

_NONE_UNDONE = np.empty(0, np.intp)


def small_cayley(G: Array, h: Array, threads: int) -> tuple[Array, Array]:
    """The transforms of a stack (k, n, n), and the indices of the matrices that were left undone."""
    count, n, _ = G.shape
    R = np.empty(G.shape, G.dtype)
    done = np.empty(count, np.bool_)
    arguments = (np.ascontiguousarray(G), h.copy(), SKEW_TOLERANCE * EPS[G.dtype], limits.UNPIVOTED[G.dtype], R, done)
    if count == 1:
        failures = _transform(*arguments, 0, 1)
    else:
        # In about nanoseconds: each entry is copied in and out, and then updated n times.
        shares = split(count, work=G.size * (64 + n) // 48, most=threads)
        failures = sum(in_parallel(_transform, [(*arguments, *share) for share in shares]))
    return R, (~done).nonzero()[0] if failures else _NONE_UNDONE


@kernel()
def _transform(
    G: Array, h: Array, skew_tolerance: float, unpivoted: float, R: Array, done: Array, start: int, end: int
) -> int:
    """Matrices ``start`` to ``end`` of R. It counts those that are not ``done``: not skew, or too stiff."""
    n = G.shape[1]
    M = _work_space(n, R)
    largest_squared_row = unpivoted * min(1, limits.UNPIVOTED_SIZE / n)
    failures = 0
    for k in range(start, end):
        half_step = R.dtype.type(h[k if len(h) > 1 else 0])
        done[k] = _form_system(G[k], half_step, skew_tolerance, M)
        for i in range(n):
            # Leave out the 1 on the diagonal. NaN fails too.
            done[k] &= _dot(M[i], M[i], n) - 1 <= largest_squared_row
        if not done[k]:
            failures += 1
            continue
        _invert(M)
        # R = 2(I + hG)⁻¹ − I.
        for i in range(n):
            for j in range(n):
                R[k, i, j] = M[i, j] + M[i, j]
            R[k, i, i] -= 1
    return failures


@kernel()
def _form_system(G: Array, h: float, skew_tolerance: float, M: Array) -> bool:
    """Put I + h(G − Gᵀ)/2 into a work space, and say whether G was skew up to rounding."""
    n = len(G)
    half = M.dtype.type(0.5)
    mismatches = 0
    for i in range(n):
        for j in range(n):
            M[i, j] = (G[i, j] - G[j, i]) * half * h
            mismatches += G[i, j] != -G[j, i]
        M[i, i] += 1
    if not mismatches:
        return True
    asymmetry = peak = 0.0
    for i in range(n):
        for j in range(n):
            asymmetry = max(asymmetry, abs(G[i, j] + G[j, i]))
            peak = max(peak, abs(G[i, j]))
    return asymmetry <= skew_tolerance * peak


@kernel()
def _divide_rounding_up(count: int, group: int) -> int:
    return (count + group - 1) // group


@kernel()
def _work_space(n: int, like: Array) -> Array:
    """Room for an n × n matrix of this array's precision, with the identity around it."""
    lanes = BYTES // like.itemsize
    rows = _divide_rounding_up(n, PIVOTS) * PIVOTS
    # With an odd number of vectors in a row, a column is spread evenly over the sets of the cache.
    vectors = _divide_rounding_up(rows, lanes)
    if vectors % 2 == 0:
        vectors += 1
    columns = vectors * lanes
    space = aligned_vectors(rows * vectors, like)
    M = space[: rows * columns].reshape(rows, columns)
    for i in range(n, rows):
        M[i, i] = 1
    return M


@kernel()
def _invert(M: Array) -> None:
    """Gauss-Jordan inversion of a work space in place, without pivoting, by ``PIVOTS`` rows at a time.

    Each step clears its columns, which are then free to hold those of the identity, on their way to the inverse.
    """
    rows = len(M)
    factors = np.empty((rows, PIVOTS), M.dtype)
    for k in range(0, rows, PIVOTS):
        _eliminate_among_pivot_rows(M, k)
        # Each other row loses the multiples of the pivot rows that clear its entries in their columns.
        for i in range(rows):
            for j in range(PIVOTS):
                if k <= i < k + PIVOTS:
                    factors[i, j] = 0
                else:
                    factors[i, j] = M[np.uintp(i), np.uintp(k + j)]
                    M[np.uintp(i), np.uintp(k + j)] = 0
        _subtract_pivot_rows(M, k, factors)


@kernel()
def _vectors_in_use(M: Array) -> int:
    """How many vectors of a row hold entries of the matrix."""
    return _divide_rounding_up(len(M) * M.itemsize, BYTES)


@kernel()
def _eliminate_among_pivot_rows(M: Array, k: int) -> None:
    """Plain Gauss-Jordan steps on the ``PIVOTS`` rows from k on. The other rows wait."""
    stride = M.shape[1] * M.itemsize // BYTES
    for pivot in range(k, k + PIVOTS):
        inverse_pivot = splat(M, 1 / M[pivot, pivot])
        M[pivot, pivot] = 1
        for v in range(_vectors_in_use(M)):
            store(M, pivot * stride + v, load(M, pivot * stride + v) * inverse_pivot)
        for i in range(k, k + PIVOTS):
            if i != pivot:
                factor = splat(M, M[i, pivot])
                M[i, pivot] = 0
                for v in range(_vectors_in_use(M)):
                    store(M, i * stride + v, load(M, i * stride + v) - factor * load(M, pivot * stride + v))


@kernel()
def _subtract_pivot_rows(M: Array, k: int, factors: Array) -> None:
    """M −= factors·M[k : k + 4]. A strip of the pivot rows stays in registers while the other rows pass by."""
    stride = M.shape[1] * M.itemsize // BYTES
    for v in range(_vectors_in_use(M)):
        first = load(M, k * stride + v)
        second = load(M, (k + 1) * stride + v)
        third = load(M, (k + 2) * stride + v)
        fourth = load(M, (k + 3) * stride + v)
        for i in range(len(M)):
            entries = load(M, i * stride + v)
            entries = entries - splat(M, factors[i, 0]) * first
            entries = entries - splat(M, factors[i, 1]) * second
            entries = entries - splat(M, factors[i, 2]) * third
            entries = entries - splat(M, factors[i, 3]) * fourth
            store(M, i * stride + v, entries)


@kernel()
def invert(stack: Array) -> None:
    """Overwrite each matrix of a stack, which may be any view, with its inverse."""
    n = stack.shape[1]
    M = _work_space(n, stack)
    for matrix in stack:
        for i in range(n):
            for j in range(n):
                M[i, j] = matrix[i, j]
        _invert(M)
        for i in range(n):
            for j in range(n):
                matrix[i, j] = M[i, j]


@kernel("contract", "reassoc")
def _dot(first: Array, second: Array, n: int) -> float:
    total = 0.0
    for j in range(n):
        total += first[j] * second[j]
    return total


@kernel()
def step(G: Array, c: Array | None, x: Array, h: float, x_next: Array, m: Array) -> Measures:
    """Fill ``x_next`` and ``m``, as :meth:`refimpl.backend.Backend.small_step` describes them."""
    n = len(x)
    # Products are with hG, since one with G alone could underflow.
    hG = np.empty((n, n))
    K = _work_space(n, m)
    for i in range(n):
        for j in range(n):
            hG[i, j] = K[i, j] = h * G[i, j]
        K[i, i] += 1
    _invert(K)

    # The residual of m = 0 is r = x − hc. Each round adds K times the residual to m.
    r = np.empty(n)
    residual = np.empty(n)
    for i in range(n):
        r[i] = x[i] if c is None else x[i] - h * c[i]
        residual[i] = r[i]
        m[i] = 0
    for _ in range(ROUNDS):
        for i in range(n):
            m[i] += _dot(K[i], residual, n)
        for i in range(n):
            residual[i] = (r[i] - m[i]) - _dot(hG[i], m, n)

    defect = 0.0
    for i in range(n):
        x_next[i] = m[i] + (m[i] - x[i])
        defect += m[i] * (m[i] - r[i])
    x_norm = math.sqrt(_dot(x, x, n))
    m_norm = math.sqrt(_dot(m, m, n))
    residual_norm = math.sqrt(_dot(residual, residual, n))
    return x_norm, m_norm, residual_norm, defect
