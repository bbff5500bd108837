r"""Two linear heads on frozen features φ and ψ. The parameters are x = [u; v], and the game is

.. math:: \min_u \max_v \; \text{mean of } (y - \varphi \cdot u)(\psi \cdot v).

It is exactly bilinear, with A = −mean(φψᵀ) and b = mean(yψ).
"""

from functools import cached_property
from typing import Any

import numpy as np

from refimpl import Game
from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array
from refimpl.backend import Backend, resolve

from .model import Minibatch


class Heads:
    """Adversarial moment matching: v seeks a feature of ψ that still correlates with the error of u.

    Each argument has one row for each example.
    """

    def __init__(
        self, phi: Any, psi: Any, y: Any, *, dtype: Any = np.float64, backend: str | Backend | None = None
    ) -> None:
        self.backend, self.dtype = resolve(backend, phi), np.dtype(dtype)
        arrays = {name: inputs.real_array(a, name) for name, a in {"phi": phi, "psi": psi, "y": y}.items()}
        shapes = [array.shape for array in arrays.values()]
        if [len(shape) for shape in shapes] != [2, 2, 1] or len({shape[0] for shape in shapes}) > 1:
            raise ValueError(f"phi and psi must be matrices and y a vector, all of one length, not {shapes}.")
        for name, array in arrays.items():
            inputs.finite_peak(array, name)
        self.phi, self.psi, self.y = (self.backend.asarray(a).astype(self.dtype) for a in arrays.values())
        self.first, self.size = self.phi.shape[1], self.phi.shape[1] + self.psi.shape[1]

    @classmethod
    def policy_evaluation(
        cls, phi: Any, next_phi: Any, psi: Any, rewards: Any, discount: float, **options: Any
    ) -> "Heads":
        """One head values a state as φ·u, and the other seeks its temporal-difference error."""
        return cls(phi - discount * next_phi, psi, rewards, **options)

    def on(self, examples: Any) -> "HeadsBatch":
        """The game on the examples with these indices, of shape (count,) or (k, count)."""
        return HeadsBatch(self, self.backend.asarray(examples))

    def game(self) -> Game:
        """The game on all the data, in float64."""
        phi, psi, y = (array.astype(FLOAT64) for array in (self.phi, self.psi, self.y))
        return Game.bilinear(phi.T @ psi / -len(y), b=y @ psi / len(y))


class HeadsBatch(Minibatch[None]):
    """The field costs two products with each set of features. ``cross`` forms A itself."""

    def __init__(self, model: Heads, examples: Array) -> None:
        super().__init__(model)
        self.stack, self.count = examples.shape[:-1], examples.shape[-1]
        rows = examples.reshape(-1, self.count)
        self.phi, self.psi, self.y = model.phi[rows], model.psi[rows], model.y[rows][:, None]

    def _affine(self, x: Array, y: Array) -> Array:
        rows, first, backend = self.rows(x)[:, None], self.model.first, self.model.backend
        error = backend.product(rows[:, :, :first], self.phi.swapaxes(1, 2)) - y
        critic = backend.product(rows[:, :, first:], self.psi.swapaxes(1, 2))
        halves = backend.product(critic / -self.count, self.phi), backend.product(error / self.count, self.psi)
        return backend.xp.concatenate(halves, axis=2).reshape(x.shape)

    def field(self, x: Array) -> Array:
        return self._affine(x, self.y)

    def jvp(self, x: Array, v: Array) -> Array:
        return self._affine(v, 0)

    @cached_property
    def cross(self) -> Array:
        A = self.model.backend.product(self.phi.swapaxes(1, 2), self.psi) / -self.count
        return A.reshape(*self.stack, *A.shape[1:])


class Pool(Minibatch[None]):
    """The game on all the minibatches added so far: running means of A and b."""

    def __init__(self, model: Heads) -> None:
        super().__init__(model)
        self.count, self.cross, self.b = 0, model.dtype.type(0), model.dtype.type(0)

    def add(self, batch: HeadsBatch) -> "Pool":
        self.count += batch.count
        share, b = batch.count / self.count, self.model.backend.product(batch.y, batch.psi) / batch.count
        self.cross, self.b = self.cross + share * (batch.cross - self.cross), self.b + share * (b - self.b)
        return self

    def field(self, x: Array) -> Array:
        rows, first, backend = self.rows(x)[:, None], self.model.first, self.model.backend
        A = self.cross.reshape(len(rows), first, -1)
        Av, ATu = backend.product(rows[:, :, first:], A.swapaxes(1, 2)), backend.product(rows[:, :, :first], A)
        return backend.xp.concatenate([Av, -self.b - ATu], axis=2).reshape(x.shape)
