"""The games on which the paper's claims are checked."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

from refimpl import Game
from refimpl._core.arrays import Array
from refimpl.io.files import read_matrix
from refimpl.testing.games import bilinear_game, orthogonal

Matrix: TypeAlias = Array | sp.sparray

Payoff: TypeAlias = Callable[[np.random.Generator], Matrix]
"""Draws a payoff matrix A of one kind."""


class Planted(NamedTuple):
    """A game that was built around a known equilibrium."""

    game: Game
    x_star: Array


def planted(A: Matrix, rng: np.random.Generator) -> Planted:
    """The two-player game of A, with the linear terms that make a random point an equilibrium."""
    p, q = A.shape
    u = rng.standard_normal(p)
    v = rng.standard_normal(q)
    return Planted(Game.bilinear(A, -A @ v, -A.T @ u), np.concatenate([u, v]))


def _dense(condition: float, rng: np.random.Generator) -> Matrix:
    size = 100
    singular_values = np.geomspace(1, 1 / condition, size)
    return bilinear_game(singular_values, orthogonal(size, rng), orthogonal(size, rng)).A


def sparse_payoff(size: int, rng: np.random.Generator) -> Matrix:
    """About three random entries a row, beside a diagonal that keeps the matrix well conditioned."""
    scattered = sp.random_array((size, size), density=3 / size, rng=rng)
    return (2 * sp.eye_array(size) + scattered / 2).tocsr()


GENERATED: dict[str, Payoff] = {
    "dense, condition 2": partial(_dense, 2),
    "dense, condition 30": partial(_dense, 30),
    "dense, condition 1e4": partial(_dense, 1e4),
    "sparse, 10,000 unknowns": partial(sparse_payoff, 5000),
}
"""The contest's games that need no data."""


def always(A: Matrix) -> Payoff:
    """The kind of payoff matrix that has only this member."""
    return lambda rng: A


def real_matrices(data: Path | None) -> dict[str, Matrix]:
    """The Matrix Market files of a folder, or of its folder ``matrices``, by name. Vectors are passed over."""
    if data is None:
        return {}
    folder = data / "matrices"
    if not folder.is_dir():
        folder = data
    matrices = {}
    for file in sorted(folder.glob("*.mtx*")):
        matrix = read_matrix(str(file))
        if min(matrix.shape) > 1:
            # repr spells out what cannot be shown: control codes, and bytes that the locale could not decode.
            name = repr(file.name.partition(".mtx")[0])[1:-1]
            matrices[name] = matrix
    if not matrices:
        raise ValueError(f"{data} holds no matrices in .mtx or .mtx.gz files.")
    return matrices
