"""Solving a game through its subgames.

Most strategies of a large game are not played. So solve the game among a few, and check the answer against all the
others, which takes two products. If some would do better, take them in and solve again. This is the *double oracle*
method, with many strategies added at a time.

References
----------
McMahan, Gordon and Blum, "Planning in the presence of cost functions controlled by an adversary", ICML (2003).
"""

import math
from collections.abc import Iterator

import numpy as np

from refimpl._core.arrays import Array
from refimpl.backend import NUMPY
from refimpl.linear.mixed.certificate import Certificate
from refimpl.linear.mixed.interior import by_interior_point
from refimpl.linear.mixed.pivoting import by_pivoting
from refimpl.linear.mixed.programs import Proposal

LARGEST_TABLEAU = 160**2
"""Entries. About here, an interior-point method's few factorisations overtake the many pivots."""

_LEAST_ADDED = 12
"""Strategies for each player in a round. A subgame so small costs next to nothing."""

_ADDED_SHARE = 0.1
"""In a large subgame, so many more are added, since those that nearly did better may do so in the next round."""

_MOST_OF_THE_GAME = 0.8
"""A subgame with more than this share of the entries is not worth its copy, and the whole game is taken."""

_CLEARLY = 4
"""Once outsiders gain this many times the subgame's own gap, solving it any further is wasted."""


class _Side:
    """One player's strategies in the subgame."""

    def __init__(self, members: Array, size: int) -> None:
        self.members = np.sort(members)
        self.size = size
        self.played = 0
        """How many strategies this player's last proposal plays."""
        self.gains = np.zeros(size)
        """Of every strategy, against the opponent's last proposal."""

    def in_whole_game(self, weights: Array) -> Array:
        self.played = int(np.count_nonzero(weights))
        extended = np.zeros(self.size)
        extended[self.members] = weights
        return extended

    @property
    def temptation(self) -> float:
        """What the best strategy outside the subgame gains over the best one inside, or zero."""
        return float(self.gains.max() - self.gains[self.members].max())

    def grow(self) -> None:
        """Take in the best outsiders.

        The very best are often nearly alike, so as many again are taken evenly from all that gain.
        """
        best_inside = self.gains[self.members].max()
        gains = self.gains.copy()
        gains[self.members] = -math.inf
        ranking = np.argsort(-gains)[: self.size - len(self.members)]
        tempted = int(np.count_nonzero(gains > best_inside))
        count = max(_LEAST_ADDED, int(_ADDED_SHARE * len(self.members)), min(tempted, self.played) // 2)
        spread_out = ranking[: tempted : max(1, tempted // count)]
        self.members = np.unique(np.concatenate([self.members, ranking[:count], spread_out]))


class Subgames:
    """A subgame that grows until its solution is one of the whole game."""

    def __init__(self, certificate: Certificate, rows: Array, columns: Array) -> None:
        self.certificate = certificate
        self.payoffs = certificate.payoffs
        self.rows = _Side(rows, self.payoffs.m)
        self.columns = _Side(columns, self.payoffs.n)
        self.stuck = False
        """Whether the game is not solved though no outsider gains. Only rounding can cause that."""

    def run(self, most_entries: float, most_played: float = math.inf) -> None:
        """Go on until the game is solved, or the subgame or the number of strategies played is past its limit."""
        payoffs = self.payoffs
        while True:
            entries = len(self.rows.members) * len(self.columns.members)
            if entries > most_entries:
                return
            if _MOST_OF_THE_GAME * payoffs.m * payoffs.n < entries < payoffs.m * payoffs.n <= most_entries:
                self.rows.members = np.arange(payoffs.m)
                self.columns.members = np.arange(payoffs.n)

            self._solve(payoffs.subgame(self.rows.members, self.columns.members))
            if self.certificate.is_tidy or max(self.rows.played, self.columns.played) > most_played:
                return
            self.stuck = self.rows.temptation + self.columns.temptation == 0
            if self.stuck:
                return
            self.rows.grow()
            self.columns.grow()

    def _solve(self, A: Array) -> None:
        """Solve the subgame A, until that either solves the game or shows that a strategy is missing."""
        certificate = self.certificate
        # An offer costs two products with the whole game, so only clear improvements are offered.
        worth_offering = certificate.gap / _CLEARLY
        best: Proposal | None = None
        best_gap = math.inf
        for proposal in self._proposals(A):
            own_gap = _gap_of(proposal, A)
            if own_gap < best_gap:
                best = proposal
                best_gap = own_gap
            if own_gap > max(worth_offering, certificate.tolerance):
                continue
            self._offer(proposal)
            if certificate.is_tidy or self.rows.temptation + self.columns.temptation > _CLEARLY * max(own_gap, 0):
                return
            worth_offering = own_gap / _CLEARLY
        if best is not None and not (certificate.reached and best_gap <= certificate.tolerance):
            self._offer(best)

    def _proposals(self, A: Array) -> Iterator[Proposal]:
        solution = by_pivoting(A) if A.size <= LARGEST_TABLEAU else None
        if solution is not None:
            yield solution
        for proposal in by_interior_point(A, self.payoffs.backend):
            self.payoffs.budget.spend(0)  # An iteration may take long, so this shows the progress.
            yield proposal

    def _offer(self, proposal: Proposal) -> None:
        x = self.rows.in_whole_game(proposal.x)
        y = self.columns.in_whole_game(proposal.y)
        earned, paid = self.certificate.offer(x, y)
        self.rows.gains = earned
        self.columns.gains = -paid


def _gap_of(proposal: Proposal, A: Array) -> float:
    x, y = proposal
    upper = NUMPY.matmul(y[None], A.T).max() / y.sum()
    lower = NUMPY.matmul(x[None], A).min() / x.sum()
    return float(upper - lower)
