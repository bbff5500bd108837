"""A list of parameters as the one flat vector x on which the core's optimiser works."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from numerics.torch.sharing import as_array, as_tensor
from refimpl._core.arrays import Array
from refimpl.optim.evaluator import Evaluator
from refimpl.optim.metrics import Metric, Scaling
from refimpl.optim.saved_state import Options, State


class FlatParameters:
    """The tensors, one after the other. x has their widest precision, and at least float32."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        devices = {str(tensor.device) for tensor in tensors}
        if len(devices) > 1:
            raise ValueError(f"The parameters must be on one device, but are on {', '.join(sorted(devices))}.")
        self.tensors = tensors
        self.sizes = [tensor.numel() for tensor in tensors]
        self.dtype = reduce(torch.promote_types, [tensor.dtype for tensor in tensors], torch.float32)
        if self.dtype.is_complex:
            raise TypeError("A parameter is complex, but games are real. Store its two parts as real parameters.")

    def flattened(self, pieces: Sequence[Tensor | None]) -> Array:
        """A new vector from one piece for each parameter, where None stands for zero."""
        flat = self.tensors[0].new_zeros(sum(self.sizes), dtype=self.dtype)
        for part, piece in zip(flat.split(self.sizes), pieces, strict=True):
            if piece is not None:
                # An embedding's gradient may be sparse.
                part.copy_(piece.detach().to_dense().reshape(-1))
        return as_array(flat)

    def spread(self, numbers: Sequence[float]) -> Array | None:
        """The vector that holds each parameter's number in all its entries, or None if every number is 1."""
        if set(numbers) == {1.0}:
            return None
        pairs = zip(self.tensors, numbers, strict=True)
        return self.flattened([torch.full_like(tensor, number, dtype=self.dtype) for tensor, number in pairs])

    def pieces(self, vector: Array) -> list[Tensor]:
        """The parts of a vector, each in the shape, precision and memory of its parameter."""
        parts = as_tensor(vector).split(self.sizes)
        return [part.view(tensor.shape).to(tensor) for part, tensor in zip(parts, self.tensors, strict=True)]

    def read(self) -> Array:
        return self.flattened(self.tensors)

    @torch.no_grad()
    def write(self, x: Array) -> None:
        for tensor, piece in zip(self.tensors, self.pieces(x), strict=True):
            tensor.copy_(piece)
        torch.clear_autocast_cache()

    def visit(self, x: Array) -> None:
        """Write x without autograd's noticing. A graph from another point is valid again once that is visited."""
        for tensor, piece in zip(self.tensors, self.pieces(x), strict=True):
            tensor.data.copy_(piece)
        torch.clear_autocast_cache()


class GroupRates(Metric):
    """A metric whose inverse is multiplied by ``shares``: each entry's learning rate over the largest one."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.entries = metric.entries
        self.squares_the_field = metric.squares_the_field
        self.shares: Array | None = None

    @property
    def options(self) -> Options:
        return self.metric.options

    def scaling(self, F: Array, calls: Evaluator, state: State) -> Scaling:
        scaling = self.metric.scaling(F, calls, state)
        return scaling if self.shares is None else _Rescaled(scaling, self.shares**0.5)


class _Rescaled:
    """S times a diagonal. That is symmetric as long as S mixes no parameters of different groups."""

    def __init__(self, scaling: Scaling, diagonal: Array) -> None:
        self.scaling = scaling
        self.diagonal = diagonal

    def apply(self, rows: Array) -> Array:
        return self.diagonal * self.scaling.apply(rows)

    def undo(self, rows: Array) -> Array:
        return self.scaling.undo(rows / self.diagonal)
