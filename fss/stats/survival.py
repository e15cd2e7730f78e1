"""Waiting times of which some are censored: their distribution, its median, and comparisons.

A median's error comes from the times around it, by the weights of Maritz and Jarrett (1978) on the
curve of Kaplan and Meier (1958). Ratios and powers are slopes of ln(median), with Welch's (1947)
degrees of freedom.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

_TAIL = 0.025
_COARSEST = 0.9
"""An event at a run's first log is taken to have come within this share of that log's time."""


@dataclass(frozen=True)
class Limits:
    """A value and its 95% interval. A bound has only one end, and a lone run gives only a value."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Waits:
    """Some runs' positive times to one event."""

    times: np.ndarray
    """It is NaN for a run that ended first, which is censored."""
    ends: np.ndarray
    resolution: np.ndarray
    """How long before its time each event may have come."""

    @cached_property
    def censored(self) -> stats.CensoredData:
        is_censored = np.isnan(self.times)
        known = np.where(is_censored, self.ends, self.times)
        return stats.CensoredData.right_censored(known, is_censored)

    @property
    def events(self) -> int:
        return int(np.isfinite(self.times).sum())

    @cached_property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The times of all events and censorings, and the share that has had its event by each."""
        distribution = stats.ecdf(self.censored).cdf
        return distribution.quantiles, distribution.probabilities

    def quantile(self, share: float) -> float:
        """Return the first time by which this share has had its event, or infinity."""
        times, shares = self.curve
        return float(np.append(times, np.inf)[np.searchsorted(shares, share - 1e-9)])

    @cached_property
    def median(self) -> float:
        return self.quantile(0.5)

    @cached_property
    def count(self) -> int:
        """The number of runs that were not censored before the median, or before the last end."""
        horizon = min(self.median, self.curve[0][-1])
        return int((np.isfinite(self.times) | (self.ends >= horizon)).sum())

    @property
    def at_least(self) -> float:
        """A lower limit of the median, which needs no median to be reached."""
        share = stats.beta.ppf(_TAIL, (self.count + 1) / 2, (self.count + 1) / 2)
        return min(self.quantile(share), float(self.curve[0][-1]))

    @cached_property
    def variance(self) -> float:
        """That of ln(median) between samples of runs. One run cannot show it, and gives NaN.

        Times beyond the end are taken to lie as far above the median as the earliest lie below it,
        and no sooner than the end.
        """
        if self.count < 2:
            return math.nan
        times, shares = self.curve
        levels = stats.beta.cdf([0, *shares, 1], (self.count + 1) / 2, (self.count + 1) / 2)
        mirrored = self.median**2 / self.quantile((1 - shares[-1]) / 2)
        beyond = max(times[-1], mirrored)
        weights = np.diff(levels)
        deviations = np.log(np.append(times, beyond)[weights > 0] / self.median)
        return float(weights[weights > 0] @ deviations**2)

    @property
    def rounding_variance(self) -> float:
        """That of ln(median) from the spacing of the logs, which more runs do not lower."""
        share = self.resolution[self.times == self.median].max() / self.median
        return math.log(1 - min(share, _COARSEST)) ** 2 / 3


Line = Sequence[tuple[float, Waits]]
"""Cells that differ only in one number, with that number."""


def median_of(waits: Waits) -> Limits:
    if math.isinf(waits.median):
        return Limits(low=waits.at_least)
    return _exponential(_limits(math.log(waits.median), _margin([waits], np.ones(1))))


def ratio_of(pairs: Sequence[tuple[Waits, Waits]]) -> Limits:
    """Return the geometric mean of the second median over the first, where both are reached.

    If that is nowhere, it returns the weakest bound that holds wherever one of them is.
    """
    lines = [[(0.0, first), (1.0, second)] for first, second in pairs]
    if reached := measured(lines):
        return _exponential(slope_of(reached))
    above = [_bound(second, first) for first, second in pairs if math.isfinite(first.median)]
    below = [_bound(first, second) for first, second in pairs if math.isfinite(second.median)]
    if above and not below and min(above) > 0:
        return Limits(low=min(above))
    if below and not above and min(below) > 0:
        return Limits(high=1 / min(below))
    return Limits()


def measured(lines: Sequence[Line]) -> list[Line]:
    """Keep the cells whose median is reached, in the lines that have two such."""
    reached = [[cell for cell in line if math.isfinite(cell[1].median)] for line in lines]
    return [line for line in reached if len(line) > 1]


def slope_of(lines: Sequence[Line]) -> Limits:
    """Fit ln(median) along `measured` lines, with one slope and an intercept for each."""
    cells = [waits for line in lines for _, waits in line]
    x = np.concatenate([_centred([number for number, _ in line]) for line in lines])
    y = np.concatenate([_centred([math.log(waits.median) for _, waits in line]) for line in lines])
    weights = x / (x @ x)
    slope = float(weights @ y)
    margin = _margin(cells, weights)
    degrees_of_freedom = len(cells) - len(lines) - 1
    if math.isnan(margin) and degrees_of_freedom > 0:  # Lone runs scatter about the line.
        residuals = y - slope * x
        variance = residuals @ residuals / degrees_of_freedom / (x @ x)
        variance = max(variance, weights**2 @ [waits.rounding_variance for waits in cells])
        margin = stats.t.isf(_TAIL, degrees_of_freedom) * math.sqrt(variance)
    return _limits(slope, margin)


def log_rank(pairs: Sequence[tuple[Waits, Waits]]) -> float | None:
    """Return the two-sided P of the log-rank test, stratified by pair, or None without events.

    Each pair's z counts by the root of its approximate variance, as in Stouffer's method.
    """
    scores = []
    weights = []
    for first, second in pairs:
        if not (events := first.events + second.events):
            continue
        with np.errstate(invalid="ignore", divide="ignore"):
            score = stats.logrank(first.censored, second.censored).statistic
        if np.isfinite(score):
            share = len(first.times) / (len(first.times) + len(second.times))
            scores.append(score)
            weights.append(math.sqrt(events * share * (1 - share)))
    if not scores:
        return None
    return float(2 * stats.norm.sf(abs(np.dot(scores, weights)) / np.linalg.norm(weights)))


def _bound(late: Waits, early: Waits) -> float:
    """Return a lower limit of an unreached median over a reached one."""
    limits = median_of(early)
    return late.at_least / (limits.high or early.median)


def _margin(cells: Sequence[Waits], weights: np.ndarray) -> float:
    """Return half the interval of a weighted sum of ln(median), or NaN if a cell has one run."""
    sampling = weights**2 * [waits.variance for waits in cells]
    if np.isnan(sampling).any():
        return math.nan
    variance = sampling.sum() + weights**2 @ [waits.rounding_variance for waits in cells]
    noise = (sampling**2 / [waits.count - 1 for waits in cells]).sum()
    degrees_of_freedom = variance**2 / noise if noise else math.inf
    return float(stats.t.isf(_TAIL, degrees_of_freedom) * math.sqrt(variance))


def _limits(value: float, margin: float) -> Limits:
    return Limits(value) if math.isnan(margin) else Limits(value, value - margin, value + margin)


def _exponential(limits: Limits) -> Limits:
    return Limits(*(None if end is None else math.exp(end) for end in vars(limits).values()))


def _centred(numbers: Sequence[float]) -> np.ndarray:
    return np.array(numbers) - np.mean(numbers)
