"""A small classifier of digits. Its last hidden layer judges the GAN, and gives the heads their features."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numerics.mlp import MLP
from refimpl._core.arrays import Array
from refimpl.backend import NUMPY, Backend
from refimpl.baselines import Adam
from validation.experiments import mnist

WIDTHS = (mnist.PIXELS, 256, 128, mnist.CLASSES)

# The recorded scores are in this classifier's features, so a change to any of these makes new scores incomparable.
BATCH = 128
ETA = 2e-3
STEPS = 1500
"""About four passes over the training digits."""
QUICK_STEPS = 20


class Output(NamedTuple):
    features: Array
    """The last hidden layer."""
    logits: Array


@dataclass
class Classifier:
    network: MLP
    weights: Array

    def on(self, backend: Backend) -> "Classifier":
        """The same classifier, in another backend's memory."""
        return Classifier(MLP(WIDTHS, backend), backend.asarray(self.weights))

    def __call__(self, images: Array) -> Output:
        # The network takes a stack of problems, and here that is a stack of one.
        record, logits = self.network.forward(self.weights[None], images[None])
        return Output(record.inputs[-1][0], logits[0])


def softmax(logits: Array) -> Array:
    """The probabilities of the classes, along the last axis."""
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@cache
def trained_classifier(data: Path | None, seed: int, quick: bool) -> Classifier:
    """A perceptron that Adam has trained on the cross-entropy of the training digits."""
    digits = mnist.load(data).train
    network = MLP(WIDTHS, NUMPY)
    rng = np.random.default_rng(seed)

    def gradient(x: Array) -> Array:
        rows = rng.integers(len(digits.labels), size=BATCH)
        record, logits = network.forward(x[None], digits.images[rows][None])
        # By the logits, the gradient of the cross-entropy is the probabilities less 1 at the true class.
        error = softmax(logits)
        error[0, np.arange(BATCH), digits.labels[rows]] -= 1
        out = np.empty_like(x)
        record.gradient(network.layers(out[None]), record.pull(error / BATCH), None)
        return out

    x = network.initial(rng).astype(np.float32)
    optimizer = Adam(ETA, average="recent")
    for _ in range(QUICK_STEPS if quick else STEPS):
        x = optimizer.step(x, gradient)
    assert optimizer.average is not None
    return Classifier(network, optimizer.average)
