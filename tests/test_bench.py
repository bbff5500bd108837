"""The benchmarks' machinery. No test here depends on how fast anything is."""

import io
import sys

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import refimpl
from validation import pages, storage
from validation.__main__ import main
from validation.bench import cliffs, command, timing
from validation.bench.structures import STRUCTURES


def test_a_race_is_not_timed_if_the_answers_differ():
    with pytest.raises(ArithmeticError, match="differs"):
        timing.run(timing.Race("", "", lambda: np.ones(3), {"peer": lambda: np.zeros(3)}, 1e-9), 1)


def test_a_group_replaces_its_own_rows_and_the_others_keep_their_origin(tmp_path, monkeypatch):
    path = tmp_path / "bench-numpy.json"
    earlier = storage.recorded("bench-cupy") | {"quick": True}
    storage.save(path, earlier)
    monkeypatch.setattr(timing, "HOST_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252"))  # As on Windows.
    assert main(["bench", "--quick", "--backend", "numpy", "--only", "dense", "--out", str(tmp_path)]) == 0

    tables = command.GROUPS["dense"].tables
    *kept, new = command.rows_with_origins(path)
    origin = {"hardware": earlier["hardware"], "versions": earlier["versions"]}
    assert (new["group"], new["case"]) == (tables[0], "n = 4, float64, η‖G‖ = 1")
    assert new["origin"] != origin
    assert kept == [row | {"origin": origin} for row in earlier["rows"] if row["group"] != tables[0]]


@pytest.mark.parametrize("name", STRUCTURES)
def test_each_structure_has_about_the_size_asked_for(name):
    A = STRUCTURES[name](10_000)
    assert sum(A.shape) == pytest.approx(10_000, rel=0.07)
    if name == "bordered":
        assert (A[[0]].toarray() == 1).all()
        A = A[1:]
    # An incidence matrix of a connected graph.
    assert (abs(A).sum(axis=1) == 2).all()
    assert not A.sum(axis=1).any()
    assert connected_components(A.T @ A)[0] == 1


def test_the_quick_form_of_the_cliffs_fills_its_table(tmp_path, monkeypatch):
    assert main(["bench", "--quick", "--backend", "numpy", "--only", "cliffs", "--out", str(tmp_path)]) == 0
    rows = storage.load(tmp_path / "bench-cliffs.json")["rows"]
    assert len(rows) == len(STRUCTURES) * (len(cliffs.ETA_NORMS) + 1)
    assert all(row["outcome"] == "answered" and row["defect"] < 1e-9 for row in rows)
    monkeypatch.setattr(storage, "RESULTS", tmp_path)
    table = pages.filled("<!-- generated: cliffs --><!-- end -->")
    assert all(f"| {name} | 400 |" in table for name in STRUCTURES)


@pytest.mark.parametrize(
    ("error", "shown"), [(refimpl.ConvergenceError("No.", None), "refused"), (MemoryError(), "out of memory")]
)
def test_a_refusal_is_shown_as_one(error, shown, monkeypatch):
    def refuse(*arguments, **options):
        raise error

    monkeypatch.setattr(refimpl, "step", refuse)
    assert cliffs.summary(cliffs.measure(cliffs.Case("tree", 100, 1.0), "numpy")).endswith(shown)


def test_a_case_that_takes_too_long_is_stopped():
    (row,) = cliffs.measure_all([cliffs.Case("3-D grid", 100_000, 1e12)], "numpy", time_limit=0)
    assert row["outcome"] == "out of time"


@pytest.mark.parametrize("backend_name", ["numba", "numpy", "cupy"])
def test_the_chart_has_every_recorded_race(backend_name):
    pytest.importorskip("matplotlib", reason="the validation extra is not installed")
    from validation.pages.ratios import ratios_by_title

    charted = ratios_by_title(backend_name)
    nash = charted.pop("nash", [])
    recorded = storage.recorded(f"bench-{backend_name}")["rows"]
    assert sorted(ratio for ratios in charted.values() for ratio in ratios) == sorted(row["ratio"] for row in recorded)
    assert bool(nash) == (backend_name == storage.recorded("bench-nash")["backend"])
