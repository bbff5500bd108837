"""The checks of a linear step: on a skew game, on a game of two players, and along a trajectory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.case import OFFSET, PLANES, Case, Inputs
from refimpl.testing.drafts import ROUNDING_ROOM, Draft, rough, spectral_norm
from refimpl.testing.families import PayoffMatrices, Shape
from refimpl.testing.games import two_player_matrix
from refimpl.testing.kinds.kind import Explanations, Kind, assignments, certified_step, fails_only_with, given
from refimpl.testing.libraries import Candidate, Library
from refimpl.testing.mistakes import (
    WRONG_MAPS,
    WRONG_OFFSETS,
    Finding,
    Mistake,
    misplaced,
    mistake,
)
from refimpl.testing.outcome import Answer, Outcome
from refimpl.testing.precision import Precision
from refimpl.testing.problem import Part, Problem, distance, solve
from refimpl.testing.tolerance import Tolerance, tells_apart


def step_problem(case: Case, G: Array, c: Array, x: Array) -> Problem:
    part = Part.OFFSET if c.any() else Part.MAP
    return Problem(case, G, c, x, case.inputs["eta"], tuple(case.expected), part)


def step_scale(x: Array, x_next: Array) -> float:
    """A step's error counts relative to the larger of the two states."""
    return max(distance(x), distance(x_next))


class Step(Kind):
    """fn(G, c, x, eta) gives the next x."""

    name = "step"
    has_state = True
    mistakes = WRONG_MAPS + WRONG_OFFSETS

    def cases(self, draft: Draft) -> Iterator[Case]:
        x_next, bound = certified_step(draft.matrix, draft.c, draft.x, draft.eta)
        inputs = {"G": draft.matrix, "c": draft.c, "x": draft.x, "eta": draft.eta}
        yield draft.case(inputs, {"x": x_next}, [step_scale(draft.x, x_next)], bound)

    def problems(self, case: Case) -> list[Problem]:
        return [step_problem(case, given(case, "G"), given(case, "c"), given(case, "x"))]

    def explanations(self, judged: Sequence[Outcome]) -> Explanations:
        if fails_only_with(OFFSET, judged):
            yield [misplaced("the step is right for c = 0 only")]


def _is_u(problem: Problem) -> Array:
    """Which unknowns belong to the first player."""
    return np.arange(len(problem.x)) < len(problem.case.inputs["u"])


def _alternating(problem: Problem, leads: Array) -> Array:
    halfway = problem.x - problem.eta * leads * (problem.G @ problem.x)
    return halfway - problem.eta * ~leads * (problem.G @ halfway)


def _both_descend(problem: Problem) -> Array:
    symmetric = np.triu(problem.G) - np.tril(problem.G)
    return 2 * solve(problem.identity + problem.eta / 2 * symmetric, problem.x) - problem.x


def _with_weights(on_a: int, on_b: int, finding: Finding) -> Mistake:
    def answer(problem: Problem) -> Array:
        weights = np.where(_is_u(problem), on_a, on_b)
        return replace(problem, c=weights * problem.c).step()

    return Mistake((finding,), answer, Part.OFFSET)


_ALTERNATING = "It is alternating descent-ascent: each player takes an explicit step in turn."

_WRONG_PLAYERS = (
    mistake("alternating", _ALTERNATING, lambda problem: _alternating(problem, _is_u(problem))),
    mistake("alternating", _ALTERNATING, lambda problem: _alternating(problem, ~_is_u(problem))),
    mistake("same_direction", "One player has a reversed sign: both descend, so G is symmetric.", _both_descend),
    _with_weights(1, -1, misplaced("b enters as +b, but c = [a; -b]")),
    _with_weights(-1, 1, misplaced("a enters as -a, but c = [a; -b]")),
    _with_weights(1, 0, Finding("c_dropped", "Part of c is dropped: b has no effect.")),
    _with_weights(0, 1, Finding("c_dropped", "Part of c is dropped: a has no effect.")),
)


