"""The checks of a whole Cayley transform: real, with a step size built in, and complex."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.case import COMPLEX, Case
from refimpl.testing.drafts import Draft
from refimpl.testing.families import SkewHermitianMatrices
from refimpl.testing.kinds.kind import Explanations, Kind, certified_map, fails_only_with, given, map_problem
from refimpl.testing.mistakes import WRONG_MAPS, Answer, Finding, Mistake, mistake, wrong_maps_at
from refimpl.testing.outcome import Outcome
from refimpl.testing.problem import Problem, solve


class Cayley(Kind):
    """fn(G, eta) gives R = (I + hG)⁻¹(I − hG)."""

    name = "cayley"

    def cases(self, draft: Draft) -> Iterator[Case]:
        R, bound = self.certified(draft.matrix, draft.eta)
        # √n is the Frobenius norm of R.
        yield draft.case({"G": draft.matrix, "eta": draft.eta}, {"R": R}, [math.sqrt(len(R))], bound)

    def certified(self, G: Array, eta: float) -> tuple[Array, float]:
        return certified_map(G, eta)

    def problems(self, case: Case) -> list[Problem]:
        return [map_problem(case, given(case, "G"), case.inputs["eta"], "R")]


@dataclass(frozen=True)
class CayleyMap(Kind):
    """fn(Q) gives the Cayley transform of Q for a step size of its own."""

    name = "cayley_map"
    legend = "Here G is the candidate's Q."

    eta: float = 2.0
    """It may be negative. The default stands for (I + Q)⁻¹(I − Q)."""

    short_eta: float | None = None
    """Where ``eta`` was fitted to the candidate, the step size that it showed on a short turn."""

    def __post_init__(self) -> None:
        if not 0 < abs(self.eta) < math.inf:
            raise ValueError(f"eta must be finite and not zero, not {self.eta}. Leave it out to have it found.")

    def built_in_eta(self) -> float:
        return self.eta

    def keywords(self) -> dict[str, float]:
        return {"eta": self.eta}

    def catalogue(self) -> Sequence[Mistake]:
        """Fitting η can hide part of a wrong formula's error. So each is also tried with the η that it would have."""
        if self.short_eta is None:
            return self.mistakes
        return (*self.mistakes, *wrong_maps_at(self.short_eta / self.eta))

    def cases(self, draft: Draft) -> Iterator[Case]:
        R, bound = certified_map(draft.matrix, self.eta)
        yield draft.case({"Q": draft.matrix}, {"R": R}, [math.sqrt(len(R))], bound)

    def problems(self, case: Case) -> list[Problem]:
        return [map_problem(case, given(case, "Q"), self.eta, "R")]


def with_matrices(left: Array, right: Array, problem: Problem) -> Array:
    """(I + h·left)⁻¹(I − h·right). It is the Cayley transform if both matrices are G."""
    h = problem.eta / 2
    return solve(problem.identity + h * left, problem.identity - h * right)


def _no_conjugate(how: str, answer: Answer, least_size: int = 1) -> Mistake:
    return mistake("missing_conjugate", f"A transpose without the conjugate: {how}.", answer, least_size=least_size)


def _from_lower_triangle(problem: Problem) -> Array:
    lower = np.tril(problem.G, -1)
    return replace(problem, G=lower - lower.T + np.diag(problem.G.diagonal())).step()


_WRONG_UNITARY_MAPS = (
    _no_conjugate(
        "only the real part of G has an effect, as with (G - G^T)/2 or a cast to real numbers",
        lambda problem: replace(problem, G=problem.G.real).step(),
    ),
    _no_conjugate("it returns the transpose of R, as with G^T for G", lambda problem: problem.step().T, least_size=2),
    _no_conjugate("it returns the conjugate of R, as with -G^T for G", lambda problem: problem.step().conj()),
    _no_conjugate("(I + hG)^T stands in for I - hG", lambda p: with_matrices(p.G, -p.G.T, p)),
    _no_conjugate("(I - hG)^T stands in for I + hG", lambda p: with_matrices(-p.G.T, p.G, p)),
    _no_conjugate("one triangle of G is made from the other", _from_lower_triangle, least_size=2),
    mistake(
        "diagonal_dropped",
        "The diagonal of G has no effect. That of a skew-Hermitian matrix is imaginary, not zero.",
        lambda problem: replace(problem, G=problem.G - np.diag(problem.G.diagonal())).step(),
    ),
)


class UnitaryCayley(Cayley):
    """fn(G, eta) gives the Cayley transform of a skew-Hermitian G."""

    name = "unitary_cayley"
    family = SkewHermitianMatrices()
    mistakes = _WRONG_UNITARY_MAPS + WRONG_MAPS

    def certified(self, G: Array, eta: float) -> tuple[Array, float]:
        """G acts on the real and imaginary parts of a vector as a real skew matrix of twice the size."""
        n = len(G)
        embedded = np.block([[G.real, -G.imag], [G.imag, G.real]])
        columns, bound = certified_map(embedded, eta, columns=n)
        return columns[:n] + 1j * columns[n:], bound

    def explanations(self, judged: Sequence[Outcome]) -> Explanations:
        if fails_only_with(COMPLEX, judged):
            text = "It is right for a real G only. Look for a transpose without the conjugate."
            yield [Finding("missing_conjugate", text)]
