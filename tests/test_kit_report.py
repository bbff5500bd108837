"""What a failure looks like in a test suite."""

import json
import os
import pickle
import subprocess
import sys
import traceback

import candidates
import numpy as np
import pytest
from candidates import cayley, series, textbook
from helpers import J

import refimpl
from refimpl import testing


def test_the_report():
    assert 100 <= testing.check_step(textbook).norm_preserved_up_to <= 1e6
    with pytest.raises(AssertionError, match="Reversed sign") as raised:
        testing.assert_cayley(lambda G, eta: cayley(G.T, eta), sizes=(1, 4))
    report = raised.value.report
    namespace = {"candidate": refimpl.cayley}
    exec(report.smallest_failure, namespace)
    assert namespace["G"].tolist() == J.tolist()
    np.testing.assert_allclose(namespace["result"], namespace["expected"], atol=1e-15)
    assert json.loads(testing.check_step(candidates.raises).to_json())["rows"][0]["error"] is None
    assert len(str(report).splitlines()) < 35
    assert pickle.loads(pickle.dumps(raised.value)).report == report


def deep_inside(depth):
    if depth == 0:
        raise RuntimeError("η is ‖wrong‖ " * 1000)
    return (deep_inside if depth % 2 else lambda depth: deep_inside(depth))(depth - 1)


def test_a_failure_shows_the_candidates_own_traceback():
    def my_port(G, eta):
        return deep_inside(100)

    with pytest.raises(testing.ConformanceError) as raised:
        testing.assert_cayley(my_port, sizes=(1, 4))
    cause = raised.value.__cause__
    assert isinstance(cause, RuntimeError)
    assert "my_port" in [frame.name for frame in traceback.extract_tb(cause.__traceback__)]
    text = str(raised.value)
    assert "in my_port" in text
    assert "raise RuntimeError" in text
    assert text.isascii()
    assert len(text) < 5000


@pytest.mark.parametrize("options", [{"sizes": (40, np.inf)}, {"sizes": 3, "batched": True}])
def test_a_large_failing_case_is_given_by_its_seed(options):
    report = testing.check_cayley_map(lambda Q: series(Q, -1), seed=7, eta_range=(1, 3), **options)
    assert len(str(report)) < 5000
    assert len(report.to_json()) < 5000
    assert "seed=7" in report.smallest_failure
    for fn, is_right in ((series, False), (cayley, True)):
        namespace = {"candidate": lambda Q, fn=fn: fn(Q, -1)}
        exec(report.smallest_failure, namespace)
        assert np.allclose(namespace["result"], namespace["expected"]) == is_right


def test_a_report_prints_on_any_console_and_needs_no_optional_library():
    program = (
        "import sys, refimpl, refimpl.testing as testing\n"
        "print(testing.check_cayley(lambda G, eta: refimpl.cayley(G, 2 * eta), sizes=2))\n"
        "assert not {'torch', 'jax', 'hypothesis', 'pytest'} & set(sys.modules)"
    )
    environment = {"PYTHONIOENCODING": "ascii", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | environment, capture_output=True, check=True
    )
    assert b"eta stands in for eta/2" in done.stdout
