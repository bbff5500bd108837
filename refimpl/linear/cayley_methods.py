"""Three ways to compute the Cayley transform R = 2(I + hG)⁻¹ − I, and the choice among them.

An LU factorisation gives R with an error of about eps·h‖G‖. In an invariant plane that is harmless, since I + hG
is large there. In the kernel of G it changes lengths. So each matrix takes the cheapest way that keeps R orthogonal,
by its *stiffness* h‖G‖:

1. A mild one is inverted, and that is all.
2. A stiffer one is inverted and then polished towards the nearest orthogonal matrix.
3. Where the inverse has no right digits left, R is built from the invariant planes, as a product of rotations.
"""

import numpy as np

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, power_of_two
from refimpl.backend import NUMPY, Backend
from refimpl.backend.limits import MOST_POLISHING_STEPS, UNPIVOTED

MILD = {FLOAT64: 64.0, FLOAT32: 16.0}
"""Up to this stiffness, the error of a pivoted LU in the same precision is too small to check for."""

POLISHABLE_DEFECT = 0.1
"""The largest defect ‖RᵀR − I‖_F that is polished. Four squarings take it to rounding level."""

POLISHABLE_STIFFNESS = 1e15
"""Near 1/eps the identity in I + hG is lost in rounding. R may then be nearly orthogonal and still wrong."""

POLISHED_DEFECT = 1e-8
"""About √eps: the step that measured such a defect has also squared it, down to rounding level."""

LARGEST_TINY_MATRIX = 10
FEWEST_TINY_MATRICES = 64
"""From this many matrices up to that size, LAPACK's cost for each call outweighs n passes of NumPy over all."""


def transform(G: Array, h: Array, backend: Backend) -> Array:
    """R for a stack G (k, n, n) of exactly skew matrices, with one float64 half step h for each."""
    xp = backend.xp
    # An overflow or a singular matrix shows as inf or NaN. Each comparison below counts those as failing.
    with np.errstate(all="ignore"):
        hG = G * h[:, None, None]
        # Singular values of a skew matrix come in pairs, so ‖hG‖_F/√2 bounds h‖G‖₂.
        stiffness = xp.sqrt(xp.einsum("kij,kij->k", hG, hG) / 2)
        stiffest = float(stiffness.max())
        needs_pivoting = not stiffest * stiffest <= UNPIVOTED[G.dtype]
        if stiffest <= MILD[G.dtype]:
            return _by_inverse(hG.astype(G.dtype, copy=False), backend, needs_pivoting)

        # Otherwise the work is in float64. For a float32 result, that alone makes far stiffer matrices mild.
        R = _by_inverse(hG, backend, needs_pivoting)
        mild = stiffness <= MILD[FLOAT64] * EPS[G.dtype] / EPS[FLOAT64]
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


def _by_inverse(hG: Array, backend: Backend, needs_pivoting: bool) -> Array:
    """2(I + hG)⁻¹ − I. The argument is overwritten."""
    count, n, _ = hG.shape
    # The diagonal of a skew matrix is zero, so this adds the identity.
    _diagonals(hG)[:] = 1
    many_and_tiny = n <= LARGEST_TINY_MATRIX and count >= FEWEST_TINY_MATRICES
    # Any other backend, even a subclass of NumPy's, has the right to see its own ``inverse`` called.
    if backend is NUMPY and many_and_tiny and not needs_pivoting:
        R = _invert_without_pivoting(hG)
    else:
        R = backend.xp.ascontiguousarray(backend.inverse(hG))
    R *= 2
    _diagonals(R)[:] -= 1
    return R


def _diagonals(stack: Array) -> Array:
    """A writable view of the diagonals of a C-ordered stack."""
    n = stack.shape[-1]
    return stack.reshape(-1, n * n)[:, :: n + 1]


def _invert_without_pivoting(stack: Array) -> Array:
    """Gauss-Jordan inversion in place, with the batch as the innermost axis, so that NumPy's loops are long."""
    M = stack.transpose(1, 2, 0).copy()
    for k in range(len(M)):
        # Step k clears column k, which is then free to hold column k of the identity, on its way to the inverse.
        column = M[:, k].copy()
        M[:, k] = 0
        M[k, k] = 1
        M[k] /= column[k]
        column[k] = 0
        M -= column[:, None] * M[k]
    return M.transpose(2, 0, 1).copy()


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
