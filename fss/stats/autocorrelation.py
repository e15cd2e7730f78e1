"""Detection of correlated samples, such as successive states of a Markov chain."""

import numpy as np
from scipy import fft, stats

from fss.stats.samples import Samples

_FALSE_ALARM = 0.01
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
    return max(1.0, float(2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - 1))


def longest_time(samples: Samples) -> float:
    """Return the longest integrated time of any significantly correlated cell, or 1 if none is.

    The test is one-sided, on the lag-1 autocorrelation of the ranks, with a Bonferroni correction
    for the number of cells.
    """
    tested = [c.values for c in samples.cells if len(c.values) >= _SHORTEST and np.ptp(c.values)]
    threshold = stats.norm.isf(_FALSE_ALARM / max(1, len(tested)))
    times = [1.0]
    for values in tested:
        # Ranks, and only with enough on each side of the median, so that two neighbouring
        # outliers do not pass for a chain.
        ranks = stats.rankdata(values) - (len(values) + 1) / 2
        varied = min((ranks > 0).sum(), (ranks < 0).sum()) >= max(3, len(values) ** 0.5)
        if varied and ranks[1:] @ ranks[:-1] / (ranks @ ranks) * len(values) ** 0.5 > threshold:
            times.append(integrated_time(values))
    return max(times)
