"""Each solver as a method for the midpoint equation, and which ones to try in which order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm, power_of_two
from refimpl.backend import Solve
from refimpl.games.operator import DENSE_LIMIT, Operator
from refimpl.solvers import direct, recurrence
from refimpl.solvers.arnoldi import DEFAULT_RESTART, Arnoldi, gmres
from refimpl.solvers.budget import Budget
from refimpl.solvers.refinement import Equation, Stalled, refine, to_rounding, to_tolerance

ITERATIVE = ("fixed_point", "chebyshev", "gmres", "minres")
SOLVERS = ("auto", "direct", "schur", *ITERATIVE)

MOST_CALLS = 2_000_000
"""No default budget is larger."""

MOST_FLOPS = 2e12
"""No sparse factorisation is chosen unasked if it is estimated to take more."""


@dataclass
class Factored:
    """A factorisation, refined to rounding level in precision ``dtype``. It is computed on first use."""

    factor: Callable[[Operator, float, np.dtype], Solve]
    operator: Operator
    h: float
    dtype: np.dtype
    inner: np.dtype = FLOAT64
    keep_norm: bool = True
    name = "direct"

    @cached_property
    def inverse(self) -> Solve | None:
        try:
            return direct.in_precision(self.factor(self.operator, self.h, self.inner), self.inner)
        except np.linalg.LinAlgError:
            return None

    def solve(self, equation: Equation, budget: Budget) -> tuple[Array, np.ndarray]:
        return refine(equation, self._correct, to_rounding(EPS[self.dtype], self.keep_norm), 0.0, budget)

    def _correct(self, residual: Array, target: float, budget: Budget) -> Array:
        if self.inverse is None:
            raise Stalled("I + hG is singular in floating point")
        budget.spend(self.factor is direct.halved)
        return self.operator.xp.ascontiguousarray(self.inverse(residual))


@dataclass
class Iterative:
    """One of the matrix-free solvers. Its products run in ``dtype`` where that is accurate enough."""

    name: str
    operator: Operator
    h: float
    dtype: np.dtype
    rtol: float
    max_calls: float | None = None
    restart: int = DEFAULT_RESTART

    def solve(self, equation: Equation, budget: Budget) -> tuple[Array, np.ndarray]:
        budget.limit = budget.spent + (self.max_calls or self._default_calls())
        # ‖m‖ is not known yet, but it is at least ‖r‖/‖I + hG‖.
        scale = np.maximum(equation.scale, equation.r_norm / (1 + self.h * self.operator.size.bound))
        target = self.rtol / 2.5 * float(np.min(scale, where=scale > 0, initial=1e300))
        return refine(equation, self._correct, to_tolerance(self.rtol), target, budget)

    def _default_calls(self) -> float:
        operator, stiffness = self.operator, self.h * self.operator.size.bound
        calls = 100 + 2 * recurrence.iterations(stiffness, self.rtol)
        if self.name == "fixed_point":
            calls = 100_000
        elif self.name == "gmres" and self.restart < operator.n:
            calls = min(calls * (1 + stiffness / self.restart), 2000 + 1000 * operator.n)
        elif self.name != "chebyshev":
            calls = min(calls, 2000 + 500 * operator.n)
        return math.ceil(min(calls, MOST_CALLS))

    def _correct(self, residual: Array, target: float, budget: Budget) -> Array:
        operator, h = self.operator, self.h
        size = norm(residual)
        if size == 0:
            return residual.copy()
        stiffness = h * operator.size.bound
        if self.dtype == FLOAT32 and stiffness < 1e3:
            # Below its own rounding, the iteration would only imagine progress.
            unit, target = float(power_of_two(size)), max(target, EPS[FLOAT32] * size / 8)
            scaled = (residual / unit).astype(FLOAT32)
            return self._iterate(scaled, target / unit, budget).astype(FLOAT64) * unit
        return self._iterate(residual, max(target, EPS[FLOAT64] * size / (8 + stiffness)), budget)

    def _iterate(self, r: Array, target: float, budget: Budget) -> Array:
        operator, h = self.operator, self.h
        if self.name == "minres":
            return recurrence.iterate(operator, h, r, target, budget, None)
        if self.name == "fixed_point":
            return recurrence.iterate(operator, h, r, target, budget, 1.0)
        if self.name == "gmres":
            # The rows of a stack are solved apart, and share the target equally.
            space = Arnoldi(lambda v: operator.apply(v, h), r, self.restart, operator.backend)
            return gmres(space, np.ones(len(r)), np.full(len(r), target / math.sqrt(len(r))), budget)[0]
        reach = min(1.03 * operator.norm, operator.size.bound)
        if self.max_calls is None and recurrence.iterations(h * reach, self.rtol) > MOST_CALLS:
            raise Stalled(f"it would need more than {MOST_CALLS:,} operator calls")
        while True:
            try:
                return recurrence.iterate(operator, h, r, target, budget, recurrence.chebyshev_weight(h * reach))
            except Stalled:
                if reach > 2 * operator.size.bound or not reach:
                    raise
                reach *= 1.25


Method = Factored | Iterative | None
"""None stands for the Schur planes, which never fail."""


def factorisations(operator: Operator, h: float, dtype: np.dtype, keep_norm: bool = True) -> Iterator[Factored]:
    """From the cheapest to the most stable."""
    stiffness = h * operator.size.bound
    if not stiffness < 1e100:
        return
    if not operator.sparse:
        factor = direct.whole if operator.skew else direct.halved
        if dtype == FLOAT32 and stiffness < 1e3:
            yield Factored(factor, operator, h, dtype, FLOAT32, keep_norm)
        yield Factored(factor, operator, h, dtype, FLOAT64, keep_norm)
        return
    if not operator.skew and not direct.fills_in_when_halved(operator):
        yield Factored(direct.halved, operator, h, dtype, FLOAT64, keep_norm)
    yield Factored(direct.whole, operator, h, dtype, FLOAT64, keep_norm)


def fits_dense(operator: Operator) -> bool:
    """Whether the Schur planes are a fair last resort: a minute's work at most."""
    if not operator.sparse and not operator.matrix_free:
        return True
    entries = operator.p * operator.q
    return entries <= DENSE_LIMIT / 4 and (operator.sparse or min(operator.p, operator.q) <= 3000)


