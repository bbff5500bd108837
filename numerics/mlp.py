"""A stack of multilayer perceptrons with leaky rectifiers, and the linear maps that differentiate them.

Layer l takes its input a_l to z_l = a_l W_l + b_l. The next layer's input is a_{l+1} = g_l ⊙ z_l, where the *gate* g_l
is 1 for a positive entry of z_l and `SLOPE` for the others. The last z is the output.

A small change of the input or the parameters leaves the gates as they are. So every derivative, of any order, is made
of two linear maps:

- a *push* carries a change towards the output: dz_l = da_l W_l + a_l dW_l + db_l, and da_{l+1} = g_l ⊙ dz_l;
- a *pull* carries δ_l, a gradient with respect to z_l, towards the input: δ_{l−1} = g_{l−1} ⊙ (δ_l W_lᵀ).

Arrays have shape (networks, examples, width). Differentiating a pull along a direction to get a product with the
Hessian is the method of B. Pearlmutter, "Fast exact multiplication by the Hessian", Neural Computation 6, 1994.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from numerics.model import transposed
from refimpl._core.arrays import Array
from refimpl.backend import Backend
from refimpl.optim.networks.layers import LayerMatrix

SLOPE = 0.2
"""Of the rectifier below zero. It is the usual choice in GANs since DCGAN (Radford, Metz and Chintala, 2016)."""


class Layer(NamedTuple):
    """One layer's parameters, a change of them, or a gradient. Both are views of a flat vector."""

    W: Array
    """(networks, inputs, outputs)"""
    b: Array
    """(networks, 1, outputs)"""


class Pushed(NamedTuple):
    """The changes that a push causes."""

    hidden: list[Array]
    """da_l, for each layer after the first."""
    output: Array


def select(arrays: Sequence[Array], examples: slice) -> list[Array]:
    """Some of the examples, from the array of each layer."""
    return [array[:, examples] for array in arrays]


# The formulas for Backend.fuse take their constants as arguments, since a literal has no dtype.


def _gate(z: Array, zero: Array, slope: Array) -> Array:
    return np.maximum(z > zero, slope)


def _scaled_plus(a: Array, weight: Array, extra: Array) -> Array:
    return weight * a + extra


class MLP:
    """The architecture of a perceptron. It holds no parameters.

    Parameters
    ----------
    widths : tuple of int
        From the input to the output. The last layer has no rectifier.
    backend : Backend

    Examples
    --------
    The parameters of one layer are W, row by row, and then b. Here z = 2·1 + 3·1 + 10.

    >>> from refimpl.backend import NUMPY
    >>> network = MLP((2, 1), NUMPY)
    >>> _, z = network.forward(np.array([[2.0, 3.0, 10.0]]), np.ones((1, 1, 2)))
    >>> z.item()
    15.0
    """

    def __init__(self, widths: tuple[int, ...], backend: Backend) -> None:
        self.shapes = list(pairwise(widths))
        self.backend = backend
        self.matrices: list[LayerMatrix] = []
        """Where each layer lies in the parameters. Its bias counts as the weights of one more input."""
        self.size = 0
        for inputs, outputs in self.shapes:
            self.matrices.append(LayerMatrix(self.size, inputs + 1, outputs))
            self.size = self.matrices[-1].stop

    def initial(self, rng: np.random.Generator) -> Array:
        """Parameters that are uniform within ±1/√inputs, as in PyTorch. They are on the host, in float64."""
        blocks = [rng.uniform(-1, 1, (inputs + 1) * outputs) / np.sqrt(inputs) for inputs, outputs in self.shapes]
        return np.concatenate(blocks)

    def layers(self, rows: Array) -> list[Layer]:
        """Flat vectors (networks, size) as layers. Writing to a layer writes to the vectors."""
        blocks = [matrix.of(rows) for matrix in self.matrices]
        return [Layer(W=block[:, :-1], b=block[:, -1:]) for block in blocks]

    def forward(self, rows: Array, examples: Array) -> tuple["Record", Array]:
        """Run the networks with parameters ``rows``. Returns the record of the pass, and the output."""
        backend = self.backend
        zero = rows.dtype.type(0)
        slope = rows.dtype.type(SLOPE)
        record = Record(backend, self.layers(rows), inputs=[examples], gates=[])
        for layer in record.layers:
            z = backend.product(record.inputs[-1], layer.W)
            z += layer.b
            if layer is not record.layers[-1]:
                gate = backend.fuse(_gate)(z, zero, slope)
                z *= gate
                record.gates.append(gate)
                record.inputs.append(z)
        return record, z


