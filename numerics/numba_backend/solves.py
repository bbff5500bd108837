"""The solves (I + hG)m = r of many small games, with one game in each SIMD lane, on the tiles of ``batched.py``."""

import numpy as np

from numerics.numba_backend import batched
from numerics.numba_backend.lanes import BYTES, load, splat, store
from numerics.numba_backend.runtime import in_parallel, kernel, split
from refimpl._core.arrays import EPS, Array
from refimpl._core.inputs import SKEW_TOLERANCE
from refimpl.backend import limits


def small_solve(G: Array, h: Array, r: Array, threads: int) -> tuple[Array, Array]:
    """The rows m, and for each game whether it is done."""
    count, n, _ = G.shape
    m = np.empty(r.shape, r.dtype)
    done = np.empty(count, np.bool_)
    skew_tolerance = SKEW_TOLERANCE * EPS[G.dtype]
    given = (batched.flat(G), h.copy(), batched.flat(r), n)
    arguments = (*given, skew_tolerance, limits.UNPIVOTED[G.dtype], m.reshape(-1), done)
    # In about nanoseconds: each entry is copied in, and then updated n/3 times.
    work = count * n * n * (16 + n) // 96
    in_parallel(_solve, [(*arguments, *share) for share in split(count, work, batched.MOST_LANES, threads)])
    return m, done


@kernel()
def _solve(
    G: Array,
    h: Array,
    r: Array,
    n: int,
    skew_tolerance: float,
    unpivoted: float,
    m: Array,
    done: Array,
    start: int,
    end: int,
) -> None:
    """Games ``start`` to ``end`` of the flat stacks. ``done`` is False where one is not skew, or needs pivoting."""
    lanes = BYTES // m.itemsize
    size = n * n
    space = batched.aligned_vectors(size + n + batched.NOTES, m)
    tile = space[: size * lanes]
    column = space[size * lanes : (size + n) * lanes]
    notes = space[(size + n) * lanes :]

    for first in range(start, end, lanes):
        count = min(lanes, end - first)
        batched.load_systems(G, h, first, count, n, tile, notes)
        for lane in range(count):
            mild = notes[batched.LARGEST_SQUARED_ROW * lanes + lane] <= unpivoted
            finite = np.isfinite(notes[batched.SQUARED_NORM * lanes + lane])
            done[first + lane] = mild and finite and batched.is_skew(notes, lane, skew_tolerance)
        if done[first : first + count].any():
            batched.interleave(r, first * n, column, n, count, lanes)
            _factor(tile, n)
            _substitute(tile, n, column)
            batched.separate(column, m, first * n, n, count, lanes)


@kernel()
def _factor(tile: Array, n: int) -> None:
    """Gaussian elimination in place, without pivoting. The diagonal is left with the reciprocals of the pivots.

    It takes the pivots k and k + 1 together, so that each entry below them is loaded and stored half as often.
    """
    one = splat(tile, 1)
    for k in range(0, n, 2):
        store(tile, k * n + k, one / load(tile, k * n + k))
        if k + 1 == n:
            return
        # Where the two pivot rows start in the tile.
        upper = k * n
        lower = upper + n
        factor = load(tile, lower + k) * load(tile, upper + k)
        store(tile, lower + k, factor)
        for j in range(k + 1, n):
            store(tile, lower + j, load(tile, lower + j) - factor * load(tile, upper + j))
        store(tile, lower + k + 1, one / load(tile, lower + k + 1))

        for row in range(lower + n, n * n, n):
            of_upper = load(tile, row + k) * load(tile, upper + k)
            of_lower = (load(tile, row + k + 1) - of_upper * load(tile, upper + k + 1)) * load(tile, lower + k + 1)
            store(tile, row + k, of_upper)
            store(tile, row + k + 1, of_lower)
            for j in range(k + 2, n):
                entry = load(tile, row + j) - of_upper * load(tile, upper + j)
                store(tile, row + j, entry - of_lower * load(tile, lower + j))


@kernel()
def _substitute(tile: Array, n: int, column: Array) -> None:
    """Replace the right side by the solution: forwards through L, and backwards through U."""
    for i in range(n):
        value = load(column, i)
        for j in range(i):
            value = value - load(tile, i * n + j) * load(column, j)
        store(column, i, value)
    for i in range(n - 1, -1, -1):
        value = load(column, i)
        for j in range(i + 1, n):
            value = value - load(tile, i * n + j) * load(column, j)
        store(column, i, value * load(tile, i * n + i))


def skew_outer_products(left: Array, right: Array, threads: int) -> Array:
    """The skew part of left·rightᵀ, for each pair of rows. The gradient of a solve in G is of this form."""
    count, n = left.shape
    products = np.empty((count, n, n), left.dtype)
    arguments = (batched.flat(left), batched.flat(right), n, products.reshape(-1))
    in_parallel(_skew_outer, [(*arguments, *share) for share in split(count, products.size // 2, most=threads)])
    return products


@kernel()
def _skew_outer(left: Array, right: Array, n: int, products: Array, start: int, end: int) -> None:
    half = products.dtype.type(0.5)
    for first in range(start * n, end * n, n):
        for i in range(first, first + n):
            left_i = left[np.uintp(i)]
            right_i = right[np.uintp(i)]
            for j in range(n):
                # Without fused multiply-adds, the mirror image gets exactly the negative of this.
                difference = left_i * right[np.uintp(first + j)] - left[np.uintp(first + j)] * right_i
                products[np.uintp(i * n + j)] = half * difference
