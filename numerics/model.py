"""What the models share: stacks of networks, and the reuse of a forward pass.

A model's parameters are one flat vector x of shape (size,). To train k networks side by side, stack their vectors as
(k, size) and give each network a minibatch of its own. Inside the models every array has that leading axis, with
k = 1 for a single network.
"""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl.backend import Backend


def transposed(stack: Array) -> Array:
    """Each matrix of a stack, transposed."""
    return stack.swapaxes(1, 2)


class Model:
    """A model with ``size`` parameters, which computes on one backend and in one precision."""

    def __init__(self, size: int, dtype: DTypeLike, backend: Backend) -> None:
        self.size = size
        self.dtype = np.dtype(dtype)
        self.backend = backend

    def stacked(self, array: ArrayLike, dimensions: int) -> Array:
        """An input in the model's precision, with one axis for the networks before its last ``dimensions`` axes."""
        on_backend = self.backend.asarray(inputs.real_array(array, "An input"))
        contiguous: Array = self.backend.xp.ascontiguousarray(on_backend, self.dtype)
        return contiguous.reshape(-1, *contiguous.shape[-dimensions:])

    def rows(self, x: Array) -> Array:
        """Parameters, or a direction in their space, with shape (k, size)."""
        if x.shape[-1:] != (self.size,):
            raise ValueError(f"x has shape {x.shape}, but the model has {self.size} parameters.")
        return self.stacked(x, 1)


Pass = TypeVar("Pass")


class Minibatch(ABC, Generic[Pass]):
    """A game on one minibatch, which remembers its last forward pass.

    An implicit step evaluates the field once and then multiplies by the Jacobian at the same x several times. So
    ``field(x)`` always computes afresh, and products reuse its pass when they are given the same array object.
    Comparing the numbers would cost a pass over x and a copy of it. Call ``field`` again after changing x in place.
    """

    def __init__(self) -> None:
        self._last_x: Array | None = None
        self._last_pass: Pass | None = None

    @abstractmethod
    def forward(self, x: Array) -> Pass:
        """Run the network, and keep what its derivatives need."""

    def fresh_pass(self, x: Array) -> Pass:
        """A new pass at x, which is remembered."""
        self._last_pass = self.forward(x)
        self._last_x = x
        return self._last_pass

    def remembered_pass(self, x: Array) -> Pass | None:
        """The last pass, if it was at this very array."""
        return self._last_pass if self._last_x is x else None

    def pass_at(self, x: Array) -> Pass:
        """The remembered pass if there is one, and otherwise a new one."""
        remembered = self.remembered_pass(x)
        return self.fresh_pass(x) if remembered is None else remembered
