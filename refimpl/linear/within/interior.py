"""An interior-point method, for the games on which the splitting is slow to find the face.

Each constraint g(x) ≥ 0 gets a *slack* s > 0 and a *force* y > 0. Newton's method follows the solutions of

    F(x) = ∇gᵀy,        g(x) = s,        s·y = τ in each entry,

as τ goes to zero. Its linear system is the splitting's own, with the half step h = s/y: short near a bound and long
elsewhere. So it can be read as a rule for the step sizes, which needs a new factorisation for every step.

References
----------
Mehrotra, "On the implementation of a primal-dual interior point method", SIAM J. Optim. 2 (1992), for the choice of τ.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import Array, norm, peak, to_host
from refimpl.linear.within.problem import Problem
from refimpl.linear.within.region import sphere_normals
from refimpl.linear.within.resolvent import Resolvent

_MOST_STEPS = 120
"""The method takes a few dozen steps, almost whatever the size and the condition."""

_LONGEST_STEP = 1e10
"""The half step of an entry without bounds. It is finite, so that a singular game has a step too."""

_SHORTENING = 100
_SAFE_STEP = 1e6
"""Where a solve fails, that step is shortened by the first factor, but not below the second."""

_TO_BOUNDARY = 0.99
"""The share of the way to the nearest zero of a slack or a force that a step may go."""

_FIRST_GUESS = 1e-4
_NEXT_GUESS = 1e-2
_LAST_GUESS = 1e-30
"""The face is first guessed when τ has shrunk by the first factor, and then at each further shrinking by the second."""

_SHORT_STEP = 0.02
_MOST_SHORT_STEPS = 4
"""So many steps in a row that go less than this share of their way end a path: its start was too small, or there is no
equilibrium."""

_START_MARGINS = (1e2, 1e6, 1e10)
"""By how much each path's start exceeds the estimate. Each needless factor of 10 costs only a step or two."""


class _Point(NamedTuple):
    """An iterate, or a change of one. s and y list the lower bounds, then the upper bounds, then the balls."""

    x: Array
    s: Array
    y: Array


