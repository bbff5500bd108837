"""The check of the rectangular Cayley map, which gives Lipschitz layers their orthonormal columns."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.case import PLANES, Case
from refimpl.testing.drafts import Draft, spectral_norm
from refimpl.testing.families import StiefelGenerators, blocks
from refimpl.testing.kinds.kind import Kind, certified_map, given, map_problem
from refimpl.testing.libraries import to_numpy
from refimpl.testing.mistakes import WRONG_MAPS, Mistake, mistake
from refimpl.testing.precision import Precision
from refimpl.testing.problem import Problem, solve

ETA = 2.0
"""The map is the first columns of the Cayley transform of [[U − Uᵀ, −Vᵀ], [V, 0]], for this step size."""


def _generator(U: Array, V: Array) -> Array:
    p = len(U)
    G = np.zeros((p + len(V), p + len(V)))
    G[:p, :p] = U - U.T
    G[:p, p:] = -V.T
    G[p:, :p] = V
    return G


def _wrong_Z(name: str, text: str, Z: Callable[[Array, Array], Array], least_size: int = 2) -> Mistake:
    def answer(problem: Problem) -> Array:
        U = given(problem.case, "U")
        V = given(problem.case, "V")
        identity = np.eye(len(U))
        K = solve(identity + Z(U, V), identity)
        return np.vstack([2 * K - identity, -2 * V @ K])

    return mistake(name, f"{text} Z should be U - U^T + V^T V.", answer, least_size=least_size)


def _wrong_lower_block(text: str, block: Callable[[Array, Array], Array]) -> Mistake:
    """``block`` makes the lower block from the right one and V."""

    def answer(problem: Problem) -> Array:
        V = given(problem.case, "V")
        upper, lower = np.split(problem.step(), [V.shape[1]])
        return np.vstack([upper, block(lower, V)])

    return mistake("lower_block", f"The lower block {text}. It should be -2 V inv(I + Z).", answer)


def _swapped(problem: Problem) -> Array:
    return np.roll(problem.step(), len(problem.case.inputs["V"]), axis=0)


# U − Uᵀ is zero unless U is at least 2 × 2, which takes three unknowns.
_WRONG_STIEFEL_MAPS = (
    _wrong_Z("missing_gram", "V^T V is missing from Z, so the columns are not orthonormal.", lambda U, V: U - U.T),
    _wrong_Z("wrong_gram", "V^T V is subtracted.", lambda U, V: U - U.T - V.T @ V),
    _wrong_Z("wrong_gram", "V^T V has half of its weight.", lambda U, V: U - U.T + V.T @ V / 2),
    _wrong_Z("wrong_skew_part", "U - U^T has a reversed sign.", lambda U, V: U.T - U + V.T @ V, 3),
    _wrong_Z("wrong_skew_part", "U - U^T is halved.", lambda U, V: (U - U.T) / 2 + V.T @ V, 3),
    _wrong_Z("wrong_skew_part", "U has no effect.", lambda U, V: V.T @ V, 3),
    _wrong_Z("wrong_skew_part", "U is used as it is.", lambda U, V: U + V.T @ V),
    _wrong_Z("wrong_skew_part", "U^T is added.", lambda U, V: U + U.T + V.T @ V),
    _wrong_lower_block("has a reversed sign", lambda lower, V: -lower),
    _wrong_lower_block("lacks its factor 2", lambda lower, V: lower / 2),
    _wrong_lower_block("lacks the inverse", lambda lower, V: -2 * V),
    mistake("swapped_blocks", "The two blocks are swapped. The square one should be on top.", _swapped),
)


class StiefelCayley(Kind):
    """fn(U, V) gives W = [(I + Z)⁻¹(I − Z); −2V(I + Z)⁻¹], with Z = U − Uᵀ + VᵀV."""

    name = "stiefel_cayley"
    family = StiefelGenerators()
    mistakes = _WRONG_STIEFEL_MAPS + WRONG_MAPS
    legend = "Here G = [[U - U^T, -V^T], [V, 0]] and eta = 2."

    def stiffest(self, precision: Precision) -> float:
        """The formula as it is written squares V, and then multiplies an inverse by I − Z. That soon costs digits."""
        return {"float64": 1e3, "float32": 1e2}.get(precision.name, precision.judged_up_to)

    def built_in_eta(self) -> float:
        return ETA

    def cases(self, draft: Draft) -> Iterator[Case]:
        p, _ = blocks(draft.shape)
        V = draft.matrix[p:, :p]
        U = self._upper_block(draft, p)
        G = _generator(U, V)
        W, bound = certified_map(G, ETA, columns=p)
        # The condition of I + Z exceeds that of I + G by up to this factor, because of VᵀV.
        squaring = 1 + spectral_norm(V) ** 2 / (1 + spectral_norm(G))
        if PLANES in draft.traits:
            squaring = 1
        yield replace(draft, matrix=G).case({"U": U, "V": V}, {"W": W}, [math.sqrt(p) * squaring], bound)

    def _upper_block(self, draft: Draft, p: int) -> Array:
        """A U whose U − Uᵀ is the draft's skew block, up to rounding. Its symmetric part must have no effect."""
        size = abs(draft.matrix).max() / math.sqrt(p)
        noise = draft.uniform(p, p) * size / 4
        if PLANES in draft.traits:
            noise = np.diag(noise.diagonal())
        U = draft.matrix[:p, :p] / 2 + (noise + noise.T)
        # On a common grid, U − Uᵀ is exact in float64. So the answer is certified for U itself.
        grid = 2.0 ** (math.frexp(abs(U).max())[1] - 52)
        return draft.precision.round(np.round(U / grid) * grid)

    def values(self, returned: Any, case: Case) -> dict[str, Any]:
        """The two blocks may also come as a pair."""
        if isinstance(returned, tuple):
            returned = np.concatenate([to_numpy(block) for block in returned], axis=-2)
        return super().values(returned, case)

    def problems(self, case: Case) -> list[Problem]:
        U = given(case, "U")
        return [map_problem(case, _generator(U, given(case, "V")), ETA, "W", columns=len(U))]
