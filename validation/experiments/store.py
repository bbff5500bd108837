"""The folder that remembers finished runs, so that an interrupted sweep goes on where it stopped."""

import hashlib
import json
from collections.abc import Sequence
from concurrent.futures import Future, as_completed
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from validation import storage
from validation.experiments.job import Job
from validation.experiments.provenance import Provenance, provenance, run_with
from validation.experiments.records import Record
from validation.experiments.workers import Workers


def _save_finished(futures: dict[Future[list[Record]], Path]) -> None:
    """After one run has failed: call off those that wait, and keep those that have ended well."""
    for future, path in futures.items():
        cancelled = future.cancel()
        if not cancelled and future.done() and future.exception() is None:
            storage.save(path, {"records": future.result()})


class Store:
    """A run is reused only if its settings, its code, its libraries, its data and its place are all the same."""

    def __init__(self, folder: Path, workers: Workers) -> None:
        self.folder = folder
        self.workers = workers

    def _path(self, job: Job, ours: Provenance) -> Path:
        # What the data hold is in the provenance, and where they lie does not matter.
        portable = replace(job, conditions=replace(job.conditions, data=None))
        identity = json.dumps([asdict(portable), ours, self.workers.place], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()
        return self.folder / f"{job.task_name}-{job.optimizer}-{digest[:20]}.json"

    def records(self, jobs: Sequence[Job], title: str) -> list[list[Record]]:
        """The records of each job. Those that are missing are run, and each is saved as soon as it ends."""
        paths = []
        missing = {}
        for job in jobs:
            ours = provenance(job)
            path = self._path(job, ours)
            paths.append(path)
            if not path.exists():
                missing[path] = partial(run_with, job, ours)

        futures = {self.workers.submit(work): path for path, work in missing.items()}
        if futures:
            done = len(jobs) - len(futures)
            for future in tqdm(as_completed(futures), title, len(jobs), initial=done, unit="run", mininterval=2):
                if future.exception() is not None:
                    _save_finished(futures)
                storage.save(futures[future], {"records": future.result()})  # This raises a failed run's error.
        return [storage.load(path)["records"] for path in paths]
