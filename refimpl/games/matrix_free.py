"""A matrix known only by its products, and the probes that stand in for looking at its entries."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, namespace, norm
from refimpl._core.inputs import finite_peak, real_array, working_dtype

PROBE_TOLERANCE = 1000
"""The multiple of eps by which an operator may miss linearity and the adjoint identity."""


@dataclass(frozen=True)
class MatrixFree:
    """``factor`` times a user's LinearOperator. The operator only ever sees 1-D vectors that it may keep."""

    source: Any
    dtype: np.dtype
    transposed: bool = False
    factor: float = 1.0

    @classmethod
    def wrap(cls, source: Any, name: str) -> "MatrixFree":
        return cls(source, working_dtype(np.dtype(source.dtype), name))

    @property
    def xp(self) -> ModuleType:
        return namespace(self.source)

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = map(int, self.source.shape)
        return (columns, rows) if self.transposed else (rows, columns)

    @property
    def T(self) -> "MatrixFree":
        return replace(self, transposed=not self.transposed)

    def multiply(self, rows: Array, out: Array, scale: float = 1.0) -> Array:
        product = self.source.rmatvec if self.transposed else self.source.matvec
        for row, image in zip(rows, out, strict=True):
            self.xp.multiply(product(row.copy()).reshape(-1), np.float64(scale * self.factor), out=image)
        return out

    def toarray(self) -> Array:
        if self.shape[0] < self.shape[1]:
            return self.T.toarray().T.copy()
        dense = self.multiply(self.xp.eye(self.shape[1]), self.xp.empty(self.shape[::-1])).T.copy()
        finite_peak(dense, "The operator's output")
        return dense


def random_vector(xp: ModuleType, n: int, seed: int) -> Array:
    """A probe of norm about 1, the same on every call."""
    return xp.random.default_rng(seed).standard_normal(n) / math.sqrt(n)


def probe(matrix: MatrixFree, name: str, skew: bool) -> float:
    """Refuse an operator that is not linear, or not skew, or has a wrong adjoint. Returns ‖Mv‖."""
    (rows, columns), xp = matrix.shape, matrix.xp

    def image(product: Callable[[Array], Array], v: Array) -> Array:
        result = real_array(product(v.copy()), f"The output of {name}").reshape(-1).astype(FLOAT64)
        finite_peak(result, f"The output of {name}")
        return result

    u, v, w = (random_vector(xp, n, seed) for seed, n in enumerate((rows, columns, columns)))
    Mv, Mw = image(matrix.source.matvec, v), image(matrix.source.matvec, w)
    try:
        Mu = -image(matrix.source.matvec, u) if skew else image(matrix.source.rmatvec, u)
    except NotImplementedError:
        raise TypeError(f"{name} has no adjoint. Give the LinearOperator an rmatvec.") from None
    allowed = PROBE_TOLERANCE * EPS[matrix.dtype] * (norm(Mu) + norm(Mv) + norm(Mw))
    if norm(image(matrix.source.matvec, v + w) - Mv - Mw) > allowed:
        raise ValueError(
            f"{name} is not linear to {matrix.dtype} precision. Check its matvec, and that its dtype is "
            "the one it computes in. A constant term belongs in c."
        )
    # An inner product with a random unit vector shrinks both a defect and rounding by √n.
    if max(abs(float(u @ Mv - Mu @ v)), abs(float(u @ Mw - Mu @ w))) > allowed / math.sqrt(min(rows, columns)):
        raise ValueError(
            "G is not skew-symmetric: u·Gv differs from −v·Gu. For a payoff matrix, use Game.bilinear(A)."
            if skew
            else "A's rmatvec is not the adjoint of its matvec: u·Av differs from v·Aᵀu."
        )
    return max(norm(Mv), norm(Mw))
