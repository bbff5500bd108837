"""The one linear solve of the method: a midpoint step with a step size for each entry."""

import math
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import FLOAT64, Array, peak, power_of_two, row_norms, to_host
from refimpl.games.operator import Operator
from refimpl.linear.within.problem import Problem
from refimpl.solvers.budget import Budget
from refimpl.solvers.costs import Cheapest
from refimpl.solvers.direct import Direct
from refimpl.solvers.equation import Equation, Task
from refimpl.solvers.factorisations import ByPlanes, DenseLU, Factorisation, SparseLU
from refimpl.solvers.judge import Midpoint, refine
from refimpl.solvers.methods import methods_for
from refimpl.solvers.protocol import Stalled
from refimpl.solvers.refined import RefinedSolver

_FACTORED_ERROR = 1e-8
"""The residual that a factorisation may leave, relative to the move. As a rule that needs no refinement."""

_ITERATED_ERROR = 0.03
"""The residual that an iterative solver may leave, relative to the one that it began with."""

_LARGEST_WHOLE_LU = 2000
"""Up to this many unknowns, the whole matrix takes 32 MB, and its LU is the quickest stable factorisation."""


class Resolvent:
    """Solves for a move δ, and for multipliers μ, with

        (H⁻¹ + J)δ = r − Nᵀμ,        Nδ = defects + slackness·μ.

    H is the diagonal matrix of the half steps h, and an entry with h = 0 does not move. With S = √H, the inverse of
    H⁻¹ + J is S(I + SJS)⁻¹S, and (I + SJS)⁻¹r is the midpoint of a step with h = 1 from r in the game SJS. The
    *normals* N are at most one row for each player, so μ is eliminated. A row of zero slackness is an equation.

    Attributes
    ----------
    fell_short : whether a solve has missed its tolerance, for lack of products or of precision.
    """

    def __init__(
        self,
        problem: Problem,
        h: Array,
        normals: Array,
        slackness: Array | float = 0.0,
        most_calls: float = math.inf,
    ) -> None:
        self.problem = problem
        self.fell_short = False
        self._s = h**0.5
        self._most_calls = most_calls
        self._operator = problem.scaled(problem.operator, self._s)
        self._solvers = _solvers(problem, self._operator)
        self._goal = _GoodEnough(of_m=_FACTORED_ERROR) if problem.can_factor else _GoodEnough(of_r=_ITERATED_ERROR)

        self._normals = normals * self._s
        if len(normals):
            # The rows have no entry in common, so this makes them orthonormal.
            lengths = row_norms(self._normals)
            self._lengths = np.where(lengths > 0, lengths, 1.0)
            self._normals /= problem.xp.asarray(self._lengths)[:, None]
            self._slackness = slackness / self._lengths**2
            self._responses = self._midpoint(self._normals)
            coupling = to_host(self._normals @ self._responses.T) + np.diag(self._slackness)
            self._inverse_coupling = np.linalg.pinv(np.nan_to_num(coupling), rcond=0)

    def move(self, r: Array, defects: Array) -> Array:
        """δ. ``defects`` is on the host."""
        xp = self.problem.xp
        r = self._s * r
        if not len(self._normals):
            return self._s * self._midpoint(r[None])[0]

        # The part of r along the normals only shifts μ. It does not vanish at the end, and nor would its rounding.
        along = self._normals @ r
        m = self._midpoint((r - along @ self._normals)[None])[0]
        wanted = defects / self._lengths + self._slackness * to_host(along)
        multipliers = self._inverse_coupling @ (to_host(self._normals @ m) - wanted)
        return self._s * (m - xp.asarray(multipliers) @ self._responses)

    def _midpoint(self, rows: Array) -> Array:
        """(I + SJS)⁻¹ times each row. No answer rests on a solve, so where none is good the best one will do."""
        problem = self.problem
        size = float(power_of_two(peak(rows)))
        equation = Equation(self._operator, 1.0, rows / size, scale=np.zeros(len(rows)))
        best = problem.xp.zeros_like(rows)
        while self._solvers and math.isfinite(peak(rows)):
            budget = Budget()
            budget.allow([max(2.0, min(self._most_calls, problem.budget.left))])
            try:
                return size * refine(equation, self._solvers[0].correct, self._goal, budget).m
            except Stalled as stall:
                if stall.best is not None:
                    best = size * stall.best
            finally:
                problem.spend(budget.spent)
            if len(self._solvers) == 1:
                break
            del self._solvers[0]
        self.fell_short = True
        return best


class _GoodEnough(NamedTuple):
    """The goal of a solve. Each move starts from the true field, and so corrects the error of the one before."""

    of_m: float = 0.0
    of_r: float = 0.0

    def first_target(self, equation: Equation) -> float:
        return self.of_r * float(equation.r_norm.min()) / 2

    def allowed(self, equation: Equation, midpoint: Midpoint) -> Array:
        return self.of_m * midpoint.m_norm + self.of_r * equation.r_norm + equation.noise(midpoint.m_norm)


def _solvers(problem: Problem, operator: Operator) -> list[RefinedSolver]:
    """From the cheapest to the most stable. The planner is of no use here, since it plans for a single step."""
    task = Task(operator, h=1.0, dtype=FLOAT64, rtol=_ITERATED_ERROR)
    methods = methods_for(operator)
    if not problem.can_factor:
        return [methods.iterative(task)]
    factorisations: list[Factorisation]
    if operator.storage == "sparse":
        costs = problem.sparse_costs
        factorisations = [Cheapest(costs, methods.dense_factorisations()[0]), SparseLU(pivoting=costs.allows_pivoting)]
    elif operator.n <= _LARGEST_WHOLE_LU:
        factorisations = [methods.dense_factorisations()[0], DenseLU()]
    else:
        factorisations = methods.dense_factorisations()
        if problem.is_bilinear:
            factorisations.append(ByPlanes())
    return [Direct(task, factorisation) for factorisation in factorisations]
