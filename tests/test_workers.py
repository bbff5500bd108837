"""Where the experiments' runs take place, and which of them are remembered. Every cluster here is on the loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

pytest.importorskip("matplotlib", reason="the validation extra is not installed")

from validation import storage
from validation.__main__ import main
from validation.experiments import provenance, runs, workers
from validation.experiments.job import Conditions, Job
from validation.experiments.store import Store

ROOT = Path(__file__).parents[1]
JOB = Job(Conditions("rnn", "numpy", quick=True), "clean", "adam", (0,), ({"eta": 0.01, "beta1": 0.9},), tuning=False)
COMMAND = ["mixture", "--quick", "--backend", "numpy", "--methods", "gda", "adam_r1"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def test_a_sweep_resumes_and_never_reuses_other_settings(tmp_path, monkeypatch):
    jobs = [replace(JOB, seeds=(seed,)) for seed in range(3)]
    started = []

    def fails_at_the_third(job):
        started.append(job)
        if len(started) == 3:
            raise KeyboardInterrupt
        return runs.run(job)

    monkeypatch.setattr(provenance, "run", fails_at_the_third)
    with ThreadPoolExecutor(1) as pool:
        store = Store(tmp_path, workers.Workers(pool.submit, place="here"))
        with pytest.raises(KeyboardInterrupt):
            store.records(jobs, "")
        store.records(jobs, "")
        assert started == [*jobs, jobs[2]]
        store.records([replace(JOB, tuning=True), replace(JOB, settings=({"eta": 0.02, "beta1": 0.9},)), JOB], "")
        monkeypatch.setattr(provenance._LOADED_CODE, "digest", lambda: "changed")
        store.records([JOB], "")
    assert len(started) == 7


@pytest.mark.parametrize(("part", "message"), [("code", "other code"), ("data", "other data"), ("libraries", "numpy")])
def test_a_worker_refuses_a_job_that_it_would_run_differently(part, message):
    expected = provenance.provenance(JOB)._replace(**{part: "something else"})
    with pytest.raises(ValueError, match=message):
        provenance.run_with(JOB, expected)


def test_a_worker_is_judged_by_the_code_that_it_has_loaded(monkeypatch):
    loaded = provenance._LoadedCode()
    before = loaded.digest()
    monkeypatch.setattr(provenance, "_digest_of_sources", lambda: "edited")
    assert loaded.digest() == before
    monkeypatch.setitem(sys.modules, "refimpl.imported_after_the_edit", sys)
    assert loaded.digest() not in (before, "edited")


@contextmanager
def dask_process(role, arguments, folder):
    """A scheduler or a worker that can import only what is installed, and what lies in its folder."""
    command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, *LOOPBACK]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Of a scheduler that has no checkout, and no workers yet."""
    distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")
    folder = tmp_path_factory.mktemp("scheduler")
    # In case the checkout is installed, this hides it.
    for package in ("refimpl", "numerics", "validation"):
        (folder / f"{package}.py").write_text("raise ImportError('The scheduler has no checkout.')")
    address_file = folder / "scheduler.json"
    with dask_process("scheduler", ["--port", "0", "--scheduler-file", str(address_file)], folder) as scheduler:
        while not (address_file.exists() and address_file.read_bytes().endswith(b"}")):
            assert scheduler.poll() is None
            time.sleep(0.05)
        with distributed.Client(json.loads(address_file.read_bytes())["address"]) as client:
            yield client


def test_runs_go_to_a_dask_cluster(client, tmp_path):
    from distributed import Worker

    async def start_worker():
        return await Worker(client.scheduler.address, nthreads=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")

    pair = [client.sync(start_worker) for _ in range(2)]
    try:
        assert main([*COMMAND, "--out", str(tmp_path), "--scheduler", client.scheduler.address]) == 0
        assert all(worker.state.executed_count for worker in pair)
    finally:
        for worker in pair:
            client.sync(worker.close)
    remote = storage.load(tmp_path / "mixture.json")["scores"]
    assert main([*COMMAND, "--out", str(tmp_path)]) == 0
    assert storage.load(tmp_path / "mixture.json")["scores"] == remote


def test_nothing_is_kept_from_a_dask_worker_on_other_code(client, tmp_path, capsys):
    checkout = tmp_path / "checkout"
    checkout.mkdir()
    (checkout / "validation.py").write_text("")  # As in a version that has none of today's modules.
    command = [*COMMAND, "--out", str(tmp_path / "out"), "--scheduler", client.scheduler.address]

    def assert_refused():
        with dask_process("worker", [client.scheduler.address, "--nthreads", "1", "--no-nanny"], checkout):
            client.wait_for_workers(1, timeout=60)
            assert main(command) == 2
            client.retire_workers(list(client.nthreads()))
        assert "A worker runs other code" in capsys.readouterr().err
        assert not (tmp_path / "out").exists()

    assert_refused()

    (checkout / "validation.py").unlink()
    for package in ("refimpl", "numerics", "validation"):
        shutil.copytree(ROOT / package, checkout / package, ignore=shutil.ignore_patterns("results"))
    with (checkout / "validation" / "experiments" / "mixture.py").open("a", encoding="utf-8") as source:
        source.write("ON_A_MODE = 1.0\n")
    assert_refused()
