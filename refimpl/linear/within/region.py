"""The players' sets, as one region of the whole state."""

import math
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, namespace, norm
from refimpl._core.scaling import rounded
from refimpl.games.game import Game
from refimpl.games.sets import Ball, Box, ConvexSet, Simplex

_ON_SPHERE = 1 - 64 * EPS[FLOAT64]
"""A vector that was scaled to the radius has at least this share of it, after the rounding of two norms."""

_INSIDE_ROUNDINGS = 4
"""A result lies this many eps inside its sphere, so that its norm is within the radius however it is summed."""


class Part(NamedTuple):
    """A player's entries of the state, and the sum of its simplex or the radius of its ball."""

    where: slice
    size: float


def players_of(game: Game) -> list[slice]:
    """The entries of each player. A game without players counts as having one."""
    if game.players is None:
        return [slice(0, game.n)]
    p = game.players[0]
    return [slice(0, p), slice(p, game.n)]


def checked_sets(game: Game, within: object) -> list[ConvexSet]:
    """One set for each of ``players_of(game)``."""
    given: list[Any] = list(within) if isinstance(within, tuple | list) else [within]
    for item in given:
        if item is not None and not isinstance(item, ConvexSet):
            raise TypeError(f"within takes Simplex(), Box(lower, upper), Ball(radius) or None, not {item!r}.")
    if game.players is None and len(given) != 1:
        raise ValueError("This game has no players, so within takes one set for the whole state, such as Box(0, 1).")
    if game.players is not None and len(given) != 2:
        raise ValueError("This game has two players, so within takes a pair: (set_of_u, set_of_v). None is no limit.")

    names = ["x"] if game.players is None else ["u", "v"]
    for name, size, item in zip(names, game.players or [game.n], given, strict=True):
        for end in (item.lower, item.upper) if isinstance(item, Box) else ():
            if end.shape not in ((), (size,)):
                raise ValueError(f"The box of {name} has {len(end)} entries, but {name} has {size}.")
    return [Box() if item is None else item for item in given]


def bound_arrays(sets: list[ConvexSet]) -> list[Array]:
    """The bounds that count for the precision of the result. As in NumPy, a single number does not."""
    return [end for item in sets if isinstance(item, Box) for end in (item.lower, item.upper) if end.ndim]