class BilinearStep(Step):
    """fn(A, a, b, u, v, eta) gives the next u and v."""

    name = "bilinear_step"
    family = PayoffMatrices()
    mistakes = Step.mistakes + _WRONG_PLAYERS
    legend = "Here G = [[0, A], [-A^T, 0]], c = [a; -b] and x = [u; v]."

    def cases(self, draft: Draft) -> Iterator[Case]:
        A = draft.matrix
        p = len(A)
        x_next, bound = certified_step(two_player_matrix(A), draft.c, draft.x, draft.eta)
        # Subtracting from 0 leaves no negative zeros in b.
        inputs = {"A": A, "a": draft.c[:p], "b": 0 - draft.c[p:], "u": draft.x[:p], "v": draft.x[p:], "eta": draft.eta}
        scale = step_scale(draft.x, x_next)
        yield draft.case(inputs, {"u": x_next[:p], "v": x_next[p:]}, [scale, scale], bound)

    def problems(self, case: Case) -> list[Problem]:
        c = np.concatenate([given(case, "a"), -given(case, "b")])
        x = np.concatenate([given(case, "u"), given(case, "v")])
        return [step_problem(case, two_player_matrix(given(case, "A")), c, x)]


CHANGES = (0, 0, 0.9, 0.01, 0.9)
"""The share of A that is replaced before each step. The small one catches a cache that compares loosely."""


class Trajectory(BilinearStep):
    """fn(eta) gives a stepper, and stepper(A, a, b, u, v) gives the next u and v. A changes on the way."""

    name = "trajectory"
    largest = 13

    def stiffest(self, precision: Precision) -> float:
        return 1e4

    def cases(self, draft: Draft) -> Iterator[Case]:
        """Each state is the exact one before, rounded."""
        largest_scale = 0.0
        for step, share in enumerate(CHANGES):
            if share:
                draft = self._changed(draft, share)
            (case,) = super().cases(draft)
            # A stepper that keeps its own state carries its earlier errors along.
            largest_scale = max(largest_scale, case.scales["u"])
            scale = largest_scale * (1 + step / 2)
            yield replace(case, step=step, scales={"u": scale, "v": scale})
            x_next = np.concatenate([case.expected["u"], case.expected["v"]])
            draft = replace(draft, x=draft.precision.round(x_next))

    def _changed(self, draft: Draft, share: float) -> Draft:
        norm = rough(spectral_norm(draft.matrix))
        # The other matrix is a little smaller, so that the mixture is no stiffer than A.
        other = 0.9 * norm * self.family.draw(Shape(draft.shape.size, "spread"), draft.stream)
        A = (1 - share) * draft.matrix + share * other
        least_norm = draft.scope.eta_range[0] * ROUNDING_ROOM / draft.eta
        new_norm = rough(spectral_norm(A))
        if 0 < new_norm < least_norm:
            A = A * (least_norm / new_norm)
        traits = tuple(trait for trait in draft.traits if trait != PLANES)
        return replace(draft, matrix=draft.precision.round(A), traits=traits)

    def caller(self, fn: Candidate, library: Library) -> Callable[[Inputs], object]:
        stepper: Candidate | None = None

        def call(arguments: Inputs) -> object:
            nonlocal stepper
            *arrays, eta = arguments.values()
            if stepper is None:
                stepper = fn(eta)
            return stepper(*arrays)

        return call

    def source(self, cases: Sequence[Case]) -> Iterator[str]:
        yield f"stepper = candidate({cases[0].inputs['eta']!r})"
        before: set[str] = set()
        for case in cases:
            lines = list(assignments({name: value for name, value in case.inputs.items() if name != "eta"}))
            yield from (line for line in lines if line not in before)
            yield "result = stepper(A, a, b, u, v)"
            before = set(lines)

    def unseen(self, answers: Sequence[Answer], tolerance: Tolerance) -> Iterator[str]:
        """A stepper that holds on to its first A must fail."""
        first_G = None
        for answer in answers:
            (problem,) = self.problems(answer.case)
            if answer.case.step == 0:
                first_G = problem.G
            elif first_G is not None and first_G.shape == problem.G.shape:
                stale = replace(problem, G=first_G).step()
                if tells_apart(distance(stale, problem.step()) / problem.scale, tolerance.allowed(answer.case)):
                    return
        yield "stale_state"

    def explanations(self, judged: Sequence[Outcome]) -> Explanations:
        if all(outcome.right for outcome in judged if outcome.case.step == 0):
            text = "First steps are right but later ones are not: a stale factorisation or warm start is carried over."
            yield [Finding("stale_state", text)]
        yield from super().explanations(judged)
