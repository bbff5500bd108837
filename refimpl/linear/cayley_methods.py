"""Three ways to compute the Cayley transform R = 2(I + hG)⁻¹ − I, and the choice among them.

An LU factorisation gives R with an error of about eps·h‖G‖. In an invariant plane that is harmless, since I + hG
is large there. In the kernel of G it changes lengths. So each matrix takes the cheapest way that keeps R orthogonal,
by its *stiffness* h‖G‖:

1. A mild one is inverted, and that is all. The mildest need no pivoting, which is faster still.
2. A stiffer one is inverted and then polished towards the nearest orthogonal matrix.
3. Where the inverse has no right digits left, R is built from the invariant planes, as a product of rotations.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, namespace, on_device, peak, power_of_two
from refimpl.backend import Backend
from refimpl.backend.elimination import is_halved
from refimpl.backend.limits import MOST_POLISHING_STEPS, UNPIVOTED

MILD = {FLOAT64: 64.0, FLOAT32: 16.0}
"""Up to this stiffness, the error of a pivoted LU in the same precision is too small to check for."""

POLISHABLE_DEFECT = 0.1
"""The largest defect ‖RᵀR − I‖_F that is polished. Four squarings take it to rounding level."""

POLISHABLE_STIFFNESS = 1e15
"""Near 1/eps the identity in I + hG is lost in rounding. R may then be nearly orthogonal and still wrong."""

POLISHED_DEFECT = 1e-8
"""About √eps: the step that measured such a defect has also squared it, down to rounding level."""

SAFE_FOR_HALVES = 4.0
"""Up to this stiffness, the h³‖G‖³ eps that inversion by halves can lose is too small to check for."""

PROBES = 8
PROBED_DEFECT = 256
"""Past it, (RᵀR − I)z must stay below this many eps for so many Gaussian vectors z. Random games reach about 70.

