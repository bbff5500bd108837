"""What a user would solve a payoff table with instead. Each is asked for the same gap as ``nash``.

A peer builds its input first, off the clock, and returns the call to time. That call takes a limit in seconds, and
gives the weights of the rows and of the columns, or None if it has none.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from refimpl._core.arrays import Array

RTOL = 1e-10

Strategies: TypeAlias = tuple[Array, Array]
Solver: TypeAlias = Callable[[float], Strategies | None]

_ROUNDS_BETWEEN_CHECKS = 50
"""Of regret matching. A check costs as much as two or three rounds."""


def relative_gap(A: Array, x: Array, y: Array) -> float:
    """The duality gap over the range of A. Weights that are slightly negative or do not sum to 1 are forgiven."""
    return _gap(A, np.maximum(x, 0), np.maximum(y, 0)) / float(np.ptp(A))


def _gap(A: Array, x: Array, y: Array) -> float:
    return float((A @ y).max() / y.sum() - (x @ A).min() / x.sum())


def highs(method: str, A: Array) -> Solver:
    """Minimise Σx with Mᵀx ≥ 1 and x ≥ 0, where M is A shifted to a small positive value.

    HiGHS solves this faster than the form with the value as a free variable. Presolve is off, since a dense table
    leaves it little to remove.
    """
    m, n = A.shape
    lower = A.mean(axis=0).min()
    upper = A.mean(axis=1).max()
    constraints = sp.csc_array(2 * lower - upper - A.T)
    options = {"presolve": False, "primal_feasibility_tolerance": RTOL, "dual_feasibility_tolerance": RTOL}

    def solve(limit: float) -> Strategies | None:
        result = linprog(np.ones(m), constraints, -np.ones(n), method=method, options=options | {"time_limit": limit})
        return (result.x, -result.ineqlin.marginals) if result.success else None

    return solve


def clarabel(A: Array) -> Solver:
    """Minimise v with Σy = 1, Ay ≤ v and y ≥ 0. Its supernodal factorisation suits a dense table."""
    import clarabel

    m, n = A.shape
    blocks = [[np.ones((1, n)), None], [sp.csc_array(A), -np.ones((m, 1))], [-sp.eye_array(n), None]]
    constraints = sp.block_array(blocks, format="csc")
    cones = [clarabel.ZeroConeT(1), clarabel.NonnegativeConeT(m + n)]
    cost = np.append(np.zeros(n), 1)
    bounds = np.append(1, np.zeros(m + n))
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.direct_solve_method = "faer"
    settings.equilibrate_enable = False  # The tables are well scaled, and it ends nearer the gap this way.
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = RTOL

    def solve(limit: float) -> Strategies:
        settings.time_limit = limit
        result = clarabel.DefaultSolver(
            sp.csc_array((n + 1, n + 1)), cost, constraints, bounds, cones, settings
        ).solve()
        return np.array(result.z[1 : m + 1]), np.array(result.x[:n])

    return solve


def _regret_rounds(tables: tuple[Array, Array], states: tuple[Array, Array], first: int, count: int) -> None:
    """Rounds of predictive regret matching⁺, in which the players take turns and round t has the weight t².

    ``tables[p][j]`` is what each strategy of player p gains against the opponent's strategy j. The rows of
    ``states[p]`` are its strategy, its regrets and its weighted sum of strategies.
    """
    for t in range(first, first + count):
        for player in range(2):
            table = tables[player]
            strategy = states[player][0]
            regrets = states[player][1]
            total = states[player][2]
            opponent = states[1 - player][0]
            size = len(strategy)

            gains = np.zeros(size)
            for j in range(len(opponent)):
                probability = opponent[j]
                if probability > 0:  # Most strategies are not played, and cost nothing.
                    for i in range(size):
                        gains[i] += probability * table[j, i]
            expected = 0.0
            for i in range(size):
                expected += gains[i] * strategy[i]

            weights = np.zeros(size)
            for i in range(size):
                latest = gains[i] - expected
                regrets[i] = max(regrets[i] + latest, 0.0)
                # The prediction is that the latest regret will come once more.
                weights[i] = max(regrets[i] + latest, 0.0)
            mass = weights.sum()
            for i in range(size):
                if mass > 0:
                    strategy[i] = weights[i] / mass
                total[i] += t * t * strategy[i]


@cache
def _compiled_rounds() -> Callable[[tuple[Array, Array], tuple[Array, Array], int, int], None]:
    from numerics.numba_backend.runtime import kernel

    return kernel("contract", "reassoc")(_regret_rounds)


def regret_matching(A: Array) -> Solver:
    """Predictive regret matching⁺ (Farina, Kroer and Sandholm, 2021). Its last iterate and its average both count."""
    tables = (np.ascontiguousarray(A.T), np.ascontiguousarray(-A))
    wanted = RTOL * np.ptp(A)
    rounds = _compiled_rounds()

    def start(size: int) -> Array:
        return np.array([np.full(size, 1 / size), np.zeros(size), np.zeros(size)])

    rounds(tables, (start(A.shape[0]), start(A.shape[1])), 1, 0)  # This compiles it.

    def solve(limit: float) -> Strategies:
        deadline = time.perf_counter() + limit
        rows = start(A.shape[0])
        columns = start(A.shape[1])
        t = 1
        while True:
            rounds(tables, (rows, columns), t, _ROUNDS_BETWEEN_CHECKS)
            t += _ROUNDS_BETWEEN_CHECKS
            pairs = [(rows[0], columns[0]), (rows[2], columns[2])]
            gaps = [_gap(A, x, y) for x, y in pairs]
            if min(gaps) <= wanted or time.perf_counter() > deadline:
                return pairs[int(np.argmin(gaps))]

    return solve


HIGHS = ("HiGHS simplex", "HiGHS interior")

PEERS: dict[str, Callable[[Array], Solver]] = {
    HIGHS[0]: partial(highs, "highs-ds"),
    HIGHS[1]: partial(highs, "highs-ipm"),
    "Clarabel": clarabel,
    "regret matching": regret_matching,
}

_NEEDS = {"Clarabel": "clarabel", "regret matching": "numba"}


def installed() -> list[str]:
    """The peers that can run here. It says which are left out."""
    missing = [name for name, library in _NEEDS.items() if not find_spec(library)]
    for name in missing:
        print(f"{_NEEDS[name]} is not installed, so {name} is left out as a peer.")
    return [name for name in PEERS if name not in missing]
