"""Finding equilibria, and deciding whether to believe them.

A small residual alone proves little: the error in x can be the condition times larger. So the residual is
driven down to rounding, the error is estimated from the smallest singular value met, and an answer that may
miss the promise goes to the next solver.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm, power_of_two
from refimpl._core.errors import ConvergenceError, NoEquilibriumError
from refimpl._core.scaling import exponent_of
from refimpl.games.rounding import explained_by_rounding
from refimpl.solvers.budget import Budget
from refimpl.solvers.equation import Task
from refimpl.solvers.plan import Failure
from refimpl.solvers.planner import plan
from refimpl.solvers.protocol import EquilibriumSolver, OutOfBudget, Stalled
from refimpl.solvers.refined import IterativeSolver

PROMISED_ERROR = {FLOAT64: 1e-6, FLOAT32: 1e-3}
PROMISED_ROUNDINGS = 100
"""Relative to ‖x‖, the error may be the larger of ``PROMISED_ERROR`` and this many times condition·eps."""

_MEANINGLESS = 0.1
"""An x that may be off by this share of itself is no answer, whatever the condition."""

_AIM = {FLOAT64: 2 * EPS[FLOAT64], FLOAT32: 1e-10}
"""The residual to aim for, relative to ‖G‖‖x‖. A float32 game then has its three digits at any condition."""

_CLOSE_ENOUGH = 4
"""A true residual within this factor of the aim ends the search. Rounding alone leaves about that."""

_LOOSE_MARGIN = 1e-4
"""With a larger rtol than the default, the aim is this share of it, which is right up to a condition of 1e4."""

_SECOND_START = 0.618
"""A second start this far along the way back to x0 has the same nearest equilibrium, and other rounding."""


class _Found(NamedTuple):
    """Where a descent ended."""

    x: Array
    error: float
    """From the residual that is left outside the kernel."""
    leak: float
    """How far rounding may have moved x along the kernel."""
    condition: float
    kernel_part: Array | None
    """The field's part in the kernel, if it was looked for."""


