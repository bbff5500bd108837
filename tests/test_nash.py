"""``nash``: its promises in rational arithmetic, known games, every form of input, and its use of memory."""

import tracemalloc
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import refimpl
from refimpl import ConvergenceError, nash
from refimpl._core.arrays import to_host
from refimpl.io.files import read_table
from refimpl.linear.mixed import payoffs, subgames
from validation.bench.nash import games
from validation.payoff_tables import KINDS, broken_promise, draw_table

RPS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])


def solved(A, given=None, rtol=1e-10, **options):
    """The answer to A, or to ``given``, which is another form of it. Every promise is checked exactly."""
    result = nash(A if given is None else given, **options)
    assert broken_promise(np.asarray(A), result, rtol) is None
    return result


def solve_generated(kind, count, sizes):
    random = np.random.default_rng([list(KINDS).index(kind), *sizes])
    for _ in range(count):
        solved(draw_table(random, kind, *random.integers(*sizes, size=2)))


@pytest.mark.parametrize("kind", KINDS)
def test_thousands_of_small_games(kind):
    solve_generated(kind, 200, (1, 9))


@pytest.mark.parametrize("kind", KINDS)
def test_the_interior_point_method_alone(kind, monkeypatch):
    monkeypatch.setattr(subgames, "LARGEST_TABLEAU", 0)
    solve_generated(kind, 12, (1, 30))


@pytest.mark.parametrize("kind", KINDS)
def test_games_that_are_solved_through_subgames(kind):
    solve_generated(kind, 1, (201, 260))


@pytest.mark.parametrize(
    "change",
    [
        {"gap": 0.0},
        {"gap": 1e-3},
        {"value": 0.2},
        {"row": np.array([0.5, 0.5, 0])},
        {"column": np.array([2 / 7, 5 / 7 + 1e-15])},
    ],
    ids=str,
)
def test_the_judge_finds_a_planted_fault(change):
    A = np.array([[3.0, -1], [-2, 1], [-3, -3]])
    assert broken_promise(A, replace(solved(A), **change), 1e-10)


@pytest.mark.parametrize(
    ("A", "value"),
    [
        ([[-7, 0, -7], [0, 0, -7], [-7, 0, 0], [0, 0, -2.3333333]], Fraction(-163333331, 93333333)),
        ([[-5, -1, -1, -2], [-900, -0.5, -0.5, -1], [-2, -3, -3, -4]], Fraction(-16, 5)),
        (
            [[0, 0, -3 / 7000, 1 / 900]] * 2 + [[1 / 2300, 1 / 2300, 1e-6, 1 / 400], [-1 / 500, -1 / 500, -1 / 300, 0]],
            Fraction(1e-6),
        ),
        ([[4, 2, 7]], 2),
        ([[4], [2], [7]], 7),
        ([[-3]], -3),
        (1.5e308 * RPS, 0),
    ],
)
def test_known_values(A, value, backend):
    result = solved(A, backend=backend)
    assert abs(Fraction(result.value) - value) <= result.gap


@pytest.mark.parametrize(("coins", "fields", "strategies"), [(30, 3, 496), (10, 5, 1001), (20, 4, 1771)])
def test_colonel_blotto(coins, fields, strategies):
    A = games.blotto(coins, fields)
    result = nash(A)
    assert A.shape == (strategies, strategies)
    assert abs(result.value) <= result.gap <= 2e-10
    assert (A @ result.column).max() - (result.row @ A).min() <= result.gap


def test_the_roshambo_bots(data):
    result = solved(read_table(str(data / "games" / "roshambo_bots.csv")).values)
    assert result.value == pytest.approx(0.3342515787874, abs=1e-11)
    assert np.count_nonzero(result.row) == 6


@pytest.mark.parametrize("offset", [1e3, -1e9, 1e15])
def test_an_offset_changes_only_the_value(offset):
    result = solved(np.eye(3) + offset)
    assert abs(result.row - 1 / 3).max() < 1e-15
    assert result.value == offset + 1 / 3
    assert bool(result.value_remainder) == (abs(offset) > 1e6)


@pytest.mark.parametrize("A", [np.eye(2, dtype=int) - 2**60, np.eye(2, dtype=np.uint64) + 2**63, RPS * (2**63 - 1)])
def test_integers_that_floats_would_round(A):
    solved(A)


def test_lists_integers_and_booleans():
    for given in (RPS.tolist(), RPS.astype(np.int8), RPS > 0, np.asfortranarray(RPS), sp.coo_matrix(RPS)):
        result = nash(given)
        assert result.row.dtype == np.float64
        assert abs(result.column - 1 / 3).max() < 1e-15


