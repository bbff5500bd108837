"""The Fréchet distance between two clouds of points, each taken for a Gaussian."""

from typing import NamedTuple

import numpy as np

from refimpl._core.arrays import Array, to_host


class Gaussian(NamedTuple):
    mean: Array
    root: Array
    """A matrix L for which the covariance is LLᵀ."""

    @classmethod
    def fit(cls, samples: Array) -> "Gaussian":
        """The Gaussian with the mean and the covariance of these rows."""
        centred = samples.astype(np.float64)
        mean = centred.mean(axis=0)
        centred -= mean
        covariance = to_host(centred.T @ centred) / (len(centred) - 1)
        variances, axes = np.linalg.eigh(covariance)
        # Rounding may leave a variance of zero slightly negative.
        return cls(to_host(mean), axes * np.sqrt(variances.clip(0)))


def frechet(a: Gaussian, b: Gaussian) -> float:
    """‖μ₁ − μ₂‖² + min over orthogonal Q of ‖L₁ − L₂Q‖², with the Frobenius norm.

    This equals the usual ‖μ₁ − μ₂‖² + trace(C₁ + C₂ − 2(C₁C₂)^½). As a sum of squares, it stays real and non-negative
    when a generator has collapsed and its covariance is singular.

    >>> frechet(Gaussian(np.zeros(1), np.eye(1)), Gaussian(np.ones(1), 3 * np.eye(1)))
    5.0
    """
    # The best Q solves an orthogonal Procrustes problem.
    U, _, Vt = np.linalg.svd(b.root.T @ a.root)
    between_means = ((a.mean - b.mean) ** 2).sum()
    between_roots = ((a.root - b.root @ U @ Vt) ** 2).sum()
    return float(between_means + between_roots)
