"""Proving that there is no equilibrium.

Suppose that the region goes on for ever in a direction d, and that F(y)·d < 0 for every y in it. Then every point
gains by moving along d, so none is an equilibrium. The iterates of such a game drift along such a *ray*.
"""

import numpy as np

from refimpl._core.arrays import Array, norm
from refimpl.games.operator import KERNEL_ROUNDINGS
from refimpl.linear.within.face import LONG_STEPS, MOST_RESTARTS
from refimpl.linear.within.problem import Problem
from refimpl.linear.within.resolvent import Resolvent

_PROMISING = 0.1
"""A drift is worth cleaning up if it misses being a ray by less than this share of its length."""


def proven_slope(problem: Problem, x: Array, drift: Array, rtol: float, most_calls: float) -> float | None:
    """The relative slope along a ray near ``drift``, or None if there is none that is steeper than rtol."""
    xp = problem.xp
    cone = problem.region.directions()
    d = cone.project(drift)
    if not d.any():
        return None
    slope, miss = _measured(problem, d)
    if not (slope > rtol and miss < _PROMISING):
        return None

    # Among the entries that drift, a ray lies in the kernel of J. Long restarts leave only that part of d.
    drifts = (cone.lower < cone.upper) & ~problem.region.at_bound(x)
    h = xp.where(drifts, LONG_STEPS[0], 0.0)
    normals = xp.zeros((0, problem.n))
    resolvent = Resolvent(problem, h, normals, most_calls=most_calls)
    d = d * drifts
    for _ in range(MOST_RESTARTS):
        d = cone.project(d + resolvent.move(-problem.product(d), np.zeros(0)))
        if not d.any():
            return None
        miss_before = miss
        slope, miss = _measured(problem, d)
        if slope > rtol and miss <= KERNEL_ROUNDINGS * problem.entry_eps:
            return slope
        if resolvent.fell_short or not miss < miss_before / 2:
            return None
    return None


def _measured(problem: Problem, d: Array) -> tuple[float, float]:
    """The least −F(y)·d in the region, relative to the constants, and the relative change of J that this assumes.

    F(y)·d = c·d + y·Jᵀd. That has no upper limit unless Jᵀd is zero or points inwards wherever y is unbounded, so the
    rest of Jᵀd is taken out. As with a kernel in ``solve``, only the rounding of J's entries may explain it.
    """
    region = problem.region
    d = d / norm(d)
    g = problem.transposed_product(d)
    outward = region.directions().project(g)
    rise = region.support(g - outward)
    slope = -(float((problem.c * d).sum()) + rise)
    nearest = region.feasible(problem.xp.zeros(problem.n))
    constants = norm(problem.c * (d != 0)) + abs(rise) + norm(nearest)
    return slope / (constants or 1.0), norm(outward) / (problem.norm or 1.0)
