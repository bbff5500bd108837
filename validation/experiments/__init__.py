"""Training experiments: tuned methods against each other at equal wall-clock."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .task import Task


def _tasks(name: str) -> Callable[[], dict[str, "Task"]]:
    return lambda: import_module(f"{__name__}.{name}").TASKS


EXPERIMENTS = {name: _tasks(name) for name in ("heads", "rnn", "mixture", "gan")}
"""Each experiment's tasks. The first is the one that its target refers to."""
