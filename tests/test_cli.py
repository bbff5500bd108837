import json
import os
import pty
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from candidates import textbook
from helpers import G3

from refimpl.cli import main
from refimpl.testing.corpus import KINDS
from refimpl.testing.vectors import Vectors

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-c", "import sys, refimpl.cli; sys.exit(refimpl.cli.main())"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_game(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    np.save("A.npy", [[2.0, 0], [1, 4]])
    np.save("a.npy", [2, 9])
    np.save("b.npy", [-4, 8])
    np.save("G.npy", G3)


def test_solve_prints_the_residual_and_writes_x(backend, capsys):
    assert main(["solve", "A.npy", "--a", "a.npy", "--b", "b.npy", "--backend", backend, "--out", "x"]) == 0
    assert "relative residual" in capsys.readouterr().out
    np.testing.assert_allclose(np.load("x"), [3, -2, -1, -2], rtol=1e-14)


def test_solve_a_skew_game_from_a_start_as_json(capsys):
    np.save("c.npy", -G3 @ [1, 1, -1])
    np.save("start.npy", [3, -2, 1])
    assert main(["solve", "G.npy", "--skew", "--c", "c.npy", "--x0", "start.npy", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(result["x"], [4, -1, 0], atol=1e-13)
    assert result["residual"] < 1e-14


def test_no_equilibrium_leaves_the_old_output(capsys):
    np.save("c.npy", [3, -2, 1])
    Path("x.npy").write_text("old")
    assert main(["solve", "G.npy", "--skew", "--c", "c.npy", "--out", "x.npy", "--json"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["status"] == "no_equilibrium"
    assert "no equilibrium" in printed.err
    assert Path("x.npy").read_text() == "old"


def test_an_interrupted_write_leaves_the_old_output(monkeypatch):
    def interrupted(file, _):
        file.write(b"half")
        raise KeyboardInterrupt

    Path("x.npy").write_text("old")
    before = set(os.listdir())
    monkeypatch.setattr(np, "save", interrupted)
    assert main(["solve", "A.npy", "--out", "x.npy"]) == 130
    assert (Path("x.npy").read_text(), set(os.listdir())) == ("old", before)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("solve missing.npy", "missing.npy: No such file"),
        ("solve .", ".: Is a directory"),
        ("solve A.npy --skew", "A.npy: G is not skew"),
        ("solve G.npy --a a.npy", "a.npy: has shape (2,), but --a needs"),
        ("solve a.npy", "a.npy: holds an array of shape (2,)"),
        ("solve A.npy --c a.npy", "--skew"),
        ("solve A.npy --out A.npy", "overwrite an input"),
        ("solve A.npy --out nowhere/x.npy", "nowhere/x.npy"),
        ("solve A.npy --backend torch", "Unknown backend"),
        ("solve \x1b[2J.npy", r"\x1b[2J.npy"),
        ("vectors --kind steps", "Unknown kind"),
        ("check nowhere:step", "nowhere:step: cannot be loaded"),
        ("check A.npy", "A.npy: not valid JSON"),
    ],
)
def test_bad_input_gives_one_line(capsys, arguments, cause):
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_long_solve_shows_progress_on_a_terminal():
    n, rng = 40_000, np.random.default_rng(0)
    sp.save_npz("big.npz", sp.csr_array((rng.standard_normal(4 * n), rng.integers(0, n, (2, 4 * n))), (n, n)))
    np.save("ones.npy", np.ones(n))
    reader, terminal = pty.openpty()
    with subprocess.Popen([*COMMAND, "solve", "big.npz", "--a", "ones.npy"], stderr=terminal) as process:
        os.close(terminal)
        seen = b""
        while b"products" not in seen:
            seen += os.read(reader, 200)
        process.kill()
    os.close(reader)
    assert b"residual" in seen or b"solving" in seen


def test_a_huge_header_is_refused_under_a_memory_cap():
    Path("huge.mtx").write_text("%%MatrixMarket matrix coordinate real general\n3000000000 3000000000 1\n1 1 1\n")
    capped = ["sh", "-c", 'ulimit -v 2000000; exec "$@"', "sh", *COMMAND]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([*capped, "solve", "huge.mtx"], capture_output=True, text=True, env=env)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "past the limit" in done.stderr


def test_real_matrices_through_the_command(backend, data, capsys):
    file, rhs = (str(data / "matrices" / f"illc1850{part}.mtx.gz") for part in ("", "_rhs1"))
    assert main(["solve", file, "--a", rhs, "--backend", backend]) == 1
    assert "no equilibrium" in capsys.readouterr().err
    np.save("planted.npy", -scipy.io.mmread(file, spmatrix=False) @ np.ones(712))
    assert main(["solve", file, "--a", "planted.npy", "--backend", backend, "--out", "x.npy"]) == 0
    np.testing.assert_allclose(np.load("x.npy"), np.repeat([0, 1], [1850, 712]), atol=1e-9)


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
