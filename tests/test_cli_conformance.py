import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from candidates import bilinear_rule, cayley, stiefel, textbook

from refimpl.cli import main
from refimpl.testing.kinds import KINDS
from refimpl.testing.scope import Scope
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
        ("check A.npy --batched", "for a Python function"),
        ("check refimpl:cayley --kind cayley --eta 2", "Only a cayley_map"),
        ("check refimpl:cayley --kind cayley --sizes 1 2 3", "sizes must be a pair"),
        ("vectors --dtype bfloat16 --eta-range 0 0.01", "no_step"),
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


def test_check_finds_the_convention_of_a_map(capsys):
    Path("port.py").write_text("from candidates import cayley\nrotation = lambda Q: cayley(Q, -4)")
    assert main(["check", "port.py:rotation", "--kind", "cayley_map", "--batched", "--sizes", "4", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["eta"] == -4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_vectors_round_trip_every_bit_and_their_answers_pass(kind, dtype):
    assert main(f"vectors --kind {kind} --dtype {dtype} --sizes 2 6 --eta-range 0.4 3 --out vectors.json".split()) == 0
    stored = Vectors.read(Path("vectors.json"))
    scope = Scope.declare(dtype=dtype, sizes=(2, 6), eta_range=(0.4, 3))
    for read, made in zip(stored.cases, Vectors.generate(KINDS[kind], scope).cases, strict=True):
        assert re.fullmatch("[a-z][a-z0-9_]*", read.id)
        for part in ("inputs", "expected"):
            assert all(
                np.array(value).tobytes() == np.array(getattr(made, part)[name]).tobytes()
                for name, value in getattr(read, part).items()
            )
    cases = json.loads(Path("vectors.json").read_text())["cases"]
    Path("outputs.json").write_text(json.dumps({case["id"]: case["expected"] for case in cases}))
    assert main(["check", "outputs.json", "--vectors", "vectors.json"]) == 0


def test_missing_foreign_and_repeated_cases_do_not_pass(capsys):
    outputs = {
        case.id: textbook(**case.inputs).tolist() for case in Vectors.generate(KINDS["step"], Scope.declare()).cases
    }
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


def checked(capsys, write, kind="cayley", dtype="float64"):
    """The mistakes in a file that holds ``write(**inputs)`` for each case."""
    cases = Vectors.generate(KINDS[kind], Scope.declare(dtype=dtype, sizes=(2, 6), eta_range=(0, 10))).cases
    Path("outputs.json").write_text(json.dumps({case.id: write(**case.inputs) for case in cases}))
    main(f"check outputs.json --kind {kind} --dtype {dtype} --sizes 2 6 --eta-range 0 10 --json".split())
    return json.loads(capsys.readouterr().out)["mistakes"]


def test_column_order_is_recognised_in_flat_outputs(capsys):
    assert checked(capsys, lambda G, eta: cayley(G, eta).ravel().tolist()) == []
    assert checked(capsys, lambda G, eta: cayley(G, eta).ravel("F").tolist()) == ["column_order"]
    assert checked(capsys, lambda G, eta: {"R": cayley(G, eta).ravel("F").tolist()}) == ["column_order"]
    assert checked(capsys, lambda G, eta: cayley(G, eta).T.tolist()) == ["reversed_sign"]
    assert checked(capsys, lambda U, V: stiefel(U, V).ravel("F").tolist(), "stiefel_cayley") == ["column_order"]

    def by_columns(A, B, dt):
        return [matrix.ravel("F").tolist() for matrix in bilinear_rule(A, B, dt)]

    assert checked(capsys, by_columns, "discretization") == ["column_order"]


def test_complex_outputs(capsys):
    def by_name(G, eta):
        return {"imag": cayley(G, eta).imag.tolist(), "real": cayley(G, eta).real.tolist()}

    assert checked(capsys, by_name, "unitary_cayley") == []
    assert checked(capsys, lambda G, eta: cayley(G, eta).view(float).ravel().tolist(), "unitary_cayley") == [
        "complex_order"
    ]


@pytest.mark.parametrize(("style", "dtype"), [(".4f", "float32"), (".4g", "float32"), (".6g", "float64")])
def test_a_rounded_file_is_recognised(capsys, style, dtype):
    def written(values, order="C"):
        return [float(format(value, style)) for value in values.ravel(order)]

    assert checked(capsys, lambda G, eta: written(cayley(G, eta)), dtype=dtype) == ["rounded_file"]
    assert checked(capsys, lambda **case: written(textbook(**case)), "step", dtype) == ["rounded_file"]
    assert checked(capsys, lambda G, eta: written(cayley(G, eta), "F"), dtype=dtype) == ["column_order", "rounded_file"]
    assert checked(capsys, lambda G, eta: written(cayley(G, 2 * eta)), dtype=dtype)[0] == "doubled_step"


def test_a_file_that_keeps_more_digits_of_small_numbers_is_rounded_too(capsys):
    def as_jsonlite(G, eta):
        return [
            [float(format(value, ".5g" if abs(value) < 1e-5 else ".4f")) for value in row] for row in cayley(G, eta)
        ]

    assert checked(capsys, as_jsonlite) == ["rounded_file"]


def test_lower_precision_is_not_blamed_on_the_file(capsys):
    assert checked(capsys, lambda G, eta: cayley(G, eta).astype("f").tolist()) == ["lower_precision"]


def test_outputs_for_all_cases_can_be_checked_within_a_range():
    cases = Vectors.generate(KINDS["step"], Scope.declare()).cases
    outputs = {case.id: textbook(**case.inputs).tolist() if case.stiffness <= 1 else None for case in cases}
    Path("outputs.json").write_text(json.dumps(outputs))
    assert main(["check", "outputs.json"]) == 1
    assert main(["check", "outputs.json", "--eta-range", "0", "1"]) == 0
    assert main(["check", "outputs.json", "--eta-range", "0", "1e-6"]) == 2


def test_the_released_files_open_as_they_are_stored(capsys):
    folder = ROOT / "tests" / "released" / "0.1.0"
    arguments = ["check", str(folder / "outputs.json.gz"), "--vectors", str(folder / "vectors.json.gz")]
    assert main(arguments) == 0
    assert main([*arguments, "--eta-range", "0", "1e-3"]) == 2
    assert main([*arguments[:2], "--kind", "cayley", "--dtype", "float32"]) == 2
    assert "--vectors" in capsys.readouterr().err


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
@pytest.mark.parametrize(("half", "status", "verdict"), [("eta / 2", 0, "PASS"), ("eta", 1, "eta stands in for eta/2")])
def test_the_c_port(capsys, half, status, verdict):
    Path("step.c").write_text((ROOT / "examples" / "step.c").read_text().replace("h = eta / 2", f"h = {half}"))
    main(["vectors", "--out", "vectors.json"])
    subprocess.run(
        "cc -O2 -Wall -Werror -o step step.c && ./step < vectors.json > outputs.json", shell=True, check=True
    )
    assert main(["check", "outputs.json", "--vectors", "vectors.json"]) == status
    assert verdict in capsys.readouterr().out
