import io

import numpy as np
import pytest
from helpers import G3, J, distance, size, skew

from refimpl import ConvergenceError, Game, Midpoint, NonFiniteError, baselines, oracle
from refimpl._core.arrays import namespace, to_host
from refimpl.backend import resolve


def dirac(x):
    """The Dirac GAN. Its orbits are circles around the equilibrium at zero."""
    xp = namespace(x)
    return xp.stack([x[..., 1], -x[..., 0]], axis=-1) / (1 + xp.exp(x[..., :1] * x[..., 1:]))


def affine(G, c, backend):
    G, c = map(resolve(backend).asarray, (G, c))
    return (lambda x: x @ G.T + c), (lambda x, v: v @ G.T)


def bent(backend):
    """A monotone field with an equilibrium at zero, its Jacobian on the host, and products with it."""
    G, xp = skew(6), resolve(backend).xp
    linear, product = affine(G, np.zeros(6), backend)
    return (
        lambda x: linear(x) + xp.tanh(x) ** 3,
        lambda x: G + np.diag(3 * np.tanh(x) ** 2 / np.cosh(x) ** 2),
        lambda x, v: product(x, v) + 3 * xp.tanh(x) ** 2 / xp.cosh(x) ** 2 * v,
    )


@pytest.mark.parametrize("eta", [1e-3, 1, 100, 1e5])
@pytest.mark.parametrize("G", [J, G3, skew(90)])
@pytest.mark.parametrize("exact_products", [False, True])
def test_on_an_affine_field_it_is_the_cores_step(backend, G, eta, exact_products):
    x, c = np.random.default_rng(0).standard_normal((2, len(G)))
    (field, jvp), optimizer = affine(G, c, backend), Midpoint(eta, backend=backend)
    for _ in range(3):
        expected = oracle.step(Game(G, c), x, eta).x
        x = optimizer.step(x, field, jvp if exact_products else None)
        assert distance(x, expected) <= (1e-9 if exact_products else 1e-9 * (1 + eta)) * size(expected)
        assert (optimizer.last.eta, optimizer.last.rejections, optimizer.last.truncated) == (eta, 0, False)


def test_float32_stays_float32_and_is_not_controlled_on_an_affine_field(backend):
    field, _ = affine(J.astype("f"), np.ones(2, "f"), backend)
    optimizer = Midpoint(10, backend=backend)
    x = optimizer.step(np.array([1, 0], "f"), field)
    assert x.dtype == optimizer.average.dtype == np.float32
    assert distance(x, oracle.step(Game(J, [1, 1]), [1, 0], 10).x) < 1e-3
    assert optimizer.last.eta == 10


@pytest.mark.parametrize("parts", ["jvp", "cross", "factor", "curvature", "cross factor", "jvp curvature"])
@pytest.mark.parametrize("restart", [False, True])
def test_the_step_is_the_linearly_implicit_formula(backend, parts, restart):
    rng, on = np.random.default_rng(0), resolve(backend).asarray
    x, A, K, M = rng.standard_normal(6), rng.standard_normal((2, 4)), rng.standard_normal((3, 6)), rng.random(6) + 0.1
    field, jacobian, jvp = bent(backend)
    given = {"jvp": jvp, "cross": A, "factor": lambda x: K, "curvature": lambda x, v: on(K.T @ K) @ v}
    dense = {"jvp": jacobian(x), "cross": Game.bilinear(A).toarray(), "factor": K.T @ K, "curvature": K.T @ K}
    optimizer = Midpoint(3, control=False, metric=M, restart=restart, backend=backend)
    following = optimizer.step(x, field, **{name: given[name] for name in parts.split()})
    half = -1.5 * np.linalg.solve(np.diag(M) + 1.5 * sum(map(dense.get, parts.split())), to_host(field(on(x))))
    assert distance(following, x + (1 if restart else 2) * half) < 1e-9
    assert distance(optimizer.average, x + half) < 1e-9
    assert optimizer.last.residual < 1e-10


def test_the_cross_block_is_refreshed_at_each_step(backend):
    optimizer, x = Midpoint(1, backend=backend), np.array([1.0, 0])
    for a in (1.0, 1.0, -2.0):
        expected = oracle.step(Game.bilinear([[a]]), x, 1).x
        x = optimizer.step(x, affine(a * J, np.zeros(2), backend)[0], cross=[[a]])
        assert distance(x, expected) < 1e-15


@pytest.mark.parametrize("eta", [0.1, 3, 30])
def test_newton_solves_the_full_midpoint_equation(backend, eta):
    (field, _, jvp), x = bent(backend), resolve(backend).asarray(np.linspace(-1, 2, 6))
    for product in (jvp, None):
        optimizer = Midpoint(eta, newton=True, backend=backend)
        following = optimizer.step(x, field, product)
        assert distance(following, x - optimizer.last.eta * field((x + following) / 2)) < 1e-8
        assert optimizer.last.eta == eta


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


def test_truncation_is_recorded_and_a_failed_solve_raises(backend):
    (field, jvp), x = affine(skew(40), np.ones(40), backend), np.zeros(40)
    optimizer = Midpoint(10, control=False, truncate=3, backend=backend)
    middle = (to_host(optimizer.step(x, field, jvp)) + x) / 2
    assert (optimizer.last.truncated, optimizer.last.operator_calls, optimizer.last.field_calls) == (True, 3, 1)
    assert optimizer.last.residual == pytest.approx(size(middle + 5 * (skew(40) @ middle + 1)) / (5 * np.sqrt(40)))
    with pytest.raises(ConvergenceError, match="truncate"):
        Midpoint(10, control=False, max_calls=5, backend=backend).step(x, field, jvp)


