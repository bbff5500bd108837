"""An orthogonal matrix Q whose first r columns are given, at the cost of r vectors.

The QR factorisation of n × r columns gives Q as a product of r Householder reflections. With their vectors as the
columns of V, that product is Q = I − VTVᵀ, where T⁻¹ is the upper triangle of VᵀV with its diagonal halved.

References
----------
Schreiber and Van Loan, "A storage-efficient WY representation for products of Householder transformations", SIAM J.
Sci. Stat. Comput. 10 (1989). Puglisi, "Modification of the Householder method based on the compact WY
representation", SIAM J. Sci. Stat. Comput. 13 (1992), for T⁻¹.
"""

from functools import cache
from types import ModuleType

import numpy as np

from refimpl._core.arrays import Array

LARGEST_FORMED = 100
"""Up to this n, Q is formed: one product with it is quicker than two thin ones and a subtraction."""


@cache
def _patterns(n: int, r: int, dtype: np.dtype, xp: ModuleType) -> tuple[Array, Array, Array]:
    """The first r columns of I; ones below that diagonal; and the weights that make T⁻¹ of VᵀV."""
    upper = xp.tri(r, dtype=dtype).T - xp.eye(r, dtype=dtype) / 2
    return xp.eye(n, r, dtype=dtype), xp.tri(n, r, -1, dtype=dtype), upper


class Rotation:
    """Q for each problem of a stack.

    Parameters
    ----------
    columns : array, shape (k, n, r)
        Q's first r columns are these, made orthonormal from left to right.
    xp : module
        NumPy or CuPy.

    Attributes
    ----------
    directions : array, shape (k, n, r)
        Those first columns of Q.
    lengths : array, shape (k, r)
        The length of each given column, without its parts along the earlier ones.

    Examples
    --------
    >>> column = np.array([[[3.0], [4.0]]])
    >>> Rotation(column, np).apply(column, transpose=True)
    >>> abs(column).round(12).ravel()
    array([5., 0.])
    """

    def __init__(self, columns: Array, xp: ModuleType) -> None:
        _, n, r = columns.shape
        identity, below, upper = _patterns(n, r, columns.dtype, xp)
        # The raw form holds R on and above the diagonal, and V below it, transposed. V's diagonal is all ones.
        raw = xp.linalg.qr(columns, mode="raw")[0].swapaxes(1, 2)
        self.lengths = abs(raw.diagonal(axis1=1, axis2=2))
        V = raw * below + identity
        Vt = V.swapaxes(1, 2)
        VT = V @ xp.linalg.inv((Vt @ V) * upper)
        self.directions = identity - VT @ Vt[:, :, :r]
        self._V = V
        self._VT = VT
        self._Q = xp.eye(n, dtype=V.dtype) - VT @ Vt if n <= LARGEST_FORMED else None

    def apply(self, matrices: Array, transpose: bool = False) -> None:
        """Multiply each matrix (k, n, m) from the left by its Q or Qᵀ, in place."""
        if self._Q is not None:
            left = self._Q.swapaxes(1, 2) if transpose else self._Q
            right = matrices
        elif transpose:
            left = self._V
            right = self._VT.swapaxes(1, 2) @ matrices
        else:
            left = self._VT
            right = self._V.swapaxes(1, 2) @ matrices
        if matrices.strides[1] < matrices.strides[2]:
            # These are views of their transposes. A product in that order of memory is far quicker to write into them.
            product = (right.swapaxes(1, 2) @ left.swapaxes(1, 2)).swapaxes(1, 2)
        else:
            product = left @ right
        if self._Q is None:
            matrices -= product
        else:
            matrices[...] = product
