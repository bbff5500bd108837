"""Which solvers apply to which kind of game. The planner decides when each is tried."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace

from refimpl.games.monotone import QuadraticOperator
from refimpl.games.operator import Operator
from refimpl.solvers.congruence import Congruence, has_diagonal_regularisers
from refimpl.solvers.costs import LARGEST_EXPANSION
from refimpl.solvers.direct import Direct
from refimpl.solvers.equation import Task
from refimpl.solvers.factorisations import ByPlanes, DenseLU, Factorisation, NormalEquations
from refimpl.solvers.gmres import Gmres
from refimpl.solvers.lsqr import Lsqr
from refimpl.solvers.minres import Minres
from refimpl.solvers.projection import Projection
from refimpl.solvers.protocol import Method, Solver
from refimpl.solvers.schur import Schur
from refimpl.solvers.svd import Svd

_QUICK_DECOMPOSITION = 5e8
"""Decomposing a p × q matrix takes about p·q·min(p, q) nanoseconds. Up to this, it counts as always at hand."""

_LARGEST_WHOLE_QUADRATIC = 500
"""A quadratic game of more unknowns is never put together as one dense matrix."""


class Methods(ABC):
    def __init__(self, operator: Operator) -> None:
        self.operator = operator

    @abstractmethod
    def iterative(self, task: Task) -> Lsqr:
        """The solver that needs only products and a few vectors, for a step and for an equilibrium."""

    def first_iterative(self, task: Task) -> Solver | None:
        """One to try before that on a step, if there is one that is often faster."""
        return None

    @abstractmethod
    def dense_factorisations(self) -> list[Factorisation]:
        """From the cheapest to the most stable."""

    @abstractmethod
    def decompositions(self, task: Task) -> list[Method]:
        """The last resort, which makes a dense matrix."""

    @abstractmethod
    def decomposed_shape(self) -> tuple[int, int]:
        """The shape of that matrix."""

    def may_be_invertible(self) -> bool:
        """Whether that matrix can be formed, and its shape allows it to have no kernel."""
        rows, columns = self.decomposed_shape()
        is_odd_and_skew = self.operator.is_skew and self.operator.n % 2 == 1
        return rows == columns and not is_odd_and_skew and self.decomposition_fits()

    def decomposition_fits(self) -> bool:
        return self.operator.storage == "dense" or math.prod(self.decomposed_shape()) <= LARGEST_EXPANSION

    def decomposition_is_quick(self) -> bool:
        shape = self.decomposed_shape()
        return self.operator.storage == "dense" or math.prod(shape) * min(shape) <= _QUICK_DECOMPOSITION


class _Skew(Methods):
    def iterative(self, task: Task) -> Lsqr:
        return Minres(task)

    def dense_factorisations(self) -> list[Factorisation]:
        return [DenseLU() if self.operator.stores_G else NormalEquations()]

    def decompositions(self, task: Task) -> list[Method]:
        return [Schur(task)]

    def decomposed_shape(self) -> tuple[int, int]:
        return self.operator.p, self.operator.q


class _Monotone(Methods):
    def iterative(self, task: Task) -> Lsqr:
        return Lsqr(task)

    def first_iterative(self, task: Task) -> Solver | None:
        # Where the symmetric part dominates, LSQR needs the square of GMRES's number of products.
        return Gmres(task)

    def dense_factorisations(self) -> list[Factorisation]:
        return [DenseLU()]

    def decompositions(self, task: Task) -> list[Method]:
        if task.h == math.inf:
            return [Svd(task)]
        projection = Projection(task, Svd(replace(task, h=math.inf)))
        if self.operator.storage == "dense" and self.operator.stores_G:
            return [projection]  # The LU has been tried.
        return [Direct(task, DenseLU()), projection]

    def decomposed_shape(self) -> tuple[int, int]:
        return self.operator.n, self.operator.n


class _Quadratic(_Monotone):
    def iterative(self, task: Task) -> Lsqr:
        if task.h < math.inf and has_diagonal_regularisers(self.operator):
            return Minres(task)
        return Lsqr(task)

    def first_iterative(self, task: Task) -> Solver | None:
        return None if has_diagonal_regularisers(self.operator) else Gmres(task)

    def dense_factorisations(self) -> list[Factorisation]:
        return [Congruence(NormalEquations()), Congruence(ByPlanes())]

    def decomposition_fits(self) -> bool:
        return self.operator.n <= _LARGEST_WHOLE_QUADRATIC


def methods_for(operator: Operator) -> Methods:
    if operator.is_skew:
        return _Skew(operator)
    return _Quadratic(operator) if isinstance(operator, QuadraticOperator) else _Monotone(operator)
