"""Muon and SOAP: the rivals that, like our curvature, treat a layer's parameters as a matrix.

Both take Adam's step on whatever is not in one of the matrices that they are given.
"""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from numerics.model import transposed
from refimpl._core.arrays import Array
from refimpl.backend import Backend
from refimpl.optim.evaluator import Evaluator, Product
from refimpl.optim.formulas import adam_direction, blend, blend_square, exponential_share, moved
from refimpl.optim.metrics import AdamMetric
from refimpl.optim.networks.layers import LayerMatrix
from refimpl.optim.optimizer import Advance, Model, Optimizer, SharedOptions
from refimpl.optim.saved_state import State

EPS = AdamMetric.EPS


class _MatrixOptimizer(Optimizer):
    """What the two share: Adam's running means, and the layers. The last row of each layer's matrix is its bias."""

    def __init__(
        self,
        eta: ArrayLike,
        matrices: Sequence[LayerMatrix],
        betas: tuple[ArrayLike, ArrayLike],
        **shared: Unpack[SharedOptions],
    ) -> None:
        super().__init__(eta, **shared)
        self.matrices = matrices
        self.betas = [np.asarray(beta) for beta in betas]

    def _layers(self, rows: Array) -> list[Array]:
        return [matrix.of(rows) for matrix in self.matrices]

    def _adam(self, F: Array, t: int, calls: Evaluator, state: State) -> Array:
        """Take F into the two means, as their value number t, and give Adam's direction."""
        backend = calls.backend
        for name, update, beta in zip(("mean", "square"), (blend, blend_square), self.betas, strict=True):
            share = calls.column(exponential_share(beta, t))
            before = state[name] if name in state else backend.xp.zeros_like(F)
            state[name] = backend.fuse(update)(before, F, share)
        return backend.fuse(adam_direction)(state["mean"], state["square"], calls.dtype.type(EPS))

    def _moved(self, direction: Array, calls: Evaluator, eta: np.ndarray) -> Advance:
        x_next = calls.backend.fuse(moved)(calls.x, direction, calls.column(eta))
        return Advance(x_next, point=x_next)


NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
"""Muon's own coefficients. Five iterations take every singular value above about 0.002 to between 0.7 and 1.2."""

MUON_SIZE = 0.2
"""The root mean square of Muon's direction, which makes its η comparable with Adam's (Liu et al.)."""


def orthogonalised(M: Array, iterations: int, backend: Backend) -> Array:
    """Roughly UVᵀ for each matrix M = USVᵀ of a stack, by the iteration X ← aX + (bA + cA²)X with A = XXᵀ."""
    if M.shape[1] > M.shape[2]:
        return transposed(orthogonalised(transposed(M), iterations, backend))
    a, b, c = NEWTON_SCHULZ
    diagonal = backend.xp.arange(M.shape[1])
    X = M / (backend.xp.sqrt(backend.xp.einsum("kij,kij->k", M, M))[:, None, None] + EPS)
    for _ in range(iterations):
        A = X @ transposed(X)
        # A is symmetric, and NumPy halves the work of a matrix times its own transpose.
        polynomial = A @ transposed(A)
        polynomial *= c
        polynomial += b * A
        polynomial[:, diagonal, diagonal] += a
        X = polynomial @ X
    return X


class Muon(_MatrixOptimizer):
    """Each layer's weights move along their Nesterov momentum, with its singular values set to one.

    References
    ----------
    Jordan et al., "Muon: an optimizer for hidden layers in neural networks", 2024.
    Liu et al., "Muon is scalable for LLM training", arXiv:2502.16982, for the size of the step.
    """

    def __init__(
        self,
        eta: ArrayLike,
        matrices: Sequence[LayerMatrix],
        betas: tuple[ArrayLike, ArrayLike],
        iterations: int = 5,
        **shared: Unpack[SharedOptions],
    ) -> None:
        super().__init__(eta, matrices, betas, **shared)
        self.iterations = iterations

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        F = calls.field(calls.x, to_be_squared=True)
        direction = self._adam(F, int(state["steps"]), calls, state)
        momentum = calls.backend.fuse(blend)(F, state["mean"], calls.column(self.betas[0]))
        for matrix, own, out in zip(self.matrices, self._layers(momentum), self._layers(direction), strict=True):
            # A layer with one output is a vector, and is left to Adam like the biases.
            if matrix.outputs > 1:
                size = MUON_SIZE * max(matrix.inputs - 1, matrix.outputs) ** 0.5
                out[:, :-1] = size * orthogonalised(own[:, :-1], self.iterations, calls.backend)
        return self._moved(direction, calls, eta)


