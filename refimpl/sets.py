"""The sets that a player can be kept in, by ``solve(game, within=(set_of_u, set_of_v))``."""

from refimpl.games.sets import Ball, Box, Simplex

__all__ = ["Ball", "Box", "Simplex"]
