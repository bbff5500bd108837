r"""A GAN of two perceptrons. The parameters are x = [generator; discriminator].

With the discriminator's logit s and softplus(s) = log(1 + eˢ), averaged over a minibatch:

- the discriminator minimises softplus(−s(real)) + softplus(s(fake)) + (r1/2)·‖∇s(real)‖²;
- the generator minimises softplus(−s(fake)), or −softplus(s(fake)) in the zero-sum game.

The logit is one number, so one backward pass serves both players: they differ by a weight per example.
"""

from functools import cached_property
from typing import Any

import numpy as np

from refimpl._core.arrays import Array
from refimpl.backend import Backend, resolve

from .mlp import MLP, Layers, part
from .model import Minibatch

_WATCHED = 32


def _sigmoid(z: Array, half: Array) -> Array:
    return half + half * np.tanh(half * z)


def _sigmoid_slope(y: Array) -> Array:
    return y - y * y


def _mix(a: Array, first: Array, b: Array, second: Array) -> Array:
    return first * a + second * b


class GAN:
    """``generator`` and ``discriminator`` are layer widths. ``squash`` ends the generator with a sigmoid.

    ``r1`` is a number, or one for each network of a stack.
    """

    def __init__(
        self,
        generator: tuple[int, ...] = (32, 256, 256, 784),
        discriminator: tuple[int, ...] = (784, 256, 256, 1),
        *,
        squash: bool = True,
        zero_sum: bool = False,
        r1: Any = 0.0,
        dtype: Any = np.float32,
        backend: str | Backend | None = None,
    ) -> None:
        if generator[-1] != discriminator[0] or discriminator[-1] != 1:
            raise ValueError("The discriminator must take the generator's output, and give one number.")
        if not (np.asarray(r1) >= 0).all():
            raise ValueError(f"r1 must not be negative, but is {r1}.")
        self.backend, self.dtype = resolve(backend), np.dtype(dtype)
        self.generator, self.discriminator = MLP(generator, self.backend), MLP(discriminator, self.backend)
        self.squash, self.zero_sum, self.noise_size = squash, zero_sum, generator[0]
        self.r1 = self.backend.xp.asarray(r1, self.dtype).reshape(-1, 1, 1) if np.any(r1) else None
        self.first, self.size = self.generator.size, self.generator.size + self.discriminator.size

    def initial(self, seed: int) -> Array:
        rng = np.random.default_rng(seed)
        x = np.concatenate([self.generator.initial(rng), self.discriminator.initial(rng)])
        return self.backend.asarray(x.astype(self.dtype))

    def sample(self, x: Array, noise: Array) -> Array:
        """The generator's output for noise of shape (..., examples, noise_size)."""
        batch = GANBatch(self, noise, noise)
        z = self.generator.forward(batch.rows(x)[:, : self.first], batch.noise)[1]
        return self.output(z).reshape(*noise.shape[:-1], -1)

    def output(self, z: Array) -> Array:
        return self.backend.fuse(_sigmoid)(z, self.dtype.type(0.5)) if self.squash else z

    def on(self, real: Array, noise: Array) -> "GANBatch":
        """The game on a minibatch: equally many real examples and noise vectors."""
        if real.shape != (*noise.shape[:-1], self.discriminator.shapes[0][0]) or noise.shape[-1] != self.noise_size:
            raise ValueError(f"real {real.shape} and noise {noise.shape} do not fit each other and the networks.")
        return GANBatch(self, real, noise)

    def layers(self, rows: Array) -> tuple[Layers, Layers]:
        return self.generator.layers(rows[:, : self.first]), self.discriminator.layers(rows[:, self.first :])


