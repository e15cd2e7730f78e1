"""Detection of correlated samples, such as successive states of a Markov chain."""

import numpy as np
from scipy import fft, stats

from fss.stats.samples import Samples

_SIGNIFICANCE_LEVEL = 0.01
"""The chance of calling an independent study correlated, over all its cells together."""
_SHORTEST = 10
"""A cell with fewer samples than this is not tested."""


def autocorrelation(values: np.ndarray) -> np.ndarray:
    """Return the sample autocorrelation ρ at each lag from 0 to len(values) − 1."""
    centred = values - values.mean()
    padded = 2 * len(values)
    covariance = fft.irfft(np.abs(fft.rfft(centred, padded)) ** 2, padded)[: len(values)]
    return covariance / covariance[0]


def integrated_time(values: np.ndarray) -> float:
    """Estimate the integrated autocorrelation time 1 + 2 Σ ρ, and return at least 1.

    It is the number of samples that are worth one independent sample. The sum runs while pairs of
    lags stay positive, which is the initial positive sequence estimator of Geyer (1992).
    """
    rho = autocorrelation(values)
    pairs = rho[: len(rho) // 2 * 2].reshape(-1, 2).sum(axis=1)
    initial_positive = pairs[np.logical_and.accumulate(pairs > 0)]
    return max(1.0, float(2 * initial_positive.sum() - 1))


def longest_time(samples: Samples) -> float:
    """Return the longest integrated time of any significantly correlated cell, or 1 if none is.

    The test is one-sided, with a Bonferroni correction for the number of cells.
    """
    by_cell = [cell.values for cell in samples.cells]
    tested = [values for values in by_cell if len(values) >= _SHORTEST and np.ptp(values)]
    critical_value = stats.norm.isf(_SIGNIFICANCE_LEVEL / max(1, len(tested)))
    correlated = [values for values in tested if _is_correlated(values, critical_value)]
    return max(map(integrated_time, correlated), default=1.0)


def _is_correlated(values: np.ndarray, critical_value: float) -> bool:
    """Test the lag-1 autocorrelation, whose z-score is itself times the root of the count."""
    count = len(values)
    # Ranks, and only with enough on each side of the median, so that two neighbouring outliers do
    # not pass for a chain.
    ranks = stats.rankdata(values) - (count + 1) / 2
    on_smaller_side = min((ranks > 0).sum(), (ranks < 0).sum())
    if on_smaller_side < max(3, count**0.5):
        return False
    correlation = ranks[1:] @ ranks[:-1] / (ranks @ ranks)
    return bool(correlation * count**0.5 > critical_value)