SOAP_PERIOD = 10
SOAP_DECAY = 0.95
"""The steps between new bases, and the decay of the matrices that they come from. Both are that paper's."""


class SOAP(_MatrixOptimizer):
    """Adam in the eigenbases of the running means of GGᵀ and GᵀG, where G is a layer's gradient.

    With ``one_sided``, only the shorter side of each matrix is rotated, which is the paper's cheaper variant.

    References
    ----------
    Vyas et al., "SOAP: improving and stabilizing Shampoo using Adam", arXiv:2409.11321.
    """

    def __init__(
        self,
        eta: ArrayLike,
        matrices: Sequence[LayerMatrix],
        betas: tuple[ArrayLike, ArrayLike],
        one_sided: bool = False,
        **shared: Unpack[SharedOptions],
    ) -> None:
        super().__init__(eta, matrices, betas, **shared)
        self.sides = []
        """For each side that is rotated: its layer, and whether it is that of the columns."""
        for layer, matrix in enumerate(matrices):
            shorter = matrix.outputs < matrix.inputs
            self.sides += [(layer, columns) for columns in ([shorter] if one_sided else [False, True])]

    def _views(self, rows: Array) -> list[Array]:
        """For each side, its layer's matrix with that side as the rows."""
        layers = self._layers(rows)
        return [transposed(layers[layer]) if columns else layers[layer] for layer, columns in self.sides]

    def _rotate(self, rows: Array, state: State, back: bool = False) -> None:
        """Into the bases or out of them, in place."""
        layers = self._layers(rows)
        for side, (layer, columns) in enumerate(self.sides):
            Q = transposed(state[f"basis{side}"]) if back else state[f"basis{side}"]
            G = layers[layer]
            G[...] = G @ Q if columns else transposed(Q) @ G

    def _renew_bases(self, calls: Evaluator, state: State) -> None:
        """One step of the power method for each. The two means follow their basis."""
        xp = calls.backend.xp
        mean = state["mean"].copy()
        square = state["square"].copy()
        self._rotate(mean, state, back=True)
        for side, own_square in enumerate(self._views(square)):
            Q = state[f"basis{side}"]
            image = state[f"gram{side}"] @ Q
            order = xp.argsort(-(Q * image).sum(axis=1), axis=1)
            own_square[...] = xp.take_along_axis(own_square, order[:, :, None], axis=1)
            state[f"basis{side}"] = xp.linalg.qr(xp.take_along_axis(image, order[:, None, :], axis=2))[0]
        self._rotate(mean, state)
        state["mean"] = mean
        state["square"] = square

    def _advance(self, calls: Evaluator, eta: np.ndarray, state: State, jvp: Product | None, model: Model) -> Advance:
        backend = calls.backend
        F = calls.field(calls.x, to_be_squared=True).copy()
        for side, G in enumerate(self._views(F)):
            gram = G @ transposed(G)
            if state["steps"] == 1:
                state[f"gram{side}"] = gram
                state[f"basis{side}"] = backend.xp.linalg.eigh(gram)[1][:, :, ::-1].copy()
            else:
                state[f"gram{side}"] = backend.fuse(blend)(gram, state[f"gram{side}"], F.dtype.type(SOAP_DECAY))
        if state["steps"] == 1:
            # In a basis made from it, the first gradient is diagonal, and Adam would blow up the rounding around that.
            return self._moved(backend.xp.zeros_like(F), calls, eta)
        self._rotate(F, state)
        direction = self._adam(F, int(state["steps"]) - 1, calls, state)
        self._rotate(direction, state, back=True)
        if state["steps"] % SOAP_PERIOD == 0:
            self._renew_bases(calls, state)
        return self._moved(direction, calls, eta)
