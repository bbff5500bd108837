"""The ways to factor I + hG."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from refimpl._core.arrays import FLOAT64, Array, to_host
from refimpl.backend import Solve, TwoWaySolve
from refimpl.games.operator import Operator, TwoPlayerOperator
from refimpl.solvers.planes import Planes


class Factorisation(ABC):
    products = 0
    """How many products with G a solve takes."""

    @abstractmethod
    def factor(self, operator: Operator, h: float, dtype: np.dtype) -> TwoWaySolve:
        """A function that solves with I + hG, or with its transpose. It may raise ``LinAlgError``."""


class SparseFactorisation(Factorisation):
    @abstractmethod
    def matrix(self, operator: Operator, h: float) -> Any:
        """The sparse M on the host for which it factors I + M."""


class DenseLU(Factorisation):
    """LU of the whole of I + hG, with partial pivoting."""

    def factor(self, operator: Operator, h: float, dtype: np.dtype) -> TwoWaySolve:
        shifted = operator.whole_dense().astype(dtype, order="C")
        shifted *= h
        diagonal = shifted.reshape(-1)[:: operator.n + 1]
        diagonal += 1
        return operator.backend.lu(shifted)


class ByPlanes(Factorisation):
    """The invariant planes of a skew game, in each of which I + hG multiplies by 1 − ihω. It is stable at any h."""

    def factor(self, operator: Operator, h: float, dtype: np.dtype) -> TwoWaySolve:
        planes = Planes(operator)

        def solve(r: Array, transposed: bool = False) -> Array:
            signed_h = -h if transposed else h
            z = planes.coordinates(r)
            return planes.states(z / (1 - 1j * signed_h * planes.omega)) + planes.outside(r, z)

        return solve


@dataclass(frozen=True)
class SparseLU(SparseFactorisation):
    """LU of the whole of I + hG.

    The symmetric part of I + hG is positive definite, so no pivot on the diagonal is zero. Keeping to those
    fills in far less than ``pivoting``, but its error grows like eps·h²‖G‖².
    """

    pivoting: bool = False

    def matrix(self, operator: Operator, h: float) -> Any:
        return h * operator.whole_sparse()

    def factor(self, operator: Operator, h: float, dtype: np.dtype) -> TwoWaySolve:
        from refimpl.backend.sparse_lu import SparseFactors

        return SparseFactors(self.matrix(operator, h), operator.backend, self.pivoting).solve


class NormalEquations(Factorisation):
    """Eliminate the larger of two players, and factor what is left by Cholesky's method. If u is the larger,

        (I + h²AᵀA) m_v = r_v + hAᵀr_u,        m_u = r_u − hA m_v.

    This squares the condition number, which refinement makes up for while eps·h²‖A‖² < 1.
    """

    products = 1

    def factor(self, operator: Operator, h: float, dtype: np.dtype) -> TwoWaySolve:
        assert isinstance(operator, TwoPlayerOperator)
        solve_smaller = self._factor_smaller(operator, h, dtype)
        # G takes the larger player's part to the smaller's by −sign·to_smaller, and back by sign·to_larger.
        if operator.p >= operator.q:
            larger, smaller, sign = operator.u, operator.v, 1
            to_smaller, to_larger = operator.times_AT, operator.times_A
        else:
            larger, smaller, sign = operator.v, operator.u, -1
            to_smaller, to_larger = operator.times_A, operator.times_AT

        def solve(r: Array, transposed: bool = False) -> Array:
            # The transpose is I − hG, which has the same normal equations.
            signed_h = -sign * h if transposed else sign * h
            right_side = to_smaller(r[:, larger], signed_h)
            right_side += r[:, smaller]
            m_smaller = solve_smaller(right_side)
            m = operator.xp.empty_like(r)
            m[:, smaller] = m_smaller
            m[:, larger] = r[:, larger] - to_larger(m_smaller, signed_h)
            return m

        return solve

    def _factor_smaller(self, operator: Operator, h: float, dtype: np.dtype) -> Solve:
        A = operator.dense().astype(dtype, copy=False)
        return operator.backend.gram_cholesky(A if operator.p >= operator.q else A.T, h)


class SparseNormalEquations(NormalEquations, SparseFactorisation):
    """The same for a sparse A, if AᵀA is sparse too."""

    def matrix(self, operator: Operator, h: float) -> Any:
        hA = h * to_host(operator.matrix.astype(FLOAT64).data)
        return hA.T @ hA if operator.p >= operator.q else hA @ hA.T

    def _factor_smaller(self, operator: Operator, h: float, dtype: np.dtype) -> Solve:
        from refimpl.backend.sparse_lu import SparseFactors

        return SparseFactors(self.matrix(operator, h), operator.backend, pivoting=False).solve
