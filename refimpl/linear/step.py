"""One implicit midpoint step."""

import math
from functools import cached_property
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, norm, row_norms, to_host
from refimpl._core.errors import ConvergenceError
from refimpl._core.scaling import rounded, scaled_half_step
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, require_game
from refimpl.linear.result import LENGTH_MARGIN, MOST_GROWTH, Step, step_error
from refimpl.linear.small_step import small_step
from refimpl.linear.stored_step import StoredStep, can_store
from refimpl.solvers.arnoldi import DEFAULT_RESTART
from refimpl.solvers.budget import Budget
from refimpl.solvers.equation import StepEquation, Task
from refimpl.solvers.judge import Midpoint
from refimpl.solvers.names import SolverChoice, require_solver
from refimpl.solvers.plan import Failure, Plan
from refimpl.solvers.planner import plan
from refimpl.solvers.protocol import Answer, OutOfBudget, Solver


class StepOptions(TypedDict, total=False):
    """The keywords of :func:`step`, for functions that pass them on."""

    solver: SolverChoice
    rtol: float | None
    backend: str | Backend | None
    max_calls: int | None
    restart: int | None


def step(
    game: Game,
    x: ArrayLike,
    eta: float,
    *,
    solver: SolverChoice = "auto",
    rtol: float | None = None,
    backend: str | Backend | None = None,
    max_calls: int | None = None,
    restart: int | None = None,
) -> Step:
    """One implicit midpoint step, x⁺ = x − ηF((x + x⁺)/2).

    With h = η/2, the midpoint m solves (I + hG) m = x − hc, and x⁺ = 2m − x.

    Parameters
    ----------
    game : Game
    x : array of shape (..., n)
        A state, or a stack of states.
    eta : float
        The step size η, which may be any positive number.
    solver : {"auto", "direct", "schur", "minres", "chebyshev", "gmres", "lsqr", "fixed_point"} or a Solver class
        "auto" chooses, and tries the next solver if one fails.
    rtol : float, optional
        The error that an iterative solver may leave, relative to the larger of ‖x‖ and ‖x⁺‖. The default is
        1e-10 in float64 and 1e-5 in float32. Factorisations go to the level of rounding.
    backend : str or Backend, optional
        By default, that of the arrays.
    max_calls : int, optional
        An iterative solver's budget of products with G. The default grows with η‖G‖.
    restart : int, optional
        The length of a cycle of "gmres".

    Returns
    -------
    Step
        The next state ``x``, the ``midpoint``, an ``error_bound``, the ``operator_calls`` and the ``solver``.

    Raises
    ------
    ConvergenceError
        If the tolerance is not met. Its ``x`` is the best next state found.

    References
    ----------
    G. Xue and J. P. Bailey, *Implicit Midpoint Gradient Descent: Fast and Learning rate free convergence for
    Zero-Sum Games*, arXiv:2607.09950.

    Examples
    --------
    >>> step(Game([[0, 1], [-1, 0]]), [1, 0], eta=1).x
    array([0.6, 0.8])
    """
    require_game(game)
    x = inputs.real_array(x, "x")
    eta = inputs.step_size(eta)
    backend = resolve(backend, game, x)
    dtype = inputs.result_dtype(game, x)

    at_defaults = solver == "auto" and rtol is None and max_calls is None and restart is None
    small = game.small() if at_defaults and x.shape == (game.n,) else None
    if small is not None:
        result = small_step(small, np.ascontiguousarray(to_host(x), FLOAT64), eta, dtype, backend)
        if result is not None:
            return result

    x = inputs.states(x, game.n)
    return _PlannedStep(game, eta, dtype, backend, x.size // game.n, solver, rtol, max_calls, restart)(x)


class Stepper:
    """Repeated steps of one size on one game. ``stepper(x)`` is ``step(game, x, eta, …)``, up to rounding.

    It takes the parameters of :func:`step`, and factors once. Up to 500 unknowns, the default solver stores the step
    as a matrix, so that a call costs one product. A copy, or one loaded from a pickle, factors again.

    Examples
    --------
    >>> stepper = Stepper(Game([[0, 1], [-1, 0]]), eta=1)
    >>> stepper(stepper([1, 0]).x).x
    array([-0.28,  0.96])
    """

    def __init__(self, game: Game, eta: float, **options: Unpack[StepOptions]) -> None:
        require_game(game)
        self._game = game
        self._eta = inputs.step_size(eta)
        self._options = options
        self._steps: dict[tuple[int, np.dtype], _PlannedStep] = {}
        usual = self._planned(None)
        usual.prepare()
        self._stored = usual.stored

    @property
    def game(self) -> Game:
        return self._game

    def __call__(self, x: ArrayLike) -> Step:
        if self._stored is not None:
            result = self._stored(x)
            if result is not None:
                return result
        x = inputs.states(x, self._game.n)
        return self._planned(x)(x)

    def _planned(self, x: Array | None) -> "_PlannedStep":
        """A state of another precision or device than the game's needs factors of its own."""
        options = self._options
        backend = resolve(options.get("backend"), self._game, x)
        dtype = inputs.result_dtype(self._game, x)
        key = (id(backend), dtype)
        if key not in self._steps:
            others: dict[str, Any] = {name: value for name, value in options.items() if name != "backend"}
            self._steps[key] = _PlannedStep(self._game, self._eta, dtype, backend, math.inf, **others)
        return self._steps[key]

    def __getstate__(self) -> tuple[Game, float, StepOptions]:
        return self._game, self._eta, self._options

    def __setstate__(self, state: tuple[Game, float, StepOptions]) -> None:
        game, eta, options = state
        Stepper.__init__(self, game, eta, **options)


class _PlannedStep:
    """A step for one precision and one backend. In either precision, states are scaled and checked in float64."""

    def __init__(
        self,
        game: Game,
        eta: float,
        dtype: np.dtype,
        backend: Backend,
        states: float,
        solver: SolverChoice = "auto",
        rtol: float | None = None,
        max_calls: int | None = None,
        restart: int | None = None,
    ) -> None:
        require_solver(solver)
        if restart is not None and solver != "gmres":
            raise ValueError(f"restart is an option of solver='gmres', not of {solver!r}.")
        operator = game.operator(backend)
        c = game.offset_on(backend)
        self.task = Task(
            operator,
            h=scaled_half_step(eta / 2, operator.unit),
            dtype=dtype,
            rtol=inputs.tolerance(rtol, dtype),
            max_calls=None if max_calls is None else inputs.count(max_calls, "max_calls"),
            restart=DEFAULT_RESTART if restart is None else inputs.count(restart, "restart"),
            eta=eta,
            c=c,
            c_norm=0.0 if c is None else norm(c),
            states=states,
        )
        if self.task.h * operator.deficit > MOST_GROWTH:
            raise ConvergenceError(
                "The game is monotone only up to the rounding of its entries, and at this step size that rounding "
                f"would decide the step. Take eta below {2 * MOST_GROWTH / operator.deficit / operator.unit:.1e}."
            )
        self.solver = solver
        self.stored = StoredStep(self.task) if solver == "auto" and can_store(self.task) else None

    @cached_property
    def plan(self) -> Plan[Solver]:
        return plan(self.task, self.solver)

    def prepare(self) -> None:
        if self.stored is None:
            with np.errstate(all="ignore"):
                self.plan.prepare()

    def __call__(self, x: Array) -> Step:
        operator = self.task.operator
        dtype = self.task.dtype
        x = operator.backend.asarray(x)
        if not x.size:
            return Step(x.astype(dtype), x.astype(dtype), operator.xp.zeros(x.shape[:-1]), 0, "none")
        if self.stored is not None:
            result = self.stored(x.astype(dtype, copy=False))
            if result is not None:
                return result

        budget = Budget()
        # Overflow is not an event here: the judge sees it in the residual, and the result is checked at the end.
        with np.errstate(all="ignore"):
            equation = StepEquation(self.task, x.reshape(-1, operator.n))
            try:
                answer, solver = self.plan.run(lambda solver: solver.step(equation, budget), budget)
            except Failure as failure:
                raise self._explained(failure, equation, x.shape) from None
            bounds = self._error_bounds(equation, answer)
        return Step(
            x=rounded(answer.x_next, dtype).reshape(x.shape),
            midpoint=rounded(answer.midpoint, dtype).reshape(x.shape),
            error_bound=float(bounds[0]) if x.ndim == 1 else operator.xp.asarray(bounds.reshape(x.shape[:-1])),
            operator_calls=math.ceil(budget.spent),
            solver=solver.name,
        )

    def _error_bounds(self, equation: StepEquation, answer: Answer) -> Array:
        dtype = self.task.dtype
        x_next_norm = row_norms(answer.x_next)
        bounds = step_error(answer.error, equation.x_norm, equation.hc_norm, x_next_norm, EPS[dtype])

        # The exact step is no longer than ‖x‖ + η‖c‖, which bounds the error where the residual cannot.
        growth = equation.h * equation.operator.deficit
        longest_exact = (equation.x_norm + 2 * equation.hc_norm) * (1 + growth) / (1 - growth)
        bounds = np.fmin(bounds, (x_next_norm + longest_exact) * LENGTH_MARGIN)

        underflow = equation.operator.n * float(np.finfo(dtype).smallest_subnormal)
        return bounds + underflow * (equation.x_norm + self.task.c_norm > 0)

    def _explained(self, failure: Failure, equation: StepEquation, shape: tuple[int, ...]) -> ConvergenceError:
        task = self.task
        m = failure.stall.best
        if m is None:
            m = task.operator.xp.zeros_like(equation.r)
        # In the terms of rtol: the bound on the error of x⁺, relative to the size of the state.
        best = Midpoint.of(equation, m)
        scale = np.maximum(equation.scale, best.m_norm)
        error = float(np.max(2 * best.residual_norm / scale, where=best.residual_norm > 0, initial=0))

        remedy = failure.solver.remedy
        if failure.out_of_memory:
            remedy = "A factorisation did not fit in memory. Free some, take a smaller eta, or raise max_calls."
        elif isinstance(failure.stall, OutOfBudget) and remedy == Solver.remedy:
            remedy = "Raise max_calls, or use solver='direct' or 'schur'."
        return ConvergenceError(
            f"The {failure.solver.name} solver did not converge: {failure}, at η‖G‖ ≈ "
            f"{2 * task.h * task.operator.norm:.3g} with a relative error of up to {error:.1e} "
            f"(rtol = {task.rtol:g}). {remedy} The best iterate is in this error's x.",
            (2 * m * equation.unit - equation.x).astype(task.dtype).reshape(shape),
        )
