"""A small game as plain arrays. Its step takes microseconds, which leaves no time to make an ``Operator``."""

from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import FLOAT64, Array, norm, to_host
from refimpl.games.operator import Structure

SMALL_GAME = 200
"""Up to this many unknowns, any dense method takes about a millisecond, and choosing would take longer."""


class SmallGame(NamedTuple):
    """G and c in float64, on the host and in the caller's units."""

    G: Array
    c: Array | None
    c_norm: float
    G_norm: float
    """At least ‖|G|‖₂, where |G| holds the absolute values."""
    deficit: float
    """No eigenvalue of the symmetric part of G is below minus this."""
    is_skew: bool


def small_game(structure: Structure, c: Array | None) -> SmallGame | None:
    """None for a game whose entries cannot be seen."""
    entries = []
    for part in structure.parts:
        if part.storage == "matrix_free":
            return None
        entries.append(to_host(part.toarray(skew=False)))
    G = np.ascontiguousarray(structure.kind.assembled(entries), FLOAT64)

    c_norm = 0.0
    if c is not None:
        c = to_host(c).astype(FLOAT64, copy=False)
        c_norm = norm(c)
    unit = structure.unit
    return SmallGame(G, c, c_norm, unit * structure.bounds.norm, unit * structure.deficit, structure.kind.is_skew)
