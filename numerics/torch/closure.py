"""The field of a closure and the exact products with its Jacobian, as the core's optimiser wants them.

A player's part of the field is the gradient of its loss L in its own parameters. Its rows of the Jacobian are then
rows of the Hessian of L. That is symmetric, so their product with v is the gradient of ⟨∇L, v⟩: one more backward
pass, through the graph of the first.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from numerics.torch.parameters import FlatParameters
from numerics.torch.replay import Replay
from numerics.torch.sharing import as_array
from refimpl._core.arrays import Array

Losses: TypeAlias = Tensor | Sequence[Tensor]
Closure: TypeAlias = Callable[[], Losses]
Gradients: TypeAlias = Sequence[Tensor | None]


class _Objective(NamedTuple):
    """A loss, and the parameters that follow it: by their index, with +1 to minimise it and −1 to maximise it."""

    loss: Tensor
    signs: dict[int, int]


class ClosureGame:
    """The game of one step. The first call of ``field`` must be at the parameters' own values, ``x``.

    ``players`` holds "first" or "second" for each parameter, or None for one that must not move.
    """

    def __init__(
        self, closure: Closure, parameters: FlatParameters, players: Sequence[str | None], replay: Replay
    ) -> None:
        self.x = parameters.read()
        self.losses: Losses | None = None
        """What the closure gave at x, detached."""
        self._closure = closure
        self._parameters = parameters
        self._players = players
        self._replay = replay
        self._visited = self.x
        self._at_x: list[tuple[_Objective, Gradients]] = []

    def field(self, point: Array) -> Array:
        if self.losses is None:
            self._at_x = self._graphs(point)
            return self._assembled(self._at_x)
        return self._assembled(self._own_gradients(point))

    def linearize(self, point: Array) -> Callable[[Array], Array]:
        """v ↦ Jv at a point. At x it reuses the graph of the field."""
        graphs = self._at_x if point is self.x else self._graphs(point)

        def multiply(v: Array) -> Array:
            self._visit(point)
            pieces = self._parameters.pieces(v)
            return self._assembled([(each, self._gradients(slopes, pieces, each.signs)) for each, slopes in graphs])

        return multiply

    def __call__(self, point: Array, v: Array) -> Array:
        """Jv, so that this object is the optimiser's ``jvp``."""
        return self.linearize(point)(v)

    def outputs(self, function: Callable[[], Tensor], point: Array) -> Array:
        with self._call_at(point), torch.no_grad():
            return as_array(function().to(self._parameters.dtype, copy=True))

    def _visit(self, point: Array) -> None:
        if point is not self._visited:
            self._parameters.visit(point)
            self._visited = point

    @contextmanager
    def _call_at(self, point: Array) -> Iterator[None]:
        self._visit(point)
        call = self._replay.first_call if self.losses is None else self._replay.later_call
        # The fused kernels for attention have no second derivative.
        with call(), torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            yield

    def _own_gradients(self, point: Array) -> list[tuple[_Objective, Gradients]]:
        """Each loss with its gradient in the parameters that follow it."""
        with self._call_at(point):
            return [(each, self._gradients([each.loss], [None], each.signs)) for each in self._objectives()]

    def _graphs(self, point: Array) -> list[tuple[_Objective, Gradients]]:
        """Each loss with its gradient in all parameters, which can be differentiated again."""
        everything = range(len(self._players))
        with self._call_at(point):
            return [(each, self._gradients([each.loss], [None], everything, True)) for each in self._objectives()]

    def _objectives(self) -> list[_Objective]:
        returned = self._closure()
        losses = _checked(returned)
        if self.losses is None:
            detached = tuple(loss.detach() for loss in losses)
            self.losses = detached[0] if isinstance(returned, Tensor) else detached
        first = {index: 1 for index, player in enumerate(self._players) if player == "first"}
        second = {index: 1 for index, player in enumerate(self._players) if player == "second"}
        if len(losses) == 1:
            return [_Objective(losses[0], first | dict.fromkeys(second, -1))]
        return [_Objective(losses[0], first), _Objective(losses[1], second)]

    def _gradients(
        self, values: Gradients, cotangents: Gradients, indices: Sequence[int] | dict[int, int], graph: bool = False
    ) -> Gradients:
        """The gradient of Σ⟨value, cotangent⟩ in the parameters of these indices. Elsewhere, None stands for zero."""
        tensors = self._parameters.tensors
        gradients: list[Tensor | None] = [None] * len(tensors)
        # An unused parameter has no gradient, and one in which the loss is linear has a constant one.
        varying = [index for index, value in enumerate(values) if value is not None and value.requires_grad]
        if not varying or not indices:
            return gradients
        try:
            found = torch.autograd.grad(
                [values[index] for index in varying],
                [tensors[index] for index in indices],
                [cotangents[index] for index in varying],
                retain_graph=True,
                create_graph=graph,
                allow_unused=True,
            )
        except RuntimeError as error:
            error.add_note(
                "Midpoint differentiates the closure's losses twice. The closure must not call backward(), "
                "and each of its operations needs a second derivative."
            )
            raise
        for index, gradient in zip(indices, found, strict=True):
            gradients[index] = gradient
        return gradients

    def _assembled(self, parts: Sequence[tuple[_Objective, Gradients]]) -> Array:
        """The vector in which each parameter has its piece from its own objective."""
        pieces: list[Tensor | None] = [None] * len(self._players)
        for objective, gradients in parts:
            for index, sign in objective.signs.items():
                gradient = gradients[index]
                if gradient is not None:
                    pieces[index] = gradient if sign > 0 else -gradient.detach()
        return self._parameters.flattened(pieces)


class CrossGame(ClosureGame):
    """The same game with only the cross blocks of its Jacobian, at x. It builds no second graph unless asked to."""

    def field(self, point: Array) -> Array:
        self._at_x = self._own_gradients(point)
        return self._assembled(self._at_x)

    def __call__(self, point: Array, v: Array) -> Array:
        """A player's rows are the gradient, in its own parameters, of ⟨∇L, v⟩ over the other's parameters."""
        pieces = self._parameters.pieces(v)
        parts = []
        for objective, _ in self._at_x:
            for player, other in (("first", "second"), ("second", "first")):
                own = {index: sign for index, sign in objective.signs.items() if self._players[index] == player}
                if own:
                    others = [index for index, owner in enumerate(self._players) if owner == other]
                    slopes = self._gradients([objective.loss], [None], others, graph=True)
                    parts.append((_Objective(objective.loss, own), self._gradients(slopes, pieces, own)))
        return self._assembled(parts)


def _checked(returned: Losses) -> Sequence[Tensor]:
    losses: Sequence[Tensor] = returned if isinstance(returned, tuple | list) else [returned]
    if len(losses) not in (1, 2) or not all(isinstance(loss, Tensor) for loss in losses):
        kinds = ", ".join(type(loss).__name__ for loss in losses)
        raise TypeError(f"The closure must return one loss, or one for each player, as tensors. It returned {kinds}.")
    for loss in losses:
        if loss.numel() != 1:
            raise ValueError(f"A loss must be one number, but has shape {tuple(loss.shape)}. Take its mean or sum.")
    if not any(loss.requires_grad for loss in losses):
        raise ValueError("The closure's loss does not depend on any parameter. Return it without detach() or no_grad.")
    return losses