class InteriorPath:
    """The iteration, which starts afresh near zero.

    Attributes
    ----------
    x : the last iterate.
    drift : its last change.
    """

    def __init__(self, problem: Problem) -> None:
        xp = problem.xp
        region = problem.region
        self.problem = problem
        self._is_fixed = region.lower == region.upper
        self._below = xp.flatnonzero(xp.isfinite(region.lower) & ~self._is_fixed)
        self._above = xp.flatnonzero(xp.isfinite(region.upper) & ~self._is_fixed)
        self._lowers = slice(0, len(self._below))
        self._uppers = slice(self._lowers.stop, self._lowers.stop + len(self._above))
        self._balls = slice(self._uppers.stop, None)
        self._longest_step = _LONGEST_STEP
        self.x = xp.zeros(problem.n)
        self.drift = xp.zeros(problem.n)

    def guesses(self) -> Iterator[Array]:
        """Ever better points, each put on the constraints that seem to hold at the end of the path."""
        if not len(self._constraints(self.x)):
            return
        for margin in _START_MARGINS:
            yield from self._follow(margin)

    def _follow(self, margin: float) -> Iterator[Array]:
        point = self._start(margin)
        first_tau = _tau(point) / margin**2
        short_steps = 0
        next_guess = _FIRST_GUESS * first_tau
        for _ in range(_MOST_STEPS):
            resolvent = self._resolvent(point)
            change = self._predicted_and_corrected(point, resolvent)
            if resolvent.fell_short and self._longest_step > _SAFE_STEP:
                self._longest_step = max(_SAFE_STEP, self._longest_step / _SHORTENING)
                continue
            share = min(1.0, _TO_BOUNDARY * _room(point, change))
            short_steps = 0 if share > _SHORT_STEP else short_steps + 1
            if short_steps == _MOST_SHORT_STEPS:
                return
            # A constraint holds in the end if its slack shrinks faster than its force. That test has no unit.
            holds = change.s / point.s < change.y / point.y
            point = _moved(point, change, share)
            self.drift = point.x - self.x
            self.x = point.x
            if _tau(point) <= next_guess:
                yield self._put_on(holds)
                next_guess = _NEXT_GUESS * _tau(point)
            if _tau(point) <= _LAST_GUESS * first_tau:
                return

    def _start(self, margin: float) -> _Point:
        """Slacks and forces that are ``margin`` times as large as one trial step asks for."""
        x = self.problem.region.feasible(self.problem.xp.zeros(self.problem.n))
        g = self._constraints(x)
        s = g.clip(1.0, None)
        trial = _Point(x, s, 1 / s)
        change = self._newton(trial, self._resolvent(trial), -trial.s * trial.y)
        slack = margin * max(1.0, peak(change.x))
        force = margin * max(1.0, peak(change.y))
        s = g.clip(slack, None)
        return _Point(x, s, force * slack / s)

    def _predicted_and_corrected(self, point: _Point, resolvent: Resolvent) -> _Point:
        """The further a step towards τ = 0 could go, the smaller the τ to aim for."""
        products = point.s * point.y
        predicted = self._newton(point, resolvent, -products)
        share = min(1.0, _room(point, predicted))
        shrinkage = min(1.0, _tau(_moved(point, predicted, share)) / _tau(point))
        target = shrinkage**3 * _tau(point)
        return self._newton(point, resolvent, target - products - share * predicted.s * predicted.y)

    def _resolvent(self, point: _Point) -> Resolvent:
        problem = self.problem
        region = problem.region
        stiffness = point.y / point.s
        diagonal = 1 / (self._longest_step * problem.step_factors(point.x))
        diagonal[self._below] += stiffness[self._lowers]
        diagonal[self._above] += stiffness[self._uppers]
        for (where, radius), force in zip(region.balls, point.y[self._balls], strict=True):
            diagonal[where] += force / radius
        normals = problem.xp.concatenate([region.sum_normals(), sphere_normals(region.balls, point.x)])
        slackness = np.concatenate([np.zeros(len(region.simplices)), 1 / to_host(stiffness[self._balls])])
        return Resolvent(problem, ~self._is_fixed / diagonal, normals, slackness)

    def _newton(self, point: _Point, resolvent: Resolvent, product_changes: Array) -> _Point:
        """The change that solves the linearised equations, and changes each s·y as given."""
        x, s, y = point
        region = self.problem.region
        xp = self.problem.xp
        violations = self._constraints(x) - s
        normals = sphere_normals(region.balls, x)

        # These would be the new forces if x stayed where it is.
        forces = y + (product_changes - y * violations) / s
        r = -self.problem.field(x) - forces[self._balls] @ normals
        r[self._below] += forces[self._lowers]
        r[self._above] -= forces[self._uppers]
        dx = resolvent.move(r, np.concatenate([region.sum_defects(x), np.zeros(len(region.balls))]))

        ds = violations + xp.concatenate([dx[self._below], -dx[self._above], -(normals @ dx)])
        return _Point(dx, ds, (product_changes - y * ds) / s)

    def _constraints(self, x: Array) -> Array:
        """g(x). For a ball it is (radius² − ‖x‖²)/(2·radius), whose gradient is −x/radius."""
        region = self.problem.region
        xp = self.problem.xp
        in_balls = [radius * (1 - (norm(x[where]) / radius) ** 2) / 2 for where, radius in region.balls]
        return xp.concatenate([(x - region.lower)[self._below], (region.upper - x)[self._above], xp.asarray(in_balls)])

    def _put_on(self, holds: Array) -> Array:
        region = self.problem.region
        x = self.x.copy()
        at_lower = self._below[holds[self._lowers]]
        at_upper = self._above[holds[self._uppers]]
        x[at_lower] = region.lower[at_lower]
        x[at_upper] = region.upper[at_upper]
        # Both slacks of a narrow box shrink at first, since they start out wider than the box.
        at_both = self.problem.xp.intersect1d(at_lower, at_upper)
        x[at_both] = self.x[at_both]
        for (where, radius), on_sphere in zip(region.balls, holds[self._balls], strict=True):
            if on_sphere and x[where].any():
                x[where] *= radius / norm(x[where])
        return x


def _tau(point: _Point) -> float:
    return float((point.s * point.y).mean())


def _moved(point: _Point, change: _Point, share: float) -> _Point:
    return _Point(point.x + share * change.x, point.s + share * change.s, point.y + share * change.y)


def _room(point: _Point, change: _Point) -> float:
    """The multiple of the change at which the first slack or force reaches zero."""
    fastest = max(float((-change.s / point.s).max()), float((-change.y / point.y).max()))
    return 1 / fastest if fastest > 0 else np.inf
