"""The directions in which a layer is stiff, found from its gradient.

For a layer z = aW, the gradient is G = Σ aᵀδ over the examples, where δ is the gradient by z. The layer's Gauss-Newton
matrix is close to the Kronecker product of two small ones: the second moments of its inputs a, and of its δ. Up to a
factor, these are the means of GGᵀ and of GᵀG. So each *side* of the layer, its inputs or its outputs, has a matrix C
that the gradients reveal. A few eigenvalues of C dwarf the rest, and only their eigenvectors U are kept.

References
----------
Martens and Grosse, "Optimizing neural networks with Kronecker-factored approximate curvature", ICML 2015.
Gupta, Koren and Singer, "Shampoo: preconditioned stochastic tensor optimization", ICML 2018, for GGᵀ and GᵀG.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import EPS, Array
from refimpl.optim.networks.layers import LayerMatrix
from refimpl.optim.networks.rotation import Rotation

MEMORY = 0.5
"""The share of C that a renewal keeps. The networks change too fast for old gradients to say much."""

STIFF = 3.0
"""An input direction counts as stiff from this many times the mean eigenvalue of C, and its step is then damped."""


class Side(NamedTuple):
    """The inputs or the outputs of one layer."""

    matrix: LayerMatrix
    of_inputs: bool
    rank: int
    """How many directions it keeps."""

    def of(self, rows: Array) -> Array:
        """A view of the layer's matrices, with this side as their rows."""
        W = self.matrix.of(rows)
        return W if self.of_inputs else W.swapaxes(1, 2)


def sides_of(matrices: Sequence[LayerMatrix], rank: int) -> list[Side]:
    """Every side that has directions to choose from."""
    sides = []
    for matrix in matrices:
        for of_inputs, length in ((True, matrix.inputs), (False, matrix.outputs)):
            if rank and length > 1:
                sides.append(Side(matrix, of_inputs, min(rank, length)))
    return sides


class Curvature:
    """What is known of one side's C, which is scaled to a trace of 1.

    It is made from the *image* CU of the last directions. Making that orthonormal is a step of subspace iteration,
    which gives better directions, and its lengths are their eigenvalues μ.
    """

    def __init__(self, side: Side, image: Array, xp: ModuleType) -> None:
        self.side = side
        self.image = image
        self.rotation = Rotation(image, xp)
        self.damping: Array | None = None
        """(1 + μ/λ)^(−1/2) for each direction of the inputs, with λ = ``STIFF`` times the mean eigenvalue."""
        if side.of_inputs:
            mean_eigenvalue = 1 / side.matrix.inputs
            self.damping = (1 + self.rotation.lengths[:, :, None] / (STIFF * mean_eigenvalue)) ** -0.5

    @classmethod
    def first(cls, side: Side, F: Array, xp: ModuleType) -> "Curvature":
        """From random directions, which are the same on every backend and for every problem."""
        G = side.of(F)
        random = np.random.default_rng(0).standard_normal((1, G.shape[1], side.rank))
        directions = xp.asarray(np.linalg.qr(random)[0], F.dtype)
        return cls(side, _times_gram(G, directions, xp), xp)

    def renewed(self, F: Array, xp: ModuleType) -> "Curvature":
        """With this field's gradient taken into C. The old C is known only along U, where CU = Uμ."""
        U = self.rotation.directions
        old = U * self.rotation.lengths[:, None, :]
        new = _times_gram(self.side.of(F), U, xp)
        return Curvature(self.side, MEMORY * old + (1 - MEMORY) * new, xp)


def _times_gram(G: Array, U: Array, xp: ModuleType) -> Array:
    """GGᵀU over the trace of GGᵀ. A little of U itself keeps the directions that G does not reach."""
    trace = xp.einsum("kij,kij->k", G, G)[:, None, None]
    return G @ (G.swapaxes(1, 2) @ U) / xp.maximum(trace, np.finfo(G.dtype).tiny) + EPS[G.dtype] * U
