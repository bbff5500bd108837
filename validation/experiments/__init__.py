"""Training experiments: tuned methods against each other, each with the same time.

``heads``, ``rnn``, ``mixture`` and ``gan`` state the experiments, in the terms of ``task``. To see how one is carried
out, read ``sweep`` for the protocol, ``tuning`` for the search, and ``runs`` for a single run.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from validation.experiments.task import Task

EXPERIMENTS = {
    "heads": "linear heads on frozen features of MNIST, and policy evaluation",
    "rnn": "forecasting with a small RNN",
    "mixture": "a GAN on a ring of Gaussians",
    "gan": "a GAN on MNIST",
}
"""Each name is a command, and a module of this package."""


def tasks_of(experiment: str) -> dict[str, "Task"]:
    """An experiment's tasks, by name. The first is its main one."""
    return import_module(f"{__name__}.{experiment}").TASKS
