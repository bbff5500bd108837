"""The checks of a step on the nonlinear field F(x) = Gx + c + Bᵀ(Bx)³."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing import nonlinear
from refimpl.testing.case import CUBIC, PLANES, SCALED, Case
from refimpl.testing.drafts import ROUNDING_ROOM, Draft, rough, spectral_norm
from refimpl.testing.kinds.kind import given
from refimpl.testing.kinds.steps import Step, step_scale
from refimpl.testing.mistakes import Mistake, mistake
from refimpl.testing.precision import Precision
from refimpl.testing.problem import Part, Problem, distance

CUBES = 3
"""The rows of B."""


def _with_jacobian_G(problem: Problem) -> Array:
    F = nonlinear.field(problem.G, problem.c, given(problem.case, "B"), problem.x)
    return problem.x - problem.eta * problem.resolvent(F)


def _other_step(name: str, linearized: bool) -> Mistake:
    def answer(problem: Problem) -> Array:
        B = given(problem.case, "B")
        return nonlinear.certified_step(problem.G, problem.c, B, problem.x, problem.eta, linearized=linearized)[0]

    return mistake("other_step", f"It is the {name}, which is not the kind being checked.", answer, Part.CUBIC)


_WRONG_CUBIC_TERMS = (
    mistake(
        "partial_jacobian",
        "Its Jacobian is G alone: the nonlinear term's derivative is left out.",
        _with_jacobian_G,
        Part.CUBIC,
    ),
    mistake("B_dropped", "The nonlinear term is dropped: B has no effect.", Problem.step, Part.CUBIC),
)


def _trapezoidal(problem: Problem) -> Array:
    """x⁺ = x − h(F(x) + F(x⁺)). So x⁺ is the midpoint of a step from x − hF(x)."""
    B = given(problem.case, "B")
    start = problem.x - problem.eta / 2 * nonlinear.field(problem.G, problem.c, B, problem.x)
    beyond, _ = nonlinear.certified_step(problem.G, problem.c, B, start, problem.eta, linearized=False)
    return (start + beyond) / 2


_TRAPEZOIDAL = mistake(
    "trapezoidal",
    "It is the trapezoidal rule: it averages F at the two ends in place of taking F at the midpoint.",
    _trapezoidal,
    Part.CUBIC,
)


class NonlinearStep(Step):
    """fn(G, c, B, x, eta) gives the x⁺ with x⁺ = x − ηF((x + x⁺)/2)."""

    name = "nonlinear_step"
    largest = 5
    mistakes = (*Step.mistakes, *_WRONG_CUBIC_TERMS, _other_step("linearly implicit step", True), _TRAPEZOIDAL)
    linearized: ClassVar[bool] = False

    def stiffest(self, precision: Precision) -> float:
        return 1e2

    def cases(self, draft: Draft) -> Iterator[Case]:
        """Each draft comes with B = 0, which tests the linear part by itself, and with a cubic term."""
        n = draft.shape.n
        if SCALED in draft.traits:
            # Of the scaled drafts only the small states are kept. They show a solver's absolute tolerance.
            if 0 < abs(draft.x).max() * draft.precision.scale <= 1:
                yield self._case(draft, np.zeros((CUBES, n)))
            return
        yield self._case(draft, np.zeros((CUBES, n)))

        B = draft.precision.round(draft.uniform(CUBES, n) / math.sqrt(n))
        if PLANES in draft.traits and draft.level <= 3:
            # On mild steps the cubic term is made as strong as the linear one, so that a coarse format shows it too.
            B = np.eye(CUBES, n)
        yield from self._within_range(replace(draft, traits=(*draft.traits, CUBIC)), B)

    def _within_range(self, draft: Draft, B: Array) -> Iterator[Case]:
        """The case, with its step shortened until η‖J‖ lies below the top of ``eta_range`` as η‖G‖ does.

        An iterative solver feels the whole Jacobian. It is measured at the start, the midpoint and the end.
        """
        high = draft.scope.eta_range[1]
        while draft.eta > 0:
            case = self._case(draft, B)
            x_next = case.expected["x"]
            points = (draft.x, (draft.x + x_next) / 2, x_next)
            steepest = rough(max(spectral_norm(nonlinear.jacobian(draft.matrix, B, point)) for point in points))
            excess = draft.eta * steepest * ROUNDING_ROOM / high
            if excess <= 1:
                yield case
                return
            draft = replace(draft, eta=draft.precision.round_down(draft.eta / (excess * ROUNDING_ROOM)))

    def _case(self, draft: Draft, B: Array) -> Case:
        G = draft.matrix
        x = draft.x
        x_next, bound = nonlinear.certified_step(G, draft.c, B, x, draft.eta, linearized=self.linearized)
        # The cubic term's rounding adds to the condition, by the size of its Jacobian where F is evaluated.
        reach = abs(x) if self.linearized else np.maximum(abs(x), abs(x + x_next) / 2)
        cubic_stiffness = draft.eta * distance(nonlinear.jacobian(np.zeros_like(G), abs(B), reach))
        scale = step_scale(x, x_next) * (1 + cubic_stiffness / (2 + draft.stiffness))
        inputs = {"G": G, "c": draft.c, "B": B, "x": x, "eta": draft.eta}
        return draft.case(inputs, {"x": x_next}, [scale], bound)

    def counts(self, case: Case) -> bool:
        """A nonlinear field has a scale of its own, so a solver may rely on states of about that size."""
        return SCALED not in case.traits

    def problems(self, case: Case) -> list[Problem]:
        (problem,) = super().problems(case)
        return [replace(problem, part=Part.CUBIC) if CUBIC in case.traits else problem]


class LinearlyImplicitStep(NonlinearStep):
    """fn(G, c, B, x, eta) gives x − η(I + hJ(x))⁻¹F(x)."""

    name = "linearly_implicit_step"
    mistakes = (*Step.mistakes, *_WRONG_CUBIC_TERMS, _other_step("full nonlinear step", False))
    linearized = True
