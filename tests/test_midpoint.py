"""The step of the midpoint optimiser, with each model of the Jacobian."""

import numpy as np
import pytest
from fields import affine, bent, dirac
from helpers import G3, J, distance, size, skew

from refimpl import ConvergenceError, Game, Midpoint, NonFiniteError, baselines, oracle
from refimpl._core.arrays import to_host
from refimpl.backend import resolve
from refimpl.optim.metrics import Metric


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


def test_a_bad_jacobian_product_raises():
    with pytest.raises(NonFiniteError, match="Jacobian"):
        Midpoint(1).step([1, 1], dirac, lambda x, v: v * np.nan)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Midpoint(-1), "eta"),
        (lambda: Midpoint(np.inf), "eta"),
        (lambda: Midpoint(1, rtol=2), "rtol"),
        (lambda: Midpoint(1, average=1), "average"),
        (lambda: Midpoint(1, average=False), "average"),
        (lambda: Midpoint(1, tolerance=[1, 2]).step([1, 1], dirac), "tolerance"),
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


def test_a_misspelt_argument_of_step_is_refused():
    with pytest.raises(TypeError, match="no argument 'output'"):
        Midpoint(1).step([1, 1], dirac, output=np.sin)


def test_a_model_that_makes_the_equation_singular_gets_a_shorter_step():
    optimizer = Midpoint(2)
    x = optimizer.step([1.0], lambda x: -x, lambda x, v: -v)
    h = optimizer.last.eta / 2
    assert h < 1
    assert x == pytest.approx((1 + h) / (1 - h))


@pytest.mark.parametrize("model", [{}, {"cross": [[1.0]]}])
def test_a_metric_of_ones_own_need_not_be_diagonal(model):
    S = np.array([[2.0, 1], [1, 3]])

    class Full(Metric):
        @property
        def options(self):
            return {"metric": "full"}

        def scaling(self, F, calls, state):
            return self

        def apply(self, rows):
            return rows @ S

        def undo(self, rows):
            return rows @ np.linalg.inv(S)

    x = np.array([1.0, 2])
    expected = x - np.linalg.solve(np.linalg.inv(S @ S) + J / 2, J @ x)
    assert distance(Midpoint(1, metric=Full()).step(x, lambda x: J @ x, **model), expected) < 1e-13
