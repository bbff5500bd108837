"""Games with a symmetric part: Game.quadratic and Game.monotone."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import FORMS, G3, J, distance, eps, exact_step, in_form, size, squared_error
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.linalg import LinearOperator

from refimpl import ConvergenceError, Game, NoEquilibriumError, Stepper, advance, oracle, skew_schur, solve, step
from refimpl._core.arrays import to_host
from refimpl.derivatives import step_jvp, step_vjp
from refimpl.testing.strategies import decades

REGULARISERS = ("none", "number", "diagonal", *FORMS)


def regulariser(kind, n, rng, dtype, backend):
    """One of the kind, as given to Game.quadratic and as a dense matrix. A matrix is singular."""
    if kind in ("none", "number"):
        number = 0.5 * (kind == "number")
        return number or None, number * np.eye(n)
    if kind == "diagonal":
        diagonal = rng.integers(0, 4, n).astype(dtype)
        return diagonal, np.diag(diagonal)
    factor = rng.integers(-2, 3, (n, max(1, n // 2))) / 4
    matrix = (factor @ factor.T).astype(dtype)
    return in_form(matrix, kind, backend), matrix


def quadratic(shape, forms, seed=0, dtype=float, backend="numpy"):
    """A function from c to the game, and its dense matrix. The entries are exact in either precision."""
    rng = np.random.default_rng(seed)
    A = (rng.integers(-8, 9, shape) / 8).astype(dtype)
    (P, dense_P), (Q, dense_Q) = (
        regulariser(*pair, rng, dtype, backend) for pair in zip(forms[1:], shape, strict=True)
    )
    whole = np.block([[dense_P, A], [-A.T, dense_Q]]).astype(float)

    def game(c):
        return Game.quadratic(in_form(A, forms[0], backend), c[: len(A)], -c[len(A) :], P=P, Q=Q)

    return game, whole


shapes = st.tuples(st.integers(1, 9), st.integers(1, 9))
all_forms = st.tuples(st.sampled_from(FORMS), *[st.sampled_from(REGULARISERS)] * 2)


@given(shapes, all_forms, st.booleans(), decades(-6, 11), st.sampled_from("fd"), st.integers(0, 99))
def test_a_step_is_within_its_bound_and_its_tolerance(backend, shape, forms, as_whole, eta, dtype, seed):
    make, whole = quadratic(shape, forms, seed, dtype, backend)
    x, c = np.random.default_rng(seed).standard_normal((2, len(whole))).astype(dtype)
    game = Game.monotone(in_form(whole.astype(dtype), forms[0], backend), c) if as_whole else make(c)
    exact = oracle.step(Game.monotone(whole, c), x, eta)
    result = step(game, x, eta, backend=backend)
    error, scale = distance(result.x, exact.x), max(size(x), size(exact.x))
    assert result.x.dtype == dtype
    assert error <= result.error_bound + exact.error_bound
    rtol = 1e-10 if dtype == "d" else 1e-5
    assert error <= (50 * np.sqrt(len(x)) * eps(x) * (1 + eta * size(whole)) + 1.1 * rtol * game.matrix_free) * scale


@given(shapes, st.sampled_from(["number", "diagonal", "dense", "sparse"]), decades(-6, 12))
def test_the_oracle_equals_rational_arithmetic(shape, form, eta):
    make, whole = quadratic(shape, ("dense", form, form))
    x, c = np.random.default_rng(0).standard_normal((2, len(whole)))
    result = oracle.step(make(c), x, eta)
    assert squared_error(result.x, exact_step(whole, c, x, eta)) <= result.error_bound**2
    assert result.error_bound <= 4 * eps(x) * max(size(x), size(result.x))


@pytest.mark.parametrize("shape", [(7, 4), (150, 90)])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kinds", [("none", "number"), ("diagonal", "sparse"), ("dense", "operator")])
def test_solve_finds_the_nearest_equilibrium_or_says_there_is_none(backend, shape, form, kinds):
    make, whole = quadratic(shape, (form, *kinds), backend=backend)
    centre, x0 = np.random.default_rng(1).standard_normal((2, len(whole)))
    inverse = np.linalg.pinv(whole, 1e-12)
    nearest = x0 + inverse @ whole @ (centre - x0)
    in_kernel = x0 - inverse @ whole @ x0
    for game in (make, lambda c: Game.monotone(in_form(whole, form, backend), c)):
        result = solve(game(-whole @ centre), x0, backend=backend)
        assert distance(result.x, nearest) <= min(1e-8, 10 * result.error_estimate + 1e-12) * size(nearest)
        if size(in_kernel) > 1e-6:
            with pytest.raises(NoEquilibriumError):
                solve(game(-whole @ centre + 1e-4 * in_kernel), backend=backend)


@pytest.mark.parametrize("form", FORMS)
def test_ridge_regression(backend, form):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((700, 12)) * np.logspace(0, 3, 12), rng.standard_normal(700)
    game = Game.quadratic(in_form(X.T, form, backend), b=-y, P=0.3, Q=1)
    weights = np.linalg.solve(X.T @ X + 0.3 * np.eye(12), X.T @ y)
    assert distance(solve(game, backend=backend).x[:12], weights) <= 1e-8 * size(weights)


@pytest.mark.parametrize("solver", ["auto", "direct", "gmres", "lsqr", "minres", "fixed_point"])
def test_the_solvers_that_need_no_skewness(backend, solver):
    make, whole = quadratic((5, 3), ("sparse", "diagonal", "number"))
    x, c = np.random.default_rng(0).standard_normal((2, 3, 8))
    stepper = pickle.loads(pickle.dumps(Stepper(make(c[0]), 0.3, solver=solver, backend=backend)))
    assert distance(stepper(x).x, oracle.step(Game.monotone(whole, c[0]), x, 0.3).x) < 1e-9


@pytest.mark.parametrize("eta", [0.1, 1e3, 1e9])
@pytest.mark.parametrize("P", ["number", "laplacian"])
def test_a_large_sparse_game_spirals_in(backend, P, eta):
    n = 20_000
    D = sp.diags([1.0, -1.0], [0, 1], shape=(n - 1, n), format="csr")
    game = Game.quadratic(D.T, P=1e-3 if P == "number" else D.T @ D)
    x = np.random.default_rng(0).standard_normal(game.n)
    result = step(game, x, eta, backend=backend)
    assert size(to_host(result.x) - x + eta * game.field(to_host(result.midpoint))) <= result.error_bound
    assert result.error_bound <= max(2e-10, 1e-14 * eta) * size(x)
    assert size(result.x) < size(x)


def test_a_dense_game_never_forms_its_whole_matrix():
    A = np.random.default_rng(0).standard_normal((5, 20_000))
    tracemalloc.start()
    game = Game.quadratic(A, b=np.ones(20_000), P=np.ones((5, 5)), Q=sp.identity(20_000))
    residual = solve(game).residual
    step(game, np.ones(game.n), 1e9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert residual < 1e-10
    assert peak < 20 * A.nbytes


@given(shapes, st.sampled_from(["number", "diagonal", "dense"]), st.booleans(), decades(-3, 2))
def test_derivatives_match_complex_steps_and_each_other(backend, shape, kind, as_whole, eta):
    make, whole = quadratic(shape, ("dense", kind, "number"))
    rng, n, p = np.random.default_rng(0), len(whole), shape[0]
    x, c, w = rng.standard_normal((3, n))
    if as_whole:
        game, dG = Game.monotone(whole, c), rng.standard_normal((n, n))
        tangents = {"dmatrix": dG}
    else:
        game = make(c)
        dA, dP = rng.standard_normal(shape), rng.standard_normal(np.shape(game.P))
        tangents = {"dmatrix": dA, "dP": dP, "dQ": 0.7}
        dense_dP = (dP + dP.T) / 2 if dP.ndim == 2 else dP * np.eye(p)
        dG = np.block([[dense_dP, dA], [-dA.T, 0.7 * np.eye(n - p)]])
    expected = 2 * np.linalg.solve(np.eye(n) + eta / 2 * (whole + 1e-30j * dG), x - eta / 2 * c).imag / 1e-30
    assert distance(step_jvp(game, x, eta, **tangents, backend=backend), expected) <= 1e-11 * size(expected)
    gradient = step_vjp(game, x, eta, w, backend=backend)
    paired = sum(np.sum(to_host(getattr(gradient, name[1:])) * tangent) for name, tangent in tangents.items())
    assert abs(paired - w @ expected) <= 1e-11 * size(expected) * size(w)


@pytest.mark.parametrize("form", FORMS)
def test_a_matrix_that_is_not_monotone_is_refused_with_the_cause(form):
    indefinite = np.array([[1.0, 2], [2, 1]])
    with pytest.raises(ValueError, match=r"J is not monotone.* eigenvalue of -1 "):
        Game.monotone(in_form(indefinite + J, form))
    with pytest.raises(ValueError, match=r"not monotone: Q has an eigenvalue of -1 "):
        Game.quadratic(J, P=1, Q=in_form(indefinite, form))


def test_a_slightly_indefinite_large_matrix_is_refused():
    D = sp.diags([1.0, -2.0, 1.0], [0, 1, 2], shape=(4998, 5000))
    assert not Game.monotone(D.T @ D).is_skew
    with pytest.raises(ValueError, match="not monotone"):
        Game.monotone(D.T @ D - 1e-9 * sp.identity(5000))


@pytest.mark.parametrize(
    ("P", "cause"),
    [
        (-0.1, "P has an eigenvalue of -0.1"),
        ([1, -2], "P has an eigenvalue of -2"),
        ([1, 2, 3], "shape"),
        (np.nan, "NaN"),
        (LinearOperator((2, 2), (J + np.eye(2)).dot), "not symmetric"),
    ],
)
def test_bad_regularisers(P, cause):
    with pytest.raises(ValueError, match=cause):
        Game.quadratic(J, P=P)


def test_a_matrix_that_is_semidefinite_up_to_rounding_passes():
    X = np.random.default_rng(0).standard_normal((3, 40)).astype(np.float32)
    game, x = Game.monotone(X.T @ X), np.ones(40, np.float32)
    result = step(game, x, 10)
    assert distance(result.x, oracle.step(game, x.astype(float), 10).x) <= result.error_bound < 1e-4
    with pytest.raises(ConvergenceError, match="monotone only up to"):
        step(game, x, 1e12)


def test_calls_that_need_skewness_say_so():
    game = Game.monotone(J + np.diag([1, 0]))
    calls = [lambda: advance(game, [1, 0], 1, 5), lambda: skew_schur(game)]
    calls += [lambda name=name: step(game, [1, 0], 1, solver=name) for name in ("schur", "minres", "chebyshev")]
    for call in calls:
        with pytest.raises(ValueError, match="needs a skew game"):
            call()


def test_without_a_symmetric_part_a_game_is_skew():
    assert Game.monotone(G3).is_skew
    assert distance(advance(Game.quadratic([[1]], P=0), [1, 0], 1, 1).x, [0.6, 0.8]) < 1e-15


def test_only_the_symmetric_part_of_a_regulariser_counts_and_none_can_be_edited():
    game = Game.quadratic(np.float32([[1], [2]]), P=np.float32([[2, 2], [0, 2]]), Q=0.1)
    assert game.dtype == np.float32
    assert game.toarray().tolist() == np.float32([[2, 1, 1], [1, 2, 2], [-1, -2, 0.1]]).tolist()
    with pytest.raises(ValueError, match="read-only"):
        game.P[0, 0] = -1
