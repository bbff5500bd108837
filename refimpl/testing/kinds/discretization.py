"""The check of the bilinear (Tustin) rule, which turns x′ = Ax + Bu into x⁺ = Ad·x + Bd·u.

It is the midpoint step for G = −A and c = −Bu. Where A + Aᵀ ⪯ 0, ‖(I + hG)⁻¹‖₂ ≤ 1 still, so the oracle's
certificate holds.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy.linalg

from refimpl._core.arrays import Array
from refimpl.testing import mistakes
from refimpl.testing.case import DAMPED, Case
from refimpl.testing.drafts import Draft
from refimpl.testing.families import MonotoneMatrices
from refimpl.testing.kinds.kind import (
    Explanations,
    Kind,
    certified_map,
    certified_step,
    combined,
    fails_only_with,
    given,
    map_problem,
)
from refimpl.testing.kinds.maps import with_matrices
from refimpl.testing.mistakes import WRONG_MAPS, Finding, Mistake, mistake
from refimpl.testing.outcome import Outcome, where
from refimpl.testing.precision import Precision
from refimpl.testing.problem import Part, Problem, distance

MOST_CHANNELS = 3
"""B has up to this many columns. Each one costs a call of the oracle."""

_RIGHT_Bd = "It should be dt inv(I - dt/2 A) B."


def _assumes_skew(how: str, answer: mistakes.Answer) -> Mistake:
    return mistake("assumes_skew", f"A^T stands in for -A, which holds only without damping: {how}.", answer)


def _assumes_structure(text: str, answer: mistakes.Answer) -> Mistake:
    return mistake("assumes_structure", f"{text} The cases include dense matrices.", answer, least_size=2)


def _wrong_Bd(how: str, answer: mistakes.Answer) -> Mistake:
    return mistake("wrong_Bd", f"Bd is wrong: {how}. {_RIGHT_Bd}", answer, Part.OFFSET)


def _held(problem: Problem) -> Array:
    """The exact response to a constant input: a block of the exponential of dt·[[A, B], [0, 0]]."""
    n, channels = problem.c.shape
    system = np.zeros((n + channels, n + channels))
    system[:n] = -problem.eta * np.hstack([problem.G, problem.c])
    return scipy.linalg.expm(system)[:n, n:]


_WRONG_RULES = (
    _assumes_skew("it inverts I + dt/2 A^T", lambda p: with_matrices(-p.G.T, p.G, p)),
    _assumes_skew("it multiplies by I - dt/2 A^T", lambda p: with_matrices(p.G, -p.G.T, p)),
    _assumes_skew("it discretises -A^T", lambda p: with_matrices(-p.G.T, -p.G.T, p)),
    _assumes_skew("it keeps only the skew part of A", lambda p: replace(p, G=(p.G - p.G.T) / 2).step()),
    mistake("transposed", "It returns the transpose of Ad, as with A^T for A.", lambda p: p.step().T, least_size=2),
    _assumes_structure("It uses only the diagonal of A.", lambda p: replace(p, G=np.diag(p.G.diagonal())).step()),
    _assumes_structure("It uses only the lower triangle of A.", lambda p: replace(p, G=np.tril(p.G)).step()),
    _assumes_structure("It inverts only the lower triangle.", lambda p: with_matrices(np.tril(p.G), p.G, p)),
    _wrong_Bd("it is dt B, as in explicit Euler", lambda p: -p.eta * p.c),
    _wrong_Bd("it is B itself", lambda p: -p.c),
    _wrong_Bd("it lacks the factor dt", lambda p: p.step() / p.eta),
    _wrong_Bd("it has sqrt(dt) for dt", lambda p: p.step() / math.sqrt(p.eta)),
    _wrong_Bd("it has dt/2 for dt", lambda p: p.step() / 2),
    _wrong_Bd("it is twice too large", lambda p: p.step() * 2),
    _wrong_Bd("its sign is reversed", lambda p: -p.step()),
    _wrong_Bd("it is dt Ad B", lambda p: 2 * p.step() + p.eta * p.c),
    _wrong_Bd("it is that of implicit Euler", lambda p: p.step(2) / 2),
    _wrong_Bd("it inverts I + dt/2 A", lambda p: -p.step(-1)),
    _wrong_Bd("it is that of a zero-order hold", _held),
)


class Discretization(Kind):
    """fn(A, B, dt) gives Ad = (I − hA)⁻¹(I + hA) and Bd = dt·(I − hA)⁻¹B, with h = dt/2."""

    name = "discretization"
    family = MonotoneMatrices()
    mistakes = _WRONG_RULES + WRONG_MAPS
    legend = "Here G = -A and eta = dt."

    def stiffest(self, precision: Precision) -> float:
        """A HiPPO matrix of 64 states has a norm of 2,600, so this reaches past dt = 0.1 there."""
        return 1e3

    def cases(self, draft: Draft) -> Iterator[Case]:
        G = draft.matrix
        n = len(G)
        channels = 1 + int(draft.stream.between(0, MOST_CHANNELS))
        B = draft.uniform(n, channels)
        Ad, bound = certified_map(G, draft.eta)
        # A column of Bd is the step from rest under a constant input.
        steps = [certified_step(G, -column, np.zeros(n), draft.eta) for column in B.T]
        Bd = np.column_stack([column for column, _ in steps])
        bound = combined([bound, *(column_bound for _, column_bound in steps)])
        inputs = {"A": 0 - G, "B": B, "dt": draft.eta}
        yield draft.case(inputs, {"Ad": Ad, "Bd": Bd}, [math.sqrt(n), distance(Bd)], bound)

    def problems(self, case: Case) -> list[Problem]:
        G = -given(case, "A")
        B = given(case, "B")
        dt = case.inputs["dt"]
        return [map_problem(case, G, dt, "Ad"), Problem(case, G, -B, np.zeros_like(B), dt, ("Bd",), Part.OFFSET)]

    def explanations(self, judged: Sequence[Outcome]) -> Explanations:
        if fails_only_with(DAMPED, judged):
            yield [Finding("assumes_skew", "It is right for a skew A only. Look for A^T in the place of -A.")]
        if all(outcome.answer.errors.get("Ad", math.inf) <= outcome.allowed for outcome in judged):
            wrong = [outcome for outcome in judged if not outcome.right]
            yield [Finding("wrong_Bd", f"Ad is right, but Bd is wrong {where(wrong, judged)}. {_RIGHT_Bd}")]
