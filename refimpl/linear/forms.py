"""The two ways in which a stack of dense matrices stands for a batch of games: as G itself, or as the payoff A.

The formulas here use only what NumPy, CuPy, PyTorch and JAX have in common, so they work on the arrays of all four.
``xp`` is the module of the arrays' library. States are rows, and all leading axes broadcast.
"""

from abc import ABC, abstractmethod
from types import ModuleType

from refimpl._core import inputs
from refimpl._core.arrays import Array, namespace
from refimpl.games.game import Game
from refimpl.games.players import split_offset


def _times(rows: Array, matrices: Array) -> Array:
    """Each row times its matrix."""
    return (rows[..., None, :] @ matrices)[..., 0, :]


def _outer_products(left: Array, right: Array, shape: tuple[int, ...]) -> Array:
    """left·rightᵀ for each pair of rows. If ``shape`` is that of one matrix they are summed, in one product."""
    if len(shape) == 2:
        return left.reshape(-1, left.shape[-1]).mT @ right.reshape(-1, right.shape[-1])
    return left[..., :, None] * right[..., None, :]


class Form(ABC):
    """How G is made from the stored matrix."""

    name: str
    """What messages call the stored matrix."""

    @abstractmethod
    def unknowns(self, shape: tuple[int, ...]) -> int:
        """The n of a stack of this shape, which is checked."""

    @abstractmethod
    def apply(self, matrix: Array, rows: Array, xp: ModuleType) -> Array:
        """G times each row."""

    @abstractmethod
    def gradient(self, shape: tuple[int, ...], left: Array, right: Array) -> Array:
        """The gradient of left·(G right) in a matrix of this shape, not yet summed over broadcast axes."""

    @abstractmethod
    def assembled(self, matrix: Array) -> Array:
        """The stack of G, for NumPy or CuPy."""

    @abstractmethod
    def checked(self, matrix: Array) -> Array:
        """The matrices to which the promises refer. It raises if they are not those of games."""

    @abstractmethod
    def game(self, matrix: Array, c: Array | None) -> Game:
        """One game of the batch."""


class General(Form):
    """The stored matrix is G. Only its skew part counts, so a gradient is skew."""

    name = "G"

    def unknowns(self, shape: tuple[int, ...]) -> int:
        inputs.require_square(shape)
        return shape[-1]

    def apply(self, matrix: Array, rows: Array, xp: ModuleType) -> Array:
        return (_times(rows, matrix.mT) - _times(rows, matrix)) / 2

    def gradient(self, shape: tuple[int, ...], left: Array, right: Array) -> Array:
        half = _outer_products(left / 2, right, shape)
        return half - half.mT

    def assembled(self, matrix: Array) -> Array:
        return matrix

    def checked(self, matrix: Array) -> Array:
        return inputs.skew_part(matrix)

    def game(self, matrix: Array, c: Array | None) -> Game:
        return Game(matrix, c)


class TwoPlayers(Form):
    """The stored matrix is the payoff A, with G = [[0, A], [−Aᵀ, 0]] and x = [u; v]."""

    name = "A"

    def unknowns(self, shape: tuple[int, ...]) -> int:
        if len(shape) < 2 or 0 in shape[-2:]:
            raise ValueError(f"A must be a matrix, or a batch of them, and not empty, but has shape {shape}.")
        return shape[-2] + shape[-1]

    def apply(self, matrix: Array, rows: Array, xp: ModuleType) -> Array:
        p = matrix.shape[-2]
        u = rows[..., :p]
        v = rows[..., p:]
        return xp.concatenate([_times(v, matrix.mT), -_times(u, matrix)], axis=-1)

    def gradient(self, shape: tuple[int, ...], left: Array, right: Array) -> Array:
        p = shape[-2]
        from_upper_block = _outer_products(left[..., :p], right[..., p:], shape)
        from_lower_block = _outer_products(right[..., :p], left[..., p:], shape)
        return from_upper_block - from_lower_block

    def assembled(self, matrix: Array) -> Array:
        *batch, p, q = matrix.shape
        G = namespace(matrix).zeros((*batch, p + q, p + q), matrix.dtype)
        G[..., :p, p:] = matrix
        G[..., p:, :p] = -matrix.mT
        return G

    def checked(self, matrix: Array) -> Array:
        return inputs.finite_array(matrix, "A")

    def game(self, matrix: Array, c: Array | None) -> Game:
        if c is None:
            return Game.bilinear(matrix)
        return Game.bilinear(matrix, *split_offset(c, len(matrix)))


GENERAL = General()
TWO_PLAYERS = TwoPlayers()
