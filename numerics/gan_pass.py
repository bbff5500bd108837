"""The derivatives of the GAN of `numerics.gan`, in terms of the pushes and pulls of `numerics.mlp`.

Both losses depend on an example only through its logit s, which is one number. So the gradient of either is the
gradient of s times a weight for each example, and one backward pass serves both players.

======== =======================================================================================
G, D     The generator and the discriminator. v_G and v_D are their parts of a direction v.
z, y     The generator's last layer, and the fake example: y = sigmoid(z), or y = z.
U_l      The gradient of s with respect to the output of layer l of D: the pull of a 1.
q        The gradient of s with respect to a fake example.
w_G, w_D The derivative of each player's loss with respect to the logit of each example.
h_G, h_D Their second derivatives.
d…       The change of a quantity along v.
======== =======================================================================================

Then the discriminator's gradient is Σ w_D a_lᵀU_l, and the generator's is the pull of w_G·q through G.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from numerics.mlp import Layer, Record, select
from numerics.model import transposed
from refimpl._core.arrays import Array
from refimpl.backend import Backend

if TYPE_CHECKING:
    from numerics.gan import GAN


def sigmoid(z: Array, backend: Backend) -> Array:
    """1/(1 + e⁻ᶻ)."""
    return backend.fuse(_sigmoid)(z, z.dtype.type(0.5))


def _sigmoid(z: Array, half: Array) -> Array:
    # Through tanh, which cannot overflow as e⁻ᶻ can.
    return half + half * np.tanh(half * z)


def _sigmoid_slope(y: Array) -> Array:
    """The derivative of the sigmoid, from its value y."""
    return y - y * y


def _combination(a: Array, weight_a: Array, b: Array, weight_b: Array) -> Array:
    return weight_a * a + weight_b * b


class GANPass:
    """One forward and backward pass over a minibatch, from which the field and every product follow.

    Parameters, directions and results have shape (networks, size).
    """

    def __init__(self, model: "GAN", rows: Array, real: Array, noise: Array) -> None:
        self.model = model
        self.backend = model.backend
        self.shape = rows.shape
        # D sees ``count`` real examples, and then as many fakes.
        count = real.shape[1]
        self.count = count
        self.real = slice(0, count)
        self.fake = slice(count, 2 * count)

        self.G, self.y = model.generate(rows, noise)
        self.D, self.logits = model.discriminate(rows, real, self.y)
        self.U = self.D.pull(self.backend.xp.ones_like(self.logits))

        # The derivative of softplus(s) is p = sigmoid(s), and that of softplus(−s) is p − 1.
        self.p = sigmoid(self.logits, self.backend)
        self.w_D = self.p / count
        self.w_D[:, self.real] -= 1 / count
        if model.zero_sum:
            self.w_G = -self.w_D[:, self.fake]
        else:
            self.w_G = self.w_D[:, self.fake] - 1 / count

        # Only the penalty needs the gradient of s at the real examples too.
        self._differentiated = self.fake if model.r1 is None else slice(None)
        input_gradient = self.D.input_gradient(select(self.U[:1], self._differentiated))
        self.q = input_gradient[:, -count:]

        # With r = ∇s(real), the penalty changes by r1·r·dr. That is the change of the output of a push of r1·r, so its
        # gradient with respect to W_l is (that push at layer l)ᵀU_l.
        self.penalty: list[Array] | None = None
        if model.r1 is not None:
            start = input_gradient[:, self.real] * (model.r1 / count)
            self.penalty = [start, *self.D.on(self.real).push_input(start).hidden]

        self.dy_dz = self.backend.fuse(_sigmoid_slope)(self.y) if model.squash else None
        self.deltas_G = self.G.pull(self._through_squash(self.w_G * self.q))

    def field(self) -> Array:
        out, out_G, out_D = self._new_result()
        self.G.gradient(out_G, self.deltas_G)
        if self.penalty is None:
            self.D.gradient(out_D, self.U, self.w_D)
        else:
            D_real, U_real = self._reals
            D_fake, U_fake = self._fakes
            D_real.gradient(out_D, U_real, self.w_D[:, self.real], extra=self.penalty)
            D_fake.gradient(out_D, U_fake, self.w_D[:, self.fake], add=True)
        return out

    def curvature(self, v: Array) -> Array:
        """Σ h·ds·∇s for each player, where ds is the move of the logits that its own part of v causes."""
        out, out_G, out_D = self._new_result()
        v_G, v_D = self.model.layers(v)
        _, ds_by_G = self._move_generator(v_G)
        self.D.gradient(out_D, self.U, self.h_D * self.D.push(v_D).output)
        # h_G is ±h_D, and this matrix is wanted with the positive sign.
        self._generator_gradient(out_G, self.h_D[:, self.fake] * ds_by_G * self.q)
        return out

    def coupling(self, v: Array) -> Array:
        """How each player's gradient moves with the other's part of v. The players meet only in the fakes."""
        out, out_G, out_D = self._new_result()
        v_G, v_D = self.model.layers(v)
        dy, ds_by_G = self._move_generator(v_G)
        dq, ds_by_D = self._move_discriminator(v_D)
        self._discriminator_change_on_fakes(out_D, self.h_D[:, self.fake] * ds_by_G, dy, add=False)
        self._generator_gradient(out_G, self._change_at_fakes(self.h_G * ds_by_D, dq))
        return out

    def coupling_and_curvature(self, v: Array) -> Array:
        """On the fakes, curvature only adds to the changes dw of the weights, so it shares coupling's products."""
        out, out_G, out_D = self._new_result()
        v_G, v_D = self.model.layers(v)
        dy, ds_by_G = self._move_generator(v_G)
        dq, ds_by_D = self._move_discriminator(v_D)

        D_real, U_real = self._reals
        D_real.gradient(out_D, U_real, self.h_D[:, self.real] * D_real.push(v_D).output)

        h = self.h_D[:, self.fake]
        dw_by_G = h * ds_by_G
        self._discriminator_change_on_fakes(out_D, dw_by_G + h * ds_by_D, dy, add=True)
        self._generator_gradient(out_G, self._change_at_fakes(self.h_G * ds_by_D + dw_by_G, dq))
        return out

    def jvp(self, v: Array) -> Array:
        """The product rule, applied to every factor of both gradients."""
        out, out_G, out_D = self._new_result()
        v_G, v_D = self.model.layers(v)

        # Forward: how each layer's input moves. The real examples stay where they are.
        pushed_G = self.G.push(v_G)
        dz = pushed_G.output
        d_examples = self.backend.xp.zeros_like(self.D.inputs[0])
        d_examples[:, self.fake] = self._through_squash(dz.copy())
        pushed_D = self.D.push(v_D, d_examples)
        ds = pushed_D.output

        # Backward through D. The gates are fixed, so U moves only with D's own parameters.
        dU = self.D.pull_derivative(self.U, v_D)
        d_input_gradient = self.D.input_gradient_derivative(
            select(self.U[:1], self._differentiated), select(dU[:1], self._differentiated), v_D
        )

        # D's gradient is (w_D·a + penalty)ᵀU. First the change of the bracket, then that of U.
        extra = [self.w_D * da for da in [d_examples, *pushed_D.hidden]]
        for total, d_penalty in zip(extra, self._penalty_derivative(d_input_gradient, v_D), strict=False):
            total[:, self.real] += d_penalty
        self.D.gradient(out_D, self.U, self.h_D * ds, extra)
        self.D.gradient(out_D, dU, self.w_D, self._penalty_on_all_examples(), add=True)

        # G's gradient is aᵀδ, where the last δ is w_G·q·sigmoid′(z). First the change of δ, then that of a.
        dq = d_input_gradient[:, -self.count :]
        d_top = self._through_squash(self._change_at_fakes(self.h_G * ds[:, self.fake], dq))
        if self.dy_dz is not None:
            d_top += self.deltas_G[-1] * (1 - 2 * self.y) * dz  # sigmoid″ = sigmoid′·(1 − 2y)
        self.G.gradient(out_G, self.G.pull_derivative(self.deltas_G, v_G, d_top))
        for da, delta, layer in zip(pushed_G.hidden, self.deltas_G[1:], out_G[1:], strict=True):
            self.backend.product(transposed(da), delta, layer.W, add=True)
        return out

    # What only some callers need is worked out on first use.

    @cached_property
    def h_D(self) -> Array:
        """softplus(s) and softplus(−s) have the same second derivative, p(1 − p)."""
        return self.backend.fuse(_sigmoid_slope)(self.p) / self.count

    @cached_property
    def h_G(self) -> Array:
        return -self.h_D[:, self.fake] if self.model.zero_sum else self.h_D[:, self.fake]

    @cached_property
    def _reals(self) -> tuple[Record, list[Array]]:
        """D's record and U, on the real examples."""
        return self.D.on(self.real), select(self.U, self.real)

    @cached_property
    def _fakes(self) -> tuple[Record, list[Array]]:
        return self.D.on(self.fake), select(self.U, self.fake)

    # The parts of the products.

    def _new_result(self) -> tuple[Array, list[Layer], list[Layer]]:
        """An empty result, and each player's layers in it."""
        out = self.backend.xp.empty(self.shape, self.model.dtype)
        return out, *self.model.layers(out)

    def _through_squash(self, change: Array) -> Array:
        """Multiply by dy/dz, in place. It takes a change of z to y, and a gradient at y to z."""
        if self.dy_dz is not None:
            change *= self.dy_dz
        return change

    def _dot_for_each_example(self, a: Array, b: Array) -> Array:
        networks, _, width = a.shape
        products = self.backend.inner_products(a.reshape(1, -1, width), b.reshape(-1, width))
        return products.reshape(networks, -1, 1)

    def _move_generator(self, v_G: list[Layer]) -> tuple[Array, Array]:
        """dy, and the move ds = q·dy of the fakes' logits."""
        dy = self._through_squash(self.G.push(v_G).output)
        return dy, self._dot_for_each_example(dy, self.q)

    def _move_discriminator(self, v_D: list[Layer]) -> tuple[Array, Array]:
        """dq, and the move ds of the fakes' logits."""
        D_fake, U = self._fakes
        dU = D_fake.pull_derivative(U, v_D)
        dq = D_fake.input_gradient_derivative(U, dU, v_D)
        # With its gates fixed, D is affine: s = y·q + Σ_l b_l·U_l. Differentiating that spares a push.
        ds = self._dot_for_each_example(self.y, dq)
        for U_l, change in zip(U, v_D, strict=True):
            self.backend.product(U_l, transposed(change.b), ds, add=True)
        for dU_l, layer in zip(dU, D_fake.layers[:-1], strict=True):
            self.backend.product(dU_l, transposed(layer.b), ds, add=True)
        return dq, ds

    def _discriminator_change_on_fakes(self, out_D: list[Layer], dw_D: Array, dy: Array, add: bool) -> None:
        """(dw_D·a + w_D·da)ᵀU, where da is the push of dy."""
        D_fake, U = self._fakes
        # A push is linear in each example, so w_D can go in once at its start, and not at every layer.
        start = self.w_D[:, self.fake] * dy
        D_fake.gradient(out_D, U, dw_D, extra=[start, *D_fake.push_input(start).hidden], add=add)

    def _change_at_fakes(self, dw_G: Array, dq: Array) -> Array:
        """The change of w_G·q, which is the gradient of the generator's loss with respect to the fakes."""
        return self.backend.fuse(_combination)(self.q, dw_G, dq, self.w_G)

    def _generator_gradient(self, out_G: list[Layer], at_fakes: Array) -> None:
        """Pull a gradient with respect to the fakes back to the generator's parameters."""
        self.G.gradient(out_G, self.G.pull(self._through_squash(at_fakes)))

    def _penalty_derivative(self, d_input_gradient: Array, v_D: list[Layer]) -> list[Array]:
        """The change of ``penalty`` at each layer. The list is empty without a penalty."""
        if self.penalty is None or self.model.r1 is None:
            return []
        d_start = d_input_gradient[:, self.real] * (self.model.r1 / self.count)
        D_real, _ = self._reals
        return [d_start, *D_real.push_input_derivative(self.penalty, v_D, d_start).hidden]

    def _penalty_on_all_examples(self) -> list[Array] | None:
        """``penalty``, with zeros for the fakes."""
        if self.penalty is None:
            return None
        xp = self.backend.xp
        return [xp.concatenate([on_reals, xp.zeros_like(on_reals)], axis=1) for on_reals in self.penalty]
