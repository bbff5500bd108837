"""The linear heads and the recurrent network: their derivatives against autograd's, and that they train."""

import numpy as np
import pytest
from helpers import distance, orthogonality, size

from numerics.heads import Heads, Pool
from numerics.rnn import RNN
from refimpl import Midpoint, solve
from refimpl._core.arrays import to_host

autograd = pytest.importorskip("autograd", reason="autograd is the independent check")
anp = autograd.numpy


def assert_all_match(pairs, dtype, roundings):
    for ours, expected in pairs:
        assert ours.dtype == dtype
        assert distance(ours, expected) <= roundings * np.finfo(dtype).eps * size(expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_heads_derivatives_match_autograd(backend, dtype):
    rng = np.random.default_rng(0)
    phi = rng.standard_normal((30, 3))
    psi = rng.standard_normal((30, 4))
    y = rng.standard_normal(30)
    model = Heads(phi, psi, y, dtype=dtype, backend=backend)
    # A stack of two problems, of which the second is checked.
    examples = rng.permutation(30).reshape(2, 15)
    x, v = rng.standard_normal((2, 2, 7))

    def payoff(x):
        error = y - anp.dot(phi, x[:3])
        critic = anp.dot(psi, x[3:])
        return anp.mean((error * critic)[examples[1]])

    def field(x):
        signs = np.repeat([1, -1], [3, 4])  # The second player ascends.
        return signs * autograd.grad(payoff)(x)

    J = autograd.jacobian(field)(x[1])
    batch = model.on(examples)
    pool = Pool(model)
    for unequal_part in np.split(examples.ravel(), [10]):
        pool.add(model.on(unequal_part))
    pairs = [
        (batch.field(x)[1], field(x[1])),
        (batch.jvp(x, v)[1], J @ v[1]),
        (batch.cross[1], J[:3, 3:]),
        (pool.field(x[0]), model.game().field(x[0])),
    ]
    assert_all_match(pairs, dtype, roundings=50)


def test_policy_evaluation_finds_the_true_values(backend):
    """A fixed cycle of five states, so that five transitions tell all."""
    rng = np.random.default_rng(0)
    phi = rng.random((5, 5))
    psi = rng.random((5, 5))
    rewards = rng.random(5)
    transitions = np.roll(np.eye(5), 1, axis=1)
    true_values = np.linalg.solve(np.eye(5) - 0.9 * transitions, rewards)

    model = Heads.policy_evaluation(phi, transitions @ phi, psi, rewards, 0.9, backend=backend)
    batch = model.on(np.arange(5))
    optimizer = Midpoint(1e5, restart=True, backend=backend)
    x = np.zeros(10)
    for _ in range(20):
        x = optimizer.step(x, batch.field, cross=batch.cross)
    assert distance(phi @ to_host(x)[:5], true_values) < 1e-8
    assert distance(x, solve(model.game()).x) < 1e-7


def test_the_heads_refuse_data_that_does_not_fit():
    with pytest.raises(ValueError, match="all of one length"):
        Heads(np.ones((3, 2)), np.ones((4, 2)), np.ones(3))
    with pytest.raises(ValueError, match="y is not finite"):
        Heads([[1]], [[1]], [np.nan])
    with pytest.raises(ValueError, match="pool is empty"):
        Pool(Heads([[1]], [[1]], [1])).field(np.ones(2))


def recurrence(entries, model):
    hidden = model.hidden
    if not model.orthogonal:
        return entries.reshape(hidden, hidden)
    # autograd cannot assign to entries, so the triangle is a sum of unit matrices.
    units = np.eye(hidden**2).reshape(hidden, hidden, hidden, hidden)
    upper = anp.tensordot(entries, units[np.triu_indices(hidden, 1)], 1)
    G = upper - upper.T
    return anp.linalg.solve(np.eye(hidden) + G / 2, np.eye(hidden) - G / 2)


def forecasts(x, model, sequences):
    W = recurrence(x[: model.recurrent], model)
    rest = x[model.recurrent : -1].reshape(-1, model.hidden)
    U = rest[:-2]
    b = rest[-2]
    w = rest[-1]
    state = np.zeros((len(sequences), model.hidden))
    for a in sequences.swapaxes(0, 1):
        state = anp.tanh(anp.dot(state, W) + anp.dot(a, U) + b)
    return anp.dot(state, w) + x[-1]


@pytest.mark.parametrize("orthogonal", [False, True])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_rnns_derivatives_match_autograd(backend, orthogonal, dtype):
    model = RNN(2, 4, orthogonal=orthogonal, dtype=dtype, backend=backend)
    rng = np.random.default_rng(0)
    examples = 6
    sequences = rng.standard_normal((2, examples, 5, 2))
    targets = rng.standard_normal((2, examples))
    x, v = rng.standard_normal((2, 2, model.size)) / 2
    batch = model.on(sequences, targets)

    outputs = forecasts(x[1], model, sequences[1])
    gradients = autograd.jacobian(forecasts)(x[1], model, sequences[1])
    pairs = [
        (batch.field(x)[1], gradients.T @ (outputs - targets[1]) / examples),
        (batch.outputs(x)[1], outputs),
        (batch.factor(x)[1], gradients / np.sqrt(examples)),
        (batch.curvature(x, v)[1], gradients.T @ gradients @ v[1] / examples),
    ]
    assert_all_match(pairs, dtype, roundings=100)


@pytest.mark.parametrize("orthogonal", [False, True])
def test_the_gauss_newton_step_trains_the_rnn(backend, orthogonal):
    sequences = np.random.default_rng(0).uniform(-1, 1, (40, 4, 1))
    targets = sequences[:, -2, 0] - sequences[:, -1, 0] / 2
    model = RNN(1, 8, orthogonal=orthogonal, backend=backend)
    batch = model.on(sequences, targets)
    optimizer = Midpoint(1e4, restart=True)
    x = model.initial(0)
    for _ in range(120):
        x = optimizer.step(x, batch.field, factor=batch.factor, outputs=batch.outputs)
    assert float(batch.mean_squared_error(x)) < 1e-5
    assert (orthogonality(model.recurrence(x)) < 1e-14) == orthogonal
