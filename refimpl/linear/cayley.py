"""The Cayley transform: one midpoint step as an orthogonal matrix."""

from typing import Any

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, namespace, on_device, power_of_two
from refimpl.backend import Backend, resolve
from refimpl.linear.schur import half_steps

UNPIVOTED = {FLOAT64: 256.0, FLOAT32: 32.0}
"""Backends may eliminate without pivoting while no row of hG has a larger squared norm: that is the growth."""

# Up to this h‖G‖, the rounding of a pivoted LU is too small to check for.
_MILD = {FLOAT64: 64.0, FLOAT32: 16.0}
# The most entries handled at once, which keeps temporary arrays small beside the result.
_BLOCK = 1 << 16


def rotation_angle(omega: Any, eta: Any) -> Array:
    r"""Angle by which one midpoint step turns a plane of frequency ``omega``, counter-clockwise.

    .. math:: \theta = 2 \arctan(\eta \omega / 2)
    """
    given = eta if np.isscalar(omega) and not isinstance(omega, np.generic) else omega
    dtype = inputs.real_array(given, "omega" if given is omega else "eta").dtype
    omega = inputs.real_array(omega, "omega")
    inputs.finite_peak(omega, "omega")
    xp = namespace(omega)
    with np.errstate(over="ignore"):
        return (2 * xp.arctan(xp.asarray(inputs.step_sizes(eta)) / 2 * omega.astype(FLOAT64))).astype(dtype)


def cayley(G: Any, eta: Any, *, backend: str | Backend | None = None) -> Array:
    r"""The orthogonal matrix of one step, for a skew ``G`` of shape (..., n, n).

    .. math:: R = (I + hG)^{-1} (I - hG) = 2 (I + hG)^{-1} - I, \qquad h = \eta / 2

    ``eta`` broadcasts against the batch dimensions. R is orthogonal to rounding at every step size.
    """
    G = inputs.real_array(G, "G")
    inputs.require_square(G.shape)
    h = inputs.step_sizes(eta) / 2
    backend = resolve(backend, G, eta)
    xp, n, given = backend.xp, G.shape[-1], G
    G = backend.asarray(G)
    if h.ndim:
        batch = inputs.batch_shape(G.shape, h.shape)
        G, h = xp.broadcast_to(G, (*batch, n, n)), np.broadcast_to(h, batch)
    shape, G, h = G.shape, G.reshape(-1, n, n), h.reshape(-1)
    R, left = backend.small_cayley(G, h) or (xp.empty(G.shape, G.dtype), None)
    count = len(G) if left is None else len(left)
    block = max(1, _BLOCK // n**2 if xp is np else len(G) // 16, 4096 // n**2 if on_device(G) else 1)
    for start in range(0, count, block):
        part = slice(start, start + block) if left is None else left[start : start + block]
        try:
            skew = inputs.skew_part(G[part])
        except ValueError:
            inputs.skew_part(given)  # The same error, with the index that the caller knows.
            raise
        R[part] = _transform(skew, xp.asarray(h)[part] if len(h) > 1 else xp.full(len(skew), h[0]), backend)
    return R.reshape(shape)


def _transform(G: Array, h: Array, backend: Backend) -> Array:
    """Each matrix takes the cheapest way that keeps it orthogonal: LU, LU and polishing, or its planes."""
    xp = backend.xp
    with np.errstate(all="ignore"):
        hG = G * h[:, None, None]
        stiffness = xp.sqrt(xp.einsum("kij,kij->k", hG, hG) / 2)
        mild = bool((stiffness <= _MILD[G.dtype]).all())
        R = _by_inverse(
            hG.astype(G.dtype, copy=False) if mild else hG, backend, float(stiffness.max()) ** 2 <= UNPIVOTED[G.dtype]
        )
        if mild:
            return R
        pending = xp.flatnonzero(~(stiffness <= _MILD[FLOAT64] * EPS[G.dtype] / EPS[FLOAT64]))
        for _ in range(6):
            if not len(pending):
                break
            R[pending], defect = _polish(R[pending], backend)
            hopeless = ~((defect < 0.1) & (stiffness[pending] < 1e15))
            for index in pending[hopeless].tolist():
                R[index] = _by_planes(G[index].astype(FLOAT64), float(h[index]), backend)
            pending = pending[~hopeless & (defect > 1e-8)]
    return R


def _by_inverse(hG: Array, backend: Backend, mild: bool) -> Array:
    n = hG.shape[-1]
    hG.reshape(-1, n * n)[:, :: n + 1] = 1
    if backend.xp is np and n <= 10 and len(hG) >= 64 and mild:
        R = _eliminated(hG)
    else:
        R = backend.xp.ascontiguousarray(backend.inverse(hG))
    R *= 2
    R.reshape(-1, n * n)[:, :: n + 1] -= 1
    return R


def _eliminated(stack: np.ndarray) -> np.ndarray:
    """Gauss-Jordan inversion without pivoting, with the batch innermost. LAPACK pays dearly for each tiny matrix."""
    M = stack.transpose(1, 2, 0).copy()
    for k in range(len(M)):
        column = M[:, k].copy()
        M[:, k], M[k, k] = 0, 1
        M[k] /= column[k]
        column[k] = 0
        M -= column[:, None] * M[k]
    return M.transpose(2, 0, 1).copy()


def _polish(R: Array, backend: Backend) -> tuple[Array, Array]:
    """A Newton-Schulz step towards the nearest orthogonal matrix, which squares the defect ‖RᵀR − I‖.

    LU's error of eps·h‖G‖ sits in the kernel of G, where it changes lengths. This takes it out.
    """
    xp, n = backend.xp, R.shape[-1]
    matmul = xp.matmul if len(R) > 1 else lambda A, B: backend.matmul(A[0], B[0])[None]
    E = matmul(R.swapaxes(1, 2), R) - xp.eye(n)
    return R - matmul(R, E) / 2, xp.sqrt((E * E).sum(axis=(1, 2)))


def _by_planes(G: Array, h: float, backend: Backend) -> Array:
    """Turn each Schur plane by its angle."""
    xp, unit = backend.xp, float(power_of_two(float(abs(G).max())))
    U, omega, V = backend.skew_planes(G / unit)
    U = U[:, : len(omega)]
    theta = 2 * xp.arctan(half_steps(h, unit) * omega)
    shrink, sin = xp.cos(theta) - 1, xp.sin(theta)
    moved = xp.hstack([U * shrink + V * sin, V * shrink - U * sin])
    return backend.matmul(moved, xp.hstack([U, V]).T) + xp.eye(len(G))
