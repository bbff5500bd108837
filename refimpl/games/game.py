"""A zero-sum game, checked once so that the algorithms can trust it."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array, is_sparse, namespace, on_device, to_host
from refimpl.backend import Backend, resolve
from refimpl.games.matrix_free import MatrixFree, probe
from refimpl.games.operator import Operator, Size, measure


class Game:
    r"""The game with field :math:`F(x) = Gx + c`, where :math:`G^T = -G`.

    ``G`` is dense, sparse or a ``LinearOperator``. Arrays are copied, so later changes to them do not
    reach the game. A ``G`` that is skew up to 100 eps is replaced by :math:`(G - G^T)/2`.

    Attributes
    ----------
    matrix : G, or the payoff matrix A of a two-player game.
    players : the sizes of u and v in a two-player game, otherwise None.
    n, dtype, c : the number of unknowns, the precision and the constant term.
    """

    matrix: Any
    players: tuple[int, int] | None
    offset: Array | None
    size: Size

    def __init__(self, G: Any, c: Any = None) -> None:
        self._set_matrix(G, "G")
        self._set_offset(None if c is None else inputs.vector(c, self.n, "c").copy())

    @classmethod
    def bilinear(cls, A: Any, a: Any = None, b: Any = None) -> "Game":
        r"""The game :math:`\min_u \max_v u^T A v + a^T u + b^T v`, with state x = [u; v].

        Here G = [[0, A], [−Aᵀ, 0]] and c = [a; −b], but G is not formed.
        """
        game = cls.__new__(cls)
        game._set_matrix(A, "A")
        offset = None
        if a is not None or b is not None:
            parts = [
                np.zeros(size, game.matrix.dtype) if part is None else inputs.vector(part, size, name)
                for part, size, name in zip((a, b), game.matrix.shape, "ab", strict=True)
            ]
            xp = namespace(a if on_device(a) else b)
            offset = xp.concatenate([xp.asarray(parts[0]), -xp.asarray(parts[1])])
        game._set_offset(offset)
        return game

    def _set_matrix(self, given: Any, name: str) -> None:
        skew = name == "G"
        if not is_sparse(given) and not hasattr(given, "matvec"):
            given = inputs.real_array(given, name)
        shape = tuple(map(int, given.shape))
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"{name} must be one matrix and not empty, but has shape {shape}.")
        if skew:
            inputs.require_square(shape)
        self.players = None if skew else (shape[0], shape[1])
        self.n = shape[0] if skew else sum(shape)
        if hasattr(given, "matvec"):
            self.matrix = MatrixFree.wrap(given, name)
            largest = probe(self.matrix, name, skew)
        elif is_sparse(given):
            csr = _canonical_csr(given, name, own=not skew)
            self.matrix = inputs.sparse_skew_part(csr) if skew else csr
            largest = inputs.finite_peak(self.matrix.data, name)
        else:
            self.matrix = inputs.skew_part(given) if skew else given.copy(order="C")
            largest = inputs.finite_peak(self.matrix, name)
        self.size = measure(self.matrix, largest, skew)

    def _set_offset(self, c: Array | None) -> None:
        self.dtype = self.matrix.dtype if c is None or c.dtype == self.matrix.dtype else FLOAT64
        self.on_device = on_device(getattr(self.matrix, "source", self.matrix)) or on_device(c)
        self.offset = c if c is not None and c.any() else None
        self._operators: dict[str, Operator] = {}

    @property
    def matrix_free(self) -> bool:
        return isinstance(self.matrix, MatrixFree)

    @property
    def norm_bound(self) -> float:
        """At least ‖G‖₂."""
        return self.size.unit * self.size.bound

    @property
    def norm_estimate(self) -> float:
        """‖G‖₂ from below, as a rule within a few percent."""
        return self.size.unit * self.operator(resolve(None, self)).norm

    @cached_property
    def c(self) -> Array:
        return resolve(None, self).xp.zeros(self.n, self.dtype) if self.offset is None else self.offset

    def operator(self, backend: Backend) -> Operator:
        """Products with G on a backend."""
        if backend.name not in self._operators:
            if self.matrix_free and self.matrix.xp is not backend.xp:
                raise TypeError(
                    f"The {backend.name} backend cannot run a LinearOperator on {self.matrix.xp.__name__} arrays."
                )
            matrix = self.matrix if self.matrix_free else backend.asarray(self.matrix)
            self._operators[backend.name] = Operator(matrix, self.players is None, self.size, backend)
        return self._operators[backend.name]

    def field(self, x: Any) -> Array:
        """F(x) = Gx + c, for states of shape (..., n)."""
        x = inputs.states(x, self.n)
        backend = resolve(None, self, x)
        rows = backend.asarray(x).reshape(-1, self.n).astype(FLOAT64, copy=False)
        F = self.operator(backend).apply(rows, self.size.unit) + backend.asarray(self.c)
        return F.reshape(x.shape).astype(np.result_type(self.dtype, x.dtype), copy=False)

    def homogeneous(self, sign: int = 1) -> "Game":
        """The game of sign·G with c = 0."""
        game = copy.copy(self)
        if sign < 0:
            matrix = self.matrix
            game.matrix = replace(matrix, factor=-matrix.factor) if isinstance(matrix, MatrixFree) else -matrix
        game.__dict__.pop("c", None)
        game.offset, game._operators = None, {}
        return game

    def toarray(self) -> np.ndarray:
        """G as a dense NumPy array."""
        operator = self.operator(resolve(None, self))
        operator.require_room(self.n, self.n)
        M = to_host(operator.dense_original()).astype(self.dtype)
        if self.players is None:
            return M
        p, q = self.players
        return np.block([[np.zeros((p, p), M.dtype), M], [-M.T, np.zeros((q, q), M.dtype)]])

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_operators": {}}

    def __repr__(self) -> str:
        return f"Game(n={self.n}, players={self.players}, dtype={self.dtype})"


def _canonical_csr(given: Any, name: str, own: bool) -> Any:
    """CSR with float entries, sorted and without duplicates. The caller's matrix is never changed."""
    dtype = inputs.working_dtype(given.dtype, name)
    csr = (given if given.dtype == dtype else given.astype(dtype)).tocsr()
    if not on_device(csr):
        # A new header, as SciPy's checks write to the one they run on.
        csr = type(csr)((csr.data, csr.indices, csr.indptr), shape=csr.shape)
        # The kernels index without bounds checks.
        csr.check_format(full_check=True)
    if own or not csr.has_canonical_format:
        csr = csr.copy()
        csr.sum_duplicates()
    return csr


def require_game(game: object) -> None:
    if not isinstance(game, Game):
        raise TypeError(f"game must be a Game, not {type(game).__name__}. Use Game(G, c) or Game.bilinear(A).")
