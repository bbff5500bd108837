"""The short cuts that everyday calls take. Each must keep the promises of the general path, or hand over to it."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import distance, eps, frozen, orthogonality, size, skew

from refimpl import Game, NoEquilibriumError, Stepper, cayley, oracle, solve, step, step_batch
from refimpl._core.arrays import row_norms, to_host
from refimpl.backend import NUMPY, Backend, resolve
from refimpl.derivatives import step_jvp

KINDS = ("skew", "rank two", "bilinear", "sparse", "quadratic", "monotone")


def rank_two(n, seed=0):
    """Two players with a payoff of rank one, and ‖G‖ = 1. Elimination without pivoting does worst on these."""
    rng = np.random.default_rng(seed)
    u, v = np.sign(rng.standard_normal((2, n)))
    u[n // 2 :] = 0
    v[: n // 2] = 0
    return (np.outer(u, v) - np.outer(v, u)) / (size(u) * size(v))


def game_of(kind, n, dtype=float):
    rng = np.random.default_rng(n)
    c = rng.standard_normal(n).astype(dtype)
    p = n // 3
    A = (rng.standard_normal((p, n - p)) / np.sqrt(4 * n)).astype(dtype)
    if kind == "skew":
        return Game(skew(n).astype(dtype), c)
    if kind == "rank two":
        return Game(rank_two(n).astype(dtype))
    if kind == "monotone":
        return Game.monotone((skew(n) + np.diag(rng.random(n))).astype(dtype), c)
    if kind == "quadratic":
        return Game.quadratic(A, c[:p], c[p:], P=A @ A.T + np.eye(p, dtype=dtype), Q=0.1)
    return Game.bilinear(sp.csr_array(A * (abs(A) > A.std())) if kind == "sparse" else A, c[:p], c[p:])


def assert_as_promised(result, game, x, eta):
    exact, _ = oracle.certify(game.toarray(), game.offset, np.atleast_2d(x), eta, float)
    errors = row_norms(np.atleast_2d(to_host(result.x)) - exact)
    scales = np.maximum(row_norms(np.atleast_2d(x)), row_norms(exact))
    assert result.x.dtype == result.midpoint.dtype == x.dtype
    assert (errors <= to_host(result.error_bound)).all()
    assert (errors <= 50 * np.sqrt(game.n) * eps(x) * (1 + eta / 2 * game.norm_estimate) * scales).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n", [3, 7, 50, 127, 129, 200])
@pytest.mark.parametrize("kind", KINDS)
def test_one_small_step_and_a_stored_one_keep_their_bounds(backend, kind, n, dtype):
    game = game_of(kind, n, dtype)
    states = frozen(np.random.default_rng(1).standard_normal((3, n)).astype(dtype))
    for eta in (1e-9, 0.7, 30.0, 3e3, 1e8):
        stepper = Stepper(game, eta, backend=backend)
        results = [step(game, states[0], eta, backend=backend), stepper(states[0])]
        for result in results:
            assert_as_promised(result, game, states[0], eta)
            assert eta > 1 or result.error_bound < 1e4 * eps(states) * size(states[0])
        assert_as_promised(stepper(states), game, states, eta)


def test_a_small_step_makes_no_operator_and_a_stepper_no_product(backend, monkeypatch):
    game = game_of("bilinear", 200)
    if resolve(backend).xp is np:
        assert Stepper(game, 1, backend=backend)(np.ones(200)).operator_calls == 0
    monkeypatch.setattr(Game, "operator", None)
    assert step(game, np.ones(200), 1, backend=backend).solver == "direct"


@pytest.mark.parametrize(("n", "eta"), [(2, 0.3), (5, 7.0), (9, 300.0), (64, 30.0)])
def test_repeated_small_steps_do_not_drift(backend, n, eta):
    game = Game(rank_two(n) + (skew(n) if n == 5 else 0))
    stepper = Stepper(game, eta, backend=backend)
    steps = 300 if backend == "cupy" else 5000
    for take_step in (stepper, lambda x: step(game, x, eta, backend=backend)):
        start = x = np.random.default_rng(n).standard_normal(n)
        for _ in range(steps):
            x = take_step(x).x
        assert abs(size(x) / size(start) - 1) < steps * eps(start) / 2


@pytest.mark.parametrize("G_scale", [1e-300, 1.0, 1e300])
@pytest.mark.parametrize("x_scale", [1e-200, 1e-129, 1e-100, 1e129, 1e200])
@pytest.mark.parametrize("eta", [1e-8, 1.0])
def test_a_small_step_scales(backend, G_scale, x_scale, eta):
    G = skew(6)
    x = np.arange(1.0, 7)
    game = Game(G * G_scale)
    expected = oracle.step(Game(G), x, eta).x
    eta /= G_scale
    for result in (step(game, x * x_scale, eta, backend=backend), Stepper(game, eta, backend=backend)(x * x_scale)):
        assert distance(result.x / x_scale, expected) < 1e-14
        assert 0 < result.error_bound / x_scale < 1e-12


def test_a_small_step_takes_any_layout_and_returns_arrays_of_its_own(backend):
    game = Game(np.asfortranarray(skew(8)))
    x = np.arange(16.0)[::-2]
    for given in (x, x.astype(int), x.astype(">f8"), x.tolist()):
        for result in (step(game, given, 1, backend=backend), Stepper(game, 1, backend=backend)(given)):
            assert distance(result.x, oracle.step(game, x, 1).x) <= result.error_bound
            assert not np.shares_memory(to_host(result.x), to_host(result.midpoint))
            assert not np.shares_memory(to_host(result.x), x)


def test_a_game_that_has_been_stepped_is_the_same_game(backend):
    """A derivative drops c and a pickle is made, though the game keeps its plain arrays."""
    fresh = game_of("monotone", 6)
    used = game_of("monotone", 6)
    x = np.ones(6)
    step(used, x, 1, backend=backend)
    assert len(pickle.dumps(used)) == len(pickle.dumps(fresh))
    tangent = step_jvp(used, x, 1, dx=x, backend=backend)
    assert distance(tangent, step(Game.monotone(fresh.toarray()), x, 1).x) < 1e-14


def test_a_small_step_is_not_believed_if_its_factors_are_wrong():
    class Sloppy(Backend):
        calls = 0

        def lu(self, M):
            self.calls += 1
            return super().lu(M * 1.001)

    backend = Sloppy()
    game = game_of("skew", 40)
    result = step(game, np.ones(40), 1, backend=backend)
    assert backend.calls > 1
    assert distance(result.x, oracle.step(game, np.ones(40), 1).x) < 1e-13


@pytest.mark.parametrize("kind", ["skew", "rank two", "monotone"])
@pytest.mark.parametrize("eta", [0.1, 30.0, 1e3])
def test_a_large_step_is_exact_though_its_factors_are_float32(backend, kind, eta):
    dtypes = []

    class Recording(type(resolve(backend))):
        def lu(self, M):
            dtypes.append(M.dtype)
            return super().lu(M)

    game = game_of(kind, 601)
    x = np.random.default_rng(0).standard_normal(601)
    result = step(game, x, eta, backend=Recording())
    assert dtypes[0] == np.float32
    assert_as_promised(result, game, x, eta)
    if kind == "rank two":
        assert abs(size(result.x) / size(x) - 1) < 1e-14


@pytest.mark.parametrize("eta", [0.01, 3.0])
def test_a_large_sparse_step_meets_its_tolerance_through_float32(backend, eta):
    """The rows have uneven lengths, so that numba reorders them, and one is longer than a byte can count."""
    rng = np.random.default_rng(0)
    A = sp.random_array((30_011, 25_000), density=1e-4, rng=rng, format="lil")
    A[7, :300] = 0.01
    G = sp.block_array([[None, A], [-A.T, None]], format="csr")
    x = rng.standard_normal(G.shape[0])
    for game in (Game.bilinear(A), Game(G)):
        result = step(game, x, eta, backend=backend)
        m = to_host(result.midpoint)
        assert result.solver == "minres"
        assert 2 * size(x - m - eta / 2 * (G @ m)) <= result.error_bound < 1.1e-10 * size(x)
        assert abs(size(result.x) / size(x) - 1) < 1e-14


@pytest.mark.parametrize(("dtype", "promise"), [(np.float64, 1e-12), (np.float32, 1e-4)])
@pytest.mark.parametrize(("count", "n"), [(1, 5), (3, 16), (40, 17), (40, 33), (1, 65), (6, 128), (1, 129), (2, 300)])
def test_cayley_is_orthogonal_where_elimination_by_halves_is_not(backend, count, n, dtype, promise):
    for G in (rank_two(n), skew(n)):
        stack = frozen(np.tile(G.astype(dtype), (count, 1, 1)))
        for eta in (0.1, 8.0, 30.0, 60.0, 128.0, 250.0, 5000.0):
            # One matrix of each stack is far stiffer than the others.
            etas = np.full(count, eta)
            etas[1:2] *= 1e4
            R = to_host(cayley(stack, etas, backend=backend))
            assert R.dtype == dtype
            assert R.flags.c_contiguous
            assert orthogonality(R) <= promise
            exact = np.linalg.solve(np.eye(n) + eta / 2 * stack[0].astype(float), 2 * np.eye(n)) - np.eye(n)
            assert abs(R[0] - exact).max() <= promise * max(1, eta / 250)


@pytest.mark.parametrize("n", [4, 100, 450])
@pytest.mark.parametrize(("bad", "message"), [(0.5, "not skew"), (np.nan, "NaN"), (np.inf, "inf")])
def test_one_bad_entry_is_found_wherever_it_is(backend, n, bad, message):
    for i, j in ((0, n - 1), (n - 1, 1), (n - 1, n - 1), (n // 2, n // 2 - 1)):
        G = skew(n)
        G[i, j] += bad
        if bad == np.inf and i != j:
            G[j, i] = -np.inf
        for call in (Game, lambda G: cayley(G, 1, backend=backend), lambda G: step_batch(G, None, np.ones(n), 1)):
            with pytest.raises(ValueError, match=message):
                call(G)


def test_a_matrix_that_is_skew_up_to_rounding_is_taken_as_its_skew_part(backend):
    for n in (6, 100, 300):
        G = skew(n) * (1 + 8e-15 * np.tri(n))
        skew_part = (G - G.T) / 2
        assert (Game(G).matrix == skew_part).all()
        assert distance(cayley(G, 3, backend=backend), cayley(skew_part, 3, backend=backend)) == 0


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_batch_of_larger_games_is_stepped_one_by_one(backend, dtype):
    G = np.array([skew(70), rank_two(70), rank_two(70)], dtype)
    x = np.random.default_rng(0).standard_normal((3, 70)).astype(dtype)
    etas = [1.0, 20.0, 1e6]
    result = step_batch(G, None, x, etas, backend=backend)
    for k, eta in enumerate(etas):
        assert distance(result.x[k], oracle.step(Game(G[k]), x[k].astype(float), eta).x) <= result.error_bound[k]
        assert abs(size(result.x[k]) / size(x[k]) - 1) < 20 * eps(x)


def with_singular_values(values, seed=0):
    rng = np.random.default_rng(seed)
    U, V = np.linalg.qr(rng.standard_normal((2, len(values), len(values))))[0]
    return (U * values) @ V.T, U, V


@pytest.mark.parametrize("smallest", [0.3, 1e-5, 1e-10])
def test_a_square_game_is_solved_by_one_lu(backend, smallest):
    factored = []

    class Recording(type(resolve(backend))):
        def lu(self, M):
            factored.append(M.shape)
            return super().lu(M)

    A, _, _ = with_singular_values(np.geomspace(1, smallest, 60))
    u, v = np.random.default_rng(1).standard_normal((2, 60))
    result = solve(Game.bilinear(A, -A @ v, -A.T @ u), np.ones((2, 120)), backend=Recording())
    assert (result.solver, factored) == ("direct", [(60, 60)])
    for x, estimate in zip(result.x, result.error_estimate, strict=True):
        assert distance(x, np.concatenate([u, v])) <= estimate < 1e-13 / smallest * size(x)


@pytest.mark.parametrize("smallest", [0.0, 1e-17, 2e-16])
@pytest.mark.parametrize("seed", range(3))
def test_lu_does_not_hide_a_kernel(backend, smallest, seed):
    A, U, V = with_singular_values(np.r_[np.linspace(1, 0.5, 59), smallest], seed)
    a = U[:, :-1] @ np.ones(59)
    start = np.r_[U[:, -1], 2 * V[:, -1]]
    nearest = start - np.r_[np.zeros(60), np.linalg.pinv(A, 1e-8) @ a]
    assert distance(solve(Game.bilinear(A, a), start, backend=backend).x, nearest) < 1e-12
    with pytest.raises(NoEquilibriumError):
        solve(Game.bilinear(A, a + 1e-3 * U[:, -1]), backend=backend)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_matrix_on_which_lu_is_unstable_is_still_solved(backend, transposed):
    """Wilkinson's matrix is well conditioned, but partial pivoting doubles its last column in each step."""
    A = np.eye(90) - np.tri(90, k=-1)
    A[:, -1] = 1
    A = A.T if transposed else A
    u, v = np.random.default_rng(0).standard_normal((2, 90))
    assert distance(solve(Game.bilinear(A, -A @ v, -A.T @ u), backend=backend).x, np.r_[u, v]) < 1e-11


def test_a_mild_sparse_step_does_not_estimate_the_fill(monkeypatch):
    rng = np.random.default_rng(0)
    A = sp.random_array((5000, 5000), density=6 / 5000, rng=rng)
    monkeypatch.setattr("refimpl.backend.fill.factorisation_flops", None)
    assert step(Game.quadratic(A, P=0.5, Q=0.5), np.ones(10_000), 2).solver == "minres"


def test_a_vector_update_is_the_same_on_every_backend(backend):
    kernels = resolve(backend)
    y, x = np.random.default_rng(0).standard_normal((2, 3, 9001))
    updated = kernels.asarray(y.copy())
    squared_norm = float(kernels.combine(updated, -0.5, kernels.asarray(x), 3.0))
    assert distance(updated, 3 * x - y / 2) < 1e-12
    assert squared_norm == pytest.approx(NUMPY.squared_norm(3 * x - y / 2), rel=1e-13)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_step_size_beyond_float32_does_no_harm_in_a_zero_game(backend, dtype):
    x = np.ones(60_000, dtype)
    result = step(Game(sp.csr_array((60_000, 60_000), dtype=dtype)), x, 1e300, solver="minres", backend=backend)
    assert distance(result.x, x) == 0
