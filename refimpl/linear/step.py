"""One implicit midpoint step."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, norm, power_of_two, row_norms
from refimpl._core.errors import ConvergenceError
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, require_game
from refimpl.linear.advance import Flow, rounded
from refimpl.linear.schur import Planes, half_steps
from refimpl.linear.stored_step import TABLE_SIZE, Table
from refimpl.solvers.arnoldi import DEFAULT_RESTART
from refimpl.solvers.budget import Budget
from refimpl.solvers.methods import SOLVERS, Factored, plan
from refimpl.solvers.refinement import Equation, Stalled


class Step(NamedTuple):
    """The result of a step, in the shape and precision of the state given."""

    x: Array
    midpoint: Array
    error_bound: Any
    """At least ‖x − exact‖₂: a float, or an array with one entry for each state of a stack."""
    operator_calls: int
    """Products with G, or pairs of one with A and one with Aᵀ. A stack counts once."""
    solver: str
    """The solver that gave the answer."""


def step(
    game: Game,
    x: Any,
    eta: float,
    *,
    solver: str = "auto",
    rtol: float | None = None,
    backend: str | Backend | None = None,
    max_calls: int | None = None,
    restart: int | None = None,
) -> Step:
    r"""One implicit midpoint step :math:`x^+ = x - \eta F((x + x^+)/2)`, from states of shape (..., n).

    With :math:`h = \eta/2`, the midpoint m solves :math:`(I + hG) m = x - hc`, and :math:`x^+ = 2m - x`.

    Parameters
    ----------
    solver : "auto", "direct", "schur", "minres", "chebyshev", "gmres" or "fixed_point".
    rtol : the error that an iterative solver may leave, relative to the larger of ‖x‖ and ‖x⁺‖.
        The default is 1e-10 in float64 and 1e-5 in float32. Factorisations go to rounding level.
    max_calls : an iterative solver's budget of products with G. The default grows with η‖G‖.
    restart : the length of a GMRES cycle.

    Raises
    ------
    ConvergenceError
        If the tolerance is not met. Its ``x`` is the best next state found.
    """
    require_game(game)
    x = inputs.states(x, game.n)
    dtype = game.dtype if x.dtype == game.dtype else FLOAT64
    return _Step(game, eta, solver, rtol, max_calls, restart, resolve(backend, game, x), dtype)(x)


class Stepper:
    """Repeated steps of one size on one game. It factors once, and ``stepper(x)`` is ``step(game, x, …)``."""

    def __init__(
        self,
        game: Game,
        eta: float,
        *,
        solver: str = "auto",
        rtol: float | None = None,
        backend: str | Backend | None = None,
        max_calls: int | None = None,
        restart: int | None = None,
    ) -> None:
        require_game(game)
        self.game, self._backend = game, backend
        self._options = (eta, solver, rtol, max_calls, restart)
        self._usual = _Step(game, *self._options, resolve(backend, game), game.dtype)
        self._usual.prepare()
        self._steps = {(self._usual.backend, game.dtype): self._usual}
        self._table = self._usual.table

    def __call__(self, x: Any) -> Step:
        if self._table is not None and (result := self._table.single(x)):
            return Step(*result)
        x = inputs.states(x, self.game.n)
        key = resolve(self._backend, self.game, x), (x.dtype if x.dtype == self.game.dtype else FLOAT64)
        if key not in self._steps:
            self._steps[key] = _Step(self.game, *self._options, *key)
        return self._steps[key](x)


class _Step:
    """A step for one backend and one precision. States are scaled and checked in float64 in either."""

    def __init__(
        self,
        game: Game,
        eta: float,
        solver: str,
        rtol: float | None,
        max_calls: int | None,
        restart: int | None,
        backend: Backend,
        dtype: np.dtype,
    ) -> None:
        if solver not in SOLVERS:
            raise ValueError(f"Unknown solver {solver!r}. Choose one of: {', '.join(SOLVERS)}.")
        if restart is not None and solver != "gmres":
            raise ValueError(f"restart is an option of solver='gmres', not of {solver!r}.")
        self.game, self.eta, self.backend, self.dtype = game, inputs.step_size(eta), backend, dtype
        self.operator, self.h = game.operator(backend), half_steps(self.eta / 2, game.size.unit)
        self.rtol = inputs.tolerance(rtol, dtype)
        self.c = None if game.offset is None else backend.asarray(game.offset).astype(FLOAT64, copy=False)
        self.c_norm = 0.0 if self.c is None else norm(self.c)
        max_calls = None if max_calls is None else inputs.count(max_calls, "max_calls")
        restart = DEFAULT_RESTART if restart is None else inputs.count(restart, "restart")
        self.table = None
        if solver == "auto" and game.n <= TABLE_SIZE and backend.xp is np and not self.operator.matrix_free:
            self.table = Table(self.operator, self.eta, self.c, dtype)
        self._plan = (solver, self.operator, self.h, dtype, self.rtol, max_calls, restart)

    @cached_property
    def methods(self) -> list[Any]:
        return plan(*self._plan)

    @cached_property
    def flow(self) -> Flow:
        return Flow(Planes(self.operator), self.eta, 1, self.c)

    def prepare(self) -> None:
        if self.table is None:
            first = self.methods[0]
            with np.errstate(all="ignore"):
                _ = self.flow if first is None else isinstance(first, Factored) and first.inverse

    def __call__(self, x: Array) -> Step:
        x = self.backend.asarray(x)
        if self.table is not None and (result := self.table.single(x) or self.table.stack(x)):
            return Step(*result)
        xp, rows = self.backend.xp, x.reshape(-1, self.game.n)
        if not len(rows):
            return Step(x.astype(self.dtype), x.astype(self.dtype), xp.zeros(x.shape[:-1]), 0, "none")
        budget = Budget()
        with np.errstate(all="ignore"):
            following, m, bound, solver = self._solve(rows, budget, x.shape)
        following, m = (rounded(y, self.dtype).reshape(x.shape) for y in (following, m))
        bound = float(bound[0]) if x.ndim == 1 else xp.asarray(bound.reshape(x.shape[:-1]))
        return Step(following, m, bound, math.ceil(budget.spent), solver)

    def _solve(self, rows: Array, budget: Budget, shape: tuple[int, ...]) -> tuple[Array, Array, Any, str]:
        xp, x_norm, push = self.backend.xp, row_norms(rows), self.eta / 2 * self.c_norm
        # Each row is scaled to a norm of about 1, by a power of two.
        units = power_of_two(np.minimum(np.maximum(x_norm, push), 1e308))
        unit = float(units[0]) if len(rows) == 1 else xp.asarray(units)[:, None]
        r = xp.ascontiguousarray(xp.divide(rows, unit, dtype=FLOAT64))
        if self.c is not None:
            mantissa, exponent = math.frexp(self.eta / 2)
            shift = xp.asarray(exponent + 1 - np.frexp(units)[1])[:, None]
            r -= xp.ldexp(self.c, shift) * mantissa
        equation = Equation(self.operator, self.h, r, x_norm / units)
        for method in self.methods:
            if method is None:
                following, m = self.flow(rows.astype(FLOAT64, copy=False))
                scaled = m / unit
                error = equation.error(row_norms(scaled), row_norms(equation.residual(scaled))) * units
                error += row_norms(following - m - (m - rows)) / 2
                budget.spend(1)
                break
            budget.limit = math.inf
            try:
                m, error = method.solve(equation, budget)
            except Stalled as stall:
                if method is not self.methods[-1]:
                    continue
                left = float(np.max(row_norms(equation.residual(stall.m)) / equation.r_norm.clip(1e-300)))
                best = (2 * stall.m * unit - rows).astype(self.dtype).reshape(shape)
                raise ConvergenceError(self._explain(method.name, str(stall), left), best) from None
            m *= unit
            following, error = m - rows, error * units
            following += m
            break
        size = row_norms(following)
        bound = 2 * error + 4 * EPS[FLOAT64] * (x_norm + push) + EPS[self.dtype] * size
        # The exact step is no longer than ‖x‖ + η‖c‖, which bounds the error where the residual cannot.
        bound = np.fmin(bound, (size + x_norm + 2 * push) * 1.001)
        underflow = self.game.n * float(np.finfo(self.dtype).smallest_subnormal) * (x_norm + self.c_norm > 0)
        return following, m, bound + underflow, "schur" if method is None else method.name

    def _explain(self, solver: str, cause: str, residual: float) -> str:
        remedy = "Use solver='direct' or 'schur', a smaller eta or a larger rtol."
        if solver == "fixed_point":
            remedy = "It needs η‖G‖ < 2. Use solver='minres' or 'chebyshev', which converge at every step size."
        elif solver == "direct":
            remedy = "Use solver='schur' or a smaller eta."
        elif solver == "gmres":
            remedy = "Raise restart or max_calls, or use solver='minres', which never restarts."
        elif "calls" in cause:
            remedy = "Raise max_calls, or use solver='direct' or 'schur'."
        return (
            f"The {solver} solver did not converge: {cause}, at η‖G‖ ≈ {2 * self.h * self.operator.norm:.3g} with "
            f"a relative residual of {residual:.1e} (rtol = {self.rtol:g}). {remedy} "
            "The best iterate is in this error's x."
        )
