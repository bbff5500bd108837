"""The time series that the RNN forecasts. An example is a stretch of 20 observations, and the value after them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import Array
from validation.experiments.task import Context

# The earlier replication had 400 training and 200 test examples. As many more serve for validation.
TRAIN = 400
HELD_OUT = 200
EXAMPLES = TRAIN + 2 * HELD_OUT
LENGTH = 20

DT = 0.05
SUBSTEPS = 4
"""The pendulum is integrated in so many steps of DT between two observations."""


class Examples(NamedTuple):
    """Those for training, then those for validation, and then those for the test."""

    sequences: Array
    """Of shape (examples, time, inputs)."""
    targets: Array


def _generator(seed: int) -> np.random.Generator:
    # The second number sets this stream apart from the others of the same seed.
    return np.random.default_rng([seed, 2])


def _pendulum_rate(state: Array, force: Array) -> Array:
    angle, speed = state
    return np.stack([speed, force - np.sin(angle) - speed / 5])


def pendulum(seed: int, context: Context, noise: float = 0.0) -> Examples:
    """θ'' = −sin θ − θ'/5 + u, seen every 0.2 s as (θ, u). The target is the next θ.

    The force u is a sinusoid of its own in each example, held between observations. Every θ, the target too, has
    Gaussian noise with the standard deviation ``noise``.
    """
    rng = _generator(seed)
    state = rng.uniform(-1, 1, (2, EXAMPLES))
    frequency = rng.uniform(0.5, 1.5, EXAMPLES)
    phase = rng.uniform(0, 2 * np.pi, EXAMPLES)
    forces = 0.5 * np.sin(frequency * SUBSTEPS * DT * np.arange(LENGTH)[:, None] + phase)
    angles = [state[0]]
    for force in forces:
        for _ in range(SUBSTEPS):
            # The explicit midpoint rule.
            halfway = state + DT / 2 * _pendulum_rate(state, force)
            state = state + DT * _pendulum_rate(halfway, force)
        angles.append(state[0])
    seen = np.array(angles) + noise * rng.standard_normal((LENGTH + 1, EXAMPLES))
    return Examples(sequences=np.stack([seen[:-1].T, forces.T], axis=2), targets=seen[-1])


def laser_file(data: Path | None) -> list[Path]:
    """The file of the laser series, in ``data`` or its folder ``series``."""
    if data is not None:
        for folder in (data, data / "series"):
            path = folder / "santafe_laser.npy"
            if path.is_file():
                return [path]
    raise ValueError("the laser series is missing. Give --data a folder that holds santafe_laser.npy.")


def laser(seed: int, context: Context) -> Examples:
    """The intensity of a chaotic laser, from the Santa Fe competition. The seed picks the windows."""
    (path,) = laser_file(context.data)
    first_half, second_half = np.array_split(np.load(path).ravel().astype(float), 2)
    series = first_half if context.tuning else second_half
    # Each part has a stretch of its own, so that no test window overlaps one that was trained on.
    train, validation, test = np.split(series, [len(series) // 2, len(series) * 3 // 4])
    rng = _generator(seed)
    chosen = []
    for stretch, count in ((train, TRAIN), (validation, HELD_OUT), (test, HELD_OUT)):
        every_window = np.lib.stride_tricks.sliding_window_view(stretch, LENGTH + 1)
        chosen.append(rng.choice(every_window, count, replace=False))
    windows = (np.concatenate(chosen) - train.mean()) / train.std()
    return Examples(sequences=windows[:, :-1, None], targets=windows[:, -1])
