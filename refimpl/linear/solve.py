"""The equilibrium nearest a start, by restarted midpoint steps."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, norm, power_of_two, row_norms
from refimpl._core.errors import ConvergenceError, NoEquilibriumError
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, require_game
from refimpl.games.operator import Operator
from refimpl.linear.advance import rounded
from refimpl.linear.schur import Planes
from refimpl.solvers.budget import Budget
from refimpl.solvers.methods import (
    MOST_CALLS,
    Factored,
    Iterative,
    factoring_costs,
    factorisations,
    fits_dense,
    ordering_costs,
)
from refimpl.solvers.refinement import Equation, Stalled


@dataclass(frozen=True)
class Equilibrium:
    """The result of :func:`solve`."""

    x: Array
    residual: Any
    """‖Gx + c‖ / max(‖c‖, ‖G‖‖x0‖): a float, or an array for a stack of starts."""
    operator_calls: int
    solver: str
    """What finished the job: "direct", "minres" or "schur"."""


def solve(
    game: Game,
    x0: Any = None,
    *,
    rtol: float | None = None,
    backend: str | Backend | None = None,
    max_calls: int | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> Equilibrium:
    r"""The equilibrium nearest ``x0``, which is zero by default.

    Restarting at the midpoint, :math:`x \leftarrow x - h (I + hG)^{-1} F(x)`, shrinks each plane by
    :math:`1/\sqrt{1 + h^2\omega^2}` and never moves along the kernel unless c does. h grows as needed.

    Parameters
    ----------
    rtol : the residual to reach, and the share of c that may lie in the kernel of G.
        The default is 1e-10 in float64 and 1e-5 in float32.
    max_calls : the most products with G to spend on iterating.
    progress : called with the operator calls so far and the last relative residual.

    Raises
    ------
    NoEquilibriumError
        If the part of c in the numerical kernel (σ ≤ n·eps·‖G‖) exceeds rtol·‖c‖.
    ConvergenceError
        If the residual is not reached, and the kernel is not proved to be the cause.
    """
    require_game(game)
    start = None if x0 is None else inputs.states(x0, game.n, "x0")
    dtype = game.dtype if start is None or start.dtype == game.dtype else FLOAT64
    backend = resolve(backend, game, start)
    xp, operator = backend.xp, game.operator(backend)
    max_calls = None if max_calls is None else inputs.count(max_calls, "max_calls")
    search = _Search(operator, game.dtype, inputs.tolerance(rtol, dtype), max_calls, progress)
    start = xp.zeros(game.n) if start is None else backend.asarray(start).astype(FLOAT64, copy=False)
    c = backend.asarray(game.c).astype(FLOAT64, copy=False)[None]
    starts = start.reshape(-1, game.n)
    with np.errstate(all="ignore"):
        # Whether an equilibrium exists depends on c alone, so it is settled from a start of zero.
        least, kernel_part = search.scaled(xp.zeros_like(c), c)
        x = xp.empty_like(starts)
        for i, row in enumerate(starts):
            x[i] = (search.scaled(row[None], c - kernel_part)[0] if row.any() else least)[0]
        x = rounded(x, dtype)
        residuals = np.array([search.residual(*pair, c) for pair in zip(x, starts, strict=True)])
    residual = float(residuals[0]) if start.ndim == 1 else xp.asarray(residuals.reshape(start.shape[:-1]))
    return Equilibrium(x.reshape(start.shape), residual, math.ceil(search.budget.spent), search.solver)


class _Search:
    """Solves G x + c = 0 for G/unit and one row x, keeping its factorisations between starts."""

    def __init__(
        self,
        operator: Operator,
        dtype: np.dtype,
        rtol: float,
        max_calls: int | None,
        progress: Callable[[int, float], None] | None,
    ) -> None:
        self.operator, self.dtype, self.rtol, self.max_calls = operator, dtype, rtol, max_calls
        self.eps = EPS[operator.matrix.dtype if operator.matrix_free else FLOAT64]
        self.kernel_level = operator.n * EPS[dtype]
        self.latest, self.solver = 1.0, "schur"
        self.budget: Budget = Budget(watch=progress and (lambda: progress(int(self.budget.spent), self.latest)))
        self.factored: dict[float, list[Factored]] = {}

    def _scale(self, x: Array, c: Array) -> tuple[int, Array, Array]:
        """x and c/unit, divided by 2^exponent so that the larger is about 1."""
        xp, shift = self.operator.xp, math.frexp(self.operator.size.unit)[1] - 1
        sizes = [math.frexp(size)[1] - less for size, less in ((norm(x), 0), (norm(c), shift)) if size]
        exponent = max(sizes, default=0)
        return exponent, xp.ldexp(x, -exponent), xp.ldexp(c, -exponent - shift)

    def residual(self, x: Array, start: Array, c: Array) -> float:
        exponent, start, c = self._scale(start, c)
        F = self.operator.apply(self.operator.xp.ldexp(x[None].astype(FLOAT64), -exponent)) + c
        reference = max(norm(c), self.operator.norm * norm(start))
        return norm(F) / reference if reference else 0.0

    def scaled(self, start: Array, c: Array) -> tuple[Array, Array]:
        """The equilibrium and the tolerated part of c in the kernel, in the caller's units."""
        xp, (exponent, start, c) = self.operator.xp, self._scale(start, c)
        self.best, self.reference = start, max(norm(c), self.operator.norm * norm(start))
        if not self.reference:
            return xp.ldexp(start, exponent), c
        self.latest, cause = 1.0, ""
        for solver, limit in self._strategies():
            self.solver, self.budget.limit = solver, self.budget.spent + limit
            if solver == "minres" and self.max_calls:
                self.budget.limit = min(self.budget.limit, self.max_calls)
            try:
                x, kernel_part = self._by_planes(start, c) if self.solver == "schur" else self._restart(start, c)
            except Stalled as stall:
                cause = str(stall)
                continue
            shift = math.frexp(self.operator.size.unit)[1] - 1
            return xp.ldexp(x, exponent), xp.ldexp(kernel_part, exponent + shift)
        raise ConvergenceError(
            f"solve stopped at a relative residual of {self.latest:.1e} (rtol = {self.rtol:g}): {cause}. "
            "It cannot tell whether there is an equilibrium. Raise rtol or max_calls, or scale the rows and "
            "columns to improve the condition. The best iterate is in this error's x.",
            xp.ldexp(self.best[0], exponent).astype(self.dtype),
        )

    def _strategies(self) -> Iterator[tuple[str, float]]:
        """What to try in turn. Products go first, for as long as the next choice would take."""
        operator = self.operator
        smaller, dense = min(operator.p, operator.q), fits_dense(operator)
        limited = self.max_calls is not None and operator.matrix_free
        # In float32 the kernel is wide, and only the planes can draw its edge exactly.
        if limited or not dense or (operator.n > 200 and (self.dtype == FLOAT64 or smaller > 1000)):
            if operator.sparse and smaller > 1000:
                yield "minres", 3 * ordering_costs(operator)
            cost = 0.0 if not operator.sparse else self._factoring_costs
            if operator.matrix_free or cost > 500:
                following = min(cost or math.inf, 2000 + smaller**2 / 100 if dense else math.inf)
                yield "minres", self.max_calls or min(following, 20_000 + 100 * operator.n, MOST_CALLS)
            if not operator.matrix_free and cost < math.inf:
                yield "direct", math.inf
        if dense and not limited:
            yield "schur", math.inf

    @cached_property
    def _factoring_costs(self) -> float:
        return factoring_costs(self.operator)

    def _field(self, x: Array, c: Array) -> tuple[Array, float]:
        F = self.operator.apply(x)
        F += c
        size = norm(F)
        if size / self.reference < self.latest:
            self.best, self.latest = x, size / self.reference
        self.budget.spend(1)
        return F, size

    def _noise(self, x: Array) -> float:
        """The size of the rounding in Gx."""
        return self.eps * self.operator.norm * norm(x)

    def _good(self, x: Array, size: float) -> bool:
        """Within rtol; or, while the condition is at most about 1e8, as close as rounding lets any x be."""
        at_floor = size <= 4 * self._noise(x) <= 1e-7 * self.reference
        return size <= self.rtol * self.reference or (at_floor and self.rtol >= inputs.DEFAULT_RTOL[FLOAT64])

    def _judge_kernel(self, w: Array, x: Array) -> None:
        size = norm(w)
        if size > self.rtol * self.reference + 2 * self._noise(x) + 4 * self.eps * self.reference:
            share = size / self.reference
            raise NoEquilibriumError(
                f"The game has no equilibrium: the part of c in the kernel of G is {share:.7g} of ‖c‖ "
                f"(rtol = {self.rtol:g}), so the iterates drift for ever. Remove that part, or raise rtol.",
                share,
            )

    def _by_planes(self, x: Array, c: Array) -> tuple[Array, Array]:
        """Restarts with an infinite h, which jump to the centre of every plane outside the kernel."""
        planes, xp = self._planes, self.operator.xp
        live = planes.omega > self.kernel_level * float(planes.omega[:1].sum())
        inverse = xp.where(live, 1j / planes.omega, 0)
        for _ in range(3):
            x = x - planes.states(inverse * planes.coordinates(self._field(x, c)[0]))
        F, size = self._field(x, c)
        w = F - planes.states(live * planes.coordinates(F))
        self._judge_kernel(w, x)
        if not self._good(x, size):
            raise Stalled("rounding allows no less, since x is huge beside c or rtol is tiny")
        return x, w

    @cached_property
    def _planes(self) -> Planes:
        return Planes(self.operator)

    def _restart(self, start: Array, c: Array, may_deflate: bool = True) -> tuple[Array, Array]:
        operator, x, zero = self.operator, start, self.operator.xp.zeros_like(c)
        if not operator.norm:
            self._judge_kernel(c, x)
            return x, c
        # Rounding moves x along the kernel by eps·h‖G‖, so h starts low and stays clear of the kernel's edge.
        most = max(1e3, 0.01 / self.kernel_level)
        stiffness = min(most, 1e7 if self.solver == "minres" else 1e6)
        F, size = self._field(x, c)
        while True:
            # The error is up to the condition times the residual, so the goal lies well below rtol.
            goal = 32 * (self._noise(x) + self.eps * (norm(c) + self.eps * self.reference))
            if self.solver == "minres" and self.rtol > inputs.DEFAULT_RTOL[FLOAT64]:
                goal = max(goal, self.rtol * self.reference / 1e4)
            if size <= goal and self._good(x, size):
                return x, zero
            h, before = stiffness / operator.norm, size
            try:
                m = self._resolvent(F, h, min(goal, self.rtol * self.reference) / size)
            except Stalled as stall:
                if stall.m is not None:  # An unfinished step may still give the best iterate.
                    self._field(x - h * float(power_of_two(size)) * stall.m, c)
                raise
            x = x - h * m
            F, size = self._field(x, c)
            if size < before / 4:
                continue
            if size > goal and may_deflate and (w := self._kernel_vector(m, h)) is not None:
                self._judge_kernel(w, x)
                # Even a part of c that is tolerated has pushed x by h times itself.
                return self._restart(start, c - w, may_deflate=False)[0], w
            if stiffness >= min(most, 1e8) and self._good(x, size):
                return x, zero
            if stiffness >= most or size <= goal:
                raise Stalled("the residual stopped falling")
            stiffness = min(most, 1e8 if stiffness < 1e8 else 100 * stiffness)

    def _resolvent(self, F: Array, h: float, enough: float = 0.0) -> Array:
        """(I + hG)⁻¹F, which is also the field at the midpoint."""
        operator, unit = self.operator, float(power_of_two(norm(F)))
        rows = F / unit
        equation = Equation(operator, h, rows, row_norms(rows))
        if self.solver == "minres":
            if self.budget.left < 2:
                raise Stalled("its budget of operator calls ran out")
            rtol = min(0.1, max(1e-7, enough / 2, 100 * self.eps * h * operator.norm))
            calls = self.budget.limit - self.budget.spent
            return Iterative("minres", operator, h, FLOAT64, rtol, calls).solve(equation, self.budget)[0] * unit
        methods = self.factored.setdefault(h, list(factorisations(operator, h, FLOAT64, keep_norm=False)))
        while methods:
            try:
                return methods[0].solve(equation, self.budget)[0] * unit
            except Stalled:
                del methods[0]
        raise Stalled("the factorisation is not accurate at the step size needed")

    def _kernel_vector(self, w: Array, h: float) -> Array | None:
        """The part of w in the kernel, if further restarts leave nothing else."""
        before = math.inf
        while size := norm(w):
            tilt = norm(self.operator.apply(w)) / (size * self.operator.norm)
            self.budget.spend(1)
            if tilt <= min(self.kernel_level, 32 * EPS[self.dtype]) or before / 2 < tilt <= self.kernel_level:
                return w
            if not tilt < before / 2:
                break
            before, w = tilt, self._resolvent(w, h)
        return None
