r"""A recurrent network that reads a sequence and forecasts one number, fitted by least squares.

.. math:: s_t = \tanh(s_{t-1} W + a_t U + b), \qquad \hat y = s_T \cdot w + w_0

With ``orthogonal``, W is the Cayley transform of a skew matrix at η = 1, whose upper triangle is trained.
"""

from functools import cached_property
from typing import Any

import numpy as np

from refimpl import cayley
from refimpl._core.arrays import Array
from refimpl.backend import Backend, resolve

from .model import Minibatch


class RNN:
    """The parameters are x = [W or its generator; U; b; w; w₀]."""

    def __init__(
        self,
        inputs: int,
        hidden: int = 32,
        *,
        orthogonal: bool = False,
        dtype: Any = np.float64,
        backend: str | Backend | None = None,
    ) -> None:
        self.backend, self.dtype = resolve(backend), np.dtype(dtype)
        self.inputs, self.hidden, self.orthogonal = inputs, hidden, orthogonal
        self.upper = tuple(map(self.backend.asarray, np.triu_indices(hidden, 1)))
        self.recurrent = len(self.upper[0]) if orthogonal else hidden**2
        self.size = self.recurrent + (inputs + 2) * hidden + 1

    def initial(self, seed: int) -> Array:
        """Uniform within ±1/√hidden, as in PyTorch."""
        x = np.random.default_rng(seed).uniform(-1, 1, self.size) / np.sqrt(self.hidden)
        return self.backend.asarray(x.astype(self.dtype))

    def recurrence(self, x: Array) -> Array:
        """W, of shape (..., hidden, hidden)."""
        x, shape = self.backend.asarray(x), (*x.shape[:-1], self.hidden, self.hidden)
        if not self.orthogonal:
            return x[..., : self.recurrent].reshape(shape)
        G = self.backend.xp.zeros(shape, self.dtype)
        G[(..., *self.upper)] = x[..., : self.recurrent]
        return cayley(G - G.swapaxes(-1, -2), 1.0, backend=self.backend)

    def on(self, sequences: Any, targets: Any) -> "RNNBatch":
        """Half the mean squared error on sequences (..., examples, time, inputs)."""
        if sequences.shape[-1] != self.inputs or sequences.shape[:-2] != targets.shape:
            raise ValueError(f"sequences {sequences.shape} and targets {targets.shape} do not fit the network.")
        return RNNBatch(self, sequences, targets)


class RNNBatch(Minibatch["_Unrolled"]):
    def __init__(self, model: RNN, sequences: Array, targets: Array) -> None:
        super().__init__(model)
        self.sequences, self.targets = self.stacked(sequences, 3), self.stacked(targets, 1)

    def forward(self, rows: Array) -> "_Unrolled":
        return _Unrolled(self.model, rows, self.sequences)

    def outputs(self, x: Array) -> Array:
        """The forecasts."""
        return self.at(x).forecast.reshape(*x.shape[:-1], -1)

    def mean_squared_error(self, x: Array) -> Array:
        return ((self.visit(x).forecast - self.targets) ** 2).mean(axis=1).reshape(x.shape[:-1])

    def field(self, x: Array) -> Array:
        point = self.visit(x)
        return point.gradient((point.forecast - self.targets) / self.targets.shape[1]).reshape(x.shape)

    def factor(self, x: Array) -> Array:
        """K, with one row for each example, such that KᵀK is the Gauss-Newton matrix."""
        return self.at(x).factor.reshape(*x.shape[:-1], -1, self.model.size)

    def curvature(self, x: Array, v: Array) -> Array:
        K, product = self.at(x).factor, self.model.backend.product
        return product(product(self.rows(v)[:, None], K.swapaxes(1, 2)), K).reshape(x.shape)


class _Unrolled:
    """``seen[:, t]`` is [s_{t−1}, a_t, 1] for each example, so that a time step is one product."""

    def __init__(self, model: RNN, rows: Array, sequences: Array) -> None:
        backend, xp, H = model.backend, model.backend.xp, model.hidden
        self.model, (k, count, length, width) = model, sequences.shape
        self.W, self.readout = model.recurrence(rows), rows[:, -H - 1 : -1]
        weights = xp.concatenate([self.W, rows[:, model.recurrent : -H - 1].reshape(k, -1, H)], axis=1)
        self.seen = xp.empty((k, length, count, H + width + 1), model.dtype)
        self.seen[..., H:-1], self.seen[..., -1] = sequences.swapaxes(1, 2), 1
        self.states, state = xp.empty((length, k, count, H), model.dtype), 0
        for t, following in enumerate(self.states):
            self.seen[:, t, :, :H] = state
            state = xp.tanh(backend.product(self.seen[:, t], weights, following), out=following)
        self.forecast = backend.product(self.states[-1], self.readout[:, :, None])[:, :, 0] + rows[:, -1:]

    @cached_property
    def deltas(self) -> Array:
        """The forecast's gradient before each tanh: (k, time, examples, hidden)."""
        backend, transposed = self.model.backend, self.W.swapaxes(1, 2).copy()
        deltas = 1 - self.states * self.states
        deltas[-1] *= self.readout[:, None]
        for t in range(len(deltas) - 1, 0, -1):
            deltas[t - 1] *= backend.product(deltas[t], transposed)
        return backend.xp.ascontiguousarray(deltas.swapaxes(0, 1))

    def gradient(self, weight: Array) -> Array:
        """Σ over examples of weight times the forecast's gradient."""
        (k, _, _, width), product = self.seen.shape, self.model.backend.product
        weighted = (self.deltas * weight[:, None, :, None]).reshape(k, -1, self.model.hidden)
        inner = product(self.seen.reshape(k, -1, width).swapaxes(1, 2), weighted)
        return self._flat(inner[:, None], product(weight[:, None], self.states[-1]), weight.sum(axis=1)[:, None])

    @cached_property
    def factor(self) -> Array:
        (k, length, count, width), H, backend = self.seen.shape, self.model.hidden, self.model.backend
        seen, deltas = (a.swapaxes(1, 2).reshape(k * count, length, -1) for a in (self.seen, self.deltas))
        inner = backend.product(seen.swapaxes(1, 2), deltas).reshape(k, count, width, H)
        K = self._flat(inner, self.states[-1], backend.xp.ones((k, count), self.model.dtype))
        K *= count**-0.5
        return K

    def _flat(self, inner: Array, readout: Array, offset: Array) -> Array:
        """Gradients (k, examples, …) in [W; U; b], w and w₀, as gradients in x."""
        model, xp, lead = self.model, self.model.backend.xp, inner.shape[:2]
        parts = [inner.reshape(*lead, -1)]
        if model.orthogonal:
            # dW = −K dG K with K = (W + I)/2, as in refimpl.derivatives.
            Kt = ((self.W + xp.eye(model.hidden, dtype=model.dtype)) / 2).swapaxes(1, 2)[:, None].copy()
            in_G, (i, j) = Kt @ inner[:, :, : model.hidden] @ Kt, model.upper
            parts = [in_G[:, :, j, i] - in_G[:, :, i, j], inner[:, :, model.hidden :].reshape(*lead, -1)]
        return xp.concatenate([*parts, readout, offset[:, :, None]], axis=2)
