"""Proving that there is no equilibrium.

Suppose that the region goes on for ever in a direction d, and that F(y)·d < 0 for every y in it. Then every point
gains by moving along d, so none is an equilibrium. The iterates of such a game drift along such a *ray*.
"""

import math

import numpy as np

from refimpl._core.arrays import Array, norm, peak
from refimpl.games.operator import KERNEL_ROUNDINGS
from refimpl.linear.within.face import LONG_STEPS, MOST_RESTARTS
from refimpl.linear.within.problem import Problem
from refimpl.linear.within.resolvent import Resolvent

_PROMISING = 0.1
"""A drift is worth cleaning up if it misses being a ray by less than this share of its length."""

_MOST_FACES = 4
"""How often the choice of the entries that drift is mended."""

_SIGNIFICANT = 1e-3
"""What is below this share of the whole is taken for a side effect."""


def proven_slope(problem: Problem, x: Array, drift: Array, rtol: float, most_calls: float) -> float | None:
    """The relative slope along a ray near ``drift``, or None if there is none that is steeper than rtol."""
    cone = problem.region.directions()
    d = cone.project(drift)
    drifts = (cone.lower < cone.upper) & ~problem.region.at_bound(x)
    for attempt in range(_MOST_FACES + 1):
        if not d.any():
            return None
        slope, outward = _measured(problem, d)
        miss = norm(outward) / (problem.norm or 1.0)
        if not (slope > rtol and miss < _PROMISING):
            return None
        if miss <= KERNEL_ROUNDINGS * problem.entry_eps:
            return slope
        if attempt == _MOST_FACES or (attempt and not problem.can_factor):
            break
        if attempt:
            # Entries that have hit the edge of the cone stop, and those that the field pulls off it start.
            drifts = (drifts & ~cone.at_bound(d)) | (abs(outward) > _SIGNIFICANT * peak(outward))
        d = cone.project(_kernel_part(problem, d * drifts, drifts, most_calls))
    return None


def _kernel_part(problem: Problem, d: Array, drifts: Array, most_calls: float) -> Array:
    """Among the entries that drift, a ray lies in the kernel of J. Long restarts leave only that part of d."""
    xp = problem.xp
    long_step = LONG_STEPS[-1] if problem.can_factor else LONG_STEPS[0]
    resolvent = Resolvent(problem, drifts * long_step, xp.zeros((0, problem.n)), most_calls=most_calls)
    first_length = norm(d)
    length_before = math.inf
    for _ in range(MOST_RESTARTS):
        image = problem.product(d) * drifts
        if resolvent.fell_short or not 0 < norm(image) < length_before / 2:
            break
        length_before = norm(image)
        d = d + resolvent.move(-image, np.zeros(0))
    # Where there is no kernel, only rounding is left.
    return d * (norm(d) > _SIGNIFICANT * first_length)


def _measured(problem: Problem, d: Array) -> tuple[float, Array]:
    """For a unit d, the least −F(y)·d in the region, relative to the constants, and the part of Jᵀd left out.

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
    return slope / (constants or 1.0), outward