class GANBatch(Minibatch["_Point"]):
    """``field``, and products with its Jacobian or with parts of it."""

    def __init__(self, model: GAN, real: Array, noise: Array) -> None:
        super().__init__(model)
        self.real, self.noise = self.stacked(real, 2), self.stacked(noise, 2)

    def forward(self, rows: Array) -> "_Point":
        return _Point(self.model, rows, self.real, self.noise)

    def field(self, x: Array) -> Array:
        return self.visit(x).field().reshape(x.shape)

    def losses(self, x: Array) -> Array:
        """The generator's and the discriminator's loss, without the penalty: shape (..., 2)."""
        point, xp = self.at(x), self.model.backend.xp
        real, fake = point.logits[:, point.real, 0], point.logits[:, point.fake, 0]
        generator = -xp.logaddexp(0, fake) if self.model.zero_sum else xp.logaddexp(0, -fake)
        both = xp.stack([generator, xp.logaddexp(0, -real) + xp.logaddexp(0, fake)], axis=1)
        return both.mean(axis=2).reshape(*x.shape[:-1], 2)

    def outputs(self, x: Array) -> Array:
        """The logits of the first few real and fake examples, for step control."""
        model, count, rows = self.model, min(_WATCHED, self.real.shape[1]), self.rows(x)
        if point := self.cached(x):
            return point.logits.reshape(len(rows), 2, -1)[:, :, :count].reshape(*x.shape[:-1], -1)
        fake = model.output(model.generator.forward(rows[:, : model.first], self.noise[:, :count])[1])
        both = model.backend.xp.concatenate([self.real[:, :count], fake], axis=1)
        return model.discriminator.forward(rows[:, model.first :], both)[1].reshape(*x.shape[:-1], -1)

    def jvp(self, x: Array, v: Array) -> Array:
        """The whole Jacobian."""
        return self.at(x).whole(self.rows(v)).reshape(x.shape)

    def coupling(self, x: Array, v: Array) -> Array:
        """The two cross blocks: how each player's gradient moves with the other's parameters."""
        return self.at(x).partial(self.rows(v), True, False).reshape(x.shape)

    def curvature(self, x: Array, v: Array) -> Array:
        """Each player's Gauss-Newton matrix through the logits, taken with a positive sign."""
        return self.at(x).partial(self.rows(v), False, True).reshape(x.shape)

    def coupling_and_curvature(self, x: Array, v: Array) -> Array:
        """Their sum, for much less than the cost of both."""
        return self.at(x).partial(self.rows(v), True, True).reshape(x.shape)


