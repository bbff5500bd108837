import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from candidates import textbook

from refimpl.cli import main
from refimpl.testing.corpus import KINDS
from refimpl.testing.vectors import Vectors

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("vectors --kind steps", "Unknown kind"),
        ("check nowhere:step", "nowhere:step: cannot be loaded"),
        ("check A.npy", "A.npy: not valid JSON"),
    ],
)
def test_bad_input_gives_one_line(capsys, arguments, cause):
    np.save("A.npy", [[2.0, 0], [1, 4]])
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_check_takes_a_function(capsys):
    Path("port.py").write_text("from candidates import *\nprint('loading')\nwrong = WRONG['no c'][0]")
    assert main(["check", "port:textbook", "--dtype", "float32"]) == 0
    assert capsys.readouterr().out.startswith("PASS")
    assert main(["check", "port.py:wrong", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["mistakes"] == ["c_dropped"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_vectors_round_trip_every_bit_and_their_answers_pass(kind, dtype):
    assert main(["vectors", "--kind", kind, "--dtype", dtype, "--out", "vectors.json"]) == 0
    stored = Vectors.read(Path("vectors.json"))
    for read, made in zip(stored.cases, Vectors.generate(kind, dtype, 0).cases, strict=True):
        for part in ("inputs", "expected"):
            assert all(
                np.array(value).tobytes() == np.array(getattr(made, part)[name]).tobytes()
                for name, value in getattr(read, part).items()
            )
    cases = json.loads(Path("vectors.json").read_text())["cases"]
    Path("outputs.json").write_text(json.dumps({case["id"]: case["expected"] for case in cases}))
    assert main(["check", "outputs.json", "--vectors", "vectors.json"]) == 0


def test_missing_foreign_and_repeated_cases_do_not_pass(capsys):
    outputs = {case.id: textbook(**case.inputs).tolist() for case in Vectors.generate("step", float, 0).cases}
    first, *_, last = outputs
    for text, status, cause in [
        (json.dumps(outputs), 0, "PASS"),
        (json.dumps({id: x for id, x in outputs.items() if id != last}), 1, "missing"),
        ("{}", 1, "missing"),
        (json.dumps(outputs | {first: [1, None]}), 1, "NaN"),
        (json.dumps(outputs | {first: [1]}), 1, "wrong shape"),
        (json.dumps(outputs | {"001-00000000": [1]}), 2, "other vectors"),
        (json.dumps(outputs)[:-1] + f', "{first}": [1, 0]}}', 2, "twice"),
    ]:
        Path("outputs.json").write_text(text)
        assert main(["check", "outputs.json"]) == status
        assert cause in "".join(capsys.readouterr())


def test_vectors_of_format_1_still_open():
    case = {
        "id": "000-a", "inputs": {"G": [[0, 1], [-1, 0]], "c": [0, 0], "x": [1, 0], "eta": 1},
        "expected": {"x": [0.6, 0.8]}, "scales": {"x": 1}, "error_bound": 1e-16,
        "n": 2, "level": 1, "stiffness": 1, "traits": [], "step": 0,
    }  # fmt: skip
    Path("vectors.json").write_text(
        json.dumps({"format": 1, "kind": "step", "dtype": "float64", "seed": 0, "cases": [case]})
    )
    for answer, status in (([0.6, 0.8], 0), ([0.6, -0.8], 1)):
        Path("outputs.json").write_text(json.dumps({"000-a": answer}))
        assert main(["check", "outputs.json", "--vectors", "vectors.json"]) == status


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler is installed")
@pytest.mark.parametrize(("half", "status", "verdict"), [("eta / 2", 0, "PASS"), ("eta", 1, "η stands in for η/2")])
def test_the_c_port(capsys, half, status, verdict):
    Path("step.c").write_text((ROOT / "examples" / "step.c").read_text().replace("h = eta / 2", f"h = {half}"))
    main(["vectors", "--out", "vectors.json"])
    subprocess.run(
        "cc -O2 -Wall -Werror -o step step.c && ./step < vectors.json > outputs.json", shell=True, check=True
    )
    assert main(["check", "outputs.json", "--vectors", "vectors.json"]) == status
    assert verdict in capsys.readouterr().out
