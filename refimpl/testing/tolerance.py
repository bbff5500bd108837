"""How far off a right answer may be, and which cases count."""

import math
from dataclasses import dataclass

from refimpl.testing.case import PLANES, Case
from refimpl.testing.precision import Precision

SOLVER_MARGIN = 10
"""A solver stops on a residual or on its last update. Its error can be several times either."""

LOOSEST = 0.1
"""A case does not count where a solver's tolerance, grown by the stiffness, allows an error of more than this."""

SURE_MARGIN = 1.25
"""A wrong formula must be off by this many tolerances to be sure to fail, as its own rounding may bring it nearer."""


@dataclass(frozen=True)
class Tolerance:
    """The relative error that rounding and a solver's declared tolerances explain."""

    precision: Precision
    rtol: float = 0.0
    atol: float = 0.0
    sharp: bool = False
    """Whether cases of uncoupled planes are held to the little rounding that they need."""

    def allowed(self, case: Case) -> float:
        """The error of a backward-stable method: a multiple of eps, times the condition of I + hG."""
        multiple = self.precision.dense_multiple(case.n)
        if self.sharp and PLANES in case.traits:
            multiple = self.precision.planes_multiple
        condition = 1 + case.stiffness / 2
        rounding = multiple * self.precision.eps * condition
        # rtol may be relative to a right-hand side that holds (I − hG)x, so it grows with the condition too.
        stopping = self.rtol * condition + self._relative_atol(case)
        return rounding + SOLVER_MARGIN * stopping

    def judges(self, case: Case) -> bool:
        """Whether a right answer has enough digits left for the case to count."""
        if case.stiffness > self.precision.judged_up_to:
            return False
        stopping = max(max(self.rtol, self.atol) * case.stiffness / 2, self._relative_atol(case))
        return SOLVER_MARGIN * stopping <= LOOSEST

    def _relative_atol(self, case: Case) -> float:
        return self.atol * sensitivity(case) if self.atol else 0.0


def sensitivity(case: Case) -> float:
    """The relative error that an absolute tolerance of 1 in each entry can leave.

    Some solvers apply their tolerance to the state. Others apply it to the field, which is then multiplied by η.
    """
    growth = 1 + max(case.stiffness, case.step_size or 0) / 2
    worst = max(math.sqrt(value.size) / case.scales[name] for name, value in case.expected.items())
    return growth * worst


def tells_apart(gap: float, allowed: float, margin: float = SURE_MARGIN) -> bool:
    """Whether a formula that is off by ``gap`` fails, with that margin."""
    return gap > margin * allowed
