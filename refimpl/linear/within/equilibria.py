"""What ``solve`` does when it is given sets: from the caller's units to the search, and back."""

import math
from collections.abc import Callable
from typing import NamedTuple

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array
from refimpl._core.errors import ConvergenceError
from refimpl.games.game import Game
from refimpl.linear.nash import nash
from refimpl.linear.search import PROMISED_ERROR
from refimpl.linear.within.certificate import Goal, duality_gap, judged
from refimpl.linear.within.problem import Problem
from refimpl.linear.within.region import Region
from refimpl.linear.within.search import Search
from refimpl.solvers.budget import Budget
from refimpl.solvers.equation import Task
from refimpl.solvers.protocol import OutOfBudget, Stalled

FACTORED_CALLS = 30_000
"""The default budget of a game that can be factored: some thousands of iterations after the interior-point method."""

ITERATED_CALLS = 300_000
"""The default budget of a game whose steps iterate. It bounds the wait to minutes for a million entries."""


class Certified(NamedTuple):
    """An equilibrium in the caller's units and precision."""

    x: Array
    residual: float
    gap: float
    solver: str


class Equilibria:
    """The equilibria of one game within one region."""

    def __init__(self, game: Game, region: Region, task: Task, progress: Callable[[int, float], None] | None) -> None:
        self.budget = Budget()
        self._region = region
        self._dtype = task.dtype
        self._max_calls = task.max_calls
        self._progress = progress
        self._problem = Problem(game, region, task.operator.backend, self.budget, may_expand=task.max_calls is None)
        self._problem.consider_factoring()
        # What the scaling took counts against the budget of the first start.
        self._setup_calls = self.budget.spent
        self.budget.spent = 0.0
        precision = FLOAT64 if task.operator.product_eps == EPS[FLOAT64] else FLOAT32
        self._goal = Goal(
            task.rtol,
            may_settle=task.rtol >= inputs.DEFAULT_RTOL[task.dtype],
            most_noise=max(task.rtol, PROMISED_ERROR[precision]),
        )

    def near(self, start: Array) -> Certified:
        """The equilibrium that the search reaches from one state."""
        problem = self._problem
        start = start / problem.units
        search = Search(problem, start, self._goal)
        default_calls = FACTORED_CALLS if problem.can_factor else ITERATED_CALLS
        self.budget.allow([self._max_calls or default_calls])
        self.budget.spend(self._setup_calls)
        self._setup_calls = 0.0
        self.budget.watch = lambda: self._show_progress(search)
        try:
            if self._is_payoff_table() and not start.any():
                search.propose(self._mixed_strategies() / problem.units, "nash")
            found = search.run()
        except Stalled as stall:
            raise self._explained(stall, search) from None
        finally:
            self.budget.watch = None
            self.budget.limit = math.inf

        x = self._result(found.x)
        returned = x.astype(FLOAT64) / problem.units
        residual = judged(problem, found.x, start, returned).residual
        if residual > self._goal.rtol and not self._goal.may_settle:
            cause = Stalled(f"rounding to {self._dtype} allows no residual as small as rtol = {self._goal.rtol:g}")
            raise self._explained(cause, search, residual)
        return Certified(x, residual, duality_gap(problem, returned), search.solver)

    def _is_payoff_table(self) -> bool:
        """Whether this is a dense bilinear game on two simplices, for which ``nash`` has faster methods."""
        problem = self._problem
        return problem.is_bilinear and len(self._region.simplices) == 2 and problem.operator.storage == "dense"

    def _mixed_strategies(self) -> Array:
        """The answer of ``nash``, in the caller's units."""
        problem = self._problem
        u, v = problem.players
        # Where each player's entries sum to 1, the linear terms are offsets of the rows and of the columns.
        sum_u, sum_v = (simplex.size for simplex in problem.region.simplices)
        losses = problem.operator.dense() + problem.c[u, None] / sum_v - problem.c[v] / sum_u
        try:
            found = nash(-losses, backend=problem.operator.backend, max_calls=max(1, int(self.budget.left)))
        except ConvergenceError as error:
            found = error.x
        problem.spend(found.operator_calls)
        return problem.xp.concatenate([found.row, found.column])

    def _result(self, x: Array) -> Array:
        return self._region.rounded(x * self._problem.units, self._dtype)

    def _show_progress(self, search: Search) -> None:
        if self._progress is not None:
            self._progress(int(self.budget.spent), 1.0 if search.best is None else search.best.residual)

    def _explained(self, stall: Stalled, search: Search, residual: float | None = None) -> ConvergenceError:
        best = search.best
        if residual is None:
            residual = math.inf if best is None else self._goal.shortfall(best)
        remedy = "Raise max_calls or rtol." if isinstance(stall, OutOfBudget) else "Raise rtol."
        if not self._region.is_bounded and not (best is not None and self._goal.is_out_of_reach(best)):
            remedy = f"The sets are unbounded, so there may be no equilibrium. {remedy}"
        x = self._region.feasible(search.start * self._problem.units) if best is None else best.x * self._problem.units
        return ConvergenceError(
            f"solve stopped at a relative residual of {residual:.1e}: {stall}. {remedy} "
            "The best iterate is in this error's x.",
            self._region.rounded(x, self._dtype),
        )
