import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from helpers import FORMS, G3, J, build, distance, in_form, size
from hypothesis import given
from hypothesis import strategies as st

from refimpl import ConvergenceError, Game, NoEquilibriumError, solve
from refimpl._core.arrays import to_host
from refimpl.testing.games import bilinear_game, orthogonal, skew_game
from refimpl.testing.strategies import decades


def planted(shape, condition, seed=0):
    """A singular game, a start, an offset, the nearest equilibrium and a unit vector of the kernel."""
    rng = np.random.default_rng(seed)
    rank = max(1, (shape // 2 if isinstance(shape, int) else min(shape)) - 2)
    omega = np.logspace(0, -np.log10(condition), rank)
    if isinstance(shape, int):
        known = skew_game(omega, orthogonal(shape, rng))
    else:
        known = bilinear_game(omega, *(orthogonal(n, rng) for n in shape))
    x0, centre = rng.standard_normal((2, len(known.G)))
    moving = known.Q[:, : 2 * rank]
    return known, x0, -known.G @ centre, x0 + moving @ (moving.T @ (centre - x0)), known.Q[:, -1]


@given(
    st.integers(3, 20) | st.tuples(st.integers(2, 12), st.integers(1, 12)),
    decades(0, 7),
    st.sampled_from(FORMS),
    st.sampled_from([1, 1e-200, 1e200]),
)
def test_it_finds_the_nearest_equilibrium(backend, shape, condition, form, scale):
    known, x0, c, nearest, _ = planted(shape, condition)
    result = solve(build(known, c * scale, form, backend), x0 * scale, backend=backend)
    assert distance(result.x / scale, nearest) <= 1e-6 * size(nearest)
    assert result.residual <= 1e-10


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("condition", [10, 1e4, 1e7])
@pytest.mark.parametrize("shape", [221, (150, 90)])
def test_larger_games_go_by_restarts(backend, shape, condition, form):
    known, x0, c, nearest, kernel = planted(shape, condition)
    for tolerated in (0, 1e-11):
        result = solve(build(known, c + tolerated * size(c) * kernel, form, backend), x0, backend=backend)
        assert distance(result.x, nearest) <= 1e-6 * size(nearest)
    for share in (1e-9, 1e-3):
        with pytest.raises(NoEquilibriumError) as raised:
            solve(build(known, c + share * size(c) * kernel, form, backend), x0, backend=backend)
        assert raised.value.residual == pytest.approx(share, rel=1e-2)


@pytest.mark.parametrize("form", FORMS)
def test_small_cases(backend, form):
    options = {"backend": backend}
    assert distance(solve(Game(in_form(J, form, backend), [1, 2]), **options).x, [2, -1]) < 1e-15
    zero = in_form(np.zeros((3, 3)), form, backend)
    assert solve(Game(zero), [1, 2, 3], **options).x.tolist() == [1, 2, 3]
    for G in (zero, in_form(G3, form, backend)):
        with pytest.raises(NoEquilibriumError, match="kernel"):
            solve(Game(G, [3, -2, 1]), **options)


def test_stacks_and_float32(backend):
    known, x0, c, nearest, _ = planted((9, 5), 10)
    game = known.scaled(1, np.float32).game(c.astype(np.float32))
    result = solve(game, np.stack([x0, nearest]).astype(np.float32), backend=backend)
    assert result.x.dtype == np.float32
    assert distance(result.x, [nearest, nearest]) < 1e-4


@pytest.mark.parametrize("structure", ["banded", "random"])
def test_a_large_sparse_game(backend, structure):
    n, rng = 20_000, np.random.default_rng(0)
    if structure == "banded":
        A = sp.diags([1.0, -1.0], [0, 1], shape=(n, n + 1), format="csr")
    else:
        A = sp.eye(n, n + 1) * 3 + sp.csr_array((rng.random(3 * n), rng.integers(0, n, (2, 3 * n))), (n, n + 1))
    centre = np.concatenate([rng.standard_normal(n), A.T @ rng.standard_normal(n)])
    result = solve(Game.bilinear(A, -A @ centre[n:], -A.T @ centre[:n]), backend=backend)
    assert result.solver == ("direct" if structure == "banded" else "minres")
    assert distance(result.x, centre) <= 1e-6 * size(centre)


def test_a_spent_budget_raises_with_the_best_iterate(backend):
    known, _, c, _, _ = planted(221, 1e4)
    game, seen = build(known, c, "operator", backend), []
    with pytest.raises(ConvergenceError, match="cannot tell") as raised:
        solve(game, max_calls=50, backend=backend, progress=lambda calls, _: seen.append(calls))
    assert size(game.field(raised.value.x)) < size(c) / 2
    assert 40 < seen[-1] <= 55


@pytest.mark.parametrize("name", ["plskz362", "illc1850", "well1033", "ash219", "lp_afiro", "lp_e226", "west0479"])
def test_real_matrices(backend, data, name):
    M = scipy.io.mmread(next((data / "matrices").glob(f"{name}.mtx*")), spmatrix=False).tocsr()
    G = M if name == "plskz362" else sp.bmat([[None, M], [-M.T, None]])
    c = -G @ np.random.default_rng(0).standard_normal(G.shape[0])
    game = Game(M, c) if name == "plskz362" else Game.bilinear(M, c[: M.shape[0]], -c[M.shape[0] :])
    assert size(G @ to_host(solve(game, backend=backend).x) + c) <= 1e-10 * size(c)


def test_a_least_squares_problem_has_no_equilibrium(backend, data):
    A, a = (scipy.io.mmread(data / "matrices" / f"illc1850{part}.mtx.gz", spmatrix=False) for part in ("", "_rhs1"))
    with pytest.raises(NoEquilibriumError) as raised:
        solve(Game.bilinear(A, a.ravel()), backend=backend)
    assert raised.value.residual * size(a) == pytest.approx(1.2781393, rel=1e-6)


def test_cards_schooling_coefficient(backend, data):
    table = np.genfromtxt(data / "iv" / "card.csv.bz2", delimiter=",", names=True)
    names = ["exper", "expersq", "black", "smsa", "south", "smsa66", *(f"reg66{i}" for i in range(2, 10))]
    controls = [np.ones(len(table)), *(table[name] for name in names)]
    X, Z = (np.column_stack([table[name], *controls]) for name in ("educ", "nearc4"))
    game = Game.bilinear(-X.T @ Z / len(table), b=Z.T @ table["lwage"] / len(table))
    assert float(solve(game, backend=backend).x[0]) == pytest.approx(0.1315038, abs=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("length", "weights"), [(3000, (40, 3)), (20_000, (1, 5))])
def test_a_float32_regression_on_a_long_time_axis(backend, form, length, weights):
    X = np.column_stack([np.ones(length), np.arange(length)]).astype(np.float32)
    result = solve(Game.bilinear(in_form(X.T, form, backend), b=-X @ np.float32(weights)), backend=backend)
    np.testing.assert_allclose(to_host(result.x)[:2], weights, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_float32_gaussian_matrix_has_no_kernel(backend, seed):
    A = np.random.default_rng(seed).standard_normal((1000, 1000)).astype(np.float32)
    result = solve(Game.bilinear(A, np.ones(1000, np.float32)), backend=backend)
    exact = np.linalg.solve(A.astype(float), -np.ones(1000))
    assert distance(result.x[1000:], exact) <= min(1e-6 * size(exact), result.error_estimate)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [40, 400])
def test_a_computed_product_of_low_rank_has_its_kernel(backend, n, dtype):
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((2, n, n // 2)).astype(dtype)
    A, v = left @ right.T, right @ rng.standard_normal(n // 2).astype(dtype)
    result = solve(Game.bilinear(A, -A @ v), backend=backend)
    assert distance(result.x[n:], v) <= (1e-4 if dtype == np.float32 else 1e-8) * size(v)
    with pytest.raises(NoEquilibriumError):
        solve(Game.bilinear(A, np.ones(n, dtype)), backend=backend)


def test_the_error_of_the_decomposition_does_not_hide_a_kernel(backend):
    assert distance(solve(Game.bilinear(np.ones((30, 3000)), np.ones(30)), backend=backend).x[30:], -1 / 3000) < 1e-15


@pytest.mark.parametrize(
    ("n", "every", "small", "dtype"), [(3000, 200, 1e-4, np.float32), (600_000, 600_000, 1e-7, np.float64)]
)
def test_a_few_small_singular_values_among_many_are_not_lost(backend, n, every, small, dtype):
    diagonal = np.ones(n, dtype)
    diagonal[::every] = small
    result = solve(Game.bilinear(sp.diags_array(diagonal), -diagonal), backend=backend)
    np.testing.assert_allclose(to_host(result.x)[n:], 1, rtol=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n", [3, 300])
def test_a_huge_x_does_not_excuse_a_part_of_c_in_the_kernel(backend, form, n):
    diagonal, a = np.ones(n), np.zeros(n)
    diagonal[1:3], a[1:3] = (1e-7, 0), (1, 4e-9)
    with pytest.raises(NoEquilibriumError) as raised:
        solve(Game.bilinear(in_form(np.diag(diagonal), form, backend), a), backend=backend)
    assert raised.value.residual == pytest.approx(4e-9)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("far", "rtol"), [(1e12, 1e-6), (1e200, None)])
def test_a_far_start_costs_no_accuracy(backend, form, far, rtol):
    A = sp.diags([-1, 5, 1.5], [-1, 0, 1], shape=(400, 400)).toarray()
    start = far * np.cos(np.arange(800))
    game = Game.bilinear(in_form(A, form, backend), -A.sum(axis=1), -A.sum(axis=0))
    result = solve(game, start, rtol=rtol, backend=backend)
    assert distance(result.x, np.ones(800)) <= 10 * result.error_estimate < 1e-5
    assert not solve(game.homogeneous(), start, rtol=rtol, backend=backend).x.any()


def test_a_start_so_far_that_its_rounding_hides_the_answer_is_refused(backend):
    with pytest.raises(ConvergenceError, match="nearer x0"):
        solve(Game(G3, G3[0]), 1e14 * G3[1], backend=backend)


def test_a_far_start_does_no_harm_to_a_player_without_a_kernel(backend):
    A = sp.diags([1.0, -1.0], [0, -1], shape=(8001, 8000))
    v = np.random.default_rng(0).standard_normal(8000)
    start = np.concatenate([np.ones(8001), 1e12 * np.cos(np.arange(8000))])
    result = solve(Game.bilinear(A, -A @ v), start, backend=backend)
    assert distance(result.x, np.concatenate([np.ones(8001), v])) < 1e-8 * size(v)


def test_a_large_matrix_of_zeros(backend):
    zero = sp.csr_array((30_000, 3000))
    assert (solve(Game.bilinear(zero), np.ones(33_000), backend=backend).x == 1).all()
    with pytest.raises(NoEquilibriumError):
        solve(Game.bilinear(zero, np.ones(30_000)), backend=backend)
