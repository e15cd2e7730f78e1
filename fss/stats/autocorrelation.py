"""Finding samples that follow one another in a Markov chain."""

import numpy as np
from scipy import fft, stats

from fss.stats.samples import Samples

# The chance of calling an independent study correlated, over all its cells together.
_FALSE_ALARM = 0.01
_SHORTEST = 10


def autocorrelation(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean()
    padded = 2 * len(values)
    covariance = fft.irfft(np.abs(fft.rfft(centred, padded)) ** 2, padded)[: len(values)]
    return covariance / covariance[0]


def integrated_time(values: np.ndarray) -> float:
    """Samples per independent sample, 1 + 2 Σ ρ, summed while pairs of lags stay positive.

    This is Geyer's initial positive sequence estimator.
    """
    rho = autocorrelation(values)
    pairs = rho[: len(rho) // 2 * 2].reshape(-1, 2).sum(axis=1)
    return max(1.0, float(2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - 1))


def longest_time(samples: Samples) -> float:
    """The longest integrated time of any cell that is significantly correlated, or 1."""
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
