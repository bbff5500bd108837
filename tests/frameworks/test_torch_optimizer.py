"""numerics.torch.Midpoint."""

import copy
import io
import random

import numpy as np
import pytest
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

import refimpl
from numerics.torch import Midpoint


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def parameter(*values):
    return nn.Parameter(torch.tensor(values, dtype=torch.float64))


def flat(*modules):
    return torch.cat([tensor.detach().flatten() for module in modules for tensor in module.state_dict().values()])


def players():
    """With all that makes a closure more than a function of the parameters."""
    generator = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(0.3), nn.Linear(4, 1))
    critic = nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(1, 4)), nn.Tanh(), nn.Linear(4, 1))
    return generator, critic


def gan_loss(generator, critic):
    fake = generator(torch.randn(16, 2))
    real = torch.randn(16, 1) + random.random() + np.random.rand()  # noqa: NPY002
    return critic(real).mean() - critic(fake).mean()


def seed_all(value):
    torch.manual_seed(value)
    random.seed(value)
    np.random.seed(value)  # noqa: NPY002


@pytest.mark.parametrize("options", [{}, {"newton": True}, {"restart": True}, {"metric": "adam", "truncate": 2}])
def test_two_losses_take_the_cores_steps_with_exact_products(options):
    u = parameter(0.5)
    v = parameter(-0.3)
    optimizer = Midpoint([u], [v], 0.4, **options)
    core = refimpl.Midpoint(0.4, **options)
    x = np.array([0.5, -0.3])
    for _ in range(5):
        losses = optimizer.step(lambda: (u**4 / 4 + u * v, v**2 / 2 - 3 * u**2 * v))
        assert losses[0].item() == pytest.approx(x[0] ** 4 / 4 + x[0] * x[1])
        x = core.step(
            x,
            lambda x: np.array([x[0] ** 3 + x[1], x[1] - 3 * x[0] ** 2]),
            lambda x, w: np.array([[3 * x[0] ** 2, 1], [-6 * x[0], 1]]) @ w,
        )
        assert [u.item(), v.item()] == pytest.approx(x, abs=1e-12)
    with optimizer.averaged():
        assert [u.item(), v.item()] == pytest.approx(core.average, abs=1e-12)
        with pytest.raises(RuntimeError, match="outside"):
            optimizer.step(lambda: u * v)
    assert [u.item(), v.item()] == pytest.approx(x, abs=1e-12)
    assert optimizer.last.operator_calls == core.last.operator_calls


def test_one_player_minimises_and_leaves_frozen_and_unused_parameters_alone():
    model = nn.Linear(3, 1)
    model.bias.requires_grad_(False)
    model.unused = nn.Parameter(torch.randn(2))
    before = copy.deepcopy(model)
    X = torch.randn(20, 3)
    y = X @ torch.tensor([1.0, 2, 3]) + model.bias
    optimizer = Midpoint(model, None, 1e3, restart=True)
    for _ in range(4):
        optimizer.step(lambda: (model(X)[:, 0] - y).square().mean())
    with optimizer.averaged():
        assert torch.equal(model.unused, before.unused)
    torch.testing.assert_close(model.weight, torch.tensor([[1.0, 2, 3]]))
    assert torch.equal(model.bias, before.bias)
    assert torch.equal(model.unused, before.unused)
    assert model.weight.grad is None

    model.bias.requires_grad_(True)
    for _ in range(4):
        optimizer.step(lambda: (model(X)[:, 0] - y - 1).square().mean())
    torch.testing.assert_close(model.bias, before.bias + 1)


@pytest.mark.parametrize("given", [lambda module: module, lambda module: module.parameters()])
def test_a_step_moves_the_buffers_and_the_random_state_as_one_call_does(given):
    stepped = players()
    called = copy.deepcopy(stepped)
    seed_all(1)
    expected = gan_loss(*called)
    next_draws = (torch.rand(1), random.random(), np.random.rand())  # noqa: NPY002
    seed_all(1)
    optimizer = Midpoint(*map(given, stepped), 0.1)
    assert optimizer.step(lambda: gan_loss(*stepped)) == expected
    assert optimizer.last.field_calls > 1
    assert (torch.rand(1), random.random(), np.random.rand()) == next_draws  # noqa: NPY002
    for ours, theirs in zip(stepped, called, strict=True):
        torch.testing.assert_close(list(ours.buffers()), list(theirs.buffers()), rtol=0, atol=0)


def test_generators_of_ones_own_are_replayed_if_they_are_named():
    u = parameter(1.0)
    generators = [torch.Generator().manual_seed(0), np.random.default_rng(0)]

    def closure():
        return (u - torch.randn(1, generator=generators[0]) - generators[1].normal()) ** 4

    with pytest.raises(refimpl.ConvergenceError, match="random"):
        Midpoint([u], None, 0.01).step(closure)
    assert u.item() == 1
    Midpoint([u], None, 0.01, generators=generators).step(closure)
    assert u.item() != 1


