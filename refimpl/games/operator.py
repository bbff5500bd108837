"""Products with G, as the solvers see it: scaled, on one backend, and acting on rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, namespace, random_vector
from refimpl._core.inputs import result_dtype
from refimpl.backend import Backend, Multiplier, Scalar
from refimpl.games.matrix import Bounds, Matrix, Storage
from refimpl.games.norms import estimate_norm

DENSE_LIMIT = 100_000_000
"""The most entries that a sparse or matrix-free game is ever expanded to: 800 MB."""

_DENSE_GROWTH = 16
"""Whoever could store a matrix is taken to have room for this many times its entries."""

KERNEL_ROUNDINGS = 4
"""Rounding each entry once changes G by at most eps/2·‖|G|‖₂. This allows for entries that were computed."""

_MOST_CANCELLATION = 4
"""Where signs are mixed, ‖|G|‖₂ grows to √n times ‖G‖₂. But rounding errors have mixed signs too, and do not."""

Product = Callable[[Array], Array]


@dataclass(frozen=True)
class Block:
    """A block M of G that is alone in its rows and columns: (Gx)[rows] = M x[columns]."""

    rows: slice
    columns: slice
    forward: Product
    """Multiplies by M."""
    backward: Product
    """Multiplies by Mᵀ."""


class Structure(NamedTuple):
    """The matrices of a game, checked, and what kind of operator they make."""

    kind: type["Operator"]
    parts: tuple[Matrix, ...]
    """G itself; or the payoff matrix A of two players, and then P and Q if the game has them."""
    unit: float
    bounds: Bounds
    """Of G/unit."""
    deficit: float = 0.0
    """No eigenvalue of the symmetric part of G/unit is below minus this."""

    def transposed(self) -> "Structure":
        return self._replace(parts=self.kind.transposed_parts(self.parts))


class Operator(ABC):
    """G/unit on one backend. Inside the solvers, "G" means this scaled matrix.

    Attributes
    ----------
    parts : the matrices of the ``Structure``, divided by ``unit``.
    matrix : the first of them, which is G or A.
    p, q : the shape of ``matrix``.
    n : the number of unknowns.
    product_eps, entry_eps : the precision of a product with a float64 vector, and that of the entries.
    """

    stores_G: ClassVar[bool]
    is_skew: ClassVar[bool] = True

    def __init__(self, structure: Structure, backend: Backend) -> None:
        self._unscaled_parts = [part.on(backend) for part in structure.parts]
        self.parts = [part.divided_by(structure.unit) for part in self._unscaled_parts]
        self.unscaled = self._unscaled_parts[0]
        self.matrix = self.parts[0]
        self.unit = structure.unit
        self.bounds = structure.bounds
        self.deficit = structure.deficit
        self.backend = backend
        self.xp = backend.xp
        self.p, self.q = self.matrix.shape
        self.n = self.p if self.stores_G else self.p + self.q
        self.product_eps = max(part.product_eps for part in self.parts)
        self.entry_eps = max(EPS[part.dtype] for part in self.parts)
        self._converted: dict[tuple[np.dtype, int], Matrix] = {}
        self._multipliers: dict[tuple[np.dtype, bool, int], Multiplier] = {}

    @abstractmethod
    def multiply(self, rows: Array, out: Array, scale: float) -> Scalar:
        """Set out[i] = scale·G rows[i], both contiguous, and return the sum of the squares of ``out``."""

    def apply(self, rows: Array, scale: float = 1.0) -> Array:
        """scale·G times each row, as a new array."""
        out = self.xp.empty(rows.shape, rows.dtype)
        self.multiply(self.xp.ascontiguousarray(rows), out, scale)
        return out

    def apply_transposed(self, rows: Array, scale: float = 1.0) -> Array:
        """The same for Gᵀ, which is −G in a skew game."""
        return self.apply(rows, -scale)

    def blocks(self) -> list[Block]:
        """The parts into which Gx = b falls."""
        everything = slice(None)
        return [Block(everything, everything, self.apply, self.apply_transposed)]

    @staticmethod
    def layout(parts: list[Any]) -> list[list[Any]]:
        """G as rows of blocks, from the entries of its parts. None stands for a block of zeros."""
        return [[parts[0]]]

    @staticmethod
    def transposed_parts(parts: tuple[Matrix, ...]) -> tuple[Matrix, ...]:
        """The parts of Gᵀ. The skew one changes its sign, and the symmetric ones stay."""
        return parts[0].divided_by(-1), *parts[1:]

    def multiplier(self, dtype: np.dtype, transposed: bool = False, part: int = 0) -> Multiplier:
        """Products of one of the ``parts``, or of its transpose, with vectors of this dtype."""
        key = (dtype, transposed, part)
        if key not in self._multipliers:
            if (dtype, part) not in self._converted:
                self._converted[dtype, part] = self.parts[part].astype(dtype)
            matrix = self._converted[dtype, part]
            self._multipliers[key] = (matrix.transposed() if transposed else matrix).multiplier(self.backend)
        return self._multipliers[key]

    def _product(self, rows: Array, scale: float, transposed: bool = False, part: int = 0) -> Array:
        """Such a product, as a new array."""
        out = self.xp.empty((len(rows), self.parts[part].shape[transposed]), rows.dtype)
        self.multiplier(rows.dtype, transposed, part)(self.xp.ascontiguousarray(rows), out, scale)
        return out

    @cached_property
    def storage(self) -> Storage:
        """That of the part that allows the least."""
        kinds = {part.storage for part in self.parts}
        if "matrix_free" in kinds:
            return "matrix_free"
        return "sparse" if "sparse" in kinds else "dense"

    def require_skew(self, what: str) -> None:
        if not self.is_skew:
            raise ValueError(
                f"{what} needs a skew game, whose orbits are rotations, but this one has a symmetric part. "
                "Use solve, or step or Stepper with solver='auto'."
            )

    @cached_property
    def norm(self) -> float:
        """An estimate of ‖G‖₂ from below, as a rule within a few percent."""
        if self.bounds.estimate is not None:
            return self.bounds.estimate
        # The two blocks of a two-player game have the same singular values.
        block = self.blocks()[0]
        start = random_vector(self.xp, self.n, seed=3)[None]
        return estimate_norm(block.forward, block.backward, start[:, block.columns])

    @property
    def highest_kernel_level(self) -> float:
        """At least ``kernel_level``, without a look at the entries."""
        return KERNEL_ROUNDINGS * self.entry_eps * _MOST_CANCELLATION * self.norm

    @cached_property
    def kernel_level(self) -> float:
        """The largest singular value that the rounding of G's entries could explain.

        A direction w with ‖Gw‖ ≤ kernel_level·‖w‖ counts as kernel, in ``solve`` and in ``advance``.
        """
        most = _MOST_CANCELLATION * self.norm
        # Where the entries cannot be seen, ‖|G|‖₂ is taken to be in the middle of its range.
        absolute_norms = [part.absolute_norm() for part in self.parts]
        absolute_norm = max(most / 2 if found is None else found for found in absolute_norms)
        return KERNEL_ROUNDINGS * self.entry_eps * min(max(absolute_norm, self.norm), most)

    def dense(self) -> Array:
        """``matrix`` as a dense array, which must not be written to."""
        self.require_room(self.p, self.q)
        return self.matrix.toarray(skew=self.stores_G and self.is_skew)

    def whole_dense(self, scaled: bool = True) -> Array:
        """The whole of G as a dense array, which must not be written to."""
        self.require_room(self.n, self.n)
        parts = self.parts if scaled else self._unscaled_parts
        return self.assembled([part.toarray(skew=self.stores_G and self.is_skew) for part in parts])

    @classmethod
    def assembled(cls, entries: list[Array]) -> Array:
        """G from the dense entries of its parts."""
        if cls.stores_G:
            return entries[0]
        p, q = entries[0].shape
        G = namespace(entries[0]).zeros((p + q, p + q), result_dtype(*entries))
        (top_left, top_right), (bottom_left, bottom_right) = cls.layout(entries)
        G[:p, p:] = top_right
        G[p:, :p] = bottom_left
        if top_left is not None:
            G[:p, :p] = top_left
            G[p:, p:] = bottom_right
        return G

    def whole_sparse(self) -> Any:
        """The whole of G as a float64 CSR matrix on the host, which must not be written to."""
        import scipy.sparse

        entries = [part.astype(FLOAT64).tosparse() for part in self.parts]
        return entries[0] if self.stores_G else scipy.sparse.bmat(self.layout(entries), format="csr")

    def require_room(self, rows: int, columns: int) -> None:
        """Refuse a dense matrix that is both huge and far larger than what the game stores."""
        if rows * columns > max(DENSE_LIMIT, _DENSE_GROWTH * self.matrix.stored_entries):
            raise ValueError(
                f"This call needs a dense {rows} x {columns} matrix, which is past the limit of "
                f"{DENSE_LIMIT:,} entries. Use solve, or Stepper with solver='auto': they need none."
            )


class SkewOperator(Operator):
    """A game given by G itself."""

    stores_G = True

    def multiply(self, rows: Array, out: Array, scale: float) -> Scalar:
        return self.multiplier(rows.dtype)(rows, out, scale)


class TwoPlayerOperator(Operator):
    """G = [[0, A], [−Aᵀ, 0]], which is never formed. ``u`` and ``v`` are the players' parts of a state."""

    stores_G = False

    def __init__(self, structure: Structure, backend: Backend) -> None:
        super().__init__(structure, backend)
        self.u = slice(self.p)
        self.v = slice(self.p, None)

    def times_A(self, v: Array, /, scale: float = 1.0) -> Array:
        """scale·Av for each row v, as a new array."""
        return self._product(v, scale)

    def times_AT(self, u: Array, /, scale: float = 1.0) -> Array:
        """scale·Aᵀu for each row u, as a new array."""
        return self._product(u, scale, transposed=True)

    def multiply(self, rows: Array, out: Array, scale: float) -> Scalar:
        if len(rows) > 1:
            out[:, self.u] = self.times_A(rows[:, self.v], scale)
            out[:, self.v] = self.times_AT(rows[:, self.u], -scale)
            return self.backend.squared_norm(out)
        # The two parts of a single row are contiguous, so nothing is copied.
        times_A = self.multiplier(rows.dtype)
        times_AT = self.multiplier(rows.dtype, transposed=True)
        return times_A(rows[:, self.v], out[:, self.u], scale) + times_AT(rows[:, self.u], out[:, self.v], -scale)

    def blocks(self) -> list[Block]:
        return [
            Block(self.u, self.v, self.times_A, self.times_AT),
            Block(self.v, self.u, lambda u: self.times_AT(u, -1.0), lambda v: self.times_A(v, -1.0)),
        ]

    @staticmethod
    def layout(parts: list[Any]) -> list[list[Any]]:
        (A,) = parts
        return [[None, A], [-A.T, None]]
