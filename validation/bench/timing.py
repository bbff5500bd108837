"""How a race is run: check that the answers agree, then time the runners in turn."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np

from refimpl._core.arrays import norm, to_host

Runner = Callable[[], Any]


@dataclass
class Race:
    """``ours`` against the fastest of ``peers``. ``target`` is the ratio that the project aims for."""

    group: str
    case: str
    ours: Runner
    peers: dict[str, Runner]
    tolerance: float
    """How far a peer's answer may be from ours, relative to its norm."""
    target: float | None = None
    floors: dict[str, Runner] = field(default_factory=dict)
    """Timed too, but no peers: a copy of the same data, say."""
    device: bool = False


def _array(answer: Any) -> np.ndarray:
    if hasattr(answer, "detach"):
        return answer.detach().cpu().numpy()
    return np.asarray(to_host(answer), float)


def _timed(runner: Runner, repeats: int, device: bool) -> tuple[float, Any]:
    wait = import_module("cupy").cuda.runtime.deviceSynchronize if device else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        answer = runner()
    wait()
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


def run(race: Race, rounds: int) -> dict[str, Any]:
    """Median seconds of each runner. The first call is apart, since it may compile or load a kernel."""
    if race.device:  # Two libraries each keep what they have ever allocated.
        import_module("cupy").get_default_memory_pool().free_all_blocks()
    first, answer = _timed(race.ours, 1, race.device)
    expected, runners = _array(answer[:4096]).copy(), {"ours": race.ours} | race.peers | race.floors
    once = {}
    for name, runner in runners.items():
        once[name], answer = _timed(runner, 1, race.device)
        gap = norm(_array(answer[:4096]) - expected) / norm(expected) if name in race.peers else 0
        if not gap <= race.tolerance:
            raise ArithmeticError(f"{race.group}, {race.case}: {name} differs from our answer by {gap:.1e}.")
    del answer
    times: dict[str, list[float]] = {name: [] for name in runners}
    for turn in range(rounds):
        for name, runner in runners.items():
            if turn >= 3 and once[name] > 0.5:
                continue
            if not race.device:
                time.sleep(0.12)  # Idle BLAS threads spin for a while, and would slow the next runner.
            repeats = int(np.clip((0.003 if race.device else 0.1) / once[name], 1, 5000))
            once[name] = _timed(runner, repeats, race.device)[0]
            times[name].append(once[name])
    seconds = {name: float(np.median(values)) for name, values in times.items()}
    peer = min(race.peers, key=seconds.__getitem__)
    return {
        "group": race.group,
        "case": race.case,
        "seconds": {name: float(f"{value:.4g}") for name, value in seconds.items()},
        "peer": peer,
        "ratio": round(seconds[peer] / seconds["ours"], 2),
        "target": race.target,
        "first_call": round(first, 4),
        "peak_bytes": peak_memory(race.ours, race.device),
    }
