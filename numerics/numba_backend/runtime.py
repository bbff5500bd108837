"""Compiling kernels, and running them on threads.

numba's own threading layers either kill forked children or abort when called from two threads. Kernels
that release the GIL, on plain Python threads, do neither.
"""

import os
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar

import numba

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

THREADS: int = numba.config.NUMBA_NUM_THREADS

LEAST_WORK = 60_000
"""The least work worth a thread, in about nanoseconds. A smaller share is done before a sleeping thread has woken."""


def kernel(
    *fastmath: Literal["contract", "reassoc"],
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """A decorator that compiles a function, and caches the machine code where it can.

    Only two of LLVM's fast-math flags are on offer, since others would hide NaN. "contract" lets a product and a sum
    fuse into one instruction, and "reassoc" lets a sum be reordered, so that it can be vectorised.
    """

    def compile_kernel(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        # In NumPy's error model, a division by zero gives inf and costs no test.
        options = {"nogil": True, "error_model": "numpy", "fastmath": set(fastmath)}
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No cache folder is writable.
            return numba.njit(**options)(function)

    return compile_kernel


def thread_count(work: int, most: int = THREADS) -> int:
    """How many threads so many nanoseconds of work can keep busy."""
    return max(1, min(most, THREADS, work // LEAST_WORK))


def split(length: int, work: int, multiple: int = 1, most: int = THREADS) -> list[tuple[int, int]]:
    """One range for each thread. They cover ``length``, and each starts at a multiple of ``multiple``."""
    threads = thread_count(work, most)
    if threads == 1:
        return [(0, length)]
    even_starts = [length * thread // threads for thread in range(threads)]
    starts = [start - start % multiple for start in even_starts]
    return list(pairwise([*starts, length]))


class _Job(NamedTuple):
    """A call for a worker, which puts the result or the exception into ``reply``."""

    function: Callable[..., object]
    arguments: tuple[object, ...]
    reply: SimpleQueue[Any]

    def run(self) -> None:
        try:
            self.reply.put(self.function(*self.arguments))
        except Exception as error:
            self.reply.put(error)


class _Workers:
    """Daemon threads. ThreadPoolExecutor refuses work once the main thread has ended, and is slower."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Start again with no threads, as a forked child must: it inherits none of its parent's."""
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.lock = threading.Lock()
        self.count = 0

    def grow_to(self, count: int) -> None:
        with self.lock:
            while self.count < count:
                threading.Thread(target=self._serve, daemon=True).start()
                self.count += 1

    def _serve(self) -> None:
        while True:
            # The job gets no name, so that an idle worker does not keep its arrays alive.
            self.jobs.get().run()


_WORKERS = _Workers()
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_WORKERS.reset)


def in_parallel(function: Callable[..., Result], calls: Sequence[tuple[object, ...]]) -> list[Result]:
    """The results of ``function`` for each tuple of arguments, in order. The calling thread makes the first call."""
    if len(calls) == 1:
        return [function(*calls[0])]
    jobs = [_Job(function, arguments, SimpleQueue()) for arguments in calls[1:]]
    if _WORKERS.count < len(jobs):
        _WORKERS.grow_to(len(jobs))
    for job in jobs:
        _WORKERS.jobs.put(job)
    results = [function(*calls[0])]
    results += [job.reply.get() for job in jobs]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
