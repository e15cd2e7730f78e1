"""Smoothing of a curve by local polynomial regression, which pools neighbouring controls.

The bandwidth is a share of the width of the variance's peak, and not a number of grid points. A
finer grid therefore only puts more samples into each estimate.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fss.stats import fits
from fss.stats.curves import Curve
from fss.stats.resampled import Resampled, where

_MOST_POINTS = 100
_BANDWIDTHS_PER_PEAK = 2.5
"""The peak's width over the bandwidth. A Gaussian peak loses 5% of its height at every size."""
_REFINEMENTS = 5


class Peak(NamedTuple):
    """The height of the variance's peak."""

    log_variance: Resampled
    grid_error: Resampled
    """How much of `log_variance` the spacing of the controls could hide."""


def local_fit(curve: Curve, at: np.ndarray, bandwidth: float, degree: int) -> np.ndarray:
    """Return the linear weights that give a local polynomial's value and slope `at` these points.

    The result is indexed [value or slope, control, point]. The kernel is Gaussian (Fan and Gijbels,
    1996), and each control also counts by its number of samples. The kernel widens where it would
    hold too few controls for the `degree`.
    """
    offsets = curve.controls - at[:, None]
    needed = np.partition(np.abs(offsets), degree, axis=1)[:, degree, None]
    reach = np.maximum(bandwidth, needed / 3)
    u = offsets / reach
    root = np.sqrt(curve.counts) * np.exp(-u * u / 4)
    design = root[..., None] * u[..., None] ** np.arange(degree + 1)
    value, slope, *_ = np.moveaxis(np.linalg.pinv(design) * root[:, None], 1, 0)
    return np.array([value.T, (slope / reach).T])


def _thinned(controls: np.ndarray) -> np.ndarray:
    """Select at most `_MOST_POINTS` of the controls, evenly by index."""
    indices = np.linspace(0, len(controls) - 1, min(len(controls), _MOST_POINTS))
    return controls[indices.round().astype(int)]


def _between(controls: np.ndarray) -> np.ndarray:
    """Return the points halfway between neighbouring controls, thinned."""
    return _thinned((controls[:-1] + controls[1:]) / 2)


def _bandwidth(curve: Curve, at: np.ndarray) -> float:
    """Choose the bandwidth as a share of the width of the variance's peak.

    The width depends on the smoothing, so this iterates. It starts from a wide kernel, so that a
    narrow spike of noise is not taken for the peak.
    """
    bandwidth = np.ptp(at) / 4
    for _ in range(_REFINEMENTS):
        weights, _ = local_fit(curve, at, bandwidth, 2)
        variance = (curve.variance.value @ weights).clip(min=0)
        if np.ptp(variance) <= 1e-9 * variance.max():
            break
        shape = (variance - variance.min()) / np.ptp(variance)
        bandwidth = np.trapezoid(shape**2, at) / _BANDWIDTHS_PER_PEAK
    return float(bandwidth)


@dataclass(frozen=True)
class Pooled:
    """One size's mean and variance, smoothed by local quadratic regression."""

    curve: Curve
    bandwidth: float
    controls: np.ndarray
    """Where the smoothed values are given: the curve's controls, thinned if they are many."""
    mean: Resampled
    variance: Resampled

    def peak(self) -> Peak:
        """Estimate the variance's peak, by a parabola in ln variance through the highest point.

        The parabola also passes through that point's two neighbours. A peak at an end of the grid
        is taken as it is.
        """
        y = fits.log(self.variance)
        top = y.argmax()
        middle = top.at_least(1).at_most(len(self.controls) - 2)
        around = middle + np.array([-1, 0, 1])
        spacings = around.look_up(self.controls).diff()
        left, right = y.at(around).diff() / spacings
        before, after = spacings
        bend = (left - right) / (before + after)
        slope = left - bend * before
        inside = (top == middle) & (bend > 0)
        missed = where(inside, slope**2 / where(inside, 4 * bend, 1), 0)
        # Real peaks are no parabolas, so the error is the most that any placing of the grid would
        # miss of this one. Past a factor of two a parabola means nothing.
        worst = where(inside, bend * ((before + after) / 4) ** 2, 0)
        return Peak(y.max() + missed.at_most(np.log(2)), worst.at_most(np.log(2)))

    def cross_fitted_slope(self, bandwidth: float) -> Resampled:
        """Estimate the mean's steepest slope: locate it with half the seeds, measure with the rest.

        The halves then swap, and the two results are averaged. The plain maximum grows with the
        noise, so noise that grows with size would pass for sharpening.
        """

        def measured(locating: Resampled, measuring: Resampled) -> Resampled:
            steepest = abs(locating).argmax()
            return measuring.at(steepest) * np.sign(locating.at(steepest))

        curve = self.curve
        _, weights = local_fit(curve, _between(curve.controls), bandwidth, 1)
        even, odd = ((x - x[0]).dot(weights) for x in (curve.even_mean, curve.odd_mean))
        return (measured(even, odd) + measured(odd, even)) / 2


def pool(curve: Curve) -> Pooled:
    controls = _thinned(curve.controls)
    bandwidth = _bandwidth(curve, controls)
    weights, _ = local_fit(curve, controls, bandwidth, 2)
    variance = curve.variance.dot(weights).at_least(0)
    return Pooled(curve, bandwidth, controls, curve.mean.dot(weights), variance)
