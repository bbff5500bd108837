"""The kit on a user's own inputs and outputs."""

import json

import numpy as np
import pytest
import scipy.linalg as sl
from candidates import cayley, eye, series, tf32

from refimpl import testing
from refimpl.cli import main
from refimpl.testing.precision import PRECISIONS

RNG = np.random.default_rng(0)
HALVES = RNG.standard_normal((2, 3, 12, 12)) / 10
G = HALVES - HALVES.mT
c = RNG.standard_normal((2, 3, 12))
x = RNG.standard_normal((2, 3, 12))


def stepped(G, c, x, eta):
    return 2 * np.linalg.solve(eye(G) + eta / 2 * G, (x - eta / 2 * c)[..., None])[..., 0] - x


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("eta", [0, 1e-7, 0.01, -1.0, 50])
def test_right_outputs_pass(dtype, eta):
    precision = PRECISIONS[dtype]
    rounded = precision.round(G)
    report = testing.assert_verify_cayley(rounded, eta, precision.store(cayley(rounded, eta)), dtype=dtype)
    assert report.error <= report.tolerance <= 0.25
    assert ("no_step" in report.indistinguishable) == (abs(eta) < report.tolerance)
    testing.assert_verify_step(rounded, c, x, eta, precision.store(stepped(rounded, c, x, eta)), dtype=dtype)


def test_inputs_broadcast_and_the_dtype_is_the_outputs():
    etas = np.array([0.1, 1, 10])
    R = cayley(etas[:, None, None] * G[0, 0], 1).astype(np.float32)
    assert testing.assert_verify_cayley(G[0, 0], etas, R).dtype == "float32"
    assert testing.verify_cayley(G[0, 0], etas, R.astype(float)).mistakes == ("lower_precision",)
    testing.assert_verify_step(G[0, 0], None, x, 1, x @ cayley(G[0, 0], 1).T)
    x_next = stepped(G[0], c[0], x, 1)
    x_next[1, 2] *= 1.001
    assert testing.verify_step(G[0], c[0], x, 1, x_next).worst == (1, 2)


@pytest.mark.parametrize("spoilt", [1e-9, np.nan])
def test_the_worst_matrix_is_found(spoilt):
    R = cayley(G, 1)
    R[1, 2, 3, 4] += spoilt
    report = testing.verify_cayley(G, 1, R)
    assert (report.passed, report.worst) == (False, (1, 2))
    assert report.error > report.tolerance
    assert "in 1 of 6 cases" in report.diagnosis
    assert json.loads(report.to_json())["worst"] == [1, 2]


@pytest.mark.parametrize(
    ("fn", "eta", "dtype", "found"),
    [
        (lambda G, eta: cayley(G, -eta), 1, "float64", "reversed_sign"),
        (lambda G, eta: cayley(G, 2 * eta), 300, "float64", "doubled_step"),
        (lambda G, eta: sl.expm(-eta * G), 0.5, "float32", "exponential"),
        (lambda G, eta: tf32(cayley(G, eta) + eye(G)) - eye(G), 1, "float32", "lower_precision"),
        # These are within the tolerance, but are plainly something else.
        (series, 0.15, "float32", "truncated_series"),
        (lambda G, eta: 0 * G + eye(G), 0.02, "bfloat16", "no_step"),
    ],
)
def test_wrong_maps_are_named(fn, eta, dtype, found):
    precision = PRECISIONS[dtype]
    rounded = precision.round(G)
    assert testing.verify_cayley(rounded, eta, precision.store(fn(rounded, eta)), dtype=dtype).mistakes == (found,)


@pytest.mark.parametrize(
    ("x_next", "found"),
    [
        (stepped(G.mT, c, x, 1), "reversed_sign"),
        (stepped(G, c, x, 2), "doubled_step"),
        (stepped(G, c, x, 1.1), "step_size"),
        (x - (G @ x[..., None])[..., 0] - c, "explicit_euler"),
        (stepped(G, 0 * c, x, 1), "c_dropped"),
    ],
)
def test_wrong_steps_are_named_although_every_c_is_nonzero(x_next, found):
    assert testing.verify_step(G, c, x, 1, x_next).mistakes == (found,)


def test_a_float32_generator_that_was_cast_is_skew_enough():
    Q = sl.qr(HALVES[0, 0])[0].astype(np.float32)
    cast = (Q @ G.astype(np.float32) @ Q.T).astype(float)
    R = cayley(cast, 1)
    testing.assert_verify_cayley(cast, 1, R, dtype="float32")
    with pytest.raises(ValueError, match=r"not skew-symmetric in float64.*pass that as dtype"):
        testing.verify_cayley(cast, 1, R)


def test_a_step_too_stiff_to_have_a_right_digit_does_not_excuse_anything():
    report = testing.verify_cayley(G, 1e9, np.zeros(G.shape, np.float32))
    assert not report.passed
    assert "too_stiff" in report.mistakes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((HALVES, 1, G), "not skew"),
        ((G * np.nan, 1, G), "G is not finite"),
        ((G, np.inf, G), "eta is not finite"),
        ((G, [1, 2], G), "eta has shape"),
        ((G, 1, G[0]), "G has shape"),
        ((G, 1, x), "R has shape"),
        ((G[:0], 1, G[:0]), "R has shape"),
        ((G * 1j, 1, G), "real numbers"),
    ],
)
def test_bad_input_is_named(arguments, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        testing.verify_cayley(*arguments)


@pytest.mark.parametrize(
    ("arrays", "options", "status", "printed"),
    [
        ({"G": G, "eta": 1, "R": cayley(G, 1)}, "", 0, "PASS"),
        ({"G": G, "eta": 1, "R": tf32(cayley(G, 1))}, "--dtype float16", 0, "PASS"),
        ({"G": G, "eta": 1, "R": cayley(G, -1)}, "--json", 1, '"mistakes": ["reversed_sign"]'),
        ({"G": G, "c": c, "x": x, "eta": 1, "x_next": stepped(G, c, x, 1)}, "", 0, "PASS"),
        ({"G": G, "x": x, "eta": 1, "x_next": x}, "", 1, "does not move"),
        ({"G": G, "C": c, "x": x, "eta": 1, "x_next": x}, "", 2, "but must hold"),
        ({"G": HALVES, "eta": 1, "R": G}, "", 2, "run.npz: G is not skew"),
        ({"G": np.array([None]), "eta": 1, "R": G}, "", 2, "pickled"),
        (None, "", 2, "not a whole .npz"),
    ],
)
def test_the_command(arrays, options, status, printed, tmp_path, capsys):
    file = tmp_path / "run.npz"
    if arrays is None:
        file.write_text("G,eta,R")
    else:
        np.savez(file, **arrays)
    assert main(["verify", str(file), *options.split()]) == status
    assert printed in "".join(capsys.readouterr())
