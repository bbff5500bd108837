"""The payoffs as the methods see them: shifted and scaled to lie between −2 and 2.

Neither changes the strategies. Without the shift, a large offset would round away the differences between payoffs.
"""

import math
from abc import ABC, abstractmethod
from typing import cast

import numpy as np

from refimpl._core.arrays import EPS, FLOAT64, Array, is_sparse, norm, peak, power_of_two, to_host
from refimpl.backend import Backend
from refimpl.games.game import Game
from refimpl.games.operator import DENSE_LIMIT, TwoPlayerOperator
from refimpl.solvers.budget import Budget

LARGEST_SUBGAME = DENSE_LIMIT // 4
"""The most entries that a sparse or matrix-free game is expanded to. Solving them takes up to four times that room."""

_EXPANDED_AT_ONCE = 250_000
"""A sparse or matrix-free game of up to this many entries, or 2 MB, is simply taken as dense."""

_ROUNDING_SHARE = 0.1
"""An operator whose rounding could take more than this share of the tolerance is expanded, if there is room."""

_EXACT_INTEGERS = 2.0**53
"""Up to here every integer is a float64."""

_SAMPLED_COLUMNS = 8
"""From so many columns of an operator, the search for its extreme entries starts."""

_SPARSE_SLOWDOWN = 4
"""A sparse product also reads an index for each entry, and jumps about in the vector."""


class Payoffs(ABC):
    """A = (payoffs − shift)/unit. Its vectors are in float64 and in main memory, wherever the matrix is.

    Attributes
    ----------
    m, n : the numbers of rows and columns.
    spread : at most max(A) − min(A).
    product_cost : about how many entries of a dense matrix can be multiplied in the time of one product.
    largest_subgame : the most entries that ``subgame`` may be asked for.
    budget : counts the products.
    """

    shift: float = 0.0
    unit: float
    spread: float
    product_cost: float
    largest_subgame = LARGEST_SUBGAME

    def __init__(self, shape: tuple[int, int], backend: Backend, budget: Budget) -> None:
        self.m, self.n = shape
        self.backend = backend
        self.budget = budget

    def row_payoffs(self, y: Array) -> Array:
        """Ay: what each row earns against y."""
        self.budget.spend(0.5)
        return to_host(self._times_A(self.backend.asarray(y[None])))[0]

    def column_payoffs(self, x: Array) -> Array:
        """Aᵀx: what each column pays against x."""
        self.budget.spend(0.5)
        return to_host(self._times_AT(self.backend.asarray(x[None])))[0]

    @abstractmethod
    def _times_A(self, rows: Array, /) -> Array: ...

    @abstractmethod
    def _times_AT(self, rows: Array, /) -> Array: ...

    @abstractmethod
    def rounding(self, strategy: Array) -> float:
        """How far from exact any entry of the product with these probabilities can be."""

    @abstractmethod
    def subgame(self, rows: Array, columns: Array) -> Array:
        """These rows and columns of A, each in rising order, as a dense array that must not be written to."""


class DensePayoffs(Payoffs):
    def __init__(self, entries: Array, backend: Backend, budget: Budget) -> None:
        super().__init__((entries.shape[0], entries.shape[1]), backend, budget)
        lowest = float(entries.min())
        highest = float(entries.max())
        # The point of their range that is nearest zero. Subtracting it cannot overflow.
        self.shift = min(max(lowest, 0.0), highest)
        self.unit = float(power_of_two(max(highest - self.shift, self.shift - lowest)))
        self.spread = (highest - self.shift) / self.unit - (lowest - self.shift) / self.unit
        self.product_cost = self.largest_subgame = entries.size
        self._A = np.subtract(entries, self.shift, dtype=FLOAT64, order="C")
        self._A /= self.unit
        self._on_backend = backend.asarray(self._A)

    def _times_A(self, rows: Array) -> Array:
        return self.backend.matmul(rows, self._on_backend.T)

    def _times_AT(self, rows: Array) -> Array:
        return self.backend.matmul(rows, self._on_backend)

    def rounding(self, strategy: Array) -> float:
        return _rounding_of_sum(strategy, self.spread)

    def subgame(self, rows: Array, columns: Array) -> Array:
        if len(rows) * len(columns) == self._A.size:
            return self._A
        return self._A[rows[:, None], columns]


class _ProductPayoffs(Payoffs):
    """Payoffs that are never copied whole, and so are not shifted."""

    def __init__(self, game: Game, largest_entry: float, backend: Backend, budget: Budget) -> None:
        self._operator = cast(TwoPlayerOperator, game.operator(backend))
        super().__init__((self._operator.p, self._operator.q), backend, budget)
        self.unit = float(power_of_two(largest_entry))
        self._scale = self._operator.unit / self.unit

    def _times_A(self, rows: Array) -> Array:
        return self._operator.times_A(rows, self._scale)

    def _times_AT(self, rows: Array) -> Array:
        return self._operator.times_AT(rows, self._scale)

    def rounding(self, strategy: Array) -> float:
        return self._operator.bounds.rounding * self._scale * norm(strategy)


