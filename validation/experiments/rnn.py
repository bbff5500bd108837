"""Forecasting with a small RNN: a forced pendulum, the same with noise, and the Santa Fe laser.

There is only one player here. The midpoint's Jacobian is the Gauss-Newton matrix of the squared error.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from numerics.rnn import RNN, RNNBatch
from refimpl._core.arrays import Array, to_host
from validation.experiments.series import HELD_OUT, TRAIN, Examples, laser, laser_file, pendulum
from validation.experiments.streams import epochs
from validation.experiments.task import Budget, Context, Figures, Grid, Ladder, Method, Task

BATCH = 50
EPOCHS = 8
"""The length of the earlier replication's runs."""


class Forecasting:
    first = 0
    solution_norm = 0.0

    def __init__(self, series: Callable[[int, Context], Examples], context: Context) -> None:
        backend = context.backend
        self.seeds = context.seeds
        examples = [series(seed, context) for seed in self.seeds]
        self.sequences = backend.asarray(np.stack([own.sequences for own in examples]))
        self.targets = backend.asarray(np.stack([own.targets for own in examples]))
        orthogonal = context.setting.get("orthogonal", False)
        self.model = RNN(self.sequences.shape[-1], orthogonal=orthogonal, backend=backend)
        self.validation = self._part(slice(TRAIN, TRAIN + HELD_OUT))
        self.testing = self._part(slice(TRAIN + HELD_OUT, None))
        self.order = epochs(self.seeds, TRAIN, BATCH, backend)
        self.problems = backend.xp.arange(len(self.seeds))[:, None]

    def _part(self, examples: slice) -> RNNBatch:
        return self.model.on(self.sequences[:, examples], self.targets[:, examples])

    def start(self) -> Array:
        return self.model.backend.xp.stack([self.model.initial(seed) for seed in self.seeds])

    def minibatch(self) -> dict[str, Any]:
        # Each problem of the stack takes its own examples from its own data.
        chosen = (self.problems, next(self.order))
        batch = self.model.on(self.sequences[chosen], self.targets[chosen])
        return {"field": batch.field, "factor": batch.factor, "outputs": batch.outputs}

    def score(self, x: Array) -> Array:
        return to_host(self.validation.mean_squared_error(x))

    def track(self, x: Array, average: Array, recent: Sequence[Array]) -> Figures:
        return {}

    def test(self, x: Array) -> Figures:
        W = to_host(self.model.recurrence(x))
        defect = abs(W.swapaxes(1, 2) @ W - np.eye(self.model.hidden)).max(axis=(1, 2))
        return {"score": to_host(self.testing.mean_squared_error(x)), "orthogonality_defect": defect}


_SCHEDULES = ("constant", "cosine")
_MIDPOINT: Grid = {"eta": Ladder(1, 10, 8), "schedule": _SCHEDULES}
_ADAM: Grid = {"eta": Ladder(2.5e-3, 2, 5), "schedule": _SCHEDULES}
_PLAIN: Grid = {"eta": Ladder(0.03, 2, 4), "schedule": _SCHEDULES}
_METHODS = {
    "midpoint": Method("midpoint", _MIDPOINT, {"restart": True}),
    "adam": Method("adam", _ADAM, {"beta1": 0.9}),
    "gda": Method("gda", _PLAIN),
    "extragradient": Method("extragradient", _PLAIN),
}
_VARIANTS = {
    "midpoint_no_restart": Method("midpoint", fixed={"restart": False}, like="midpoint"),
    "midpoint_no_control": Method("midpoint", fixed={"control": False}, like="midpoint"),
    "midpoint_cayley": Method("midpoint", _MIDPOINT, {"restart": True, "orthogonal": True}),
    "adam_cayley": Method("adam", _ADAM, {"beta1": 0.9, "orthogonal": True}),
}

_FIGURE = "test mean squared error"
_TIMED = {
    "clean": Task(
        title="Pendulum",
        figure=_FIGURE,
        problem=partial(Forecasting, pendulum),
        methods=_METHODS | _VARIANTS,
        budget=Budget(seconds=3),
    ),
    "noisy": Task(
        title="Pendulum with noise",
        figure=_FIGURE,
        problem=partial(Forecasting, partial(pendulum, noise=0.05)),
        methods=_METHODS,
        budget=Budget(seconds=2),
    ),
    "laser": Task(
        title="Santa Fe laser",
        figure=_FIGURE,
        problem=partial(Forecasting, laser),
        methods=_METHODS,
        budget=Budget(seconds=2),
        needs=laser_file,
    ),
}
_BY_EPOCHS = {
    f"{name}_epochs": replace(
        task, title=f"{task.title}, {EPOCHS} epochs", budget=Budget(steps=EPOCHS * TRAIN // BATCH)
    )
    for name, task in _TIMED.items()
}
TASKS = _TIMED | _BY_EPOCHS
