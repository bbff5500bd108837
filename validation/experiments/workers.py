"""Where runs take place: in local processes, or on a Dask cluster."""

import multiprocessing
import os
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.queues import SimpleQueue
from typing import TypeAlias

from validation.experiments.job import Conditions
from validation.experiments.records import Record
from validation.machine import describe

Work: TypeAlias = Callable[[], list[Record]]

CONNECTION_SECONDS = 20
"""How long to wait for a scheduler that does not answer."""


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Work], Future[list[Record]]]
    place: str
    """The processor, the GPU or the cluster. Runs are timed, so those of one place are no use in another."""


def _pin(free_cores: "SimpleQueue[int | None]") -> None:
    """Keep this process on a core of its own, where the system allows that."""
    core = free_cores.get()
    if core is not None and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core})


def _cores(conditions: Conditions) -> list[int | None]:
    """An entry for each process to start."""
    if conditions.device:
        return [None]  # Processes would take turns on one GPU, so it gets one, which may use any core.
    if hasattr(os, "sched_getaffinity"):
        return list(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


@contextmanager
def _local(conditions: Conditions) -> Iterator[Workers]:
    # A forked process could not use CUDA, nor the threads of numba and BLAS.
    context = multiprocessing.get_context("spawn")
    cores = _cores(conditions)
    free_cores: SimpleQueue[int | None] = context.SimpleQueue()
    for core in cores:
        free_cores.put(core)
    earlier_children = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(len(cores), context, initializer=_pin, initargs=(free_cores,))
    try:
        yield Workers(pool.submit, place=describe(conditions.backend).partition(";")[0])
    except BaseException:
        # Otherwise the shutdown would wait for runs of minutes, whose results nobody would save.
        for child in set(multiprocessing.active_children()) - earlier_children:
            child.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _submit_sealed(executor: Executor, work: Work) -> Future[list[Record]]:
    """Send the work as bytes, so that the scheduler needs nothing of this project.

    A scheduler unpickles each task that it passes on, which would import whatever the task names. A nested function
    is pickled with its code and not by its name, so ``unseal`` needs no import either.
    """

    def unseal(sealed: bytes) -> list[Record]:
        try:
            work = pickle.loads(sealed)
        except (ImportError, AttributeError, TypeError) as error:
            raise ValueError(
                f"A worker runs other code than this command, or none ({error}). "
                "Put the same checkout on its PYTHONPATH, and start it anew."
            ) from None
        return work()

    return executor.submit(unseal, pickle.dumps(work))


@contextmanager
def _cluster(scheduler: str) -> Iterator[Workers]:
    from distributed import Client

    with Client(scheduler, timeout=CONNECTION_SECONDS) as client:
        if any(threads > 1 for threads in client.nthreads().values()):
            raise ValueError("Runs that share a worker would share its clock. Start workers with --nthreads 1.")
        yield Workers(partial(_submit_sealed, client.get_executor(pure=False)), place=scheduler)


def start(conditions: Conditions, scheduler: str | None) -> AbstractContextManager[Workers]:
    """The workers of the Dask scheduler at this address, or else a local process for each core."""
    if scheduler is None:
        return _local(conditions)
    return _cluster(scheduler)
