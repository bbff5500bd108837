"""The step controls: by the field, by the outputs, against noise and against repellers."""

import numpy as np
import pytest
from fields import affine, bent, dirac, run
from helpers import J, distance, size, skew

from refimpl import ConvergenceError, Game, Midpoint, oracle
from refimpl._core.arrays import namespace, to_host


@pytest.mark.parametrize("eta", [0.1, 1, 10, 100])
@pytest.mark.parametrize("newton", [False, True])
def test_the_dirac_gans_orbit_stays_bounded_and_its_average_converges(eta, newton):
    optimizer, x = Midpoint(eta, newton=newton), np.array([1.0, 1.0])
    for _ in range(1500 if eta < 1 else 500):
        x = optimizer.step(x, dirac)
        assert size(x) == pytest.approx(np.sqrt(2), rel=1e-6)
        assert optimizer.last.eta <= eta
    assert size(optimizer.average) < 0.08


def test_without_control_the_same_orbit_escapes():
    optimizer, x = Midpoint(10, control=False), np.array([1.0, 1.0])
    for _ in range(200):
        x = optimizer.step(x, dirac)
    assert size(x) > 3


@pytest.mark.parametrize("eta", [0.1, 100])
@pytest.mark.parametrize("options", [{}, {"restart": True}, {"truncate": 2}])
def test_on_a_monotone_field_no_step_moves_away(backend, eta, options):
    optimizer, x = Midpoint(eta, backend=backend, **options), np.linspace(-3, 3, 6)
    for _ in range(30):
        x, before = optimizer.step(x, bent(backend)[0]), size(x)
        assert size(x) <= before * (1 + 1e-7)
    assert size(x) < 4.5


def test_a_step_that_overflows_is_shrunk():
    optimizer = Midpoint(1e6)
    x = optimizer.step(np.array([-30.0]), lambda x: np.exp(x) - 1)
    assert -30 < x[0] <= 30
    assert optimizer.last.rejections > 0


def test_a_step_that_is_far_too_long_is_rejected_without_a_full_solve():
    G, optimizer = skew(600), Midpoint(1e4)
    optimizer.step(np.ones(600), lambda x: G @ x + np.sin(3 * x))
    assert optimizer.last.rejections > 2
    assert optimizer.last.operator_calls < 100


def test_outputs_bound_the_step(backend):
    field, jvp = affine(J, np.zeros(2), backend)
    optimizer, x = Midpoint(100, tolerance=0.01, backend=backend), np.array([1.0, 0])
    change = to_host(optimizer.step(x, field, jvp, outputs=lambda x: (x + 3) ** 2)) - x
    assert 0.001 < np.sqrt(np.mean(change**4)) <= 0.02
    assert distance(x + change, oracle.step(Game(J), x, optimizer.last.eta).x) < 1e-12


@pytest.mark.parametrize("eta", [1.0, 2.0, 10.0])
def test_a_truncated_solve_that_leaves_most_of_its_residual_is_rejected(eta):
    """One product on a plane leaves the share h/√(1 + h²) of the residual. The outputs never object."""
    expected = eta
    while (unsolved := expected / np.hypot(2, expected)) > 0.6:
        expected *= (unsolved / 0.3) ** -0.75
    optimizer = Midpoint(eta, truncate=1)
    optimizer.step([1.0, 0], *affine(J, np.zeros(2), "numpy"), outputs=lambda x: 0 * x)
    assert optimizer.last.eta == pytest.approx(expected, rel=1e-12)
    assert optimizer.last.residual == pytest.approx(unsolved, rel=1e-12)
    assert (optimizer.last.rejections > 0) == (eta > 1.5)


def test_under_outputs_the_step_size_falls_by_a_tenth_and_creeps_up():
    optimizer = Midpoint(100, tolerance=0.01)
    functions = affine(J, np.zeros(2), "numpy")

    def step_size(sensitivity):
        optimizer.step([1.0, 0], *functions, outputs=lambda x: sensitivity * (x + 3) ** 2)
        return optimizer.last.eta

    found = step_size(1)
    assert [step_size(0.1), step_size(0.1)] == pytest.approx([found, 1.004 * found])
    assert step_size(100) < found / 2
    assert step_size(0.1) == pytest.approx(0.9 * 1.004**2 * found)


NOISES = {
    "dropout": lambda F, rng: F * (rng.random(F.shape) > 0.1) / 0.9,
    "additive": lambda F, rng: F + 0.1 * rng.standard_normal(F.shape),
    "faint": lambda F, rng: F * (1 + 1e-3 * rng.standard_normal(F.shape)),
}


