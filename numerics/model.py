"""What the models' minibatches share: stacks of networks, and reuse of the forward pass."""

from typing import Any, Generic, TypeVar

from refimpl._core import inputs
from refimpl._core.arrays import Array

Point = TypeVar("Point")


class Minibatch(Generic[Point]):
    """Parameters have shape (size,), or (k, size) for k networks, each with a minibatch of its own.

    ``field(x)`` always computes afresh. Products reuse its pass when they are given the same array object,
    so call ``field`` again after changing x in place.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._visited: tuple[Array, Point] | None = None

    def forward(self, rows: Array) -> Point:
        raise NotImplementedError

    def stacked(self, array: Any, dimensions: int) -> Array:
        """An array of the model's precision, with one leading axis for the networks."""
        backend = self.model.backend
        array = backend.xp.ascontiguousarray(backend.asarray(inputs.real_array(array, "An input")), self.model.dtype)
        return array.reshape(-1, *array.shape[-dimensions:])

    def rows(self, x: Array) -> Array:
        if x.shape[-1:] != (self.model.size,):
            raise ValueError(f"x has shape {x.shape}, but the model has {self.model.size} parameters.")
        return self.stacked(x, 1)

    def visit(self, x: Array) -> Point:
        self._visited = x, self.forward(self.rows(x))
        return self._visited[1]

    def cached(self, x: Array) -> Point | None:
        return self._visited[1] if self._visited is not None and self._visited[0] is x else None

    def at(self, x: Array) -> Point:
        return self.cached(x) or self.visit(x)
