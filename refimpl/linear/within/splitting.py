"""Peaceman-Rachford splitting, anchored and restarted.

With P the projection on the region and R the Cayley step, the map T(z) = R(2P(z) − z) is two reflections. If z is a
fixed point, x = P(z) is an equilibrium, and w = (x − z)/h is the force with which the constraints hold it. T moves no
point away from a fixed point, but like R it may circle for ever. Pulling iterate k back towards an *anchor* z₀,

    z ← (k·T(z) + z₀)/(k + 1),

averages the circle away. Moving the anchor whenever the moves have shrunk enough makes the convergence linear.

References
----------
Chen, Sun, Yuan, Zhang and Zhao, "HPR-LP: An implementation of an HPR method for solving linear programming",
arXiv:2408.12179.
"""

import math

from refimpl._core.arrays import Array, norm
from refimpl.linear.within.problem import Problem
from refimpl.linear.within.region import pressure
from refimpl.linear.within.resolvent import Resolvent

_SUFFICIENT_DECAY = 0.2
"""The anchor moves once the moves have shrunk by this factor, which is the usual value for this method."""

_STEP_CHANGE = 4.0
"""After each round, an entry's step shrinks by this factor if it is at a bound, and grows by it otherwise."""

_FACTORED_SPREAD = 1e6
"""The most that those changes add up to. Much longer steps would make the normal equations singular in floats."""

_ITERATED_SPREAD = 4.0
"""The same where the steps iterate, at a cost in proportion to their length."""

_BALANCE_CHANGE = 2.0
_MOST_IMBALANCE = 1e8
"""The factor by which one player's steps may grow as the other's shrink: in one round, and in all."""


class Splitting:
    """The iteration, which is run in rounds. Between rounds, the half steps h are adapted.

    Attributes
    ----------
    x : P(z). It keeps the bounds, but the sum of a simplex only in the limit.
    drift : how far the last round moved x.
    """

    def __init__(self, problem: Problem, start: Array) -> None:
        xp = problem.xp
        self.problem = problem
        self.x = problem.region.feasible(start)
        self.drift = xp.zeros(problem.n)
        self._w = xp.zeros(problem.n)
        # h is the product of a factor for each player and one for each entry.
        self._balance = xp.ones(problem.n)
        self._spread = xp.ones(problem.n)

    def run(self, iterations: int) -> None:
        """One round."""
        problem = self.problem
        region = problem.region
        h = self._balance * self._spread
        resolvent = Resolvent(problem, h, region.sum_normals())
        root_h = h**0.5

        z = self.x - h * self._w
        k = 0
        for iteration in range(1, iterations + 1):
            x = region.project(z)
            w = (x - z) / h
            # The Cayley step from 2x − z has the midpoint x + move, so T(z) = z + 2·move. Solving for the move and
            # not for the midpoint makes the error of the solve shrink as the iteration converges.
            move = resolvent.move(w - problem.field(x), region.sum_defects(x))
            length = norm(move / root_h)
            if k == 0:
                anchor = z
                first_length = length
            k += 1
            if length <= _SUFFICIENT_DECAY * first_length or iteration == iterations:
                # As in ``solve``, a restart is at the midpoint, which is nearer the centre of the circle.
                z = z + move
                k = 0
            else:
                z = anchor + k / (k + 1) * (z + 2 * move - anchor)

        x = region.project(z)
        self.drift = x - self.x
        self.x = x
        self._w = (x - z) / h

    def adapt(self) -> None:
        """Choose the steps of the next round."""
        if len(self.problem.players) == 2:
            self._balance_players()
        self._spread_entries()

    def _balance_players(self) -> None:
        """The player that moves further gets the longer steps, until both move alike in the metric of those."""
        u, v = self.problem.players
        moves = self.drift / self._balance**0.5
        if moves[u].any() and moves[v].any():
            factor = math.sqrt(norm(moves[u]) / norm(moves[v]))
            factor = min(max(factor, 1 / _BALANCE_CHANGE), _BALANCE_CHANGE)
            self._balance[u] *= factor
            self._balance[v] /= factor
            self._balance = self._balance.clip(1 / _MOST_IMBALANCE, _MOST_IMBALANCE)

    def _spread_entries(self) -> None:
        """With h = 0 at the right bounds and h = ∞ elsewhere, one step would be exact. So go some way towards that."""
        problem = self.problem
        region = problem.region
        xp = problem.xp
        ideal = xp.where(region.at_bound(self.x), 0.0, math.inf)
        for ball in region.spheres(self.x):
            # The best step for rates from λ, the curvature of the sphere, up to λ + ‖J‖ is their geometric mean.
            curvature = pressure(ball, self.x, self._w) * float(self._balance[ball.where.start])
            if curvature > 0:
                ideal[ball.where] = 1 / math.sqrt(curvature * (curvature + 1))
        widest = _FACTORED_SPREAD if problem.can_factor else _ITERATED_SPREAD
        spread = xp.clip(ideal, self._spread / _STEP_CHANGE, self._spread * _STEP_CHANGE)
        self._spread = spread.clip(1 / widest, widest)
