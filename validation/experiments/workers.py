"""Where runs take place, and the folder that remembers the finished ones."""

import hashlib
import json
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from tqdm import tqdm

import numerics
import refimpl

from .. import storage
from ..machine import describe
from . import EXPERIMENTS
from .runs import Job, run


@contextmanager
def executor(backend: str, scheduler: str | None) -> Iterator[Executor]:
    """Local processes, each pinned to a core of its own, or the workers of a Dask scheduler."""
    if scheduler is not None:
        from distributed import Client

        with Client(scheduler, timeout=20) as client:
            if any(threads > 1 for threads in client.nthreads().values()):
                raise ValueError("Runs that share a worker would share its clock. Start workers with --nthreads 1.")
            yield client.get_executor(pure=False)
        return
    context = multiprocessing.get_context("spawn")
    free = context.SimpleQueue()
    # Processes would take turns on one GPU, so it gets one.
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    chosen = [None] if backend == "cupy" else list(cores)
    for core in chosen:
        free.put(core)
    pool = ProcessPoolExecutor(len(chosen), context, _settle, (free,))
    try:
        yield pool
    except BaseException:
        for child in multiprocessing.active_children():
            child.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _settle(free: Any) -> None:
    if (core := free.get()) is not None and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core})


@cache
def _digest(*files: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


@cache
def _code() -> str:
    folders = (Path(module).parent for module in (refimpl.__file__, numerics.__file__, __file__))
    return _digest(*(file for folder in folders for file in sorted(folder.rglob("*")) if file.suffix in (".py", ".cu")))


def _save_finished(futures: dict[Future[Any], Path]) -> None:
    """One run's failure must not lose the others that have ended."""
    for future, path in futures.items():
        if not future.cancel() and future.done() and future.exception() is None:
            storage.save(path, {"records": future.result()})


class Runs:
    """A run is reused only if its settings, its data, its hardware and the code are all the same."""

    def __init__(self, folder: Path, pool: Executor, scheduler: str | None) -> None:
        self.folder, self.pool, self.scheduler = folder, pool, scheduler

    def _path(self, job: Job) -> Path:
        data = _digest(*EXPERIMENTS[job.experiment]()[job.task].needs(job.data))
        place = self.scheduler or describe(job.backend).partition(";")[0]
        identity = json.dumps(asdict(job) | {"data": data, "code": _code(), "place": place}, sort_keys=True)
        return self.folder / f"{job.task}-{job.optimizer}-{hashlib.sha256(identity.encode()).hexdigest()[:20]}.json"

    def __call__(self, jobs: Sequence[Job], title: str) -> list[list[dict[str, Any]]]:
        """The records of each job. Each is saved as soon as it ends."""
        paths = [self._path(job) for job in jobs]
        missing = {path: job for path, job in zip(paths, jobs, strict=True) if not path.exists()}
        futures = {self.pool.submit(run, job): path for path, job in missing.items()}
        if futures:
            done = len(jobs) - len(missing)
            for future in tqdm(as_completed(futures), title, len(jobs), initial=done, unit="run", mininterval=2):
                if future.exception() is not None:
                    _save_finished(futures)
                storage.save(futures[future], {"records": future.result()})
        return [storage.load(path)["records"] for path in paths]
