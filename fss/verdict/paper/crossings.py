"""Binder crossings as the paper finds them: every sign change, then the dominant branch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from fss.stats import fits
from fss.stats.curves import Curve, grid_step
from fss.stats.interpolation import Line, Zeros, find_zeros
from fss.stats.resampled import Resampled, where

_BINS_PER_STEP = 20
_MAX_BINS = 4_000
_ROUNDING = 1e-12
"""Cumulants this close are equal, as those of all cells with one constant value are."""


class Cluster(NamedTuple):
    """The number, mean and standard deviation of some crossings."""

    number: Resampled
    mean: Resampled
    spread: Resampled

    @classmethod
    def from_sums(cls, number: Resampled, total: Resampled, squares: Resampled) -> "Cluster":
        with np.errstate(invalid="ignore", divide="ignore"):
            mean = total / number
            variance = np.maximum(squares - total * mean, 0) / (number - 1)
        return cls(number, mean, where(number > 1, np.sqrt(abs(variance)), np.nan))


@dataclass(frozen=True)
class Crossings:
    """The controls at which the Binder curves of pairs of sizes cross."""

    inverse_sizes: np.ndarray
    """For each pair of sizes, one over their mean."""
    branch: Resampled
    """For each pair, its crossing on the dominant branch, or NaN."""
    everywhere: Cluster
    """The crossings on any branch."""

    @property
    def dominant(self) -> Cluster:
        """The crossings on the dominant branch, whose mean is the paper's f_c."""
        kept = np.isfinite(self.branch)
        places = where(kept, self.branch, 0)
        return Cluster.from_sums(kept.sum(), places.sum(), (places**2).sum())

    @property
    def drift(self) -> Resampled:
        """The slope of the dominant branch against inverse size."""
        return fits.line(self.inverse_sizes, self.branch).slope


def find(curves: list[Curve], branch_steps: float) -> Crossings:
    """Find every crossing of every pair of sizes, and pick out the dominant branch.

    Each pair's crossing on that branch is its nearest to the point where crossings are densest,
    provided that it is within `branch_steps` grid steps of it.
    """
    binders = [Line(curve.controls, curve.binder()) for curve in curves]
    rows = len(curves[0].mean.rows)
    step = grid_step(curves)

    # Run twice instead of kept: a fine, noisy grid has millions of crossings.
    def zeros_by_pair() -> Iterator[Zeros]:
        return (_cross(first, second) for first, second in combinations(binders, 2))

    low = min(curve.controls.min() for curve in curves)
    high = max(curve.controls.max() for curve in curves)
    width = max(step / _BINS_PER_STEP, (high - low) / _MAX_BINS)
    histogram = np.zeros((rows, round((high - low) / width) + 1))
    sums = np.zeros((3, rows))
    for zeros in zeros_by_pair():
        bins = np.rint((zeros.places - low) / width).astype(int)
        np.add.at(histogram, (zeros.rows, bins), 1)
        sums += [np.bincount(zeros.rows, zeros.places**power, rows) for power in range(3)]
    # The densest point: the mode of a Gaussian kernel estimate one grid step wide.
    density = Resampled(ndimage.gaussian_filter1d(histogram, step / width, mode="constant"))
    densest = low + width * density.argmax()
    nearest = Resampled(np.transpose([zeros.nearest(densest).rows for zeros in zeros_by_pair()]))
    branch = where(abs(nearest - densest) > branch_steps * step, np.nan, nearest)
    pairs = combinations(curves, 2)
    inverse_sizes = np.array([2 / (first.size + second.size) for first, second in pairs])
    return Crossings(inverse_sizes, branch, Cluster.from_sums(*map(Resampled, sums)))


def _cross(first: Line, second: Line) -> Zeros:
    controls, difference = first.less(second)
    return find_zeros(controls, where(abs(difference) < _ROUNDING, 0, difference))
