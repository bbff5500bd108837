"""The real Schur form of a skew matrix: the planes in which a game turns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refimpl._core.arrays import FLOAT64, Array, namespace
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game
from refimpl.games.operator import Operator


@dataclass(frozen=True)
class SchurForm:
    """G = Q T Qᵀ, with Q orthogonal and T = blockdiag(J(ω₀), J(ω₁), …), where J(ω) = [[0, ω], [−ω, 0]].

    ``omega`` has n // 2 entries in descending order, zeros included. Odd n ends T with a single zero.
    """

    Q: Array
    omega: Array

    @cached_property
    def T(self) -> Array:
        xp = namespace(self.Q)
        T, first = xp.zeros(self.Q.shape, self.Q.dtype), 2 * xp.arange(len(self.omega))
        T[first, first + 1], T[first + 1, first] = self.omega, -self.omega
        return T


def skew_schur(G_or_game: Any, *, backend: str | Backend | None = None) -> SchurForm:
    """The real Schur form of a skew matrix or of a game. For two players it is one SVD of A.

    Q is not unique, so compare ``omega`` and Q T Qᵀ between implementations.
    """
    game = G_or_game if isinstance(G_or_game, Game) else Game(G_or_game)
    operator = game.operator(resolve(backend, game))
    n, xp = game.n, operator.xp
    operator.require_room(n, n)
    M = operator.dense().astype(game.dtype, copy=False)
    # Filled by rows, as Qᵀ.
    basis, omega = (xp.empty if operator.skew else xp.zeros)((n, n), game.dtype), xp.zeros(n // 2, game.dtype)
    if operator.skew:
        U, omega[:], V = operator.backend.skew_planes(M)
        basis[0::2], basis[1::2] = U.T, V.T
    else:
        p, k = operator.p, min(M.shape)
        U, omega[:k], Vt = operator.backend.svd(M, full=True)
        basis[0 : 2 * k : 2, :p], basis[1 : 2 * k : 2, p:] = U.T[:k], Vt[:k]
        if p > k:
            basis[2 * k :, :p] = U.T[k:]
        else:
            basis[2 * k :, p:] = Vt[k:]
    return SchurForm(basis.T, omega * game.dtype.type(game.size.unit))


class Planes:
    """The planes of G/unit in float64, without a basis of the kernel.

    A state has the complex coordinate z = u·x + i v·x in the plane (u, v), where G multiplies by −iω.
    """

    def __init__(self, operator: Operator) -> None:
        self.backend, self.xp, self.n = operator.backend, operator.xp, operator.n
        self.unit = operator.size.unit
        M = operator.dense().astype(FLOAT64, copy=False)
        if operator.skew:
            U, self.omega, V = self.backend.skew_planes(M)
            U, self.first, self.second = U[:, : len(self.omega)], slice(None), slice(None)
        else:
            U, self.omega, Vt = self.backend.svd(M, full=False)
            V, self.first, self.second = Vt.T, slice(operator.p), slice(operator.p, None)
        self.U, self.V = U, V
        # Only the larger player, or an odd dimension, can reach outside the planes.
        self.spare = slice(0)
        if 2 * len(self.omega) < self.n:
            self.spare = self.first if len(U) >= len(V) else self.second

    def coordinates(self, rows: Array) -> Array:
        matmul = self.backend.matmul
        return matmul(rows[:, self.first], self.U) + 1j * matmul(rows[:, self.second], self.V)

    def states(self, z: Array) -> Array:
        rows = self.xp.zeros((len(z), self.n))
        rows[:, self.first] = self.backend.matmul(self.xp.ascontiguousarray(z.real), self.U.T)
        rows[:, self.second] += self.backend.matmul(self.xp.ascontiguousarray(z.imag), self.V.T)
        return rows

    def outside(self, rows: Array, z: Array) -> Array:
        """The part of each row that lies in no plane, given its coordinates z."""
        part = self.xp.zeros(rows.shape)
        if self.spare != slice(0):
            part[:, self.spare] = (rows - self.states(z))[:, self.spare]
        return part


def half_steps(h: float, unit: float) -> float:
    """h·unit, the half step for G/unit. It stays finite, so that a zero frequency never turns."""
    return min(h * unit, float(np.finfo(FLOAT64).max))
