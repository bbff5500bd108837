"""The linear equation of one step.

With S = M^(-1/2) for the metric M, and f = SF(x), the model J gives y from (I + hSJS) y = f. Then y predicts the
scaled field at the midpoint m = x − hSy, and the step is x⁺ = x − 2hSy.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import Array
from refimpl.optim.evaluator import Product
from refimpl.optim.jacobian.dense import CrossBlock, Factor
from refimpl.optim.jacobian.interface import Part, Solution, Solver
from refimpl.optim.jacobian.krylov import MILD, Krylov, TruncatedKrylov
from refimpl.optim.jacobian.parts import FiniteDifferences, GivenProduct
from refimpl.optim.optimizer import Model
from refimpl.optim.start import Start
from refimpl.solvers.budget import Budget

ROUNDING_MARGIN = 8
"""A difference counts as rounding up to this many times its expected size."""

_DENSE_ERROR = 1e-5
"""An exact solver turns the rounding of f into an error of eps·h‖B‖, relative to x. Past this, GMRES takes over.

It is the default tolerance in float32. In float64 it leaves every step with h‖B‖ below 4e10 to the exact solver.
"""


class Effort(NamedTuple):
    """How much work a solve may take."""

    rtol: float
    max_calls: int
    truncate: int | None
    to_rounding: bool
    """Whether to go on past ``rtol`` where the field turns out to be affine."""


def model_parts(start: Start, jvp: Product | None, model: Model) -> list[Part]:
    """The terms of J that a step was given. If there are none, J is the whole Jacobian by finite differences."""
    curvature = model.get("curvature")
    factor = model.get("factor")
    cross = model.get("cross")
    parts: list[Part] = []
    if jvp is not None:
        parts.append(GivenProduct(start, jvp, "jvp"))
    if curvature is not None:
        parts.append(GivenProduct(start, curvature, "curvature"))
    if factor is not None:
        parts.append(Factor(start, factor))
    if cross is not None:
        parts.append(CrossBlock(start, cross))
    return parts or [FiniteDifferences(start)]


class Problem:
    """The equation at x, which a control may solve for several half steps h."""

    def __init__(self, start: Start, parts: Sequence[Part], effort: Effort) -> None:
        self.start = start
        self.parts = parts
        self.effort = effort
        self.budget = Budget()
        self.solver = self.solver_at(start.x, start.f)

    def solver_at(self, point: Array, f: Array) -> Solver:
        """The best solver for the model as it is at a point, with the right-hand side f."""
        exact = self.parts[0].exact_solver(f, self.budget) if len(self.parts) == 1 else None
        if exact is not None:
            return exact
        if self.effort.truncate is not None:
            return TruncatedKrylov(self.start, self.parts, point, f, self.budget, self.effort.truncate)
        return Krylov(self.start, self.parts, point, f, self.budget)

    def allow(self, products: int) -> None:
        """Let the solves from now on spend so many products."""
        self.budget.limit = self.budget.spent + products

    def solve(self, h: np.ndarray) -> Solution:
        return self.solver.solve(h, self.effort.rtol)

    def solve_above_rounding(self, h: np.ndarray, rtol: float) -> Solution:
        """Solve, but keep a stiff step from magnifying the field's rounding, which is measured if need be."""
        if not isinstance(self.solver, Krylov):
            if not (h * self.solver.norm * self.start.precision > _DENSE_ERROR).any():
                return self.solver.solve(h, rtol)
            self.solver = Krylov(self.start, self.parts, self.start.x, self.start.f, self.budget)
        if self.start.rounding is None and not self._is_stiff(h):
            solution = self.solver.solve(h, rtol)
            # The solve has improved the estimate of ‖B‖.
            if not self._is_stiff(h):
                return solution
        self.start.measure()
        return self.solver.solve(h, rtol)

    def _is_stiff(self, h: np.ndarray) -> bool:
        return not isinstance(self.solver, TruncatedKrylov) and bool((h * self.solver.norm > MILD).any())

    def rounding_at(self, distance: np.ndarray) -> np.ndarray:
        """The most that rounding alone can put between y and SF, at this scaled distance from x."""
        start = self.start
        norm = self.solver.norm
        x_norm = start.backend.norms(start.scaling.undo(start.x))[0]
        noise = start.eps * (self.solver.f_norm + norm * x_norm)
        if start.rounding is not None:
            noise = np.maximum(noise, start.rounding.noise)
        return ROUNDING_MARGIN * (noise + start.precision * norm * distance)

    @property
    def product_error(self) -> np.ndarray:
        """The error of the product of B with a unit vector."""
        return self.start.precision * self.solver.norm + sum(part.error() for part in self.parts)

    def honest_residual(self, solution: Solution, h: np.ndarray) -> np.ndarray:
        """The solver sees the residual of the products that it was given. This adds what they may be off by."""
        f_norm = self.solver.f_norm
        if self.start.rounding is None:
            return np.maximum(solution.residual, self.start.calls.returned_eps * f_norm)
        y_norm = self.start.backend.norms(solution.y)[0]
        return solution.residual + self.start.rounding.noise + self.product_error * h * y_norm
