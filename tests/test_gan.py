"""The GAN's written-out derivatives, against autograd's derivatives of its two losses."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import distance, size

from numerics.gan import GAN
from refimpl._core.arrays import to_host

autograd = pytest.importorskip("autograd", reason="autograd is the independent check")
anp = autograd.numpy

DEEP = {"generator": (3, 6, 5, 4), "discriminator": (4, 7, 6, 1)}
LINEAR = {"generator": (3, 4), "discriminator": (4, 1)}
EXAMPLES = 5


def softplus(s):
    return anp.logaddexp(0, s)


def perceptron(x, widths, a):
    for inputs, outputs in pairwise(widths):
        count = (inputs + 1) * outputs
        block = x[:count].reshape(inputs + 1, outputs)
        x = x[count:]
        z = anp.dot(a, block[:-1]) + block[-1]
        a = anp.where(z > 0, z, 0.2 * z)
    return z


class Reference:
    """The same GAN as two losses, with every derivative left to autograd."""

    def __init__(self, model, widths, real, noise, r1):
        self.model = model
        self.widths = widths
        self.real = real
        self.noise = noise
        self.r1 = r1

    def fakes(self, x):
        z = perceptron(x[: self.model.first], self.widths["generator"], self.noise)
        return 1 / (1 + anp.exp(-z)) if self.model.squash else z

    def discriminate(self, x, examples):
        return perceptron(x[self.model.first :], self.widths["discriminator"], examples)[:, 0]

    def logits(self, x):
        return self.discriminate(x, anp.concatenate([self.real, self.fakes(x)]))

    def losses(self, x):
        real, fake = self.logits(x).reshape(2, -1)
        generator = -softplus(fake) if self.model.zero_sum else softplus(-fake)
        discriminator = softplus(-real) + softplus(fake)
        return anp.array([anp.mean(generator), anp.mean(discriminator)])

    def penalized_loss(self, x):
        slopes = autograd.grad(lambda real: anp.sum(self.discriminate(x, real)))(self.real)
        return self.losses(x)[1] + self.r1 / 2 * anp.sum(slopes**2) / EXAMPLES

    def field(self, x):
        generator = autograd.grad(lambda x: self.losses(x)[0])(x)
        discriminator = autograd.grad(self.penalized_loss)(x)
        return anp.concatenate([generator[: self.model.first], discriminator[self.model.first :]])

    def gauss_newton(self, x):
        K = autograd.jacobian(self.logits)(x)
        softplus_curvature = 1 / (2 + 2 * np.cosh(self.logits(x)))
        return K.T @ np.diag(softplus_curvature / EXAMPLES) @ K


@pytest.mark.parametrize(
    ("widths", "squash", "zero_sum", "r1"),
    [
        (DEEP, True, False, 0),
        (DEEP, False, True, 0),
        (DEEP, True, False, 3),
        (DEEP, True, True, 3),
        (LINEAR, False, False, 3),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_derivative_matches_autograd(backend, widths, squash, zero_sum, r1, dtype):
    # A stack of two networks, of which the second is checked, so that mixing them up would show.
    model = GAN(**widths, squash=squash, zero_sum=zero_sum, r1=[r1, r1 / 2], dtype=dtype, backend=backend)
    rng = np.random.default_rng(0)
    real = rng.standard_normal((2, EXAMPLES, 4))
    noise = rng.standard_normal((2, EXAMPLES, 3))
    x, v = rng.standard_normal((2, 2, model.size)) / 2
    batch = model.on(real, noise)

    reference = Reference(model, widths, real[1], noise[1], r1 / 2)
    J = autograd.jacobian(reference.field)(x[1])
    is_generators = np.arange(model.size) < model.first
    across_players = is_generators[:, None] != is_generators
    coupling = (J * across_players) @ v[1]
    curvature = (reference.gauss_newton(x[1]) * ~across_players) @ v[1]

    for ours, expected in [
        (model.sample(x, noise), reference.fakes(x[1])),
        (batch.outputs(x), reference.logits(x[1])),  # From a pass of its own.
        (batch.field(x), reference.field(x[1])),
        (batch.outputs(x), reference.logits(x[1])),  # From the field's pass.
        (batch.losses(x), reference.losses(x[1])),
        (batch.jvp(x, v), J @ v[1]),
        (batch.coupling(x, v), coupling),
        (batch.curvature(x, v), curvature),
        (batch.coupling_and_curvature(x, v), coupling + curvature),
    ]:
        assert ours.dtype == dtype
        assert distance(ours[1], expected) <= 200 * np.finfo(dtype).eps * size(expected)


def test_products_reuse_the_forward_pass_only_at_the_same_point(backend, monkeypatch):
    model = GAN(**DEEP, backend=backend)
    rng = np.random.default_rng(0)
    batch = model.on(rng.random((EXAMPLES, 4)), rng.random((EXAMPLES, 3)))
    x = model.initial(0)
    passes = []
    forward = batch.forward

    def counted_forward(x):
        passes.append(x)
        return forward(x)

    monkeypatch.setattr(batch, "forward", counted_forward)
    batch.field(x)
    first = to_host(batch.jvp(x, x))
    batch.outputs(2 * x)
    assert distance(batch.jvp(x, x), first) == 0
    assert len(passes) == 1
    assert distance(batch.jvp(2 * x, x), first) > 0
