"""The step of a small game as a stored affine map, so that repeating it costs one product."""

import math
from typing import Any

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, norm, row_norms
from refimpl.games.operator import Operator
from refimpl.linear.advance import Flow
from refimpl.linear.schur import Planes, half_steps

TABLE_SIZE = 32
"""The most unknowns for which the default step is stored."""

Fields = tuple[np.ndarray, np.ndarray, Any, int, str]


class Table:
    """[x⁺, m] = x W + b, with an error bound that is affine in ‖x‖.

    A call gives the fields of a ``Step``, or None for a state that needs the general path.
    """

    def __init__(self, operator: Operator, eta: float, c: np.ndarray | None, dtype: np.dtype) -> None:
        n, h = operator.n, half_steps(eta / 2, operator.size.unit)
        self.n, self.dtype, self.shape = n, dtype, (n,)
        identity, stiffness = np.eye(n), h * operator.size.bound
        # A stored map must keep the norm of every state, which LU does only for a mild step.
        self.solver = "direct" if stiffness <= 100 else "schur"
        with np.errstate(all="ignore"):
            # States are rows, so hG and K = (I + hG)⁻¹ stand here transposed.
            hG = operator.apply(identity, h)
            push = np.zeros(n) if c is None else c * (-eta / 2)
            if self.solver == "direct":
                K = np.linalg.inv(identity + hG)
                m = push @ K
            else:
                planes = Planes(operator)
                K = Flow(planes, eta, 1, None)(identity)[1]
                m = push if c is None else Flow(planes, eta, 1, c)(np.zeros((1, n)))[1][0]
            noise, rounding = (n + 4) * EPS[FLOAT64] * (1 + stiffness), (n + 3) * EPS[dtype]
            defect = norm(identity - K - K @ hG) + noise * math.sqrt(n)
            self.slope = 4 * (defect if defect < 1.001 else 1.001) + rounding * math.sqrt(n)
            # The same rounding of R recurs in every step, so it is brought as near to orthogonal as floats allow.
            R = (2 * K - identity).astype(np.longdouble)
            self.W = np.concatenate([R - R @ (R.T @ R - identity) / 2, K], axis=1, dtype=dtype)
            self.b, self.intercept = None, 0.0
            # Outside this range of ‖x‖, the product could leave the normal floats.
            self.low, self.high = (1e-140, 1e140) if dtype == FLOAT64 else (1e-25, 1e25)
            if c is not None:
                self.b = np.concatenate([2 * m, m]).astype(dtype)
                self.intercept = 2 * norm(push - m - m @ hG) + 2 * (noise + rounding) * norm(m)
                self.intercept += 4 * EPS[FLOAT64] * norm(push)
                if not self.intercept + norm(m) < self.high:
                    self.high = 0.0

    def single(self, x: Any) -> Fields | None:
        if type(x) is not np.ndarray or x.dtype != self.dtype or x.shape != self.shape:
            return None
        size = math.hypot(*x.tolist())
        if not self.low < size < self.high:
            return None
        both = x.dot(self.W)
        if self.b is not None:
            both += self.b
        return both[: self.n], both[self.n :], self.slope * size + self.intercept, 0, self.solver

    def stack(self, x: np.ndarray) -> Fields | None:
        if x.ndim == 1 or not x.size:
            return None
        rows = x.reshape(-1, self.n).astype(self.dtype, copy=False)
        size = row_norms(rows)
        if not (self.low < size.min() and size.max() < self.high):
            return None
        following, m = rows @ self.W[:, : self.n], rows @ self.W[:, self.n :]
        if self.b is not None:
            following += self.b[: self.n]
            m += self.b[self.n :]
        bound = (self.slope * size + self.intercept).reshape(x.shape[:-1])
        return following.reshape(x.shape), m.reshape(x.shape), bound, 0, self.solver
