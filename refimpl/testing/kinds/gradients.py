"""The checks of gradients. Each is that of ⟨cotangent, result⟩, and is worked out from the oracle's answers."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.case import Case, Inputs, Outputs
from refimpl.testing.drafts import Draft, spectral_norm
from refimpl.testing.kinds.kind import Explanations, Kind, certified_map, certified_step, given, map_problem
from refimpl.testing.kinds.steps import step_scale
from refimpl.testing.libraries import Candidate, Library
from refimpl.testing.mistakes import Finding
from refimpl.testing.outcome import Answer, Outcome, UnreadableError
from refimpl.testing.precision import Precision
from refimpl.testing.problem import Problem, distance
from refimpl.testing.tolerance import Tolerance, tells_apart

WRONG_FACTORS = {0: "zero", -1: "of reversed sign", 2: "twice too large", 0.5: "half of what it should be"}


def _skew_part(matrix: Array) -> Array:
    return (matrix - matrix.swapaxes(-1, -2)) / 2


class Gradients(Kind):
    """What the checks of gradients share. The candidate may give None for a gradient that it does not have."""

    largest = 16

    def stiffest(self, precision: Precision) -> float:
        return 1e3

    def arguments(self, inputs: Inputs, library: Library) -> Inputs:
        return super().arguments(inputs, library) | {"eta": library.differentiable(inputs["eta"])}

    def caller(self, fn: Candidate, library: Library) -> Callable[[Inputs], object]:
        """A candidate that takes no cotangent is the forward function, and its library differentiates it."""

        def call(arguments: Inputs) -> object:
            *primals, cotangent = arguments.values()
            if _requires_exactly(fn, len(primals)):
                return library.gradients(fn, primals, cotangent)
            return fn(*primals, cotangent)

        return call

    def values(self, returned: Any, case: Case) -> dict[str, Any]:
        values = {name: value for name, value in super().values(returned, case).items() if value is not None}
        if not values:
            raise UnreadableError("type", "returned None for every gradient")
        return values

    def answers(self, outputs: Outputs, cases: Sequence[Case], batch: tuple[int, ...]) -> list[Answer]:
        if batch and "eta" in outputs and outputs["eta"].ndim == 0:
            outputs = outputs | {"eta": _shared_out(float(outputs["eta"]), cases).reshape(batch)}
        answers = super().answers(outputs, cases, batch)
        # G moves within the skew matrices, so only the skew part of its gradient means anything.
        for answer in answers:
            if "G" in answer.outputs:
                answer.outputs["G"] = _skew_part(answer.outputs["G"])
        return answers

    def problems(self, case: Case) -> list[Problem]:
        """The forward map. Cases that tell it from a wrong formula tell their gradients apart too.

        That is because differentiating a difference of order ηᵏ multiplies it by k.
        """
        problem = map_problem(case, given(case, "G"), case.inputs["eta"], "R")
        forward = replace(case, expected={"R": problem.step()}, scales={"R": distance(problem.x)})
        return [replace(problem, case=forward)]

    def comparable(self, answer: Answer) -> list[Problem]:
        return []

    def unseen(self, answers: Sequence[Answer], tolerance: Tolerance) -> Iterator[str]:
        """Of each gradient that the candidate gives, half must be wrong somewhere. Other factors are further off."""
        names = dict.fromkeys(name for answer in answers for name in answer.outputs)
        for name in names:
            cases = (answer.case for answer in answers if name in answer.outputs)
            if not any(
                tells_apart(distance(case.expected[name] / 2) / case.scales[name], tolerance.allowed(case))
                for case in cases
            ):
                yield f"gradient_{name}"

    def explanations(self, judged: Sequence[Outcome]) -> Explanations:
        wrong: dict[str, None] = {}
        for outcome in judged:
            if not outcome.right:
                # With at most four gradients, one of them has at least half of the error.
                wrong |= {name: None for name, error in outcome.answer.errors.items() if error > outcome.allowed / 2}
        if wrong:
            yield [
                Finding(f"gradient_{name}", f"The gradient in {name} is wrong{_how(name, judged)}.") for name in wrong
            ]

    def drift(self, answer: Answer) -> None:
        return None


def _requires_exactly(fn: Candidate, count: int) -> bool:
    """Whether ``fn`` names this many positional parameters without a default, and no cotangent."""
    try:
        parameters = inspect.signature(fn).parameters
    except (TypeError, ValueError):
        return False
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    required = [p for p in parameters.values() if p.kind in positional and p.default is p.empty]
    takes_more = any(p.kind is p.VAR_POSITIONAL for p in parameters.values())
    return len(required) == count and not takes_more and "cotangent" not in parameters


def _shared_out(total: float, cases: Sequence[Case]) -> Array:
    """The gradient in an η that a batch shares is a sum. Each case takes its part of the sum's error."""
    expected = np.array([case.expected["eta"] for case in cases])
    weights = np.array([case.scales["eta"] * (1 + case.stiffness / 2) for case in cases])
    return expected + (total - expected.sum()) * weights / weights.sum()


