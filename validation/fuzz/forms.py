"""The three forms in which a game's matrix can be given."""

from typing import Literal

import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from refimpl import Game
from refimpl._core.arrays import Array
from validation.fuzz.draw import Draw

Form = Literal["dense", "sparse", "matrix-free"]


def pick_form(draw: Draw, dense: bool = True) -> Form:
    """One of the forms, or if ``dense`` is false, one of the other two."""
    forms: list[Form] = ["dense", "sparse"] if dense else ["sparse"]
    if draw.backend != "cupy":  # A SciPy operator cannot multiply arrays that are on a GPU.
        forms.append("matrix-free")
    return draw.pick(*forms)


def game_in_form(form: Form, matrix: Array | sp.csr_array, c: Array, two_players: bool) -> Game:
    """The game with the constant term c, whose matrix is G, or the payoff matrix if there are two players."""
    if form == "matrix-free":
        given = aslinearoperator(matrix)
    elif form == "sparse":
        given = sp.csr_array(matrix)
    else:
        given = sp.csr_array(matrix).toarray()
    if not two_players:
        return Game(given, c)
    p = matrix.shape[0]
    return Game.bilinear(given, c[:p], -c[p:])
