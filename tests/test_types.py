"""A user's type checker accepts right calls, and rejects misspelt names and options."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("mypy", reason="mypy is not installed")

ROOT = Path(__file__).parents[1]

PREAMBLE = """\
import numpy as np
import refimpl
from refimpl.testing import check_step

G = [[0.0, 1.0], [-1.0, 0.0]]
game = refimpl.Game(G)
port = refimpl.textbook.step
"""

RIGHT = [
    "refimpl.step(game, [1, 0], 0.5, solver='minres').x.sum()",
    "refimpl.step(game, np.ones(2), 1, backend='numba')",
    "refimpl.Stepper(game, 0.5, solver='direct')([1, 0]).x.shape",
    "refimpl.solve(refimpl.Game.bilinear([[1, 2], [3, 4]], [1, 0], [0, 1]), [0, 0, 0, 0]).x.sum()",
    "refimpl.advance(game, [1, 0], 0.5, 10).average.sum()",
    "refimpl.cayley(G, [0.5, 1.0]).T",
    "refimpl.rotation_angle([1, 2], 0.5)",
    "refimpl.skew_schur(G).omega",
    "bound: float = refimpl.oracle.step(game, [1, 0], 0.5).error_bound",
    "refimpl.oracle.cayley(G, 0.5).R.shape",
    "refimpl.textbook.step(G, [0, 0], [1, 0], 0.5)",
    "passed: bool = check_step(port, dtype='float32', sizes=(2, 8), eta_range=(0, 1)).passed",
    "refimpl.testing.check_step(port, rtol=1e-6)",
    "from refimpl import ConvergenceError, Game, Midpoint, oracle",
]

WRONG = {
    "refimpl.no_such_function()": "attr-defined",
    "from refimpl import caylee": "attr-defined",
    "refimpl.oracle.no_such_function()": "attr-defined",
    "refimpl.testing.check_stepp(port)": "attr-defined",
    "refimpl.testing.assert_cayley_map(port, batchd=True)": "call-arg",
    "check_step(port, array='pytorch')": "arg-type",
    "refimpl.step(game, [1, 0], 0.5, solver='minress')": "arg-type",
    "refimpl.Stepper(game, 0.5, solver='minress')": "arg-type",
    "refimpl.step(G, [1, 0], 0.5)": "arg-type",
    "check_step(port, eta_rnage=(0, 1))": "call-arg",
    "refimpl.cayley(G, 0.5).no_such_attribute": "attr-defined",
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """The error codes that one run of mypy gives each line of a user's program."""
    folder = tmp_path_factory.mktemp("user")
    lines = [*PREAMBLE.splitlines(), *RIGHT, *WRONG]
    (folder / "program.py").write_text("\n".join(lines), "utf-8")
    # As for an installed package, mypy reads our sources and reports only on the user's.
    command = [sys.executable, "-m", "mypy", "--config-file=", "--follow-imports=silent", "program.py"]
    run = subprocess.run(command, cwd=folder, env=os.environ | {"MYPYPATH": str(ROOT)}, capture_output=True, text=True)
    assert run.returncode == 1, run.stdout + run.stderr
    codes = {line: set() for line in lines}
    for number, code in re.findall(r"^program\.py:(\d+): error: .*\[([a-z-]+)\]$", run.stdout, re.MULTILINE):
        codes[lines[int(number) - 1]].add(code)
    return codes


def test_right_calls_are_accepted(errors):
    assert {line: codes for line, codes in errors.items() if codes and line not in WRONG} == {}


@pytest.mark.parametrize(("line", "code"), WRONG.items())
def test_a_mistake_is_rejected(errors, line, code):
    assert code in errors[line]
