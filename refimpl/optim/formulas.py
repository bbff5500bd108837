"""Entrywise formulas that several optimisers share. ``backend.fuse`` makes each one pass over memory."""

import numpy as np

from refimpl._core.arrays import Array


def moved(x: Array, direction: Array, length: Array) -> Array:
    return x - length * direction


def blend(mean: Array, value: Array, share: Array) -> Array:
    return mean + share * (value - mean)


def blend_square(mean: Array, value: Array, share: Array) -> Array:
    return mean + share * (value * value - mean)


def adam_direction(mean: Array, mean_square: Array, eps: Array) -> Array:
    return mean / (np.sqrt(mean_square) + eps)


def exponential_share(decay: float | np.ndarray, t: int) -> np.ndarray:
    """The share of value t in a mean of t values with the weights decay^(t − 1), …, decay, 1.

    Blending by this share keeps the mean itself, so Adam's correction of the bias is already in it.
    """
    return np.asarray((1 - decay) / (1 - decay**t))
