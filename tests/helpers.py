from fractions import Fraction

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from refimpl import Game
from refimpl._core.arrays import norm, to_host

J = np.array([[0.0, 1], [-1, 0]])
G3 = np.array([[0.0, 1, 2], [-1, 0, 3], [-2, -3, 0]])
FORMS = ("dense", "sparse", "operator")
ITERATIVE = ("chebyshev", "gmres", "lsqr", "minres")


def eps(array):
    return float(np.finfo(array.dtype).eps)


def distance(a, b):
    return norm(np.asarray(to_host(a), float) - np.asarray(to_host(b), float))


def size(a):
    return norm(np.asarray(to_host(a), float))


def frozen(array):
    array = np.array(array)
    array.flags.writeable = False
    return array


def skew(n, seed=0):
    M = np.random.default_rng(seed).standard_normal((n, n))
    return (M - M.T) / np.sqrt(8 * n)


def orthogonality(R):
    R = to_host(R).astype(float)
    return abs(R.swapaxes(-1, -2) @ R - np.eye(R.shape[-1])).max()


def in_form(M, form, backend="numpy"):
    if form == "operator" and backend == "cupy":
        import cupy
        from cupyx.scipy.sparse.linalg import aslinearoperator as on_device

        return on_device(cupy.asarray(M))
    return {"dense": frozen, "sparse": sp.csr_array, "operator": aslinearoperator}[form](M)


def build(known, c=None, form="dense", backend="numpy"):
    if known.A is None:
        return Game(in_form(known.G, form, backend), c)
    p = len(known.A)
    return Game.bilinear(in_form(known.A, form, backend), *(() if c is None else (c[:p], -c[p:])))


def rational(array):
    return np.vectorize(lambda value: Fraction(float(value)), otypes=[object])(array)


def exact_step(G, c, x, eta):
    """The step in rational arithmetic. I + hG is positive definite, so elimination needs no pivoting."""
    n, h, x = len(G), Fraction(eta) / 2, rational(x)
    M = np.column_stack([rational(np.eye(n)) + h * rational(G), x - h * rational(c)])
    for k in range(n):
        M[k] /= M[k, k]
        for i in range(n):
            if i != k:
                M[i] -= M[i, k] * M[k]
    return 2 * M[:, n] - x


def squared_error(computed, exact):
    return ((rational(computed) - exact) ** 2).sum()


def incidence(tails, heads):
    """A graph's matrix, with a row of 1 and −1 for each edge."""
    edges = np.arange(len(tails))
    return sp.csr_array((np.repeat([1.0, -1.0], len(edges)), (np.tile(edges, 2), np.concatenate([tails, heads]))))
