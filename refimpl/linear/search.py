"""Finding equilibria, and deciding whether to believe them.

A small residual alone proves little: the error in x can be the condition times larger. So a descent drives the
residual down to rounding, the error is estimated from the smallest singular value met, and an answer that may
miss the promise goes to the next solver.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array, norm, random_vector
from refimpl._core.errors import ConvergenceError, NoEquilibriumError
from refimpl._core.scaling import exponent_of
from refimpl.games.rounding import explained_by_rounding
from refimpl.linear.descent import Descent, Landing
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

_LOOSE_MARGIN = 1e-4
"""With a larger rtol than the default, an iteration stops at this share of it: right up to a condition of 1e4."""

_VANISHED = EPS[FLOAT64] ** 1.5
"""Rounding leaves about eps of a start in a kernel. A start that shrinks to this share has met none."""

_PROBED_SHARE = 1e-6
"""A random unit vector has less than this over √n in a given direction once in a million times."""


class Found(NamedTuple):
    """An equilibrium as one row, and an estimate of its error."""

    x: Array
    error: float


class Search:
    """The equilibria of one game. Its solvers keep their factors from one start to the next.

    Each descent works on x/2^exponent, for an exponent that keeps both x and c in the range of the floats.
    """

    def __init__(self, task: Task, progress: Callable[[int, float], None] | None) -> None:
        self.task = task
        self.operator = task.operator
        self.xp = task.operator.xp
        self.plan = plan(task)
        self.solver = "schur"
        self.budget = Budget()
        self._descents: list[Descent] = []
        self._progress = progress
        if progress is not None:
            self.budget.watch = self._show_progress
        self._data_eps = self.operator.entry_eps
        self._loose_rtol = task.rtol if task.rtol > inputs.DEFAULT_RTOL[task.dtype] else 0.0

        zero = self.xp.zeros((1, self.operator.n))
        # The c of the scaled G is _c·2^_c_exponent, and _c has a norm of about 1.
        self._c = zero
        self._c_exponent = 0
        self._kernel_part = zero
        self._shortest = Found(zero, 0.0)
        if task.c is not None:
            exponent = exponent_of(norm(task.c))
            self._c = self.xp.ldexp(task.c[None], -exponent)
            self._c_exponent = exponent - exponent_of(self.operator.unit)
            # Whether there is an equilibrium depends on c alone, so it is settled from a start of zero.
            self._shortest = self._run(self._find_shortest, self._c_exponent)

    def nearest(self, start: Array) -> Found:
        """The equilibrium nearest one row."""
        if not start.any():
            return self._shortest
        exponent = self._common_exponent(start)
        start = self.xp.ldexp(start, -exponent)
        c = self.xp.ldexp(self._c - self._kernel_part, self._c_exponent - exponent)
        return self._run(lambda solver: self._find_nearest(solver, start, c), exponent)

    def relative_residual(self, x: Array, start: Array) -> float:
        """‖Gx + c‖ / max(‖c‖, ‖G‖‖start‖)."""
        exponent = self._common_exponent(start)
        c = self.xp.ldexp(self._c, self._c_exponent - exponent)
        F = self.operator.apply(self.xp.ldexp(x, -exponent)) + c
        reference = max(norm(c), self.operator.norm * norm(self.xp.ldexp(start, -exponent)))
        return norm(F) / reference if reference else 0.0

    def _common_exponent(self, start: Array) -> int:
        """Halfway between the sizes of the start and of c, which may be hundreds of orders of magnitude apart."""
        if not start.any():
            return self._c_exponent
        start_exponent = exponent_of(norm(start))
        return start_exponent if self.task.c is None else (start_exponent + self._c_exponent) // 2

    def _run(self, job: Callable[[EquilibriumSolver], Found], exponent: int) -> Found:
        """The job's result from the first solver that manages it, in the caller's units."""
        self._descents = []
        try:
            found, solver = self.plan.run(job, self.budget)
        except Failure as failure:
            raise self._explained(failure, exponent) from None
        self.solver = solver.name
        return Found(self.xp.ldexp(found.x, exponent), float(np.ldexp(found.error, exponent)))

    def _descend(self, solver: EquilibriumSolver, start: Array, c: Array, resolution: float = math.inf) -> Landing:
        # A factorisation gains little by stopping early.
        enough = _LOOSE_MARGIN * self._loose_rtol * norm(c) if isinstance(solver, IterativeSolver) else 0.0
        self._descents.append(Descent(solver, c, self.budget))
        return self._descents[-1].run(start, enough, resolution)

    def _find_shortest(self, solver: EquilibriumSolver) -> Found:
        c = self._c
        rtol = self.task.rtol
        landing = self._descend(solver, self.xp.zeros_like(c), c, resolution=rtol * norm(c) / 2)
        residual = self._descents[-1].residual
        if landing.kernel_part is not None:
            if norm(landing.kernel_part) > rtol * norm(c):
                self._require_rounding(landing.kernel_part, landing.x)
            self._kernel_part = landing.kernel_part
        if rtol < inputs.DEFAULT_RTOL[self.task.dtype] and residual > rtol:
            raise Stalled(f"rounding allows no residual as small as rtol = {rtol:g}")
        return self._believed(landing, norm(landing.x))

    def _require_rounding(self, w: Array, x: Array) -> None:
        """Raise, unless the part w of c in the kernel is rounding alone."""
        share = norm(w) / norm(self._c)
        explained = explained_by_rounding(self.operator, w, x, self._c)
        if norm(w) > explained.at_most:
            raise NoEquilibriumError(
                f"The game has no equilibrium: the part of c in the kernel of G is {share:.7g} of ‖c‖ "
                f"(rtol = {self.task.rtol:g}), so the iterates drift for ever. Remove that part, or raise rtol.",
                share,
            )
        if norm(w) > explained.likely or share > PROMISED_ERROR[FLOAT64 if self._data_eps == EPS[FLOAT64] else FLOAT32]:
            raise Stalled(
                f"{share:.1e} of c lies in the kernel, but x is so large beside c that rounding could explain that, "
                "so it cannot tell whether there is an equilibrium"
            )

    def _find_nearest(self, solver: EquilibriumSolver, start: Array, c: Array) -> Found:
        landing = self._descend(solver, start, c)
        size = norm(landing.x)
        if self.task.c is None:
            # With c = 0 the answer is a projection of the start, and may be zero. So the start sets the scale.
            if size <= _VANISHED * norm(start):
                return Found(self.xp.zeros_like(start), size + landing.error)
            size = norm(start)

        if landing.error <= self._allowed_error(landing, size) < landing.error + landing.leak:
            # Where a block of G has no kernel, the start does not matter. So begin again from the answer there.
            nearer = start.copy()
            for block, has_kernel in zip(self.operator.blocks(), self._blocks_with_kernel(solver), strict=True):
                if not has_kernel:
                    nearer[:, block.columns] = landing.x[:, block.columns]
            if (nearer != start).any():
                again = self._descend(solver, nearer, c)
                landing = replace(again, condition=max(again.condition, landing.condition))
        return self._believed(landing, size)

    def _allowed_error(self, landing: Landing, size: float) -> float:
        """The promise, for a state of this size."""
        from_rounding = min(PROMISED_ROUNDINGS * landing.condition * self._data_eps, _MEANINGLESS)
        return size * max(PROMISED_ERROR[self.task.dtype], from_rounding, landing.condition * self._loose_rtol)

    def _believed(self, landing: Landing, size: float) -> Found:
        """The answer, if its error keeps the promise."""
        error = landing.error + landing.leak
        if not error <= self._allowed_error(landing, size):
            cause = f"the condition is about {landing.condition:.0e}"
            if landing.leak > max(landing.error, landing.condition * self._data_eps * PROMISED_ROUNDINGS * size):
                cause = "rounding moves it along the kernel on its way there (a nearer x0 helps)"
            raise Stalled(f"x may be off by {error / size if size else math.inf:.1e} of its length, since {cause}")
        # Rounding G and c to their precision has moved the equilibrium too.
        return Found(landing.x, error + landing.condition * self._data_eps * norm(landing.x))

    def _blocks_with_kernel(self, solver: EquilibriumSolver) -> list[bool]:
        """For each block of G, whether anything is left of a random start when c = 0."""
        n = self.operator.n
        start = random_vector(self.xp, n, seed=0)[None]
        left = Descent(solver, self.xp.zeros_like(start), self.budget).run(start).x
        return [norm(left[:, block.columns]) > _PROBED_SHARE / math.sqrt(n) for block in self.operator.blocks()]

    def _show_progress(self) -> None:
        assert self._progress is not None
        self._progress(int(self.budget.spent), self._descents[-1].residual * self.budget.shrinkage)

    def _explained(self, failure: Failure, exponent: int) -> ConvergenceError:
        remedy = "Scale the rows and columns to improve the condition, or raise rtol."
        if failure.out_of_memory:
            remedy = "A factorisation did not fit in memory. Free some, or raise max_calls."
        elif isinstance(failure.stall, OutOfBudget):
            remedy = (
                "It cannot tell whether there is an equilibrium. Raise max_calls or rtol, or scale the rows and "
                "columns to improve the condition."
            )
        best = min(self._descents, key=lambda descent: descent.best_residual)
        return ConvergenceError(
            f"solve stopped at a relative residual of {best.best_residual:.1e}: {failure}. {remedy} "
            "The best iterate is in this error's x.",
            self.xp.ldexp(best.best[0], exponent).astype(self.task.dtype),
        )