def _how(name: str, judged: Sequence[Outcome]) -> str:
    """The factor by which a gradient is off in every case, in words, or nothing."""

    def fits(factor: float, outcome: Outcome) -> bool:
        gap = distance(outcome.answer.outputs[name], factor * outcome.case.expected[name])
        # A gradient that is twice too large has twice the rounding error too.
        return gap / outcome.case.scales[name] <= 2 * outcome.allowed

    for factor, words in WRONG_FACTORS.items():
        if all(fits(factor, outcome) for outcome in judged if name in outcome.answer.outputs):
            return f": it is {words}"
    return ""


class StepGradients(Gradients):
    """fn(G, c, x, eta, cotangent) gives the gradients in G, c, x and eta."""

    name = "step_gradients"
    has_state = True

    def cases(self, draft: Draft) -> Iterator[Case]:
        G = draft.matrix
        c = draft.c
        x = draft.x
        eta = draft.eta
        cotangent = draft.uniform(len(x))

        # With K = (I + hG)⁻¹ and m = K(x − hc), dx⁺ = 2K(dx − h·dG·m − h·dc − dh·F(m)) − dx.
        x_next, _ = certified_step(G, c, x, eta)
        m = (x + x_next) / 2
        # Rᵀ is the Cayley transform of −G, and 2Kᵀ = Rᵀ + I.
        in_x, _ = certified_step(-G, np.zeros_like(c), cotangent, eta)
        w = in_x + cotangent
        expected = {
            "G": _skew_part(-eta / 2 * np.outer(w, m)),
            "c": -eta / 2 * w,
            "x": in_x,
            "eta": np.array(-(w @ (G @ m + c)) / 2),
        }

        # Each error counts relative to the largest that its gradient could be.
        reach = step_scale(x, x_next)
        largest = (eta * reach, eta, 1, spectral_norm(G) * reach + distance(c))
        inputs = {"G": G, "c": c, "x": x, "eta": eta, "cotangent": cotangent}
        yield draft.case(inputs, expected, [distance(cotangent) * size for size in largest], None)


class CayleyGradients(Gradients):
    """fn(G, eta, cotangent) gives the gradients in G and eta."""

    name = "cayley_gradients"

    def cases(self, draft: Draft) -> Iterator[Case]:
        G = draft.matrix
        eta = draft.eta
        cotangent = draft.uniform(*G.shape)

        # With K = (I + hG)⁻¹ = (R + I)/2, dR = −K·d(ηG)·K.
        R, _ = certified_map(G, eta)
        K = (R + np.eye(len(G))) / 2
        in_eta_G = -K.T @ cotangent @ K.T
        expected = {"G": _skew_part(eta * in_eta_G), "eta": np.array((in_eta_G * G).sum())}

        scales = [distance(cotangent) * eta, distance(cotangent) * distance(G)]
        yield draft.case({"G": G, "eta": eta, "cotangent": cotangent}, expected, scales, None)
