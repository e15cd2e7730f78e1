"""Binder crossings as the paper finds them: every sign change, then the dominant branch."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import ndimage

from fss import curves as geometry
from fss import fits
from fss.curves import Curve

_BINS_PER_STEP = 20
_MAX_BINS = 4_000


@dataclass(frozen=True)
class Crossings:
    inverse_sizes: np.ndarray
    """[pair]: one over the mean of the pair's sizes."""
    branch: np.ndarray
    """[resample, pair]: the pair's crossing on the dominant branch, or NaN."""
    count: int
    """Crossings in the data, on any branch."""
    all_mean: np.ndarray
    all_spread: np.ndarray

    @property
    def kept(self) -> np.ndarray:
        return np.isfinite(self.branch).sum(axis=1)

    @property
    def critical(self) -> np.ndarray:
        return self._summary()[0]

    @property
    def spread(self) -> np.ndarray:
        return self._summary()[1]

    @property
    def drift(self) -> np.ndarray:
        return fits.line(self.inverse_sizes, self.branch)[0]

    def _summary(self) -> tuple[np.ndarray, np.ndarray]:
        return _mean_and_spread(self.kept, np.nansum(self.branch, 1), np.nansum(self.branch**2, 1))


def find(curves: list[Curve], branch_steps: float) -> Crossings:
    binders = [(curve, curve.binder()) for curve in curves]
    resamples, step = len(curves[0].mean), geometry.grid_step(curves)

    # Run twice instead of kept: a fine, noisy grid has millions of crossings.
    def each_pair() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for a, b in combinations(binders, 2):
            yield geometry.zeros(*geometry.difference(*a, *b))

    low, high = min(c.controls[0] for c in curves), max(c.controls[-1] for c in curves)
    width = max(step / _BINS_PER_STEP, (high - low) / _MAX_BINS)
    histogram = np.zeros((resamples, round((high - low) / width) + 1))
    sums = np.zeros((3, resamples))
    for rows, places in each_pair():
        np.add.at(histogram, (rows, np.rint((places - low) / width).astype(int)), 1)
        sums += [np.bincount(rows, places**k, resamples) for k in range(3)]
    # The densest point: the mode of a Gaussian kernel estimate one grid step wide.
    density = ndimage.gaussian_filter1d(histogram, step / width, axis=1, mode="constant")
    densest = low + width * density.argmax(axis=1)
    branch = np.array([geometry.nearest(*found, densest) for found in each_pair()]).T
    branch[np.abs(branch - densest[:, None]) > branch_steps * step] = np.nan
    inverse_sizes = np.array([2 / (a.size + b.size) for a, b in combinations(curves, 2)])
    return Crossings(inverse_sizes, branch, int(sums[0, 0]), *_mean_and_spread(*sums))


def _mean_and_spread(
    count: np.ndarray, total: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = total / count
        variance = np.maximum(squares - total * mean, 0) / (count - 1)
    return mean, np.where(count > 1, np.sqrt(np.abs(variance)), np.nan)
