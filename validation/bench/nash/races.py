"""The races of the group, and the file ``bench-nash.json`` that holds their results."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal, TypedDict

import numpy as np
from scipy.optimize import linprog

from refimpl import ConvergenceError, nash
from refimpl._core.arrays import Array
from refimpl.backend import resolve
from validation import storage
from validation.bench import timing
from validation.bench.nash import games, peers
from validation.bench.plan import Plan
from validation.machine import describe, versions

SEED = 2027

FAMILIES = {
    "random": games.gaussian,
    "low rank": games.low_rank,
    "tournament": games.tournament,
    "smooth": games.smooth,
}
SIZES = (500, 1000, 3000)
BLOTTO = ((30, 3), (10, 5), (20, 4), (14, 5))
"""Coins and fields, which give 496, 1,001, 1,771 and 3,060 strategies."""

SMALL_SIZES = (2, 3, 5, 10, 30, 100, 200)
SPARSE_SIZE = 100_000
SPARSE_CALLS = 20_000
QUICK_SIZE = 40

ROUNDS = 3

LIMIT_FACTOR = 10
SHORTEST_LIMIT = 2.0
LONGEST_LIMIT = 20.0
"""A peer gets ten times our time, within these bounds in seconds. That keeps the group to about ten minutes."""

GRACE_SECONDS = 0.5
"""A peer that overruns its limit by this much, as it may inside a factorisation, is stopped from outside."""


class PeerResult(TypedDict):
    seconds: float
    """Unless the gap was reached, the peer would need at least this long."""
    outcome: Literal["reached", "missed", "out of time"]
    gap: float | None


class LargeRow(TypedDict):
    game: str
    strategies: int
    played: int
    seconds: float
    gap: float
    copies: float
    """Our peak memory over that of the payoffs."""
    peers: dict[str, PeerResult]


class SparseRow(TypedDict):
    """The moment at which the gap first fell below a power of ten, or at which the call ended."""

    seconds: float
    products: int
    gap: float


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _large_games(quick: bool) -> Iterator[tuple[str, Callable[[], Array]]]:
    """Each is made anew where it is needed, which is cheaper than sending it to another process."""
    if quick:
        yield "random", partial(games.gaussian, QUICK_SIZE, SEED)
        return
    for name, family in FAMILIES.items():
        for size in SIZES:
            yield name, partial(family, size, SEED)
    for coins, fields in BLOTTO:
        yield "Blotto", partial(games.blotto, coins, fields)


def _run_peer(name: str, make: Callable[[], Array], limit: float, report: Connection) -> None:
    """Report when the clock starts, then the seconds, and then the gap."""
    peers.PEERS[name](games.gaussian(QUICK_SIZE, SEED))(limit)  # This loads its code.
    A = make()
    solve = peers.PEERS[name](A)
    report.send(None)
    start = time.perf_counter()
    strategies = solve(limit)
    report.send(time.perf_counter() - start)
    report.send(None if strategies is None else peers.relative_gap(A, *strategies))


def time_peer(name: str, make: Callable[[], Array], limit: float) -> PeerResult:
    """Time one call in a process of its own, since only a process can be stopped at any point."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_peer, args=(name, make, limit, sender), daemon=True)
    process.start()
    sender.close()  # Now a peer that dies ends the wait with an error.
    try:
        receiver.recv()
        if not receiver.poll(limit + GRACE_SECONDS):
            return PeerResult(seconds=_rounded(limit), outcome="out of time", gap=None)
        seconds = receiver.recv()
        gap = receiver.recv()
    finally:
        process.kill()
        process.join()
        receiver.close()

    result = PeerResult(seconds=_rounded(seconds), outcome="reached", gap=None)
    if gap is not None and np.isfinite(gap):
        result["gap"] = _rounded(gap)
    if gap is None or not gap <= peers.RTOL:
        result["outcome"] = "missed" if seconds < limit else "out of time"
        result["seconds"] = _rounded(min(seconds, limit))
    return result


