"""The three forms in which a game's matrix can be given."""

from typing import Literal

import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from refimpl import Game
from refimpl._core.arrays import Array
from refimpl.games.game import MatrixLike
from refimpl.games.players import split_offset
from validation.fuzz.draw import Draw

Form = Literal["dense", "sparse", "matrix-free"]


def pick_form(draw: Draw, dense: bool = True) -> Form:
    """One of the forms, or if ``dense`` is false, one of the other two."""
    forms: list[Form] = ["dense", "sparse"] if dense else ["sparse"]
    if draw.backend != "cupy":  # A SciPy operator cannot multiply arrays that are on a GPU.
        forms.append("matrix-free")
    return draw.pick(*forms)


def in_form(form: Form, matrix: Array | sp.csr_array) -> MatrixLike:
    if form == "matrix-free":
        return aslinearoperator(matrix)
    sparse = sp.csr_array(matrix)
    return sparse if form == "sparse" else sparse.toarray()


def game_in_form(form: Form, matrix: Array | sp.csr_array, c: Array, two_players: bool) -> Game:
    """The game with the constant term c, whose matrix is G, or the payoff matrix if there are two players."""
    given = in_form(form, matrix)
    return Game.bilinear(given, *split_offset(c, matrix.shape[0])) if two_players else Game(given, c)
