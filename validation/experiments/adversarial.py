"""What the two GAN experiments share: the training problem and the list of methods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numerics.gan import GAN
from refimpl._core.arrays import Array, row_norms, to_host

from .task import Context, Grid, Ladder, Method, draws

BATCH = 128
CEILINGS = (0.1, 1, 10, 100)


class Adversarial:
    """Subclasses give ``real``, a stream of minibatches, and judge samples in ``figures``."""

    reach = 0.0
    real: Iterator[Array]

    def __init__(self, context: Context, samples: int, *widths: tuple[int, ...], squash: bool) -> None:
        self.context, self.backend, setting = context, context.backend, context.setting
        self.model = GAN(*widths, squash=squash, r1=setting.get("r1", 0), backend=self.backend)
        self.first, self.jacobian = self.model.first, setting.get("jacobian", "coupling")
        self.noise = draws(context.seeds, 0, (BATCH, self.model.noise_size), self.backend)
        shape = (2, 256 if context.quick else samples, self.model.noise_size)
        self.validation_noise, self.test_noise = self.backend.asarray(
            np.random.default_rng(0).standard_normal(shape, "f")
        )
        self.fixed: list[Any] = []

    def start(self) -> Array:
        return self.backend.xp.stack([self.model.initial(seed) for seed in self.context.seeds])

    def minibatch(self) -> dict[str, Any]:
        batch = self.model.on(next(self.real), next(self.noise))
        # The first few serve for tracking. Drawing others would change the stream between checkpoints.
        if len(self.fixed) < 16:
            self.fixed.append((batch.real, batch.noise))
        return {"field": batch.field, "jvp": getattr(batch, self.jacobian), "outputs": batch.outputs}

    def figures(self, samples: Array, final: bool) -> dict[str, Any]:
        """``score`` and ``modes`` of one generator's samples, and when ``final``, a ``picture``."""
        raise NotImplementedError

    def _judge(self, x: Array, final: bool) -> dict[str, Any]:
        noise = self.test_noise if final else self.validation_noise
        rows = [self.figures(self.model.sample(row, noise), final) for row in x]
        return {name: [row[name] for row in rows] for name in rows[0]}

    def score(self, x: Array) -> np.ndarray:
        self.latest = self._judge(x, False)
        return np.array(self.latest["score"])

    def track(self, x: Array, average: Array, recent: Sequence[Array]) -> dict[str, np.ndarray]:
        """Oscillation is the RMS change, from step to step, of the discriminator's loss on one minibatch."""
        one = self.model.on(*self.fixed[0])
        losses = np.array([to_host(one.losses(point))[:, 1] for point in recent])
        field = sum(self.model.on(*pair).field(average) for pair in self.fixed) / len(self.fixed)
        return {
            "gradient_norm": row_norms(one.field(x)),
            "oscillation": np.sqrt((np.diff(losses, axis=0) ** 2).sum(axis=0) / max(len(losses) - 1, 1)),
            "residual": row_norms(field),
            "modes": np.array(self.latest["modes"]),
        }

    def test(self, x: Array) -> dict[str, Any]:
        return self._judge(x, True)


def methods(plain: Ladder, adaptive: Ladder, ours: Ladder, r1: Ladder, controlled: Grid) -> dict[str, Method]:
    """The ladders are of η without and with Adam's metric, of our η, and of R1.

    ``midpoint`` has a tuned ceiling and a loose control. ``midpoint_eta_*`` leave the step size to the control,
    and are tuned on the grid ``controlled``.
    """
    adam: Grid = {"eta": adaptive, "beta1": (0.0, 0.5)}
    recipe = {"metric": "adam", "decay": 0.99, "truncate": 2, "tolerance": 3.0}
    coarse = replace(ours, first=ours.first * ours.ratio, ratio=ours.ratio**2, count=ours.count // 2)
    table = {
        "midpoint": Method("midpoint", {"eta": ours}, recipe),
        "gda": Method("gda", {"eta": plain}),
        "extragradient": Method("extragradient", {"eta": plain}),
        "adam": Method("adam", adam | {"decay": (0.99, 0.999)}),
        "extra_adam": Method("extra_adam", adam),
        "adam_r1": Method("adam", {"eta": adaptive, "r1": r1}, {"beta1": 0.5}),
        "midpoint_r1": Method("midpoint", {"eta": coarse, "r1": r1}, recipe),
        "midpoint_eta_1": Method("midpoint", controlled, recipe | {"eta": 1}),
    }
    for eta in (eta for eta in CEILINGS if eta != 1):
        table[f"midpoint_eta_{eta}"] = Method("midpoint", fixed={"eta": eta}, like="midpoint_eta_1")
    ablations: dict[str, dict[str, Any]] = {
        "no_coupling": {"jacobian": "curvature"},
        "with_curvature": {"jacobian": "coupling_and_curvature"},
        "no_control": {"control": False},
        "with_restarts": {"restart": True},
        # The tuned ceiling means nothing in other units, so the control must find the step size.
        "no_metric": {"metric": None, "eta": 1},
    }
    table |= {f"midpoint_{name}": Method("midpoint", fixed=fixed, like="midpoint") for name, fixed in ablations.items()}
    for eta in CEILINGS:
        table[f"midpoint_plain_{eta}"] = Method("midpoint", fixed={"eta": eta, "control": False, "truncate": 6})
    return table
