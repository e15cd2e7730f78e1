"""Tests of whether the samples of one cell fall into two groups."""

import math
from typing import NamedTuple

import diptest
import numpy as np
from scipy import signal, stats

_KDE_POINTS = 256
_FEWEST_LATTICE_POINTS = 10
_MOST_DIP_SAMPLES = 72_000
"""The dip test's table of p-values ends here."""


def kde_modes(values: np.ndarray) -> int:
    """Count the maxima of a Gaussian kernel density estimate with Silverman's (1986) bandwidth."""
    if not np.ptp(values):
        return 1
    density = stats.gaussian_kde(values, "silverman")
    heights = density(np.linspace(values.min(), values.max(), _KDE_POINTS))
    peaks, _ = signal.find_peaks(np.pad(heights, 1))
    return len(peaks)


def widest_balanced_gap(values: np.ndarray, balance: float) -> float:
    """Return the widest gap between neighbouring sorted values, in standard deviations.

    A gap counts only if at least the share `balance` of the values lies on each side of it.
    """
    side = int(np.ceil(balance * len(values)))
    gaps = np.diff(np.sort(values))[side - 1 : len(values) - side]
    return float(gaps.max(initial=0) / values.std(ddof=1)) if np.ptp(values) else 0.0


def is_bimodal(values: np.ndarray, balance: float) -> bool:
    """Apply the paper's test: a balanced gap over one standard deviation, and several modes."""
    return widest_balanced_gap(values, balance) > 1 and kde_modes(values) > 1


def trimmed_binder(values: np.ndarray, share: float) -> float:
    """Return Binder's U₄ without the lowest and highest `share` of the samples, rounded up."""
    cut = min(int(np.ceil(share * len(values))), (len(values) - 1) // 2)
    squares = np.sort(values)[cut : len(values) - cut] ** 2
    return float(1 - np.mean(squares**2) / (3 * squares.mean() ** 2)) if squares.any() else 2 / 3


class Dip(NamedTuple):
    """The result of the dip test. A small p-value speaks against a single mode."""

    statistic: float
    p_value: float


def dip(values: np.ndarray) -> Dip:
    """Test against any unimodal distribution, with the dip test of Hartigan and Hartigan (1985)."""
    distinct = np.unique(values)
    if len(values) < 4 or len(distinct) == 1:
        return Dip(0.0, 1.0)
    if _FEWEST_LATTICE_POINTS <= len(distinct) < len(values):
        # A lattice model's values are discrete, and the test would take each for a mode.
        spacing = np.median(np.diff(distinct))
        values = values + spacing * np.random.default_rng(0).uniform(-0.5, 0.5, len(values))
    every = math.ceil(len(values) / _MOST_DIP_SAMPLES)
    statistic, p_value = diptest.diptest(values[::every])
    return Dip(float(statistic), float(p_value))


def best_split(values: np.ndarray) -> float:
    """Return the value that splits the samples with the least variance within them (Otsu, 1979)."""
    centred = np.sort(values) - values.mean()
    count_below = np.arange(1, len(values))
    count_above = len(values) - count_below
    between_variance = np.cumsum(centred)[:-1] ** 2 / (count_below * count_above)
    last_below = between_variance.argmax()
    return float(centred[last_below : last_below + 2].mean() + values.mean())
