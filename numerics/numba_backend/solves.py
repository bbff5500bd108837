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
    """Gaussian elimination in place, without pivoting. The diagonal is left with the reciprocals of the pivots."""
    one = splat(tile, 1)
    for k in range(n):
        inverse_pivot = one / load(tile, k * n + k)
        store(tile, k * n + k, inverse_pivot)
        for i in range(k + 1, n):
            factor = load(tile, i * n + k) * inverse_pivot
            store(tile, i * n + k, factor)
            for j in range(k + 1, n):
                store(tile, i * n + j, load(tile, i * n + j) - factor * load(tile, k * n + j))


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
