r"""A recurrent network that reads a sequence a_1, …, a_T and forecasts one number, fitted by least squares.

.. math:: s_t = \tanh(s_{t-1} W + a_t U + b), \qquad s_0 = 0, \qquad \hat y = s_T \cdot w + w_0

There is one player, so the field is a gradient. In place of its Jacobian, an implicit step uses the Gauss-Newton matrix
KᵀK, where each row of K is the gradient of one example's forecast, divided by √examples.

References
----------
K. Helfrich, D. Willmott and Q. Ye, "Orthogonal recurrent neural networks with scaled Cayley transform", ICML 2018, for
keeping W orthogonal by a Cayley transform.
"""

from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from numerics.model import Minibatch, Model, transposed
from refimpl import cayley
from refimpl._core.arrays import Array
from refimpl.backend import Backend, resolve


class RNN(Model):
    """A recurrent network, with its derivatives written out. The parameters are x = [W or G; U; b; w; w₀].

    Parameters
    ----------
    inputs, hidden : int
        The lengths of a_t and of s_t.
    orthogonal : bool
        Make W the Cayley transform of a skew matrix G at η = 1, and train the upper triangle of G. W then stays
        orthogonal whatever the step, so it neither amplifies nor damps the state.
    dtype : float32 or float64
    backend : str or Backend, optional

    Examples
    --------
    >>> model = RNN(inputs=1, hidden=4, orthogonal=True)
    >>> x = model.initial(seed=0)
    >>> W = model.recurrence(x)
    >>> np.allclose(W.T @ W, np.eye(4))
    True
    >>> batch = model.on(sequences=np.ones((5, 3, 1)), targets=np.zeros(5))
    >>> batch.factor(x).shape == (5, model.size)
    True
    """

    def __init__(
        self,
        inputs: int,
        hidden: int = 32,
        *,
        orthogonal: bool = False,
        dtype: DTypeLike = np.float64,
        backend: str | Backend | None = None,
    ) -> None:
        self.inputs = inputs
        self.hidden = hidden
        self.orthogonal = orthogonal
        self.recurrent = hidden * (hidden - 1) // 2 if orthogonal else hidden**2
        """How many parameters make up W."""
        size = self.recurrent + inputs * hidden + hidden + hidden + 1  # W, U, b, w and w₀.
        super().__init__(size, dtype, resolve(backend))
        self.upper_triangle = tuple(self.backend.asarray(index) for index in np.triu_indices(hidden, 1))

    def initial(self, seed: int) -> Array:
        """Random parameters to start from: uniform within ±1/√hidden, as in PyTorch."""
        x = np.random.default_rng(seed).uniform(-1, 1, self.size) / np.sqrt(self.hidden)
        return self.backend.asarray(x.astype(self.dtype))

    def recurrence(self, x: Array) -> Array:
        """W, of shape (..., hidden, hidden)."""
        entries = self.backend.asarray(x)[..., : self.recurrent]
        shape = (*x.shape[:-1], self.hidden, self.hidden)
        if not self.orthogonal:
            return entries.reshape(shape)
        i, j = self.upper_triangle
        upper = self.backend.xp.zeros(shape, self.dtype)
        upper[..., i, j] = entries
        G = upper - upper.swapaxes(-1, -2)
        return cayley(G, 1.0, backend=self.backend)

    def on(self, sequences: Array, targets: Array) -> "RNNBatch":
        """The problem on sequences (..., examples, time, inputs) and their targets (..., examples)."""
        if sequences.shape[-1] != self.inputs or sequences.shape[:-2] != targets.shape:
            raise ValueError(f"sequences {sequences.shape} and targets {targets.shape} do not fit the network.")
        return RNNBatch(self, sequences, targets)


class RNNBatch(Minibatch["RNNPass"]):
    """Half the mean squared error on one minibatch. x has shape (size,), or (k, size) for a stack."""

    def __init__(self, model: RNN, sequences: Array, targets: Array) -> None:
        super().__init__()
        self.model = model
        self.sequences = model.stacked(sequences, 3)
        self.targets = model.stacked(targets, 1)

    def forward(self, x: Array) -> "RNNPass":
        return RNNPass(self.model, self.model.rows(x), self.sequences)

    def outputs(self, x: Array) -> Array:
        """The forecasts ŷ, one for each example."""
        return self.pass_at(x).forecasts.reshape(*x.shape[:-1], -1)

    def mean_squared_error(self, x: Array) -> Array:
        """One number for each network."""
        errors = self.fresh_pass(x).forecasts - self.targets
        return (errors**2).mean(axis=1).reshape(x.shape[:-1])

    def field(self, x: Array) -> Array:
        """The gradient of the loss: the mean of (ŷ − y)·∇ŷ."""
        forward = self.fresh_pass(x)
        errors = forward.forecasts - self.targets
        examples = errors.shape[1]
        return forward.weighted_gradient(errors / examples).reshape(x.shape)

    def factor(self, x: Array) -> Array:
        """K, with one row for each example, such that KᵀK is the Gauss-Newton matrix."""
        return self.pass_at(x).factor.reshape(*x.shape[:-1], -1, self.model.size)

    def curvature(self, x: Array, v: Array) -> Array:
        """KᵀKv."""
        product = self.model.backend.product
        K = self.pass_at(x).factor
        Kv = product(self.model.rows(v)[:, None], transposed(K))
        return product(Kv, K).reshape(x.shape)