class Search:
    """The equilibria of one game. Its solvers keep their factors from one start to the next."""

    def __init__(self, task: Task, progress: Callable[[int, float], None] | None) -> None:
        self.task = task
        self.operator = task.operator
        self.xp = task.operator.xp
        self.plan = plan(task)
        self.solver = "schur"
        self.budget = Budget()
        self._residual = 1.0
        if progress is not None:
            self.budget.watch = lambda: progress(int(self.budget.spent), self._residual * self.budget.shrinkage)
        self._data_eps = EPS[self.operator.matrix.dtype]
        self._loose_rtol = task.rtol if task.rtol > inputs.DEFAULT_RTOL[task.dtype] else 0.0

        self._c = self.xp.zeros((1, self.operator.n))
        """c for the scaled G."""
        self._kernel_part = self._c
        self._shortest = (self._c, 0.0)
        if task.c is not None:
            self._settle_existence(task.c[None])

    def _settle_existence(self, c: Array) -> None:
        """Whether there is an equilibrium depends on c alone, so it is settled from a start of zero."""
        xp = self.xp
        c_exponent = exponent_of(float(power_of_two(norm(c))))
        exponent = c_exponent - exponent_of(self.operator.unit)
        c = xp.ldexp(c, -c_exponent)
        found = self._run(lambda solver: self._find_shortest(solver, c), exponent)
        self._c = xp.ldexp(c, exponent)
        if found.kernel_part is not None:
            self._kernel_part = xp.ldexp(found.kernel_part, exponent)
        self._shortest = (xp.ldexp(found.x, exponent), float(xp.ldexp(self._reported_error(found), exponent)))

    def nearest(self, start: Array) -> tuple[Array, float]:
        """The equilibrium nearest one row, and an estimate of its error."""
        if not start.any():
            return self._shortest
        found = self._run(lambda solver: self._find_nearest(solver, start), exponent=0)
        return found.x, self._reported_error(found)

    def relative_residual(self, x: Array, start: Array) -> float:
        F, unit = self._field(x, self._c)
        reference = max(norm(self._c) / unit, self.operator.norm * (norm(start) / unit))
        return norm(F) / reference if reference else 0.0

    def _run(self, job: Callable[[EquilibriumSolver], _Found], exponent: int) -> _Found:
        """The job's result from the first solver that manages it. The job works on x/2^exponent."""
        self._residual = 1.0
        self._best = self.xp.zeros((1, self.operator.n))
        self._best_residual = math.inf
        try:
            found, solver = self.plan.run(job, self.budget)
        except Failure as failure:
            remedy = "Scale the rows and columns to improve the condition, or raise rtol."
            if failure.out_of_memory:
                remedy = "A factorisation did not fit in memory. Free some, or raise max_calls."
            elif isinstance(failure.stall, OutOfBudget):
                remedy = (
                    "It cannot tell whether there is an equilibrium. Raise max_calls or rtol, or scale the rows "
                    "and columns to improve the condition."
                )
            raise ConvergenceError(
                f"solve stopped at a relative residual of {min(self._best_residual, 1):.1e}: {failure}. {remedy} "
                "The best iterate is in this error's x.",
                self.xp.ldexp(self._best[0], exponent).astype(self.task.dtype),
            ) from None
        self.solver = solver.name
        return found

    def _find_shortest(self, solver: EquilibriumSolver, c: Array) -> _Found:
        tolerated = self.task.rtol * norm(c)
        found = self._descend(solver, self.xp.zeros_like(c), c, resolution=tolerated / 2)
        if found.kernel_part is not None and norm(found.kernel_part) > tolerated:
            self._judge_kernel_part(found.kernel_part, found.x, c)
        self._require_accuracy(found, norm(found.x))
        if self.task.rtol < inputs.DEFAULT_RTOL[self.task.dtype] and self._residual > self.task.rtol:
            raise Stalled(f"rounding allows no residual as small as rtol = {self.task.rtol:g}")
        return found

    def _judge_kernel_part(self, w: Array, x: Array, c: Array) -> None:
        """Raise, unless w is rounding alone."""
        share = norm(w) / norm(c)
        if norm(w) > explained_by_rounding(self.operator, w, x, c):
            raise NoEquilibriumError(
                f"The game has no equilibrium: the part of c in the kernel of G is {share:.7g} of ‖c‖ "
                f"(rtol = {self.task.rtol:g}), so the iterates drift for ever. Remove that part, or raise rtol.",
                share,
            )
        if share > PROMISED_ERROR[self.operator.matrix.dtype]:
            raise Stalled(
                f"{share:.1e} of c lies in the kernel, but x is so large beside c that rounding could explain that, "
                "so it cannot tell whether there is an equilibrium"
            )

    def _find_nearest(self, solver: EquilibriumSolver, start: Array) -> _Found:
        c = self._c - self._kernel_part
        found = self._descend(solver, start, c)
        size = norm(found.x)
        if self.task.c is None:
            # The answer is a projection of the start and may be zero, so the start sets the scale.
            if size <= EPS[FLOAT64] ** 1.5 * norm(start):
                return found._replace(x=self.xp.zeros_like(start), error=size + found.error, leak=0.0)
            size = norm(start)
        if found.error + found.leak > self._allowed_error(found, size):
            # The leak is a worst case, and is nothing if G has no kernel. A second descent measures it.
            again = self._descend(solver, found.x + _SECOND_START * (start - found.x), c)
            found = found._replace(leak=norm(again.x - found.x) / (1 - _SECOND_START) * _CLOSE_ENOUGH)
        self._require_accuracy(found, size)
        return found

    def _allowed_error(self, found: _Found, size: float) -> float:
        from_rounding = min(PROMISED_ROUNDINGS * found.condition * self._data_eps, _MEANINGLESS)
        return size * max(PROMISED_ERROR[self.task.dtype], from_rounding, found.condition * self._loose_rtol)

    def _require_accuracy(self, found: _Found, size: float) -> None:
        error = found.error + found.leak
        if error <= self._allowed_error(found, size):
            return
        cause = f"the condition is about {found.condition:.0e}"
        if found.leak > found.error:
            cause = "rounding moved it along the kernel on its long way from x0 (start nearer)"
        raise Stalled(f"x may be off by {error / size if size else math.inf:.1e} of its length, as {cause}")

    def _reported_error(self, found: _Found) -> float:
        """Rounding G and c to their precision has moved the equilibrium too."""
        return found.error + found.leak + found.condition * self._data_eps * norm(found.x)

    def _field(self, x: Array, c: Array) -> tuple[Array, float]:
        """(Gx + c)/unit, and the unit. A far start may be any number of orders of magnitude from the answer."""
        unit = float(power_of_two(max(norm(x), norm(c))))
        F = self.operator.apply(x / unit)
        F += c / unit
        return F, unit

    def _descend(self, solver: EquilibriumSolver, x: Array, c: Array, resolution: float = math.inf) -> _Found:
        """Iterative refinement, x ← x − G⁺F(x), until the field outside the kernel is rounding alone.

        A part of the field in the kernel is told apart from that rounding if it is longer than ``resolution``.
        """
        operator = self.operator
        aim = _AIM[self.task.dtype]
        reference = max(norm(c), operator.norm * norm(x))
        # With c = 0 the answer may be zero, and no relative accuracy is ever reached.
        least_size = 0.0 if c.any() else EPS[FLOAT64] * norm(x)
        loose_goal = _LOOSE_MARGIN * self._loose_rtol * norm(c) if isinstance(solver, IterativeSolver) else 0.0
        smallest = math.inf
        moves = []
        leak = 0.0
        removed_before = math.inf
        F, unit = self._observe(x, c, reference)
        while True:
            # All lengths of fields in this loop are in the unit of F.
            goal = max(aim * operator.norm * (max(norm(x), least_size) / unit), loose_goal / unit)
            target = min(max(goal, aim * norm(F)), resolution / unit)
            F_unit = float(power_of_two(norm(F)))
            try:
                solved = solver.least_squares(F / F_unit, target / F_unit, self.budget)
            except Stalled as stall:
                if stall.best is not None:
                    self._observe(x - stall.best * F_unit * unit, c, reference)
                raise
            d = solved.d * F_unit
            removed = operator.apply(d)
            self.budget.spend(1)
            kernel_part = (F - removed) * unit if solved.hit_kernel else None
            smallest = min(smallest, solved.smallest)
            moves.append(norm(d) * unit)
            leak += solved.leak * F_unit * unit
            x = x - d * unit

            removed_norm = norm(removed) * (unit / max(reference, math.ulp(0)))
            outside_kernel = norm(removed) * unit + target * unit
            F, unit = self._observe(x, c, reference)
            outside_kernel = min(outside_kernel, norm(F) * unit)
            size = max(norm(x), least_size)
            reached = outside_kernel <= _CLOSE_ENOUGH * max(aim * operator.norm * size, loose_goal)
            stalled = not removed_norm < removed_before / 2
            # The first pass rounds in proportion to its long move, so there is always a second.
            if len(moves) > 1 and (reached or stalled):
                break
            removed_before = removed_norm

        smallest = min(smallest, operator.norm)
        if smallest == 0:
            return _Found(x, 0.0, 0.0, 1.0, kernel_part)
        condition = operator.norm / smallest
        error = outside_kernel / smallest
        leak += operator.matrix.product_eps * condition * sum(moves)
        return _Found(x, error, leak, condition, kernel_part)

    def _observe(self, x: Array, c: Array, reference: float) -> tuple[Array, float]:
        """``_field``, while keeping track of the residual and of the best iterate."""
        F, unit = self._field(x, c)
        if not math.isfinite(norm(F)):
            raise Stalled("it overflowed")
        self._residual = norm(F) * (unit / reference) if reference else 0.0
        if self._residual < self._best_residual:
            self._best = x
            self._best_residual = self._residual
        self.budget.shrinkage = 1.0
        self.budget.spend(1)
        return F, unit
