"""Endless random inputs for a stack of problems. Each row depends on its own seed alone."""

from collections.abc import Iterator, Sequence

import numpy as np

from refimpl._core.arrays import Array
from refimpl.backend import Backend

BLOCK = 128
"""Noise is drawn for so many steps at once, since each call to a GPU has a fixed cost."""


def epochs(seeds: Sequence[int], examples: int, size: int, backend: Backend) -> Iterator[Array]:
    """Minibatches, as indices of shape (seeds, size). No example comes twice in one pass over the data."""
    # The second number sets this stream apart from the others of the same seed.
    generators = [np.random.default_rng([seed, 1]) for seed in seeds]
    while True:
        order = backend.asarray(np.stack([rng.permutation(examples) for rng in generators]))
        for start in range(0, examples - size + 1, size):
            yield order[:, start : start + size]


def draws(seeds: Sequence[int], stream: int, shape: tuple[int, ...], backend: Backend) -> Iterator[Array]:
    """Standard normal arrays (seeds, *shape) in float32. Each ``stream`` below 1000 gives other numbers."""
    xp = backend.xp
    generators = [xp.random.default_rng(1000 * seed + stream) for seed in seeds]
    while True:
        blocks = [rng.standard_normal((BLOCK, *shape), dtype=np.float32) for rng in generators]
        yield from xp.stack(blocks, axis=1)
