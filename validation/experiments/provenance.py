"""What a run's result depends on besides its job, and the check that a worker has the same."""

import hashlib
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import numerics
import refimpl
from validation.experiments.job import Job
from validation.experiments.records import Record
from validation.experiments.runs import run

_PACKAGES = ("refimpl", "numerics", "validation.experiments")


def _digest_of_sources() -> str:
    """Of the files as they are now. It does not depend on where the checkout lies, or on its line endings."""
    digest = hashlib.sha256()
    for module in (refimpl.__file__, numerics.__file__, __file__):
        folder = Path(module).parent
        files = [*folder.rglob("*.py"), *folder.rglob("*.cu")]
        for name in sorted(file.relative_to(folder).as_posix() for file in files):
            text = (folder / name).read_text("utf-8")
            digest.update(f"{name}\0{text}\0".encode())
    return digest.hexdigest()


class _LoadedCode:
    """The code that this process runs, which is what the files held when it imported them.

    A worker may outlive a change of its checkout. So the files are read whenever more of them have been imported,
    and a process that has seen two versions matches neither.
    """

    def __init__(self) -> None:
        self._modules: set[str] = set()
        self._digests: set[str] = set()

    def digest(self) -> str:
        modules = {name for name in list(sys.modules) if name.startswith(_PACKAGES)}
        if modules != self._modules:
            self._modules = modules
            self._digests.add(_digest_of_sources())
        return "+".join(sorted(self._digests))


_LOADED_CODE = _LoadedCode()


@cache
def _digest_of_data(*files: Path) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class Provenance(NamedTuple):
    code: str
    data: str
    libraries: str


def provenance(job: Job) -> Provenance:
    """What this process would run the job with."""
    data = _digest_of_data(*job.task.needs(job.conditions.data))
    names = sorted({"numpy", "scipy", job.conditions.backend})
    libraries = ", ".join(f"{name} {import_module(name).__version__}" for name in names)
    return Provenance(_LOADED_CODE.digest(), data, libraries)


def _require(job: Job, expected: Provenance) -> None:
    found = provenance(job)
    if found.code != expected.code:
        raise ValueError("A worker runs other code than this command. Give it the same checkout, and start it anew.")
    if found.data != expected.data:
        raise ValueError("A worker has other data than this command. Give it the same files, and start it anew.")
    if found.libraries != expected.libraries:
        raise ValueError(f"A worker has {found.libraries}. Give it {expected.libraries}, as this command has.")


def run_with(job: Job, expected: Provenance) -> list[Record]:
    """Run a job in a worker, or raise ValueError if the result would not be that of the expected code and data."""
    _require(job, expected)
    records = run(job)
    _require(job, expected)  # The run may have imported more.
    return records
