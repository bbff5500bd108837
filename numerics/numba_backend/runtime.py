"""Compiling kernels, and running them on threads.

numba's own threading layers either kill forked children or abort when called from two threads. Kernels
that release the GIL, on plain Python threads, do neither.
"""

import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

import numba

THREADS: int = numba.config.NUMBA_NUM_THREADS

_LEAST_WORK = 60_000
"""Nanoseconds, roughly. A smaller share is done before a sleeping thread has woken."""


def kernel(*fastmath: str) -> Callable[[Callable[..., Any]], Any]:
    """Compile with only these fast-math flags, since the rest would hide NaN. Cache where possible."""

    def compile(function: Callable[..., Any]) -> Any:
        options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": set(fastmath)}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No cache folder is writable.
            return numba.njit(**options)(function)

    return compile


def split(length: int, work: int, multiple: int = 1, most: int = THREADS) -> list[tuple[int, int]]:
    """Ranges that cover ``length``, one for each thread that this much work can keep busy."""
    parts = max(1, min(most, THREADS, work // _LEAST_WORK))
    edges = [length * i // parts // multiple * multiple for i in range(parts)]
    return list(zip(edges, [*edges[1:], length], strict=True))


class _Workers:
    """Daemon threads. ThreadPoolExecutor refuses work once the main thread has ended, and is slower."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.jobs: SimpleQueue[Any] = SimpleQueue()
        self.lock, self.count = threading.Lock(), 0

    def hire(self, count: int) -> None:
        with self.lock:
            while self.count < count:
                threading.Thread(target=self._serve, daemon=True).start()
                self.count += 1

    def _serve(self) -> None:
        while True:
            self._run(*self.jobs.get())

    @staticmethod
    def _run(function: Callable[..., Any], arguments: tuple[Any, ...], reply: SimpleQueue[Any]) -> None:
        try:
            reply.put(function(*arguments))
        except Exception as error:
            reply.put(error)


_WORKERS = _Workers()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_WORKERS.forget)


def in_parallel(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    """The results of all calls, in order. The calling thread makes the first."""
    if len(calls) == 1:
        return [function(*calls[0])]
    if _WORKERS.count < len(calls) - 1:
        _WORKERS.hire(len(calls) - 1)
    replies: list[SimpleQueue[Any]] = [SimpleQueue() for _ in calls[1:]]
    for arguments, reply in zip(calls[1:], replies, strict=True):
        _WORKERS.jobs.put((function, arguments, reply))
    results = [function(*calls[0]), *(reply.get() for reply in replies)]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
