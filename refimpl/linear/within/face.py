"""The last solve: Newton's method on the face of the region that the splitting has found.

A *face* is a choice of the constraints that hold with equality. On it, an equilibrium solves a linear system, but for
the curvature of a ball. That system is often singular, so it is solved by restarting very long steps at their
midpoints, as ``solve`` does. They lead to the solution nearest the start, which is the likeliest to be feasible.
"""

import math
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, norm
from refimpl.linear.within.problem import Problem
from refimpl.linear.within.region import pressure, sphere_normals
from refimpl.linear.within.resolvent import Resolvent

LONG_STEPS = (1e6, 1e11)
"""A restart shrinks an error by about hσ, for a singular value σ. The longer step rounds more and may cost more."""

MOST_RESTARTS = 12
"""With hσ above 20, so many take an error down to rounding."""


class Landing(NamedTuple):
    """Where the restarts ended, which may be past a bound."""

    x: Array
    fell_short: bool
    """Whether an iterative solver ran out of products."""


def on_face(problem: Problem, x: Array, held: Array, long_step: float, most_calls: float) -> Landing:
    """Solve for the entries that are not ``held``, with x kept on each sphere that it presses against."""
    xp = problem.xp
    region = problem.region
    F = problem.field(x)

    # On a sphere, F + λx = 0 and ‖x‖ = radius. Linearised, that adds λ to the diagonal, and x to the normals.
    spheres = [ball for ball in region.spheres(x) if pressure(ball, x, F) > 0]
    pressures = xp.zeros(problem.n)
    for ball in spheres:
        pressures[ball.where] = pressure(ball, x, F)
    long_steps = long_step * problem.step_factors(x)
    h = xp.where(held, 0.0, long_steps / (1 + long_steps * pressures))
    normals = xp.concatenate([region.sum_normals(), sphere_normals(spheres, x)])
    resolvent = Resolvent(problem, h, normals, most_calls=most_calls)

    length_before = math.inf
    for _ in range(MOST_RESTARTS):
        defects = np.concatenate([region.sum_defects(x), np.zeros(len(spheres))])
        move = resolvent.move(-(F + pressures * x), defects)
        length = norm(move)
        if not length < length_before / 2:
            break
        x = x + move
        if length <= EPS[FLOAT64] * norm(x) or resolvent.fell_short:
            break
        F = problem.field(x)
        length_before = length

    x = x.copy()
    for where, radius in spheres:
        x[where] *= radius / norm(x[where])
    return Landing(x, resolvent.fell_short)
