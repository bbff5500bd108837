"""The Cayley transform R = 2(I + hG)⁻¹ − I of many small matrices, with one matrix in each SIMD lane.

A *tile* holds as many matrices as a vector has lanes: its vector i·n + j is entry (i, j) of all of them. So the
code below reads like the algorithm for one matrix, and works on 8 or 16 at once. Indices into plain arrays are
cast to unsigned, since numba would otherwise test each for being negative.
"""

import numpy as np

from numerics.numba_backend.lanes import BYTES, larger_magnitude, load, splat, store, transpose
from numerics.numba_backend.runtime import in_parallel, kernel, split
from refimpl._core.arrays import EPS, Array
from refimpl._core.inputs import SKEW_TOLERANCE
from refimpl.backend import limits

LARGEST_SMALL_GAME = 64
"""At this size a tile takes 256 KiB. Larger ones outgrow the cache, and LAPACK is efficient on such matrices."""

MOST_LANES = BYTES // 4
"""The lanes of a float32 vector. A thread's share starts at a multiple of it, so that its tiles are full."""

# Beside the tile are the *notes*, with one number for each matrix in each of these vectors.
HALF_STEP = 0
ASYMMETRY = 1  # max|G + Gᵀ|
PEAK = 2  # max|G|
SQUARED_NORM = 3  # ‖hG‖_F², which is not finite if G is not
LARGEST_SQUARED_ROW = 4  # The largest squared norm of a row of hG
SQUARED_DEFECT = 5  # ‖RRᵀ − I‖_F², over the lower triangle
NOTES = 6


def small_cayley(G: Array, h: Array, threads: int) -> tuple[Array, Array]:
    """The transforms of a stack (k, n, n), and the indices of the matrices that were left undone."""
    count, n, _ = G.shape
    eps = EPS[G.dtype]
    R = np.empty(G.shape, G.dtype)
    done = np.empty(count, np.bool_)
    arguments = (flat(G), h.copy(), n, SKEW_TOLERANCE * eps, limits.UNPIVOTED[G.dtype], eps, R.reshape(-1), done)
    # In about nanoseconds: each entry is copied in and out, and then updated n times.
    work = count * n * n * (8 + n) // 32
    in_parallel(_transform, [(*arguments, *share) for share in split(count, work, MOST_LANES, threads)])
    return R, (~done).nonzero()[0]


def flat(stack: Array) -> Array:
    """An input as kernels take it. Read-only arrays are a type of their own, so always passing one compiles less."""
    entries = np.ascontiguousarray(stack).reshape(-1)
    entries.flags.writeable = False
    return entries


@kernel()
def _transform(
    G: Array,
    h: Array,
    n: int,
    skew_tolerance: float,
    unpivoted: float,
    eps: float,
    R: Array,
    done: Array,
    start: int,
    end: int,
) -> None:
    """Matrices ``start`` to ``end`` of the flat stack R. ``done`` is False where one is not skew, or too stiff."""
    lanes = BYTES // R.itemsize
    size = n * n
    # One allocation holds the tile, two tiles of scratch and the notes.
    space = aligned_vectors(3 * size + NOTES, R)
    tile = space[: size * lanes]
    scratch = space[size * lanes :]
    notes = space[3 * size * lanes :]
    swaps = np.empty((n, lanes), np.intp)

    for first in range(start, end, lanes):
        count = min(lanes, end - first)
        load_systems(G, h, first, count, n, tile, notes)

        # The lanes move together, so one stiff matrix makes the whole tile pivot.
        stiff = False
        for lane in range(count):
            in_reach = notes[SQUARED_NORM * lanes + lane] * eps * eps < limits.INVERTIBLE**2
            done[first + lane] = in_reach and is_skew(notes, lane, skew_tolerance)
            stiff |= done[first + lane] and notes[LARGEST_SQUARED_ROW * lanes + lane] > unpivoted

        if stiff:
            _invert_with_pivoting(tile, n, swaps)
        else:
            for k in range(n):
                _eliminate(tile, n, k)
        _double_and_subtract_identity(tile, n)
        if stiff:
            _polish(tile, n, scratch, notes, done[first : first + count], eps)
        separate(tile, R, first * size, size, count, lanes)


