"""Rounds of splitting, each followed by a look for an answer and for a proof that there is none."""

import math

from refimpl._core.arrays import Array
from refimpl._core.errors import NoEquilibriumError
from refimpl.linear.within.certificate import Candidate, Goal, judged
from refimpl.linear.within.face import LONG_STEPS, on_face
from refimpl.linear.within.interior import InteriorPath
from refimpl.linear.within.problem import Problem
from refimpl.linear.within.ray import proven_slope
from refimpl.linear.within.splitting import Splitting
from refimpl.solvers.protocol import Stalled

_FIRST_ROUND = 20
"""Iterations. They cost about as much as the factorisation with which a round begins."""

_LENGTHENING = 1.15
"""After each round that does not halve the residual. Only at fixed step sizes is the iteration sure to converge."""

_ROUNDS_BEFORE_INTERIOR = 8
"""By then the splitting has cost about what the interior-point method will, so neither choice is much regretted."""

_SETTLED_SHARE = 0.01
"""A face is worth a solve once at most this share of the entries, and one more, have joined or left it in a round."""

_MOST_FACES = 8
"""Newton's method needs a few steps on a sphere, and a few more to mend a face that is nearly right."""

_FIRST_SETBACK = 10
"""The solve on a nearly right face may raise the residual by this factor. Each later one has to halve it."""


class Search:
    """The search from one start. All states are in the problem's units.

    Attributes
    ----------
    best : the best candidate so far.
    solver : the method that led to it.
    """

    def __init__(self, problem: Problem, start: Array, goal: Goal) -> None:
        self.problem = problem
        self.start = start
        self.goal = goal
        self.best: Candidate | None = None
        self.solver = "splitting"
        self._method = self.solver
        self._finishing_calls = 0.0

    def propose(self, z: Array, method: str) -> None:
        """Try a point that another method has found."""
        self._method = method
        candidate = self._judge(z)
        if not self._is_done():
            self._finish(candidate)
        self._method = "splitting"

    def run(self) -> Candidate:
        """An answer. Otherwise it raises ``NoEquilibriumError``, or ``Stalled``, as when the budget runs out."""
        problem = self.problem
        region = problem.region
        candidate = self._judge(self.start)
        splitting = Splitting(problem, self.start)
        iterations = float(_FIRST_ROUND)
        least_residual = math.inf
        rounds = 0
        has_tried_interior = False
        while not self._is_done():
            problem.consider_factoring()
            if rounds >= _ROUNDS_BEFORE_INTERIOR and problem.can_factor and not has_tried_interior:
                has_tried_interior = True
                self._follow_interior_path()
                continue

            rounds += 1
            held_before = region.at_bound(candidate.x)
            splitting.run(int(iterations))
            candidate = self._judge(splitting.x)

            changes = int((region.at_bound(candidate.x) != held_before).sum())
            if changes <= _SETTLED_SHARE * problem.n + 1 or self.goal.is_met(candidate):
                self._finish(candidate)
            if not self._is_done():
                self._refuse_if_ray(splitting.x, splitting.drift)

            if not candidate.residual < least_residual / 2:
                iterations *= _LENGTHENING
            least_residual = min(least_residual, candidate.residual)
            splitting.adapt()

        assert self.best is not None
        if not self.goal.is_met(self.best):
            raise Stalled(f"rounding allows no residual as small as rtol = {self.goal.rtol:g}")
        if self.best.noise > self.goal.rtol:
            # Rounding may hide a slope at so large an x, which may have got there by running along a ray.
            self._refuse_if_ray(self.best.x, self.best.x - region.feasible(self.start))
        return self.best

    def _is_done(self) -> bool:
        assert self.best is not None
        return self.goal.is_met(self.best) or self.goal.is_out_of_reach(self.best)

    def _follow_interior_path(self) -> None:
        self._method = "interior"
        path = InteriorPath(self.problem)
        for guess in path.guesses():
            self._finish(self._judge(guess))
            if self._is_done():
                return
        self._refuse_if_ray(path.x, path.drift)
        self._method = "splitting"

    def _finish(self, candidate: Candidate) -> None:
        """Solve on the candidate's face, and on the faces that this leads to."""
        problem = self.problem
        region = problem.region
        held = region.at_bound(candidate.x)
        long_steps = list(LONG_STEPS if problem.can_factor else LONG_STEPS[:1])
        allowed_residual = _FIRST_SETBACK * candidate.residual
        for _ in range(_MOST_FACES):
            if not self._spare_calls() > 0:
                return
            spent_before = problem.budget.spent
            landing = on_face(problem, candidate.x, held, long_steps[0], self._spare_calls())
            self._finishing_calls += problem.budget.spent - spent_before
            candidate = self._judge(landing.x)
            if candidate.is_rounding or landing.fell_short:
                return

            # Entries that ran into a bound join the face, and those that the field pulls off theirs leave it.
            held_before = held
            held = region.at_bound(candidate.x) & (region.unbalanced(candidate.x, candidate.F) == 0)
            if (held == held_before).all() and len(long_steps) > 1 and not region.spheres(candidate.x):
                del long_steps[0]  # The face seems right, so the step was too short for its condition.
            elif not candidate.residual < allowed_residual:
                if (held != held_before).any() or len(long_steps) == 1:
                    return
                del long_steps[0]
            allowed_residual = candidate.residual / 2

    def _refuse_if_ray(self, x: Array, drift: Array) -> None:
        if not self._spare_calls() > 0:
            return
        spent_before = self.problem.budget.spent
        slope = proven_slope(self.problem, x, drift, self.goal.rtol, self._spare_calls())
        self._finishing_calls += self.problem.budget.spent - spent_before
        if slope is not None:
            raise NoEquilibriumError(
                "The game has no equilibrium within these sets: they go on for ever in a direction in which moving "
                f"always pays, at a relative slope of {slope:.3g} (rtol = {self.goal.rtol:g}). Bound the sets. If one "
                "player holds the multipliers of constraints, check that those can all be met.",
                slope,
            )

    def _spare_calls(self) -> float:
        """Where long steps have to iterate, they may take as many products as the splitting has had."""
        if self.problem.can_factor:
            return math.inf
        return self.problem.budget.spent - 2 * self._finishing_calls

    def _judge(self, z: Array) -> Candidate:
        candidate = judged(self.problem, self.problem.region.feasible(z), self.start)
        if self.best is None or self.goal.shortfall(candidate) < self.goal.shortfall(self.best):
            self.best = candidate
            self.solver = self._method
        return candidate
