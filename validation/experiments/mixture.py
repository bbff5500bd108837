"""A GAN on eight Gaussians in a ring."""

from typing import Any

import numpy as np

from refimpl._core.arrays import Array, to_host

from .adversarial import BATCH, Adversarial, methods
from .task import Context, Ladder, Task, draws

MODES, RADIUS, SPREAD = 8, 2.0, 0.05
_ANGLES = 2 * np.pi * np.arange(MODES) / MODES
CENTRES = RADIUS * np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


class MixtureGAN(Adversarial):
    def __init__(self, context: Context) -> None:
        super().__init__(context, 10_000, (8, 64, 64, 2), (2, 64, 64, 1), squash=False)
        centres = self.backend.asarray(CENTRES.astype(np.float32))
        # The largest of eight normal numbers picks a mode fairly, and two more spread the point.
        normals = draws(context.seeds, 1, (BATCH, MODES + 2), self.backend)
        self.real = (centres[z[..., 2:].argmax(axis=2)] + SPREAD * z[..., :2] for z in normals)

    def figures(self, samples: Array, final: bool) -> dict[str, Any]:
        """The score is the share of samples that are misplaced: off every mode, or beyond a mode's due.

        A sample is on a mode within three standard deviations. A quarter of its due covers a mode.
        """
        points = to_host(samples)
        shares = (np.linalg.norm(points[:, None] - CENTRES, axis=2) < 3 * SPREAD).mean(axis=0)
        figures = {"score": 1 - np.minimum(shares, 1 / MODES).sum(), "modes": (shares >= 0.25 / MODES).sum()}
        return figures | ({"picture": points[:300].astype(float).round(2).ravel().tolist()} if final else {})


_METHODS = methods(
    plain=Ladder(0.02, 2, 6),
    adaptive=Ladder(6e-4, 2, 4),
    ours=Ladder(7e-4, 1.6, 6),
    r1=Ladder(0.003, 4, 3),
    controlled={"tolerance": Ladder(0.13, 1.6, 3), "r1": Ladder(0.01, 2.5, 3)},
)
TASKS = {
    "ring": Task("GAN on a Gaussian mixture", "share of misplaced samples", MixtureGAN, _METHODS, 10, tuning_seeds=1)
}
