"""What the two GAN experiments share: the training problem. Their methods are in ``gan_methods``."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numerics.gan import GAN
from refimpl._core.arrays import Array, row_norms, to_host
from validation.experiments.streams import draws
from validation.experiments.task import Context, Figures

BATCH = 128

SAMPLES = 10_000
"""So many generated samples are judged. MNIST has as many test digits."""
QUICK_SAMPLES = 256

TRACKING_MINIBATCHES = 16
"""The game's residual is the field averaged over so many, which takes out three quarters of one minibatch's noise."""


class Adversarial(ABC):
    """A stack of GANs. A subclass gives the real data, and judges the samples."""

    solution_norm = 0.0
    real: Iterator[Array]
    """Minibatches of real examples."""

    def __init__(
        self, context: Context, generator: tuple[int, ...], discriminator: tuple[int, ...], *, squash: bool
    ) -> None:
        self.seeds = context.seeds
        self.backend = context.backend
        self.model = GAN(generator, discriminator, squash=squash, r1=context.setting.get("r1", 0), backend=self.backend)
        self.first = self.model.first
        self.noise = draws(context.seeds, 0, (BATCH, self.model.noise_size), self.backend)

        # Every method and seed is judged on the same noise.
        samples = QUICK_SAMPLES if context.quick else SAMPLES
        noise = np.random.default_rng(0).standard_normal((2, samples, self.model.noise_size), np.float32)
        self.validation_noise, self.test_noise = self.backend.asarray(noise)
        self.tracking_minibatches: list[tuple[Array, Array]] = []
        self.last_judged: Figures = {}

    @abstractmethod
    def figures(self, samples: Array, final: bool) -> Figures:
        """``score`` and ``modes`` of one generator's samples. If ``final``, on test data and with a ``picture``."""

    def start(self) -> Array:
        return self.backend.xp.stack([self.model.initial(seed) for seed in self.seeds])

    def minibatch(self) -> dict[str, Any]:
        batch = self.model.on(next(self.real), next(self.noise))
        # The first few serve for tracking. Drawing others would change the stream between checkpoints.
        if len(self.tracking_minibatches) < TRACKING_MINIBATCHES:
            self.tracking_minibatches.append((batch.real, batch.noise))
        return {"field": batch.field, "jvp": batch.coupling}

    def _judge(self, x: Array, noise: Array, final: bool) -> Figures:
        each = [self.figures(self.model.sample(row, noise), final) for row in x]
        return {name: [figures[name] for figures in each] for name in each[0]}

    def score(self, x: Array) -> Array:
        self.last_judged = self._judge(x, self.validation_noise, final=False)
        return np.array(self.last_judged["score"])

    def track(self, x: Array, average: Array, recent: Sequence[Array]) -> Figures:
        """Oscillation is the root mean square change, from step to step, of the discriminator's loss on one batch."""
        batch = self.model.on(*self.tracking_minibatches[0])
        losses = np.array([to_host(batch.losses(point))[:, 1] for point in recent])
        changes = np.diff(losses, axis=0)
        total_field = self.backend.xp.zeros_like(average)
        for real, noise in self.tracking_minibatches:
            total_field += self.model.on(real, noise).field(average)
        return {
            "gradient_norm": row_norms(batch.field(x)),
            "oscillation": np.sqrt((changes**2).sum(axis=0) / max(len(changes), 1)),
            "residual": row_norms(total_field / len(self.tracking_minibatches)),
            "modes": np.array(self.last_judged["modes"]),
        }

    def test(self, x: Array) -> Figures:
        return self._judge(x, self.test_noise, final=True)
