"""The MNIST digits (LeCun, Cortes and Burges): finding, fetching and reading their files."""

import gzip
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import Array

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
SIDE = 28
PIXELS = SIDE * SIDE
CLASSES = 10

_IDX_OF_BYTES = b"\0\0\x08"
"""How an IDX file of unsigned bytes starts. Then come the number of axes, and each one's length in four bytes."""


class Digits(NamedTuple):
    images: Array
    """Rows of 784 pixels between 0 and 1."""
    labels: Array

    def part(self, rows: slice) -> "Digits":
        return Digits(self.images[rows], self.labels[rows])


class Split(NamedTuple):
    train: Digits
    validation: Digits
    test: Digits


def _download() -> list[Path]:
    import pooch

    store = pooch.create(pooch.os_cache("cayley-midpoint"), MIRROR, registry=CHECKSUMS)
    try:
        return [Path(store.fetch(name)) for name in CHECKSUMS]
    except OSError as error:
        raise ValueError(f"MNIST could not be downloaded ({error}). Give its folder with --data.") from None


def _find(data: Path, name: str) -> Path:
    for folder in (data, data / "mnist"):
        for path in (folder / name, folder / name.removesuffix(".gz")):
            if path.is_file():
                return path
    raise ValueError(f"{data} does not hold MNIST: {name} is missing.")


def locate(data: Path | None) -> list[Path]:
    """The four IDX files in ``data`` or its folder ``mnist``, packed or not. With None, they are downloaded."""
    if data is None:
        return _download()
    return [_find(data, name) for name in CHECKSUMS]


def read_idx(path: Path) -> Array:
    """The array of bytes in an IDX file."""
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rb") as file:
        try:
            content = file.read()
            if len(content) < 4 or not content.startswith(_IDX_OF_BYTES):
                raise ValueError("it does not start as one")
            shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
            return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
        except (ValueError, OSError, EOFError) as error:
            raise ValueError(f"{path} is not a whole IDX file of bytes: {error}.") from None


def _digits(images_file: Path, labels_file: Path) -> Digits:
    labels = read_idx(labels_file)
    images = read_idx(images_file).reshape(len(labels), PIXELS)
    return Digits(images / np.float32(255), labels)


@cache
def load(data: Path | None) -> Split:
    """The digits. The last sixth of the training file is set aside for validation."""
    train_images, train_labels, test_images, test_labels = locate(data)
    known = _digits(train_images, train_labels)
    cut = len(known.labels) * 5 // 6
    return Split(known.part(slice(cut)), known.part(slice(cut, None)), _digits(test_images, test_labels))
