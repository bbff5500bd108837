"""The comparison of two methods that ran on the same seeds."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from refimpl._core.arrays import Array
from validation.experiments.records import Score

RESAMPLES = 10_000
"""Of the bootstrap. That leaves 250 in each tail of a 95% interval."""

LEAST_SCORE = 1e-300
"""A score of zero counts as this, so that it has a logarithm."""

DIVERGED_FACTOR = 10
"""In the test, a diverged run counts as this many times the worst finished one."""


class Comparison(NamedTuple):
    ratio: float
    """The rival's median over ours, so above 1 we lead."""
    low: float
    high: float
    """The ends of the ratio's 95% interval."""
    p: float
    wins: int
    """On how many seeds we are ahead."""

    @property
    def ratio_and_interval(self) -> str:
        return f"{self.ratio:.3g} ({self.low:.3g} to {self.high:.3g})"


def _values(scores: Sequence[Score]) -> Array:
    return np.array([np.inf if score is None else score for score in scores])


def median(scores: Sequence[Score]) -> float:
    """The median, in which a diverged run counts as inf."""
    return float(np.median(_values(scores)))


def paired_p_value(differences: ArrayLike) -> float:
    """The exact two-sided permutation test: the share of all changes of sign whose mean is as far from zero.

    >>> paired_p_value([1, 2, 3])
    0.25
    """
    sample = np.asarray(differences, float)
    if len(sample) < 2:
        return 1.0
    # One tail of |mean| is the two tails of the mean, and ties cannot push it past 1.
    result = stats.permutation_test(
        (sample,),
        lambda signed, axis: abs(signed.mean(axis=axis)),
        permutation_type="samples",
        n_resamples=np.inf,
        alternative="greater",
    )
    return float(result.pvalue)


def _ratio_of_medians(ours: Array, rival: Array) -> Array:
    """Along the last axis. Two methods that both diverge are level."""
    with np.errstate(invalid="ignore"):
        our_median = np.median(ours, axis=-1)
        rival_median = np.median(rival, axis=-1)
        return np.where(our_median == rival_median, 1, rival_median / our_median)


def compare(our_scores: Sequence[Score], rival_scores: Sequence[Score]) -> Comparison:
    """Compare two methods' scores, seed by seed. Lower is better, and a diverged run loses to every finished one.

    >>> compare([1, 1, 1], [2, 2, 2])
    Comparison(ratio=2.0, low=2.0, high=2.0, p=0.25, wins=3)
    """
    both = np.array([_values(our_scores), _values(rival_scores)]).clip(LEAST_SCORE)
    ours, rival = both

    # A percentile bootstrap. Both methods get the same draw of seeds, which keeps the pairs.
    seeds = np.random.default_rng(0).integers(len(ours), size=(RESAMPLES, len(ours)))
    ratios = _ratio_of_medians(ours[seeds], rival[seeds])
    # This method never interpolates, which it could not do next to an inf.
    low, high = np.quantile(ratios, [0.025, 0.975], method="inverted_cdf")

    # Scores span orders of magnitude, so the test is on their logarithms.
    worst_finished = both[np.isfinite(both)].max(initial=LEAST_SCORE)
    our_logs, rival_logs = np.log(np.minimum(both, DIVERGED_FACTOR * worst_finished))
    return Comparison(
        ratio=float(_ratio_of_medians(ours, rival)),
        low=float(low),
        high=float(high),
        p=paired_p_value(rival_logs - our_logs),
        wins=int((ours < rival).sum()),
    )