def test_groups_and_schedulers_set_each_rate():
    a, b, c = (parameter(1.0) for _ in range(3))
    optimizer = Midpoint([{"params": [a]}, {"params": [b], "lr": 0.5}, {"params": [c], "lr": 0}], None, 1.0)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: step)
    for expected in ([1, 1, 1], [1 / 3, 3 / 5, 1], [0, 1 / 5, 1]):
        optimizer.step(lambda: (a**2 + b**2 + c**2) / 2)
        scheduler.step()
        assert [a.item(), b.item(), c.item()] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("options", [{}, {"metric": "adam", "truncate": 2, "average": 0.9}])
def test_a_checkpoint_resumes_exactly(options):
    def train(modules, optimizer):
        seed_all(2)
        for _ in range(2):
            optimizer.step(lambda: gan_loss(*modules))
        with optimizer.averaged():
            average = flat(*modules)
        return torch.cat([average, flat(*modules)])

    modules = players()
    optimizer = Midpoint(*modules, 0.05, **options)
    train(modules, optimizer)
    copied = copy.deepcopy((modules, optimizer))
    file = io.BytesIO()
    torch.save([each.state_dict() for each in (*modules, optimizer)], file)
    file.seek(0)
    fresh = players()
    resumed = Midpoint(*fresh, 7.0, **options)
    saved = torch.load(file)
    for each, state in zip((*fresh, resumed), saved, strict=True):
        each.load_state_dict(state)
    expected = train(modules, optimizer)
    assert torch.equal(train(fresh, resumed), expected)
    assert torch.equal(train(*copied), expected)
    with pytest.raises(ValueError, match="restart was False"):
        Midpoint(*fresh, 7.0, restart=True, **options).load_state_dict(saved[2])
    with pytest.raises(ValueError, match="trained numbers"):
        Midpoint(nn.Linear(9, 9), fresh[1], 7.0, **options).load_state_dict(saved[2])


def test_blas_has_one_thread_only_within_a_step():
    blas = ThreadpoolController().select(prefix="libscipy_openblas")
    seen = set()

    def closure():
        seen.update(pool["num_threads"] for pool in blas.info())
        return u.square()

    u = parameter(1.0)
    with blas.limit(limits=2):
        Midpoint([u]).step(closure)
        assert seen <= {1}
        assert {pool["num_threads"] for pool in blas.info()} <= {2}


def test_a_step_that_raises_changes_nothing():
    modules = players()
    before = flat(*modules)
    calls = iter(range(2))
    optimizer = Midpoint(*modules, 0.1)
    with pytest.raises(StopIteration):
        optimizer.step(lambda: gan_loss(*modules) + next(calls))
    with pytest.raises(refimpl.NonFiniteError):
        optimizer.step(lambda: gan_loss(*modules) * torch.nan)
    assert torch.equal(flat(*modules), before)


def test_attention_recurrence_and_sparse_embeddings_train_by_their_outputs():
    embedding = nn.Embedding(5, 4, sparse=True)
    attention = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True)
    recurrence = nn.LSTM(4, 2, batch_first=True)
    tokens = torch.randint(5, (3, 4))

    def outputs():
        return recurrence(attention(embedding(tokens)))[0]

    optimizer = Midpoint([embedding, attention, recurrence], None, 0.02, metric="adam", truncate=2)
    losses = [optimizer.step(lambda: (outputs() - 0.3).square().mean(), outputs=outputs) for _ in range(10)]
    assert losses[-1] < losses[0] / 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda u: Midpoint([u], [u], 1), ValueError, "more than one parameter group"),
        (lambda u: Midpoint([u], 0.1), TypeError, "second must be a module"),
        (lambda u: Midpoint([u], [], 1), ValueError, "second has no parameters"),
        (lambda u: Midpoint([u], None, -1), ValueError, "not negative"),
        (lambda u: Midpoint([{"params": [u], "weight_decay": 1}]), ValueError, "cannot set weight_decay"),
        (lambda u: Midpoint([u]).step(u.sum()), TypeError, "needs a function"),
        (lambda u: Midpoint([u]).step(lambda: None), TypeError, "returned NoneType"),
        (lambda u: Midpoint([u]).step(lambda: u), ValueError, "one number"),
        (lambda u: Midpoint([u]).step(lambda: u.sum().detach()), ValueError, "does not depend"),
        (lambda u: Midpoint([u]).step(lambda: [loss := u.exp().sum(), loss.backward()][0]), RuntimeError, "not call"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(parameter(1.0, 2.0))
