"""The explicit methods that the midpoint optimiser is measured against, behind the same interface."""

from typing import Any

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl.optim.optimizer import Evaluator, Optimizer, State, blend, blend_square, moved

Advance = tuple[Array, Array, dict[str, Any]]


class DescentAscent(Optimizer):
    r"""Simultaneous descent-ascent: :math:`x^+ = x - \eta F(x)`."""

    def _advance(self, x: Array, calls: Evaluator, eta: np.ndarray, state: State, **_: Any) -> Advance:
        x = calls.backend.fuse(moved)(x, calls.field(x), calls.column(eta))
        return x, x, {}


class Alternating(Optimizer):
    """The player who owns the ``first`` so many parameters moves, and the other answers to that."""

    def __init__(self, eta: Any, first: int, **options: Any) -> None:
        super().__init__(eta, **options)
        self.first = inputs.count(first, "first")

    def _advance(self, x: Array, calls: Evaluator, eta: np.ndarray, state: State, **_: Any) -> Advance:
        if self.first >= x.shape[1]:
            raise ValueError(f"first = {self.first} leaves none of {x.shape[1]} parameters to the second player.")
        for player in (slice(self.first), slice(self.first, None)):
            change = calls.column(eta) * calls.field(x)[:, player]
            x = x.copy()
            x[:, player] -= change
        return x, x, {}


class Extragradient(Optimizer):
    r""":math:`y = x - \eta F(x)`, then :math:`x^+ = x - \eta F(y)` (Korpelevich). It averages y."""

    def _advance(self, x: Array, calls: Evaluator, eta: np.ndarray, state: State, **_: Any) -> Advance:
        move, length = calls.backend.fuse(moved), calls.column(eta)
        y = move(x, calls.field(x), length)
        return move(x, calls.field(y), length), y, {}


def _optimistic(x: Array, F: Array, previous: Array, eta: Array) -> Array:
    return x - eta * (F + (F - previous))


class Optimistic(Optimizer):
    r""":math:`x^+ = x - \eta (2F_t - F_{t-1})`. The first step is a plain one."""

    def _advance(self, x: Array, calls: Evaluator, eta: np.ndarray, state: State, **_: Any) -> Advance:
        F = calls.field(x).copy()
        previous, state["field"] = calls.backend.asarray(state.get("field", F)), F
        x = calls.backend.fuse(_optimistic)(x, F, previous, calls.column(eta))
        return x, x, {}


def _adam(x: Array, mean: Array, square: Array, eta: Array, eps: Array) -> Array:
    return x - eta * mean / (np.sqrt(square) + eps)


class Adam(Optimizer):
    """Adam (Kingma and Ba) on the field. Each of ``betas`` may hold one value for each problem."""

    def __init__(self, eta: Any, betas: tuple[Any, Any] = (0.9, 0.999), eps: float = 1e-8, **options: Any) -> None:
        super().__init__(eta, **options)
        self.betas, self.eps = [np.asarray(beta, float) for beta in betas], eps
        if not all(((beta >= 0) & (beta < 1)).all() for beta in self.betas) or not eps > 0:
            raise ValueError(f"Adam needs 0 ≤ betas < 1 and eps > 0, not {betas} and {eps}.")

    def _move(self, x: Array, F: Array, t: int, calls: Evaluator, eta: np.ndarray, state: State) -> Array:
        """The moments are kept with their bias removed."""
        backend = calls.backend
        for name, update, beta in zip(("mean", "square"), (blend, blend_square), self.betas, strict=True):
            old = backend.asarray(state[name]) if name in state else backend.xp.zeros_like(F)
            state[name] = backend.fuse(update)(old, F, calls.column((1 - beta) / (1 - beta**t)))
        return backend.fuse(_adam)(x, state["mean"], state["square"], calls.column(eta), calls.column(self.eps))

    def _advance(self, x: Array, calls: Evaluator, eta: np.ndarray, state: State, **_: Any) -> Advance:
        x = self._move(x, calls.field(x), int(state["steps"]), calls, eta, state)
        return x, x, {}


class ExtraAdam(Adam):
    """Extragradient with Adam's moves, whose moments take in both gradients (Gidel and others)."""

    def _advance(self, x: Array, calls: Evaluator, eta: np.ndarray, state: State, **_: Any) -> Advance:
        t = 2 * int(state["steps"])
        y = self._move(x, calls.field(x), t - 1, calls, eta, state)
        x = self._move(x, calls.field(y), t, calls, eta, state)
        return x, x, {}
