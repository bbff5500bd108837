"""``cayley-midpoint nash``."""

import json
import sys

import numpy as np
import pytest

from refimpl.cli import console, main

TABLE = ",left,right\nup,3,-1\ndown,-2,1\nstay,-3,-3\n"


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text(TABLE)
    return str(path)


def test_it_prints_the_value_the_gap_and_each_support(table, capsys):
    assert main(["nash", table]) == 0
    value, gap, *supports = capsys.readouterr().out.splitlines()
    assert value.startswith("value 0.142857142857")
    assert "rows maximise" in value
    assert float(gap.split()[1]) < 1e-13
    assert [" ".join(line.split()) for line in supports] == [
        "rows played: 2 of 3",
        "0.5714285714 down",
        "0.4285714286 up",
        "columns played: 2 of 2",
        "0.7142857143 right",
        "0.2857142857 left",
    ]


def test_minimize_as_json(table, capsys):
    assert main(["nash", table, "--minimize", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["value"], report["rows"], report["row"]) == (-3, "minimise", [0, 0, 1])
    assert report["row_support"] == [{"index": 2, "label": "stay", "probability": 1}]


def test_a_long_support_without_labels_is_cut_short(tmp_path, capsys):
    np.save(tmp_path / "A.npy", np.eye(120) - 1 / 120)
    assert main(["nash", str(tmp_path / "A.npy")]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("value 0 ")
    assert " row 1\n" in printed
    assert printed.count("and 20 more") == 2


def test_labels_stay_text(tmp_path, capsys):
    (tmp_path / "A.csv").write_text(TABLE.replace("up", "\x1b[2Jup"))
    assert main(["nash", str(tmp_path / "A.csv")]) == 0
    assert "\\x1b[2Jup" in capsys.readouterr().out


def test_out(table, tmp_path):
    assert main(["nash", table, "--out", str(tmp_path / "answer.npz")]) == 0
    assert main(["nash", table, "--out", str(tmp_path / "answer.npy")]) == 0
    with np.load(tmp_path / "answer.npz") as answer:
        assert abs(answer["value"] - 1 / 7) <= answer["gap"]
        assert np.load(tmp_path / "answer.npy").tolist() == [*answer["row"], *answer["column"]]
    assert main(["nash", table, "--out", table]) == 2


def test_a_gap_that_is_not_reached(table, capsys):
    assert main(["nash", table, "--rtol", "1e-20", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["status"] == "not_converged"


def test_progress_on_a_terminal(table, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_UPDATES", -1)
    assert main(["nash", table]) == 0
    assert "products, gap" in capsys.readouterr().err


def test_solve_points_here(table, capsys):
    assert main(["solve", table]) == 2
    assert "cayley-midpoint nash" in capsys.readouterr().err
