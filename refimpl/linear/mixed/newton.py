"""Two ways to solve (I + G)[p; q] = [f; g] for G = [[0, −B], [Bᵀ, 0]].

This is the system of a midpoint step with h = 1. An interior-point iteration has it too, once each strategy is scaled
by a step size of its own. Eliminating p = f + Bq leaves (I + BᵀB)q = g − Bᵀf.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from refimpl._core.arrays import Array, to_host
from refimpl.backend import Backend

PairSolve: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
"""``solve(f, g)`` gives p and q."""

_REFLECTORS_AT_ONCE = 32
"""LAPACK's usual block size for QR."""


def by_cholesky(B: Array, backend: Backend) -> PairSolve:
    """The fast way. Forming BᵀB squares the condition number, so this fails once ‖B‖ nears 1/√eps, if B is singular."""
    B = backend.asarray(B)
    solve_normal_equations = backend.gram_cholesky(B, 1.0)

    def solve(f: Array, g: Array) -> tuple[Array, Array]:
        f = backend.asarray(f[None])
        q = solve_normal_equations(backend.asarray(g[None]) - backend.matmul(f, B))
        p = f + backend.matmul(q, B.T)
        return to_host(p)[0], to_host(q)[0]

    return solve


def by_qr(B: Array, backend: Backend) -> PairSolve:
    """The way that squares nothing, at about twice the cost. It overwrites B, which is stored by columns.

    q is the least-squares solution of [I; B]q = [g; −f], and p is minus the lower part of its residual.
    """
    n = B.shape[1]
    block = min(n, _REFLECTORS_AT_ONCE)
    R, reflectors, T, _ = lapack.dtpqrt(0, block, np.eye(n, order="F"), B, overwrite_a=True, overwrite_b=True)

    def solve(f: Array, g: Array) -> tuple[Array, Array]:
        in_range, outside, _ = lapack.dtpmqrt(0, reflectors, T, g[:, None], -f[:, None], trans="T")
        q, _ = lapack.dtrtrs(R, in_range)
        _, residual, _ = lapack.dtpmqrt(0, reflectors, T, np.zeros((n, 1)), outside)
        return -residual[:, 0], q[:, 0]

    return solve
