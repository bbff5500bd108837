"""What a sparse factorisation would cost, counted in products with G, and which ones are worth trying.

The times behind these counts are rough nanoseconds on one core. Only their ratios matter, and an error of a
factor of two or three costs at most that factor in time.
"""

import math
from functools import cached_property

import numpy as np

from refimpl.backend import TwoWaySolve
from refimpl.games.operator import DENSE_LIMIT, Operator, TwoPlayerOperator
from refimpl.solvers.factorisations import Factorisation, SparseFactorisation, SparseLU, SparseNormalEquations

_ITERATION_OVERHEAD = 20_000
"""Python's share of an iteration. The rest is 2 for each stored entry and 3 for each unknown."""

_FACTORING_OVERHEAD = 300_000
_FACTORING_PER_ENTRY = 150
"""What SuperLU takes for each entry and each unknown, even where nothing fills in."""

_FLOPS_PER_NANOSECOND = 2
"""The estimated flops over SuperLU's time on grids. Its ordering does several times the work of dissection."""

_DENSE_FLOPS_PER_NANOSECOND = 20
_DENSE_TIME_PER_ENTRY = 5
"""A dense factorisation takes about entries·side flops at the speed of BLAS, and a few passes over its entries."""

LARGEST_EXPANSION = DENSE_LIMIT // 4
"""The most entries that a matrix is made dense to unasked: 200 MB, and about a minute for its planes."""

MOST_FLOPS = 5e11
"""No factorisation is started unasked if it would take more: some minutes, and gigabytes."""

_SMALL_SIDE = 1000
_SMALL_SIDE_SHARE = 10
"""With a side this small, and the other at most so many times larger, even complete fill costs milliseconds."""

_SMALL_SIDE_SAVING = 40
"""Complete fill takes side³ flops, but runs at the speed of dense BLAS, and is rare."""

_SHORT_ROW = 10
"""A row of k entries puts k² into AᵀA. With rows longer than this, the whole of G is the sparser matrix."""

_PIVOTING_ROW = 50
_UNEVEN_ROWS = 4
"""Take the mean length of the rows, weighted by length. Above 50, and 4 times the plain mean, some row is dense."""


class SparseCosts:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.entries = sum(part.stored_entries for part in operator.parts)
        memory_time = (2 * self.entries + 3 * operator.n) / operator.backend.product_speed
        self._product_time = _ITERATION_OVERHEAD + memory_time

    @property
    def least(self) -> float:
        """The cost of a factorisation without fill. Estimating the fill costs about as much."""
        return (_FACTORING_OVERHEAD + _FACTORING_PER_ENTRY * (self.entries + self.operator.n)) / self._product_time

    @property
    def is_small(self) -> bool:
        """Whether ``factoring`` is known without looking at the graph."""
        return self._side <= _SMALL_SIDE and self.operator.n <= _SMALL_SIDE_SHARE * self._side

    @property
    def _side(self) -> int:
        """The size of the smallest matrix that could be factored."""
        operator = self.operator
        return min(operator.p, operator.q) if isinstance(operator, TwoPlayerOperator) else operator.n

    @property
    def factoring(self) -> float:
        """The cost of this game's cheapest factorisation, or inf if that is out of reach."""
        return self.least + min(self.sparse_time, self.dense_time) / self._product_time

    @cached_property
    def sparse_time(self) -> float:
        from refimpl.backend.fill import factorisation_flops

        if self.is_small:
            flops = min(self._side**3, self.entries**2) / _SMALL_SIDE_SAVING
        else:
            flops = factorisation_flops(self.sparse_factorisation.matrix(self.operator, 1.0))
        return flops / _FLOPS_PER_NANOSECOND if flops <= MOST_FLOPS else math.inf

    @property
    def dense_time(self) -> float:
        """Where nearly everything fills in, it is faster to treat the matrix as dense from the start."""
        entries = self.operator.p * self.operator.q
        if not self.operator.is_skew or entries > LARGEST_EXPANSION:
            return math.inf
        return entries * (self._side / _DENSE_FLOPS_PER_NANOSECOND + _DENSE_TIME_PER_ENTRY)

    @cached_property
    def sparse_factorisation(self) -> SparseFactorisation:
        """The normal equations, unless a dense row would make them dense."""
        operator = self.operator
        if not isinstance(operator, TwoPlayerOperator):
            return SparseLU()
        pairs = self._pairs[0 if operator.p >= operator.q else 1]
        if pairs <= _SHORT_ROW * self.entries or self._side <= _SMALL_SIDE:
            return SparseNormalEquations()
        return SparseLU()

    @property
    def allows_pivoting(self) -> bool:
        """Pivoting can fill in whatever GᵀG does, which is everything if there is a dense row or column."""
        mean_row = self.entries / max(self.operator.p, self.operator.q)
        longest_allowed = max(_PIVOTING_ROW, _UNEVEN_ROWS * mean_row)
        return max(self._pairs) <= longest_allowed * self.entries or self.operator.n <= _SMALL_SIDE

    @cached_property
    def _pairs(self) -> tuple[float, float]:
        """How many pairs of entries share a row, and a column. These bound the entries of AᵀA and of AAᵀ."""
        A = self.operator.matrix.tosparse() if self.operator.is_skew else self.operator.whole_sparse()
        in_rows = np.square(np.diff(A.indptr), dtype=float).sum()
        in_columns = np.square(np.bincount(A.indices), dtype=float).sum()
        return float(in_rows), float(in_columns)


class Cheapest(Factorisation):
    """The sparse factorisation or the dense one. The choice waits until one is needed, since it has a cost."""

    def __init__(self, costs: SparseCosts, dense: Factorisation) -> None:
        self._costs = costs
        self._dense = dense

    def factor(self, operator: Operator, h: float, dtype: np.dtype) -> TwoWaySolve:
        costs = self._costs
        is_dense_faster = costs.dense_time < math.inf and costs.dense_time < costs.sparse_time
        chosen = self._dense if is_dense_faster else costs.sparse_factorisation
        self.products = chosen.products
        return chosen.factor(operator, h, dtype)
