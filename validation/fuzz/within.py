"""``refimpl.solve`` within sets, on games with a planted equilibrium or a planted proof that there is none.

A game is drawn in small integers, so it is exact in either precision, and full of ties and degenerate faces. It is
solved in other units, which are powers of two, and the answer is judged in the integers' units.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import refimpl
from refimpl import Game, NoEquilibriumError
from refimpl._core.arrays import Array, norm, to_host
from refimpl.games.sets import Ball, Box, ConvexSet, Simplex
from validation.fuzz.draw import Draw, WrongAnswer, may_refuse, require, require_at_most
from validation.fuzz.forms import Form, game_in_form, pick_form

ALLOWED_RESIDUAL = {"float64": 1e-8, "float32": 1e-3}
"""A hundred times the default rtol, since this judge measures in other units than ``solve``."""


class Planted(NamedTuple):
    """One player's set, a point of it, and a field that the set balances there."""

    set: ConvexSet
    x: Array
    F: Array


def judge(draw: Draw) -> None:
    rng = draw.rng
    sizes = [int(rng.integers(1, draw.pick(4, 12, 40))) for _ in range(draw.pick(1, 2, 2, 2))]
    players = [_planted(draw, size) for size in sizes]
    n = sum(sizes)
    is_skew = draw.chance(0.5)
    J = _matrix(draw, sizes, is_skew)
    c = np.concatenate([player.F for player in players]) - J @ np.concatenate([player.x for player in players])
    sets = [player.set for player in players]
    is_unbounded = draw.chance(0.2) and _plant_ray(draw, J, c, sets[0], sizes[0])

    dtype = draw.pick("float64", "float64", "float32")
    form = pick_form(draw)
    units = np.concatenate([_units(draw, item, size) for item, size in zip(sets, sizes, strict=True)])
    payoff_unit = 2.0 ** rng.integers(-30, 30)
    draw.describe(
        f"{form} {dtype}, {'skew' if is_skew else 'monotone'}, sizes {sizes}, {[type(item).__name__ for item in sets]}"
    )
    parts = [slice(0, sizes[0]), slice(sizes[0], n)][: len(sizes)]
    scaled_J = (payoff_unit * J / units / units[:, None]).astype(dtype)
    game = _game(scaled_J, (payoff_unit * c / units).astype(dtype), parts, is_skew, form)
    within = [_in_units(item, units[part], dtype) for item, part in zip(sets, parts, strict=True)]
    x0 = (units * rng.standard_normal(n) * draw.magnitude(-2, 3)).astype(dtype) if draw.chance(0.3) else None
    if all(isinstance(item, Box) and np.isinf([item.lower, item.upper]).all() for item in sets):
        return  # That is the plain ``solve``, which has its own judge.

    try:
        with may_refuse(is_unbounded):
            result = refimpl.solve(
                game, x0, within=within[0] if len(sizes) == 1 else (within[0], within[1]), backend=draw.backend
            )
    except NoEquilibriumError:
        if is_unbounded:
            return
        raise WrongAnswer("It denied an equilibrium that exists.") from None
    require(not is_unbounded, "It returned an equilibrium of a game that has none.")
    require(result.x.dtype == dtype, f"The equilibrium of a {dtype} game is {result.x.dtype}.")

    x = to_host(result.x) / units
    F = J @ x + c
    size = norm(c) + norm(J) * (norm(x) + (0 if x0 is None or c.any() else norm(x0 / units))) + norm(x)
    rounding = 8 * np.finfo(dtype).eps
    gap = 0.0
    for item, part in zip(sets, parts, strict=True):
        outside = norm(x[part] - projection(item, x[part]))
        require_at_most(outside, rounding if isinstance(item, Simplex) else 0.0, "The distance from the set")
        unbalanced = norm(x[part] - projection(item, x[part] - F[part]))
        require_at_most(unbalanced, ALLOWED_RESIDUAL[dtype] * size, "The residual")
        gap += F[part] @ x[part] + support(item, -F[part])
    require_at_most(gap * payoff_unit, result.gap, "Against gap, the duality gap")


def projection(item: ConvexSet, z: Array) -> Array:
    """The point of the set that is nearest z."""
    if isinstance(item, Box):
        return np.clip(z, item.lower, item.upper)
    if isinstance(item, Ball):
        return z if norm(z) <= item.radius else z * (item.radius / norm(z))
    # The shift is the largest that any k of the entries would need to sum to 1.
    shifts = (np.cumsum(np.sort(z)[::-1]) - 1) / np.arange(1, len(z) + 1)
    return np.maximum(z - shifts.max(), 0)