@dataclass(frozen=True)
class Region:
    """Bounds on each entry, with a fixed sum for each simplex and a limit on the norm for each ball."""

    lower: Array
    upper: Array
    simplices: list[Part]
    balls: list[Part]

    @classmethod
    def of(cls, game: Game, sets: list[ConvexSet], xp: ModuleType) -> "Region":
        region = cls(xp.full(game.n, -math.inf), xp.full(game.n, math.inf), [], [])
        for where, item in zip(players_of(game), sets, strict=True):
            if isinstance(item, Ball) and item.radius == 0:
                item = Box(0, 0)
            if isinstance(item, Box):
                region.lower[where] = xp.asarray(item.lower)
                region.upper[where] = xp.asarray(item.upper)
            elif isinstance(item, Simplex):
                region.lower[where] = 0
                region.simplices.append(Part(where, 1.0))
            elif item.radius < math.inf:
                region.balls.append(Part(where, item.radius))
        return region

    def in_units(self, units: Array) -> "Region":
        """The region of x/units. The entries of a simplex or a ball must share one unit."""

        def scaled(parts: list[Part]) -> list[Part]:
            return [Part(where, size / float(units[where.start])) for where, size in parts]

        return Region(self.lower / units, self.upper / units, scaled(self.simplices), scaled(self.balls))

    def directions(self) -> "Region":
        """The directions in which one can go for ever without leaving the region: its recession cone."""
        xp = namespace(self.lower)
        lower = xp.where(xp.isinf(self.lower), self.lower, 0.0)
        upper = xp.where(xp.isinf(self.upper), self.upper, 0.0)
        for where, _ in self.simplices + self.balls:
            lower[where] = 0
            upper[where] = 0
        return replace(self, lower=lower, upper=upper, simplices=[], balls=[])

    @property
    def is_everything(self) -> bool:
        xp = namespace(self.lower)
        return not self.balls and bool((xp.isinf(self.lower) & xp.isinf(self.upper)).all())

    @property
    def is_bounded(self) -> bool:
        cone = self.directions()
        return bool((cone.lower == cone.upper).all())

    def project(self, z: Array) -> Array:
        """The nearest point that keeps the bounds and the radii. The sums are linear, and left to the linear solves."""
        xp = namespace(z)
        x = xp.minimum(xp.maximum(z, self.lower), self.upper)
        for where, radius in self.balls:
            length = norm(x[where])
            if length > radius:
                x[where] *= radius / length
        return x

    def feasible(self, z: Array) -> Array:
        """A point of the region, which is near z if z is near the region. Zeros in a simplex stay zero."""
        x = self.project(z)
        for where, total in self.simplices:
            if not x[where].any():
                x[where] = 1
            x[where] /= x[where].sum()
            x[where] *= total
        return x

    def shared(self, sizes: Array) -> Array:
        """The entries of a simplex or a ball have one unit, so each gets the root mean square of their sizes."""
        sizes = sizes.copy()
        for where, _ in self.simplices + self.balls:
            sizes[where] = norm(sizes[where]) / math.sqrt(where.stop - where.start)
        return sizes

    def at_bound(self, x: Array) -> Array:
        return (x == self.lower) | (x == self.upper)

    def spheres(self, x: Array) -> list[Part]:
        """The balls on whose surface x lies."""
        return [ball for ball in self.balls if norm(x[ball.where]) >= _ON_SPHERE * ball.size]

    def held_part(self, x: Array) -> Array:
        """x with zeros in the entries whose size is not set by a constraint."""
        held = x * self.at_bound(x)
        for where, _ in self.simplices + self.spheres(x):
            held[where] = x[where]
        return held

    def unbalanced(self, x: Array, F: Array) -> Array:
        """What is left of the field F at x, once the constraints that x touches have pushed back."""
        xp = namespace(x)
        r = F.copy()
        for where, _ in self.simplices:
            r[where] -= F[where][x[where] > 0].mean()
        for ball in self.spheres(x):
            r[ball.where] += pressure(ball, x, F) * x[ball.where]
        r = xp.where(x == self.lower, xp.minimum(r, 0), r)
        return xp.where(x == self.upper, xp.maximum(r, 0), r)

    def support(self, g: Array) -> float:
        """The largest g·y for y in the region, which may be infinite."""
        xp = namespace(g)
        ends = xp.where(g > 0, self.upper, self.lower)
        terms = g * xp.where(g == 0, 0.0, ends)
        for where, total in self.simplices:
            terms[where] = 0
            terms[where.start] = total * g[where].max()
        for where, radius in self.balls:
            terms[where] = 0
            terms[where.start] = radius * norm(g[where])
        return float(terms.sum())

    def sum_normals(self) -> Array:
        """For each simplex, a row with ones in its entries."""
        normals = namespace(self.lower).zeros((len(self.simplices), len(self.lower)))
        for row, (where, _) in zip(normals, self.simplices, strict=True):
            row[where] = 1
        return normals

    def sum_defects(self, x: Array) -> Array:
        """For each simplex, by how much the sum of x falls short. The result is on the host."""
        return np.array([total - float(x[where].sum()) for where, total in self.simplices])

    def reach(self, player: slice) -> float:
        """The largest norm that one player can have."""
        farthest = namespace(self.lower).maximum(abs(self.lower), abs(self.upper))
        for where, size in self.simplices + self.balls:
            farthest[where] = 0
            farthest[where.start] = size
        return norm(farthest[player])

    def rounded(self, x: Array, dtype: np.dtype) -> Array:
        """A point of the region in the caller's precision, rounded inwards where it would leave a box or a ball."""
        xp = namespace(x)
        x = self.project(x)
        for where, _ in self.spheres(x):
            x[where] *= 1 - _INSIDE_ROUNDINGS * EPS[dtype]
        nearest = rounded(x, dtype)
        inwards = xp.where(nearest < self.lower, math.inf, -math.inf).astype(dtype)
        neighbour = xp.nextafter(nearest, inwards)
        was_outside = (nearest < self.lower) | (nearest > self.upper)
        # A box may be so thin that it holds no float32 at all.
        is_inside = (self.lower <= neighbour) & (neighbour <= self.upper)
        return xp.where(was_outside & is_inside, neighbour, nearest)


def sphere_normals(balls: list[Part], x: Array) -> Array:
    """For each ball, a row with x/radius in its entries."""
    normals = namespace(x).zeros((len(balls), len(x)))
    for row, (where, radius) in zip(normals, balls, strict=True):
        row[where] = x[where] / radius
    return normals


def pressure(ball: Part, x: Array, F: Array) -> float:
    """The multiplier λ ≥ 0 of a ball whose surface holds x. At an equilibrium, F + λx = 0 in its entries."""
    outward = x[ball.where] / ball.size
    return max(0.0, -float((outward * F[ball.where]).sum()) / ball.size)
