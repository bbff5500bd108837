"""The experiments' statistics, protocol and data. Where their runs take place is in test_workers.py."""

import gzip
import hashlib
import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

pytest.importorskip("matplotlib", reason="the validation extra is not installed")

from validation import storage
from validation.__main__ import main
from validation.experiments import EXPERIMENTS, classifier, gan, mnist, tasks_of, workers
from validation.experiments.frechet import Gaussian, frechet
from validation.experiments.job import Conditions, Job
from validation.experiments.runs import run
from validation.experiments.statistics import compare, paired_p_value
from validation.experiments.sweep import Sweep
from validation.experiments.task import Ladder, Method


@pytest.fixture
def in_this_process(monkeypatch):
    """Runs take place on a thread, which saves each test the start of new processes."""
    with ThreadPoolExecutor(1) as pool:
        here = workers.Workers(pool.submit, place="this process")
        monkeypatch.setattr(workers, "start", lambda conditions, scheduler: nullcontext(here))
        yield


@pytest.fixture
def narrow_networks(monkeypatch):
    """The digits' networks with few hidden units. At their real widths they take most of these tests' time."""
    monkeypatch.setattr(gan, "GENERATOR", (32, 8, 8, mnist.PIXELS))
    monkeypatch.setattr(gan, "DISCRIMINATOR", (mnist.PIXELS, 8, 8, 1))
    monkeypatch.setattr(classifier, "WIDTHS", (mnist.PIXELS, 16, 16, mnist.CLASSES))


@pytest.fixture(scope="module")
def made_up_data(tmp_path_factory):
    """Noise in the formats of MNIST and of the laser series."""
    folder = tmp_path_factory.mktemp("data")
    rng = np.random.default_rng(0)
    for name in mnist.CHECKSUMS:
        count = 1800 if "train" in name else 200
        array = rng.integers(256, size=(count, 28, 28)) if "images" in name else rng.integers(10, size=count)
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        (folder / name).write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes(), 1))
    np.save(folder / "santafe_laser.npy", rng.random((4000, 1)))
    return folder


def test_frechet_distance_after_a_collapse():
    a, b = (Gaussian.fit(np.array([point, -point])) for point in (np.array([1.0, 0, 0]), np.array([0, 2.0, 0])))
    assert frechet(a, b) == pytest.approx(10)
    flat = Gaussian.fit(np.random.default_rng(0).random((5, 30)))
    assert 0 <= frechet(flat, flat) < 1e-12


@pytest.mark.parametrize(("differences", "p"), [([0] * 8, 1), ([0.3] * 8, 1 / 128), ([0.1, 0.2, -0.3, 0.5], 5 / 8)])
def test_the_permutation_test_handles_ties(differences, p):
    assert paired_p_value(differences) == p


def test_a_diverged_run_counts_as_a_loss():
    assert compare([1] * 8, [3] * 8) == (3, 3, 3, 1 / 128, 8)
    assert compare([1] * 8, [None] * 8)[::3] == (np.inf, 1 / 128)
    assert compare([None] * 5 + [1] * 3, [100] * 8)[::4] == (0, 3)


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.usefixtures("in_this_process", "narrow_networks")
def test_the_quick_form_of_each_experiment(name, made_up_data, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))  # As on Windows.
    assert main([name, "--quick", "--first-seed", "7", "--data", str(made_up_data), "--out", str(tmp_path)]) == 0
    result = storage.load(tmp_path / f"{name}.json")
    assert result["seeds"] == [7, 8]
    assert list(result["tasks"]) == list(tasks_of(name))
    assert all(score > 0 for method in ("midpoint", "gda", "extragradient") for score in result["scores"][method])


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_committed_results_follow_the_protocol(name):
    result = storage.recorded(name)
    assert not result["quick"]
    assert list(result["scores"]) == list(next(iter(tasks_of(name).values())).methods)
    for task in result["tasks"].values():
        assert all(len(scores) == 8 for scores in task["scores"].values())
        for tuning in task["tuning"].values():
            assert len(tuning["trials"]) >= 6
            assert not set(tuning["seeds"]) & set(task["seeds"])
    assert all(tuning["inside"] for tuning in next(iter(result["tasks"].values()))["tuning"].values())


