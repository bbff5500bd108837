"""Programs that follow a release's docs still run, and the files that it stored still open."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from doc_examples import run_examples
from helpers import J

from refimpl import Midpoint, baselines
from refimpl.cli import main

RELEASE = Path(__file__).parent / "released" / "0.1.0"


@pytest.mark.parametrize("page", sorted((RELEASE / "pages").glob("*.md")), ids=lambda page: page.name)
def test_its_examples_run(page, tmp_path, monkeypatch):
    run_examples(page, RELEASE / "examples", tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("file", "new_optimizer", "average"),
    [
        ("midpoint-state.npz", lambda: Midpoint(0.1, metric="adam"), [0.70979447814391, 0.7136388708890794]),
        ("adam-state.npz", lambda: baselines.Adam(0.1), [0.6994115947689841, 0.797194037672041]),
    ],
)
def test_its_saved_optimizers_resume(file, new_optimizer, average):
    optimizer = new_optimizer()
    with np.load(RELEASE / file) as state:
        optimizer.restore(state)
    np.testing.assert_allclose(optimizer.average, average, rtol=1e-15)

    # Adam's moments came along, so the next step is not the first step of a new optimiser.
    x = np.array(average)
    resumed = optimizer.step(x, lambda x: J @ x)
    fresh = new_optimizer().step(x, lambda x: J @ x)
    assert 1e-4 < np.linalg.norm(resumed - fresh) < 0.2


def test_its_vectors_still_tell_right_outputs_from_wrong(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("vectors.json", "outputs.json"):
        Path(name).write_bytes(gzip.decompress((RELEASE / f"{name}.gz").read_bytes()))
    assert main(["check", "outputs.json", "--vectors", "vectors.json"]) == 0
    assert capsys.readouterr().out.startswith("PASS")

    cases = json.loads(Path("vectors.json").read_text("utf-8"))["cases"]
    transposes = {case["id"]: np.transpose(case["expected"]["R"]).tolist() for case in cases}
    Path("outputs.json").write_text(json.dumps(transposes))
    assert main(["check", "outputs.json", "--vectors", "vectors.json"]) == 1


@pytest.mark.parametrize(
    ("part", "row"),
    [
        ("experiment heads", "| adam | 0.0579 | 9.85e+07 (4.19e+07 to 2.34e+08) | 0.008 | 16,858 |"),
        ("experiment rnn", "| adam | 3.3e-06 | 2.2e+05 (7.84e+04 to 3.5e+06) | 0.008 | 2,668 |"),
        ("experiment mixture", "| adam | 0.343 | 1.19 (0.954 to 1.35) | 0.484 | 16,733 |"),
        ("experiment gan", "| adam | 15.2 | 1.82 (1.69 to 2.09) | 0.008 | 11,732 |"),
        ("bench numba cayley", "| numpy | 0.24 |"),
        ("bench cupy cayley", "| 48.1 | 10 |"),
        ("table claims claims", "| M1 | R is orthogonal | numpy | ≤ 1e-15; earlier 3.51e-16 | error 4.44e-16 |"),
        ("table claims contest", "| dense, condition 2 | 0.01 | 1 / 74 / 163 | 18 / 74 / 163 |"),
        ("table ports rows", "| SciPy cont2discrete, bilinear | float64 | pass | 1e+12 | 10000 |"),
        ("fuzz fuzz", "| step | 63,846 | 8,818 | 0 |"),
    ],
    ids=lambda value: "row" if value.startswith("|") else value,
)
def test_its_validation_results_give_the_rows_that_its_docs_showed(part, row, monkeypatch):
    pytest.importorskip("matplotlib", reason="the validation extra is not installed")
    from validation import pages, storage

    monkeypatch.setattr(storage, "RESULTS", RELEASE / "results")
    assert row in pages.filled(f"<!-- generated: {part} --><!-- end -->")
