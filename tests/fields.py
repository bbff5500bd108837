"""Fields for the optimisers' tests."""

import numpy as np
from helpers import skew

from refimpl._core.arrays import namespace
from refimpl.backend import resolve


def dirac(x):
    """The Dirac GAN. Its orbits are circles around the equilibrium at zero."""
    xp = namespace(x)
    return xp.stack([x[..., 1], -x[..., 0]], axis=-1) / (1 + xp.exp(x[..., :1] * x[..., 1:]))


def affine(G, c, backend):
    G, c = map(resolve(backend).asarray, (G, c))
    return (lambda x: x @ G.T + c), (lambda x, v: v @ G.T)


def bent(backend):
    """A monotone field with an equilibrium at zero, its Jacobian on the host, and products with it."""
    G, xp = skew(6), resolve(backend).xp
    linear, product = affine(G, np.zeros(6), backend)
    return (
        lambda x: linear(x) + xp.tanh(x) ** 3,
        lambda x: G + np.diag(3 * np.tanh(x) ** 2 / np.cosh(x) ** 2),
        lambda x, v: product(x, v) + 3 * xp.tanh(x) ** 2 / xp.cosh(x) ** 2 * v,
    )


def run(optimizer, x, steps, *functions, **model):
    for _ in range(steps):
        x = optimizer.step(x, *functions, **model)
    return x
