"""The cases that a candidate must answer. A seed fixes every bit of their inputs, on every machine."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from refimpl import derivatives, oracle
from refimpl._core.arrays import norm
from refimpl.games.game import Game
from refimpl.testing import nonlinear
from refimpl.testing.games import random_game, uniform
from refimpl.testing.precision import Precision

LEVELS = (1e-6, 1e-3, 1e-2, 0.1, 0.5, 1.0, 3.0, 10.0, 1e2, 1e3, 1e4, 1e6, 1e8, 1e10, 1e12, 1e13)
"""A case's η‖G‖ lies at its level or a little below."""

STEPS = 5
"""The length of a trajectory."""

OFFSET, AT_REST, BENT, SCALED = "c ≠ 0", "x = 0", "B ≠ 0", "very large or small inputs"
"""Traits of a case that the verdict or the diagnosis looks at."""

Size = int | tuple[int, int]
_NAMED = {"J": np.array([[0.0, 1], [-1, 0]]), "G3": np.array([[0.0, 1, 2], [-1, 0, 3], [-2, -3, 0]])}
_SKEW: list[tuple[Size, str]] = [
    (2, "J"), (2, "J"), (3, "G3"), (2, "spread"), (3, "spread"), (4, "repeated"), (5, "graded"), (6, "deficient"),
    ((2, 3), "spread"), (8, "graded"), ((4, 4), "deficient"), (13, "spread"), (16, "repeated"), (24, "spread"),
]  # fmt: skip
_TWO_PLAYERS: list[tuple[Size, str]] = [
    ((1, 1), "spread"), ((1, 1), "spread"), ((2, 2), "spread"), ((1, 3), "spread"), ((3, 1), "spread"),
    ((3, 2), "graded"), ((4, 4), "deficient"), ((4, 4), "repeated"), ((5, 8), "graded"), ((9, 4), "deficient"),
    ((12, 12), "spread"),
]  # fmt: skip
# These come at a few levels only.
_RARE_SKEW: list[tuple[Size, str]] = [(1, "zero"), (4, "zero"), (33, "graded"), (70, "spread")]
_RARE_TWO_PLAYERS: list[tuple[Size, str]] = [((2, 3), "zero"), ((17, 16), "graded"), ((34, 37), "spread")]


@dataclass(frozen=True)
class Case:
    """A call and its right answer. Each output's error counts relative to its entry in ``scales``."""

    id: str
    inputs: dict[str, Any]
    expected: dict[str, np.ndarray]
    scales: dict[str, float]
    error_bound: float | None
    """Of ``expected``, where it is certified."""
    n: int
    level: float
    stiffness: float
    traits: tuple[str, ...]
    step: int = 0
    """The place in a trajectory."""


@dataclass(frozen=True)
class _Draft:
    """A game and a state, rounded to the candidate's precision but held in float64."""

    matrix: np.ndarray
    c: np.ndarray
    x: np.ndarray
    eta: float
    norm: float
    level: float
    traits: tuple[str, ...]
    two_players: bool
    precision: Precision
    rng: np.random.Generator

    def rounded(self, values: Any) -> np.ndarray:
        return self.precision.round(values).astype(float)

    def game(self) -> Game:
        p = len(self.matrix)
        return Game.bilinear(self.matrix, self.c[:p], -self.c[p:]) if self.two_players else Game(self.matrix, self.c)

    def case(
        self, inputs: dict[str, Any], expected: dict[str, Any], scales: Sequence[float], bound: float | None
    ) -> Case:
        inputs = {name: value if name == "eta" else self.precision.round(value) for name, value in inputs.items()}
        digest = hashlib.sha256(b"".join(np.asarray(value, "<f8").tobytes() for value in inputs.values()))
        return Case(
            digest.hexdigest()[:8],
            inputs,
            {name: np.asarray(value) for name, value in expected.items()},
            {
                name: max(scale, 16 * self.precision.tiny) if scale else 1.0
                for name, scale in zip(expected, scales, strict=True)
            },
            bound,
            len(self.x),
            self.level,
            self.eta * self.norm,
            tuple(trait for trait in self.traits if trait != OFFSET or "c" in inputs or "a" in inputs),
        )


