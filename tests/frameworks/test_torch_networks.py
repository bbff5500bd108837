"""numerics.torch.Midpoint.for_networks."""

import copy
import io

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import softplus

import refimpl
from numerics.torch import Midpoint
from refimpl.optim.networks.layers import LayerMatrix, Layout


@pytest.fixture(autouse=True)
def seed_and_one_thread():
    """On networks this small, threads only wait for each other, and for very long on a busy machine."""
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def flat(*modules):
    return nn.utils.parameters_to_vector(tensor for module in modules for tensor in module.parameters()).detach()


def losses(generator, critic, real, noise, r1=0.0):
    real = real.clone().requires_grad_()
    on_real = critic(real)
    on_fake = critic(generator(noise))
    (slope,) = torch.autograd.grad(on_real.sum(), real, create_graph=True)
    penalty = r1 / 2 * slope.square().sum() / len(real)
    return softplus(-on_fake).mean(), softplus(-on_real).mean() + softplus(on_fake).mean() + penalty


def convolutional():
    generator = nn.Sequential(
        nn.Linear(2, 12),
        nn.Unflatten(1, (3, 2, 2)),
        nn.ConvTranspose2d(3, 4, 2, 2),
        nn.Tanh(),
        nn.Conv2d(4, 2, 3, padding=1),
    )
    critic = nn.Sequential(nn.Conv2d(2, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(12, 1))
    return generator.double(), critic.double()


def minibatch():
    return torch.randn(8, 2, 4, 4, dtype=torch.float64), torch.randn(8, 2, dtype=torch.float64)


@pytest.mark.parametrize("coupling", ["secant", "product"])
@pytest.mark.parametrize("zero_sum", [False, True])
def test_it_takes_the_cores_steps_with_the_cross_blocks_of_the_dense_jacobian(coupling, zero_sum):
    networks = nn.ModuleList(convolutional())
    first = Layout(162, [LayerMatrix(0, 2, 12, True), LayerMatrix(36, 3, 16), LayerMatrix(88, 36, 2, True)])
    second = Layout(70, [LayerMatrix(0, 18, 3, True), LayerMatrix(57, 12, 1, True)])
    core = refimpl.Midpoint.for_networks(first, second, coupling=coupling, rank=1)
    optimizer = Midpoint.for_networks(*networks, coupling=coupling, rank=1)
    twin = copy.deepcopy(networks)
    x = flat(networks).numpy()

    def pair(modules, batch):
        own, other = losses(*modules, *batch, r1=0 if zero_sum else 0.5)
        return (-other, other) if zero_sum else (own, other)

    def gradients(x, batch):
        nn.utils.vector_to_parameters(torch.tensor(x), twin.parameters())
        each = zip(pair(twin, batch), twin, strict=True)
        found = [torch.autograd.grad(loss, list(module.parameters()), retain_graph=True) for loss, module in each]
        return torch.cat([gradient.flatten() for own in found for gradient in own]).numpy()

    def cross_blocks(x, v, batch):
        of_first = np.arange(len(x)) < first.size
        changes = [
            gradients(x + 1e-6 * part, batch) - gradients(x - 1e-6 * part, batch)
            for part in (v * ~of_first, v * of_first)
        ]
        return np.where(of_first, *changes) / 2e-6

    for _ in range(21):
        batch = minibatch()
        x = core.step(
            x, lambda x, batch=batch: gradients(x, batch), lambda x, v, batch=batch: cross_blocks(x, v, batch)
        )
        optimizer.step(lambda batch=batch: pair(networks, batch)[0] if zero_sum else pair(networks, batch))
    assert np.allclose(flat(networks), x, rtol=0, atol=1e-6)
    assert optimizer.last.eta == pytest.approx(core.last.eta, rel=1e-4)


def test_the_defaults_learn_a_gaussian_with_one_call_of_the_closure_a_step():
    generator = nn.Sequential(nn.Linear(3, 12), nn.BatchNorm1d(12), nn.LeakyReLU(0.2), nn.Linear(12, 2))
    critic = nn.Sequential(nn.utils.parametrizations.spectral_norm(nn.Linear(2, 12)), nn.ReLU(), nn.Linear(12, 1))
    optimizer = Midpoint.for_networks(generator, critic)
    mean = torch.tensor([2.0, -1.0])
    for _ in range(700):
        optimizer.step(lambda: losses(generator, critic, mean + 0.3 * torch.randn(32, 2), torch.randn(32, 3), r1=0.1))
    assert generator[1].num_batches_tracked == 700
    with optimizer.averaged():
        samples = generator(torch.randn(2000, 3)).detach()
    assert (samples.mean(0) - mean).abs().max() < 0.1


def test_groups_have_their_own_rates_and_a_rate_of_zero_stops_the_momentum():
    generator, critic = convolutional()
    optimizer = Midpoint.for_networks(generator[:-1], [{"params": critic.parameters(), "lr": 1e-3}], lr=2e-3)
    optimizer.add_param_group({"params": generator[-1].parameters()})
    batch = minibatch()
    before = [flat(critic), generator[-1].bias.detach().clone()]
    optimizer.step(lambda: losses(generator, critic, *batch))
    # Adam's first step moves each parameter by its rate, and the warm-up takes a twentieth of that.
    assert (flat(critic) - before[0]).abs().median() == pytest.approx(1e-3 / 20, rel=1e-3)
    assert (generator[-1].bias - before[1]).abs().max().item() == pytest.approx(2e-3 / 20, rel=1e-3)
    optimizer.param_groups[1]["lr"] = 0
    stopped = flat(critic)
    optimizer.step(lambda: losses(generator, critic, *batch))
    assert (flat(critic) == stopped).all()


def test_it_resumes_exactly_from_a_checkpoint_or_a_copy():
    def train(networks, optimizer, seed):
        torch.manual_seed(seed)
        for _ in range(13):
            optimizer.step(lambda: losses(*networks, *minibatch()))
        return flat(*networks)

    networks = convolutional()
    networks[0][0].bias.requires_grad_(False)
    optimizer = Midpoint.for_networks(*networks)
    train(networks, optimizer, 1)
    file = io.BytesIO()
    torch.save(optimizer.state_dict(), file)
    file.seek(0)
    saved = torch.load(file)
    reloaded = copy.deepcopy(networks)
    resumed = Midpoint.for_networks(*reloaded)
    resumed.load_state_dict(saved)
    copied = copy.deepcopy((networks, optimizer))
    expected = train(networks, optimizer, 2)
    assert (train(reloaded, resumed, 2) == expected).all()
    assert (train(*copied, 2) == expected).all()
    with pytest.raises(ValueError, match="state of NetworkMidpoint, not of Midpoint"):
        Midpoint(*networks).load_state_dict(saved)


def test_a_failed_step_leaves_the_modules_as_they_were():
    generator = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    critic = nn.Linear(2, 1)
    before = flat(generator, critic)
    optimizer = Midpoint.for_networks(generator, critic)
    with pytest.raises(refimpl.NonFiniteError):
        optimizer.step(lambda: critic(generator(torch.randn(4, 2))).mean() * torch.nan)
    assert (flat(generator, critic) == before).all()
    assert generator[1].num_batches_tracked == 0
