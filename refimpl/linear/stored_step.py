"""The step of a small game as a stored affine map, so that repeating it costs one product."""

import math
from typing import Any

import numpy as np

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm, row_norms
from refimpl.games.operator import Operator
from refimpl.solvers.closed_form import ClosedFormSteps
from refimpl.solvers.equation import Task
from refimpl.solvers.planes import Planes

LARGEST_STORED_GAME = 32
"""The most unknowns for which the default step is stored. Up to here, a whole inverse costs less than a plan."""

_MILD_STIFFNESS = 100
"""A stored map must keep the norm of every state, which LU does only up to about this h‖G‖."""

_SAFE_NORM: dict[np.dtype, float] = {FLOAT64: 1e140, FLOAT32: 1e25}
"""Between this ‖x‖ and its reciprocal, a product with the stored map stays among the normal floats."""

_TRIVIAL_DEFECT = 1.001
"""The exact K and the computed one both lie within 1/2 of I/2, so their distance is at most about 1."""

Fields = tuple[Array, Array, Any, int, str]
"""The fields of a ``Step``."""


def can_store(operator: Operator) -> bool:
    is_small = operator.n <= LARGEST_STORED_GAME
    return is_small and operator.is_skew and operator.xp is np and operator.storage != "matrix_free"


class StoredStep:
    """[x⁺, m] = xW + b for a row x, with the error bound slope·‖x‖ + intercept.

    W holds R = 2K − I and K = (I + hG)⁻¹ side by side. States are rows, so every matrix here is transposed.
    """

    def __init__(self, task: Task) -> None:
        operator = task.operator
        n = operator.n
        self.n = n
        self.shape = (n,)
        self.dtype = task.dtype
        self.solver = "direct" if task.stiffness <= _MILD_STIFFNESS else "schur"
        self.largest_norm = _SAFE_NORM[task.dtype]
        self.smallest_norm = 1 / self.largest_norm
        identity = np.eye(n)
        with np.errstate(all="ignore"):
            hG = operator.apply(identity, task.h)
            if self.solver == "direct":
                K, m = _by_elimination(task, hG)
            else:
                K, m = _by_planes(task)

            # Rounding in a residual, and in the product with W: an eps for each term, and a few for the sums.
            noise = (n + 4) * EPS[FLOAT64] * (1 + task.stiffness)
            rounding = (n + 3) * EPS[task.dtype]
            defect = norm(identity - K - K @ hG) + noise * math.sqrt(n)
            # R has twice the error of K, and making it orthogonal moves it by at most as much again.
            self.slope = 4 * min(_TRIVIAL_DEFECT, defect) + rounding * math.sqrt(n)
            self.W = np.concatenate([_nearest_orthogonal(2 * K - identity, identity), K], axis=1, dtype=task.dtype)

            self.b: Array | None = None
            self.intercept = 0.0
            if task.c is not None:
                hc = task.eta / 2 * task.c
                self.b = np.concatenate([2 * m, m]).astype(task.dtype)
                residual = norm(hc + m + m @ hG) + 2 * EPS[FLOAT64] * norm(hc)
                self.intercept = 2 * (residual + (noise + rounding) * norm(m))
                if not self.intercept + norm(m) < self.largest_norm:
                    self.largest_norm = 0.0  # No state is safe.

    def single(self, x: Any) -> Fields | None:
        """The step from one unchecked state, or None if that needs the general path."""
        if type(x) is not np.ndarray or x.dtype != self.dtype or x.shape != self.shape:
            return None
        x_norm = math.hypot(*x.tolist())
        if not self.smallest_norm < x_norm < self.largest_norm:  # NaN and inf end here too.
            return None
        both = x.dot(self.W)
        if self.b is not None:
            both += self.b
        return both[: self.n], both[self.n :], self.slope * x_norm + self.intercept, 0, self.solver

    def stack(self, x: Array) -> Fields | None:
        """The same for a checked stack of states."""
        if x.ndim == 1:
            return None
        n = self.n
        rows = x.reshape(-1, n).astype(self.dtype, copy=False)
        x_norm = row_norms(rows)
        if not (self.smallest_norm < x_norm.min() and x_norm.max() < self.largest_norm):
            return None
        x_next = rows @ self.W[:, :n]
        m = rows @ self.W[:, n:]
        if self.b is not None:
            x_next += self.b[:n]
            m += self.b[n:]
        bounds = (self.slope * x_norm + self.intercept).reshape(x.shape[:-1])
        return x_next.reshape(x.shape), m.reshape(x.shape), bounds, 0, self.solver


def _by_elimination(task: Task, hG: Array) -> tuple[Array, Array]:
    """K, and the midpoint of a step from zero."""
    identity = np.eye(len(hG))
    K = task.operator.backend.lu(identity - hG)(identity)
    if task.c is None:
        return K, np.zeros(len(K))
    return K, (-task.eta / 2 * task.c) @ K


def _by_planes(task: Task) -> tuple[Array, Array]:
    planes = Planes(task.operator)
    zero = np.zeros((1, planes.n))
    _, K = ClosedFormSteps(planes, task.eta, 1, None)(np.eye(planes.n))
    if task.c is None:
        return K, zero[0]
    _, m = ClosedFormSteps(planes, task.eta, 1, task.c)(zero)
    return K, m[0]


def _nearest_orthogonal(R: Array, identity: Array) -> Array:
    """A Newton-Schulz step in extended precision. The same rounding of R recurs in every step, and would add up."""
    R = R.astype(np.longdouble)
    return R - R @ (R.T @ R - identity) / 2
