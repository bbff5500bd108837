"""What the optimiser must know of a network: where its layers' weights lie in x."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from refimpl._core.arrays import Array


class LayerMatrix(NamedTuple):
    """Where the matrix W of a layer z = aW lies in a flat vector. A bias that follows W may count as one more input.

    Examples
    --------
    >>> import numpy as np
    >>> LayerMatrix(start=1, inputs=2, outputs=3).of(np.arange(8)[None]).tolist()
    [[[1, 2, 3], [4, 5, 6]]]
    """

    start: int
    inputs: int
    outputs: int
    transposed: bool = False
    """Whether W is stored output by output, as PyTorch's linear layers do."""

    @property
    def stop(self) -> int:
        return self.start + self.inputs * self.outputs

    def of(self, rows: Array) -> Array:
        """A view (k, inputs, outputs) of k flat vectors. Writing to it writes to them."""
        entries = rows[:, self.start : self.stop]
        if self.transposed:
            return entries.reshape(-1, self.outputs, self.inputs).swapaxes(1, 2)
        return entries.reshape(-1, self.inputs, self.outputs)


@runtime_checkable
class Network(Protocol):
    """One player. ``numerics.mlp.MLP`` is one, and ``Layout`` describes any other."""

    @property
    def size(self) -> int:
        """The number of its parameters, whether they are in a layer's matrix or not."""

    @property
    def matrices(self) -> Sequence[LayerMatrix]:
        """Its layers, with starts that count from the network's first parameter."""


class Layout(NamedTuple):
    """A ``Network`` that is only a description."""

    size: int
    matrices: Sequence[LayerMatrix] = ()


def layout_of(network: Network, name: str) -> Layout:
    """A copy of the network's description, which must make sense."""
    if not isinstance(network, Network):
        raise TypeError(
            f"{name} must be a network such as model.generator, or a Layout, not {type(network).__name__}. "
            "For PyTorch's modules, use numerics.torch.Midpoint.for_networks."
        )
    matrices = tuple(network.matrices)
    taken = 0
    for matrix in sorted(matrices):
        if matrix.start < taken or matrix.stop > network.size or min(matrix.inputs, matrix.outputs) < 1:
            raise ValueError(
                f"{matrix} is empty, overlaps another, or is outside the {network.size} parameters of {name}."
            )
        taken = matrix.stop
    return Layout(network.size, matrices)
