"""Forecasting with a small RNN: a forced pendulum, the same with noise, and the Santa Fe laser."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from numerics.rnn import RNN
from refimpl._core.arrays import Array, to_host

from .task import Context, Grid, Ladder, Method, Task, epochs

TRAIN, HELD_OUT, BATCH, LENGTH = 400, 200, 50, 20
_PARTS = (slice(TRAIN), slice(TRAIN, TRAIN + HELD_OUT), slice(TRAIN + HELD_OUT, None))
_EXAMPLES = TRAIN + 2 * HELD_OUT


def pendulum(seed: int, noise: float) -> tuple[np.ndarray, np.ndarray]:
    """θ'' = −sin θ − θ'/5 + u, seen every 0.2 s as (θ, u). The target is the next θ.

    u is a sinusoid of its own in each example, held between samples. Noise falls on every θ.
    """
    rng, dt = np.random.default_rng([seed, 2]), 0.05
    state = rng.uniform(-1, 1, (2, _EXAMPLES))
    frequency, phase = rng.uniform(0.5, 1.5, _EXAMPLES), rng.uniform(0, 2 * np.pi, _EXAMPLES)
    force, angles = 0.5 * np.sin(frequency * 4 * dt * np.arange(LENGTH)[:, None] + phase), [state[0]]

    def rate(state: np.ndarray, u: np.ndarray) -> np.ndarray:
        return np.stack([state[1], u - np.sin(state[0]) - state[1] / 5])

    for u in force:
        for _ in range(4):
            state = state + dt * rate(state + dt / 2 * rate(state, u), u)
        angles.append(state[0])
    seen = np.array(angles) + noise * rng.standard_normal((LENGTH + 1, _EXAMPLES))
    return np.stack([seen[:-1].T, force.T], axis=2), seen[-1]


def laser_file(data: Path | None) -> list[Path]:
    places = [] if data is None else [folder / "santafe_laser.npy" for folder in (data, data / "series")]
    if not (found := [place for place in places if place.is_file()]):
        raise ValueError("the laser series is missing. Give --data a folder that holds santafe_laser.npy.")
    return found[:1]


def laser(seed: int, context: Context) -> tuple[np.ndarray, np.ndarray]:
    """Tuning has the first half of the series. Training, validation and test windows do not overlap."""
    series = np.array_split(np.load(laser_file(context.data)[0]).ravel().astype(float), 2)[not context.tuning]
    rng, stretches = np.random.default_rng([seed, 2]), np.split(series, [len(series) // 2, len(series) * 3 // 4])
    chosen = [
        rng.choice(np.lib.stride_tricks.sliding_window_view(stretch, LENGTH + 1), count, replace=False)
        for stretch, count in zip(stretches, (TRAIN, HELD_OUT, HELD_OUT), strict=True)
    ]
    windows = (np.concatenate(chosen) - stretches[0].mean()) / stretches[0].std()
    return windows[:, :-1, None], windows[:, -1]


class Forecasting:
    first, reach = 0, 0.0

    def __init__(self, context: Context, noise: float | None) -> None:
        backend, self.seeds = context.backend, context.seeds
        data = [laser(seed, context) if noise is None else pendulum(seed, noise) for seed in self.seeds]
        self.sequences, self.targets = (backend.asarray(np.stack(arrays)) for arrays in zip(*data, strict=True))
        self.model = RNN(self.sequences.shape[-1], orthogonal=context.setting.get("orthogonal", False), backend=backend)
        _, self.validation, self.testing = (
            self.model.on(self.sequences[:, rows], self.targets[:, rows]) for rows in _PARTS
        )
        self.order, self.stack = epochs(self.seeds, TRAIN, BATCH, backend), backend.xp.arange(len(data))[:, None]

    def start(self) -> Array:
        return self.model.backend.xp.stack([self.model.initial(seed) for seed in self.seeds])

    def minibatch(self) -> dict[str, Any]:
        rows = self.stack, next(self.order)
        batch = self.model.on(self.sequences[rows], self.targets[rows])
        return {"field": batch.field, "factor": batch.factor, "outputs": batch.outputs}

    def score(self, x: Array) -> np.ndarray:
        return to_host(self.validation.mean_squared_error(x))

    def track(self, x: Array, average: Array, recent: Sequence[Array]) -> dict[str, np.ndarray]:
        return {}

    def test(self, x: Array) -> dict[str, Any]:
        W = to_host(self.model.recurrence(x))
        defect = abs(W.swapaxes(1, 2) @ W - np.eye(self.model.hidden)).max(axis=(1, 2))
        return {"score": to_host(self.testing.mean_squared_error(x)), "orthogonality_defect": defect}


_SCHEDULES = ("constant", "cosine")
_MIDPOINT: Grid = {"eta": Ladder(1, 10, 8), "schedule": _SCHEDULES}
_ADAM: Grid = {"eta": Ladder(2.5e-3, 2, 5), "schedule": _SCHEDULES}
_PLAIN: Grid = {"eta": Ladder(0.03, 2, 4), "schedule": _SCHEDULES}
_MAIN = {
    "midpoint": Method("midpoint", _MIDPOINT, {"restart": True}),
    "adam": Method("adam", _ADAM, {"beta1": 0.9}),
    "gda": Method("gda", _PLAIN),
    "extragradient": Method("extragradient", _PLAIN),
}
_MORE = {
    "midpoint_no_restart": Method("midpoint", fixed={"restart": False}, like="midpoint"),
    "midpoint_no_control": Method("midpoint", fixed={"control": False}, like="midpoint"),
    "midpoint_cayley": Method("midpoint", _MIDPOINT, {"restart": True, "orthogonal": True}),
    "adam_cayley": Method("adam", _ADAM, {"beta1": 0.9, "orthogonal": True}),
}
_CLEAN = Task("Pendulum", "test mean squared error", partial(Forecasting, noise=0.0), _MAIN | _MORE, 3)
_SHORTER = replace(_CLEAN, methods=_MAIN, seconds=2)
_TIMED = {
    "clean": _CLEAN,
    "noisy": replace(_SHORTER, title="Pendulum with noise", problem=partial(Forecasting, noise=0.05)),
    "laser": replace(_SHORTER, title="Santa Fe laser", problem=partial(Forecasting, noise=None), needs=laser_file),
}
TASKS = _TIMED | {
    f"{name}_epochs": replace(task, title=f"{task.title}, 8 epochs", seconds=np.inf, steps=8 * TRAIN // BATCH)
    for name, task in _TIMED.items()
}
