"""``step`` and ``solve`` at their defaults on sparse games, over the whole range of step sizes.

A cliff is a place where a slightly different game or step size costs far more, or is refused. There is no peer here:
each figure is to be compared with its neighbours.
"""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias, TypedDict

import scipy.sparse as sp

import refimpl
from refimpl import ConvergenceError, Game, NoEquilibriumError
from refimpl._core.arrays import norm, to_host
from refimpl.backend import resolve
from validation import storage
from validation.bench.inputs import linear_terms, state
from validation.bench.plan import Plan
from validation.bench.structures import STRUCTURES
from validation.machine import describe, versions

SIZES = (10_000, 100_000)
ETA_NORMS = (1.0, 1e2, 1e4, 1e6, 1e8, 1e10, 1e12)
"""The values of η‖G‖."""

SMALL_SIZE = 400
"""For a quick run, and for the calls that load the kernels before the clock starts."""

TIME_LIMIT = 60.0
"""Seconds for one case, so that a cliff shows in the table and does not hold up the run."""

Outcome: TypeAlias = Literal["answered", "refused", "out of memory", "out of time"]


class Case(NamedTuple):
    structure: str
    unknowns: int
    eta_norm: float | None
    """η‖G‖ of a step, or None for ``solve``."""


class Row(TypedDict):
    """The result of a case, as it is stored."""

    structure: str
    unknowns: int
    eta_norm: float | None
    outcome: Outcome
    seconds: float
    solver: str | None
    defect: float | None
    """Zero for an exact answer: the relative change of ‖x‖ in a step, or ‖F(x)‖/‖c‖ after ``solve``."""


class _Answer(NamedTuple):
    solver: str
    defect: Callable[[], float]
    """To be called when the clock has stopped."""


def _row(case: Case, outcome: Outcome, seconds: float, answer: _Answer | None = None) -> Row:
    return Row(
        structure=case.structure,
        unknowns=case.unknowns,
        eta_norm=case.eta_norm,
        outcome=outcome,
        seconds=float(f"{seconds:.3g}"),
        solver=None if answer is None else answer.solver,
        defect=None if answer is None else float(f"{answer.defect():.2g}"),
    )


@lru_cache(maxsize=1)
def _payoff(structure: str, unknowns: int) -> tuple[sp.csr_array, float]:
    """A and its norm, which is ‖G‖."""
    A = STRUCTURES[structure](unknowns)
    return A, Game.bilinear(A).norm_estimate


def _call(case: Case, backend: str) -> Callable[[], _Answer]:
    """The call to time. It builds its own ``Game``, so that it inherits no work from another case."""
    A, G_norm = _payoff(case.structure, case.unknowns)
    x = state(sum(A.shape))
    a, b = linear_terms(A)

    def solve() -> _Answer:
        game = Game.bilinear(A, a, b)
        result = refimpl.solve(game, backend=backend)
        return _Answer(result.solver, lambda: norm(game.field(to_host(result.x))) / norm(game.c))

    if case.eta_norm is None:
        return solve
    eta = case.eta_norm / G_norm

    def step() -> _Answer:
        result = refimpl.step(Game.bilinear(A), x, eta, backend=backend)
        return _Answer(result.solver, lambda: abs(norm(result.x) / norm(x) - 1))

    return step


def measure(case: Case, backend: str) -> Row:
    """Time one call, in this process."""
    call = _call(case, backend)
    start = time.perf_counter()
    try:
        answer = call()
    except (ConvergenceError, NoEquilibriumError):
        return _row(case, "refused", time.perf_counter() - start)
    except MemoryError:
        return _row(case, "out of memory", time.perf_counter() - start)
    return _row(case, "answered", time.perf_counter() - start, answer)


def _warm_up(backend: str) -> None:
    for eta_norm in (min(ETA_NORMS), max(ETA_NORMS), None):
        measure(Case("3-D grid", SMALL_SIZE, eta_norm), backend)
    # A game this small may be factored every time, and then the iterative kernels would still be cold.
    A, G_norm = _payoff("3-D grid", SMALL_SIZE)
    refimpl.step(Game.bilinear(A), state(sum(A.shape)), 1 / G_norm, solver="minres", backend=backend)


def measure_all(cases: Sequence[Case], backend: str, time_limit: float) -> Iterator[Row]:
    """Time each case in a second process, since only a process can be stopped in the middle of a factorisation."""
    waiting = list(cases)
    while waiting:
        # Leaving this block ends the process. The cases that still wait then get a new one.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(_warm_up, (backend,))
            while waiting:
                case = waiting.pop(0)
                try:
                    yield pool.apply_async(measure, (case, backend)).get(time_limit)
                except multiprocessing.TimeoutError:
                    yield _row(case, "out of time", time_limit)
                    break


def summary(row: Row) -> str:
    """The seconds, and the solver that answered or the reason that none did."""
    return f"{row['seconds']:.2g} {row['solver'] or row['outcome']}"


def main(plan: Plan, out: Path) -> None:
    """Run the group, and write ``bench-cliffs.json``."""
    sizes = (SMALL_SIZE,) if plan.quick else SIZES
    cases = [
        Case(structure, unknowns, eta_norm)
        for structure in STRUCTURES
        for unknowns in sizes
        for eta_norm in (*ETA_NORMS, None)
    ]
    resolve(plan.backend)  # This loads its library, whose version is to be recorded.
    rows = []
    for row in measure_all(cases, plan.backend, TIME_LIMIT):
        rows.append(row)
        call = "solve" if row["eta_norm"] is None else f"step, η‖G‖ = {row['eta_norm']:g}"
        print(f"{row['structure']:<10} {row['unknowns']:>7,} unknowns  {call:<20} {summary(row)}", flush=True)
    header = {"backend": plan.backend, "quick": plan.quick, "hardware": describe(plan.backend), "versions": versions()}
    storage.save(out / "bench-cliffs.json", header | {"rows": rows})
