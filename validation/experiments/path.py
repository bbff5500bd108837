"""What a solver that runs its own loop leaves behind: its iterates, and when it had each."""

from collections.abc import Callable
from typing import NamedTuple

from refimpl._core.arrays import Array
from validation.experiments.task import Budget


class Visit(NamedTuple):
    """The parameters after a step, and all that the solver had spent by then."""

    x: Array
    seconds: float
    field_calls: int
    operator_calls: int


class SolverPath:
    """The clock starts when this is made. A solver counts its own work in the two attributes ``*_calls``."""

    def __init__(self, budget: Budget, clock: Callable[[], float]) -> None:
        self.visits: list[Visit] = []
        self.field_calls = 0
        self.operator_calls = 0
        self._budget = budget
        self._clock = clock
        self._began = clock()

    def visit(self, x: Array) -> None:
        """End a step at x, which is a vector on the host."""
        seconds = self._clock() - self._began
        self.visits.append(Visit(x.copy(), seconds, self.field_calls, self.operator_calls))

    @property
    def spent(self) -> bool:
        """Whether the budget is used up. As for every method, the step that crosses its end still counts."""
        if not self.visits:
            return False
        return self.visits[-1].seconds >= self._budget.seconds or len(self.visits) >= self._budget.steps