def _product_time(operator: Operator) -> float:
    """Rough nanoseconds, as all times here."""
    return 20_000 + (2 * operator.matrix.nnz + 3 * operator.n) / operator.backend.product_speed


def ordering_costs(operator: Operator) -> float:
    """About how many products with G take as long as the cheapest sparse factorisation."""
    return (300_000 + 150 * (operator.matrix.nnz + operator.n)) / _product_time(operator)


def factoring_costs(operator: Operator) -> float:
    """The same for this game's factorisation, or inf if it is out of reach. Finding out costs an ordering."""
    small = float(min(operator.p, operator.q))
    if small <= 1000 and operator.n <= 10 * small:
        # Even if it fills in completely, that takes a few milliseconds.
        flops = min(small**3, float(operator.matrix.nnz) ** 2) / 4
    else:
        flops = direct.sparse_flops(operator)
    return ordering_costs(operator) + flops / 20 / _product_time(operator) if flops < MOST_FLOPS else math.inf


def plan(
    solver: str,
    operator: Operator,
    h: float,
    dtype: np.dtype,
    rtol: float,
    max_calls: int | None,
    restart: int,
) -> list[Method]:
    """The methods to try in turn, until one meets its goal."""
    if solver in ITERATIVE:
        return [Iterative(solver, operator, h, dtype, rtol, max_calls, restart)]
    if solver == "schur":
        return [None]
    minres = Iterative("minres", operator, h, dtype, rtol, max_calls)
    planes: list[Method] = [None] if fits_dense(operator) else []
    if solver == "auto" and operator.matrix_free:
        return [minres] if max_calls else [minres, *planes]
    direct_methods = list(factorisations(operator, h, dtype))
    factored: list[Method] = [*direct_methods, *planes]
    if direct_methods and not planes:
        # With nothing to fall back on, an answer with an honest bound is better than none.
        direct_methods[-1].keep_norm = False
    if solver == "auto" and operator.sparse and operator.n > 200:
        share = 1 if operator.skew else 0.5
        calls = share * recurrence.iterations(h * operator.size.bound, rtol)
        if calls > 1000:
            calls = share * recurrence.iterations(h * operator.norm, rtol)
        # A large game keeps to a few vectors of memory unless a factorisation may save much time.
        if calls < ordering_costs(operator) * (20 if operator.n > 100_000 else 1) or calls < factoring_costs(operator):
            return [minres] if max_calls else [minres, *(factored if calls < 1e4 and planes else planes)]
    return factored or [None]
