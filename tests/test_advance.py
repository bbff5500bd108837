import numpy as np
import pytest
from helpers import G3, J, distance, eps, size
from hypothesis import given
from hypothesis import strategies as st

from refimpl import Game, advance, oracle
from refimpl._core.arrays import to_host
from refimpl.testing.strategies import decades, games, vectors


@given(games(), decades(-9, 6), st.integers(1, 12), st.data())
def test_it_equals_repeated_oracle_steps(backend, known, stiffness, steps, data):
    x0, c = (data.draw(vectors(len(known.G), known.G.dtype)) for _ in range(2))
    eta, game = stiffness / (known.norm or 1), known.game(c)
    states = [x0.astype(float)]
    for _ in range(steps):
        states.append(oracle.step(game, states[-1], eta).x)
    result = advance(game, x0, eta, steps, backend=backend)
    allowed = 50 * steps * eps(x0) * (1 + stiffness) * max(map(size, states))
    assert result.x.dtype == x0.dtype
    assert distance(result.x, states[-1]) <= min(
        allowed, result.error_bound + 4 * steps * 2**-52 * max(map(size, states))
    )
    assert distance(result.average, (np.mean(states[1:], axis=0) + np.mean(states[:-1], axis=0)) / 2) <= allowed


def test_a_trillion_steps_keep_the_orbit_and_average_to_its_centre(backend):
    result = advance(Game(J, [1, 2]), [[5, 3], [2, -1]], 0.3, 10**12, backend=backend)
    assert distance(result.average, [[2, -1], [2, -1]]) < 1e-10
    assert distance(result.x[0], [2, -1]) == pytest.approx(5, rel=1e-14)


def test_the_kernel_drifts(backend):
    kernel = np.array([3.0, -2, 1])
    result = advance(Game(G3, kernel), kernel, 0.5, 10**6, backend=backend)
    np.testing.assert_allclose(to_host(result.x), (1 - 5e5) * kernel, rtol=1e-13)
    np.testing.assert_allclose(to_host(result.average), (1 - 2.5e5) * kernel, rtol=1e-13)


def test_no_steps_give_a_copy_of_the_start(backend):
    x0 = np.ones(2)
    result = advance(Game(J), x0, 1, 0, backend=backend)
    assert result.x.tolist() == result.average.tolist() == [1, 1]
    assert not np.shares_memory(to_host(result.x), x0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("a", "centre"), [([0, 0, 0], [1, 1, 1, 1, 1, 1]), ([1, -1, 0], [1, 1, 1, 2, 2, -1])])
def test_the_kernel_does_not_turn_or_drift_by_rounding(backend, dtype, a, centre):
    game = Game.bilinear(np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], dtype), np.array(a, dtype))
    result = advance(game, np.array([1, 0, 0, 0, 0.5, 0.5], dtype), 1e12, 10**6, backend=backend)
    assert distance(result.average, np.array(centre) / 3) <= min(1e-6, result.error_bound)
    assert any(a) or result.error_bound < 1e-3


def test_the_error_of_the_decomposition_does_not_turn_the_kernel(backend):
    x0 = np.concatenate([np.arange(600) - 299.5, np.zeros(600)])
    assert distance(advance(Game.bilinear(np.ones((600, 600))), x0, 1e12, 10**6, backend=backend).average, x0) < 1e-9


def test_the_bound_is_small_on_a_short_run_and_has_one_entry_for_each_start(backend):
    bounds = to_host(advance(Game(G3, G3[0]), [[1, 2, 3], [1e6, 0, 0]], 0.5, 100, backend=backend).error_bound)
    assert bounds[0] < 1e-10 < bounds[1] < 1e-5