The promise allows 840 eps in float32. An entry that large would pass all eight probes once in 100,000 times.
"""

_ORDINARY_HALF_STEP = 1e30
"""A half step between this and its reciprocal is a normal float32."""

_NONE = np.empty(0, np.intp)


def transform(G: Array, h: Array, backend: Backend) -> Array:
    """R for a stack G (k, n, n) of exactly skew matrices, with a half step for each or one for all.

    h is float64, on the host.
    """
    # An overflow or a singular matrix shows as inf or NaN. Each comparison below counts those as failing.
    with np.errstate(all="ignore"):
        if backend.xp is not np or not _is_ordinary(h):
            return _at_any_stiffness(G, h, backend)
        hG = G * h.astype(G.dtype)[:, None, None]
        largest_squared_stiffness = peak(squared_stiffness(hG))
        to_redo = _needing_pivots(hG, largest_squared_stiffness)
        if len(to_redo) > len(G) / 2:
            return _at_any_stiffness(G, h, backend)

        # It is quicker to invert the whole stack than to pick out the mild matrices.
        R = _by_inverse(hG, backend.unpivoted_inverse)
        is_safe = largest_squared_stiffness <= SAFE_FOR_HALVES**2
        if is_halved(G) and not is_safe:
            inaccurate = _failing_probes(R)
            to_redo = np.union1d(to_redo, inaccurate) if len(to_redo) else inaccurate
        if len(to_redo):
            half_steps = h[to_redo] if len(h) > 1 else h
            R[to_redo] = _at_any_stiffness(G[to_redo], half_steps, backend)
        return R


def squared_stiffness(hG: Array) -> Array:
    """Singular values of a skew matrix come in pairs, so ‖hG‖_F/√2 bounds h‖G‖₂."""
    return namespace(hG).einsum("kij,kij->k", hG, hG) / 2


def _needing_pivots(hG: Array, largest_squared_stiffness: float) -> Array:
    """The indices of the matrices with a row too long for elimination without pivoting."""
    limit = UNPIVOTED[hG.dtype]
    if largest_squared_stiffness <= limit:
        return _NONE  # No row is longer than the stiffness.
    squared_rows = np.einsum("kij,kij->ki", hG, hG)
    return _exceeding(squared_rows, limit)


def _failing_probes(R: Array) -> Array:
    """The indices of the matrices that show a defect RᵀR − I on a few vectors."""
    Z = _probes(R.shape[-1], R.dtype)
    defects = R.swapaxes(1, 2) @ (R @ Z) - Z
    return _exceeding(defects.reshape(len(R), -1), PROBED_DEFECT * EPS[R.dtype])


def _is_ordinary(h: Array) -> bool:
    shortest = h.item(h.argmin())
    longest = h.item(h.argmax())
    return shortest > 1 / _ORDINARY_HALF_STEP and longest < _ORDINARY_HALF_STEP


def _exceeding(rows: Array, limit: float) -> Array:
    """The indices of the rows that have an entry larger than ``limit`` in size, or NaN."""
    if peak(rows) <= limit:
        return _NONE
    return np.flatnonzero(~(abs(rows) <= limit).all(axis=1))


@lru_cache(maxsize=16)
def _probes(n: int, dtype: np.dtype) -> Array:
    return np.random.default_rng(0).standard_normal((n, PROBES)).astype(dtype)


def _at_any_stiffness(G: Array, h: Array, backend: Backend) -> Array:
    """R, which may be float64 where G is float32."""
    xp = backend.xp
    h = xp.broadcast_to(xp.asarray(h), (len(G),))
    hG = G * h[:, None, None]
    stiffness = xp.sqrt(squared_stiffness(hG))
    stiffest = float(stiffness.max())
    if stiffest <= MILD[G.dtype]:
        return _by_inverse(hG.astype(G.dtype, copy=False), backend.inverse)

    # Otherwise the work is in float64. For a float32 result, that alone makes far stiffer matrices mild.
    precision_to_spare = EPS[G.dtype] / EPS[FLOAT64]
    # The loss of inversion by halves grows like the cube of the stiffness.
    if xp is np and stiffest <= SAFE_FOR_HALVES * precision_to_spare ** (1 / 3):
        return _by_inverse(hG, backend.unpivoted_inverse)
    R = _by_inverse(xp.ascontiguousarray(hG), backend.inverse)
    mild = stiffness <= MILD[FLOAT64] * precision_to_spare
    pending = xp.flatnonzero(~mild)
    for _ in range(MOST_POLISHING_STEPS):
        if not len(pending):
            break
        R[pending], defect = _polish(R[pending], backend)
        polishable = (defect < POLISHABLE_DEFECT) & (stiffness[pending] < POLISHABLE_STIFFNESS)
        for index in pending[~polishable].tolist():
            R[index] = _by_planes(G[index].astype(FLOAT64), float(h[index]), backend)
        pending = pending[polishable & (defect > POLISHED_DEFECT)]
    return R


def _by_inverse(hG: Array, inverse: Callable[[Array], Array]) -> Array:
    """2(I + hG)⁻¹ − I. The argument is overwritten."""
    # The diagonal of a skew matrix is zero, so this adds the identity.
    _diagonals(hG)[:] = 1
    R = inverse(hG)
    R *= 2
    _diagonals(R)[:] -= 1
    return R


def _diagonals(stack: Array) -> Array:
    """A writable view of the diagonals of a stack."""
    return stack.diagonal(axis1=1, axis2=2) if on_device(stack) else np.einsum("kii->ki", stack)


def _polish(R: Array, backend: Backend) -> tuple[Array, Array]:
    """The Newton-Schulz step R − RE/2 with E = RᵀR − I, which squares E, and the defect ‖E‖_F before the step.

    See Higham, Functions of Matrices, SIAM, 2008, chapter 8.
    """
    xp = backend.xp

    def matmul(A: Array, B: Array) -> Array:
        # A matrix that fills a block alone is large, and belongs with the BLAS that factored it.
        return backend.matmul(A[0], B[0])[None] if len(A) == 1 else xp.matmul(A, B)

    E = matmul(R.swapaxes(1, 2), R) - xp.eye(R.shape[-1])
    defect = xp.sqrt((E * E).sum(axis=(1, 2)))
    return R - matmul(R, E) / 2, defect


def _by_planes(G: Array, h: float, backend: Backend) -> Array:
    """Turn each invariant plane (u, v) by its angle θ: u goes to u·cos θ + v·sin θ, and v to v·cos θ − u·sin θ."""
    xp = backend.xp
    unit = float(power_of_two(abs(G).max().item()))
    U, omega, V = backend.skew_planes(G / unit)
    U = U[:, : len(omega)]
    # The half step for G/unit must stay finite, since inf·0 would give a zero frequency no angle.
    scaled_h = min(h * unit, float(np.finfo(FLOAT64).max))
    theta = 2 * xp.arctan(scaled_h * omega)
    cos_minus_one = xp.cos(theta) - 1
    sin = xp.sin(theta)
    # R is the identity plus what each plane moves, which leaves the kernel alone without needing its basis.
    movement = xp.hstack([U * cos_minus_one + V * sin, V * cos_minus_one - U * sin])
    return backend.matmul(movement, xp.hstack([U, V]).T) + xp.eye(len(G))
