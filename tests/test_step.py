import numpy as np
import pytest
import scipy.sparse as sp
from helpers import FORMS, G3, ITERATIVE, J, build, distance, eps, frozen, in_form, size, skew
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

from refimpl import ConvergenceError, Game, Stepper, oracle, step
from refimpl._core.arrays import to_host
from refimpl.solvers.names import SOLVERS, solver_class
from refimpl.testing.games import random_game
from refimpl.testing.strategies import decades, games, vectors


def draw_problem(data, known, stiffness):
    x, c = (frozen(data.draw(vectors(len(known.G), known.G.dtype))) for _ in range(2))
    return x, c * known.G.dtype.type(known.norm or 1), stiffness / (known.norm or 1)


@pytest.mark.parametrize("solver", ["auto", "direct", "schur"])
@given(games(max_size=40), decades(-8, 13), st.sampled_from(FORMS[:2]), st.data())
def test_factorisations_are_as_exact_as_promised(backend, solver, known, stiffness, form, data):
    x, c, eta = draw_problem(data, known, stiffness)
    exact = oracle.step(known.game(c), x.astype(float), eta)
    result = step(build(known, c, form), x, eta, solver=solver, backend=backend)
    error, scale = distance(result.x, exact.x), max(size(x), size(exact.x))
    assert result.x.dtype == result.midpoint.dtype == x.dtype
    assert error <= result.error_bound + exact.error_bound
    assert error <= 50 * np.sqrt(len(x)) * eps(x) * (1 + stiffness / 2) * scale
    assert distance(2 * result.midpoint, to_host(result.x) + x) <= 200 * eps(x) * (scale + eta * size(c))


@pytest.mark.parametrize("solver", [*ITERATIVE, "fixed_point", "auto"])
@given(games(), decades(-8, 2), st.sampled_from(FORMS), st.data())
def test_iterative_solvers_meet_their_tolerance(backend, solver, known, stiffness, form, data):
    limit = 1.9 if solver == "fixed_point" else 10 if known.G.dtype == np.float32 else 100
    x, c, eta = draw_problem(data, known, min(stiffness, limit))
    exact = oracle.step(known.game(c), x.astype(float), eta)
    result = step(build(known, c, form, backend), x, eta, solver=solver, backend=backend)
    error, rtol = distance(result.x, exact.x), 1e-10 if x.dtype == float else 1e-5
    assert error <= result.error_bound + exact.error_bound
    assert error <= 1.1 * rtol * max(size(x), size(exact.x))


@pytest.mark.parametrize("solver", [*ITERATIVE, "fixed_point"])
@given(games(), decades(0, 13), st.sampled_from(FORMS), st.data())
def test_no_solver_fails_in_silence(backend, solver, known, stiffness, form, data):
    x, c, eta = draw_problem(data, known, stiffness)
    game, exact = build(known, c, form, backend), oracle.step(known.game(c), x.astype(float), eta)
    try:
        result = step(game, x, eta, solver=solver, backend=backend, max_calls=100)
    except ConvergenceError as error:
        best = error.x
    else:
        best = result.x
        assert distance(result.x, exact.x) <= result.error_bound + exact.error_bound
        assert result.operator_calls <= 100
    assert best.shape == x.shape


@given(games(max_size=50), decades(-3, 300), st.data())
def test_the_default_step_keeps_the_norm(backend, known, eta, data):
    x = data.draw(vectors(len(known.G), known.G.dtype))
    drift = abs(size(step(known.game(), x, eta, backend=backend).x) - size(x))
    assert drift <= (1e-12 if x.dtype == float else 1e-4) * size(x)


