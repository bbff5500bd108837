"""``solve`` within sets: right answers, true certificates, and no answer where there is none."""

import copy
import pickle
from fractions import Fraction

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
from helpers import FORMS, distance, in_form, rational, size

from refimpl import ConvergenceError, Game, NoEquilibriumError, solve
from refimpl._core.arrays import to_host
from refimpl.sets import Ball, Box, Simplex

SIMPLICES = (Simplex(), Simplex())


def gaussian(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def conditioned(rows, columns, condition):
    U, sigma, VT = np.linalg.svd(gaussian(rows, columns), full_matrices=False)
    return U * np.geomspace(1, 1 / condition, len(sigma)) @ VT


def linear_program(A, seed=0):
    """a and b for which min aᵀu with Aᵀu + b = 0 and u ≥ 0 has a solution."""
    rng = np.random.default_rng(seed)
    p, q = A.shape
    feasible = rng.random(p) * (rng.random(p) < 0.7)
    return rng.random(p) - A @ rng.standard_normal(q), -A.T @ feasible


@pytest.mark.parametrize("max_calls", [None, 50_000], ids=["default", "budgeted"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("form", FORMS)
def test_non_negative_least_squares(form, dtype, max_calls, backend):
    X = gaussian(30, 12).astype(dtype)
    y = gaussian(30).astype(dtype)
    game = Game.quadratic(in_form(X.T, form, backend), b=-y, Q=1)
    result = solve(game, within=(Box(0), None), backend=backend, max_calls=max_calls)
    u = to_host(result.x)[:12]
    exact = scipy.optimize.nnls(X.astype(float), y.astype(float))[0]
    assert u.dtype == dtype
    assert distance(u, exact) < (1e-9 if dtype == np.float64 else 1e-4) * size(exact)
    assert ((u == 0) == (exact == 0)).all()
    assert result.residual < (1e-10 if dtype == np.float64 else 1e-5)
    assert result.gap == np.inf


def test_ill_conditioned_least_squares_with_columns_in_all_units():
    X = conditioned(40, 20, 1e6) * np.geomspace(1e-6, 1e6, 20)
    y = gaussian(40)
    exact = scipy.optimize.nnls(X, y, maxiter=10_000)[0]
    u = solve(Game.quadratic(X.T, b=-y, Q=1), within=(Box(0), None)).x[:20]
    np.testing.assert_allclose(u, exact, rtol=1e-7)


@pytest.mark.parametrize("form", FORMS)
def test_rock_paper_scissors_with_linear_terms(form, backend):
    A = np.array([[0.0, 1, -1], [-1, 0, 1], [1, -1, 0]])
    game = Game.bilinear(in_form(A, form, backend), a=[0.25, 0, 0], b=[0, 0.5, 0])
    result = solve(game, within=SIMPLICES, backend=backend)
    assert distance(result.x, np.array([3, 6, 9, 6, 4.5, 7.5]) / 18) < 1e-14
    assert 0 < result.gap < 1e-13


@pytest.mark.parametrize("condition", [1, 1e5])
def test_a_linear_program(condition):
    A = conditioned(40, 20, condition)
    a, b = linear_program(A)
    u = solve(Game.bilinear(A, a, b), within=(Box(0), None)).x[:40]
    # The same constraints with orthonormal rows, which the peer's tolerance suits.
    basis, triangle = np.linalg.qr(A)
    exact = scipy.optimize.linprog(a, A_eq=basis.T, b_eq=np.linalg.solve(triangle.T, -b)).x
    assert distance(u, exact) < 1e-7 * size(exact)


@pytest.mark.parametrize("weight", [1e-12, 1e-9])
def test_a_tiny_regulariser_leaves_the_vertex_of_a_linear_program(weight):
    A, a, b = gaussian(12, 40), gaussian(12), -abs(gaussian(40))
    root = gaussian(12, 12)
    u = solve(Game.quadratic(A, a, b, P=weight * root @ root.T), within=(None, Box(0))).x[:12]
    assert distance(u, scipy.optimize.linprog(a, A.T, -b, bounds=(None, None)).x) < 1e-9


def test_a_constant_that_is_zero_but_for_rounding():
    A, a = gaussian(10, 4), gaussian(10)
    exact = solve(Game.quadratic(A, a, P=1), within=(Box(0), Box(0))).x
    assert distance(solve(Game.quadratic(A, a, 1e-17 * gaussian(4), P=1), within=(Box(0), Box(0))).x, exact) < 1e-9


def test_the_lasso_soft_thresholds():
    y = 2 * gaussian(25)
    u = solve(Game.quadratic(np.eye(25), -y, P=1), within=(None, Box(-1, 1))).x[:25]
    assert distance(u, np.sign(y) * np.maximum(abs(y) - 1, 0)) < 1e-13


def test_isotonic_regression_on_a_long_sparse_path(backend):
    n = 1500
    differences = sp.diags_array([1.0, -1.0], offsets=[0, -1], shape=(n, n - 1))
    y = gaussian(n) + np.linspace(0, 3, n)
    x = solve(Game.quadratic(differences, -y, P=1), within=(None, Box(0)), backend=backend).x
    assert distance(x[:n], scipy.optimize.isotonic_regression(y).x) < 1e-9


@pytest.mark.parametrize("radius", [1e-8, 1, 1e3, 1e12])
def test_a_trust_region(radius):
    curvatures = np.geomspace(1e-6, 1, 12)
    c = gaussian(12)

    def excess(log_shift):
        return size(c / (curvatures + np.exp(log_shift))) - radius

    shift = np.exp(scipy.optimize.brentq(excess, -99, 99, xtol=1e-15)) if excess(-99) > 0 else 0
    rotation = np.linalg.qr(gaussian(12, 12))[0]
    x = solve(Game.monotone(rotation * curvatures @ rotation.T, rotation @ c), within=Ball(radius)).x
    assert size(x) <= radius
    assert distance(x, -rotation @ (c / (curvatures + shift))) < 1e-9 * size(x)


@pytest.mark.parametrize("rtol", [1e-2, None])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_gap_bounds_the_exact_one(dtype, rtol, backend):
    A, a, b = (gaussian(*shape).astype(dtype) for shape in [(9, 7), (9,), (7,)])
    result = solve(Game.bilinear(A, a, b), within=(Simplex(), Box(-0.3, 0.7)), rtol=rtol, backend=backend)
    u, v = np.split(rational(to_host(result.x)), [9])
    A, a, b = rational(A), rational(a), rational(b)
    assert all(Fraction(-0.3) <= entry <= Fraction(0.7) for entry in v)
    best_for_v = a @ u + sum(max(Fraction(-0.3) * slope, Fraction(0.7) * slope) for slope in u @ A + b)
    best_for_u = b @ v + min(A @ v + a)
    assert best_for_v - best_for_u <= result.gap < max(best_for_v - best_for_u, 0) + 1e-12


@pytest.mark.parametrize(("of_u", "of_v", "of_payoff"), [(1e-9, 1e9, 1), (1e100, 1e100, 1e250), (1e-90, 3, 1e-200)])
def test_units_change_nothing(of_u, of_v, of_payoff):
    A, a, b = gaussian(8, 6), gaussian(8), gaussian(6)
    plain = solve(Game.bilinear(A, a, b), within=(Ball(2), Box(-1, 1)))
    game = Game.bilinear(A * (of_payoff / of_u / of_v), a * (of_payoff / of_u), b * (of_payoff / of_v))
    result = solve(game, within=(Ball(2 * of_u), Box(-of_v, of_v)))
    assert distance(result.x / np.repeat([of_u, of_v], [8, 6]), plain.x) < 1e-12
    assert result.residual < 1e-14
    assert result.gap < 1e-11 * of_payoff


@pytest.mark.parametrize("seed", range(8))
def test_a_sparse_quadratic_program_with_a_unit_for_each_entry(seed):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((24, 20)) * (rng.random((24, 20)) < 0.15)
    root = rng.standard_normal((24, 24)) * (np.arange(24) < 16)[:, None]
    P = root @ root.T
    b = -A.T @ rng.uniform(0.1, 2, 24) - 0.1
    plain = solve(Game.quadratic(A, b=b, P=P), within=(Box(0.1, 2), Box(0))).x[:24]

    of_u = 10 ** (rng.uniform(-5, 5, 24) + rng.uniform(-8, 8))
    of_v = 10 ** (rng.uniform(-5, 5, 20) + rng.uniform(-8, 8))
    game = Game.quadratic(of_u[:, None] * A * of_v, b=b * of_v, P=of_u[:, None] * P * of_u)
    u = solve(game, within=(Box(0.1 / of_u, 2 / of_u), Box(0))).x[:24] * of_u
    # The entries that P leaves out are not unique.
    assert distance(u[:16], plain[:16]) < 1e-9
    assert (u @ A + b).max() < 1e-9


def test_a_small_block_or_a_huge_cost_hides_no_error():
    c = np.array([-1, -1e-14, 1e20])
    x = solve(Game.monotone(np.eye(3), c), [1, 0, 0], within=Box(0)).x
    np.testing.assert_allclose(x, [1, 1e-14, 0], rtol=1e-9)


@pytest.mark.parametrize("bound", [1e6, 1e12])
def test_a_far_bound_that_holds(bound):
    A, a, b = gaussian(14, 4), gaussian(14), gaussian(4)
    u = solve(Game.bilinear(A, a, b), within=(Box(0, bound), None)).x[:14]
    exact = scipy.optimize.linprog(a, A_eq=A.T, b_eq=-b / bound, bounds=(0, 1)).x
    assert u.max() == bound
    assert distance(u / bound, exact) < 1e-6


def test_a_far_bound_that_does_not_hold():
    game = Game.bilinear(gaussian(6, 6), gaussian(6), gaussian(6, seed=1))
    assert distance(solve(game, within=(Box(-1e300, 1e300), Ball(1e30))).x, solve(game).x) < 1e-12


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("A", "a", "b", "within"),
    [
        ([[1.0], [-1]], [-1, 0], [0], (Box(0), None)),
        ([[1.0], [-1]], [1, -1 - 1e-7], [0], (Box(0), None)),
        ([[1.0], [1]], [1, 1], [1], (Box(0), None)),
        ([[1.0], [1]], [0, 0], [-2], (Simplex(), None)),
        ([[3.0], [4]], [0, 0], [5.001], (Ball(1), Box(0))),
        ([[0.0]], [1], [0], (None, Simplex())),
    ],
    ids=["unbounded", "barely", "infeasible", "off the simplex", "off the ball", "no coupling"],
)
def test_a_ray_proves_that_there_is_no_equilibrium(A, a, b, within, form, backend):
    with pytest.raises(NoEquilibriumError, match="go on for ever") as caught:
        solve(Game.bilinear(in_form(np.array(A), form, backend), a, b), within=within, backend=backend)
    assert caught.value.residual > 0


def test_a_slope_that_rounding_could_hide_at_a_large_x_is_not_returned():
    A = np.array([[1.0, 1], [-1, -1], [0, 1]])
    with pytest.raises((NoEquilibriumError, ConvergenceError)):
        solve(Game.bilinear(A, [1, -1 - 1e-9, 1], [-1, -2]), within=(Box(0), None))


def test_starts(backend):
    game = Game.bilinear([[1.0], [1]], b=[-1])
    starts = np.array([[[0.25, 0.75, 0], [1e9, -1e9, 5]]])
    result = solve(game, starts, within=(Box(0), None), backend=backend)
    x = to_host(result.x)
    assert x.shape == starts.shape
    assert result.residual.shape == result.gap.shape == (1, 2)
    assert (x[0, 0] == starts[0, 0]).all()
    assert x[0, 1, :2].sum() == pytest.approx(1, abs=1e-12)


def test_a_budget_ends_with_the_best_feasible_point():
    game = Game.bilinear(in_form(gaussian(30, 30), "operator"))
    seen = []
    with pytest.raises(ConvergenceError, match="max_calls") as caught:
        solve(game, within=SIMPLICES, max_calls=300, progress=lambda calls, residual: seen.append((calls, residual)))
    assert caught.value.x.min() >= 0
    assert caught.value.x.sum() == pytest.approx(2)
    assert seen == sorted(seen, key=lambda pair: pair[0])
    assert seen[-1][0] <= 320
    assert seen[-1][1] < seen[0][1]


def test_a_tolerance_below_rounding_is_refused():
    with pytest.raises(ConvergenceError, match="rounding"):
        solve(Game.bilinear(gaussian(9, 9), gaussian(9)), within=(Ball(1), Simplex()), rtol=1e-25)


def test_sets_that_limit_nothing_or_leave_one_point():
    game = Game.bilinear(gaussian(3, 3), gaussian(3), gaussian(3, seed=1))
    assert (solve(game, within=(None, Ball(np.inf))).x == solve(game).x).all()
    assert solve(game, within=(Ball(0), Box([1, 2, 3], [1, 2, 3]))).x.tolist() == [0, 0, 0, 1, 2, 3]
    assert solve(game).gap is None


def test_a_set_cannot_be_changed():
    lower = np.zeros(2)
    box = Box(lower, 1)
    lower[0] = 5
    for same in (box, copy.deepcopy(box), pickle.loads(pickle.dumps(box))):
        assert same.lower.tolist() == [0, 0]
    with pytest.raises(ValueError, match="read-only"):
        box.lower[0] = 5
    with pytest.raises(AttributeError):
        box.upper = 3


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: (Box([0, 2], 1), None), ValueError, "empty.*entry 1"),
        (lambda: (Box(np.inf), None), ValueError, "empty"),
        (lambda: (Box([0, 0], [1, 1, 1]), None), ValueError, "2 entries, but upper has 3"),
        (lambda: (Box(np.nan), None), ValueError, "NaN"),
        (lambda: (Box(0, None), None), TypeError, "infinity"),
        (lambda: (Box([[0, 0]]), None), ValueError, "a number or a vector"),
        (lambda: (None, Box([0, 0])), ValueError, "v has 3"),
        (lambda: (Ball(-1), None), ValueError, "not negative"),
        (lambda: (Simplex, None), TypeError, r"Simplex\(\)"),
        (lambda: (0, 1), TypeError, "Box"),
        (Simplex, ValueError, "takes a pair"),
    ],
)
def test_bad_sets(build, error, message):
    with pytest.raises(error, match=message):
        solve(Game.bilinear(np.ones((2, 3))), within=build())


def test_a_game_without_players_takes_one_set():
    with pytest.raises(ValueError, match="no players"):
        solve(Game([[0, 1], [-1, 0]]), within=SIMPLICES)
