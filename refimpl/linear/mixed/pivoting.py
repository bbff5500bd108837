"""The simplex method, for small games. It solves the programs of ``programs.py`` by exchanging variables.

The *tableau* says how m basic variables depend on n others, which are zero. At first it is s = 1 − My, with the
objective as one more row. A *pivot* swaps a basic variable with one whose rise improves the objective. When none is
left, the last column holds y and the last row holds x. A strategy that was never swapped in is exactly zero.

References
----------
Harris, "Pivot selection methods of the Devex LP code", Mathematical Programming 5 (1973), for the choice of the row.
"""

import numpy as np

from refimpl._core.arrays import FLOAT64, Array
from refimpl.backend.arrays import BLAS
from refimpl.linear.mixed.payoffs import pure_strategy
from refimpl.linear.mixed.programs import Proposal, Rescaling

_NOISE = 1e-13
"""In a tableau with entries of about 1, a number below this is taken for rounding: some hundreds of eps."""

_LEAST_PIVOT = 1e-11
"""A smaller pivot would be mostly rounding."""

_LEAST_WIDTH = 1e-9
"""This keeps the entries of M within what the tableau can resolve beside 1."""

_PIVOTS_PER_STRATEGY = 4
"""The method needs about one. Ties can make it cycle, and then the interior-point method takes over."""


def by_pivoting(A: Array) -> Proposal | None:
    """A solution of the game A, or None if the method broke down."""
    m, n = A.shape
    worst_of_rows = A.min(axis=1)
    worst_of_columns = A.max(axis=0)
    safest_row = worst_of_rows.argmax()
    safest_column = worst_of_columns.argmin()
    lower = worst_of_rows[safest_row]
    upper = worst_of_columns[safest_column]
    if lower == upper:  # A saddle point.
        return Proposal(pure_strategy(safest_row, m), pure_strategy(safest_column, n))

    floor, width = Rescaling.for_value_between(lower, upper, _LEAST_WIDTH)
    tableau = np.empty((m + 1, n + 1), order="F")
    tableau[:m, :n] = (A - floor) / width
    tableau[:m, n] = 1
    tableau[m, :n] = -1
    tableau[m, n] = 0
    # The variables are numbered s₀ … sₘ₋₁, and then y₀ … yₙ₋₁.
    basic = np.arange(m)
    nonbasic = np.arange(m, m + n)

    for _ in range(_PIVOTS_PER_STRATEGY * (m + n)):
        j = _entering_column(tableau)
        if j is None:
            return _solution(tableau, basic, nonbasic)
        i = _leaving_row(tableau, j)
        if i is None:
            break
        _exchange(tableau, i, j)
        basic[i], nonbasic[j] = nonbasic[j], basic[i]
    return None


def _entering_column(tableau: Array) -> int | None:
    """The steepest edge: the most gain for the distance moved. None if no column gains."""
    columns = tableau[:, :-1]
    costs = columns[-1]
    slopes = (costs + _NOISE) / np.sqrt(1 + np.einsum("ij,ij->j", columns, columns))
    j = int(slopes.argmin())
    return j if slopes[j] < 0 else None


def _leaving_row(tableau: Array, j: int) -> int | None:
    """The basic variable that falls to zero first. Among near ties it has the largest pivot, which rounds least."""
    (falling,) = (tableau[:-1, j] > _LEAST_PIVOT).nonzero()
    if not len(falling):
        return None
    rates = tableau[falling, j]
    values = np.maximum(tableau[falling, -1], 0)
    longest_move = ((values + _NOISE) / rates).min()
    return int(falling[(rates * (values <= longest_move * rates)).argmax()])


def _exchange(tableau: Array, i: int, j: int) -> None:
    """Solve equation i for variable j, and put that into all other equations."""
    pivot = tableau[i, j]
    row = tableau[i] / pivot
    column = tableau[:, j].copy()
    # tableau −= column·rowᵀ, in place. OpenBLAS would wake threads for its rank-one routine, but not for this one.
    BLAS[FLOAT64].gemm(-1.0, column[:, None], row[None], 1.0, tableau, overwrite_c=True)
    tableau[i] = row
    tableau[:, j] = column / -pivot
    tableau[i, j] = 1 / pivot


def _solution(tableau: Array, basic: Array, nonbasic: Array) -> Proposal | None:
    """y is among the basic variables, and xᵢ is the price of the slack sᵢ where that is not basic."""
    m = len(basic)
    weights = np.zeros(m + len(nonbasic))
    weights[nonbasic] = tableau[-1, :-1] * (nonbasic < m)
    weights[basic] = tableau[:-1, -1] * (basic >= m)
    # In a game with ties, a basic variable can be zero but for rounding.
    weights[weights < _NOISE] = 0
    x = weights[:m]
    y = weights[m:]
    return Proposal(x, y) if x.any() and y.any() else None
