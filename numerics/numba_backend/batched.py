"""The Cayley transform of many small matrices, with one matrix in each SIMD lane.

Vector i·n + j of a tile holds entry (i, j) of as many matrices as there are lanes.
"""

import numpy as np

from .lanes import BYTES, larger_magnitude, load, splat, store, transpose
from .runtime import kernel


@kernel()
def cayley(
    G: np.ndarray,
    h: np.ndarray,
    n: int,
    limits: np.ndarray,
    R: np.ndarray,
    done: np.ndarray,
    lo: int,
    hi: int,
) -> None:
    """R = 2(I + hG)⁻¹ − I for matrices lo to hi. ``done`` is False where one is not skew, or too stiff."""
    skew_tolerance, unpivoted, eps = limits[0], limits[1], limits[2]
    lanes, size = BYTES // R.itemsize, n * n
    space = np.zeros((3 * size + 6) * lanes, R.dtype)
    space = space[(BYTES - np.intp(space.ctypes.data) % BYTES) // R.itemsize :]
    tile, spare, notes = space[: size * lanes], space[size * lanes :], space[3 * size * lanes :]
    swaps = np.empty((n, lanes), np.intp)
    for first in range(lo, hi, lanes):
        count = min(lanes, hi - first)
        _interleave(G, first * size, tile, size, count, lanes)
        for lane in range(count):
            notes[lane] = h[first + lane if len(h) > 1 else 0]
        _shift_and_measure(tile, n, notes)
        stiff = False
        for lane in range(count):
            squares, row_squares = notes[3 * lanes + lane], notes[4 * lanes + lane]
            skew = notes[lanes + lane] <= skew_tolerance * notes[2 * lanes + lane]
            done[first + lane] = skew and squares * eps * eps < 1e-4
            stiff |= done[first + lane] and row_squares > unpivoted
        if stiff:
            _invert_with_pivoting(tile, n, swaps)
        else:
            for k in range(n):
                _eliminate(tile, n, k)
        _double_less_identity(tile, n)
        if stiff:
            _polish(tile, n, spare, notes, done[first : first + count], eps)
        _separate(tile, R, first * size, size, count, lanes)


@kernel()
def _interleave(G: np.ndarray, start: int, tile: np.ndarray, size: int, count: int, lanes: int) -> None:
    if count == lanes and size >= lanes:
        for block in range(0, size, lanes):
            entry = min(block, size - lanes)
            transpose(G, start + entry, size, tile, entry * lanes, lanes)
    else:
        for lane in range(lanes):
            for entry in range(size):
                tile[np.uintp(entry * lanes + lane)] = G[np.uintp(start + min(lane, count - 1) * size + entry)]


@kernel()
def _separate(tile: np.ndarray, R: np.ndarray, start: int, size: int, count: int, lanes: int) -> None:
    if count == lanes and size >= lanes:
        for block in range(0, size, lanes):
            entry = min(block, size - lanes)
            transpose(tile, entry * lanes, lanes, R, start + entry, size)
    else:
        for lane in range(count):
            for entry in range(size):
                R[np.uintp(start + lane * size + entry)] = tile[np.uintp(entry * lanes + lane)]


@kernel()
def _shift_and_measure(tile: np.ndarray, n: int, notes: np.ndarray) -> None:
    """G → I + h(G − Gᵀ)/2, with h in notes 0.

    Notes 1 to 4 get max|G + Gᵀ|, max|G|, ‖hG‖_F² (NaN for input that is not finite) and the largest squared
    row norm of hG.
    """
    h, zero, half = load(notes, 0), splat(tile, 0), splat(tile, 0.5)
    defect = largest = squares = row_squares = zero
    for i in range(n):
        row = zero
        for j in range(i):
            s = load(tile, i * n + j)
            row = row + s * s
        for j in range(i, n):
            a, b = load(tile, i * n + j), load(tile, j * n + i)
            defect = larger_magnitude(defect, a + b)
            largest = larger_magnitude(largest, larger_magnitude(larger_magnitude(zero, a), b))
            s = (a - b) * half * h
            store(tile, i * n + j, s)
            store(tile, j * n + i, zero - s)
            row = row + s * s
        store(tile, i * n + i, splat(tile, 1))
        squares, row_squares = squares + row, larger_magnitude(row_squares, row)
    store(notes, 1, defect)
    store(notes, 2, largest)
    store(notes, 3, squares)
    store(notes, 4, row_squares)


@kernel()
def _eliminate(tile: np.ndarray, n: int, k: int) -> None:
    """Step k of Gauss-Jordan inversion in place."""
    zero, one = splat(tile, 0), splat(tile, 1)
    inverse = one / load(tile, k * n + k)
    store(tile, k * n + k, one)
    for j in range(n):
        store(tile, k * n + j, load(tile, k * n + j) * inverse)
    for i in range(n):
        if i != k:
            factor = load(tile, i * n + k)
            store(tile, i * n + k, zero)
            for j in range(n):
                store(tile, i * n + j, load(tile, i * n + j) - factor * load(tile, k * n + j))


@kernel()
def _invert_with_pivoting(tile: np.ndarray, n: int, swaps: np.ndarray) -> None:
    lanes = swaps.shape[1]
    for k in range(n):
        for lane in range(lanes):
            best, largest = k, tile.dtype.type(0)
            for i in range(k, n):
                candidate = abs(tile[np.uintp((i * n + k) * lanes + lane)])
                best = i if candidate > largest else best
                largest = max(largest, candidate)
            swaps[k, lane] = best
            _swap(tile, k * n * lanes + lane, best * n * lanes + lane, lanes, n)
        _eliminate(tile, n, k)
    for k in range(n - 1, -1, -1):
        for lane in range(lanes):
            _swap(tile, k * lanes + lane, swaps[k, lane] * lanes + lane, n * lanes, n)


@kernel()
def _swap(tile: np.ndarray, a: int, b: int, stride: int, length: int) -> None:
    for step in range(length):
        i, j = np.uintp(a + step * stride), np.uintp(b + step * stride)
        tile[i], tile[j] = tile[j], tile[i]


@kernel()
def _double_less_identity(tile: np.ndarray, n: int) -> None:
    for entry in range(n * n):
        store(tile, entry, load(tile, entry) + load(tile, entry))
    for i in range(n):
        store(tile, i * n + i, load(tile, i * n + i) - splat(tile, 1))


@kernel()
def _polish(tile: np.ndarray, n: int, spare: np.ndarray, notes: np.ndarray, done: np.ndarray, eps: float) -> None:
    """Newton-Schulz steps R −= (RRᵀ − I)R/2, each of which squares the defect."""
    zero, half = splat(tile, 0), splat(tile, 0.5)
    for _ in range(8):
        squares = zero
        for i in range(n):
            for j in range(i + 1):
                E = splat(tile, -1 if i == j else 0)
                for k in range(n):
                    E = E + load(tile, i * n + k) * load(tile, j * n + k)
                store(spare, i * n + j, E * half)
                store(spare, j * n + i, E * half)
                squares = squares + E * E
        store(notes, 1, squares)
        worst = 0.0
        for lane in range(len(done)):
            done[lane] &= notes[BYTES // tile.itemsize + lane] < 0.005
            if done[lane]:
                worst = max(worst, notes[BYTES // tile.itemsize + lane])
        if worst < (32 * eps) ** 2:
            return
        for j in range(n):
            for k in range(n):
                store(spare, n * n + k, load(tile, k * n + j))
            for i in range(n):
                value = load(spare, n * n + i)
                for k in range(n):
                    value = value - load(spare, i * n + k) * load(spare, n * n + k)
                store(tile, i * n + j, value)
        if worst < eps:
            return