@given(games(dtypes=[float]), decades(-3, 2), st.sampled_from(["auto", "direct", "schur", *ITERATIVE]))
def test_each_plane_turns_by_the_closed_form_angle(backend, known, stiffness, solver):
    eta = stiffness / (known.norm or 1)
    turned = step(known.game(), known.Q.T, eta, solver=solver, backend=backend).x
    assert distance(turned.T, known.cayley(eta) @ known.Q) <= 1e-9


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("shape", [5, (30, 11)])
def test_results_scale(backend, solver, form, scale, shape):
    known = random_game(shape, "spread", np.random.default_rng(0))
    x, c = np.random.default_rng(1).standard_normal((2, len(known.G)))
    expected, options = oracle.step(known.game(c), x, 1.5).x, {"solver": solver, "backend": backend}
    result = step(build(known, c * scale, form, backend), x * scale, 1.5, **options)
    assert distance(result.x / scale, expected) <= result.error_bound / scale + 1e-14 < 1e-8
    result = step(build(known.scaled(scale, float), c * scale, form, backend), x, 1.5 / scale, **options)
    assert distance(result.x, expected) <= result.error_bound + 1e-14 < 1e-8


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [7, (25, 20)])
def test_a_stack_may_mix_scales_and_be_any_view(backend, solver, shape):
    known = random_game(shape, "spread", np.random.default_rng(0))
    rows = np.random.default_rng(1).standard_normal((2 * len(known.G), 2, 2))[::2].T
    x = rows * np.array([[1e-150, 0], [1, 1e150]])[..., None]
    result, exact = step(known.game(), x, 1, solver=solver, backend=backend), oracle.step(known.game(), x, 1)
    assert result.x.shape == x.shape
    for i in np.ndindex(2, 2):
        assert distance(result.x[i], exact.x[i]) <= result.error_bound[i] <= 1e-9 * size(x[i])
    assert step(known.game(), x[:0], 1, solver=solver, backend=backend).x.shape == x[:0].shape


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_zero_right_hand_side_gives_zero(backend, solver):
    assert step(Game(J), [0, 0], 1, solver=solver, backend=backend).x.tolist() == [0, 0]


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_stepper_has_no_stale_state(backend, solver):
    stepper = Stepper(Game.bilinear([[1]]), 1, solver=solver, backend=backend)
    first = stepper(np.array([1.0, 0])).x
    assert distance(stepper(first).x, [-0.28, 0.96]) < 1e-9
    assert distance(first, [0.6, 0.8]) < 1e-9
    assert distance(stepper([1, 0]).x, first) == 0


def test_the_fixed_point_iteration_needs_a_small_step(backend):
    assert distance(step(Game(J), [1, 0], 1, solver="fixed_point", backend=backend).x, [0.6, 0.8]) < 1e-10
    for eta in (2, 10):
        with pytest.raises(ConvergenceError, match="η‖G‖ < 2"):
            step(Game(J), [1, 0], eta, solver="fixed_point", backend=backend)
    for solver in set(SOLVERS) - {"fixed_point"}:
        assert distance(step(Game(J), [1, 0], 10, solver=solver, backend=backend).x, [-12 / 13, 5 / 13]) < 1e-10


@pytest.mark.parametrize(
    ("G", "x", "restart", "calls"), [(block_diag(J, 2 * J, 3 * J), np.ones(6), 2, 3), (J, [1, 0], 1, 100)]
)
def test_gmres_reports_a_spent_budget_and_stagnation(backend, G, x, restart, calls):
    with pytest.raises(ConvergenceError, match="restart"):
        step(Game(G), x, 100, solver="gmres", restart=restart, max_calls=calls, backend=backend)


def test_minres_takes_as_few_products_as_full_gmres_and_half_for_two_players(backend):
    known = random_game((150, 150), "spread", np.random.default_rng(0))
    options, x = {"backend": backend}, np.ones(300)
    full = step(Game(known.G), x, 8, solver="gmres", restart=300, **options).operator_calls
    slack = 3 if backend != "cupy" else 35
    assert abs(step(Game(known.G), x, 8, solver="minres", **options).operator_calls - full) <= slack
    assert step(known.game(), x, 8, solver="minres", **options).operator_calls <= full / 2 + slack


@pytest.mark.parametrize("two_players", [False, True])
@pytest.mark.parametrize("eta", [0.5, 30, 1e7])
def test_a_large_sparse_game_stays_sparse(backend, two_players, eta):
    n = 150_000
    A = sp.diags([1.0, -0.7], [0, 1], shape=(n, n + two_players), format="csr")
    game = Game.bilinear(A) if two_players else Game(A - A.T)
    x = np.random.default_rng(0).standard_normal(game.n)
    result = step(game, x, eta, backend=backend)
    residual = size(to_host(result.x) - x + eta * game.field(to_host(result.midpoint)))
    assert residual <= result.error_bound <= max(2e-10, 1e-14 * eta) * size(x)


def test_precision_follows_the_inputs(backend):
    single, x = Game(skew(40).astype(np.float32)), np.ones(40, np.float32)
    assert step(single, x, np.float64(1), backend=backend).x.dtype == np.float32
    assert Stepper(single, 1, backend=backend)(x.astype(float)).x.dtype == np.float64
    assert step(Game(in_form(G3.astype(int), "sparse")), [1, 2, 3], 1, backend=backend).x.dtype == np.float64


def test_overflow_is_an_error(backend):
    with pytest.raises(ConvergenceError, match="overflows"):
        step(Game(G3, [3e300, -2e300, 1e300]), [0, 0, 0], 1e20, backend=backend)


@pytest.mark.parametrize("name", sorted(set(SOLVERS) - {"auto", "direct"}))
def test_each_name_has_its_own_solver(name):
    assert solver_class(name).name == step(Game(J), [1, 0], 1, solver=name).solver == name
