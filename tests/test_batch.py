"""The step on batches of games, against the oracle."""

import numpy as np
import pytest
from helpers import G3, J, distance, eps, frozen, size, skew

from refimpl import ConvergenceError, Game, oracle, step, step_batch
from refimpl._core.arrays import to_host
from refimpl.backend import resolve
from refimpl.linear.batch import next_states
from refimpl.linear.forms import GENERAL, TWO_PLAYERS


def lean_step(form, matrix, c, x, eta, backend):
    """What the adapters call, which stays in float32 where it can."""
    backend = resolve(backend)
    arrays = [None if array is None else backend.asarray(array) for array in (matrix, c, x)]
    return to_host(next_states(form, *arrays, eta, backend)[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 2, 5, 18])
@pytest.mark.parametrize("offset", [False, True])
def test_every_game_keeps_the_promises_at_its_own_step_size(backend, dtype, n, offset):
    etas = np.logspace(-6, 12, 19)
    G = frozen(np.array([skew(n, seed) for seed in range(len(etas))], dtype))
    x, centre = np.random.default_rng(0).standard_normal((2, len(etas), n)).astype(dtype)
    c = -np.einsum("kij,kj->ki", G, centre) if offset else None
    result = step_batch(G, c, frozen(x), etas, backend=backend)
    lean = lean_step(GENERAL, G, c, x, etas, backend)
    assert result.x.dtype == result.midpoint.dtype == lean.dtype == dtype
    for k, eta in enumerate(etas):
        exact = oracle.step(Game(G[k].astype(float), None if c is None else c[k]), x[k], eta).x
        scale = max(size(x[k]), size(exact))
        promised = 50 * np.sqrt(n) * eps(x) * (1 + eta / 2 * np.linalg.norm(G[k], 2)) * scale
        assert distance(result.x[k], exact) <= min(promised, float(result.error_bound[k]))
        assert float(result.error_bound[k]) <= promised
        assert distance(lean[k], exact) <= promised
        if not offset:
            for x_next in (result.x[k], lean[k]):
                assert abs(size(x_next) / size(x[k]) - 1) < 100 * eps(x)


@pytest.mark.parametrize("eta", [1e9, 1e17, 1e300])
def test_a_very_stiff_step_reflects_through_the_equilibrium(backend, eta):
    G = np.array([skew(4, seed) for seed in range(3)])
    x, centre = np.random.default_rng(0).standard_normal((2, 3, 4))
    c = -np.einsum("kij,kj->ki", G, centre)
    assert distance(step_batch(G, c, x, eta, backend=backend).x, 2 * centre - x) < 1e-12 + 1e3 / eta
    assert size(step_batch(G3, None, [1, 2, 2], eta, backend=backend).x) == pytest.approx(3, rel=1e-14)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize("eta", [1, 1e7])
def test_results_scale(backend, scale, eta):
    x = np.array([[1.0, 2, 2], [0, 3, 0]])
    expected = step_batch([G3, -G3], None, x, eta).x
    scaled = step_batch([G3 * scale, -G3 * scale], None, x * scale, eta / scale, backend=backend)
    assert distance(scaled.x / scale, expected) <= float(scaled.error_bound.sum()) / scale < 1e-12 * (1 + eta)
    assert size(scaled.x / scale) == pytest.approx(size(x), rel=1e-14)


@pytest.mark.parametrize("eta_scale", [1, 1e16])
def test_all_inputs_broadcast(backend, eta_scale):
    rng = np.random.default_rng(0)
    G = np.array([skew(4, 0), skew(4, 1)])
    c = rng.standard_normal((5, 1, 4))
    x = rng.standard_normal((3, 5, 2, 4))
    eta = eta_scale * np.array([0.1, 1, 10])[:, None, None]
    result = step_batch(G, c, x, eta, backend=backend)
    assert result.error_bound.shape == (3, 5, 2)
    for i, j, k in np.ndindex(3, 5, 2):
        single = step(Game(G[k], c[j, 0]), x[i, j, k], eta[i, 0, 0])
        assert distance(result.x[i, j, k], single.x) + distance(result.midpoint[i, j, k], single.midpoint) < 1e-11
    assert step_batch(np.empty((0, 2, 2)), None, [1, 0], 1, backend=backend).x.shape == (0, 2)


@pytest.mark.parametrize("shape", [(2, 3), (300, 2)])
def test_two_players(backend, shape):
    rng = np.random.default_rng(0)
    A = rng.standard_normal((2, *shape))
    c, x = rng.standard_normal((2, 2, sum(shape)))
    expected = step_batch(TWO_PLAYERS.assembled(A), c, x, 0.7).x
    assert distance(lean_step(TWO_PLAYERS, A, c, x, 0.7, backend), expected) < 1e-11


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([[J], [abs(J)]], None, [1, 0], 1), ValueError, r"G\[1, 0, 0, 1\] = 1"),
        (([J, J * np.nan], None, [1, 0], 1), ValueError, "G is not finite"),
        (([J, J], [np.inf, 0], [1, 0], 1), ValueError, "c is not finite"),
        (([J, J], None, [1, 0, 0], 1), ValueError, r"x has shape \(3,\)"),
        (([J, J], None, np.ones((3, 2)), 1), ValueError, "do not broadcast"),
        (([J, J], None, [1, 0], [1, 0]), ValueError, "eta must be positive"),
        (([0 * J, J], [1e300, 0], [1, 0], 1e10), ConvergenceError, "overflows"),
    ],
)
def test_bad_input_is_named(backend, arguments, error, message):
    G, c, x = (None if value is None else np.array(value, float) for value in arguments[:3])
    with pytest.raises(error, match=message):
        step_batch(G, c, x, arguments[3], backend=backend)
    with pytest.raises(error, match=message):
        lean_step(GENERAL, G, c, x, arguments[3], backend)
