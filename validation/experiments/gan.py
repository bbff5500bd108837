"""A GAN of two perceptrons on MNIST, judged by the Fréchet distance in a small classifier's features."""

import base64
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from refimpl._core.arrays import Array, to_host
from refimpl.backend import Backend
from validation.experiments import mnist
from validation.experiments.adversarial import BATCH, SAMPLES, Adversarial
from validation.experiments.classifier import softmax, trained_classifier
from validation.experiments.frechet import Gaussian, frechet
from validation.experiments.gan_methods import Ladders, ceilings, methods
from validation.experiments.streams import epochs
from validation.experiments.task import Budget, Context, Figures, Ladder, Task

GENERATOR = (32, 256, 256, mnist.PIXELS)
DISCRIMINATOR = (mnist.PIXELS, 256, 256, 1)

SURE = 0.9
COVERING_SHARE = 0.02
"""A class is covered if the classifier is that sure of it on this share of the samples, a fifth of its due."""

PICTURE_DIGITS = 40
PICTURE_BLACK = 15
"""A result file keeps so many digits of a run, in sixteen levels of grey so that they compress well."""


class _Judge:
    """The classifier, and the Gaussians of real digits in its features."""

    def __init__(self, data: Path | None, quick: bool, backend: Backend) -> None:
        digits = mnist.load(data)
        self.classifier = trained_classifier(data, 0, quick).on(backend)
        self.training_images = backend.asarray(digits.train.images)
        self.validation = self._gaussian(backend.asarray(digits.validation.images))
        self.test = self._gaussian(backend.asarray(digits.test.images))
        # What a perfect generator would score.
        self.real_score = frechet(self._gaussian(self.training_images[:SAMPLES]), self.test)

    def _gaussian(self, images: Array) -> Gaussian:
        return Gaussian.fit(self.classifier(images).features)


_judge = cache(_Judge)
"""One serves all the runs of a process."""


def _covered_classes(logits: Array) -> int:
    sure = softmax(logits).max(axis=1) > SURE
    counts = np.bincount(logits.argmax(axis=1)[sure], minlength=mnist.CLASSES)
    return int((counts >= COVERING_SHARE * len(logits)).sum())


def pack(images: Array) -> str:
    """Digits with pixels between 0 and 1, as a short text."""
    levels = (images * PICTURE_BLACK).round().astype(np.uint8)
    return base64.b64encode(zlib.compress(levels.tobytes(), level=9)).decode()


def unpack(picture: str) -> Array:
    """The digits of a packed picture, as an array (digits, 28, 28) of levels of grey."""
    levels = zlib.decompress(base64.b64decode(picture))
    return np.frombuffer(levels, np.uint8).reshape(-1, mnist.SIDE, mnist.SIDE)


class DigitGAN(Adversarial):
    def __init__(self, context: Context) -> None:
        super().__init__(context, GENERATOR, DISCRIMINATOR, squash=True)
        self.judge = _judge(context.data, context.quick, self.backend)
        images = self.judge.training_images
        self.real = (images[rows] for rows in epochs(context.seeds, len(images), BATCH, self.backend))

    def figures(self, samples: Array, final: bool) -> Figures:
        output = self.judge.classifier(samples)
        logits = to_host(output.logits)
        reference = self.judge.test if final else self.judge.validation
        score = frechet(Gaussian.fit(output.features), reference) if np.isfinite(logits).all() else np.nan
        figures: Figures = {"score": score, "modes": _covered_classes(logits)}
        if final:
            figures["real_score"] = self.judge.real_score
            figures["picture"] = pack(to_host(samples[:PICTURE_DIGITS]))
        return figures


# A ladder is only where the search starts. Tuning extends it until the best rung has a neighbour on each side.
_LADDERS = Ladders(
    plain=Ladder(0.036, 1.6, 6),
    adam=Ladder(1.7e-3, 1.5, 3),
    matrix=Ladder(2.7e-3, 1.5, 3),
    ours=Ladder(2.4e-3, 1.5, 3),
    r1=Ladder(0.1, 3, 3),
)
_MNIST = Task(
    title="GAN on MNIST",
    figure="Fréchet distance",
    problem=DigitGAN,
    methods=methods(_LADDERS),
    budget=Budget(seconds=60),
    gpu_budget=Budget(seconds=12),  # On an H100, Adam then takes about as many steps as it does on one core.
    checkpoints=6,
    tuning_share=0.5,
    tunes_by_axis=True,
    needs=mnist.locate,
)
_CEILINGS = replace(_MNIST, title="High ceilings on MNIST", methods=ceilings(_LADDERS), budget=Budget(seconds=20))
TASKS = {"mnist": _MNIST, "ceilings": _CEILINGS}
