from itertools import pairwise

import numpy as np
import pytest
from helpers import distance, size

from numerics.gan import GAN
from refimpl._core.arrays import to_host

autograd = pytest.importorskip("autograd", reason="autograd is the independent check")
anp = autograd.numpy
WIDTHS = (3, 6, 5, 4), (4, 7, 6, 1)


def perceptron(x, widths, a):
    for i, o in pairwise(widths):
        block, x = x[: (i + 1) * o].reshape(i + 1, o), x[(i + 1) * o :]
        z = anp.dot(a, block[:-1]) + block[-1]
        a = anp.where(z > 0, z, 0.2 * z)
    return z


class Reference:
    """The same GAN as two losses, with every derivative left to autograd."""

    def __init__(self, model, real, noise, r1):
        self.model, self.real, self.noise, self.r1, self.p = model, real, noise, r1, model.first

    def logits(self, x):
        fake = perceptron(x[: self.p], WIDTHS[0], self.noise)
        fake = 1 / (1 + anp.exp(-fake)) if self.model.squash else fake
        return perceptron(x[self.p :], WIDTHS[1], anp.concatenate([self.real, fake]))[:, 0]

    def losses(self, x):
        real, fake = self.logits(x).reshape(2, -1)
        generator = -anp.logaddexp(0, fake) if self.model.zero_sum else anp.logaddexp(0, -fake)
        return anp.array([anp.mean(generator), anp.mean(anp.logaddexp(0, -real) + anp.logaddexp(0, fake))])

    def penalized(self, x):
        slope = autograd.grad(lambda real: anp.sum(perceptron(x[self.p :], WIDTHS[1], real)))(self.real)
        return self.losses(x)[1] + self.r1 / 2 * anp.sum(slope**2) / len(slope)

    def field(self, x):
        generator = autograd.grad(lambda x: self.losses(x)[0])(x)
        return anp.concatenate([generator[: self.p], autograd.grad(self.penalized)(x)[self.p :]])


@pytest.mark.parametrize(
    ("squash", "zero_sum", "r1"), [(True, False, 0), (False, True, 0), (True, False, 3), (True, True, 3)]
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_derivative_matches_autograd(backend, squash, zero_sum, r1, dtype):
    model = GAN(*WIDTHS, squash=squash, zero_sum=zero_sum, r1=[r1, r1 / 2], dtype=dtype, backend=backend)
    rng = np.random.default_rng(0)
    real, noise = rng.standard_normal((2, 5, 4)), rng.standard_normal((2, 5, 3))
    x, v = rng.standard_normal((2, 2, model.size)) / 2
    batch, reference = model.on(real, noise), Reference(model, real[1], noise[1], r1 / 2)
    J, K = autograd.jacobian(reference.field)(x[1]), autograd.jacobian(reference.logits)(x[1])
    owner = np.arange(model.size) < model.first
    across, second = owner[:, None] != owner, 1 / (2 + 2 * np.cosh(reference.logits(x[1]))) / 5
    coupling, curvature = (J * across) @ v[1], (K.T * second @ K * ~across) @ v[1]
    for ours, expected in [
        (batch.field(x), reference.field(x[1])),
        (batch.losses(x), reference.losses(x[1])),
        (batch.jvp(x, v), J @ v[1]),
        (batch.coupling(x, v), coupling),
        (batch.curvature(x, v), curvature),
        (batch.coupling_and_curvature(x, v), coupling + curvature),
    ]:
        assert ours.dtype == dtype
        assert distance(ours[1], expected) <= 200 * np.finfo(dtype).eps * size(expected)


def test_products_reuse_the_forward_pass_only_at_the_same_point(backend, monkeypatch):
    model, rng, passes = GAN(*WIDTHS, backend=backend), np.random.default_rng(0), []
    batch, x = model.on(rng.random((5, 4)), rng.random((5, 3))), model.initial(0)
    forward = batch.forward
    monkeypatch.setattr(batch, "forward", lambda rows: passes.append(1) or forward(rows))
    batch.field(x)
    first = to_host(batch.jvp(x, x))
    assert distance(batch.jvp(x, x), first) == 0
    assert len(passes) == 1
    assert distance(batch.jvp(2 * x, x), first) > 0
