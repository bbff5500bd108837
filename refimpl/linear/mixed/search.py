"""Which method runs when.

1. A small game is solved whole.
2. A large one is first tried through small subgames, since many games have an answer that plays few strategies.
3. Otherwise splitting runs in ever longer spells. It soon shows which strategies matter, but is slow to finish. So
   once its cost nears that of solving the subgame of those strategies, that subgame is solved.
4. Where the subgame does not fit in memory, splitting goes on to the end.
"""

import numpy as np

from refimpl._core.arrays import Array
from refimpl.linear.mixed.certificate import Certificate
from refimpl.linear.mixed.splitting import Splitting
from refimpl.linear.mixed.subgames import Subgames

_SMALL_GAME = 200
"""Strategies for each player. A game of this size takes no longer than a few rounds of small subgames."""

_FIRST_SUBGAME = 16
"""Strategies for each player, spread evenly."""

_FEW_STRATEGIES = 48
_SMALL_SUBGAME = 300**2
"""Small subgames are given up once they play more strategies, or have more entries, than this."""

_SHORTEST_SPELL = 25
_LONGEST_SPELL = 200
"""Iterations of splitting between two looks at the gap. Each look costs about two."""

_SPELL_SHARE = 0.25
"""In between, a spell is this share of the iterations so far."""

_MARGIN = 1.15
"""The subgame has this many times the strategies that splitting plays, since it has not found them all yet."""

_SUBGAME_COST = 1.0
"""An m × n subgame with n ≤ m is solved once splitting has multiplied this times mn² entries.

Solving it takes a few times as long: some twenty factorisations, whose arithmetic is much faster than a product's.
More splitting would hardly shrink it, and less would leave out strategies that then cost a second round.
"""

_VECTOR_COST = 50
"""What an iteration of splitting costs for each strategy beside its products, in entries of a product."""


def search(certificate: Certificate) -> None:
    """Work until the gap is reached, rounding stands in the way, or the budget is spent."""
    payoffs = certificate.payoffs
    if max(payoffs.m, payoffs.n) <= _SMALL_GAME:
        Subgames(certificate, np.arange(payoffs.m), np.arange(payoffs.n)).run(payoffs.largest_subgame)
        return

    subgames = Subgames(certificate, _spread_evenly(payoffs.m), _spread_evenly(payoffs.n))
    subgames.run(min(_SMALL_SUBGAME, payoffs.largest_subgame), most_played=_FEW_STRATEGIES)
    if certificate.is_tidy or subgames.stuck:
        return

    splitting = Splitting(payoffs)
    work = 0.0  # Of splitting, since the last subgame.
    while payoffs.budget.left > 0 and not certificate.is_hopeless:
        spell = int(np.clip(_SPELL_SHARE * splitting.iterations, _SHORTEST_SPELL, _LONGEST_SPELL))
        splitting.run(spell)
        x, y = splitting.proposal
        earned, paid = certificate.offer(x, y)
        if certificate.is_tidy:
            return

        work += spell * (2 * payoffs.product_cost + _VECTOR_COST * (payoffs.m + payoffs.n))
        n, m = sorted([_subgame_size(x), _subgame_size(y)])
        if m * n <= payoffs.largest_subgame and _SUBGAME_COST * m * n**2 <= work:
            work = 0.0
            subgames = Subgames(certificate, _most_promising(x, earned), _most_promising(y, -paid))
            subgames.run(payoffs.largest_subgame)
            if subgames.stuck:
                return
        if certificate.reached:
            return


def _spread_evenly(size: int) -> Array:
    return np.linspace(0, size - 1, min(size, _FIRST_SUBGAME)).astype(int)


def _subgame_size(strategy: Array) -> int:
    return min(int(_MARGIN * np.count_nonzero(strategy)) + _FIRST_SUBGAME, len(strategy))


def _most_promising(strategy: Array, gains: Array) -> Array:
    """The strategies that are played, and those of the others that gain most."""
    ranking = np.lexsort((-gains, strategy == 0))
    return ranking[: _subgame_size(strategy)]