@pytest.mark.parametrize("noise", NOISES.values(), ids=list(NOISES))
@pytest.mark.parametrize("options", [{}, {"newton": True}, {"truncate": 2, "metric": "adam"}])
@pytest.mark.parametrize("with_jvp", [False, True])
@pytest.mark.parametrize("clean_steps", [0, 3])
def test_noise_within_a_step_is_named_at_once_and_the_state_is_kept(noise, options, with_jvp, clean_steps):
    rng = np.random.default_rng(0)
    field, jvp = affine(skew(60), np.ones(60), "numpy")
    jvp = jvp if with_jvp else None
    optimizer = Midpoint(0.5, **options)
    x = run(optimizer, np.ones(60), clean_steps, field, jvp)
    before = optimizer.state()
    with pytest.raises(ConvergenceError, match=r"random.*Dropout, fresh noise"):
        optimizer.step(x, lambda x: noise(field(x), rng), jvp)
    np.testing.assert_equal(optimizer.state(), before)


def test_noise_is_named_under_the_control_by_outputs():
    rng = np.random.default_rng(0)
    field, jvp = affine(J, np.zeros(2), "numpy")
    optimizer = Midpoint(0.1)
    with pytest.raises(ValueError, match=r"field\(x\) is random"):
        optimizer.step([1, 1], lambda x: field(x) + rng.normal(0, 0.1, 2), jvp, outputs=np.sin)
    optimizer.step([1, 1], field, jvp, outputs=np.sin)
    with pytest.raises(ValueError, match=r"outputs\(x\) is random"):
        optimizer.step([1, 1], field, jvp, outputs=lambda x: rng.normal(0, 3, 50))


def test_only_the_noisy_problem_of_a_stack_is_named():
    rng = np.random.default_rng(0)
    with pytest.raises(ConvergenceError, match="random") as caught:
        Midpoint(1).step(np.ones((3, 2)), lambda x: dirac(x) + [[0], [0.1], [0]] * rng.standard_normal((3, 2)))
    assert caught.value.rows == [1]


def test_a_sum_that_rounds_differently_in_each_call_is_not_noise():
    rng = np.random.default_rng(0)
    G = skew(30).astype("f")
    c = -G @ np.ones(30, "f")

    def field(x):
        order = rng.permutation(30)
        return G[:, order] @ x[order] + c

    assert distance(run(Midpoint(1e3, restart=True), np.zeros(30, "f"), 15, field), np.ones(30)) < 1e-3


def test_looking_for_noise_costs_at_most_one_call_a_step():
    field, _, jvp = bent("numpy")
    for functions, model, calls in [
        (affine(np.eye(6), np.ones(6), "numpy"), {}, 2),
        ((field, jvp), {}, 3),
        ((field, jvp), {"outputs": np.sin}, 1),
    ]:
        optimizer = Midpoint(0.1)
        run(optimizer, np.linspace(-1, 1, 6), 2, *functions, **model)
        assert optimizer.last.field_calls == calls


def double_well(x):
    """The first player's loss has a maximum at u = 0, between two minima."""
    u, v = x[..., 0], x[..., 1]
    return namespace(x).stack([u**3 - u + 0.1 * v, v - 0.1 * u], axis=-1)


@pytest.mark.parametrize("eta", [3, 100, 1e8])
@pytest.mark.parametrize("options", [{}, {"newton": True}])
@pytest.mark.parametrize("start", [[0.2, 0.1], [1e-6, 3]])
def test_restarts_are_not_drawn_to_the_minimisers_maximum(backend, eta, options, start):
    optimizer = Midpoint(eta, restart=True, backend=backend, **options)
    x = run(optimizer, start, 45, double_well)
    assert distance(abs(x), np.sqrt(0.99) * np.array([1, 0.1])) < 1e-8
    assert distance(optimizer.average, x) < 1e-7


def test_restarts_leave_a_saddle_with_one_weak_way_down_among_many():
    Q = np.linalg.qr(np.random.default_rng(0).standard_normal((20, 20)))[0]
    curvatures = np.append(-0.01, np.linspace(1, 10, 19))
    optimizer = Midpoint(1e4, restart=True)
    x = run(optimizer, Q @ np.full(20, 0.01), 30, lambda x: Q @ (curvatures * (x @ Q) + (x @ Q) ** 3))
    assert distance(abs(x @ Q), 0.1 * np.eye(20)[0]) < 1e-8


@pytest.mark.parametrize("growth", [1e-4, 0.01, 0.5])
@pytest.mark.parametrize("model", [{}, {"cross": [[1.0]]}, {"outputs": np.copy}])
def test_restarts_are_not_drawn_into_an_outward_spiral(growth, model):
    optimizer = Midpoint(100, restart=True)
    x = np.array([1e-3, 0])
    for _ in range(10):
        before = size(x)
        x = optimizer.step(x, lambda x: J @ x - growth * x, **model)
        assert size(x) >= before * (1 - 1e-12)


@pytest.mark.parametrize("field", [dirac, lambda x: np.array([[-1, 3], [-3, 2]]) @ x + x**3 / 10])
def test_restarts_still_reach_an_equilibrium_that_does_not_repel(field):
    assert size(run(Midpoint(100, restart=True), np.ones(2), 30, field)) < 1e-10
