"""The minimal-residual iteration: the best answer that any method can build from the same products.

With αₖ = ‖residual‖²/‖(I + hG) pₖ‖², the recurrence gives the iterates of full GMRES, but keeps only three
vectors. Its limit for an infinite h is LSQR, which it inherits.
"""

from functools import cached_property

from refimpl._core.arrays import EPS, FLOAT32, FLOAT64, Array
from refimpl.backend import Scalar
from refimpl.solvers import congruence, recurrence
from refimpl.solvers.budget import Budget
from refimpl.solvers.equation import Task
from refimpl.solvers.lsqr import Lsqr

_LARGE_GAME = 50_000
"""From this many unknowns on, an iteration waits for memory, and so is faster in float32."""

_MIXED_STIFFNESS = 40
"""Up to this h‖G‖, two or three corrections in float32 reach the default tolerance of float64."""

_MIXED_ROUNDINGS = 4
"""Such a correction stops at this many times the rounding of a product. Further on, its true residual would lag."""


class Minres(Lsqr):
    """For a skew game, or a quadratic one whose diagonal P and Q can be scaled away."""

    name = "minres"

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        if not congruence.has_diagonal_regularisers(task.operator):
            task.operator.require_skew("solver='minres'")

    @cached_property
    def _scaled_game(self) -> congruence.ScaledCoupling:
        return congruence.ScaledCoupling(self.operator, self.task.h)

    def float32_gain(self) -> float | None:
        task = self.task
        operator = self.operator
        # A caller's operator is never given vectors less precise than the state, and a caller's budget no restart.
        may_mix = operator.is_skew and operator.storage != "matrix_free" and task.max_calls is None
        if task.dtype == FLOAT64 and may_mix and operator.n >= _LARGE_GAME and 0 < task.stiffness < _MIXED_STIFFNESS:
            return _MIXED_ROUNDINGS * EPS[FLOAT32] * (1 + task.stiffness)
        return super().float32_gain()

    def iterate(self, r: Array, target: float, budget: Budget) -> Array:
        if self.operator.is_skew:
            return recurrence.iterate(self.operator, self.task.h, r, target, budget, weights=self)
        game = self._scaled_game
        S = game.scales.astype(r.dtype, copy=False)
        # The true residual is S⁻¹ times that of the scaled game.
        m = recurrence.iterate(game, self.task.h, S * r, target * game.least_scale, budget, weights=self)
        m *= S
        return m

    def weight(self, residual_squared: Scalar, p_squared: Scalar, w_squared: Scalar, floor: float) -> Scalar:
        # ‖(I + hG)p‖² = ‖p‖² + ‖w‖², since p·Gp = 0.
        return self.operator.backend.weight(residual_squared, p_squared, w_squared, floor)

    def check(self, residual_squared: float) -> None:
        """The least residual cannot grow."""


SOLVER = Minres
