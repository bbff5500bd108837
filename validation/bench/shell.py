"""The command, from its start to its end, against a script that does the same. Each run is a new process."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from refimpl._core.arrays import Array
from validation.bench.plan import Plan
from validation.bench.timing import Race

TITLE = "The command"

_COMMAND = "import sys; from refimpl.cli import main; sys.exit(main())"

_SCRIPT = """
import sys
import numpy as np
A = np.loadtxt(sys.argv[1], delimiter=",")
v = np.linalg.solve(A, -np.loadtxt(sys.argv[2]))
np.save(sys.argv[3], np.concatenate([0 * v, v]))
"""


def _run(code: str, *arguments: str | Path) -> Array:
    """The array that a program writes to the file that is its last argument."""
    subprocess.run([sys.executable, "-c", code, *arguments], check=True, capture_output=True)
    return np.load(arguments[-1])


def races(plan: Plan) -> Iterator[Race]:
    """Loading numba takes longer than it could save here, so the command races only with its default backend."""
    if plan.backend != "numpy":
        return
    rng = np.random.default_rng(0)
    for p in plan.cases(5, 1200):
        with TemporaryDirectory() as folder:
            A, a, out = (Path(folder, name) for name in ("payoffs.csv", "a.csv", "x.npy"))
            np.savetxt(A, rng.standard_normal((p, p)), "%.8g", ",")
            np.savetxt(a, rng.standard_normal(p))
            yield Race(
                group=TITLE,
                case=f"solve, a CSV file of {p:,} × {p:,}",
                ours=partial(_run, _COMMAND, "solve", A, "--a", a, "--out", out),
                peers={"numpy": partial(_run, _SCRIPT, A, a, out)},
                tolerance=1e-6,
            )
