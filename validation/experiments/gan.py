"""An MLP GAN on MNIST, judged by the Fréchet distance in a small classifier's features."""

import base64
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from refimpl._core.arrays import Array, to_host
from refimpl.backend import Backend

from . import mnist
from .adversarial import BATCH, Adversarial, methods
from .statistics import Gaussian, frechet
from .task import Context, Ladder, Task, epochs

SAMPLES, SHOWN = 10_000, 40


@cache
def _judge(data: Path | None, quick: bool, backend: Backend) -> tuple[Array, mnist.Classifier, list[Gaussian], float]:
    """The training images, the classifier, the validation and test digits' Gaussians, and real digits' score."""
    classifier, (train, *held_out) = mnist.classifier(data, 0, quick).on(backend), mnist.load(data)
    images = backend.asarray(train.images)
    references = [Gaussian.fit(classifier(backend.asarray(digits.images))[0]) for digits in held_out]
    return images, classifier, references, frechet(Gaussian.fit(classifier(images[:SAMPLES])[0]), references[1])


class DigitGAN(Adversarial):
    def __init__(self, context: Context) -> None:
        super().__init__(context, SAMPLES, (32, 256, 256, 784), (784, 256, 256, 1), squash=True)
        images, self.classifier, self.references, self.real_score = _judge(context.data, context.quick, self.backend)
        self.real = (images[rows] for rows in epochs(context.seeds, len(images), BATCH, self.backend))

    def figures(self, samples: Array, final: bool) -> dict[str, Any]:
        """A class counts as covered if 2% of the samples belong to it with a probability of 0.9."""
        features, logits = self.classifier(samples)
        logits = to_host(logits)
        sure = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1) > 0.9
        modes = (np.bincount(logits.argmax(axis=1)[sure], minlength=10) >= 0.02 * len(logits)).sum()
        score = frechet(Gaussian.fit(features), self.references[final]) if np.isfinite(logits).all() else np.nan
        if not final:
            return {"score": score, "modes": modes}
        pixels = (to_host(samples[:SHOWN]) * 15).round().astype(np.uint8)
        picture = base64.b64encode(zlib.compress(pixels.tobytes(), 9)).decode()
        return {"score": score, "modes": modes, "real_score": self.real_score, "picture": picture}


def unpack(picture: str) -> np.ndarray:
    """The digits of a stored picture, (SHOWN, 28, 28), in sixteen levels of grey."""
    return np.frombuffer(zlib.decompress(base64.b64decode(picture)), np.uint8).reshape(-1, 28, 28)


_METHODS = methods(
    plain=Ladder(0.018, 1.8, 8),
    adaptive=Ladder(1.5e-3, 1.55, 4),
    ours=Ladder(1.9e-3, 1.2, 8),
    r1=Ladder(0.15, 3, 4),
    controlled={"tolerance": Ladder(0.4, 1.4, 8)},
)
TASKS = {
    "mnist": Task(
        "GAN on MNIST",
        "Fréchet distance",
        DigitGAN,
        _METHODS,
        seconds=120,
        gpu_seconds=24,
        checkpoints=10,
        tuning_seeds=1,
        needs=mnist.locate,
    )
}
