"""Trying solvers in turn, until one gives an answer."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from refimpl.solvers.budget import Budget
from refimpl.solvers.protocol import Method, Stalled

SomeSolver = TypeVar("SomeSolver", bound=Method, covariant=True)
Result = TypeVar("Result")


class Skipped(Exception):
    """A solver is not worth starting."""


@dataclass(frozen=True)
class Attempt(Generic[SomeSolver]):
    """A solver, and how long to let it run."""

    solver: SomeSolver
    allowances: Callable[[], Iterable[float]]
    """The counts of products for ``Budget.allow``. It may raise ``Skipped`` in place of the first."""


class Failure(Exception):
    """No solver gave an answer. ``stall`` says why ``solver``, the last one that ran, did not."""

    def __init__(self, solver: Method, stall: Stalled, out_of_memory: bool) -> None:
        super().__init__(str(stall))
        self.solver = solver
        self.stall = stall
        self.out_of_memory = out_of_memory


class Plan(Generic[SomeSolver]):
    """``attempts`` are at hand. Each of the ``later`` ones is made only when all before it have failed."""

    def __init__(self, attempts: list[Attempt[SomeSolver]], later: Iterable[Attempt[SomeSolver]] = ()) -> None:
        self._attempts = attempts
        self._later = iter(later)

    def _in_turn(self, attempts: list[Attempt[SomeSolver]]) -> Iterator[Attempt[SomeSolver]]:
        """These attempts, and then the later ones, which join the list."""
        yield from attempts
        for attempt in self._later:
            attempts.append(attempt)
            yield attempt

    def prepare(self) -> None:
        """Do the shared work of the first solver that would run."""
        for attempt in self._in_turn(self._attempts):
            try:
                Budget().allow(attempt.allowances())
                attempt.solver.prepare()
            except (Skipped, MemoryError):
                continue
            return

    def run(self, job: Callable[[SomeSolver], Result], budget: Budget) -> tuple[Result, SomeSolver]:
        """The result of the job with the first solver that does not fail, and that solver."""
        attempts = self._attempts
        out_of_memory = False
        last_solver = attempts[0].solver
        last_stall = Stalled("no solver fits this game")
        for index, attempt in enumerate(self._in_turn(attempts)):
            try:
                budget.allow(attempt.allowances())
                result = job(attempt.solver)
            except Skipped:
                continue
            except Stalled as stall:
                last_stall = stall.with_traceback(None)  # The frames hold the solver's vectors.
            except MemoryError:
                last_stall = Stalled("it ran out of memory")
                out_of_memory = True
            else:
                # The next state most likely needs the same solver, and the failed ones may hold large factors.
                self._attempts = attempts[index:]
                return result, attempt.solver
            last_solver = attempt.solver
        raise Failure(last_solver, last_stall, out_of_memory)
