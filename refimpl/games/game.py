"""A zero-sum game, checked once so that the algorithms can trust it."""

from typing import Any, NoReturn, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from refimpl._core import inputs
from refimpl._core.arrays import FLOAT64, Array, on_device, peak, read_only, to_host
from refimpl.backend import Backend, resolve
from refimpl.games import structure
from refimpl.games.operator import Operator, Structure
from refimpl.games.players import join_offset
from refimpl.games.small import SMALL_GAME, SmallGame, small_game


class _Sparse(Protocol):
    def tocsr(self) -> Any: ...


class _LinearOperator(Protocol):
    def matvec(self, x: Any, /) -> Any: ...


MatrixLike: TypeAlias = ArrayLike | _Sparse | _LinearOperator
"""A dense array, a sparse matrix or a ``LinearOperator``, of SciPy or of CuPy."""


class Game:
    """The game with the field F(x) = Gx + c, where Gᵀ = −G.

    :meth:`bilinear`, :meth:`quadratic` and :meth:`monotone` build the other kinds.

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
        The sizes of u and v, for a game made by :meth:`bilinear` or :meth:`quadratic`.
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
    _structure: Structure
    _c: Array | None
    _operators: dict[type, Operator]
    _small: SmallGame | None = None

    def __init__(self, G: MatrixLike, c: ArrayLike | None = None) -> None:
        self._build(structure.skew(G), c)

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
        return cls._of_two_players(structure.bilinear(A), a, b)

    @classmethod
    def quadratic(
        cls,
        A: MatrixLike,
        a: ArrayLike | None = None,
        b: ArrayLike | None = None,
        *,
        P: MatrixLike | None = None,
        Q: MatrixLike | None = None,
    ) -> "Game":
        """The game min over u, max over v of uᵀAv + aᵀu + bᵀv + ½uᵀPu − ½vᵀQv, with the state x = [u; v].

        Here G = [[P, A], [−Aᵀ, Q]] and c = [a; −b]. G is not skew, so steps spiral in and do not circle.

        Parameters
        ----------
        A, a, b
            As for :meth:`bilinear`.
        P, Q : number, diagonal or matrix, optional
            The regularisers, which must be positive semidefinite. Of a matrix only the symmetric part counts,
            and a ``LinearOperator`` must be symmetric. If both are zero, the game is bilinear.

        Examples
        --------
        Ridge regression, min ½(2u − 10)² + ½u², with v as the residual 2u − 10:

        >>> from refimpl import solve
        >>> solve(Game.quadratic([[2.0]], b=[-10], P=1, Q=1)).x
        array([ 4., -2.])
        """
        return cls._of_two_players(structure.quadratic(A, P, Q), a, b)

    @classmethod
    def monotone(cls, J: MatrixLike, c: ArrayLike | None = None) -> "Game":
        """The game with the field F(x) = Jx + c, for any J with J + Jᵀ positive semidefinite.

        Parameters
        ----------
        J : array, sparse matrix or LinearOperator, of shape (n, n)
            An operator needs an ``rmatvec``.
        c : array of shape (n,), optional

        Examples
        --------
        >>> Game.monotone([[1, 2], [-2, 0]]).field([1, 1])
        array([ 3., -2.])
        """
        game = cls.__new__(cls)
        game._build(structure.monotone(J), c)
        return game

    @classmethod
    def _of_two_players(cls, built: Structure, a: ArrayLike | None, b: ArrayLike | None) -> "Game":
        A = built.parts[0]
        c = None
        if a is not None or b is not None:
            p, q = A.shape
            a = np.zeros(p, A.dtype) if a is None else inputs.vector(a, p, "a")
            b = np.zeros(q, A.dtype) if b is None else inputs.vector(b, q, "b")
            c = join_offset(a, b)
        game = cls.__new__(cls)
        game._build(built, c)
        return game

    def _build(self, built: Structure, c: ArrayLike | None) -> None:
        p, q = built.parts[0].shape
        stores_G = built.kind.stores_G
        n = p if stores_G else p + q
        if c is not None:
            c = inputs.vector(c, n, "c").copy()
        is_on_device = c is not None and on_device(c)
        for part in built.parts:
            is_on_device |= on_device(part.data)
        # Past __setattr__, which refuses.
        fields = self.__dict__
        fields["n"] = n
        fields["players"] = None if stores_G else (p, q)
        fields["dtype"] = inputs.result_dtype(c, *built.parts)
        fields["on_device"] = is_on_device
        fields["_structure"] = built
        fields["_c"] = c if c is not None and peak(c) else None
        fields["_operators"] = {}

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"A Game cannot be changed once it is built. To change {name}, build another.")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    @property
    def matrix(self) -> Any:
        """G, or the payoff matrix A of a two-player game."""
        return self._structure.parts[0].for_callers()

    @property
    def P(self) -> Any:
        """The first player's regulariser, in the form given, or None unless the game is quadratic."""
        parts = self._structure.parts
        return parts[1].for_callers() if len(parts) > 1 else None

    @property
    def Q(self) -> Any:
        """The second player's regulariser, likewise."""
        parts = self._structure.parts
        return parts[2].for_callers() if len(parts) > 1 else None

    @property
    def is_skew(self) -> bool:
        """Whether Gᵀ = −G, so that steps keep the distance to the equilibrium."""
        return self._structure.kind.is_skew

    @property
    def matrix_free(self) -> bool:
        """Whether a matrix of the game is known only by its products."""
        return any(part.storage == "matrix_free" for part in self._structure.parts)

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
        return self._structure.unit * self._structure.bounds.norm

    @property
    def norm_estimate(self) -> float:
        """‖G‖₂ from below, as a rule within a few percent."""
        return self._structure.unit * self.operator(resolve(None, self)).norm

    def field(self, x: ArrayLike) -> Array:
        """F(x) = Gx + c, for states of shape (..., n)."""
        x = inputs.states(x, self.n)
        backend = resolve(None, self, x)
        rows = backend.asarray(x).reshape(-1, self.n).astype(FLOAT64, copy=False)
        F = self.operator(backend).apply(rows, self._structure.unit)
        if self._c is not None:
            F += backend.asarray(self._c)
        return F.reshape(x.shape).astype(inputs.result_dtype(self, x), copy=False)

    def toarray(self) -> Array:
        """G as a new dense NumPy array."""
        return to_host(self.operator(resolve(None, self)).whole_dense(scaled=False)).astype(self.dtype)

    def operator(self, backend: Backend) -> Operator:
        """Products with G on a backend, for the solvers."""
        # Two backends may share a name and even a class, so only the object itself tells them apart.
        operator = self._operators.get(type(backend))
        if operator is None or operator.backend is not backend:
            operator = self._structure.kind(self._structure, backend)
            self._operators[type(backend)] = operator
        return operator

    def offset_on(self, backend: Backend) -> Array | None:
        """c in float64 on a backend, or None if it is zero, for the solvers."""
        if self._c is None:
            return None
        return backend.asarray(self.offset).astype(FLOAT64, copy=False)

    def small(self) -> SmallGame | None:
        """The game as plain arrays, or None if it is large or matrix-free, for the solvers."""
        if self._small is None and self.n <= SMALL_GAME:
            vars(self)["_small"] = small_game(self._structure, self._c)
        return self._small

    def homogeneous(self, transposed: bool = False) -> "Game":
        """The game of G, or of Gᵀ, with c = 0, for the derivatives."""
        game = type(self).__new__(type(self))
        vars(game).update(vars(self), _c=None, _small=None)
        if transposed:
            vars(game).update(_structure=self._structure.transposed(), _operators={})
        return game

    def __getstate__(self) -> dict[str, Any]:
        # Operators hold compiled functions, and are made again when they are needed.
        return vars(self) | {"_operators": {}, "_small": None}

    def __repr__(self) -> str:
        return f"Game(n={self.n}, players={self.players}, dtype={self.dtype})"


def require_game(game: object) -> None:
    if not isinstance(game, Game):
        raise TypeError(f"game must be a Game, not {type(game).__name__}. Use Game(G, c) or Game.bilinear(A).")
