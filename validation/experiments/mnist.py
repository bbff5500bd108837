"""MNIST (LeCun, Cortes and Burges), and a small classifier whose features judge generated digits."""

import gzip
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numerics.mlp import MLP
from refimpl._core.arrays import Array
from refimpl.backend import NUMPY, Backend
from refimpl.baselines import Adam

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}


class Digits(NamedTuple):
    images: np.ndarray
    """Rows of 784 pixels between 0 and 1."""
    labels: np.ndarray

    def part(self, rows: slice) -> "Digits":
        return Digits(self.images[rows], self.labels[rows])


def locate(data: Path | None) -> list[Path]:
    """The four IDX files in ``data`` or its folder ``mnist``, packed or not. None downloads them."""
    if data is None:
        import pooch

        store = pooch.create(pooch.os_cache("cayley-midpoint"), MIRROR, registry=CHECKSUMS)
        try:
            return [Path(store.fetch(name)) for name in CHECKSUMS]
        except OSError as error:
            raise ValueError(f"MNIST could not be downloaded ({error}). Give its folder with --data.") from None
    found = []
    for name in CHECKSUMS:
        places = [folder / file for folder in (data, data / "mnist") for file in (name, name[:-3])]
        found += [place for place in places if place.is_file()][:1]
        if not found or found[-1] not in places:
            raise ValueError(f"{data} does not hold MNIST: {name} is missing.")
    return found


def read_idx(path: Path) -> np.ndarray:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        try:
            content = file.read()
            if content[:3] != b"\0\0\x08":
                raise ValueError("it does not start as one")
            shape = np.frombuffer(content, ">u4", content[3], offset=4)
            return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
        except (ValueError, OSError, EOFError) as error:
            raise ValueError(f"{path} is not a whole IDX file of bytes: {error}.") from None


@cache
def load(data: Path | None) -> tuple[Digits, Digits, Digits]:
    """Digits for training and for validation, five to one, and the test digits."""
    arrays = [read_idx(path) for path in locate(data)]
    known, test = (
        Digits(images.reshape(len(labels), 784) / np.float32(255), labels)
        for images, labels in (arrays[:2], arrays[2:])
    )
    cut = len(known.labels) * 5 // 6
    return known.part(slice(cut)), known.part(slice(cut, None)), test


@dataclass
class Classifier:
    network: MLP
    weights: Array

    def on(self, backend: Backend) -> "Classifier":
        widths = (784, *(outputs for _, outputs in self.network.shapes))
        return Classifier(MLP(widths, backend), backend.asarray(self.weights))

    def __call__(self, images: Array) -> tuple[Array, Array]:
        """The last hidden layer, and the logits."""
        record, logits = self.network.forward(self.weights[None], images[None])
        return record.inputs[-1][0], logits[0]


@cache
def classifier(data: Path | None, seed: int = 0, quick: bool = False) -> Classifier:
    """A 784-256-128-10 perceptron, trained by Adam on the training digits."""
    digits, network, rng = load(data)[0], MLP((784, 256, 128, 10), NUMPY), np.random.default_rng(seed)

    def gradient(x: Array) -> Array:
        rows = rng.integers(len(digits.labels), size=128)
        record, logits = network.forward(x[None], digits.images[rows][None])
        error = np.exp(logits - logits.max(axis=2, keepdims=True))
        error /= error.sum(axis=2, keepdims=True)
        error[0, np.arange(128), digits.labels[rows]] -= 1
        out = np.empty_like(x)
        record.gradient(network.layers(out[None]), record.pull(error / 128), None)
        return out

    x, optimizer = network.initial(rng).astype(np.float32), Adam(2e-3, average="recent")
    for _ in range(20 if quick else 1500):
        x = optimizer.step(x, gradient)
    return Classifier(network, optimizer.average)
