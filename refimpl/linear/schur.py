"""The real Schur form of a skew matrix: the planes in which a game turns."""

from dataclasses import dataclass
from functools import cached_property

from refimpl._core.arrays import Array, namespace
from refimpl.backend import Backend, resolve
from refimpl.games.game import Game, MatrixLike


@dataclass(frozen=True)
class SchurForm:
    """G = QTQᵀ, with Q orthogonal and T = blockdiag(J(ω₀), J(ω₁), …), where J(ω) = [[0, ω], [−ω, 0]].

    ``omega`` has n // 2 entries in descending order, zeros included. For odd n, T ends with a single zero.
    """

    Q: Array
    omega: Array

    @cached_property
    def T(self) -> Array:
        xp = namespace(self.Q)
        T = xp.zeros(self.Q.shape, self.Q.dtype)
        even = 2 * xp.arange(len(self.omega))
        T[even, even + 1] = self.omega
        T[even + 1, even] = -self.omega
        return T


def skew_schur(G_or_game: Game | MatrixLike, *, backend: str | Backend | None = None) -> SchurForm:
    """The real Schur form of a skew matrix or of a game. For two players it is one SVD of A.

    Parameters
    ----------
    G_or_game : Game, or a matrix of shape (n, n)
    backend : str or Backend, optional
        By default, that of the arrays.

    Returns
    -------
    SchurForm
        ``Q``, ``omega`` and ``T``. Q is not unique, so compare ``omega`` and QTQᵀ between implementations.

    References
    ----------
    R. C. Ward and L. J. Gray, *Eigensystem computation for skew-symmetric matrices and a class of symmetric
    matrices*, ACM Transactions on Mathematical Software 4(3), 1978.

    Examples
    --------
    >>> skew_schur([[0, 3, 4], [-3, 0, 0], [-4, 0, 0]]).omega
    array([5.])
    """
    game = G_or_game if isinstance(G_or_game, Game) else Game(G_or_game)
    operator = game.operator(resolve(backend, game))
    operator.require_skew("skew_schur")
    n = game.n
    operator.require_room(n, n)
    matrix = operator.dense().astype(game.dtype, copy=False)

    # Qᵀ is filled in, since its rows are contiguous. Rows 2j and 2j + 1 span plane j.
    Qt = operator.xp.zeros((n, n), game.dtype)
    omega = operator.xp.zeros(n // 2, game.dtype)
    if game.players is None:
        U, omega[:], V = operator.backend.skew_planes(matrix)
        Qt[0::2] = U.T
        Qt[1::2] = V.T
    else:
        p, q = game.players
        k = min(p, q)
        U, omega[:k], Vt = operator.backend.svd(matrix, full=True)
        Qt[0 : 2 * k : 2, :p] = U.T[:k]
        Qt[1 : 2 * k : 2, p:] = Vt[:k]
        # The larger player's other singular vectors lie in the kernel.
        if p > q:
            Qt[2 * k :, :p] = U.T[k:]
        else:
            Qt[2 * k :, p:] = Vt[k:]
    return SchurForm(Qt.T, omega * game.dtype.type(operator.unit))
