import io
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from helpers import G3

from refimpl.cli import COMMANDS, main

COMMAND = [sys.executable, "-c", "import sys, refimpl.cli; sys.exit(refimpl.cli.main())"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_game(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("A.npy", [[2.0, 0], [1, 4]])
    np.save("a.npy", [2, 9])
    np.save("b.npy", [-4, 8])
    np.save("G.npy", G3)


def test_solve_prints_the_residual_and_writes_x(backend, capsys):
    assert main(["solve", "A.npy", "--a", "a.npy", "--b", "b.npy", "--backend", backend, "--out", "x"]) == 0
    printed = capsys.readouterr().out
    assert "relative residual" in printed
    assert "estimated error" in printed
    np.testing.assert_allclose(np.load("x"), [3, -2, -1, -2], rtol=1e-14)


def test_solve_a_skew_game_from_a_start_as_json(capsys):
    np.save("c.npy", -G3 @ [1, 1, -1])
    np.save("start.npy", [3, -2, 1])
    assert main(["solve", "G.npy", "--skew", "--c", "c.npy", "--x0", "start.npy", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(result["x"], [4, -1, 0], atol=1e-13)
    assert result["residual"] < 1e-14
    assert 0 <= result["error_estimate"] < 1e-10
    assert result["shape"] == [3, 3]


def test_what_was_read_and_what_was_left_out_are_said(capsys):
    Path("A.csv").write_text(",x,\nup,1,\ndown,2,\n")
    Path("b.csv").write_text("5\n")
    assert main(["solve", "A.csv", "--b", "b.csv"]) == 0
    matrix, vector = capsys.readouterr().err.splitlines()
    for note in ("A.csv: read as 2 x 1", "line 1 taken as a heading", "row labels", "1 empty column"):
        assert note in matrix
    assert vector.endswith("b.csv: read as 1 x 1.")


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ("--a three.npy", [3, 3]),
        ("--a four.npy", [4, 3]),
        ("--x0 six.npy", [3, 3]),
        ("--b three.npy --header", [3, 3]),
        ("--b three.npy --no-header", [4, 3]),
        ("--skew --c three.npy", [3, 3]),
        ("--a series.csv --header", [3, 3]),
        ("--b three.npy", None),
        ("--a series.csv", None),
    ],
)
def test_the_other_inputs_settle_an_ambiguous_table(capsys, arguments, shape):
    """As pandas writes rock-paper-scissors and a vector with index=False."""
    Path("rps.csv").write_text("0,1,2\n0,-1,1\n1,0,-1\n-1,1,0\n")
    Path("series.csv").write_text("0\n1\n-2\n1\n")
    for name, length in {"three": 3, "four": 4, "six": 6}.items():
        np.save(name, np.zeros(length))
    status = main(["solve", "rps.csv", *arguments.split(), "--json"])
    result = json.loads(capsys.readouterr().out)
    assert result.get("shape") == shape
    assert status == (0 if shape else 2)
    assert shape or "--no-header for 4 x 3, or --header for 3 x 3" in result["message"]


def test_a_skew_matrix_whose_first_row_counts_is_square(capsys):
    np.savetxt("G.csv", G3, "%d", ",")
    np.save("start.npy", [3, -2, 1])
    assert main(["solve", "G.csv", "--skew", "--x0", "start.npy"]) == 0
    assert "G.csv: read as 3 x 3." in capsys.readouterr().err


def test_pipes_carry_the_inputs_and_the_answer():
    piped = [*COMMAND, "solve", "/dev/stdin", "--a", "a.npy", "--out", "/dev/stdout"]
    done = subprocess.run(piped, input=b"2,0\n1,4\n", capture_output=True, check=True)
    stream = io.BytesIO(done.stdout)
    np.testing.assert_allclose(np.load(stream), [0, 0, -1, -2], atol=1e-14)
    assert stream.read() == b""
    assert b"relative residual" in done.stderr

    Path("log").write_bytes(b"old")
    with open("log", "ab") as log:
        subprocess.run(piped, input=Path("A.npy").read_bytes(), stdout=log, check=True)
    assert Path("log").read_bytes() == b"old" + done.stdout


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_survives_a_console_without_greek(monkeypatch, encoding):
    console = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", console)
    assert main(["solve", "A.npy", "--a", "a.npy", "--out", "η.npy"]) == 0
    assert rb"wrote \u03b7.npy" in console.buffer.getvalue()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"cayley-midpoint {command}" in capsys.readouterr().out


def test_no_equilibrium_leaves_the_old_output(capsys):
    np.save("c.npy", [3, -2, 1])
    Path("x.npy").write_text("old")
    assert main(["solve", "G.npy", "--skew", "--c", "c.npy", "--out", "x.npy", "--json"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["status"] == "no_equilibrium"
    assert json.loads(printed.out)["shape"] == [3, 3]
    assert "no equilibrium" in printed.err
    assert Path("x.npy").read_text() == "old"


def test_an_interrupted_write_leaves_the_old_output(monkeypatch):
    def interrupted(file, _):
        file.write(b"half")
        raise KeyboardInterrupt

    Path("x.npy").write_text("old")
    before = set(os.listdir())
    monkeypatch.setattr(np, "save", interrupted)
    assert main(["solve", "A.npy", "--a", "a.npy", "--out", "x.npy"]) == 130
    assert (Path("x.npy").read_text(), set(os.listdir())) == ("old", before)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("solve missing.npy", "missing.npy: No such file"),
        ("solve .", ".: Is a directory"),
        ("solve A.npy --skew", "A.npy: G is not skew"),
        ("solve G.npy --a a.npy", "a.npy: has shape (2,), but --a needs"),
        ("solve a.npy", "a.npy: holds an array of shape (2,)"),
        ("solve A.npy", "read as 2 x 2, but with no constant term and no start"),
        ("solve G.npy --skew", "Give --c or --x0"),
        ("solve A.npy --encoding klingon", "--encoding klingon is unknown"),
        ("solve A.npy --c a.npy", "--skew"),
        ("solve A.npy --out A.npy", "overwrite an input"),
        ("solve A.npy --out nowhere/x.npy", "nowhere/x.npy"),
        ("solve A.npy --backend torch", "Unknown backend"),
        ("solve \x1b[2J.npy", r"\x1b[2J.npy"),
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