@pytest.mark.usefixtures("in_this_process")
def test_one_line_can_be_rerun_with_its_recorded_setting(tmp_path):
    chosen = ["--tasks", "noisy_epochs", "--methods", "adam", "--skip-tuning", "--first-seed", "100"]
    assert main(["rnn", *chosen, "--out", str(tmp_path)]) == 0
    recorded = storage.recorded("rnn")["tasks"]["noisy_epochs"]["scores"]
    for method, scores in storage.load(tmp_path / "rnn.json")["scores"].items():
        assert scores == pytest.approx(recorded[method], rel=1e-2)


def test_tuning_widens_a_ladder_until_the_best_is_inside():
    def runs(jobs, title):
        return [[{"score": abs(np.log2(job.settings[0]["eta"] / 16))}] for job in jobs]

    task = replace(tasks_of("rnn")["clean"], methods={"adam": Method("adam", {"eta": Ladder(1, 2, 3)})})
    tuned = Sweep(Conditions("rnn", "numpy"), "clean", task, 0, runs).tune()["adam"]
    assert (tuned["best"], tuned["inside"], len(tuned["trials"])) == ({"eta": 16}, True, 6)


def test_the_final_runs_go_seed_by_seed():
    seeds = []

    def runs(jobs, title):
        seeds.extend(job.seeds[0] for job in jobs)
        return [[{"score": 1.0, "machine": "here"}] for job in jobs]

    task = replace(tasks_of("rnn")["clean"], methods={"midpoint": Method("midpoint"), "adam": Method("adam")})
    Sweep(Conditions("rnn", "numpy"), "clean", task, 0, runs).result()
    assert seeds == sorted([*range(8), *range(8)])


def test_a_stack_pairs_its_seeds_and_survives_a_diverged_one(backend):
    settings = ({"eta": 1e200}, {"eta": 0.1}, {"eta": 0.1})
    job = Job(Conditions("rnn", backend, quick=True), "clean", "gda", (3, 3, 4), settings, tuning=False)
    alone = run(replace(job, seeds=(3,), settings=job.settings[1:2]))[0]
    diverged, same, other = run(job)
    assert diverged["score"] is None
    assert same["score"] == pytest.approx(alone["score"], rel=1e-4)
    assert other["score"] != same["score"]


def test_mnist_is_downloaded_with_checksums(made_up_data, tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=made_up_data))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path)
    monkeypatch.setattr(mnist, "MIRROR", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    try:
        with pytest.raises(ValueError, match="MD5"):
            mnist.locate(None)
        sums = {name: f"md5:{hashlib.md5((made_up_data / name).read_bytes()).hexdigest()}" for name in mnist.CHECKSUMS}
        monkeypatch.setattr(mnist, "CHECKSUMS", sums)
        assert mnist.read_idx(mnist.locate(None)[0]).shape == (1800, 28, 28)
    finally:
        server.shutdown()


def test_missing_or_damaged_data_is_named(made_up_data, tmp_path, capsys):
    assert main(["gan", "--quick", "--data", str(tmp_path), "--out", str(tmp_path)]) == 2
    assert "train-images-idx3-ubyte.gz is missing" in capsys.readouterr().err
    (tmp_path / "cut").write_bytes(gzip.decompress(mnist.locate(made_up_data)[0].read_bytes())[:-1])
    with pytest.raises(ValueError, match="cut is not a whole IDX file"):
        mnist.read_idx(tmp_path / "cut")


def test_the_real_mnist_matches_its_checksums(data):
    for path, checksum in zip(mnist.locate(data), mnist.CHECKSUMS.values(), strict=True):
        assert f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}" == checksum
    assert [len(part.labels) for part in mnist.load(data)] == [50_000, 10_000, 10_000]
