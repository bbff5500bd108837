"""A generative adversarial network (GAN) of two perceptrons. The parameters are x = [generator; discriminator].

The generator turns noise into fake examples. The discriminator gives each example a *logit* s, which is large if it
takes the example for real. With softplus(s) = log(1 + eˢ), and averaged over a minibatch:

- the discriminator minimises softplus(−s(real)) + softplus(s(fake)) + (r1/2)·‖∇s(real)‖²;
- the generator minimises softplus(−s(fake)), or −softplus(s(fake)) in the zero-sum game.

This file holds the model and what an optimiser calls. The derivatives are worked out in `numerics.gan_pass`.

References
----------
I. Goodfellow et al., "Generative adversarial nets", NIPS 2014, for both of the generator's losses.
L. Mescheder, A. Geiger and S. Nowozin, "Which training methods for GANs do actually converge?", ICML 2018, for R1.
"""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numerics.gan_pass import GANPass, sigmoid
from numerics.mlp import MLP, Layer, Record
from numerics.model import Minibatch, Model
from refimpl._core.arrays import Array
from refimpl.backend import Backend, resolve

_WATCHED_EXAMPLES = 32
"""Of each kind, in `GANBatch.outputs`. Step control runs them at every trial point, so they are kept few."""


class GAN(Model):
    """A generator and a discriminator, with their derivatives written out.

    Parameters
    ----------
    generator, discriminator : tuple of int
        The widths of the layers, from input to output. The defaults suit 28 × 28 images.
    squash : bool
        End the generator with a sigmoid, for data between 0 and 1.
    zero_sum : bool
        Give the generator the negative of the discriminator's loss.
    r1 : float or array_like
        The weight of the penalty on the discriminator's gradient: one number, or one for each network of a stack.
    dtype : float32 or float64
    backend : str or Backend, optional

    Attributes
    ----------
    size, first : int
        The number of parameters, and how many of them are the generator's.
    noise_size : int
        The length of a noise vector.

    Examples
    --------
    >>> model = GAN(generator=(3, 8, 2), discriminator=(2, 8, 1), squash=False)
    >>> rng = np.random.default_rng(0)
    >>> batch = model.on(real=rng.standard_normal((16, 2)), noise=rng.standard_normal((16, 3)))
    >>> x = model.initial(seed=0)
    >>> batch.field(x).shape == x.shape == (model.size,)
    True

    A discriminator of zeros calls every example a toss-up, so the losses are log 2 and 2 log 2.

    >>> np.allclose(batch.losses(np.zeros(model.size)), np.log([2, 4]))
    True
    """

    def __init__(
        self,
        generator: tuple[int, ...] = (32, 256, 256, 784),
        discriminator: tuple[int, ...] = (784, 256, 256, 1),
        *,
        squash: bool = True,
        zero_sum: bool = False,
        r1: ArrayLike = 0.0,
        dtype: DTypeLike = np.float32,
        backend: str | Backend | None = None,
    ) -> None:
        if generator[-1] != discriminator[0] or discriminator[-1] != 1:
            raise ValueError("The discriminator must take the generator's output, and give one number.")
        if not (np.asarray(r1) >= 0).all():
            raise ValueError(f"r1 must not be negative, but is {np.asarray(r1)}.")
        backend = resolve(backend)
        self.generator = MLP(generator, backend)
        self.discriminator = MLP(discriminator, backend)
        super().__init__(self.generator.size + self.discriminator.size, dtype, backend)
        self.first = self.generator.size
        self.noise_size = generator[0]
        self.example_size = generator[-1]
        self.squash = squash
        self.zero_sum = zero_sum
        self.r1: Array | None = None
        """None where no network has a penalty, which spares its products."""
        if np.any(r1):
            self.r1 = backend.xp.asarray(r1, self.dtype).reshape(-1, 1, 1)

    def initial(self, seed: int) -> Array:
        """Random parameters to start from. A seed gives the same ones on every backend."""
        rng = np.random.default_rng(seed)
        x = np.concatenate([self.generator.initial(rng), self.discriminator.initial(rng)])
        return self.backend.asarray(x.astype(self.dtype))

    def sample(self, x: Array, noise: Array) -> Array:
        """The fake examples that the parameters x make of noise (..., examples, noise_size)."""
        _, fakes = self.generate(self.rows(x), self.stacked(noise, 2))
        return fakes.reshape(*noise.shape[:-1], -1)

    def on(self, real: Array, noise: Array) -> "GANBatch":
        """The game on a minibatch of equally many real examples and noise vectors, (..., examples, width) each."""
        if real.shape != (*noise.shape[:-1], self.example_size) or noise.shape[-1] != self.noise_size:
            raise ValueError(f"real {real.shape} and noise {noise.shape} do not fit each other and the networks.")
        return GANBatch(self, real, noise)

    def generate(self, rows: Array, noise: Array) -> tuple[Record, Array]:
        """The generator's pass over stacked inputs, and its fakes."""
        record, z = self.generator.forward(rows[:, : self.first], noise)
        return record, sigmoid(z, self.backend) if self.squash else z

    def discriminate(self, rows: Array, real: Array, fakes: Array) -> tuple[Record, Array]:
        """The discriminator's pass over the real examples and then the fakes, and their logits."""
        examples = self.backend.xp.concatenate([real, fakes], axis=1)
        return self.discriminator.forward(rows[:, self.first :], examples)

    def layers(self, rows: Array) -> tuple[list[Layer], list[Layer]]:
        """Views of the generator's and of the discriminator's part of flat vectors."""
        return self.generator.layers(rows[:, : self.first]), self.discriminator.layers(rows[:, self.first :])