@dataclass
class Record:
    """What a forward pass leaves for its derivatives."""

    backend: Backend
    layers: list[Layer]
    inputs: list[Array]
    """a_l, for each layer."""
    gates: list[Array]
    """g_l, for each layer but the last."""

    def on(self, examples: slice) -> "Record":
        """The record of some of the examples."""
        return Record(self.backend, self.layers, select(self.inputs, examples), select(self.gates, examples))

    # Towards the output.

    def push_input(self, da: Array) -> Pushed:
        """The changes that a change ``da`` of the input causes, with the parameters fixed."""
        changes = []
        for l, layer in enumerate(self.layers):
            da = self._gated(l, self.backend.product(da, layer.W))
            changes.append(da)
        return Pushed(changes[:-1], changes[-1])

    def push(self, change: list[Layer], da: Array | None = None) -> Pushed:
        """The changes that a change of the parameters causes, together with that of the input if there is one."""
        changes = []
        for l, a in enumerate(self.inputs):
            dz = self._product_rule(a, da, self.layers[l].W, change[l].W)
            dz += change[l].b
            da = self._gated(l, dz)
            changes.append(da)
        return Pushed(changes[:-1], changes[-1])

    def push_input_derivative(self, pushed: Sequence[Array], change: list[Layer], d_start: Array) -> Pushed:
        """How the result of `push_input` moves when its start moves by ``d_start`` and the parameters by ``change``.

        ``pushed`` is what it gave at the input of each layer. The biases play no part in it.
        """
        changes = []
        d_pushed = d_start
        for l, layer in enumerate(self.layers):
            d_pushed = self._gated(l, self._product_rule(pushed[l], d_pushed, layer.W, change[l].W))
            changes.append(d_pushed)
        return Pushed(changes[:-1], changes[-1])

    # Towards the input.

    def pull(self, top: Array) -> list[Array]:
        """δ_l for each layer, given that of the last. This is backpropagation."""
        deltas = [top]
        for l in range(len(self.layers) - 1, 0, -1):
            below = self.backend.product(deltas[0], transposed(self.layers[l].W))
            deltas.insert(0, self._gated(l - 1, below))
        return deltas

    def pull_derivative(self, deltas: Sequence[Array], change: list[Layer], d_top: Array | None = None) -> list[Array]:
        """dδ_l: how ``deltas``, the result of `pull`, moves with the parameters and with its top.

        Without ``d_top`` the last layer's dδ is zero, and is left off the list.
        """
        d_deltas = [] if d_top is None else [d_top]
        d_delta = d_top
        for l in range(len(self.layers) - 1, 0, -1):
            below = self._product_rule(deltas[l], d_delta, transposed(self.layers[l].W), transposed(change[l].W))
            d_delta = self._gated(l - 1, below)
            d_deltas.insert(0, d_delta)
        return d_deltas

    def input_gradient(self, deltas: Sequence[Array]) -> Array:
        """δ_0 W_0ᵀ, the gradient with respect to the network's input."""
        return self.backend.product(deltas[0], transposed(self.layers[0].W))

    def input_gradient_derivative(
        self, deltas: Sequence[Array], d_deltas: Sequence[Array], change: list[Layer]
    ) -> Array:
        """How `input_gradient` moves, given the result of `pull_derivative`."""
        d_delta = d_deltas[0] if d_deltas else None
        return self._product_rule(deltas[0], d_delta, transposed(self.layers[0].W), transposed(change[0].W))

    def gradient(
        self,
        out: list[Layer],
        deltas: Sequence[Array],
        weight: Array | None = None,
        extra: Sequence[Array] | None = None,
        add: bool = False,
    ) -> None:
        """The gradient with respect to the parameters, summed over the examples.

        It is (weight·a_l + extra_l)ᵀ δ_l for W_l, and weightᵀ δ_l for b_l.

        Parameters
        ----------
        out : list of Layer
            Where the result goes.
        deltas : sequence of arrays
            δ_l. Layers past the end of it are left alone.
        weight : array (networks, examples, 1), optional
            One for each example, and 1 by default. With it, one pull serves several losses.
        extra : sequence of arrays, optional
            With a push's da_l here, the same products also give the term da_lᵀ δ_l of a second derivative.
        add : bool
            Add to ``out``, in place of overwriting it.
        """
        backend = self.backend
        weight_or_one = backend.xp.ones_like(self.inputs[0][:, :, :1]) if weight is None else weight
        for l, delta in enumerate(deltas):
            backend.product(transposed(weight_or_one), delta, out[l].b, add)
            a = self.inputs[l]
            if extra is not None:
                a = backend.fuse(_scaled_plus)(a, weight_or_one, extra[l])
            elif weight is not None:
                delta = weight * delta
            backend.product(transposed(a), delta, out[l].W, add)

    def _gated(self, l: int, z: Array) -> Array:
        """g_l ⊙ z, in place. The last layer has no gate."""
        if l < len(self.gates):
            z *= self.gates[l]
        return z

    def _product_rule(self, a: Array, da: Array | None, W: Array, dW: Array) -> Array:
        """d(aW) = da W + a dW. None stands for a zero da, and spares its product."""
        if da is None:
            return self.backend.product(a, dW)
        return self.backend.product(a, dW, self.backend.product(da, W), add=True)
