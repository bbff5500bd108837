"""What a worker is asked to do."""

from dataclasses import dataclass
from pathlib import Path

from validation.experiments import tasks_of
from validation.experiments.task import Budget, Setting, Task

QUICK_BUDGET = Budget(steps=4)
QUICK_CHECKPOINTS = 2


@dataclass(frozen=True)
class Conditions:
    """What all the runs of one command share."""

    experiment: str
    backend: str
    data: Path | None = None
    quick: bool = False
    """Run only enough to see that the experiment works."""

    @property
    def device(self) -> bool:
        """Whether the runs are on a GPU."""
        return self.backend == "cupy"

    def budget(self, task: Task) -> Budget:
        if self.quick:
            return QUICK_BUDGET
        if self.device and task.gpu_budget is not None:
            return task.gpu_budget
        return task.budget

    def checkpoints(self, task: Task) -> int:
        return QUICK_CHECKPOINTS if self.quick else task.checkpoints


@dataclass(frozen=True)
class Job:
    """Runs that train together as one stack, with a seed and a setting for each."""

    conditions: Conditions
    task_name: str
    optimizer: str
    seeds: tuple[int, ...]
    settings: tuple[Setting, ...]
    tuning: bool

    @property
    def task(self) -> Task:
        return tasks_of(self.conditions.experiment)[self.task_name]
