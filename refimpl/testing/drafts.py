"""Drawing the games and the states that cases are made from. A seed fixes every bit of them, on every machine."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from refimpl._core.arrays import Array
from refimpl.testing.case import AT_REST, OFFSET, PLANES, SCALED, Case, Inputs, Outputs
from refimpl.testing.families import Family, Shape
from refimpl.testing.games import Stream, uniform
from refimpl.testing.precision import TF32_BITS, Precision, round_to_bits
from refimpl.testing.scope import ALL_SIZES, MOST_UNKNOWNS, Scope

LEVELS = (1e-6, 1e-3, 1e-2, 0.1, 0.5, 1.0, 3.0, 10.0, 1e2, 1e3, 1e4, 1e6, 1e8, 1e10, 1e12, 1e13)
"""The values of η‖G‖ around which cases are made. They lie closest where the wrong formulas part ways."""

RARE_LEVELS = (0.5, 1.0, 1e2)
"""The levels at which the rare shapes come."""

LARGE = 128
"""Where every case has more unknowns than this, there are fewer cases, so that a check takes seconds."""

LARGE_LEVELS = (1e-2, 0.5, 1.0, 3.0, 1e2, 1e3, 1e6, 1e12)

VARIANTS = 3
"""Drawing a matrix costs about as much as certifying a step. So each shape has this many, which the levels share."""

LOWEST_SHARE = 0.75
"""A case's η‖G‖ lies between this share of its level and the level."""

ROUNDING_ROOM = 1.02
"""It keeps this factor away from the ends of its range, since bfloat16 moves each of η and G by up to 0.4%."""

BATCH_ETAS = (0.25, 4.0)
"""A batch shares its step size, so its games are scaled to reach their levels. Two values show whether η is used."""

SMALLEST_SCALE = 16
"""Errors count relative to at least this many times the smallest normal number, since underflow costs digits."""


def spectral_norm(matrix: Array) -> float:
    """‖matrix‖₂, without the last bits, which depend on the machine's LAPACK."""
    return float(round_to_bits(np.linalg.svd(matrix, compute_uv=False)[0], 40))


def rough(value: float) -> float:
    """A computed norm with so few bits that every machine has the same ones. Inputs may be derived from this."""
    return float(round_to_bits(value, 12))


@dataclass(frozen=True)
class Draft:
    """A game, a state and a step size, rounded to the candidate's precision but held in double precision."""

    shape: Shape
    matrix: Array
    c: Array
    x: Array
    eta: float
    level: float
    traits: tuple[str, ...]
    scope: Scope
    stream: Stream
    """The source of whatever else a kind of check has to draw."""

    @property
    def precision(self) -> Precision:
        return self.scope.precision

    @cached_property
    def stiffness(self) -> float:
        return self.eta * spectral_norm(self.matrix)

    def uniform(self, *shape: int) -> Array:
        """Entries between −1 and 1 that the precision can hold."""
        return self.precision.round(uniform(self.stream, *shape))

    def case(self, inputs: Inputs, expected: Outputs, scales: Sequence[float], error_bound: float | None) -> Case:
        """The case of this draft. It gets its id once it has its place among the others."""
        stored = {
            name: value if isinstance(value, float) else self.precision.store(value) for name, value in inputs.items()
        }
        named_scales = {name: error_scale(scale, self.precision) for name, scale in zip(expected, scales, strict=True)}
        return Case(
            "", stored, expected, named_scales, error_bound, self.shape.n, self.level, self.stiffness, self.traits
        )


def error_scale(size: float, precision: Precision) -> float:
    """What an error counts relative to, for a result of this size. If the result is zero, the error is absolute."""
    return max(size, SMALLEST_SCALE * precision.tiny) if size else 1.0


@dataclass(frozen=True)
class Recipe:
    """How one draft differs from the others at its level."""

    shape: Shape
    offset: bool = False
    plain: bool = False
    """Whether x is the first unit vector and η‖G‖ is the level itself. Such a case is easy to work out by hand."""
    at_rest: bool = False
    matrix_scale: float = 1.0
    state_scale: float = 1.0

    def traits(self) -> dict[str, bool]:
        return {OFFSET: self.offset, AT_REST: self.at_rest, SCALED: self.matrix_scale != 1 or self.state_scale != 1}


