"""Forecasting with a small RNN: a forced pendulum, the same with noise, and the Santa Fe laser.

There is only one player here. The midpoint's Jacobian is the Gauss-Newton matrix of the squared error, and with
restarts its step is that of Levenberg-Marquardt on a minibatch.
"""

from collections.abc import Callable, Sequence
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
        self.validation = self.part(slice(TRAIN, TRAIN + HELD_OUT))
        self.testing = self.part(slice(TRAIN + HELD_OUT, None))
        self.order = epochs(self.seeds, TRAIN, BATCH, backend)
        self.problems = backend.xp.arange(len(self.seeds))[:, None]

    def part(self, examples: slice) -> RNNBatch:
        """The problem on these examples. The first ``TRAIN`` are for training."""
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


def _scheduled(etas: Ladder) -> Grid:
    return {"eta": etas, "schedule": ("constant", "cosine")}


def _midpoint(etas: Ladder, **fixed: bool) -> Method:
    return Method("midpoint", _scheduled(etas), {"restart": True} | fixed)


def _adam(etas: Ladder, **fixed: bool) -> Method:
    return Method("adam", _scheduled(etas), {"beta1": 0.9} | fixed)


def _rivals(adam: Ladder, lsmr: Grid) -> dict[str, Method]:
    """``least_squares`` has two rows, since a ridge would make the matrix too large to factor in time."""
    return {
        "least_squares": Method("rnn_least_squares", {"method": ("trf", "dogbox"), "x_scale": (0.1, 1.0, "jac")}),
        "least_squares_lsmr": Method("rnn_least_squares", lsmr, {"method": "trf", "x_scale": 1.0}),
        "adam": _adam(adam),
        "gda": Method("gda", _scheduled(Ladder(0.24, 2, 3))),
        "extragradient": Method("extragradient", _scheduled(Ladder(0.06, 2, 3))),
    }


# A series with no noise wants each linear problem solved well. One with noise wants to be kept from overfitting.
_LSMR_TO_FIT: Grid = {"inner": Ladder(50, 3, 3), "method": ("trf", "dogbox")}
_LSMR_TO_GENERALISE: Grid = {"inner": (10, 40), "ridge": (0.0, 1e-5, 1e-4, 1e-3)}

_PENDULUM = partial(Forecasting, pendulum)
_NOISY_PENDULUM = partial(Forecasting, partial(pendulum, noise=0.05))
_LASER = partial(Forecasting, laser)

_ON_PENDULUM = {
    "midpoint": _midpoint(Ladder(1e10, 10, 3)),
    "midpoint_no_restart": _midpoint(Ladder(1e4, 10, 3), restart=False),
    **_rivals(adam=Ladder(0.01, 2, 3), lsmr=_LSMR_TO_FIT),
}
_ON_NOISY_PENDULUM = {
    "midpoint": _midpoint(Ladder(10, 10, 3)),
    **_rivals(adam=Ladder(4e-4, 3, 3), lsmr=_LSMR_TO_GENERALISE),
}
_ON_LASER = {
    "midpoint": _midpoint(Ladder(100, 10, 3)),
    **_rivals(adam=Ladder(0.02, 2, 3), lsmr=_LSMR_TO_GENERALISE),
}
_ORTHOGONAL = {
    "midpoint_cayley": _midpoint(Ladder(1e6, 10, 3), orthogonal=True),
    "adam_cayley": _adam(Ladder(0.02, 2, 3), orthogonal=True),
}

_FIGURE = "test mean squared error"
_BY_EPOCHS = Budget(steps=EPOCHS * TRAIN // BATCH)
TASKS = {
    "clean": Task("Pendulum", _FIGURE, _PENDULUM, _ON_PENDULUM, Budget(seconds=3)),
    "noisy": Task("Pendulum with noise", _FIGURE, _NOISY_PENDULUM, _ON_NOISY_PENDULUM, Budget(seconds=2)),
    "laser": Task("Santa Fe laser", _FIGURE, _LASER, _ON_LASER, Budget(seconds=2), needs=laser_file),
    "clean_epochs": Task(f"Pendulum, {EPOCHS} epochs", _FIGURE, _PENDULUM, _ON_PENDULUM | _ORTHOGONAL, _BY_EPOCHS),
    "noisy_epochs": Task(
        f"Pendulum with noise, {EPOCHS} epochs", _FIGURE, _NOISY_PENDULUM, _ON_NOISY_PENDULUM, _BY_EPOCHS
    ),
    "laser_epochs": Task(f"Santa Fe laser, {EPOCHS} epochs", _FIGURE, _LASER, _ON_LASER, _BY_EPOCHS, needs=laser_file),
}
