import numpy as np
import pytest
from helpers import distance, orthogonality, size

from numerics.heads import Heads, Pool
from numerics.rnn import RNN
from refimpl import Midpoint, solve
from refimpl._core.arrays import to_host

autograd = pytest.importorskip("autograd", reason="autograd is the independent check")
anp = autograd.numpy


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_heads_derivatives_match_autograd(backend, dtype):
    rng = np.random.default_rng(0)
    phi, psi, y = rng.standard_normal((30, 3)), rng.standard_normal((30, 4)), rng.standard_normal(30)
    model, rows = Heads(phi, psi, y, dtype=dtype, backend=backend), rng.permutation(30).reshape(2, 15)
    x, v = rng.standard_normal((2, 2, 7))

    def field(x):
        gradient = autograd.grad(lambda x: anp.mean(((y - anp.dot(phi, x[:3])) * anp.dot(psi, x[3:]))[rows[1]]))(x)
        return gradient * np.repeat([1, -1], [3, 4])

    batch, J = model.on(rows), autograd.jacobian(field)(x[1])
    pool = Pool(model).add(model.on(rows.ravel()[:10])).add(model.on(rows.ravel()[10:]))
    for ours, expected in [
        (batch.field(x)[1], field(x[1])),
        (batch.jvp(x, v)[1], J @ v[1]),
        (batch.cross[1], J[:3, 3:]),
        (pool.field(x[0]), model.game().field(x[0])),
    ]:
        assert ours.dtype == dtype
        assert distance(ours, expected) <= 50 * np.finfo(dtype).eps * size(expected)


def test_policy_evaluation_finds_the_true_values(backend):
    """A fixed cycle of five states, so that five transitions tell all."""
    rng = np.random.default_rng(0)
    phi, psi, rewards, following = rng.random((5, 5)), rng.random((5, 5)), rng.random(5), np.roll(np.eye(5), 1, 1)
    model = Heads.policy_evaluation(phi, following @ phi, psi, rewards, 0.9, backend=backend)
    optimizer, x, batch = Midpoint(1e5, restart=True, backend=backend), np.zeros(10), model.on(np.arange(5))
    for _ in range(20):
        x = optimizer.step(x, batch.field, cross=batch.cross)
    assert distance(phi @ to_host(x)[:5], np.linalg.solve(np.eye(5) - 0.9 * following, rewards)) < 1e-8
    assert distance(x, solve(model.game()).x) < 1e-7


def forecasts(x, model, sequences):
    H = model.hidden
    if model.orthogonal:
        G = anp.tensordot(x[: model.recurrent], np.eye(H * H).reshape(H, H, H, H)[np.triu_indices(H, 1)], 1)
        W = anp.linalg.solve(np.eye(H) + (G - G.T) / 2, np.eye(H) - (G - G.T) / 2)
    else:
        W = x[: H * H].reshape(H, H)
    rest, state = x[model.recurrent : -1].reshape(-1, H), np.zeros((len(sequences), H))
    for a in sequences.swapaxes(0, 1):
        state = anp.tanh(anp.dot(state, W) + anp.dot(a, rest[:-2]) + rest[-2])
    return anp.dot(state, rest[-1]) + x[-1]


@pytest.mark.parametrize("orthogonal", [False, True])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_rnns_derivatives_match_autograd(backend, orthogonal, dtype):
    model, rng = RNN(2, 4, orthogonal=orthogonal, dtype=dtype, backend=backend), np.random.default_rng(0)
    sequences, targets = rng.standard_normal((2, 6, 5, 2)), rng.standard_normal((2, 6))
    (x, v), batch = rng.standard_normal((2, 2, model.size)) / 2, model.on(sequences, targets)
    outputs, K = forecasts(x[1], model, sequences[1]), autograd.jacobian(forecasts)(x[1], model, sequences[1])
    for ours, expected in [
        (batch.field(x), K.T @ (outputs - targets[1]) / 6),
        (batch.outputs(x), outputs),
        (batch.factor(x), K / np.sqrt(6)),
        (batch.curvature(x, v), K.T @ K @ v[1] / 6),
    ]:
        assert ours.dtype == dtype
        assert distance(ours[1], expected) <= 100 * np.finfo(dtype).eps * size(expected)


@pytest.mark.parametrize("orthogonal", [False, True])
def test_the_gauss_newton_step_trains_the_rnn(backend, orthogonal):
    sequences = np.random.default_rng(0).uniform(-1, 1, (40, 4, 1))
    model = RNN(1, 8, orthogonal=orthogonal, backend=backend)
    batch, x = model.on(sequences, sequences[:, -2, 0] - sequences[:, -1, 0] / 2), model.initial(0)
    optimizer = Midpoint(1e4, restart=True)
    for _ in range(120):
        x = optimizer.step(x, batch.field, factor=batch.factor, outputs=batch.outputs)
    assert float(batch.mean_squared_error(x)) < 1e-5
    assert (orthogonality(model.recurrence(x)) < 1e-14) == orthogonal
