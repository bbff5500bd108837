"""The invariant planes of a game: G takes each into itself, and acts there as ω times a quarter turn."""

import math
from functools import cached_property

from refimpl._core.arrays import EPS, FLOAT64, Array, row_norms
from refimpl.games.operator import Operator, TwoPlayerOperator
from refimpl.solvers.accurate import exact_bits, split_product

_DECOMPOSITION_ROUNDINGS = 16
"""The computed planes are taken to be exact for a matrix within this many times n·eps·‖G‖ of G."""


class Planes:
    """The planes of G in float64, without a basis of the kernel.

    Plane j is spanned by column j of ``U`` and of ``V``, and has the frequency ``omega[j]``. A state x has the
    complex coordinate z = u·x + i v·x there, and G multiplies that by −iω. For two players these are the singular
    vectors and values of A, and each basis holds only its own player's part of a state.
    """

    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.backend = operator.backend
        self.xp = operator.xp
        self.n = operator.n
        self._matrix = operator.dense().astype(FLOAT64, copy=False)
        if isinstance(operator, TwoPlayerOperator):
            self.U, self.omega, Vt = self.backend.svd(self._matrix, full=False)
            self.V = Vt.T
            self._u_part = operator.u
            self._v_part = operator.v
        else:
            U, self.omega, self.V = self.backend.skew_planes(self._matrix)
            self.U = U[:, : len(self.omega)]
            self._u_part = self._v_part = slice(None)

    @property
    def backward_error(self) -> float:
        """How far G may be, in the Frobenius norm, from the matrix that has exactly these planes."""
        largest = float(self.omega[0]) if len(self.omega) else 0.0
        unseen = self.operator.bounds.rounding if self.operator.product_eps > EPS[FLOAT64] else 0.0
        return self.orthogonality * largest + unseen

    @property
    def orthogonality(self) -> float:
        """How far the bases may be from orthonormal."""
        return _DECOMPOSITION_ROUNDINGS * self.n * EPS[FLOAT64]

    @cached_property
    def turning(self) -> Array:
        """Which planes lie outside the kernel.

        The decomposition's own error grows with n, and can lift a zero frequency over the edge of the kernel.
        So the frequencies near the edge are measured again.
        """
        level = self.operator.kernel_level
        turning = self.omega > level + self.backward_error
        doubtful = ~turning & (self.omega > level)
        if doubtful.any():
            turning[doubtful] = self.xp.asarray(self.small_frequencies(doubtful, turning) > level)
        return turning

    def small_frequencies(self, chosen: Array, large: Array) -> Array:
        """The frequencies of the chosen planes, on the host. They are rounded up, by far less than eps·‖G‖.

        Rounding tilts a slow plane towards the ``large`` ones, and that part of Gv is taken out.
        """
        matmul = self.backend.matmul
        exact, rest = split_product(self._matrix, self.V[:, chosen], self.backend)
        images = exact + rest
        # For a game given by G, both bases lie in the same space.
        for basis in (self.U, self.V) if self.operator.stores_G else (self.U,):
            images -= matmul(basis[:, large], matmul(basis[:, large].T, images))
        return row_norms(images.T) + math.ldexp(self.operator.bounds.rounding, 2 - exact_bits(len(self.V)))

    def coordinates(self, rows: Array) -> Array:
        """z for each row and plane."""
        matmul = self.backend.matmul
        return matmul(rows[:, self._u_part], self.U) + 1j * matmul(rows[:, self._v_part], self.V)

    def states(self, z: Array) -> Array:
        """The rows that have these coordinates, and no part outside the planes."""
        xp = self.xp
        rows = xp.zeros((len(z), self.n))
        rows[:, self._u_part] = self.backend.matmul(xp.ascontiguousarray(z.real), self.U.T)
        rows[:, self._v_part] += self.backend.matmul(xp.ascontiguousarray(z.imag), self.V.T)
        return rows

    def outside(self, rows: Array, z: Array) -> Array:
        """The part of each row that lies in no plane, given its coordinates z."""
        part = self.xp.zeros(rows.shape)
        if 2 * len(self.omega) < self.n:
            # Only the larger player, or an odd dimension, reaches outside. Elsewhere it is exactly zero.
            spare = self._u_part if len(self.U) >= len(self.V) else self._v_part
            part[:, spare] = (rows - self.states(z))[:, spare]
        return part
