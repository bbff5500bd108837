"""The midpoint optimiser in any units, and whatever precision the field computes in."""

import numpy as np
import pytest
from fields import run
from helpers import G3, J, distance, size

from refimpl import Game, Midpoint, oracle
from refimpl._core.arrays import to_host


@pytest.mark.parametrize("eta", [1, 1e3, 1e6, 1e12])
@pytest.mark.parametrize("with_jvp", [False, True])
@pytest.mark.parametrize(("x_dtype", "field_dtype"), ["ff", "df", "dd"])
def test_the_orbit_of_a_singular_game_keeps_its_radius(backend, eta, with_jvp, x_dtype, field_dtype):
    G = G3.astype(field_dtype)

    def field(x):
        return G @ to_host(x).astype(field_dtype)

    optimizer = Midpoint(eta, backend=backend)
    x = np.ones(3, x_dtype)
    for _ in range(25):
        x = optimizer.step(x, field, (lambda x, v: field(v)) if with_jvp else None)
        assert abs(size(x) / np.sqrt(3) - 1) < 100 * np.finfo(field_dtype).eps
        assert optimizer.last.eta == eta


def test_a_stiff_cross_block_in_float32_does_not_drift_along_its_kernel():
    A = np.array([[0.3, 0.7]], "f")
    G = Game.bilinear(A).toarray()
    assert size(run(Midpoint(1e6), np.ones(3, "f"), 30, lambda x: G @ x, cross=A)) == pytest.approx(3**0.5, rel=1e-5)


@pytest.mark.parametrize(
    "finish",
    [lambda F, x: F, lambda F, x: F.astype(float), lambda F, x: F + 1e-9 * x],
    ids=["returned", "cast back", "with a float64 term"],
)
@pytest.mark.parametrize("options", [{}, {"control": False}, {"newton": True}])
def test_a_field_that_computes_in_float32_gives_a_step_as_good_as_float32(finish, options):
    rng = np.random.default_rng(0)
    G = Game.bilinear(rng.standard_normal((20, 20)).astype("f")).toarray()
    x = rng.standard_normal(40)
    optimizer = Midpoint(10, **options)
    x_next = optimizer.step(x, lambda x: finish(G @ x.astype("f"), x))
    assert distance(x_next, oracle.step(Game(G.astype(float)), x, 10).x) < 1e-5 * size(x)
    assert 1e-8 < optimizer.last.residual < 1e-6


def test_a_field_may_return_float16():
    x = Midpoint(2).step([3.0, 1], lambda x: J.astype("e") @ x.astype("e"))
    assert distance(x, [-1, 3]) < 0.01


def cubic(x):
    return 3 * J.astype(x.dtype) @ x + x**3


@pytest.fixture(scope="module")
def cubic_orbit():
    end = run(Midpoint(0.5), [1, -0.5], 100, cubic, lambda x, v: 3 * J @ v + 3 * x**2 * v)
    assert end.round(3).tolist() == [-0.047, 0.170]
    return end


@pytest.mark.parametrize(("x_unit", "F_unit"), [(1, 1), (1e-6, 1e-6), (1e-30, 1e30), (1e30, 1e-30)])
def test_a_nonlinear_orbit_is_the_same_in_any_units(cubic_orbit, x_unit, F_unit):
    start = np.array([x_unit, -0.5 * x_unit], "f")
    x = run(Midpoint(0.5 * x_unit / F_unit), start, 100, lambda x: F_unit * cubic(x / x_unit))
    assert distance(x / x_unit, cubic_orbit) < 2e-4


def test_it_is_the_same_far_from_the_origin(cubic_orbit):
    x = run(Midpoint(0.5), np.array([1, -0.5]) + 1e6, 100, lambda x: cubic(x - 1e6))
    assert distance(x - 1e6, cubic_orbit) < 1e-5


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
@pytest.mark.parametrize("start", [0, 1e-25])
def test_a_start_at_or_near_zero_does_not_hide_the_units(unit, start):
    c = np.array([1.0, 2])
    x = Midpoint(1, control=False).step(np.full(2, start * unit), lambda x: unit * (J @ np.tanh(x / unit) + c))
    assert distance(x / unit, -np.linalg.solve(np.eye(2) + J / 2, c)) < 1e-9


def test_one_huge_parameter_does_not_freeze_the_others():
    x = Midpoint(100).step(np.array([1e8, 1, 0], "f"), lambda x: np.append(0, J @ x[1:]))
    assert distance(x[1:], oracle.step(Game(J), [1, 0], 100).x) < 1e-4


def test_a_step_that_would_lose_most_of_the_fields_digits_is_shortened():
    """The frequencies run down to the rounding of float32, so no solve can tell the slowest from noise."""
    rng = np.random.default_rng(0)
    U, V = np.linalg.qr(rng.standard_normal((2, 8, 8)))[0]
    G = Game.bilinear((U * np.logspace(0, -7, 8) @ V).astype("f")).toarray()
    optimizer = Midpoint(1e9)
    x = rng.standard_normal(16).astype("f")
    for _ in range(20):
        before = size(x)
        x = optimizer.step(x, lambda x: G @ x)
        assert before * (1 - 5e-3) < size(x) < before * (1 + 1e-5)
    assert 1e3 < optimizer.last.eta < 1e5


@pytest.mark.parametrize(("dtype", "coupling"), [(np.float32, 2e-4), (np.float64, 1e-8)])
def test_a_slow_mode_that_rounding_hides_does_not_tilt_the_reflection(dtype, coupling):
    """The slow eigenvalue is coupling², and its eigenvector is not orthogonal to the fast one."""
    M = np.array([[1, coupling], [-coupling, 0]], dtype)
    optimizer = Midpoint(1e12)
    x = np.ones(2, dtype)
    for _ in range(6):
        before = size(x)
        x = optimizer.step(x, lambda x: M @ x)
        assert size(x) < before * (1 + 10 * np.finfo(dtype).eps)


@pytest.mark.parametrize("field", [np.ones_like, np.zeros_like])
def test_a_constant_field(field):
    assert Midpoint(100).step(np.zeros(2), field).tolist() == (-100 * field(np.zeros(2))).tolist()