def test_the_problems_of_a_stack_do_not_affect_each_other(backend):
    starts, etas = np.array([[1, 1], [0, 0], [2, -1.5], [0.1, 0.1]]), [0.1, 1, 100, 5]
    together, x = Midpoint(etas, metric="adam", backend=backend), starts
    for _ in range(6):
        x = together.step(x, dirac)
    for row, start, eta in zip(x, starts, etas, strict=True):
        alone = Midpoint(eta, metric="adam")
        for _ in range(6):
            start = alone.step(start, dirac)
        assert distance(row, start) < 1e-6


def test_a_field_may_return_the_same_buffer_each_time():
    buffer = np.empty(2)
    for make in (Midpoint, baselines.Optimistic, baselines.Extragradient, baselines.ExtraAdam):
        results = []
        for field in (dirac, lambda x: np.add(dirac(x), 0, out=buffer)):
            optimizer = make(0.5)
            results.append(optimizer.step(optimizer.step([1, 1], field), field))
        assert distance(*results) == 0


OPTIMIZERS = [
    lambda **options: Midpoint(20, metric="adam", average="step", **options),
    lambda **options: Midpoint(1, newton=True, average=0.9, **options),
    lambda **options: baselines.Optimistic(0.1, **options),
    lambda **options: baselines.ExtraAdam(0.1, average="recent", **options),
]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_a_saved_state_resumes_exactly_and_a_bad_gradient_leaves_it(backend, make):
    first, second, x, file = make(backend=backend), make(backend=backend), np.ones(2), io.BytesIO()
    for _ in range(5):
        x = first.step(x, dirac)
    np.savez(file, **first.state())
    second.restore(np.load(io.BytesIO(file.getvalue())))
    with pytest.raises(NonFiniteError, match="not finite"):
        first.step(x, lambda x: x * np.nan)
    y = x
    for _ in range(5):
        x, y = first.step(x, dirac), second.step(y, dirac)
    assert distance(x, y) == distance(first.average, second.average) == 0
    assert first.steps == second.steps == 10


def test_a_bad_jacobian_product_raises():
    with pytest.raises(NonFiniteError, match="Jacobian"):
        Midpoint(1).step([1, 1], dirac, lambda x, v: v * np.nan)


@pytest.mark.parametrize(
    ("average", "weights"), [("uniform", [1, 1, 1]), ("step", [1, 2, 3]), (0.5, [1, 2, 4]), ("recent", [1, 9, 45])]
)
def test_averages(backend, average, weights):
    optimizer, points = Midpoint(1, average=average, backend=backend), [np.array([1.0, 0])]
    for optimizer.eta in (1, 2, 3):
        points.append(to_host(optimizer.step(points[-1], *affine(J, np.zeros(2), backend))))
    midpoints = np.add(points[1:], points[:-1]) / 2
    assert distance(optimizer.average, np.average(midpoints, axis=0, weights=weights)) < 1e-14


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (baselines.DescentAscent, [[1, 0.1], [0.99, 0.2]]),
        (lambda eta, **options: baselines.Alternating(eta, 1, **options), [[1, 0.1], [0.99, 0.199]]),
        (baselines.Extragradient, [[0.99, 0.1], [0.9701, 0.198]]),
        (baselines.Optimistic, [[1, 0.1], [0.98, 0.2]]),
        # With these decays the second move is −0.1·(2/3·0.1)/√(2/3·0.01) in u, and 0.1 in v.
        (
            lambda eta, **options: baselines.Adam(eta, (0.5, 0.5), **options),
            [[1, 0.1], [1 - 0.1 * (2 / 3) ** 0.5, 0.2]],
        ),
        (lambda eta, **options: baselines.ExtraAdam(eta, (0.5, 0.5), **options), [[1 - 0.1 * (2 / 3) ** 0.5, 0.1]]),
    ],
)
def test_baselines_known_answers(backend, make, expected):
    optimizer, x = make(0.1, backend=backend), [1, 0]
    for point in expected:
        x = optimizer.step(x, *affine(J, np.zeros(2), backend))
        assert distance(x, point) < 1e-7


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fused_updates_equal_numpys(backend, dtype):
    start = np.random.default_rng(0).standard_normal((3, 9000)).astype(dtype)
    for make in (
        lambda **o: baselines.ExtraAdam([0.1, 0.2, 0.3], **o),
        lambda **o: Midpoint(0.01, metric="adam", truncate=1, **o),
    ):
        results = []
        for optimizer in (make(backend=backend), make()):
            x = optimizer.step(optimizer.step(start, lambda x: x + 5, lambda x, v: v), lambda x: x + 5, lambda x, v: v)
            results.append(np.stack([to_host(x), to_host(optimizer.average)]))
        assert results[0].dtype == dtype
        assert distance(*results) <= 100 * np.finfo(dtype).eps * size(start)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Midpoint(-1), "eta"),
        (lambda: Midpoint(1, metric=[1, 0]), "metric"),
        (lambda: Midpoint(1, average="mean"), "average"),
        (lambda: Midpoint(1).step([1, 1], lambda x: x[:1]), "shape"),
        (lambda: Midpoint(1).step([1, np.nan], dirac), "NaN"),
        (lambda: Midpoint(1).step([1, 1], dirac, cross=np.ones((2, 2))), "cross"),
        (lambda: Midpoint(1).restore(baselines.Adam(1).state()), "Adam"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
