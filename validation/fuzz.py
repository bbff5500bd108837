"""Generated cases across solvers, backends, precisions and scales. It counts answers that are wrong in silence."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator
from tqdm import tqdm

import refimpl
from refimpl import ConvergenceError, Game, NoEquilibriumError, oracle
from refimpl._core.arrays import norm, to_host
from refimpl._core.inputs import DEFAULT_RTOL
from refimpl.solvers.methods import ITERATIVE, SOLVERS
from refimpl.testing.games import SPECTRA, KnownGame, random_game

from . import storage
from .machine import describe, versions


@dataclass
class _Draw:
    """One case. Its seed alone fixes it."""

    rng: np.random.Generator
    backend: str

    def __post_init__(self) -> None:
        rng = self.rng
        self.dtype = np.dtype(self.pick("d", "f"))
        self.eps, reach = float(np.finfo(self.dtype).eps), 140 if self.dtype == float else 12
        most = self.pick(*[6] * 30, *[16] * 10, *[48] * 4, 130)
        size = self.pick(int(rng.integers(1, 2 * most)), tuple(map(int, rng.integers(1, most, 2))))
        self.kind = self.pick(*SPECTRA * 5, "zero")
        self.G_scale, self.x_scale = (self.pick(1, 10 ** rng.uniform(-reach, reach)) for _ in range(2))
        self.known: KnownGame = random_game(size, self.kind, rng).scaled(self.G_scale, self.dtype)
        self.n, self.stiffness = len(self.known.G), 10 ** self.pick(rng.uniform(-2, 2), rng.uniform(-10, 13))
        self.eta, self.x = self.stiffness / self.G_scale, self.vector(self.x_scale)
        self.c = self.vector(self.pick(0, self.x_scale * self.G_scale * 10 ** rng.uniform(-3, 3)))

    def pick(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def vector(self, scale: float) -> np.ndarray:
        direction = self.pick(*[self.rng.standard_normal(self.n)] * 4, self.known.Q[:, -1], self.known.Q[:, 0])
        return np.asarray(direction * scale, self.dtype)

    def game(self, c: np.ndarray) -> Game:
        form = self.pick(np.asarray, sp.csr_array, *[aslinearoperator] * (self.backend != "cupy"))
        self.matrix_free, A = form is aslinearoperator, self.known.A
        return Game(form(self.known.G), c) if A is None else Game.bilinear(form(A), c[: len(A)], -c[len(A) :])

    @property
    def allowed(self) -> float:
        return float(50 * np.sqrt(self.n) * self.eps * (1 + self.stiffness / 2))


def _gap(computed: Any, exact: np.ndarray) -> float:
    return norm(to_host(computed).astype(float) - exact)


def _step(draw: _Draw) -> bool:
    solver, game = draw.pick(*SOLVERS), draw.game(draw.c)
    iterative = solver in ITERATIVE or (solver == "auto" and draw.matrix_free)
    budget = 200 if iterative and draw.stiffness > 30 else None
    exact = oracle.step(draw.known.game(draw.c), draw.x.astype(float), draw.eta)
    result = refimpl.step(game, draw.x, draw.eta, solver=solver, backend=draw.backend, max_calls=budget)
    iterative |= result.solver in ITERATIVE  # On a sparse game, auto may choose to iterate.
    error, scale = _gap(result.x, exact.x), max(norm(draw.x), norm(exact.x))
    right = error <= result.error_bound + exact.error_bound and result.x.dtype == draw.dtype
    right &= error <= (draw.allowed + 1.1 * DEFAULT_RTOL[draw.dtype] * iterative) * scale
    if solver == "auto" and not iterative and not draw.c.any():
        right &= abs(norm(to_host(result.x)) / scale - 1) <= (1e-12 if draw.dtype == float else 1e-4)
    return bool(right)


def _cayley(draw: _Draw) -> bool:
    R = to_host(refimpl.cayley(draw.known.G, draw.eta, backend=draw.backend)).astype(float)
    error = np.linalg.norm(R - oracle.cayley(draw.known.G.astype(float), draw.eta).R, 2)
    return bool(
        error <= draw.allowed and abs(R.T @ R - np.eye(draw.n)).max() <= (1e-12 if draw.dtype == float else 1e-4)
    )


def _advance(draw: _Draw) -> bool:
    states = [draw.x.astype(float)]
    for _ in range(steps := draw.pick(1, 2, 3, 6)):
        states.append(oracle.step(draw.known.game(draw.c), states[-1], draw.eta).x)
    result = refimpl.advance(draw.game(draw.c), draw.x, draw.eta, steps, backend=draw.backend)
    average = (np.mean(states[1:], axis=0) + np.mean(states[:-1], axis=0)) / 2
    return max(_gap(result.x, states[-1]), _gap(result.average, average)) <= steps * draw.allowed * max(
        map(norm, states)
    )


def _solve(draw: _Draw) -> bool:
    """A planted equilibrium must be found, and a planted push along the kernel must be reported."""
    known, centre = draw.known, draw.rng.standard_normal(draw.n) * draw.x_scale
    moving, c = known.Q[:, : 2 * np.count_nonzero(known.omega)], -known.G.astype(float) @ centre
    pushed = moving.shape[1] < draw.n and c.any() and draw.pick(False, False, True)
    game = draw.game((c + pushed * 0.01 * norm(c) * known.Q[:, -1]).astype(draw.dtype))
    try:
        result = refimpl.solve(game, draw.x, backend=draw.backend)
    except NoEquilibriumError:
        # In float32, the smallest frequencies of a graded game count as its kernel.
        edge = 2 * np.count_nonzero(known.omega > 1.1 * draw.n * draw.eps * known.norm)
        return bool(pushed or norm(known.Q[:, edge:].T @ c) > DEFAULT_RTOL[draw.dtype] * norm(c) / 2)
    x, start = to_host(result.x).astype(float), draw.x.astype(float)
    reference, rtol = max(norm(c), known.norm * norm(start)), DEFAULT_RTOL[draw.dtype]
    right = not pushed and norm(known.G @ x + c) <= 1.1 * rtol * reference + 8 * draw.eps * known.norm * norm(x)
    nearest = start + moving @ (moving.T @ (centre - start))
    close = _gap(x, nearest) <= (1e-6 if draw.dtype == float else 1e-3) * max(norm(nearest), norm(start))
    return right and (close or draw.kind == "graded")


CALLS: dict[str, Callable[[_Draw], bool]] = {"step": _step, "cayley": _cayley, "advance": _advance, "solve": _solve}


def outcome(seed: int, backends: Sequence[str]) -> tuple[str, str]:
    """The call, and "right", "refused" or "wrong". Any other exception than ConvergenceError ends the run."""
    draw = _Draw(np.random.default_rng(seed), backends[seed % len(backends)])
    name = draw.pick(*["step"] * 7, *CALLS)
    try:
        return name, "right" if CALLS[name](draw) else "wrong"
    except ConvergenceError:
        return name, "refused"
    except Exception as error:
        error.add_note(f"In the case of seed {seed}, on {draw.backend}.")
        raise


def drift(steps: int) -> list[dict[str, Any]]:
    """How far ‖x‖ moves in so many real steps, in eps a step. Rounding explains a few."""
    rows = []
    for size, eta, dtype in (
        (3, 1e12, "d"),
        (4, 0.7, "d"),
        (21, 50.0, "d"),
        (41, 300.0, "d"),
        ((25, 20), 3.0, "d"),
        (5, 1.0, "f"),
    ):
        game = random_game(size, "spread", np.random.default_rng(0)).scaled(1, np.dtype(dtype)).game()
        stepper, x = refimpl.Stepper(game, eta), np.ones(game.n, dtype)
        for _ in range(steps):
            x = stepper(x).x
        change = abs(norm(x) / game.n**0.5 - 1)
        rows.append(
            {
                "n": game.n,
                "eta": eta,
                "dtype": x.dtype.name,
                "drift": change,
                "eps_a_step": change / steps / float(np.finfo(dtype).eps),
            }
        )
    return rows


def main(cases: int, steps: int, first_seed: int, backends: Sequence[str], out: Path) -> int:
    seeds = range(first_seed, first_seed + cases)
    results = {seed: outcome(seed, backends) for seed in tqdm(seeds, "fuzz", unit="case", mininterval=5)}
    counts, wrong = Counter(results.values()), [seed for seed, (_, verdict) in results.items() if verdict == "wrong"]
    table = {name: {verdict: counts[name, verdict] for verdict in ("right", "refused", "wrong")} for name in CALLS}
    drifts = drift(steps)
    print(*(f"{name}: {row}" for name, row in table.items()), *drifts, sep="\n")
    print(f"{len(wrong)} of {cases:,} answers were wrong without an error.", *wrong[:20])
    header = {"cases": cases, "steps": steps, "first_seed": first_seed, "backends": list(backends)}
    storage.save(
        out / "fuzz.json",
        header | {"hardware": describe(backends[-1]), "versions": versions(), "counts": table, "drift": drifts},
    )
    return int(bool(wrong) or any(row["eps_a_step"] > 4 for row in drifts))
