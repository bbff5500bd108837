"""Which solvers to try, and in which order. ``solve`` is planned as the step with an infinite h.

There are three families. Products need no setup and little memory, but their number grows with the stiffness
or the condition. A factorisation does not mind either, but may fill in. A decomposition, such as that into
invariant planes, always works, but needs a dense matrix. They are tried in that order, and the question is how
long to give the products: as long as a factorisation would take. That costs at most twice the better choice.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from refimpl._core.arrays import FLOAT32, FLOAT64
from refimpl.games.small import SMALL_GAME
from refimpl.solvers import recurrence
from refimpl.solvers.costs import Cheapest, SparseCosts
from refimpl.solvers.direct import Direct
from refimpl.solvers.equation import Task
from refimpl.solvers.factorisations import Factorisation, SparseLU
from refimpl.solvers.invertible import Invertible
from refimpl.solvers.methods import methods_for
from refimpl.solvers.names import SolverChoice, solver_class
from refimpl.solvers.plan import Attempt, Plan, Skipped
from refimpl.solvers.projection import Projection
from refimpl.solvers.protocol import Method
from refimpl.solvers.refined import FLOAT32_STIFFNESS

_THIN_GAME = 32
"""If one player has at most so many unknowns, the planes cost less than the products of restarts."""

_LARGE_LU = 600
_UNKNOWNS_PER_STATE = 200
"""From this size on, and with so few states, an LU in float32 saves more than its further refinements cost."""

_MIXED_STIFFNESS = 1e4
"""Up to this h‖G‖, each of those refinements gains at least three digits."""

_LARGE_GAME = 100_000
_LARGE_GAME_PATIENCE = 20
"""A game of more unknowns keeps to a few vectors of memory, unless factoring may be this many times faster."""

_QUICK_FACTORING = 500
"""``solve`` does not try products where a factorisation costs fewer. Even a condition of 10 needs that many."""

_FIRST_LOOK = 3
"""Products run for this many times the cost of estimating the fill, before that estimate is paid for."""

_HOPEFUL = 8
"""A step takes that look unless its worst case is this many times that cost. Most games are far from the worst."""

_LAST_RESORT_PATIENCE = 20
_LEAST_PATIENCE = 2000
"""Where a factorisation has failed, products get this many times its cost, and at least this many in all."""

_WORTH_AN_ESTIMATE = 1000
"""Beside so many products, the dozen that replace the bound on ‖G‖ by a closer estimate do not count."""

_SYMMETRIC_PRODUCTS = 30
"""GMRES beats LSQR where G is nearly symmetric, and then needs about this many times √(h‖G‖) products."""

_NANOSECONDS_PER_UNKNOWN = 100
"""A guess at what a caller's operator takes for a product."""

_STIFF_FOR_PRODUCTS = 1e6
"""From this h‖G‖ on, the rounding of a product exceeds the default tolerance, and minres spends its time on that."""

_STIFF = 1e7
"""From this h‖G‖ on, eps·h²‖G‖² is no longer small, and factors without pivoting fail on a singular game."""

_STIFF_WITH_DENSE_ROW = 1e13
"""Up to this h‖G‖, a residual at the level of rounding still proves a few digits of the step."""

_FACTORED_STIFFNESS = 1e100
"""Past this h‖G‖, the squares in a factorisation come near overflow."""

_PROJECTED_STIFFNESS = 1e280
"""Past this h‖G‖, a residual comes near overflow."""

_RESTART_STIFFNESS = (1e6, 1e9, 1e12)
"""The h‖G‖ of the restarts in a least-squares solve. A larger one copes with a worse condition, but rounds more."""

_RESTART_PATIENCE = 600
"""The products after which restarts give way to stiffer ones: some dozens of iterations, over all passes."""

_KERNEL_TANGENTS = (0.01, 1.0, 1.0)
"""For each of those, the most that hω may be at the edge of the kernel. Restarts disturb the kernel by its square."""

Attempts = Iterator[Attempt[Any]]