class RNNPass:
    """The network, unrolled over one minibatch.

    With e_t = [s_{t−1}, a_t, 1] and M = [W; U; b], a time step is the one product s_t = tanh(e_t M). If δ_t is the
    gradient of ŷ with respect to e_t M, then its gradient with respect to M is Σ_t e_tᵀδ_t.
    """

    def __init__(self, model: RNN, rows: Array, sequences: Array) -> None:
        self.model = model
        backend = model.backend
        xp = backend.xp
        hidden = model.hidden
        networks, examples, length, inputs = sequences.shape

        readout_start = model.size - hidden - 1
        U_and_b = rows[:, model.recurrent : readout_start].reshape(networks, -1, hidden)
        self.W = model.recurrence(rows)
        self.w = rows[:, readout_start:-1]
        w_0 = rows[:, -1:]
        M = xp.concatenate([self.W, U_and_b], axis=1)

        self.e = xp.empty((networks, length, examples, hidden + inputs + 1), model.dtype)
        self.e[..., hidden:-1] = sequences.swapaxes(1, 2)
        self.e[..., -1] = 1
        # Time comes first here, so that each step writes one contiguous block.
        self.states = xp.empty((length, networks, examples, hidden), model.dtype)
        previous = 0
        for t, state in enumerate(self.states):
            self.e[:, t, :, :hidden] = previous
            backend.product(self.e[:, t], M, out=state)
            previous = xp.tanh(state, out=state)
        self.forecasts = backend.product(self.states[-1], self.w[:, :, None])[:, :, 0] + w_0

    @cached_property
    def deltas(self) -> Array:
        """δ_t, by backpropagation through time, with shape (networks, time, examples, hidden)."""
        backend = self.model.backend
        W_transposed = transposed(self.W).copy()  # Contiguous, since every time step multiplies by it.
        deltas = 1 - self.states * self.states  # tanh′ = 1 − tanh²
        deltas[-1] *= self.w[:, None]
        for t in range(len(deltas) - 1, 0, -1):
            deltas[t - 1] *= backend.product(deltas[t], W_transposed)
        return backend.xp.ascontiguousarray(deltas.swapaxes(0, 1))

    def weighted_gradient(self, weight: Array) -> Array:
        """Σ weight·∇ŷ over the examples, with shape (networks, 1, size)."""
        product = self.model.backend.product
        networks, _, _, width = self.e.shape
        # Time and examples are both summed over, so they become one axis of one product.
        weighted_deltas = (self.deltas * weight[:, None, :, None]).reshape(networks, -1, self.model.hidden)
        in_M = product(transposed(self.e.reshape(networks, -1, width)), weighted_deltas)
        in_w = product(weight[:, None], self.states[-1])
        in_w_0 = weight.sum(axis=1)
        return self._in_parameters(in_M[:, None], in_w, in_w_0[:, None])

    @cached_property
    def factor(self) -> Array:
        """K, with shape (networks, examples, size)."""
        backend = self.model.backend
        networks, length, examples, width = self.e.shape
        # Only time is summed over, so each example gets a product of its own.
        e = self.e.swapaxes(1, 2).reshape(networks * examples, length, -1)
        deltas = self.deltas.swapaxes(1, 2).reshape(networks * examples, length, -1)
        in_M = backend.product(transposed(e), deltas).reshape(networks, examples, width, self.model.hidden)
        in_w_0 = backend.xp.ones((networks, examples), self.model.dtype)
        K = self._in_parameters(in_M, self.states[-1], in_w_0)
        K *= examples**-0.5
        return K

    def _in_parameters(self, in_M: Array, in_w: Array, in_w_0: Array) -> Array:
        """Gradients with respect to M, w and w₀ as gradients with respect to x. The first two axes are kept."""
        hidden = self.model.hidden
        leading = in_M.shape[:2]
        if self.model.orthogonal:
            in_U_and_b = in_M[:, :, hidden:].reshape(*leading, -1)
            parts = [self._through_cayley(in_M[:, :, :hidden]), in_U_and_b]
        else:
            parts = [in_M.reshape(*leading, -1)]
        return self.model.backend.xp.concatenate([*parts, in_w, in_w_0[:, :, None]], axis=2)

    def _through_cayley(self, in_W: Array) -> Array:
        """A gradient with respect to W as one with respect to the upper triangle of G.

        W = 2B − I with B = (I + G/2)⁻¹, so dW = −B dG B, and the gradient with respect to G is −Bᵀ in_W Bᵀ. The
        parameter at (i, j) enters G there, and at (j, i) with the opposite sign.
        """
        model = self.model
        B = (self.W + model.backend.xp.eye(model.hidden, dtype=model.dtype)) / 2
        B_transposed = transposed(B)[:, None].copy()
        minus_in_G = B_transposed @ in_W @ B_transposed
        i, j = model.upper_triangle
        return minus_in_G[:, :, j, i] - minus_in_G[:, :, i, j]
