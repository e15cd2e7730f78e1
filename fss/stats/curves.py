"""Moments of the order parameter against the control, for one size, in every resample."""

from dataclasses import dataclass

import numpy as np

from fss.stats.bootstrap import Bootstrap
from fss.stats.interpolation import find_zeros
from fss.stats.resampled import Resampled, where
from fss.stats.samples import Cell, Series


@dataclass(frozen=True)
class Curve:
    """The moments of one size's samples. Each is a vector over the controls."""

    series: Series
    mean: Resampled
    second: Resampled
    """The second central moment, ⟨(m − ⟨m⟩)²⟩."""
    third: Resampled
    """The third central moment."""
    fourth: Resampled
    """The fourth central moment."""
    even_mean: Resampled
    """The mean of the seeds to which `Bootstrap.half` gives 0."""
    odd_mean: Resampled
    """The mean of the other seeds."""

    @property
    def size(self) -> float:
        return self.series.size

    @property
    def controls(self) -> np.ndarray:
        return self.series.controls

    @property
    def counts(self) -> np.ndarray:
        return np.array([len(cell.values) for cell in self.series.cells])

    @property
    def variance(self) -> Resampled:
        """The unbiased sample variance."""
        return self.second * self.counts / np.maximum(self.counts - 1, 1)

    @property
    def slopes(self) -> Resampled:
        """The slope of the mean between each two neighbouring controls."""
        return self.mean.diff() / np.diff(self.controls)

    def bimodality(self) -> Resampled:
        """Return Sarle's bimodality coefficient, (skewness² + 1) / kurtosis, or 0 for a constant.

        It is 1/3 for a Gaussian. By Pearson's inequality it is at most 1, which only two points
        reach, in whatever proportion.
        """
        skew_term = (self.third / self.second.at_least(1e-150)) ** 2 * self.second
        return (skew_term + self.second**2) / self.fourth.at_least(1e-300)

    def moment_ratio(self, origin: float = 0) -> Resampled:
        """Return ⟨m⁴⟩ / ⟨m²⟩², with m measured from `origin`. It is 1 for any constant, even 0."""
        shift = self.mean - origin
        squared_second = (self.second + shift**2) ** 2
        fourth = self.fourth + 4 * self.third * shift + 6 * self.second * shift**2 + shift**4
        defined = squared_second > 0
        return where(defined, fourth / where(defined, squared_second, 1), 1).at_least(1)

    def binder(self, origin: float = 0) -> Resampled:
        """Return the cumulant U₄ = 1 − ⟨m⁴⟩ / (3 ⟨m²⟩²) of Binder (1981), about `origin`."""
        return 1 - self.moment_ratio(origin) / 3

    def steepest_slope(self) -> Resampled:
        return abs(self.slopes).max()

    def level_crossing(self, level: Resampled | float) -> Resampled:
        """Return the control at which the mean passes `level`, or NaN if it never does.

        Of several crossings, take the one nearest to where the mean is steepest.
        """
        middles = (self.controls[:-1] + self.controls[1:]) / 2
        steepest = abs(self.slopes).argmax().look_up(middles)
        return find_zeros(self.controls, self.mean - level).nearest(steepest)

    def midpoint(self) -> Resampled:
        """Return the control at which the mean is halfway between its least and its greatest."""
        return self.level_crossing((self.mean.min() + self.mean.max()) / 2)


def measure_curve(series: Series, bootstrap: Bootstrap) -> Curve:
    moments = np.stack([_moments(cell, bootstrap) for cell in series.cells], axis=-1)
    return Curve(series, *map(Resampled, moments))


def _moments(cell: Cell, bootstrap: Bootstrap) -> np.ndarray:
    """Compute a `Curve`'s six statistics for one cell, as [statistic, row of `Resampled.rows`].

    The powers are taken about the median, so that a large mean costs no precision.
    """
    middle = len(cell.values) // 2
    median = np.partition(cell.values, middle)[middle]
    x = cell.values - median
    square = x * x
    is_odd = bootstrap.half(cell)
    terms = [np.ones_like(x), x, square, square * x, square * square, is_odd, is_odd * x]
    sums = bootstrap.sums(cell, np.array(terms))
    has_too_few = sums[0] < 2  # A resample can miss nearly all of a sparse cell.
    sums = where(has_too_few, sums.value, sums)
    count, total, squares, cubes, fourth_powers, odd_count, odd_total = sums.rows.T

    mean = total / count
    raw_second = squares / count
    raw_third = cubes / count
    raw_fourth = fourth_powers / count
    second = raw_second - mean**2
    third = raw_third - 3 * mean * raw_second + 2 * mean**3
    fourth = raw_fourth - 4 * mean * raw_third + 6 * mean**2 * raw_second - 3 * mean**4
    is_more_than_rounding = second > 1e-12 * raw_second
    central = np.where(is_more_than_rounding, [second, third, fourth], 0)

    # A half that has no sample takes the mean of the whole.
    even_count = count - odd_count
    even_mean = np.divide(total - odd_total, even_count, out=mean.copy(), where=even_count > 0)
    odd_mean = np.divide(odd_total, odd_count, out=mean.copy(), where=odd_count > 0)
    return np.array([median + mean, *central, median + even_mean, median + odd_mean])


def grid_step(curves: list[Curve]) -> float:
    """Return the median spacing of the controls, over all sizes."""
    return float(np.median(np.concatenate([np.diff(curve.controls) for curve in curves])))
