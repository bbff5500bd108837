"""What a solver is."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from refimpl._core.arrays import Array
from refimpl.solvers.budget import Budget
from refimpl.solvers.equation import StepEquation, Task


class Stalled(Exception):
    """A solver gave up, for the reason in the message. ``best`` is its best iterate, if it has one."""

    def __init__(self, reason: str, best: Array | None = None) -> None:
        super().__init__(reason)
        self.best = best


class OutOfBudget(Stalled):
    """A solver that might have gone on had no products left."""

    def __init__(self, budget: Budget) -> None:
        super().__init__(f"its budget of {budget.allowed:.0f} operator calls ran out")


class Answer(NamedTuple):
    """A step, as float64 rows in the caller's units."""

    x_next: Array
    midpoint: Array
    error: Array
    """For each row, a bound on half the error of ``x_next``, but for the rounding of x − hc and of 2m − x."""


class LeastSquares(NamedTuple):
    """The shortest d that makes ‖F − Gd‖ least, for one row F."""

    d: Array
    hit_kernel: bool
    """Whether F − Gd is what lies in the kernel of G. Otherwise it is as small as was asked for."""
    smallest: float
    """The smallest singular value outside the kernel that the solver met, or inf if it met none."""
    leak: float = 0.0
    """How much of d may lie in the kernel, beyond the eps·condition·‖d‖ of any solver."""


class Method:
    """What both kinds of solver share. One is made once for a task, and may keep what it factors."""

    name: str
    """What a result reports as its ``solver``."""
    remedy: ClassVar[str] = "Use solver='direct' or 'schur', a smaller eta or a larger rtol."
    """What a user can do if it stalls."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.operator = task.operator

    def prepare(self) -> None:
        """Do now the work that all steps share."""

    def allowance(self) -> float:
        """How many products it may spend on one call."""
        return math.inf


class Solver(Method, ABC):
    """A way to take a step."""

    @abstractmethod
    def step(self, equation: StepEquation, budget: Budget) -> Answer:
        """The step from ``equation.x``. If there is no good one, it raises ``Stalled``."""


class EquilibriumSolver(Method, ABC):
    """A way to take the step with an infinite h, which lands on the nearest equilibrium."""

    @abstractmethod
    def least_squares(self, F: Array, target: float, budget: Budget) -> LeastSquares:
        """Solve Gd = F until the residual is down to ``target`` or lies in the kernel, or raise ``Stalled``."""
