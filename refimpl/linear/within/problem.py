"""A game within a region, in units in which its numbers are near 1."""

import math
from functools import cached_property

import numpy as np

from refimpl._core.arrays import Array, norm, peak, power_of_two, random_vector
from refimpl.backend import Backend
from refimpl.games.game import Game
from refimpl.games.norms import estimate_norm
from refimpl.games.operator import Operator
from refimpl.linear.within import matrices
from refimpl.linear.within.region import Region, players_of
from refimpl.linear.within.units import fitted_scales
from refimpl.solvers.budget import Budget
from refimpl.solvers.costs import SparseCosts
from refimpl.solvers.protocol import OutOfBudget

_PROBES = 8
"""Products with random vectors that measure the rows of J, to within about a quarter."""

_NORM_CALLS = 12
"""The most that ``estimate_norm`` takes."""

_MOST_ROUNDS = 30
"""Each round of scaling halves the logarithm of an imbalance."""

_SETTLED = 1.25
"""Scaling ends once no row's size changes by more than this factor. The units are only powers of two anyway."""

_AFFORDABLE_FACTORING = 2000
"""In products. A solve takes one or two dozen factorisations, or else some tens of thousands of products."""


class Problem:
    """The field F(x) = Jx + c and the region, for the caller's state divided by ``units``.

    Each entry of the field is multiplied by its entry of ``units``, and all by one common factor. That keeps J
    monotone, and the equilibria where they are. All factors are powers of two, so nothing is rounded.

    Attributes
    ----------
    operator, c, region : J, c and the sets, in these units.
    payoff_unit : what a payoff in these units is to be multiplied by.
    product_rounding : a product of J with a unit vector is off by at most this much.
    can_factor : whether steps are to be factored. Otherwise they iterate.
    """

    def __init__(self, game: Game, region: Region, backend: Backend, budget: Budget, may_expand: bool) -> None:
        xp = backend.xp
        self.xp = xp
        self.n = game.n
        self.players = players_of(game)
        self.is_bilinear = game.players is not None and game.is_skew
        self.budget = budget
        self._given = game.operator(backend)
        self.entry_eps = self._given.entry_eps
        self.product_eps = self._given.product_eps
        self._weights = xp.stack([random_vector(xp, game.n, seed) for seed in range(_PROBES)])
        self._weights *= math.sqrt(game.n / _PROBES)

        c = game.offset_on(backend)
        if c is None:
            c = xp.zeros(game.n)
        self._d = xp.full(game.n, 1 / math.sqrt(self._given.unit))
        stored = self._expanded() if may_expand else self._given
        if stored.storage != "matrix_free":
            self._d *= xp.asarray(fitted_scales(stored, c, region))
        has_entries = self._balance_rows(region)
        if len(self.players) == 2:
            self._balance_players(region, c)
            if not self.is_bilinear:
                self._balance_rows(region)  # The regularisers have changed their share of the rows.
        self._d = self._powers_of_two(self._d)

        # An entry that J does not touch has only c to give it a unit.
        size = float(power_of_two(norm(self._constants(region, c) * has_entries)))
        c_sizes = region.shared(abs(c))
        is_alone = ~has_entries & (c_sizes > 0)
        self._d[is_alone] = self._powers_of_two(size / c_sizes[is_alone])

        self.units = self._d * size
        self.payoff_unit = size * size
        self.c = self._d * c / size
        self.region = region.in_units(self.units)
        self.operator = self.scaled(self._given, self._d, self._given.unit)
        self.product_rounding = self.operator.bounds.rounding
        if stored is not self._given:
            self.operator = matrices.scaled(stored, self._d, self._given.unit)
        self.can_factor = False

    def _expanded(self) -> Operator:
        """The given operator, with the entries of a matrix-free one read out if they fit."""
        products = matrices.products_to_expand(self._given)
        if products is None:
            return self._given
        self.spend(products)
        return matrices.expanded(self._given)

    @cached_property
    def sparse_costs(self) -> SparseCosts:
        return SparseCosts(self.operator)

    def consider_factoring(self) -> None:
        """Set ``can_factor``. A costly factorisation becomes worth it once as much has gone on products in vain."""
        if self.operator.storage == "sparse":
            self.can_factor = self.sparse_costs.factoring <= max(_AFFORDABLE_FACTORING, self.budget.spent)
        else:
            self.can_factor = self.operator.storage == "dense"

    def scaled(self, operator: Operator, d: Array, factor: float = 1.0) -> Operator:
        """factor·DJD, with the products counted that it takes to bound the norm of a matrix-free one."""
        if operator.storage == "matrix_free":
            self.spend(_NORM_CALLS)
        return matrices.scaled(operator, d, factor)

    def spend(self, calls: float) -> None:
        """Count products, and raise ``OutOfBudget`` when there are no more."""
        self.budget.spend(calls)
        if self.budget.left < 0:
            raise OutOfBudget(self.budget)

    @cached_property
    def norm(self) -> float:
        """About ‖J‖₂."""
        return estimate_norm(self.product, self.transposed_product, self._weights[0])

    @cached_property
    def regularised_sizes(self) -> Array:
        """How far c would move each entry against its regulariser alone, or zero if it has none."""
        sizes = self.xp.zeros(self.n)
        if len(self.players) == 2 and not self.is_bilinear:
            for player in self.players:
                rows = self._regulariser_sizes(player)
                sizes[player] = abs(self.c[player]) / self.xp.where(rows > 0, rows, math.inf)
        return sizes

    def field(self, x: Array) -> Array:
        return self.product(x) + self.c

    def product(self, x: Array) -> Array:
        """Jx."""
        self.spend(1)
        return self._times(x[None])[0]

    def transposed_product(self, x: Array) -> Array:
        """Jᵀx."""
        self.spend(1)
        return self._d * self._given.unit * self._given.apply_transposed((self._d * x)[None])[0]

    def term_sizes(self, x: Array) -> Array:
        """About √(Σⱼ Jᵢⱼ² xⱼ²) for each i: the size of Jx if nothing in it cancelled."""
        if not x.any():
            return self.xp.zeros(self.n)
        # As everywhere, a stack counts as one call. But an operator really is called for each row.
        self.budget.spend(_PROBES if self._given.storage == "matrix_free" else 1)
        images = abs(self._times(self._weights * x))
        largest = images.max(axis=0)
        shares = images / self.xp.where(largest > 0, largest, 1.0)
        return largest * (shares**2).sum(axis=0) ** 0.5

    def step_factors(self, x: Array) -> Array:
        """Factors for the longest steps near x. A player that has grown far larger than the other needs longer ones."""
        factors = self.xp.ones(self.n)
        if len(self.players) == 2 and self.can_factor:
            u, v = self.players
            ratio = max(1.0, peak(x[u])) / max(1.0, peak(x[v]))
            factors[u] = ratio
            factors[v] = 1 / ratio
        # Only in a bilinear game does the field of the smaller player grow with the other's move.
        return factors if self.is_bilinear else factors.clip(1, None)

    def _times(self, rows: Array) -> Array:
        return (self._d * self._given.unit) * self._given.apply(self._d * rows)

    def _balance_rows(self, region: Region) -> Array:
        """Scale J until its rows have about one length, as Ruiz does. Returns which entries J gave a unit to."""
        xp = self.xp
        before = xp.zeros(self.n)
        for _ in range(_MOST_ROUNDS):
            sizes = region.shared(self.term_sizes(xp.ones(self.n)))
            has_entries = sizes > 0
            sizes[~has_entries] = 1
            self._d /= sizes**0.5
            if peak(xp.log(before / sizes)) < math.log(_SETTLED):
                break
            before = sizes
        return has_entries

    def _balance_players(self, region: Region, c: Array) -> None:
        """Give both players fields of one size. The coupling A stays as it is if u's unit grows as v's shrinks."""
        u, v = self.players
        constants = self._constants(region, c)
        if not constants.any():
            return
        factor = math.sqrt(norm(constants[v])) / math.sqrt(norm(constants[u])) if constants[u].any() else math.inf
        if not self.is_bilinear:
            if factor >= 1:
                factor = self._allowed_growth(u, factor)
            else:
                factor = 1 / self._allowed_growth(v, 1 / factor if factor else math.inf)
        if not 0 < factor < math.inf:
            return  # With constants for one player only, every such factor just scales the whole of c.
        self._d[u] *= factor
        self._d[v] /= factor

    def _allowed_growth(self, player: slice, wanted: float) -> float:
        """By what factor to let a player's unit grow in a quadratic game, whose regularisers change with it."""
        size = peak(self._regulariser_sizes(player))
        if size > 0:
            # Its regulariser must not come to outweigh the coupling.
            return min(wanted, max(1.0, 1 / math.sqrt(size)))
        # The other's regulariser shrinks. That is right if constraints hold that player, and wrong if it alone does.
        # Only the answer can tell, so go halfway, and leave the rest to the step sizes.
        return math.sqrt(wanted) if wanted < math.inf else 1.0

    def _regulariser_sizes(self, player: slice) -> Array:
        """About the length of each row of a player's P or Q."""
        ones = self.xp.zeros(self.n)
        ones[player] = 1
        return self.term_sizes(ones)[player]

    def _constants(self, region: Region, c: Array) -> Array:
        """The size of each entry of the field at the point of the region that is nearest zero."""
        nearest = region.feasible(self.xp.zeros(self.n))
        return abs(self._d * c) + self.term_sizes(nearest / self._d)

    def _powers_of_two(self, values: Array) -> Array:
        return self.xp.ldexp(1.0, self.xp.rint(self.xp.log2(values)).astype(np.int32))
