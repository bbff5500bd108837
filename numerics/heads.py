r"""Two linear heads on frozen features φ and ψ. The parameters are x = [u; v], and the game is

.. math:: \min_u \max_v \; \text{mean of } (y - \varphi \cdot u)(\psi \cdot v).

u predicts y from φ. v seeks a combination of ψ that still correlates with the error of that prediction, so at the
equilibrium none does. The game is exactly bilinear: uᵀAv + bᵀv, with A = −mean(φψᵀ) and b = mean(yψ).
"""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numerics.model import Model, transposed
from refimpl import Game
from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array
from refimpl.backend import Backend, resolve


class Heads(Model):
    """Adversarial moment matching on a data set.

    Parameters
    ----------
    phi, psi : array_like (examples, features)
        The features of the minimiser u and of the maximiser v.
    y : array_like (examples,)
        The targets.
    dtype : float32 or float64
    backend : str or Backend, optional
        By default, that of ``phi``.

    Attributes
    ----------
    size, first : int
        The number of parameters, and how many of them are u's.

    Examples
    --------
    With ψ = φ, the equilibrium is the fit by least squares. Here y = 1 + 2t.

    >>> from refimpl import solve
    >>> phi = [[1, 0], [1, 1], [1, 2]]
    >>> model = Heads(phi, phi, y=[1, 3, 5])
    >>> solve(model.game()).x[: model.first].round(9)
    array([1., 2.])
    """

    def __init__(
        self,
        phi: ArrayLike,
        psi: ArrayLike,
        y: ArrayLike,
        *,
        dtype: DTypeLike = np.float64,
        backend: str | Backend | None = None,
    ) -> None:
        backend = resolve(backend, phi)
        self.phi = _data(phi, "phi", dtype, backend)
        self.psi = _data(psi, "psi", dtype, backend)
        self.y = _data(y, "y", dtype, backend)
        dimensions_fit = (self.phi.ndim, self.psi.ndim, self.y.ndim) == (2, 2, 1)
        if not (dimensions_fit and len(self.phi) == len(self.psi) == len(self.y)):
            shapes = [self.phi.shape, self.psi.shape, self.y.shape]
            raise ValueError(f"phi and psi must be matrices and y a vector, all of one length, not {shapes}.")
        self.first = self.phi.shape[1]
        super().__init__(self.first + self.psi.shape[1], dtype, backend)

    @classmethod
    def policy_evaluation(
        cls,
        phi: ArrayLike,
        next_phi: ArrayLike,
        psi: ArrayLike,
        rewards: ArrayLike,
        discount: float,
        *,
        dtype: DTypeLike = np.float64,
        backend: str | Backend | None = None,
    ) -> "Heads":
        """The game that finds the values of a policy from its transitions.

        One head values a state as φ·u. The other seeks its temporal-difference error, which is
        reward + discount·φ′·u − φ·u. That is the game above, with φ − discount·φ′ for φ and the reward for y.

        Parameters
        ----------
        phi, next_phi : array_like (transitions, features)
            φ and φ′: the features of the state before and after each transition.
        psi : array_like (transitions, features)
            The second head's features of the state before.
        rewards : array_like (transitions,)
        discount : float
        dtype, backend
            As for `Heads`.
        """
        differences = inputs.real_array(phi, "phi") - discount * inputs.real_array(next_phi, "next_phi")
        return cls(differences, psi, rewards, dtype=dtype, backend=backend)

    def on(self, examples: Array) -> "HeadsBatch":
        """The game on the examples with these indices, of shape (count,), or (k, count) for a stack."""
        return HeadsBatch(self, self.backend.asarray(examples))

    def game(self) -> Game:
        """The game on all the data, in float64."""
        phi = self.phi.astype(FLOAT64)
        psi = self.psi.astype(FLOAT64)
        y = self.y.astype(FLOAT64)
        return Game.bilinear(A=phi.T @ psi / -len(y), b=y @ psi / len(y))

    def players(self, x: Array) -> tuple[Array, Array]:
        """u and v, each as a stack of row vectors (k, 1, ·)."""
        rows = self.rows(x)[:, None]
        return rows[:, :, : self.first], rows[:, :, self.first :]


def _data(values: ArrayLike, name: str, dtype: DTypeLike, backend: Backend) -> Array:
    """A checked copy, on the backend."""
    array = inputs.real_array(values, name)
    inputs.finite_peak(array, name)
    return backend.asarray(array).astype(dtype)


class HeadsBatch:
    """The game on one minibatch. x has shape (size,), or (k, size) for a stack."""

    def __init__(self, model: Heads, examples: Array) -> None:
        self.model = model
        self.stack_shape = examples.shape[:-1]
        self.count = examples.shape[-1]
        indices = examples.reshape(-1, self.count)
        self.phi = model.phi[indices]
        self.psi = model.psi[indices]
        self.y = model.y[indices][:, None]

    def field(self, x: Array) -> Array:
        """F(x) = [Av; −Aᵀu − b]."""
        return self._field(x, self.y)

    def jvp(self, x: Array, v: Array) -> Array:
        """The product of the Jacobian with v. F is affine, so this is F(v) without the targets."""
        return self._field(v, 0)

    @cached_property
    def cross(self) -> Array:
        """A itself, the block of the Jacobian that couples the players."""
        A = self.model.backend.product(transposed(self.phi), self.psi) / -self.count
        return A.reshape(*self.stack_shape, *A.shape[1:])

    @property
    def b(self) -> Array:
        """The linear term of the payoff, as a stack of row vectors (k, 1, ·)."""
        return self.model.backend.product(self.y, self.psi) / self.count

    def _field(self, x: Array, y: Array | int) -> Array:
        """Two products with each set of features, which costs less than forming A."""
        backend = self.model.backend
        u, v = self.model.players(x)
        error = backend.product(u, transposed(self.phi)) - y
        critic = backend.product(v, transposed(self.psi))
        field_u = backend.product(critic / -self.count, self.phi)
        field_v = backend.product(error / self.count, self.psi)
        return backend.xp.concatenate([field_u, field_v], axis=2).reshape(x.shape)


class Pool:
    """The game on all the minibatches added so far. A and b say all about it, so it keeps only their running means.

    Examples
    --------
    >>> model = Heads(phi=[[1], [2]], psi=[[1], [1]], y=[3, 4])
    >>> pool = Pool(model).add(model.on(np.array([0]))).add(model.on(np.array([1])))
    >>> pool.cross
    array([[-1.5]])
    """

    def __init__(self, model: Heads) -> None:
        self.model = model
        self.count = 0
        # These take their shapes from the first minibatch.
        self.cross: Array = model.backend.xp.zeros((), model.dtype)
        self.b: Array = model.backend.xp.zeros((), model.dtype)

    def add(self, batch: HeadsBatch) -> "Pool":
        """Take in a minibatch, and return the pool."""
        self.count += batch.count
        share = batch.count / self.count
        self.cross = self.cross + share * (batch.cross - self.cross)
        self.b = self.b + share * (batch.b - self.b)
        return self

    def field(self, x: Array) -> Array:
        """F(x) = [Av; −Aᵀu − b]."""
        if self.count == 0:
            raise ValueError("The pool is empty. Add a minibatch first.")
        backend = self.model.backend
        u, v = self.model.players(x)
        A = self.cross.reshape(len(u), self.model.first, -1)
        field_u = backend.product(v, transposed(A))
        field_v = -self.b - backend.product(u, A)
        return backend.xp.concatenate([field_u, field_v], axis=2).reshape(x.shape)