def test_a_data_frame():
    pandas = pytest.importorskip("pandas")
    solved(RPS, pandas.DataFrame(RPS, columns=["rock", "paper", "scissors"]))


@pytest.mark.parametrize("n", [5, 250])
def test_float32_stays_float32_and_its_gap_holds(n):
    A = games.gaussian(n, seed=1).astype(np.float32) + 100
    assert solved(A, rtol=1e-5).row.dtype == np.float32


@pytest.mark.parametrize("form", [sp.csr_array, aslinearoperator])
@pytest.mark.parametrize("room", [0, payoffs.LARGEST_SUBGAME], ids=["products alone", "with subgames"])
def test_sparse_and_matrix_free(form, room, backend, monkeypatch):
    if backend == "cupy" and form is aslinearoperator:
        pytest.skip("SciPy's operators do not run on a GPU")
    monkeypatch.setattr(payoffs, "_EXPANDED_AT_ONCE", 0)
    monkeypatch.setattr(payoffs.Payoffs, "largest_subgame", room)
    random = np.random.default_rng(0)
    A = sp.diags_array([random.uniform(1, 2, 240), -random.random(239)], offsets=[0, 1]) * 1e-30
    A = sp.vstack([A, 0.5 * A.tocsr()[:20] - 1e-31 * sp.eye_array(20, 240)]).tocsr()
    result = solved(A.toarray(), form(A), backend=backend)
    assert not to_host(result.row)[240:].all()


def test_an_operator_with_an_offset():
    A = games.low_rank(510, seed=1) + 1e9
    solved(A, aslinearoperator(A))


def test_a_huge_operator_with_few_strategies_that_matter():
    random = np.random.default_rng(0)
    U = np.column_stack([random.standard_normal((20_000, 5)), np.full(20_000, 50.0)])
    V = np.vstack([random.standard_normal((5, 20_000)), np.ones(20_000)])
    result = nash(aslinearoperator(U) @ aslinearoperator(V))
    assert (U @ (V @ result.column)).max() - (result.row @ U @ V).min() <= result.gap < 1e-8


def test_a_huge_sparse_game_needs_only_products():
    weights = np.random.default_rng(0).uniform(0.01, 1, 30_000) ** 2
    result = nash(sp.diags_array(weights))
    assert abs(result.value - 1 / (1 / weights).sum()) <= result.gap <= 1e-10


def test_giving_up_keeps_the_best_result():
    A = games.sparse(6000, seed=1)
    with pytest.raises(ConvergenceError, match="max_calls") as caught:
        nash(A, max_calls=100)
    best = caught.value.x
    assert (A @ best.column).max() - (best.row @ A).min() <= best.gap < 1e-3
    assert best.operator_calls < 150


@pytest.mark.parametrize(
    "A", [games.gaussian(6, seed=1), sp.diags_array(np.linspace(1, 2, 6000))], ids=["dense", "sparse"]
)
def test_a_gap_below_rounding_is_refused(A):
    with pytest.raises(ConvergenceError, match="Rounding"):
        nash(A, rtol=1e-20)


def test_progress_is_shown_and_can_interrupt():
    A = games.gaussian(250, seed=1)
    seen = []
    nash(A, progress=lambda calls, gap: seen.append((calls, gap)))
    calls, gaps = np.transpose(seen)
    assert (np.diff(calls) >= 0).all()
    assert gaps[-1] < 1e-3 * gaps[0]

    def interrupt(calls, gap):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        nash(A, progress=interrupt)


@pytest.mark.parametrize(
    "A",
    [
        np.eye(400) + 0.01 * games.gaussian(400, seed=1) / 20,  # Every strategy is played.
        np.repeat(np.eye(200) * np.arange(1, 201), 2, axis=0).repeat(2, axis=1) + 1e-9 * games.gaussian(400, seed=1),
        np.pad(np.diag(np.linspace(1, 2, 330)), ((0, 70), (0, 0)), constant_values=-1).repeat(2, axis=1)[:, :600],
        games.tournament(400, seed=1),
    ],
    ids=["full support", "nearly repeated", "wide", "tournament"],
)
def test_memory_is_at_most_four_copies(A):
    tracemalloc.start()
    try:
        nash(A)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= 4 * A.nbytes


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        ([[1, np.nan]], {}, "NaN"),
        ([1, 2], {}, "one matrix"),
        (np.empty((0, 3)), {}, "not empty"),
        ([[1j]], {}, "complex"),
        (RPS, {"rtol": 0}, "rtol"),
        (RPS, {"max_calls": 0}, "max_calls"),
        (refimpl.Game.bilinear(RPS), {}, "not a Game"),
    ],
)
def test_bad_input(given, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nash(given, **options)