class GANBatch(Minibatch[GANPass]):
    """The game on one minibatch: its field, and products of a direction v with its Jacobian or parts of that.

    x and v have shape (size,), or (k, size) for a stack, and so has each result.
    """

    def __init__(self, model: GAN, real: Array, noise: Array) -> None:
        super().__init__()
        self.model = model
        self.real = model.stacked(real, 2)
        self.noise = model.stacked(noise, 2)

    def forward(self, x: Array) -> GANPass:
        return GANPass(self.model, self.model.rows(x), self.real, self.noise)

    def field(self, x: Array) -> Array:
        """F(x): the gradient of each player's loss with respect to its own parameters."""
        return self.fresh_pass(x).field().reshape(x.shape)

    def jvp(self, x: Array, v: Array) -> Array:
        """The product with the whole Jacobian of F."""
        return self.pass_at(x).jvp(self.model.rows(v)).reshape(x.shape)

    def coupling(self, x: Array, v: Array) -> Array:
        """The product with the two cross blocks: how each player's gradient moves with the other's parameters."""
        return self.pass_at(x).coupling(self.model.rows(v)).reshape(x.shape)

    def curvature(self, x: Array, v: Array) -> Array:
        """The product with each player's Gauss-Newton matrix through the logits, taken with a positive sign."""
        return self.pass_at(x).curvature(self.model.rows(v)).reshape(x.shape)

    def coupling_and_curvature(self, x: Array, v: Array) -> Array:
        """The sum of `coupling` and `curvature`, for much less than the cost of both."""
        return self.pass_at(x).coupling_and_curvature(self.model.rows(v)).reshape(x.shape)

    def losses(self, x: Array) -> Array:
        """The generator's and the discriminator's loss, without the penalty, with shape (..., 2)."""
        xp = self.model.backend.xp
        forward = self.pass_at(x)
        s_real = forward.logits[:, forward.real, 0]
        s_fake = forward.logits[:, forward.fake, 0]

        def softplus(s: Array) -> Array:
            return xp.logaddexp(0, s)

        generator = -softplus(s_fake) if self.model.zero_sum else softplus(-s_fake)
        discriminator = softplus(-s_real) + softplus(s_fake)
        means = xp.stack([generator, discriminator], axis=1).mean(axis=2)
        return means.reshape(*x.shape[:-1], 2)

    def outputs(self, x: Array) -> Array:
        """The logits of the first few real and fake examples. Step control watches how far a step moves them."""
        count = min(_WATCHED_EXAMPLES, self.real.shape[1])
        remembered = self.remembered_pass(x)
        if remembered is None:
            # A trial point needs no derivatives, and must not displace the pass that the products reuse.
            rows = self.model.rows(x)
            _, fakes = self.model.generate(rows, self.noise[:, :count])
            _, logits = self.model.discriminate(rows, self.real[:, :count], fakes)
        else:
            real_and_fake = remembered.logits.reshape(len(remembered.logits), 2, -1)
            logits = real_and_fake[:, :, :count]
        return logits.reshape(*x.shape[:-1], -1)