def support(item: ConvexSet, g: Array) -> float:
    """The largest g·y for y in the set."""
    if isinstance(item, Box):
        return float(g @ np.where(g > 0, item.upper, np.where(g < 0, item.lower, 0)))
    return item.radius * norm(g) if isinstance(item, Ball) else float(g.max())


def _planted(draw: Draw, size: int) -> Planted:
    rng = draw.rng
    pushes = rng.integers(0, 4, size).astype(float)
    kind = draw.pick("simplex", "ball", "box", "box", "orthant", "free")
    if kind == "simplex":
        x = rng.multinomial(16, rng.dirichlet(np.full(size, 0.3))) / 16
        return Planted(Simplex(), x, pushes * (x == 0) + rng.integers(-5, 5))
    x = rng.integers(-3, 4, size).astype(float)
    if kind == "ball":
        # With room to spare, the other player's constraints leave the ball an inside, and so have multipliers.
        return Planted(Ball(norm(x) + draw.pick(0.25, 10)), x, -x * draw.pick(0, 1, 4))
    if kind == "orthant":
        x = np.maximum(x, 0)
        return Planted(Box(0), x, pushes * (x == 0))
    if kind == "free":
        return Planted(Box(), x, np.zeros(size))
    margins = [0, 0, 1, 5, draw.pick(2, 2.0**20, math.inf)]
    lower = x - rng.choice(margins, size)
    upper = x + rng.choice(margins, size)
    return Planted(Box(lower, upper), x, pushes * (x == lower) - rng.permutation(pushes) * (x == upper))


def _integers(draw: Draw, rows: int, columns: int) -> Array:
    """A matrix that may be sparse or of low rank."""
    rng = draw.rng
    if draw.chance(0.3):
        rank = rng.integers(1, 4)
        return (rng.integers(-2, 3, (rows, rank)) @ rng.integers(-2, 3, (rank, columns))).astype(float)
    return rng.integers(-4, 5, (rows, columns)) * (rng.random((rows, columns)) < draw.pick(0.2, 1.0)).astype(float)


def _matrix(draw: Draw, sizes: list[int], is_skew: bool) -> Array:
    n = sum(sizes)
    M = np.zeros((n, n))
    M[: sizes[0], n - sizes[-1] :] = _integers(draw, sizes[0], sizes[-1])
    J = M - M.T
    for start, size in zip([0, sizes[0]], sizes, strict=False):
        if not is_skew and draw.chance(0.7):
            root = _integers(draw, size, int(draw.rng.integers(1, size + 2)))
            J[start : start + size, start : start + size] += root @ root.T * draw.pick(1, 1, 1 / 64)
    return J


def _game(J: Array, c: Array, parts: list[slice], is_skew: bool, form: Form) -> Game:
    if is_skew:
        return game_in_form(form, J[parts[0], parts[-1]], c, two_players=len(parts) == 2)
    convert = {"dense": np.asarray, "sparse": sp.csr_array, "matrix-free": aslinearoperator}[form]
    if len(parts) == 1:
        return Game.monotone(convert(J), c)
    u, v = parts
    return Game.quadratic(convert(J[u, v]), c[u], -c[v], P=convert(J[u, u]), Q=convert(J[v, v]))


def _plant_ray(draw: Draw, J: Array, c: Array, item: ConvexSet, size: int) -> bool:
    """If two entries have no upper bound, make their sum a direction in the kernel along which c falls."""
    if not isinstance(item, Box):
        return False
    endless = np.flatnonzero(np.broadcast_to(item.upper, size) == math.inf)
    if len(endless) < 2:
        return False
    i, j = draw.rng.choice(endless, 2, replace=False)
    J[j] = -J[i]
    J[:, j] = -J[:, i]
    c[j] = -c[i] - draw.pick(1, 1 / 16)
    return True


def _units(draw: Draw, item: ConvexSet, size: int) -> Array:
    if isinstance(item, Simplex):
        return np.ones(size)
    spread = draw.pick(0, 10) if isinstance(item, Box) else 0
    return 2.0 ** (draw.rng.integers(-15, 15) + draw.rng.integers(-spread, spread + 1, size))


def _in_units(item: ConvexSet, units: Array, dtype: str) -> ConvexSet:
    if isinstance(item, Box):
        return Box((item.lower * units).astype(dtype), (item.upper * units).astype(dtype))
    return Ball(item.radius * units[0]) if isinstance(item, Ball) else item