@dataclass(frozen=True)
class Plan:
    """The drafts that one kind of check needs within a scope."""

    family: Family
    scope: Scope
    stiffest: float
    """The largest η‖G‖ that the kind runs."""
    largest: float
    """The most unknowns that it runs unless it is asked for more."""
    has_state: bool
    """Whether the candidate gets c and x."""
    eta: float | None
    """The step size, if the candidate has it built in."""

    def drafts(self) -> Iterator[Draft]:
        levels = self._levels()
        rare_levels = [level for level in levels if level in RARE_LEVELS] or levels[:1]
        drawn = cache(self._drawn)
        for row, level in enumerate(levels):
            for column, recipe in enumerate(self._recipes(row, with_rare=level in rare_levels)):
                stream = Stream([self.scope.seed, row, column])
                with np.errstate(over="ignore"):
                    matrix, norm = drawn(recipe.shape, row % VARIANTS, column)
                    draft = self._draft(recipe, matrix, norm, level, self._fixed_eta(row), stream)
                # A step size or a game that the precision cannot hold gives no case.
                if 0 < draft.eta < math.inf and np.isfinite(draft.matrix).all() and np.isfinite(draft.c).all():
                    yield draft

    def _levels(self) -> list[float]:
        """The usual levels within ``eta_range``, and one at each of its ends."""
        low, high = self.scope.eta_range
        top = min(high, self.stiffest, self.scope.precision.reported_up_to)
        usual = LEVELS if self.scope.sizes[0] <= LARGE else LARGE_LEVELS
        levels = {*usual, top, low / LOWEST_SHARE}
        return sorted(level for level in levels if level > 0 and low <= level <= top)

    def _fixed_eta(self, row: int) -> float | None:
        if self.eta is None and self.scope.batched:
            return BATCH_ETAS[row % len(BATCH_ETAS)]
        return self.eta

    def _recipes(self, row: int, with_rare: bool) -> Iterator[Recipe]:
        least, most = self.scope.sizes
        n = max(least, self.family.smallest)
        if n > most:
            return
        planes = self.family.planes(max(n, 2) if most >= 2 else n)
        yield Recipe(planes, plain=True)
        if self.has_state:
            yield Recipe(planes, plain=True, offset=True)
        yield Recipe(planes)

        first, *others = self._shapes(n, row, with_rare)
        yield Recipe(first)
        for column, shape in enumerate(others):
            yield self._varied(shape, turn=row + column)

    def _shapes(self, n: int, row: int, with_rare: bool) -> list[Shape]:
        """The family's shapes that the scope admits, and others made to order. ``n`` is the smallest size."""

        def admitted(shapes: Sequence[Shape]) -> list[Shape]:
            return [shape for shape in shapes if self.scope.admits_size(shape.n) and shape.n <= self.largest]

        shapes = admitted(self.family.usual)
        rare = admitted(self.family.rare)
        if self.scope.sizes != ALL_SIZES:
            most = min(self.scope.sizes[1], MOST_UNKNOWNS)
            # Neighbouring sizes give an odd one and an even one.
            sizes = [size for size in (n, n + 1) if size <= most]
            while len(shapes) < _shapes_a_level(n) or all(shape.n != n for shape in shapes):
                column = len(shapes)
                shapes.append(self.family.shape(sizes[column % len(sizes)], row + column))
            if self.scope.sizes[1] < math.inf and all(shape.n != most for shape in shapes):
                rare.append(self.family.shape(int(most), row))
        return shapes + rare if with_rare else shapes

    def _varied(self, shape: Shape, turn: int) -> Recipe:
        """Each trait comes back with a period of its own. The periods have no common factor, so all mixtures occur."""
        big = self.scope.precision.scale
        # The games of a batch, and those for a built-in step size, are scaled by their levels already.
        scalable = self.eta is None and not self.scope.batched
        matrix_scale = {0: big, 1: 1 / big}.get(turn % 9, 1.0) if scalable else 1.0
        if not self.has_state:
            return Recipe(shape, matrix_scale=matrix_scale)
        return Recipe(
            shape,
            offset=turn % 2 == 0,
            at_rest=turn % 11 == 6,
            matrix_scale=matrix_scale,
            state_scale={2: big, 3: 1 / big}.get(turn % 9, 1.0) if scalable else 1.0,
        )

    def _drawn(self, shape: Shape, variant: int, column: int) -> tuple[Array, float]:
        """A matrix and its rough norm, or 1 if it is zero."""
        # The last entry sets this stream apart from those of the drafts.
        matrix = self.family.draw(shape, Stream([self.scope.seed, variant, column, 1]))
        return matrix, rough(spectral_norm(matrix)) or 1.0

    def _draft(
        self, recipe: Recipe, matrix: Array, norm: float, level: float, fixed_eta: float | None, stream: Stream
    ) -> Draft:
        precision = self.scope.precision
        n = recipe.shape.n
        stiffness = level if recipe.plain else self._stiffness_near(level, stream)

        shows_rounding = recipe.shape.structure == PLANES and not recipe.plain
        # Rounding down keeps a case that aims at the very top of eta_range within it.
        if fixed_eta is None:
            scale = recipe.matrix_scale
            if shows_rounding:
                scale = _hard_to_round(scale)
            eta = precision.round_down(stiffness / (scale * norm))
        else:
            eta = fixed_eta
            scale = precision.round_down(stiffness / (eta * norm))
            if shows_rounding:
                scale = _hard_to_round(scale)

        x = np.eye(1, n)[0] if recipe.plain else uniform(stream, n) * recipe.state_scale
        c = uniform(stream, n) * scale * recipe.state_scale
        traits = recipe.traits() | self.family.traits(recipe.shape)
        return Draft(
            shape=recipe.shape,
            matrix=self.family.round(scale * matrix, precision),
            c=precision.round(c) if recipe.offset else np.zeros(n),
            x=np.zeros(n) if recipe.at_rest else precision.round(x),
            eta=eta,
            level=level,
            traits=tuple(trait for trait, holds in traits.items() if holds),
            scope=self.scope,
            stream=stream,
        )

    def _stiffness_near(self, level: float, stream: Stream) -> float:
        low = self.scope.eta_range[0]
        least = max(LOWEST_SHARE * level, low * ROUNDING_ROOM)
        most = level / ROUNDING_ROOM
        return stream.between(least, most) if least < most else (low + level) / 2


def _hard_to_round(value: float) -> float:
    """A number nearby that lies almost midway between two of TF32's. It shows a coarser format inside a candidate."""
    gap = math.ldexp(1, math.frexp(value)[1] - TF32_BITS)
    return float(round_to_bits(value, TF32_BITS)) + 0.45 * gap


def _shapes_a_level(n: int) -> int:
    """How many shapes come at each level, if the smallest has n unknowns. Larger cases cost more, so fewer come."""
    if n > LARGE:
        return 2
    return 5 if n > 32 else 9
