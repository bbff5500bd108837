"""How good a feasible point is. Nothing here depends on how it was found."""

import math
from typing import NamedTuple

from refimpl._core.arrays import EPS, FLOAT64, Array, norm, peak
from refimpl.linear.within.problem import Problem

_ROUNDINGS = 16
"""The field at the best point that floats can hold is within this many eps of the size of its terms."""

_LEAST_ROW_SHARE = 1e-5
"""All terms of a row without constants may tend to zero. So it counts as at least this share of the player's field,
which at the default rtol asks for little more than rounding."""


class Candidate(NamedTuple):
    """A feasible point and its field, in the problem's units."""

    x: Array
    F: Array
    residual: float
    """The relative change of c that would make x an exact equilibrium, for the player that needs the larger one."""
    noise: float
    """The residual that rounding alone may leave."""

    @property
    def is_rounding(self) -> bool:
        return self.residual <= self.noise


class Goal(NamedTuple):
    """When a candidate is an answer."""

    rtol: float
    may_settle: bool
    """Whether a residual above rtol will do if it is rounding alone."""
    most_noise: float
    """An x so large that rounding may leave more than this could hide that the game has no equilibrium."""

    def is_met(self, candidate: Candidate) -> bool:
        if candidate.noise > self.most_noise:
            return False
        return candidate.residual <= self.rtol or (self.may_settle and candidate.is_rounding)

    def is_out_of_reach(self, candidate: Candidate) -> bool:
        """Whether the candidate is as good as floats allow, and yet no answer."""
        return candidate.is_rounding and candidate.noise <= self.most_noise and not self.is_met(candidate)

    def shortfall(self, candidate: Candidate) -> float:
        """The residual, or the noise where that is too large for the residual to be believed."""
        if candidate.noise > self.most_noise:
            return max(candidate.residual, candidate.noise)
        return candidate.residual


def judged(problem: Problem, x: Array, start: Array, rounded: Array | None = None) -> Candidate:
    """The residual of x, or that of x once it is ``rounded`` to the caller's precision.

    It is relative to the *constants* of a player's field: c, and the terms of Jx from entries that a constraint or a
    regulariser holds. The other terms must not count, or an x that runs away in a game without equilibrium would look
    ever better. Nor do the rows that a bound balances, or one huge cost on an unused entry would hide any error.

    A norm could still hide a row that is in much smaller units than the others. So each row is also measured against
    its own terms.
    """
    region = problem.region
    F = problem.field(x if rounded is None else rounded)
    r = region.unbalanced(x, F)
    counts = ~region.at_bound(x) | (r != 0)
    all_constants = abs(problem.c) + problem.term_sizes(region.held_part(x))
    regularised = problem.term_sizes(problem.xp.minimum(abs(x), problem.regularised_sizes)) * counts
    constants = all_constants * counts
    terms = (abs(problem.c) + problem.term_sizes(x)) * counts

    # A player without constants borrows a size, as ``solve`` does from the start where c = 0.
    borrowed = norm(constants) or norm(all_constants) or norm(start) or 1.0
    row_sizes = region.shared(terms)
    residuals = []
    noises = []
    for where in problem.players:
        reference = max(norm(constants[where]) or borrowed, norm(regularised[where]))
        residuals.append(norm(r[where]) / reference)
        rounding = _ROUNDINGS * problem.product_eps * norm(terms[where])
        noises.append(rounding / reference)
        beyond_rounding = (abs(r[where]) - rounding).clip(0, None)
        least_sizes = problem.xp.where(constants[where] > 0, 0.0, _LEAST_ROW_SHARE * reference)
        residuals.append(peak(beyond_rounding / (row_sizes[where] + least_sizes)))
    residual = max(residuals) if math.isfinite(sum(residuals)) else math.inf
    return Candidate(x, F, residual, max(noises))


def duality_gap(problem: Problem, x: Array) -> float:
    """A bound on the largest F(x)·(x − y) for y in the region, in the caller's units. It is inf unless that is bounded.

    In a bilinear game this is what the two players together could gain by changing their moves. Convex terms only
    make that gain smaller. The bound includes the worst rounding of F and of the sums.
    """
    region = problem.region
    if not region.is_bounded:
        return math.inf
    F = problem.field(x)
    gap = float((F * x).sum()) + region.support(-F)

    rounding = problem.product_rounding
    bound = max(gap, 0.0)
    for where, other in zip(problem.players, reversed(problem.players), strict=True):
        # In a bilinear game a player's field is made of the other's move alone, which may be of quite another size.
        source = x[other] if problem.is_bilinear else x
        in_sums = (problem.n + _ROUNDINGS) * EPS[FLOAT64] * norm(F[where])
        bound += (rounding * norm(source) + in_sums) * (norm(x[where]) + region.reach(where))
    if not math.isfinite(bound):
        return math.inf
    return math.nextafter(bound * problem.payoff_unit, math.inf)  # The product may underflow.
