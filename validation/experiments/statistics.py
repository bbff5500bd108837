"""The Fréchet distance, and the paired comparison of two methods."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from refimpl._core.arrays import Array, to_host


class Gaussian(NamedTuple):
    mean: np.ndarray
    root: np.ndarray
    """The covariance is root·rootᵀ."""

    @classmethod
    def fit(cls, samples: Array) -> "Gaussian":
        samples = samples.astype(np.float64)
        mean = samples.mean(axis=0)
        samples -= mean
        variances, axes = np.linalg.eigh(to_host(samples.T @ samples) / (len(samples) - 1))
        return cls(to_host(mean), axes * np.sqrt(variances.clip(0)))


def frechet(a: Gaussian, b: Gaussian) -> float:
    """‖μ₁ − μ₂‖² + min over orthogonal Q of ‖L₁ − L₂Q‖²: a sum of squares, so real even after a collapse."""
    U, _, Vt = np.linalg.svd(b.root.T @ a.root)
    return float(((a.mean - b.mean) ** 2).sum() + ((a.root - b.root @ U @ Vt) ** 2).sum())


def paired_p_value(differences: Sequence[float] | np.ndarray) -> float:
    """The exact two-sided permutation test, over all changes of sign."""
    if len(differences) < 2:
        return 1.0
    # The tail of |mean|, which ties cannot push past 1.
    result = stats.permutation_test(
        (np.asarray(differences, float),),
        lambda sample, axis: abs(sample.mean(axis=axis)),
        permutation_type="samples",
        n_resamples=np.inf,
        alternative="greater",
    )
    return float(result.pvalue)


class Comparison(NamedTuple):
    """``ratio`` is the rival's median over ours, so above 1 we lead. ``low`` to ``high`` is its 95% interval."""

    ratio: float
    low: float
    high: float
    p: float
    wins: int


def median(scores: Sequence[float | None]) -> float:
    return float(np.median(_values(scores)))


def _values(scores: Sequence[float | None]) -> np.ndarray:
    return np.array([np.inf if score is None else score for score in scores])


def compare(ours: Sequence[float | None], rival: Sequence[float | None]) -> Comparison:
    """Scores by seed, lower being better. A diverged run, None, loses to every finished one.

    The test runs on the differences of logarithms. The interval is a paired percentile bootstrap.
    """
    both = np.array([_values(ours), _values(rival)]).clip(1e-300)
    worst = 10 * both[np.isfinite(both)].max(initial=1e-300)
    logs = np.log(np.minimum(both, worst))
    picks = np.random.default_rng(0).integers(len(ours), size=(10_000, len(ours)))
    with np.errstate(invalid="ignore"):
        ours_median, rival_median = np.median(both[:, np.vstack([np.arange(len(ours)), picks])], axis=2)
        ratios = np.where(ours_median == rival_median, 1, rival_median / ours_median)
    low, high = np.quantile(ratios[1:], [0.025, 0.975], method="inverted_cdf")
    wins = int((both[0] < both[1]).sum())
    return Comparison(float(ratios[0]), float(low), float(high), paired_p_value(logs[1] - logs[0]), wins)
