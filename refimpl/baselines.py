"""The explicit methods that the midpoint optimiser is measured against, behind the same interface.

Each takes ``eta``, ``average`` and ``backend``, and has ``step``, ``average``, ``state`` and ``restore``, as
``refimpl.optim.optimizer.Optimizer`` describes them. The examples use the game min over u, max over v of uv.
"""

from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import Array
from refimpl.optim import options
from refimpl.optim.evaluator import Evaluator, Product
from refimpl.optim.formulas import blend, blend_square, exponential_share, moved
from refimpl.optim.optimizer import Advance, Model, Optimizer, SharedOptions
from refimpl.optim.saved_state import Options, State


class DescentAscent(Optimizer):
    """Simultaneous descent-ascent: x⁺ = x − ηF(x).

    Examples
    --------
    >>> DescentAscent(0.5).step([1.0, 1.0], lambda x: [x[1], -x[0]])
    array([0.5, 1.5])
    """

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        x_next = calls.backend.fuse(moved)(calls.x, calls.field(calls.x), calls.column(eta))
        return Advance(x_next, point=x_next)


class Alternating(Optimizer):
    """Alternating descent-ascent: the first player moves, and the second answers to that.

    Parameters
    ----------
    eta : float or array_like
    first : int
        The number of parameters that belong to the first player.

    Examples
    --------
    >>> Alternating(0.5, first=1).step([1.0, 1.0], lambda x: [x[1], -x[0]])
    array([0.5 , 1.25])
    """

    def __init__(self, eta: ArrayLike, first: int, **shared: Unpack[SharedOptions]) -> None:
        super().__init__(eta, **shared)
        self.first = inputs.count(first, "first")

    def _options(self) -> Options:
        return {"first": self.first}

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        x = calls.x
        if self.first >= x.shape[1]:
            raise ValueError(f"first = {self.first} leaves none of {x.shape[1]} parameters to the second player.")
        for player in (slice(self.first), slice(self.first, None)):
            change = calls.column(eta) * calls.field(x)[:, player]
            x = x.copy()
            x[:, player] -= change
        return Advance(x, point=x)


class Extragradient(Optimizer):
    """Extragradient: y = x − ηF(x), then x⁺ = x − ηF(y). It averages y.

    Examples
    --------
    >>> Extragradient(0.5).step([1.0, 1.0], lambda x: [x[1], -x[0]])
    array([0.25, 1.25])

    References
    ----------
    Korpelevich, "The extragradient method for finding saddle points and other problems", Matecon 12 (1976).
    """

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        x = calls.x
        move = calls.backend.fuse(moved)
        length = calls.column(eta)
        y = move(x, calls.field(x), length)
        x_next = move(x, calls.field(y), length)
        return Advance(x_next, point=y)


def _optimistic_step(x: Array, F: Array, F_before: Array, eta: Array) -> Array:
    return x - eta * (F + (F - F_before))


class Optimistic(Optimizer):
    """Optimistic descent-ascent: x⁺ = x − η(2F(x) − F(x_before)). The first step is a plain one.

    Examples
    --------
    >>> optimizer = Optimistic(0.5)
    >>> x = optimizer.step([1.0, 1.0], lambda x: [x[1], -x[0]])
    >>> optimizer.step(x, lambda x: [x[1], -x[0]])
    array([-0.5,  1.5])

    References
    ----------
    Daskalakis, Ilyas, Syrgkanis and Zeng, "Training GANs with optimism", ICLR 2018.
    """

    def _entries(self) -> tuple[str, ...]:
        return ("field",)

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        # A copy, since the field may return the same buffer at its next call.
        F = calls.field(calls.x).copy()
        F_before = calls.backend.asarray(state.get("field", F))
        state["field"] = F
        x_next = calls.backend.fuse(_optimistic_step)(calls.x, F, F_before, calls.column(eta))
        return Advance(x_next, point=x_next)


def _adam_step(x: Array, mean: Array, mean_square: Array, eta: Array, eps: Array) -> Array:
    return x - eta * mean / (np.sqrt(mean_square) + eps)


class Adam(Optimizer):
    """Adam on the field: x⁺ = x − η·mean(F)/(√mean(F²) + eps), with exponential means.

    Parameters
    ----------
    eta : float or array_like
    betas : pair of float or array_like
        The decays of the two means. Each may hold one value for each problem.
    eps : float

    Examples
    --------
    The first step moves every parameter by η.

    >>> Adam(0.5).step([1.0, 4.0], lambda x: [x[1], -x[0]]).round(6)
    array([0.5, 4.5])

    References
    ----------
    Kingma and Ba, "Adam: a method for stochastic optimization", ICLR 2015.
    """

    def __init__(
        self,
        eta: ArrayLike,
        betas: tuple[ArrayLike, ArrayLike] = (0.9, 0.999),
        eps: float = 1e-8,
        **shared: Unpack[SharedOptions],
    ) -> None:
        super().__init__(eta, **shared)
        if len(betas) != 2:
            raise ValueError(f"betas must be a pair of decays, not {betas}.")
        self.betas = [options.decay(beta, "each of betas") for beta in betas]
        self.eps = options.positive(eps, "eps")

    def _options(self) -> Options:
        return {"beta1": self.betas[0], "beta2": self.betas[1], "eps": self.eps}

    def _entries(self) -> tuple[str, ...]:
        return ("mean", "square")

    def _move(self, calls: Evaluator, field_at: Array, t: int, eta: np.ndarray, state: State) -> Array:
        """Take the field at a point into the means, as their value number t, and move from x."""
        backend = calls.backend
        F = calls.field(field_at, to_be_squared=True)
        for name, update, beta in zip(("mean", "square"), (blend, blend_square), self.betas, strict=True):
            options.require_one_for_each_problem(beta, "each of betas", calls.shape)
            before = backend.asarray(state[name]) if name in state else backend.xp.zeros_like(F)
            state[name] = backend.fuse(update)(before, F, calls.column(exponential_share(beta, t)))
        move = backend.fuse(_adam_step)
        return move(calls.x, state["mean"], state["square"], calls.column(eta), calls.column(self.eps))

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        x_next = self._move(calls, calls.x, int(state["steps"]), eta, state)
        return Advance(x_next, point=x_next)


class ExtraAdam(Adam):
    """Extragradient with Adam's moves, whose means take in both fields of a step. Its options are Adam's.

    Examples
    --------
    >>> ExtraAdam(0.5, betas=(0, 0)).step([1.0, 4.0], lambda x: [x[1], -x[0]]).round(6)
    array([0.5, 4.5])

    References
    ----------
    Gidel, Berard, Vignoud, Vincent and Lacoste-Julien, "A variational inequality perspective on generative
    adversarial networks", ICLR 2019.
    """

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        t = 2 * int(state["steps"])
        y = self._move(calls, calls.x, t - 1, eta, state)
        x_next = self._move(calls, y, t, eta, state)
        return Advance(x_next, point=x_next)
