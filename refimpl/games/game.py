"""A zero-sum game, checked once so that the algorithms can trust it."""

from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array, is_sparse, on_device, read_only, to_host
from refimpl._core.scaling import matrix_unit
from refimpl.backend import Backend, resolve
from refimpl.games.dense import DenseMatrix
from refimpl.games.matrix import Bounds, Matrix
from refimpl.games.matrix_free import MatrixFree
from refimpl.games.operator import Operator, SkewOperator, TwoPlayerOperator
from refimpl.games.players import join_offset
from refimpl.games.sparse import SparseMatrix


class _Sparse(Protocol):
    def tocsr(self) -> Any: ...


class _LinearOperator(Protocol):
    def matvec(self, x: Any, /) -> Any: ...


MatrixLike: TypeAlias = ArrayLike | _Sparse | _LinearOperator
"""A dense array, a sparse matrix or a ``LinearOperator``, of SciPy or of CuPy."""


class Game:
    """The game with the field F(x) = Gx + c, where Gᵀ = −G.

    A game cannot be changed once it is built. It copies its arrays, and hands them out read-only. A
    ``LinearOperator`` cannot be copied, so the caller must leave it as it is.

    Parameters
    ----------
    G : array, sparse matrix or LinearOperator, of shape (n, n)
        A G that is skew up to 100 eps is replaced by (G − Gᵀ)/2.
    c : array of shape (n,), optional
        The constant term, which is zero by default.

    Attributes
    ----------
    n : int
        The number of unknowns.
    players : (int, int) or None
        The sizes of u and v, for a game made by :meth:`bilinear`.
    dtype : numpy.dtype
        float32 if G and c both are, otherwise float64.

    Examples
    --------
    >>> Game([[0, 1], [-1, 0]], c=[1, 2]).field([2, -1])
    array([0., 0.])
    """

    n: int
    players: tuple[int, int] | None
    dtype: np.dtype
    on_device: bool
    _matrix: Matrix
    _unit: float
    _bounds: Bounds
    _c: Array | None
    _operators: dict[type, Operator]

    def __init__(self, G: MatrixLike, c: ArrayLike | None = None) -> None:
        self._set_matrix(G, "G", skew=True)
        self._set_offset(None if c is None else inputs.vector(c, self.n, "c").copy())

    @classmethod
    def bilinear(cls, A: MatrixLike, a: ArrayLike | None = None, b: ArrayLike | None = None) -> "Game":
        """The game min over u, max over v of uᵀAv + aᵀu + bᵀv, with the state x = [u; v].

        Here G = [[0, A], [−Aᵀ, 0]] and c = [a; −b], but G is never formed.

        Parameters
        ----------
        A : array, sparse matrix or LinearOperator, of shape (p, q)
            The payoff matrix. An operator needs an ``rmatvec``.
        a, b : arrays of shapes (p,) and (q,), optional
            The linear terms, which are zero by default.

        Examples
        --------
        >>> Game.bilinear([[2.0]], a=[1], b=[3]).c
        array([ 1., -3.])
        """
        game = cls.__new__(cls)
        game._set_matrix(A, "A", skew=False)
        c = None
        if a is not None or b is not None:
            p, q = game._matrix.shape
            a = np.zeros(p, game._matrix.dtype) if a is None else inputs.vector(a, p, "a")
            b = np.zeros(q, game._matrix.dtype) if b is None else inputs.vector(b, q, "b")
            c = join_offset(a, b)
        game._set_offset(c)
        return game

    def _set_matrix(self, given: Any, name: str, skew: bool) -> None:
        kind: type[Matrix]
        if hasattr(given, "matvec"):
            kind = MatrixFree
        elif is_sparse(given):
            kind = SparseMatrix
        else:
            kind = DenseMatrix
            given = inputs.real_array(given, name)
        shape = tuple(map(int, given.shape))
        if len(shape) != 2 or 0 in shape:
            raise ValueError(f"{name} must be one matrix and not empty, but has shape {shape}.")
        if skew:
            inputs.require_square(shape)

        matrix, largest_entry = kind.checked(given, name, skew)
        unit = matrix_unit(largest_entry)
        vars(self).update(
            n=shape[0] if skew else sum(shape),
            players=None if skew else shape,
            _matrix=matrix,
            _unit=unit,
            _bounds=matrix.divided_by(unit).bounds(skew),
        )

    def _set_offset(self, c: Array | None) -> None:
        vars(self).update(
            dtype=inputs.result_dtype(self._matrix, c),
            on_device=self._matrix.on_device or on_device(c),
            _c=c if c is not None and c.any() else None,
            _operators={},
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A Game cannot be changed once it is built. To change {name}, build another.")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    @property
    def matrix(self) -> Any:
        """G, or the payoff matrix A of a two-player game."""
        return self._matrix.for_callers()

    @property
    def matrix_free(self) -> bool:
        """Whether the matrix is known only by its products."""
        return isinstance(self._matrix, MatrixFree)

    @property
    def offset(self) -> Array | None:
        """The constant term c, or None if it is zero."""
        return None if self._c is None else read_only(self._c)

    @property
    def c(self) -> Array:
        """The constant term."""
        if self._c is None:
            return read_only(resolve(None, self).xp.zeros(self.n, self.dtype))
        return read_only(self._c)

    @property
    def norm_bound(self) -> float:
        """At least ‖G‖₂."""
        return self._unit * self._bounds.norm

    @property
    def norm_estimate(self) -> float:
        """‖G‖₂ from below, as a rule within a few percent."""
        return self._unit * self.operator(resolve(None, self)).norm

    def field(self, x: ArrayLike) -> Array:
        """F(x) = Gx + c, for states of shape (..., n)."""
        x = inputs.states(x, self.n)
        backend = resolve(None, self, x)
        rows = backend.asarray(x).reshape(-1, self.n).astype(FLOAT64, copy=False)
        F = self.operator(backend).apply(rows, self._unit)
        if self._c is not None:
            F += backend.asarray(self._c)
        return F.reshape(x.shape).astype(inputs.result_dtype(self, x), copy=False)

    def toarray(self) -> Array:
        """G as a new dense NumPy array."""
        self.operator(resolve(None, self)).require_room(self.n, self.n)
        stored = to_host(self._matrix.toarray(skew=self.players is None))
        if self.players is None:
            return stored.astype(self.dtype)
        p = self.players[0]
        G = np.zeros((self.n, self.n), self.dtype)
        G[:p, p:] = stored
        G[p:, :p] = -stored.T
        return G

    def operator(self, backend: Backend) -> Operator:
        """Products with G on a backend, for the solvers."""
        # Two backends may share a name and even a class, so only the object itself tells them apart.
        operator = self._operators.get(type(backend))
        if operator is None or operator.backend is not backend:
            kind = SkewOperator if self.players is None else TwoPlayerOperator
            operator = kind(self._matrix, self._unit, self._bounds, backend)
            self._operators[type(backend)] = operator
        return operator

    def offset_on(self, backend: Backend) -> Array | None:
        """c in float64 on a backend, or None if it is zero, for the solvers."""
        if self._c is None:
            return None
        return backend.asarray(self.offset).astype(FLOAT64, copy=False)

    def homogeneous(self, sign: int = 1) -> "Game":
        """The game of sign·G with c = 0, for a sign of 1 or −1."""
        game = type(self).__new__(type(self))
        vars(game).update(vars(self), _matrix=self._matrix.divided_by(sign), _c=None, _operators={})
        return game

    def __getstate__(self) -> dict[str, Any]:
        # Operators hold compiled functions, and are made again when they are needed.
        return vars(self) | {"_operators": {}}

    def __repr__(self) -> str:
        return f"Game(n={self.n}, players={self.players}, dtype={self.dtype})"


def require_game(game: object) -> None:
    if not isinstance(game, Game):
        raise TypeError(f"game must be a Game, not {type(game).__name__}. Use Game(G, c) or Game.bilinear(A).")
