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
        x, steepest = self.controls, abs(self.slopes).argmax()
        return find_zeros(x, self.mean - level).nearest(steepest.look_up((x[:-1] + x[1:]) / 2))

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
    centre = np.partition(cell.values, len(cell.values) // 2)[len(cell.values) // 2]
    x, odd = cell.values - centre, bootstrap.half(cell)
    square = x * x
    terms = np.array([np.ones_like(x), x, square, square * x, square * square, odd, odd * x])
    sums = bootstrap.sums(cell, terms)
    drawn, *_ = sums
    too_few = drawn < 2  # A resample can miss nearly all of a sparse cell.
    count, total, *higher, odd_count, odd_total = where(too_few, sums.value, sums).rows.T
    m1, r2, r3, r4 = (power / count for power in (total, *higher))
    m2 = r2 - m1**2
    m3 = r3 - 3 * m1 * r2 + 2 * m1**3
    m4 = r4 - 4 * m1 * r3 + 6 * m1**2 * r2 - 3 * m1**4
    central = np.where(m2 > 1e-12 * r2, [m2, m3, m4], 0)
    halves = [
        centre + np.divide(part, n, out=m1.copy(), where=n > 0)
        for part, n in ((total - odd_total, count - odd_count), (odd_total, odd_count))
    ]
    return np.array([centre + m1, *central, *halves])


def grid_step(curves: list[Curve]) -> float:
    """Return the median spacing of the controls, over all sizes."""
    return float(np.median(np.concatenate([np.diff(curve.controls) for curve in curves])))
