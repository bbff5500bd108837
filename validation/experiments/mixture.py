"""A GAN on eight Gaussians in a ring. Each Gaussian is a mode, and its due is an eighth of the samples."""

from dataclasses import replace

import numpy as np

from refimpl._core.arrays import Array, to_host
from validation.experiments.adversarial import BATCH, Adversarial
from validation.experiments.gan_methods import Ladders, ceilings, methods
from validation.experiments.streams import draws
from validation.experiments.task import Budget, Context, Figures, Ladder, Task

GENERATOR = (8, 64, 64, 2)
DISCRIMINATOR = (2, 64, 64, 1)

MODES = 8
RADIUS = 2.0
SPREAD = 0.05
"""The standard deviation of each Gaussian."""
_ANGLES = 2 * np.pi * np.arange(MODES) / MODES
CENTRES = RADIUS * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])

DUE = 1 / MODES
ON_A_MODE = 3 * SPREAD
"""A sample is on a mode within this distance of its centre, as 99% of the real ones are."""
COVERING_SHARE = DUE / 4
"""A mode is covered if this share of the samples is on it."""

PICTURE_POINTS = 300


class MixtureGAN(Adversarial):
    def __init__(self, context: Context) -> None:
        super().__init__(context, GENERATOR, DISCRIMINATOR, squash=False)
        self.centres = self.backend.asarray(CENTRES.astype(np.float32))
        self.real = map(self._real_points, draws(context.seeds, 1, (BATCH, 2 + MODES), self.backend))

    def _real_points(self, normals: Array) -> Array:
        """Two normal numbers spread a point, and the largest of eight more picks its mode fairly."""
        modes = normals[..., 2:].argmax(axis=2)
        return self.centres[modes] + SPREAD * normals[..., :2]

    def figures(self, samples: Array, final: bool) -> Figures:
        """The score is the share of samples that are misplaced: off every mode, or beyond a mode's due."""
        points = to_host(samples)
        distances = np.linalg.norm(points[:, None] - CENTRES, axis=2)
        shares = (distances < ON_A_MODE).mean(axis=0)
        figures = {"score": 1 - np.minimum(shares, DUE).sum(), "modes": (shares >= COVERING_SHARE).sum()}
        if final:
            figures["picture"] = points[:PICTURE_POINTS].astype(float).round(2).ravel().tolist()
        return figures


# A ladder is only where the search starts. Tuning extends it until the best rung has a neighbour on each side.
_LADDERS = Ladders(
    plain=Ladder(0.005, 2, 6),
    adam=Ladder(1.2e-3, 2, 3),
    matrix=Ladder(1.2e-3, 2, 3),
    ours=Ladder(2e-3, 2, 3),
    r1=Ladder(0.016, 3, 3),
)
_RING = Task(
    title="GAN on a Gaussian mixture",
    figure="share of misplaced samples",
    problem=MixtureGAN,
    methods=methods(_LADDERS),
    budget=Budget(seconds=10),
    tunes_by_axis=True,
)
_CEILINGS = replace(_RING, title="High ceilings on the mixture", methods=ceilings(_LADDERS))
TASKS = {"ring": _RING, "ceilings": _CEILINGS}
