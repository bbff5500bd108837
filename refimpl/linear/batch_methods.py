"""Four ways to step a batch of games. Each game takes the cheapest one that keeps the promises of ``step``.

1. A backend's kernel takes games whose *stiffness* h‖G‖ is mild.
2. An LU factorisation in float64 takes the others. Its answer stands if it keeps the norm.
3. If it does not, and c = 0, then x⁺ = Rx with the orthogonal R of ``cayley``.
4. What is left goes to ``step``, one game at a time.
"""

from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, namespace, to_host
from refimpl.backend import Backend
from refimpl.linear.cayley import blocks_of, cayley
from refimpl.linear.cayley_methods import MILD, squared_stiffness
from refimpl.linear.forms import GENERAL, Form
from refimpl.linear.step import step
from refimpl.solvers.conservation import allowed_defect

LARGEST_ASSEMBLED_GAME = 256
"""Two players with more unknowns go straight to ``step``, which factors only the smaller player's block."""

FACTORABLE_STIFFNESS = 1e14
"""Nearer to 1/eps, the identity in I + hG is lost in rounding, and LU may meet a zero pivot."""


class Games(NamedTuple):
    """k games, with s states each."""

    form: Form
    matrices: Array
    """Of shape (k, ·, ·), and not checked yet."""
    h: np.ndarray
    """The half steps, on the host."""
    c: Array | None
    x: Array
    """Of shape (k, s, n), like c, and in the precision of the result."""

    @property
    def may_assemble(self) -> bool:
        return self.form is GENERAL or self.x.shape[-1] <= LARGEST_ASSEMBLED_GAME

    def part(self, indices: Array) -> "Games":
        c = None if self.c is None else self.c[indices]
        return Games(self.form, self.matrices[indices], self.h[to_host(indices)], c, self.x[indices])

    def right_side(self, dtype: np.dtype) -> Array:
        """r = x − hc."""
        x = self.x.astype(dtype, copy=False)
        if self.c is None:
            return x
        return x - namespace(x).asarray(self.h, dtype)[:, None, None] * self.c


def step_games(games: Games, backend: Backend) -> tuple[Array, Array]:
    """x⁺ and m, in the shape and precision of x."""
    # An overflow shows as inf or NaN, which sends its game on to the next way. ``step`` then explains it.
    with np.errstate(all="ignore"):
        x_next, m, pending = _by_kernel(games, backend)
        if len(pending) and games.may_assemble:
            failed = []
            for part in blocks_of(len(pending), games.matrices):
                block = pending[part]
                x_next[block], m[block], good = _by_factoring(games.part(block), backend)
                failed.append(block[~(good & _finite(x_next[block]))])
            pending = backend.xp.concatenate(failed)
    for index in pending.tolist():
        _by_step(games, index, backend, x_next[index], m[index])
    return x_next, m


def _finite(states: Array) -> Array:
    return namespace(states).isfinite(states).all(axis=(1, 2))


def _by_kernel(games: Games, backend: Backend) -> tuple[Array, Array, Array]:
    """x⁺, m and the indices of the games that are left undone."""
    xp = backend.xp
    x = games.x
    count, states, _ = x.shape
    solved = None
    if states == 1 and games.matrices.dtype == x.dtype and games.may_assemble:
        G = games.form.assembled(games.matrices)
        solved = backend.small_solve(G, games.h, games.right_side(x.dtype)[:, 0])
    if solved is None:
        return xp.empty(x.shape, x.dtype), xp.empty(x.shape, x.dtype), xp.arange(count)

    rows, done = solved
    m = rows[:, None]
    # x⁺ = 2m − x, summed as m + (m − x) so that 2m cannot overflow.
    x_next = m + (m - x)
    if not xp.isfinite(x_next).all():
        done &= _finite(x_next)
    return x_next, m, xp.flatnonzero(~done)


def _by_factoring(games: Games, backend: Backend) -> tuple[Array, Array, Array]:
    """x⁺ and m in float64, and for each game whether they can be trusted."""
    xp = backend.xp
    x = games.x
    G = games.form.assembled(games.form.checked(games.matrices))
    hG = xp.asarray(games.h)[:, None, None] * G
    stiffness = xp.sqrt(squared_stiffness(hG))
    factorable = stiffness < FACTORABLE_STIFFNESS
    hG[~factorable] = 0

    r = games.right_side(FLOAT64)
    m = xp.linalg.solve(xp.eye(G.shape[-1]) + hG, r.mT).mT
    x_next = m + (m - x)
    good = stiffness <= MILD[FLOAT64] * EPS[x.dtype] / EPS[FLOAT64]
    if not good.all():
        good |= factorable & _keeps_norm(x, r, m).all(axis=1)

    drifting = factorable & ~good
    if games.c is None and drifting.any():
        R = cayley(G[drifting].astype(FLOAT64), 2 * games.h[to_host(drifting)], backend=backend)
        x_next[drifting] = r[drifting] @ R.mT
        m[drifting] = r[drifting] / 2 + x_next[drifting] / 2
        good |= drifting
    return x_next, m, good


def _keeps_norm(x: Array, r: Array, m: Array) -> Array:
    """For each state, whether m·(m − r) = 0 to rounding. The exact m has that, since m·Gm = 0."""
    xp = namespace(m)
    eps = EPS[x.dtype]
    # In this unit, no square below overflows or underflows.
    unit = (abs(x) + abs(m)).max(axis=-1, keepdims=True) + np.finfo(FLOAT64).tiny
    x = x / unit
    r = r / unit
    m = m / unit
    x_norm, r_norm, m_norm = (xp.linalg.norm(rows, axis=-1) for rows in (x, r, m))
    defect = abs((m * (m - r)).sum(axis=-1))
    return defect <= allowed_defect(xp.maximum(x_norm, m_norm), m_norm, r_norm, eps)


def _by_step(games: Games, index: int, backend: Backend, x_next: Array, m: Array) -> None:
    """Fill in x⁺ and m for the states of one game. A ``Game`` has one c, so states that differ in it go apart."""
    x = games.x[index]
    groups: list[tuple[slice, Array | None]]
    if games.c is None:
        groups = [(slice(None), None)]
    elif (games.c[index] == games.c[index, 0]).all():
        groups = [(slice(None), games.c[index, 0])]
    else:
        groups = [(slice(state, state + 1), c) for state, c in enumerate(games.c[index])]
    for states, c in groups:
        game = games.form.game(games.matrices[index], c)
        result = step(game, x[states], 2 * float(games.h[index]), backend=backend)
        x_next[states] = result.x
        m[states] = result.midpoint