class _Point:
    """One forward and backward pass. U holds the logit's gradients at each layer, and q at the input."""

    def __init__(self, model: GAN, rows: Array, real: Array, noise: Array) -> None:
        backend, xp, count = model.backend, model.backend.xp, real.shape[1]
        self.model, self.backend, self.shape, self.count = model, backend, rows.shape, count
        self.real, self.fake = slice(count), slice(count, None)
        self.G, z = model.generator.forward(rows[:, : model.first], noise)
        self.y = model.output(z)
        self.D, self.logits = model.discriminator.forward(rows[:, model.first :], xp.concatenate([real, self.y], 1))
        self.U = self.D.pull(xp.ones_like(self.logits))
        self.p = backend.fuse(_sigmoid)(self.logits, model.dtype.type(0.5))
        # Each loss's derivative by the logits.
        self.w_D = self.p / count
        self.w_G = -self.w_D[:, self.fake] if model.zero_sum else self.w_D[:, self.fake] - 1 / count
        self.w_D[:, self.real] -= 1 / count
        q = self.D.through(0, self.U[0] if model.r1 is not None else self.U[0][:, self.fake])
        self.q, self.penalty = q[:, -count:], None
        if model.r1 is not None:
            self.penalty = self.D.part(self.real).push(q[:, self.real] * (model.r1 / count))
        self.slope = backend.fuse(_sigmoid_slope)(self.y) if model.squash else None
        self.deltas = self.G.pull(self._squashed(self.w_G * self.q))

    def _squashed(self, change: Array) -> Array:
        if self.slope is not None:
            change *= self.slope
        return change

    def _on_all(self, arrays: list[Array] | None, examples: slice) -> list[Array] | None:
        """Arrays for half of the examples, with zeros for the others."""
        if arrays is None:
            return None
        padded = [self.backend.xp.zeros((len(a), 2 * self.count, a.shape[2]), a.dtype) for a in arrays]
        for whole, array in zip(padded, arrays, strict=True):
            whole[:, examples] = array
        return padded

    def _output(self) -> tuple[Array, Layers, Layers]:
        out = self.backend.xp.empty(self.shape, self.model.dtype)
        return out, *self.model.layers(out)

    @cached_property
    def _fakes(self) -> tuple[Any, list[Array], Array, Array]:
        """The discriminator's pass and U on the fakes, and both losses' second derivatives by the logits."""
        second = self.backend.fuse(_sigmoid_slope)(self.p) / self.count
        second_G = -second[:, self.fake] if self.model.zero_sum else second[:, self.fake]
        return self.D.part(self.fake), part(self.U, self.fake), second, second_G

    def field(self) -> Array:
        out, out_G, out_D = self._output()
        self.G.gradient(out_G, self.deltas, None)
        if self.penalty is None:
            self.D.gradient(out_D, self.U, self.w_D)
        else:
            real, fake = self.real, self.fake
            self.D.part(real).gradient(out_D, part(self.U, real), self.w_D[:, real], self.penalty)
            self.D.part(fake).gradient(out_D, part(self.U, fake), self.w_D[:, fake], add=True)
        return out

    def _dots(self, a: Array, b: Array) -> Array:
        """For each example."""
        flat = (-1, a.shape[2])
        return self.backend.inner_products(a.reshape(flat)[None], b.reshape(flat)).reshape(len(a), -1, 1)

    def partial(self, v: Array, coupling: bool, curvature: bool) -> Array:
        """``by_G`` and ``by_D`` are the moves of the fakes' logits that each player's part of v causes."""
        (out, out_G, out_D), (v_G, v_D) = self._output(), self.model.layers(v)
        (D, U, second, second_G), real, fake = self._fakes, self.real, self.fake
        dy = self._squashed(self.G.push(None, v_G)[-1])
        by_G = self._dots(dy, self.q)
        weight = second[:, fake] * by_G
        if not coupling:
            self.D.gradient(out_D, self.U, second * self.D.push(None, v_D)[-1])
            top = weight * self.q
        else:
            dU = D.pull(None, v_D, U)
            dq = D.through(0, dU[0], v_D, U[0])
            # The logit is y·q + Σ bias·U exactly, which spares a push.
            by_D = self._dots(self.y, dq)
            for delta, (_, bias) in (*zip(U, v_D, strict=True), *zip(dU[:-1], D.layers, strict=False)):
                self.backend.product(delta, bias.swapaxes(1, 2), by_D, add=True)
            weight_G = second_G * by_D
            if curvature:
                weight, weight_G, on_real = weight + second[:, fake] * by_D, weight_G + weight, self.D.part(real)
                on_real.gradient(out_D, part(self.U, real), second[:, real] * on_real.push(None, v_D)[-1])
            # The weight w_D goes in at the start, since a push is linear in each example.
            D.gradient(out_D, U, weight, D.push(self.w_D[:, fake] * dy), add=curvature)
            top = self.backend.fuse(_mix)(self.q, weight_G, dq, self.w_G)
        self.G.gradient(out_G, self.G.pull(self._squashed(top)), None)
        return out

    def whole(self, v: Array) -> Array:
        (out, out_G, out_D), (v_G, v_D) = self._output(), self.model.layers(v)
        (_, _, second, second_G), real, fake, D = self._fakes, self.real, self.fake, self.D
        *moves_G, dz = self.G.push(None, v_G)
        start = self.backend.xp.zeros_like(D.inputs[0])
        start[:, fake] = self._squashed(dz.copy())
        *moves, ds = D.push(start, v_D)
        dU = D.pull(None, v_D, self.U)
        needed = fake if self.penalty is None else slice(None)
        dq = D.through(0, part(dU, needed)[0], v_D, self.U[0][:, needed])
        moves = [self.w_D * move for move in moves]
        if self.penalty is not None:
            changes = D.part(real).push(dq[:, real] * (self.model.r1 / self.count), v_D, self.penalty)
            for move, change in zip(moves, changes, strict=False):
                move[:, real] += change
        D.gradient(out_D, self.U, second * ds, moves)
        D.gradient(out_D, dU, self.w_D, self._on_all(self.penalty, real), add=True)
        top = self._squashed(self.backend.fuse(_mix)(self.q, second_G * ds[:, fake], dq[:, -self.count :], self.w_G))
        if self.slope is not None:
            top += self.deltas[-1] * (1 - 2 * self.y) * dz
        self.G.gradient(out_G, self.G.pull(top, v_G, self.deltas), None)
        for move, delta, (W, _) in zip(moves_G[1:], self.deltas[1:], out_G[1:], strict=True):
            self.backend.product(move.swapaxes(1, 2), delta, W, add=True)
        return out
