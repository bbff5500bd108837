"""Use an installed copy as a stranger would. Run it with ``python -I`` in an empty folder."""

import json
import re
import subprocess
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import refimpl

CHECKOUT = Path(__file__).resolve().parents[1]


def command(line, status=0):
    """Run ``cayley-midpoint``, and return all that it printed."""
    program = Path(sys.executable).with_name("cayley-midpoint")
    done = subprocess.run([program, *line.split()], capture_output=True, text=True)
    assert done.returncode == status, done
    return done.stdout + done.stderr


def check_the_contents():
    assert Path(refimpl.__file__).parents[1] != CHECKOUT
    assert not find_spec("validation")
    for package, name in [("refimpl", "py.typed"), ("numerics", "py.typed"), ("numerics", "cupy_backend/batched.cu")]:
        assert files(package).joinpath(name).is_file()
    assert refimpl.__version__ in command("--version")


def check_the_readme():
    first_example = re.search(r"```python\n(.*?)```", (CHECKOUT / "README.md").read_text("utf-8"), re.DOTALL)
    exec(first_example[1], {})


def check_each_backend():
    Path("A.csv").write_text("2,0\n1,4\n")
    Path("a.csv").write_text("2\n9\n")
    backends = ["numpy"]
    if find_spec("numba"):
        backends.append("numba")
    else:
        assert "Install the numba extra" in command("solve A.csv --a a.csv --backend numba", status=2)
    for backend in backends:
        assert "A.csv: read as 2 x 2" in command(f"solve A.csv --a a.csv --backend {backend} --out x.npy")
        np.testing.assert_allclose(np.load("x.npy"), [0, 0, -1, -2], atol=1e-14)
        np.testing.assert_allclose(refimpl.cayley([[0, 1], [-1, 0]], 1, backend=backend)[0], [0.6, -0.8])


def check_the_kit():
    command("vectors --kind cayley --out vectors.json")
    cases = json.loads(Path("vectors.json").read_text("utf-8"))["cases"]
    Path("outputs.json").write_text(json.dumps({case["id"]: case["expected"] for case in cases}))
    assert "PASS" in command("check outputs.json --vectors vectors.json")
    assert "PASS" in command("check refimpl:cayley --kind cayley")


check_the_contents()
check_the_readme()
check_each_backend()
check_the_kit()
print("The installed copy works.")
