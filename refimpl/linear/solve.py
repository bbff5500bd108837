"""The equilibrium nearest a start."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, namespace, norm
from refimpl._core.scaling import rounded
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, require_game
from refimpl.games.sets import Within
from refimpl.linear.search import Search
from refimpl.linear.within.equilibria import Equilibria
from refimpl.linear.within.region import Region, bound_arrays, checked_sets
from refimpl.solvers.equation import Task


@dataclass(frozen=True)
class Equilibrium:
    """The result of :func:`solve`. For a stack of starts, ``residual``, ``error_estimate`` and ``gap`` are arrays."""

    x: Array
    residual: Any
    """‖Gx + c‖ / max(‖c‖, ‖G‖‖x0‖). Within sets, the relative change of c that would make x an exact equilibrium."""
    operator_calls: int
    """Products with G, or pairs of one with A and one with Aᵀ."""
    solver: str
    """What finished the job: "direct", "minres", "lsqr", "schur" or "svd".

    Within sets it is "splitting", "interior" or "nash".
    """
    error_estimate: Any
    """About how far x is from the nearest equilibrium, in the 2-norm, the rounding of G and c included.

    It is None within sets, where the residual and the gap take its place.
    """
    gap: Any = None
    """Within sets, at least what the players together could gain by changing their moves. It is inf unless every set
    is bounded."""


def solve(
    game: Game,
    x0: ArrayLike | None = None,
    *,
    within: Within | None = None,
    rtol: float | None = None,
    backend: str | Backend | None = None,
    max_calls: int | None = None,
    progress: Callable[[int, float], None] | None = None,
) -> Equilibrium:
    """The equilibrium nearest ``x0``: a solution of Gx + c = 0.

    Restarting a step at its midpoint, x ← x − h(I + hG)⁻¹F(x), shrinks each invariant plane by 1/√(1 + h²ω²).
    This is the limit of that for an infinite h, which lands on the centre of every plane and leaves the kernel
    alone. Relative to ‖x‖, the result is within max(1e-6, 100·condition·eps) of exact, with 1e-3 for 1e-6 in
    float32.

    With ``within``, it is instead a point of the sets from which no player gains by moving inside its set. That is
    found by splitting, with the Cayley step as the linear half, and need not be the one nearest ``x0``.

    Parameters
    ----------
    game : Game
    x0 : array of shape (..., n), optional
        A start, or a stack of starts. The default is zero, which gives the shortest equilibrium.
    within : a pair of sets, or one set, optional
        A ``Simplex``, ``Box`` or ``Ball`` from ``refimpl.sets`` for each of two players, where None leaves a player
        free. A game without players takes one set for its whole state.
    rtol : float, optional
        The share of c that may lie in the kernel of G. The default is 1e-10 in float64 and 1e-5 in float32.
        A larger one also stops an iteration sooner, at an error of up to condition·rtol. A smaller one is a
        residual that must be reached. Within sets, it is the ``residual`` to reach.
    backend : str or Backend, optional
        By default, that of the arrays.
    max_calls : int, optional
        The most products with G to spend on iterating.
    progress : callable, optional
        Called with the operator calls so far and the last relative residual.

    Returns
    -------
    Equilibrium
        ``x``, its ``residual`` and ``error_estimate``, the ``operator_calls`` and the ``solver``. Within
        sets, there is a ``gap`` too.

    Raises
    ------
    NoEquilibriumError
        If the part of c in the kernel exceeds rtol·‖c‖, and rounding cannot explain it. Within sets, if they
        go on for ever in a direction in which moving always pays.
    ConvergenceError
        If x is not as accurate as promised, or it cannot be told whether there is an equilibrium.

    Examples
    --------
    >>> solve(Game([[0, 1], [-1, 0]], c=[1, 2])).x
    array([ 2., -1.])
    >>> from refimpl.sets import Box
    >>> solve(Game([[0, 1], [-1, 0]], c=[1, 2]), within=Box(0, 1)).x
    array([0., 0.])
    """
    require_game(game)
    start = None if x0 is None else inputs.states(x0, game.n, "x0")
    sets = [] if within is None else checked_sets(game, within)
    dtype = inputs.result_dtype(game, start, *bound_arrays(sets))
    backend = resolve(backend, game, start)
    xp = backend.xp
    task = Task(
        game.operator(backend),
        h=math.inf,
        dtype=dtype,
        rtol=inputs.tolerance(rtol, dtype),
        max_calls=None if max_calls is None else inputs.count(max_calls, "max_calls"),
        c=game.offset_on(backend),
    )
    start = xp.zeros(game.n) if start is None else backend.asarray(start).astype(FLOAT64, copy=False)
    starts = start.reshape(-1, game.n)

    if sets:
        region = Region.of(game, sets, xp)
        if not region.is_everything:
            return _solve_within(game, region, start, task, progress)

    x = xp.empty(starts.shape, dtype)
    errors = np.empty(len(starts))
    residuals = np.empty(len(starts))
    with np.errstate(all="ignore"):
        search = Search(task, progress)
        for i, row in enumerate(starts):
            nearest, error = search.nearest(row[None])
            x[i] = rounded(nearest[0], dtype)
            errors[i] = error + EPS[dtype] * norm(nearest)
            residuals[i] = search.relative_residual(x[i : i + 1].astype(FLOAT64), row[None])

    return Equilibrium(
        x=x.reshape(start.shape),
        residual=_for_each(start, residuals),
        operator_calls=math.ceil(search.budget.spent),
        solver=search.solver,
        error_estimate=_for_each(start, errors),
        gap=_for_each(start, np.full(len(starts), math.inf)) if sets else None,
    )


def _solve_within(
    game: Game, region: Region, start: Array, task: Task, progress: Callable[[int, float], None] | None
) -> Equilibrium:
    starts = start.reshape(-1, game.n)
    x = task.operator.xp.empty(starts.shape, task.dtype)
    residuals = np.empty(len(starts))
    gaps = np.empty(len(starts))
    solver = "splitting"
    with np.errstate(all="ignore"):
        equilibria = Equilibria(game, region, task, progress)
        for i, row in enumerate(starts):
            x[i], residuals[i], gaps[i], solver = equilibria.near(row)
    return Equilibrium(
        x=x.reshape(start.shape),
        residual=_for_each(start, residuals),
        operator_calls=math.ceil(equilibria.budget.spent),
        solver=solver,
        error_estimate=None,
        gap=_for_each(start, gaps),
    )


def _for_each(start: Array, values: Array) -> Any:
    """A float for a single start, and an array for a stack."""
    return float(values[0]) if start.ndim == 1 else namespace(start).asarray(values.reshape(start.shape[:-1]))
