"""Linear interpolation of resampled curves: their values, differences and zeros."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fss.stats.resampled import Resampled, where


class Line(NamedTuple):
    """A piecewise linear function, through `values` at the increasing `controls`."""

    controls: np.ndarray
    values: Resampled

    def at(self, x: np.ndarray | Resampled) -> Resampled:
        """Interpolate at fixed controls, or at one control that differs between resamples.

        Beyond the ends, the first or the last segment is extended.
        """
        if isinstance(x, Resampled):
            return Resampled(self.at(x.rows).rows.diagonal())
        controls = self.controls
        left = np.clip(np.searchsorted(controls, x, side="right") - 1, 0, len(controls) - 2)
        share = (x - controls[left]) / (controls[left + 1] - controls[left])
        return self.values[left] * (1 - share) + self.values[left + 1] * share

    def covers(self, x: np.ndarray) -> np.ndarray:
        return (x >= self.controls.min()) & (x <= self.controls.max())

    def inside(self, x: np.ndarray) -> Resampled:
        """Interpolate at fixed controls, with NaN at those beyond the ends."""
        return where(self.covers(x), self.at(x), np.nan)

    def less(self, other: "Line") -> "Line":
        """Subtract another line, at the controls of either one where both are defined."""
        ours = self.controls
        theirs = other.controls
        if np.array_equal(ours, theirs):
            return Line(ours, self.values - other.values)
        either = np.union1d(ours, theirs)
        shared = either[self.covers(either) & other.covers(either)]
        return Line(shared, self.at(shared) - other.at(shared))


@dataclass(frozen=True)
class Zeros:
    """The controls at which a piecewise linear function changes sign, in every resample.

    Their number differs between resamples, so they are kept in one flat list.
    """

    rows: np.ndarray
    """For each zero, the row of `Resampled.rows` that it belongs to."""
    places: np.ndarray
    """For each zero, its control."""

    def nearest(self, target: Resampled) -> Resampled:
        """Return each resample's zero that is nearest to `target`, or NaN where it has none."""
        count = len(target.rows)
        distance = np.abs(self.places - target.rows[self.rows])
        least = np.full(count, np.inf)
        np.minimum.at(least, self.rows, distance)
        is_nearest = distance == least[self.rows]
        result = np.full(count, np.nan)
        result[self.rows[is_nearest]] = self.places[is_nearest]
        return Resampled(result)


def find_zeros(controls: np.ndarray, values: Resampled) -> Zeros:
    """Find where the piecewise linear function through these values changes sign."""
    y = values.rows
    # A line through an exact zero crosses there once; one that only touches it, never.
    last_nonzero = np.maximum.accumulate(np.where(y != 0, np.arange(y.shape[1]), 0), axis=1)
    sign = np.sign(np.take_along_axis(y, last_nonzero, axis=1))
    rows, left = np.nonzero(sign[:, :-1] * sign[:, 1:] < 0)
    before = y[rows, left]
    after = y[rows, left + 1]
    spacing = controls[left + 1] - controls[left]
    return Zeros(rows, controls[left] + spacing * before / (before - after))