def _race_large(name: str, make: Callable[[], Array], peer_names: Sequence[str], backend: str) -> LargeRow:
    A = make()
    ours = partial(nash, A, backend=backend)
    peak_bytes = timing.peak_memory(ours, device=False)
    samples = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        result = ours()
        samples.append(time.perf_counter() - start)
    seconds = statistics.median(samples)
    limit = float(np.clip(LIMIT_FACTOR * seconds, SHORTEST_LIMIT, LONGEST_LIMIT))
    return LargeRow(
        game=name,
        strategies=len(A),
        played=int(np.count_nonzero(result.row)),
        seconds=_rounded(seconds),
        gap=_rounded(result.gap / np.ptp(A)),
        copies=_rounded(peak_bytes / A.nbytes),
        peers={peer: time_peer(peer, make, limit) for peer in peer_names},
    )


def _race_small(size: int, backend: str) -> timing.Race:
    """The answer that is compared is the value."""
    A = games.gaussian(size, SEED) + 3 * np.eye(size)  # The diagonal keeps the smallest from having a saddle point.
    M = A - A.min() + 1

    def by_linprog(method: str) -> Array:
        result = linprog(np.ones(size), -M.T, -np.ones(size), method=method, options={"presolve": False})
        return np.array([1 / result.fun + A.min() - 1])

    return timing.Race(
        group="nash",
        case=f"{size} × {size}",
        ours=lambda: np.array([nash(A, backend=backend).value]),
        peers={method: partial(by_linprog, method) for method in ("highs-ds", "highs-ipm")},
        tolerance=1e-5,  # At linprog's default tolerances.
        target=1,
    )


def _time_sparse(size: int, backend: str) -> list[SparseRow]:
    nash(games.sparse(1000, SEED), rtol=1e-6, backend=backend)  # This loads the kernels.
    A = games.sparse(size, SEED)
    rows = []
    milestone = 1e-6
    start = time.perf_counter()

    def note(products: int, gap: float) -> None:
        rows.append(SparseRow(seconds=_rounded(time.perf_counter() - start), products=products, gap=_rounded(gap)))

    def watch(products: int, gap: float) -> None:
        nonlocal milestone
        if gap <= milestone:
            note(products, gap)
            milestone = 10 ** np.floor(np.log10(gap))

    try:
        result = nash(A, backend=backend, max_calls=SPARSE_CALLS, progress=watch)
    except ConvergenceError as error:
        result = error.x
    note(result.operator_calls, result.gap / np.ptp(A.data))
    return rows


def main(plan: Plan, out: Path) -> None:
    """Run the group. The file is written anew after each game, so a run that is cut short keeps what it has."""
    resolve(plan.backend)  # This loads its library, whose version is to be recorded.
    peer_names = peers.installed()
    libraries = versions()
    if "Clarabel" in peer_names:
        libraries["clarabel"] = version("clarabel")
    header = {"backend": plan.backend, "quick": plan.quick, "hardware": describe(plan.backend), "versions": libraries}
    small: list[timing.Row] = []
    large: list[LargeRow] = []
    sparse: list[SparseRow] = []

    def save(latest: object) -> None:
        print(latest, flush=True)
        storage.save(out / "bench-nash.json", header | {"small": small, "large": large, "sparse": sparse})

    for size in plan.cases(*SMALL_SIZES):
        small.append(timing.run(_race_small(size, plan.backend), 1 if plan.quick else ROUNDS))
        save(f"{small[-1]['case']}: {small[-1]['ratio']} times as fast as linprog")
    for name, make in _large_games(plan.quick):
        large.append(_race_large(name, make, peer_names, plan.backend))
        save(_summary(large[-1]))
    sparse += _time_sparse(QUICK_SIZE if plan.quick else SPARSE_SIZE, plan.backend)
    save(f"sparse: a gap of {sparse[-1]['gap']:.1e} in {sparse[-1]['seconds']} s")


def _summary(row: LargeRow) -> str:
    others = ", ".join(f"{name} {peer['seconds']} s ({peer['outcome']})" for name, peer in row["peers"].items())
    return f"{row['game']}, {row['strategies']}: {row['seconds']} s; {others}"
