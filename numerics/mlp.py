"""A stack of multilayer perceptrons with leaky rectifiers, and the linear maps that differentiate them.

Arrays have shape (networks, examples, width). The rectifier is linear on each side of zero, so every
derivative of any order is made of two maps: ``push`` towards the output and ``pull`` towards the input.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from refimpl._core.arrays import Array
from refimpl.backend import Backend

SLOPE = 0.2

Layers = list[tuple[Array, Array]]
"""The weight (k, in, out) and the bias (k, 1, out) of each layer, as views of flat parameters."""


def _gate(z: Array, zero: Array, slope: Array) -> Array:
    return np.maximum(z > zero, slope)


def _scaled_plus(a: Array, weight: Array, extra: Array) -> Array:
    return weight * a + extra


class MLP:
    """Layer ``widths`` from input to output. The last layer is linear."""

    def __init__(self, widths: tuple[int, ...], backend: Backend) -> None:
        self.shapes, self.backend = list(pairwise(widths)), backend
        self.size = sum((inputs + 1) * outputs for inputs, outputs in self.shapes)

    def initial(self, rng: np.random.Generator) -> np.ndarray:
        """Uniform within ±1/√inputs, as in PyTorch."""
        return np.concatenate([rng.uniform(-1, 1, (i + 1) * o) / np.sqrt(i) for i, o in self.shapes])

    def layers(self, rows: Array) -> Layers:
        views, start = [], 0
        for inputs, outputs in self.shapes:
            block = rows[:, start : (start := start + (inputs + 1) * outputs)].reshape(-1, inputs + 1, outputs)
            views.append((block[:, :-1], block[:, -1:]))
        return views

    def forward(self, rows: Array, examples: Array) -> tuple["Pass", Array]:
        """The record of a pass, and its output."""
        backend, record, z = self.backend, Pass(self.backend, self.layers(rows), [], []), examples
        zero, slope = rows.dtype.type(0), rows.dtype.type(SLOPE)
        for W, b in record.layers:
            if record.inputs:
                record.gates.append(backend.fuse(_gate)(z, zero, slope))
                z *= record.gates[-1]
            record.inputs.append(z)
            z = backend.product(z, W)
            z += b
        return record, z


@dataclass
class Pass:
    """What each layer saw, and the slope of each rectifier."""

    backend: Backend
    layers: Layers
    inputs: list[Array]
    gates: list[Array]

    def part(self, examples: slice) -> "Pass":
        return Pass(self.backend, self.layers, part(self.inputs, examples), part(self.gates, examples))

    def push(
        self, start: Array | None, change: Layers | None = None, carried: list[Array] | None = None
    ) -> list[Array]:
        """How each layer's input, and last the output, moves with the first input and the parameters.

        With ``carried``, the result of an earlier push, it is the derivative of that push instead.
        """
        product, moves = self.backend.product, [start]
        for i, (W, _) in enumerate(self.layers):
            z = None if moves[i] is None else product(moves[i], W)
            if change is not None:
                z = product((carried or self.inputs)[i], change[i][0], z, add=z is not None)
                if carried is None:
                    z += change[i][1]
            if i < len(self.gates):
                z *= self.gates[i]
            moves.append(z)
        return moves

    def pull(self, top: Array | None, change: Layers | None = None, carried: list[Array] | None = None) -> list[Array]:
        """The gradient at each layer's output, given the one at the last.

        With ``change`` and ``carried``, the result of an earlier pull, it is the derivative of that pull.
        """
        deltas = [top]
        for i in range(len(self.gates), 0, -1):
            delta = self.through(i, deltas[0], change, None if carried is None else carried[i])
            delta *= self.gates[i - 1]
            deltas.insert(0, delta)
        return deltas

    def through(self, i: int, delta: Array | None, change: Layers | None = None, carried: Array = None) -> Array:
        """The gradient at the input of layer i, or its derivative."""
        product = self.backend.product
        below = None if delta is None else product(delta, self.layers[i][0].swapaxes(1, 2))
        return below if change is None else product(carried, change[i][0].swapaxes(1, 2), below, below is not None)

    def gradient(
        self, out: Layers, deltas: list[Array], weight: Array, extra: list[Array] | None = None, add: bool = False
    ) -> None:
        """out = Σ over examples of (weight·[input, 1] + [extra, 0])ᵀ delta. A weight of None is one."""
        backend = self.backend
        summed = backend.xp.ones_like(self.inputs[0][:, :, :1]) if weight is None else weight
        for i, (a, delta, (W, b)) in enumerate(zip(self.inputs, deltas, out, strict=True)):
            if delta is None:
                continue
            backend.product(summed.swapaxes(1, 2), delta, b, add)
            if extra is not None:
                a = backend.fuse(_scaled_plus)(a, summed, extra[i])
            elif weight is not None:
                delta = weight * delta
            backend.product(a.swapaxes(1, 2), delta, W, add)


def part(arrays: list[Array], examples: slice) -> list[Array]:
    return [None if array is None else array[:, examples] for array in arrays]
