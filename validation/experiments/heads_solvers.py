"""The rivals that treat the game of the heads as what it is, a linear system.

The field is F(x) = [Av; −Aᵀu − b]. So they set v = 0, and solve Aᵀu = −b, which has half the size. A ``ridge`` λ adds
λ‖u − u_before‖² to the squared residual, which holds u near where it was. Fresh minibatches need that, since each
of them poses another system.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from scipy.optimize import least_squares

from refimpl._core.arrays import Array, to_host
from validation.experiments.heads import HeadsProblem
from validation.experiments.path import SolverPath
from validation.experiments.task import Setting

TOLERANCE = 1e-15
"""For each of SciPy's tests of convergence. Its default of 1e-8 would stop it far above the level of rounding."""

_Solve: TypeAlias = Callable[[Array, Array, Array], Array]
"""Takes A, b and the u so far, and gives the next u."""


def _solve_directly(ridge: float, A: Array, b: Array, u: Array) -> Array:
    if not ridge:
        return np.linalg.solve(A.T, -b)
    residual = u @ A + b
    return u - np.linalg.solve(A @ A.T + ridge * np.eye(len(u)), A @ residual)


def _solve_by_least_squares(setting: Setting, A: Array, b: Array, u: Array) -> Array:
    """The unknown is the change d of u, and the residual is Jd + r."""
    J = A.T
    r = u @ A + b
    if setting["ridge"]:
        J = np.vstack([J, np.sqrt(setting["ridge"]) * np.eye(len(u))])
        r = np.concatenate([r, np.zeros(len(u))])
    result = least_squares(
        lambda d: J @ d + r,
        np.zeros(len(u)),
        lambda d: J,
        method=setting["method"],
        x_scale=setting["x_scale"],
        max_nfev=setting.get("evaluations"),
        ftol=TOLERANCE,
        xtol=TOLERANCE,
        gtol=TOLERANCE,
    )
    return u + result.x


def _follow_the_stream(solve: _Solve, problem: HeadsProblem, every: int, path: SolverPath) -> None:
    """Take a minibatch a step, and solve at ``every`` one of so many. Once the pool is whole, solve and stop."""
    x = to_host(problem.start())[0].copy()
    u, v = np.split(x, [problem.first])  # These are views, so they move x.
    v[:] = 0
    while not path.spent:
        game = problem.next_game()
        steps = len(path.visits) + 1
        if steps % every == 0 or problem.pool_is_whole:
            u[:] = solve(to_host(game.cross)[0], to_host(game.b).ravel(), u)
            path.field_calls += 1
        path.visit(x)
        if problem.pool_is_whole:
            return


def direct(problem: HeadsProblem, setting: Setting, path: SolverPath) -> None:
    """LU on the system itself, or with a ridge on its normal equations."""
    _follow_the_stream(partial(_solve_directly, setting["ridge"]), problem, setting["every"], path)


def by_least_squares(problem: HeadsProblem, setting: Setting, path: SolverPath) -> None:
    """``scipy.optimize.least_squares``, with the exact Jacobian."""
    _follow_the_stream(partial(_solve_by_least_squares, setting), problem, setting["every"], path)
