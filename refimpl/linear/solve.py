"""The equilibrium nearest a start."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import EPS, FLOAT64, Array, norm
from refimpl._core.scaling import rounded
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, require_game
from refimpl.linear.search import Search
from refimpl.solvers.equation import Task


@dataclass(frozen=True)
class Equilibrium:
    """The result of :func:`solve`. For a stack of starts, ``residual`` and ``error_estimate`` are arrays."""

    x: Array
    residual: Any
    """‖Gx + c‖ / max(‖c‖, ‖G‖‖x0‖)."""
    operator_calls: int
    """Products with G, or pairs of one with A and one with Aᵀ."""
    solver: str
    """What finished the job: "direct", "minres" or "schur"."""
    error_estimate: Any
    """About how far x is from the nearest equilibrium, in the 2-norm, the rounding of G and c included."""


def solve(
    game: Game,
    x0: ArrayLike | None = None,
    *,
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

    Parameters
    ----------
    game : Game
    x0 : array of shape (..., n), optional
        A start, or a stack of starts. The default is zero, which gives the shortest equilibrium.
    rtol : float, optional
        The share of c that may lie in the kernel of G. The default is 1e-10 in float64 and 1e-5 in float32.
        A larger one also stops an iteration sooner, at an error of up to condition·rtol. A smaller one is a
        residual that must be reached.
    backend : str or Backend, optional
        By default, that of the arrays.
    max_calls : int, optional
        The most products with G to spend on iterating.
    progress : callable, optional
        Called with the operator calls so far and the last relative residual.

    Returns
    -------
    Equilibrium
        ``x``, its ``residual`` and ``error_estimate``, the ``operator_calls`` and the ``solver``.

    Raises
    ------
    NoEquilibriumError
        If the part of c in the kernel exceeds rtol·‖c‖, and rounding cannot explain it.
    ConvergenceError
        If x is not as accurate as promised, or it cannot be told whether there is an equilibrium.

    Examples
    --------
    >>> solve(Game([[0, 1], [-1, 0]], c=[1, 2])).x
    array([ 2., -1.])
    """
    require_game(game)
    start = None if x0 is None else inputs.states(x0, game.n, "x0")
    dtype = inputs.result_dtype(game, start)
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

    def for_each_start(values: Array) -> Any:
        return float(values[0]) if start.ndim == 1 else xp.asarray(values.reshape(start.shape[:-1]))

    return Equilibrium(
        x=x.reshape(start.shape),
        residual=for_each_start(residuals),
        operator_calls=math.ceil(search.budget.spent),
        solver=search.solver,
        error_estimate=for_each_start(errors),
    )
