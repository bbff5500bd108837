"""The matrix J of a game with its rows and columns scaled, as an operator that the solvers of a step can take."""

from types import ModuleType

from refimpl._core.arrays import FLOAT64, Array
from refimpl.games.dense import DenseMatrix
from refimpl.games.diagonal import DiagonalMatrix
from refimpl.games.matrix import Bounds, Matrix
from refimpl.games.matrix_free import MatrixFree
from refimpl.games.operator import Operator, Structure
from refimpl.games.sparse import SparseMatrix

_EXPANDED_ENTRIES = 4_000_000
"""Operators with at most so many entries, which take 32 MB, are read out once so that they can be factored."""


def scaled(operator: Operator, d: Array, factor: float = 1.0) -> Operator:
    """factor·DJD in float64, for the diagonal matrix D of d. It is monotone or skew as J is, so it needs no check."""
    # The parts are J itself, or A and then perhaps P and Q.
    u = d[: operator.p]
    v = d[-operator.q :]
    sides = [(u, v), (u, u), (v, v)]
    parts = [
        _scaled_part(part, factor * left, right) for part, (left, right) in zip(operator.parts, sides, strict=False)
    ]
    return _with_parts(operator, parts)


def products_to_expand(operator: Operator) -> int | None:
    """What ``expanded`` costs, or None if it is of no use or would not fit."""
    shapes = [part.shape for part in operator.parts if isinstance(part, MatrixFree)]
    if not shapes or sum(rows * columns for rows, columns in shapes) > _EXPANDED_ENTRIES:
        return None
    return sum(min(shape) for shape in shapes)


def expanded(operator: Operator) -> Operator:
    """The same operator with all of its entries stored."""
    parts = [
        DenseMatrix(part.toarray(_stores_skew(operator))) if isinstance(part, MatrixFree) else part
        for part in operator.parts
    ]
    return _with_parts(operator, parts)


def _stores_skew(operator: Operator) -> bool:
    return operator.stores_G and operator.is_skew


def _with_parts(operator: Operator, parts: list[Matrix]) -> Operator:
    each = [part.bounds(_stores_skew(operator)) for part in parts]
    bounds = Bounds(sum(part.norm for part in each), sum(part.rounding for part in each))
    return type(operator)(Structure(type(operator), tuple(parts), 1.0, bounds), operator.backend)


def _scaled_part(M: Matrix, left: Array, right: Array) -> Matrix:
    """diag(left)·M·diag(right), in the form of M."""
    if isinstance(M, MatrixFree):
        return _ScaledMatrixFree(_ScaledProducts(M, left, right))
    if isinstance(M, DiagonalMatrix):
        return DiagonalMatrix(left * M.data * right)
    if isinstance(M, DenseMatrix):
        return DenseMatrix(left[:, None] * M.data * right)
    entries = M.data.astype(FLOAT64).tocoo()
    entries.data = left[entries.row] * entries.data * right[entries.col]
    csr = entries.tocsr()
    csr.eliminate_zeros()  # Those of the entries that are held would only fill in.
    return SparseMatrix(csr)


class _ScaledMatrixFree(MatrixFree):
    """The products of a scaled operator, on the device of the one inside."""

    @property
    def xp(self) -> ModuleType:
        return self.data.M.xp


class _ScaledProducts:
    def __init__(self, M: MatrixFree, left: Array, right: Array) -> None:
        self.M = M
        self.left = left
        self.right = right
        self.shape = M.shape
        self.dtype = M.dtype

    def matvec(self, x: Array) -> Array:
        return self.left * self.M.times((self.right * x)[None])[0]

    def rmatvec(self, x: Array) -> Array:
        return self.right * self.M.transposed().times((self.left * x)[None])[0]