def _drafts(two_players: bool, precision: Precision, seed: int, stiffest: float, largest: int) -> Iterator[_Draft]:
    usual, rare = (_TWO_PLAYERS, _RARE_TWO_PLAYERS) if two_players else (_SKEW, _RARE_SKEW)
    for row, level in enumerate(level for level in LEVELS if level <= min(stiffest, precision.reported_up_to)):
        for column, (size, spectrum) in enumerate(usual + rare * (level in (0.5, 1, 100))):
            rng, n = np.random.default_rng([seed, row, column]), int(np.sum(size))
            if n > largest:
                continue
            if spectrum in _NAMED:
                matrix, size_of_G = _NAMED[spectrum], math.sqrt((_NAMED[spectrum] ** 2).sum() / 2)
            else:
                known = random_game(size, spectrum, rng)
                matrix, size_of_G = known.G if known.A is None or not two_players else known.A, known.norm
            # The first three are plain, so that the smallest failure is easy to read.
            plain, turn, big = column < 3, row + column, precision.scale
            G_scale, x_scale = [(big, 1), (1 / big, 1), (1, big), (1, 1 / big), *[(1, 1)] * 5][8 if plain else turn % 9]
            offset, at_rest = column == 1 or (not plain and turn % 2), not plain and turn % 23 in (9, 20)
            x = np.eye(n)[0] if column < 2 else uniform(rng, n) * x_scale * (not at_rest) + 0
            c = uniform(rng, n) * G_scale * x_scale * bool(offset) + 0
            eta = level * (1 if column < 2 else 0.75 + 0.23 * rng.random()) / G_scale / (size_of_G or 1)
            traits = {
                OFFSET: offset,
                AT_REST: at_rest,
                "G = 0": not size_of_G,
                "an odd size": n % 2,
                "players of unequal size": two_players and len(set(matrix.shape)) > 1,
                "a singular G": n % 2 or spectrum in ("zero", "deficient") or np.ptp(size) > 0,
                f"a {spectrum} spectrum": spectrum in ("graded", "repeated"),
                SCALED: (G_scale, x_scale) != (1, 1),
            }
            matrix, c, x, step = (precision.round(v).astype(float) for v in (matrix * G_scale, c, x, eta))
            present = tuple(name for name, holds in traits.items() if holds)
            yield _Draft(matrix, c, x, float(step), size_of_G * G_scale, level, present, two_players, precision, rng)


def _step(draft: _Draft) -> Iterator[Case]:
    result = oracle.step(draft.game(), draft.x, draft.eta)
    scale, p = max(norm(draft.x), norm(result.x)), len(draft.matrix)
    if draft.two_players:
        inputs = {"A": draft.matrix, "a": draft.c[:p], "b": 0 - draft.c[p:], "u": draft.x[:p], "v": draft.x[p:]}
        expected = {"u": result.x[:p], "v": result.x[p:]}
    else:
        inputs, expected = {"G": draft.matrix, "c": draft.c, "x": draft.x}, {"x": result.x}
    yield draft.case(inputs | {"eta": draft.eta}, expected, [scale] * len(expected), result.error_bound)


def _cayley(draft: _Draft) -> Iterator[Case]:
    result, scale = oracle.cayley(draft.matrix, draft.eta), math.sqrt(len(draft.x))
    yield draft.case({"G": draft.matrix, "eta": draft.eta}, {"R": result.R}, [scale], result.error_bound)


