"""The optimiser that ``Midpoint.for_networks`` makes: the core's recipe for networks, on PyTorch's parameters."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

import refimpl
from numerics.adapters import host_backend
from numerics.torch.closure import CrossGame
from numerics.torch.optimizer import PLAYERS, Midpoint, Player
from numerics.torch.parameters import FlatParameters
from refimpl.optim.networks import midpoint
from refimpl.optim.networks.layers import LayerMatrix, Layout
from refimpl.optim.optimizer import Optimizer

_INPUTS_FIRST = (nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d, nn.Embedding, nn.EmbeddingBag)
"""The first axis of their weights is over the inputs. In every other layer it is over the outputs."""


def _layout(tensors: Sequence[Tensor], inputs_first: set[Tensor]) -> Layout:
    """A weight is a matrix of its first axis by the rest. So a convolution is a linear layer on patches."""
    matrices = []
    size = 0
    for tensor in tensors:
        if tensor.ndim >= 2 and tensor.numel():
            first_axis = len(tensor)
            other_axes = tensor.numel() // first_axis
            if tensor in inputs_first:
                matrices.append(LayerMatrix(size, inputs=first_axis, outputs=other_axes))
            else:
                matrices.append(LayerMatrix(size, inputs=other_axes, outputs=first_axis, transposed=True))
        size += tensor.numel()
    return Layout(size, matrices)


class NetworkMidpoint(Midpoint):
    """See ``Midpoint.for_networks``."""

    _game = CrossGame

    def __init__(self, first: Player, second: Player, lr: float, **options: Any) -> None:
        super().__init__(first, second, lr, **options)

    def _trainable(self) -> list[int]:
        """The core wants the first network's parameters first, whatever order the groups were added in."""
        entries = self._entries()
        return sorted(super()._trainable(), key=lambda index: PLAYERS.index(entries[index][1]["player"]))

    def _new_core(self, trained: Sequence[int]) -> Optimizer:
        layers = [part for module in self._modules for part in module.modules() if isinstance(part, _INPUTS_FIRST)]
        inputs_first: set[Tensor] = {tensor for layer in layers for tensor in layer.parameters()}
        entries = self._entries()
        tensors: dict[str, list[Tensor]] = {player: [] for player in PLAYERS}
        for index in trained:
            tensor, group = entries[index]
            tensors[group["player"]].append(tensor)
        first = _layout(tensors["first"], inputs_first)
        second = _layout(tensors["second"], inputs_first)
        # The update makes several passes over all the parameters, which a compiled backend shortens.
        some_parameter = entries[0][0]
        fastest: dict[str, Any] = {"backend": "cupy" if some_parameter.is_cuda else host_backend()}
        return refimpl.Midpoint.for_networks(first, second, **fastest | self._options)

    def _set_shares(self, core: Optimizer, shares: Sequence[float], parameters: FlatParameters) -> None:
        assert isinstance(core, midpoint.NetworkMidpoint)
        core.shares = parameters.spread(shares)
