import numpy as np
import pytest
from helpers import G3, J, distance, eps, frozen, orthogonality, skew
from hypothesis import given
from hypothesis import strategies as st

from refimpl import cayley, oracle, rotation_angle
from refimpl._core.arrays import to_host
from refimpl.testing.games import random_game
from refimpl.testing.strategies import decades, games

ORTHOGONAL = {"float64": 1e-12, "float32": 1e-4}


@given(games(max_size=20), decades(-8, 13))
def test_it_agrees_with_the_oracle_and_the_closed_form(backend, known, stiffness):
    n, eta = len(known.G), stiffness / (known.norm or 1)
    R = cayley(frozen(known.G), eta, backend=backend)
    allowed = 50 * np.sqrt(n) * eps(known.G) * (1 + stiffness / 2)
    assert R.dtype == known.G.dtype
    assert orthogonality(R) <= ORTHOGONAL[R.dtype.name]
    for expected in (oracle.cayley(known.G, eta).R, known.cayley(eta)):
        assert np.linalg.norm(to_host(R) - expected, 2) <= allowed


@given(games(max_size=20), decades(13, 300))
def test_it_is_orthogonal_at_every_step_size(backend, known, eta):
    assert orthogonality(cayley(known.G, eta, backend=backend)) <= ORTHOGONAL[known.G.dtype.name]


@given(st.integers(1, 36), st.integers(1, 70), st.sampled_from([np.float32, np.float64]))
def test_a_batch_may_mix_mild_and_stiff_steps(backend, n, count, dtype):
    G = np.stack([skew(n, seed) for seed in range(count)]).astype(dtype)
    eta = 10.0 ** np.random.default_rng(n).choice([-2, 0, 1, 1, 2, 3, 5, 9, 20], count)
    R = to_host(cayley(frozen(G), eta, backend=backend))
    assert orthogonality(R) <= ORTHOGONAL[R.dtype.name]
    hG = G * eta[:, None, None] / 2
    residual = np.linalg.norm((np.eye(n) + hG) @ R - (np.eye(n) - hG), axis=(1, 2))
    assert (residual <= 50 * n * eps(R) * (1 + eta)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("eta", [1, 100, 1e4, 1e8, 1e15])
@pytest.mark.parametrize("size", [65, 201, (150, 40)])
def test_large_singular_games_stay_orthogonal(backend, size, eta, dtype):
    known = random_game(size, "deficient", np.random.default_rng(0))
    R = cayley(known.G.astype(dtype), eta, backend=backend)
    assert orthogonality(R) <= ORTHOGONAL[R.dtype.name]
    assert distance(R, known.cayley(eta)) <= 50 * np.sqrt(len(R)) * eps(R) * (1 + eta / 2)


def test_known_answers(backend):
    assert distance(cayley(J, 3, backend=backend), np.array([[-5, -12], [12, -5]]) / 13) < 1e-15
    first_row = [0.28571428571428571, -0.85714285714314286, 0.42857142857085714]
    assert distance(cayley(G3, 1e12, backend=backend)[0], first_row) < 1e-12
    assert cayley([[0]], 1, backend=backend).tolist() == [[1]]


def test_precision_is_kept_or_refused(backend):
    assert cayley(J.astype(np.float32), np.float64(1), backend=backend).dtype == np.float32
    assert cayley(J.astype(int), 1, backend=backend).dtype == np.float64
    with pytest.raises(TypeError, match="float16"):
        cayley(J.astype(np.float16), 1, backend=backend)


def test_eta_broadcasts_over_views_of_any_layout(backend):
    G = np.stack([skew(10, seed) for seed in range(3)])[::-1, ::2, ::2].swapaxes(1, 2)
    eta = np.array([[0.5], [40.0]])
    assert distance(cayley(G, eta, backend=backend), oracle.cayley(G, eta).R) < 1e-13
    assert cayley(np.zeros((0, 3, 3)), 1, backend=backend).shape == (0, 3, 3)


@pytest.mark.parametrize(("dtype", "scale"), [(float, 1e-200), (float, 1e200), ("f", 1e-30), ("f", 1e30)])
def test_scaling_g_against_eta_changes_nothing(backend, dtype, scale):
    G = (skew(5) * scale).astype(dtype)
    assert distance(cayley(G, 3 / scale, backend=backend), oracle.cayley(skew(5), 3).R) < 50 * eps(G)


@pytest.mark.parametrize("n", [2, 7, 16, 33, 70])
@pytest.mark.parametrize(("value", "message"), [(5, r"G\[37, "), (np.nan, "NaN"), (np.inf, "inf")])
@pytest.mark.parametrize("column", [0, 1])
def test_one_bad_entry_in_a_batch_is_found(backend, n, value, message, column):
    G = np.tile(skew(n), (50, 1, 1))
    G[37, 1, column] = value
    with pytest.raises(ValueError, match=message):
        cayley(G, 1, backend=backend)


def test_nearly_skew_input_is_replaced_by_its_skew_part(backend):
    G = G3 + 1e-14 * np.eye(3)
    assert distance(cayley(G, 1e12, backend=backend), cayley(G3, 1e12, backend=backend)) == 0
    with pytest.raises(ValueError, match="not skew"):
        cayley(G3 + 1e-13 * np.eye(3), 1, backend=backend)


def test_rotation_angle():
    assert rotation_angle(1, 1) == pytest.approx(np.arctan2(0.8, 0.6), rel=1e-15)
    assert rotation_angle([0, 1e300, -1e300], 1e300).tolist() == [0, np.pi, -np.pi]
    assert rotation_angle(np.ones((2, 1), np.float32), [1, 2, 3]).dtype == np.float32
