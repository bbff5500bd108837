"""Solvers for (I + hB) y = f, where B = S J S is a model J of the Jacobian in the metric M = S⁻²."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, row_norms, to_host
from refimpl.backend import resolve
from refimpl.games.game import Game
from refimpl.linear.step import step
from refimpl.optim.optimizer import Evaluator, Field, Product, require_finite
from refimpl.solvers.arnoldi import DEFAULT_RESTART, Arnoldi, gmres
from refimpl.solvers.budget import Budget

_BASIS_ENTRIES = 1 << 25
"""GMRES restarts only when its basis would grow past this."""


class Solution(NamedTuple):
    """y, and for each row: the norm of its residual, whether that is small enough, and about ‖B‖."""

    y: Array
    residual: np.ndarray
    converged: np.ndarray
    norm: np.ndarray


def finite_differences(field: Field) -> Product:
    """Jacobian products by central differences, which are good to about eps^(2/3)."""

    def jvp(x: Array, v: Array) -> Array:
        x_norm, v_norm = (row_norms(array.reshape(-1, x.shape[-1])) for array in (x, v))
        length = EPS[x.dtype] ** (1 / 3) * np.maximum(x_norm, 1) / np.where(v_norm > 0, v_norm, 1)
        delta = resolve(None, x).column(length, x.dtype)
        # Divided first, since the field may return the same buffer twice.
        ahead = inputs.real_array(field(x + delta * v), "field(x)") / (2 * delta)
        return ahead - inputs.real_array(field(x - delta * v), "field(x)") / (2 * delta)

    return jvp


@dataclass
class Jacobian:
    """The sum of the parts given, with the work that may be spent on it."""

    calls: Evaluator
    scale: Array | None
    jvp: Product | None
    cross: Any
    curvature: Product | None
    factor: Any
    rtol: float
    truncate: int | None
    budget: Budget

    def __post_init__(self) -> None:
        n = self.calls.rows.shape[1]
        if self.cross is not None:
            self.cross = self._matrices(self.cross, "cross")
            if sum(self.cross.shape[1:]) != n:
                raise ValueError(f"cross has shape {self.cross.shape[1:]}, which does not add up to {n} parameters.")
        if self.factor is not None:
            self.factor = self._matrices(self.factor, "factor")
            if self.factor.shape[2] != n:
                raise ValueError(f"factor has {self.factor.shape[2]} columns, but x has {n} parameters.")

    def _matrices(self, given: Any, name: str) -> Array:
        calls = self.calls
        given = given(calls.point(calls.rows)) if callable(given) else given
        array = calls.backend.asarray(inputs.real_array(given, name)).astype(calls.dtype, copy=False)
        if array.ndim != len(calls.shape) + 1 or array.shape[:-2] != calls.shape[:-1]:
            raise ValueError(f"{name} has shape {array.shape}, but must be one matrix for each problem.")
        array = array.reshape(-1, *array.shape[-2:])
        calls.finite(calls.backend.xp.ascontiguousarray(array).reshape(len(array), -1), name)
        return array

    def scaled(self, rows: Array) -> Array:
        return rows if self.scale is None else self.scale * rows

    def solver(self, at: Array, f: Array) -> "Krylov | CrossBlock | SampleSpace":
        if self.jvp or self.curvature or (self.cross is not None and self.factor is not None):
            return Krylov(self, at, f)
        return CrossBlock(self, f) if self.factor is None else SampleSpace(self, f)

    def multiply(self, at: Array, rows: Array) -> Array:
        calls, product, parts = self.calls, self.calls.backend.product, []
        v = rows.copy() if self.scale is None else self.scale * rows
        for name, part in (("jvp(x, v)", self.jvp), ("curvature(x, v)", self.curvature)):
            if part is not None:
                parts.append(calls.returned(part(calls.point(at), v.reshape(calls.shape)), name))
        if self.factor is not None:
            parts.append(product(product(v[:, None], self.factor.swapaxes(1, 2)), self.factor)[:, 0])
        if self.cross is not None:
            A, p = self.cross, self.cross.shape[1]
            halves = product(v[:, None, p:], A.swapaxes(1, 2)), -product(v[:, None, :p], A)
            parts.append(calls.backend.xp.concatenate(halves, axis=2)[:, 0])
        return self.scaled(sum(parts[1:], parts[0]))


class Krylov:
    """GMRES, to the tolerance or for a fixed number of products."""

    def __init__(self, jacobian: Jacobian, at: Array, f: Array) -> None:
        self.jacobian, truncate = jacobian, jacobian.truncate
        most = truncate or max(DEFAULT_RESTART, _BASIS_ENTRIES // f.size)
        passes = 1 if truncate and truncate <= 8 else 2
        self.space = Arnoldi(lambda v: jacobian.multiply(at, v), f, most, jacobian.calls.backend, passes)
        self.space.extend(self.space.most if truncate else 1)
        jacobian.budget.spend(self.space.size)
        self.norm, self.f_norm = self.space.norm, self.space.r_norm

    def solve(self, h: np.ndarray) -> Solution:
        space, jacobian = self.space, self.jacobian
        eps = EPS[space.r.dtype]
        # The step is h·y, and ‖y‖ can be as small as ‖f‖/‖I + hB‖.
        target = space.r_norm * np.maximum(jacobian.rtol / (1 + h * self.norm), eps)
        y, left = space.best(h) if jacobian.truncate else gmres(space, h, target, jacobian.budget)
        require_finite(np.isfinite(left), "A Jacobian product")
        self.norm = np.maximum(self.norm, space.norm)
        return Solution(y, left, left <= np.maximum(target, space.r_norm * jacobian.rtol / 2), self.norm)


class CrossBlock:
    """B = [[0, A], [−Aᵀ, 0]] is a two-player game, and y is the midpoint of its exact step from f."""

    def __init__(self, jacobian: Jacobian, f: Array) -> None:
        A, scale, self.jacobian, self.f = jacobian.cross, jacobian.scale, jacobian, f
        if scale is not None:
            A = scale[:, : A.shape[1], None] * A * scale[:, None, A.shape[1] :]
        self.games, self.f_norm = [Game.bilinear(matrix) for matrix in A], row_norms(f)

    def solve(self, h: np.ndarray) -> Solution:
        backend = self.jacobian.calls.backend
        steps = [step(*row, backend=backend) for row in zip(self.games, self.f, 2 * h, strict=True)]
        self.jacobian.budget.spend(max(result.operator_calls for result in steps))
        return Solution(
            backend.xp.stack([result.midpoint for result in steps]),
            np.array([result.error_bound / 2 for result in steps]),
            np.ones(len(h), bool),
            np.array([game.norm_bound for game in self.games]),
        )


class SampleSpace:
    """B = KᵀK with few rows in K, so y = f − Kᵀw with (I/h + KKᵀ) w = Kf. It runs in float64."""

    def __init__(self, jacobian: Jacobian, f: Array) -> None:
        K, self.jacobian, self.f = jacobian.factor.astype(FLOAT64, copy=False), jacobian, f
        self.K = K if jacobian.scale is None else K * jacobian.scale[:, None]
        product = jacobian.calls.backend.product
        self.gram = product(self.K, self.K.swapaxes(1, 2))
        self.image = product(self.K, f.astype(FLOAT64, copy=False)[:, :, None])
        self.norm, self.f_norm = to_host(self.gram.trace(axis1=1, axis2=2)), row_norms(f)

    def solve(self, h: np.ndarray) -> Solution:
        backend = self.jacobian.calls.backend
        xp = backend.xp
        # Below the rounding of the Gram matrix, a shift could leave it singular.
        shift = np.maximum(1 / h, 16 * EPS[FLOAT64] * self.norm)
        shifted = self.gram + xp.asarray(shift)[:, None, None] * xp.eye(self.gram.shape[1])
        w = xp.linalg.solve(shifted, self.image)
        y = self.f - backend.product(w.swapaxes(1, 2), self.K)[:, 0]
        # The residual is Kᵀ(w − hKy), whose norm needs only the Gram matrix.
        gap = w - xp.asarray(h)[:, None, None] * backend.product(self.K, y[:, :, None])
        residual = np.sqrt(abs(to_host((gap * backend.product(self.gram, gap)).sum(axis=(1, 2)))))
        self.jacobian.budget.spend(1)
        return Solution(y.astype(self.f.dtype, copy=False), residual, shift == 1 / h, self.norm)