def plan(task: Task, solver: SolverChoice = "auto") -> Plan[Any]:
    """The solvers for a task. With an infinite h, each is an ``EquilibriumSolver``."""
    if solver == "auto" or solver == "direct":
        attempts = _Planner(task, may_iterate=solver == "auto").attempts()
        # Threads may share a Stepper's plan, so it is made whole. That of solve has costly parts, which can wait.
        return Plan(list(attempts)) if task.h < math.inf else Plan([next(attempts)], later=attempts)
    return Plan([_plainly(solver_class(solver)(task))])


def _plainly(solver: Method) -> Attempt[Any]:
    return Attempt(solver, lambda: [solver.allowance()])


class _Planner:
    def __init__(self, task: Task, may_iterate: bool) -> None:
        self.operator = task.operator
        self.methods = methods_for(self.operator)
        self.storage = self.operator.storage
        self.costs = SparseCosts(self.operator) if self.storage == "sparse" else None
        self.is_step = task.h < math.inf
        self.may_iterate = may_iterate

        self.may_decompose = self.methods.decomposition_fits()
        if self.storage == "matrix_free" and may_iterate and task.max_calls is not None:
            self.may_decompose = False  # Finding the entries would take more products than the caller allows.
        strict = self.may_decompose and self.methods.decomposition_is_quick()
        self.task = task if strict else replace(task, strict=False)

    def attempts(self) -> Attempts:
        small = self.operator.n <= SMALL_GAME
        thin = self.storage == "dense" and min(self.methods.decomposed_shape()) <= _THIN_GAME
        if not self.is_step and not thin and self.storage == "dense" and self.methods.may_be_invertible():
            yield _plainly(Invertible(self.task))
        decomposition_is_best = not self.is_step and self.may_decompose and (small or thin)
        if decomposition_is_best or (self.is_step and self._out_of_range()):
            yield from self._decompositions()
            return

        if self.may_iterate and self.storage == "matrix_free":
            yield from self._products(self._matrix_free_allowances)
        else:
            if self.may_iterate and self.storage == "sparse" and not small:
                yield from self._products(self._first_allowances)
            yield from self._factorisations()

        if self.may_decompose:
            yield from self._decompositions()
        elif self.may_iterate and self.storage != "matrix_free":
            yield from self._products(self._last_allowances)

    def _decompositions(self) -> Attempts:
        return map(_plainly, self.methods.decompositions(self.task))

    def _out_of_range(self) -> bool:
        may_project = not self.task.strict and (self.may_iterate or self.storage != "matrix_free")
        limit = _PROJECTED_STIFFNESS if may_project else _FACTORED_STIFFNESS
        return not self.task.stiffness < limit

    def _projects(self, stiffness: float) -> bool:
        """Whether this is a step with h‖G‖ past the one given, which is best taken as a projection."""
        if not self.is_step or self.task.strict or self.task.stiffness < stiffness:
            return False
        return self.task.h * self.operator.norm >= stiffness

    # Products.

    def _products(self, allowances: Callable[[float], Iterator[float]]) -> Attempts:
        task = self.task
        iterative = self.methods.iterative(task)

        def its_allowances() -> Iterator[float]:
            return allowances(iterative.allowance())

        if self._projects(_STIFF_FOR_PRODUCTS):
            yield Attempt(Projection(task, iterative), its_allowances)
            return
        first = self.methods.first_iterative(task) if self.is_step else None
        if first is not None:
            patience = _SYMMETRIC_PRODUCTS * (1 + math.sqrt(task.stiffness))
            yield Attempt(first, lambda: allowances(min(patience, iterative.allowance())))
        yield Attempt(iterative, its_allowances)

    def _matrix_free_allowances(self, most: float) -> Iterator[float]:
        if self.may_decompose and not self._expected_products() < most / 2:
            # A decomposition needs a product for each row, and then about side³ nanoseconds.
            side = min(self.methods.decomposed_shape())
            most = min(most, _LEAST_PATIENCE + side**2 / _NANOSECONDS_PER_UNKNOWN)
        yield most

    def _first_allowances(self, most: float) -> Iterator[float]:
        """As many products as a factorisation would cost. Finding that out has a cost too, so it is put off."""
        costs = self.costs
        assert costs is not None
        expected = self._expected_products()
        if expected < costs.least * (_LARGE_GAME_PATIENCE if self.operator.n > _LARGE_GAME else 1):
            yield most
            return
        if not costs.is_small and (not self.is_step or expected < _HOPEFUL * costs.least):
            yield min(most, _FIRST_LOOK * costs.least)
        if expected < costs.factoring or costs.factoring == math.inf:
            yield most
        elif costs.factoring > _QUICK_FACTORING:
            yield min(most, costs.factoring)
        elif self.is_step or costs.is_small:
            raise Skipped

    def _last_allowances(self, most: float) -> Iterator[float]:
        factoring = 0.0 if self.costs is None else self.costs.factoring
        if factoring == math.inf:
            raise Skipped  # The products have had their whole budget.
        patience = max(_LEAST_PATIENCE, _LAST_RESORT_PATIENCE * factoring)
        yield self.task.max_calls or min(most, patience)

    def _expected_products(self) -> float:
        """What minres needs at worst. For ``solve`` that depends on the condition, which is not known."""
        if not self.is_step:
            return math.inf
        share = 1 if self.operator.stores_G else 0.5
        products = share * recurrence.iterations(self.task.stiffness, self.task.rtol)
        if products > _WORTH_AN_ESTIMATE:
            products = share * recurrence.iterations(self.task.h * self.operator.norm, self.task.rtol)
        return products

    # Factorisations.

    def _factorisations(self) -> Attempts:
        task = self.task
        if not self.is_step:
            for restarts, patience in self._restarts():
                yield self._if_affordable(restarts, patience)
            return

        ways = list(self._ways_to_factor()) if task.stiffness < _FACTORED_STIFFNESS else []
        if self._projects(_STIFF) and self.storage != "matrix_free":
            if self.costs is not None and not self.costs.allows_pivoting and task.stiffness < _STIFF_WITH_DENSE_ROW:
                # A dense row sets ‖G‖, but is eliminated last, so the factors are as good as for a milder step.
                yield self._if_affordable(Direct(task, ways.pop(0)), math.inf)
            for restarts, patience in self._restarts():
                yield self._if_affordable(Projection(task, restarts), patience)
        if self.costs is None and self._float32_pays():
            yield _plainly(Direct(task, ways[0], FLOAT32))
        for factorisation in ways:
            yield self._if_affordable(Direct(task, factorisation), math.inf)

    def _float32_pays(self) -> bool:
        """Whether to factor a step in float32, which takes half the time, and leave the rest to refinement."""
        task = self.task
        if task.dtype == FLOAT32:
            return task.stiffness < FLOAT32_STIFFNESS
        # The normal equations of two players would square the error of float32.
        n = self.operator.n
        is_large = self.operator.stores_G and n >= max(_LARGE_LU, _UNKNOWNS_PER_STATE * task.states)
        return is_large and self.storage == "dense" and 0 < task.stiffness < _MIXED_STIFFNESS

    def _ways_to_factor(self) -> Iterator[Factorisation]:
        """From the cheapest to the most stable."""
        if self.costs is None:
            yield from self.methods.dense_factorisations()
            return
        yield Cheapest(self.costs, self.methods.dense_factorisations()[0])
        if self.costs.allows_pivoting:
            yield SparseLU(pivoting=True)

    def _restarts(self) -> Iterator[tuple[Direct, float]]:
        """Solvers for least-squares problems, each with the products that it may spend."""
        operator = self.operator
        if operator.norm == 0:
            return
        edge = operator.kernel_level / operator.norm
        limits = zip(_RESTART_STIFFNESS, _KERNEL_TANGENTS, strict=True)
        stiffnesses = sorted({min(stiffness, tangent / edge) for stiffness, tangent in limits})
        for stiffness in stiffnesses:
            task = replace(self.task, h=stiffness / operator.norm, dtype=FLOAT64)
            is_last = stiffness == stiffnesses[-1] and not self.may_decompose
            patience = _RESTART_PATIENCE * (_LAST_RESORT_PATIENCE if is_last else 1)
            ways = list(self._ways_to_factor())
            for factorisation in ways if stiffness > _STIFF else ways[:1]:
                yield Direct(task, factorisation), patience

    def _if_affordable(self, solver: Method, patience: float) -> Attempt[Any]:
        def allowances() -> list[float]:
            if self.may_iterate and self.costs is not None and self.costs.factoring == math.inf:
                raise Skipped
            return [patience]

        return Attempt(solver, allowances)