class SparsePayoffs(_ProductPayoffs):
    """Some entry is zero, so there is no offset to remove."""

    def __init__(self, game: Game, backend: Backend, budget: Budget) -> None:
        self._csr = to_host(game.matrix)
        lowest = float(self._csr.data.min(initial=0))
        highest = float(self._csr.data.max(initial=0))
        super().__init__(game, max(highest, -lowest), backend, budget)
        self.spread = highest / self.unit - lowest / self.unit
        self.product_cost = _SPARSE_SLOWDOWN * self._csr.nnz

    def rounding(self, strategy: Array) -> float:
        # The first bound is poor if one row is full, and the second if many strategies are played.
        return min(super().rounding(strategy), _rounding_of_sum(strategy, self.spread))

    def subgame(self, rows: Array, columns: Array) -> Array:
        entries = self._csr[rows][:, columns].astype(FLOAT64).toarray()
        entries /= self.unit
        return entries


class OperatorPayoffs(_ProductPayoffs):
    """The entries cannot be seen. ``spread`` is that of a sample, which can only make the tolerance stricter."""

    def __init__(self, game: Game, backend: Backend, budget: Budget) -> None:
        super().__init__(game, game.norm_estimate, backend, budget)
        sample = self._extreme_entries()
        largest = max(map(abs, sample))
        # The norm was only a first guess at the size of the entries.
        correction = float(power_of_two(largest)) if largest else 1.0
        self.unit *= correction
        self._scale /= correction
        self.spread = (max(sample) - min(sample)) / correction
        self._largest_entry = largest / correction
        # Unknown. A high guess leads to a subgame sooner, which is the surer way.
        self.product_cost = min(self.m * self.n, LARGEST_SUBGAME) / _SPARSE_SLOWDOWN

    def rounding(self, strategy: Array) -> float:
        # That bound is on the 2-norm of the error. An entry has its even share, and the rounding of its own sum.
        of_all_entries = super().rounding(strategy)
        even_share = of_all_entries / math.sqrt(min(self.m, self.n))
        return min(of_all_entries, even_share + _rounding_of_sum(strategy, self._largest_entry))

    def _extreme_entries(self) -> list[float]:
        """The extremes of some columns, and of the rows in which those lie."""
        # The column with the largest sum under random weights is not zero, even if nearly all others are.
        weights = np.random.default_rng(0).standard_normal(self.m)
        heaviest = abs(self.column_payoffs(weights)).argmax()
        extremes = []
        for j in (heaviest, *np.linspace(0, self.n - 1, _SAMPLED_COLUMNS, dtype=int)):
            column = self.row_payoffs(pure_strategy(j, self.n))
            extremes.append(float(self.column_payoffs(pure_strategy(column.argmax(), self.m)).max()))
            extremes.append(float(self.column_payoffs(pure_strategy(column.argmin(), self.m)).min()))
        return extremes

    def subgame(self, rows: Array, columns: Array) -> Array:
        entries = np.empty((len(rows), len(columns)))
        if len(rows) < len(columns):
            for place, i in enumerate(rows):
                entries[place] = self.column_payoffs(pure_strategy(i, self.m))[columns]
        else:
            for place, j in enumerate(columns):
                entries[:, place] = self.row_payoffs(pure_strategy(j, self.n))[rows]
        return entries


def _rounding_of_sum(strategy: Array, spread: float) -> float:
    """A bound on the rounding of Σ Aᵢⱼ·strategyⱼ, for probabilities and entries no larger than ``spread``.

    Each term that is not zero adds at most eps/2·spread, in any order of summation. Shifting the entries adds as
    much again, and three more such amounts cover the terms of higher order and underflow.
    """
    return (int(np.count_nonzero(strategy)) + 4) * EPS[FLOAT64] / 2 * spread


def pure_strategy(index: int | np.integer, size: int) -> Array:
    strategy = np.zeros(size)
    strategy[index] = 1
    return strategy


def _dense_payoffs(given: object, entries: Array, backend: Backend, budget: Budget) -> DensePayoffs:
    """``entries`` is what was given, as floats."""
    if peak(entries) < _EXACT_INTEGERS:
        return DensePayoffs(entries, backend, budget)
    integers = np.asarray(to_host(given))
    if integers.dtype.kind not in "iu":
        return DensePayoffs(entries, backend, budget)
    # Floats would round these integers, so they are shifted first. Unsigned, the differences cannot overflow.
    lowest = integers.min()
    payoffs = DensePayoffs(integers.astype(np.uint64) - lowest.astype(np.uint64), backend, budget)
    payoffs.shift = int(lowest)
    return payoffs


def payoffs_of(given: object, game: Game, rtol: float, backend: Backend, budget: Budget) -> Payoffs:
    """The payoffs in the form that suits them. ``game`` was made from what was ``given``, and has checked it."""
    matrix = game.matrix
    if not (game.matrix_free or is_sparse(matrix)):
        return _dense_payoffs(given, to_host(matrix), backend, budget)

    entries = int(matrix.shape[0]) * int(matrix.shape[1])
    if entries > _EXPANDED_AT_ONCE:
        if game.matrix_free:
            payoffs = OperatorPayoffs(game, backend, budget)
            # An offset inside an operator makes its products coarse. Its entries, taken one by one, are still exact.
            too_coarse = payoffs.rounding(np.ones(1)) > _ROUNDING_SHARE * rtol * payoffs.spread
            if not too_coarse or entries > LARGEST_SUBGAME:
                return payoffs
        elif _SPARSE_SLOWDOWN * matrix.nnz < entries:
            return SparsePayoffs(game, backend, budget)
    operator = game.operator(backend)
    return DensePayoffs(to_host(operator.unscaled.toarray(skew=False)), backend, budget)
