"""Moments of the order parameter against the control, for one size, in every resample."""

from dataclasses import dataclass

import numpy as np

from fss import fits
from fss.bootstrap import Bootstrap
from fss.samples import Cell, Series


@dataclass(frozen=True)
class Curve:
    """Arrays are [resample, control]."""

    series: Series
    mean: np.ndarray
    central: tuple[np.ndarray, np.ndarray, np.ndarray]
    """The second, third and fourth central moments."""
    half_means: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, series: Series, bootstrap: Bootstrap) -> "Curve":
        mean, m2, m3, m4, even, odd = np.stack([_moments(c, bootstrap) for c in series.cells], -1)
        return cls(series, mean, (m2, m3, m4), (even, odd))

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
    def variance(self) -> np.ndarray:
        """The sample variance."""
        return self.central[0] * self.counts / np.maximum(self.counts - 1, 1)

    def susceptibility(self, dimension: float | None) -> np.ndarray:
        """The paper's seeds × variance, or size^dimension × variance."""
        return self.variance * (self.counts if dimension is None else self.size**dimension)

    def log_peak_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """ln of the peak variance, by a parabola through the top three, and its grid error."""
        x, y = self.controls, fits.log(self.variance)
        top = y.argmax(axis=1)
        around = top.clip(1, len(x) - 2)[:, None] + [-1, 0, 1]
        left, right = (np.diff(np.take_along_axis(y, around, axis=1)) / np.diff(x[around])).T
        before, after = np.diff(x[around]).T
        bend = (left - right) / (before + after)
        slope = left - bend * before
        inside = (top == around[:, 1]) & (bend > 0)
        missed = np.divide(slope**2, 4 * bend, out=np.zeros_like(bend), where=inside)
        # Real peaks are no parabolas, so the error is the most that any placing of the grid would
        # miss of this one. Past a factor of two a parabola means nothing.
        worst = inside * bend * ((before + after) / 4) ** 2
        return y.max(axis=1) + missed.clip(max=np.log(2)), worst.clip(max=np.log(2))

    def moment_ratio(self, origin: float = 0) -> np.ndarray:
        """⟨m⁴⟩ / ⟨m²⟩² with m measured from `origin`. It is 1 for a constant, even a zero one."""
        (m2, m3, m4), shift = self.central, self.mean - origin
        second = m2 + shift**2
        fourth = m4 + 4 * m3 * shift + 6 * m2 * shift**2 + shift**4
        ratio = np.divide(fourth, second**2, out=np.ones_like(fourth), where=second**2 > 0)
        return np.maximum(ratio, 1)

    def binder(self, origin: float = 0) -> np.ndarray:
        return 1 - self.moment_ratio(origin) / 3

    def steepest_slope(self) -> np.ndarray:
        return np.abs(np.diff(self.mean) / np.diff(self.controls)).max(axis=1)

    def cross_fitted_slope(self) -> np.ndarray:
        """The steepest slope, located with half the seeds and measured with the other half.

        The plain maximum grows with the noise, so noise that grows with size passes for sharpening.
        """
        first, second = (np.diff(mean) / np.diff(self.controls) for mean in self.half_means)
        rows, measured = np.arange(len(first)), []
        for locator, gauge in ((first, second), (second, first)):
            place = np.abs(locator).argmax(axis=1)
            measured.append(gauge[rows, place] * np.sign(locator[rows, place]))
        return np.mean(measured, axis=0)


def _moments(cell: Cell, bootstrap: Bootstrap) -> np.ndarray:
    centre = np.partition(cell.values, len(cell.values) // 2)[len(cell.values) // 2]
    x, odd = cell.values - centre, bootstrap.half(cell)
    square = x * x
    terms = np.array([np.ones_like(x), x, square, square * x, square * square, odd, odd * x])
    sums = bootstrap.sums(cell, terms)
    sums[sums[:, 0] < 2] = sums[0]  # A resample can miss nearly all of a sparse cell.
    count, total, odd_count, odd_total = sums[:, [0, 1, 5, 6]].T
    m1, r2, r3, r4 = sums[:, 1:5].T / count
    m2 = r2 - m1**2
    varies = m2 > 1e-12 * r2
    m3 = r3 - 3 * m1 * r2 + 2 * m1**3
    m4 = r4 - 4 * m1 * r3 + 6 * m1**2 * r2 - 3 * m1**4
    halves = [
        centre + np.divide(part, n, out=m1.copy(), where=n > 0)
        for part, n in ((total - odd_total, count - odd_count), (odd_total, odd_count))
    ]
    return np.array([centre + m1, m2 * varies, m3 * varies, m4 * varies, *halves])


def interpolate(x: np.ndarray, controls: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.interp` on each row of `values`."""
    left = np.clip(np.searchsorted(controls, x, side="right") - 1, 0, len(controls) - 2)
    share = (x - controls[left]) / (controls[left + 1] - controls[left])
    return values[:, left] * (1 - share) + values[:, left + 1] * share


def difference(
    a: Curve, a_values: np.ndarray, b: Curve, b_values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The controls of either curve where both are defined, and `a_values - b_values` there."""
    if np.array_equal(a.controls, b.controls):
        return a.controls, a_values - b_values
    x = np.union1d(a.controls, b.controls)
    x = x[(x >= max(a.controls[0], b.controls[0])) & (x <= min(a.controls[-1], b.controls[-1]))]
    return x, interpolate(x, a.controls, a_values) - interpolate(x, b.controls, b_values)


def zeros(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each row of `y` changes sign, by linear interpolation: the rows and the places."""
    # A row that passes through an exact zero crosses there once; one that only touches it, never.
    last = np.maximum.accumulate(np.where(y != 0, np.arange(y.shape[1]), 0), axis=1)
    sign = np.sign(np.take_along_axis(y, last, axis=1))
    rows, left = np.nonzero(sign[:, :-1] * sign[:, 1:] < 0)
    before, after = y[rows, left], y[rows, left + 1]
    return rows, x[left] + (x[left + 1] - x[left]) * before / (before - after)


def nearest(rows: np.ndarray, places: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each row, the one of its places nearest its target; NaN if it has none."""
    distance, least = np.abs(places - target[rows]), np.full(len(target), np.inf)
    np.minimum.at(least, rows, distance)
    result, best = np.full(len(target), np.nan), distance == least[rows]
    result[rows[best]] = places[best]
    return result


def level_crossing(curve: Curve, level: np.ndarray | float) -> np.ndarray:
    """The control at which the mean passes `level`, nearest its steepest step."""
    x = curve.controls
    steepest = np.abs(np.diff(curve.mean) / np.diff(x)).argmax(axis=1)
    rows, places = zeros(x, curve.mean - np.reshape(level, (-1, 1)))
    return nearest(rows, places, (x[steepest] + x[steepest + 1]) / 2)


def grid_step(curves: list[Curve]) -> float:
    return float(np.median(np.concatenate([np.diff(curve.controls) for curve in curves])))
