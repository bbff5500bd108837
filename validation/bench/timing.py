"""How a race is run: check that the answers agree, then time the runners in turn."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypeAlias, TypedDict

import numpy as np

from refimpl._core.arrays import Array, norm, to_host

Runner: TypeAlias = Callable[[], Any]
"""Computes the answer once, as an array of NumPy, CuPy or PyTorch."""

COMPARED_ROWS = 4096
"""Answers are compared on their first rows, since copies of whole ones may not fit in memory."""

HOST_SAMPLE_SECONDS = 0.1
DEVICE_SAMPLE_SECONDS = 0.003
MOST_REPEATS = 5000
"""A short call is repeated until a sample lasts about that long, so that the clock's own cost does not count."""

SLOW_SECONDS = 0.5
SLOW_ROUNDS = 3
"""A call that takes longer gets only so many rounds, to keep the whole run within minutes."""

SETTLING_SECONDS = 0.12
"""A pause before each sample. Idle BLAS threads spin for a while, and would slow the next runner."""


@dataclass
class Race:
    """``ours`` against the fastest of ``peers``."""

    group: str
    """The title of the table that the race belongs to."""
    case: str
    ours: Runner
    peers: dict[str, Runner]
    tolerance: float
    """How far a peer's answer may be from ours, relative to its norm."""
    target: float | None = None
    """How many times as fast as the peer the project aims to be."""
    floors: dict[str, Runner] = field(default_factory=dict)
    """Timed too, but no peers: a copy of the same data, say."""
    device: bool = False


class Origin(TypedDict):
    """What a figure was measured with."""

    hardware: str
    versions: dict[str, str]


class Row(TypedDict):
    """The result of a race, as it is stored."""

    group: str
    case: str
    seconds: dict[str, float]
    peer: str
    """The fastest one."""
    ratio: float
    """Its time over ours."""
    target: float | None
    first_call: float
    peak_bytes: int
    origin: NotRequired[Origin]
    """Only in a row that is kept from an earlier run than the file's last."""


def _first_rows(answer: Any) -> Array:
    rows = answer[:COMPARED_ROWS]
    if hasattr(rows, "detach"):  # A tensor of PyTorch.
        rows = rows.detach().cpu().numpy()
    return np.array(to_host(rows), float)


def _finish(device: bool) -> None:
    """A call to a GPU returns before its work is done, so the clock must wait for the device."""
    if device:
        import cupy

        cupy.cuda.runtime.deviceSynchronize()


def _timed(runner: Runner, repeats: int, device: bool) -> tuple[float, Any]:
    """The seconds of one call, and the last answer."""
    _finish(device)
    start = time.perf_counter()
    for _ in range(repeats):
        answer = runner()
    _finish(device)
    return (time.perf_counter() - start) / repeats, answer


def peak_memory(runner: Runner, device: bool) -> int:
    """The most bytes held at once during a call, its result included."""
    if device:
        import cupy

        pool = cupy.cuda.MemoryPool()
        with cupy.cuda.using_allocator(pool.malloc):
            runner()
        return int(pool.total_bytes())
    tracemalloc.start()
    try:
        runner()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _rehearse(race: Race, runners: dict[str, Runner]) -> tuple[float, dict[str, float]]:
    """Check each peer's answer. Returns the seconds of our very first call, and a rough time for each runner."""
    first_call, answer = _timed(race.ours, 1, race.device)
    expected = _first_rows(answer)
    rough = {}
    for name, runner in runners.items():
        rough[name], answer = _timed(runner, 1, race.device)
        if name in race.peers:
            gap = norm(_first_rows(answer) - expected) / norm(expected)
            if not gap <= race.tolerance:
                raise ArithmeticError(f"{race.group}, {race.case}: {name} differs from our answer by {gap:.1e}.")
    return first_call, rough


def _sample(runner: Runner, rough_seconds: float, device: bool) -> float:
    if device:
        duration = DEVICE_SAMPLE_SECONDS
    else:
        duration = HOST_SAMPLE_SECONDS
        time.sleep(SETTLING_SECONDS)
    repeats = int(np.clip(duration / rough_seconds, 1, MOST_REPEATS))
    return _timed(runner, repeats, device)[0]


def run(race: Race, rounds: int) -> Row:
    """Time a race, by the median over the rounds.

    The runners take turns, so that a slow spell of the machine falls on them all. Our first call is reported apart,
    since it may compile or load a kernel.

    Raises
    ------
    ArithmeticError
        If a peer's answer differs from ours. Such a race would compare different things.
    """
    if race.device:
        import cupy

        # CuPy and PyTorch each keep what they have ever allocated, and would crowd each other out.
        cupy.get_default_memory_pool().free_all_blocks()
    runners = {"ours": race.ours} | race.peers | race.floors
    first_call, latest = _rehearse(race, runners)
    samples: dict[str, list[float]] = {name: [] for name in runners}
    for turn in range(rounds):
        for name, runner in runners.items():
            if turn < SLOW_ROUNDS or latest[name] <= SLOW_SECONDS:
                latest[name] = _sample(runner, latest[name], race.device)
                samples[name].append(latest[name])
    seconds = {name: float(np.median(values)) for name, values in samples.items()}
    peer = min(race.peers, key=lambda name: seconds[name])
    return Row(
        group=race.group,
        case=race.case,
        seconds={name: float(f"{value:.4g}") for name, value in seconds.items()},
        peer=peer,
        ratio=round(seconds[peer] / seconds["ours"], 2),
        target=race.target,
        first_call=round(first_call, 4),
        peak_bytes=peak_memory(race.ours, race.device),
    )