@kernel()
def aligned_vectors(count: int, like: Array) -> Array:
    """Zeros for at least ``count`` vectors. One more is allocated, so that they can start on a cache line."""
    space = np.zeros((count + 1) * (BYTES // like.itemsize), like.dtype)
    return space[(BYTES - np.intp(space.ctypes.data) % BYTES) // like.itemsize :]


@kernel()
def load_systems(G: Array, h: Array, first: int, count: int, n: int, tile: Array, notes: Array) -> None:
    """Fill a tile with I + hG for ``count`` matrices of the flat stack, from number ``first`` on, and take notes."""
    lanes = BYTES // tile.itemsize
    interleave(G, first * n * n, tile, n * n, count, lanes)
    for lane in range(count):
        notes[HALF_STEP * lanes + lane] = h[first + lane if len(h) > 1 else 0]
    _form_system(tile, n, notes)


@kernel()
def is_skew(notes: Array, lane: int, tolerance: float) -> bool:
    lanes = BYTES // notes.itemsize
    return notes[ASYMMETRY * lanes + lane] <= tolerance * notes[PEAK * lanes + lane]


@kernel()
def interleave(G: Array, start: int, tile: Array, size: int, count: int, lanes: int) -> None:
    """Copy ``count`` matrices of ``size`` entries, from ``G[start]`` on, into the lanes of a tile."""
    if count == lanes and size >= lanes:
        for block in range(0, size, lanes):
            # The last block overlaps the one before it, so as not to run past the end.
            entry = min(block, size - lanes)
            transpose(G, start + entry, size, tile, entry * lanes, lanes)
    else:
        for entry in range(size):
            for lane in range(lanes):
                # Idle lanes repeat the last matrix.
                matrix = min(lane, count - 1)
                tile[np.uintp(entry * lanes + lane)] = G[np.uintp(start + matrix * size + entry)]


@kernel()
def separate(tile: Array, R: Array, start: int, size: int, count: int, lanes: int) -> None:
    """The inverse of ``interleave``."""
    if count == lanes and size >= lanes:
        for block in range(0, size, lanes):
            entry = min(block, size - lanes)
            transpose(tile, entry * lanes, lanes, R, start + entry, size)
    else:
        for entry in range(size):
            for lane in range(count):
                R[np.uintp(start + lane * size + entry)] = tile[np.uintp(entry * lanes + lane)]


@kernel()
def _form_system(tile: Array, n: int, notes: Array) -> None:
    """Replace G by I + h(G − Gᵀ)/2, and note its sizes in the same pass."""
    h = load(notes, HALF_STEP)
    zero = splat(tile, 0)
    half = splat(tile, 0.5)
    asymmetry = peak = squared_norm = largest_squared_row = zero
    for i in range(n):
        squared_row = zero
        # Left of the diagonal, the rows above have already put the entries of hG.
        for j in range(i):
            entry = load(tile, i * n + j)
            squared_row = squared_row + entry * entry
        for j in range(i, n):
            upper = load(tile, i * n + j)
            lower = load(tile, j * n + i)
            asymmetry = larger_magnitude(asymmetry, upper + lower)
            peak = larger_magnitude(peak, larger_magnitude(larger_magnitude(zero, upper), lower))
            entry = (upper - lower) * half * h
            store(tile, i * n + j, entry)
            store(tile, j * n + i, zero - entry)
            squared_row = squared_row + entry * entry
        store(tile, i * n + i, splat(tile, 1))
        squared_norm = squared_norm + squared_row
        largest_squared_row = larger_magnitude(largest_squared_row, squared_row)
    store(notes, ASYMMETRY, asymmetry)
    store(notes, PEAK, peak)
    store(notes, SQUARED_NORM, squared_norm)
    store(notes, LARGEST_SQUARED_ROW, largest_squared_row)


@kernel()
def _eliminate(tile: Array, n: int, k: int) -> None:
    """Step k of Gauss-Jordan inversion in place.

    The step clears column k, so that column is free to hold column k of the identity, which turns into the inverse.
    """
    zero = splat(tile, 0)
    one = splat(tile, 1)
    inverse_pivot = one / load(tile, k * n + k)
    store(tile, k * n + k, one)
    for j in range(n):
        store(tile, k * n + j, load(tile, k * n + j) * inverse_pivot)
    for i in range(n):
        if i != k:
            factor = load(tile, i * n + k)
            store(tile, i * n + k, zero)
            for j in range(n):
                store(tile, i * n + j, load(tile, i * n + j) - factor * load(tile, k * n + j))


@kernel()
def _invert_with_pivoting(tile: Array, n: int, swaps: Array) -> None:
    """Gauss-Jordan inversion with partial pivoting. Each lane has its own pivots, which are found one by one."""
    lanes = swaps.shape[1]
    for k in range(n):
        for lane in range(lanes):
            pivot_row = k
            largest = tile.dtype.type(0)
            for i in range(k, n):
                candidate = abs(tile[np.uintp((i * n + k) * lanes + lane)])
                pivot_row = i if candidate > largest else pivot_row
                largest = max(largest, candidate)
            swaps[k, lane] = pivot_row
            _swap(tile, k * n * lanes + lane, pivot_row * n * lanes + lane, lanes, n)
        _eliminate(tile, n, k)
    # Swapping rows of a matrix swaps columns of its inverse. Undo that, last swap first.
    for k in range(n - 1, -1, -1):
        for lane in range(lanes):
            _swap(tile, k * lanes + lane, swaps[k, lane] * lanes + lane, n * lanes, n)


@kernel()
def _swap(tile: Array, first: int, second: int, stride: int, length: int) -> None:
    """Swap two rows or two columns of one matrix, which start at these entries of the tile."""
    for step in range(length):
        i = np.uintp(first + step * stride)
        j = np.uintp(second + step * stride)
        tile[i], tile[j] = tile[j], tile[i]


@kernel()
def _double_and_subtract_identity(tile: Array, n: int) -> None:
    for entry in range(n * n):
        store(tile, entry, load(tile, entry) + load(tile, entry))
    for i in range(n):
        store(tile, i * n + i, load(tile, i * n + i) - splat(tile, 1))


@kernel()
def _polish(tile: Array, n: int, scratch: Array, notes: Array, done: Array, eps: float) -> None:
    """Newton-Schulz steps R ← R − ER/2, each of which squares the defect E = RRᵀ − I.

    A matrix whose defect is too large for that is marked as not done.
    """
    lanes = BYTES // tile.itemsize
    for _ in range(limits.MOST_POLISHING_STEPS):
        _store_half_defect(tile, n, scratch, notes)
        worst = 0.0
        for lane in range(len(done)):
            squared_defect = notes[SQUARED_DEFECT * lanes + lane]
            done[lane] &= squared_defect < limits.POLISHABLE_SQUARED_DEFECT
            if done[lane]:
                worst = max(worst, squared_defect)
        if worst < (limits.NEGLIGIBLE_DEFECT * eps) ** 2:
            return
        _subtract_half_defect_times_tile(tile, n, scratch)
        # The new defect is about the old one squared, so it need not be measured.
        if worst < eps:
            return


@kernel()
def _store_half_defect(tile: Array, n: int, scratch: Array, notes: Array) -> None:
    """Put E/2 into the first tile of ``scratch``, and note the size of E = RRᵀ − I."""
    half = splat(tile, 0.5)
    squared_defect = splat(tile, 0)
    for i in range(n):
        for j in range(i + 1):
            E_ij = splat(tile, -1 if i == j else 0)
            for k in range(n):
                E_ij = E_ij + load(tile, i * n + k) * load(tile, j * n + k)
            store(scratch, i * n + j, E_ij * half)
            store(scratch, j * n + i, E_ij * half)
            squared_defect = squared_defect + E_ij * E_ij
    store(notes, SQUARED_DEFECT, squared_defect)


@kernel()
def _subtract_half_defect_times_tile(tile: Array, n: int, scratch: Array) -> None:
    """R ← R − (E/2)R in place, column by column. The old column is kept in ``scratch``, behind E/2."""
    old_column = n * n
    for j in range(n):
        for k in range(n):
            store(scratch, old_column + k, load(tile, k * n + j))
        for i in range(n):
            value = load(scratch, old_column + i)
            for k in range(n):
                value = value - load(scratch, i * n + k) * load(scratch, old_column + k)
            store(tile, i * n + j, value)