def _trajectory(draft: _Draft) -> Iterator[Case]:
    """A stays, changes, changes a little, and changes again. Each state is the exact one before, rounded."""
    scale = 0.0
    for step in range(STEPS):
        (case,) = _step(draft)
        # A candidate that keeps its own state carries its earlier errors along.
        scale = max(scale, case.scales["u"])
        yield replace(case, step=step, scales=dict.fromkeys("uv", scale * (1 + step / 2)))
        other = np.asarray(random_game(draft.matrix.shape, "spread", draft.rng).A) * draft.norm
        share = (0, 0.9, 0.01, 0.9, 0)[step]
        matrix, x = draft.matrix + share * (0.9 * other - draft.matrix), np.concatenate([*case.expected.values()])
        draft = replace(draft, matrix=draft.rounded(matrix), x=draft.rounded(x))


def _nonlinear(linearized: bool) -> Callable[[_Draft], Iterator[Case]]:
    def cases(draft: _Draft) -> Iterator[Case]:
        if SCALED in draft.traits:
            return
        n = len(draft.x)
        bent = draft.rounded(uniform(draft.rng, 3, n) / math.sqrt(n))
        for B in (0 * bent + 0, bent):
            x, bound = nonlinear.certified_step(draft.matrix, draft.c, B, draft.x, draft.eta, linearized=linearized)
            scale = max(norm(draft.x), norm(x))
            # The cubic term's rounding adds to the condition.
            reach = abs(draft.x) if linearized else np.maximum(abs(draft.x), abs(x + draft.x) / 2)
            worse = 1 + draft.eta * norm(nonlinear.jacobian(0 * draft.matrix, abs(B), reach)) / (
                2 + draft.eta * draft.norm
            )
            inputs = {"G": draft.matrix, "c": draft.c, "B": B, "x": draft.x, "eta": draft.eta}
            case = draft.case(inputs, {"x": x}, [scale * worse], bound)
            yield replace(case, traits=case.traits + (BENT,) * bool(B.any()))

    return cases


def _step_gradients(draft: _Draft) -> Iterator[Case]:
    game, w, eta = draft.game(), draft.rounded(uniform(draft.rng, len(draft.x))), draft.eta
    reach = max(norm(draft.x), norm(oracle.step(game, draft.x, eta).x))
    expected = dict(zip(("G", "c", "x", "eta"), derivatives.step_vjp(game, draft.x, eta, w), strict=True))
    scales = [norm(w) * factor for factor in (eta * reach, eta, 1, draft.norm * reach + norm(draft.c))]
    yield draft.case(
        {"G": draft.matrix, "c": draft.c, "x": draft.x, "eta": eta, "cotangent": w}, expected, scales, None
    )


def _cayley_gradients(draft: _Draft) -> Iterator[Case]:
    W = draft.rounded(uniform(draft.rng, *draft.matrix.shape))
    expected = derivatives.cayley_vjp(draft.matrix, draft.eta, W)._asdict()
    scales = [norm(W) * draft.eta, norm(W) * norm(draft.matrix)]
    yield draft.case({"G": draft.matrix, "eta": draft.eta, "cotangent": W}, expected, scales, None)


KINDS: dict[str, tuple[Callable[[_Draft], Iterator[Case]], bool, float, int]] = {
    # How to make the cases, whether two play, the largest η‖G‖ and the largest size.
    "step": (_step, False, math.inf, 99),
    "bilinear_step": (_step, True, math.inf, 99),
    "cayley": (_cayley, False, math.inf, 99),
    "trajectory": (_trajectory, True, 1e4, 13),
    "linearly_implicit_step": (_nonlinear(True), False, 100, 5),
    "nonlinear_step": (_nonlinear(False), False, 100, 5),
    "step_gradients": (_step_gradients, False, 1e3, 16),
    "cayley_gradients": (_cayley_gradients, False, 1e3, 16),
}


@lru_cache(maxsize=16)
def corpus(kind: str, precision: Precision, seed: int) -> tuple[Case, ...]:
    if kind not in KINDS:
        raise ValueError(f"Unknown kind {kind!r}. Choose one of: {', '.join(KINDS)}.")
    make, two_players, stiffest, largest = KINDS[kind]
    cases = (case for draft in _drafts(two_players, precision, seed, stiffest, largest) for case in make(draft))
    return tuple(replace(case, id=f"{number:03}-{case.id}") for number, case in enumerate(cases))
