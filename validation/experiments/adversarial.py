"""What the two GAN experiments share: the training problem and the list of methods."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numerics.gan import GAN
from refimpl._core.arrays import Array, row_norms, to_host
from validation.experiments.streams import draws
from validation.experiments.task import Context, Figures, Grid, Ladder, Method, Setting

BATCH = 128

SAMPLES = 10_000
"""So many generated samples are judged. MNIST has as many test digits."""
QUICK_SAMPLES = 256

TRACKING_MINIBATCHES = 16
"""The game's residual is the field averaged over so many, which takes out three quarters of one minibatch's noise."""

CEILINGS = (0.1, 1, 10, 100)
"""The values of η at which the earlier replication proposed to look for an explosion."""

RECIPE: Setting = {"metric": "adam", "decay": 0.99, "truncate": 2, "tolerance": 3.0}
"""The options of ``Midpoint`` that are not tuned: Adam's scaling, two products a step, and a loose step control."""

ABLATIONS: dict[str, Setting] = {
    "no_coupling": {"jacobian": "curvature"},
    "with_curvature": {"jacobian": "coupling_and_curvature"},
    "no_control": {"control": False},
    "with_restarts": {"restart": True},
    # The tuned ceiling means nothing in other units, so the control must find the step size.
    "no_metric": {"metric": None, "eta": 1},
}
"""Each changes one ingredient of the tuned ``midpoint``."""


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
        self.jacobian = context.setting.get("jacobian", "coupling")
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
        return {"field": batch.field, "jvp": getattr(batch, self.jacobian), "outputs": batch.outputs}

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


def methods(plain: Ladder, adaptive: Ladder, ours: Ladder, r1: Ladder, controlled: Grid) -> dict[str, Method]:
    """The rows of a GAN's table.

    Parameters
    ----------
    plain, adaptive : the rivals' ladders of η, without and with Adam's scaling.
    ours : the ladder of the ceiling on our η.
    r1 : the ladder of the weight of the R1 penalty.
    controlled : the grid of ``midpoint_eta_*``, whose ceilings are so high that the control alone sets the step.
    """
    adam: Grid = {"eta": adaptive, "beta1": (0.0, 0.5)}
    # Every other rung, so that our grid with R1 is no larger at the start than Adam's.
    coarse = Ladder(ours.first * ours.ratio, ours.ratio**2, ours.count // 2)
    table = {
        "midpoint": Method("midpoint", {"eta": ours}, RECIPE),
        "gda": Method("gda", {"eta": plain}),
        "extragradient": Method("extragradient", {"eta": plain}),
        "adam": Method("adam", adam | {"decay": (0.99, 0.999)}),
        "extra_adam": Method("extra_adam", adam),
        "adam_r1": Method("adam", {"eta": adaptive, "r1": r1}, {"beta1": 0.5}),
        "midpoint_r1": Method("midpoint", {"eta": coarse, "r1": r1}, RECIPE),
        "midpoint_eta_1": Method("midpoint", controlled, RECIPE | {"eta": 1}),
    }
    for eta in CEILINGS:
        table.setdefault(f"midpoint_eta_{eta}", Method("midpoint", fixed={"eta": eta}, like="midpoint_eta_1"))
    for name, change in ABLATIONS.items():
        table[f"midpoint_{name}"] = Method("midpoint", fixed=change, like="midpoint")
    for eta in CEILINGS:
        table[f"midpoint_plain_{eta}"] = Method("midpoint", fixed={"eta": eta, "control": False, "truncate": 6})
    return table
