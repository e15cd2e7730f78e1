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
_MOST_LOG_CORRECTION = np.log(2)
"""Past a factor of two, a parabola through three points says nothing of a peak's height."""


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
    # A polynomial needs degree + 1 controls, and they must lie within three bandwidths.
    furthest_needed = np.partition(np.abs(offsets), degree, axis=1)[:, degree, None]
    bandwidths = np.maximum(bandwidth, furthest_needed / 3)
    scaled = offsets / bandwidths
    root_weights = np.sqrt(curve.counts) * np.exp(-scaled * scaled / 4)
    design = root_weights[..., None] * scaled[..., None] ** np.arange(degree + 1)
    to_coefficients = np.linalg.pinv(design) * root_weights[:, None]  # [point, power, control]
    to_value = to_coefficients[:, 0]
    to_slope = to_coefficients[:, 1] / bandwidths
    return np.array([to_value.T, to_slope.T])


def _thinned(controls: np.ndarray) -> np.ndarray:
    """Select at most `_MOST_POINTS` of the controls, evenly by index."""
    indices = np.linspace(0, len(controls) - 1, min(len(controls), _MOST_POINTS))
    return controls[indices.round().astype(int)]


def _bandwidth(curve: Curve, at: np.ndarray) -> float:
    """Choose the bandwidth as a share of the width of the variance's peak.

    The width depends on the smoothing, so this iterates. It starts from a wide kernel, so that a
    narrow spike of noise is not taken for the peak.
    """
    bandwidth = np.ptp(at) / 4
    for _ in range(_REFINEMENTS):
        weights, _ = local_fit(curve, at, bandwidth, degree=2)
        variance = (curve.variance.value @ weights).clip(min=0)
        if np.ptp(variance) <= 1e-9 * variance.max():
            break  # A flat variance has no peak.
        shape = (variance - variance.min()) / np.ptp(variance)
        peak_width = np.trapezoid(shape**2, at)
        bandwidth = peak_width / _BANDWIDTHS_PER_PEAK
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
        log_variance = fits.log(self.variance)
        highest = log_variance.argmax()
        middle = highest.at_least(1).at_most(len(self.controls) - 2)
        three_points = middle + np.array([-1, 0, 1])
        spacings = three_points.look_up(self.controls).diff()
        left_spacing, right_spacing = spacings
        left_slope, right_slope = log_variance.at(three_points).diff() / spacings

        # At a distance d from the middle point, the parabola has risen by slope · d − bend · d².
        span = left_spacing + right_spacing
        bend = (left_slope - right_slope) / span
        slope = left_slope - bend * left_spacing
        has_vertex = (highest == middle) & (bend > 0)
        rise_to_vertex = where(has_vertex, slope**2 / where(has_vertex, 4 * bend, 1), 0)
        # Real peaks are no parabolas, so the error is the most that any placing of the grid would
        # miss of this one.
        grid_error = where(has_vertex, bend * (span / 4) ** 2, 0)
        return Peak(
            log_variance.max() + rise_to_vertex.at_most(_MOST_LOG_CORRECTION),
            grid_error.at_most(_MOST_LOG_CORRECTION),
        )

    def cross_fitted_slope(self, bandwidth: float) -> Resampled:
        """Estimate the mean's steepest slope: locate it with half the seeds, measure with the rest.

        The halves then swap, and the two results are averaged. The plain maximum grows with the
        noise, so noise that grows with size would pass for sharpening.
        """

        def measured(locating: Resampled, measuring: Resampled) -> Resampled:
            steepest = abs(locating).argmax()
            return measuring.at(steepest) * np.sign(locating.at(steepest))

        curve = self.curve
        middles = (curve.controls[:-1] + curve.controls[1:]) / 2
        _, to_slopes = local_fit(curve, _thinned(middles), bandwidth, degree=1)
        # Less its first value, a constant mean has slopes of exactly 0.
        even_slopes = (curve.even_mean - curve.even_mean[0]).dot(to_slopes)
        odd_slopes = (curve.odd_mean - curve.odd_mean[0]).dot(to_slopes)
        return (measured(even_slopes, odd_slopes) + measured(odd_slopes, even_slopes)) / 2


def pool(curve: Curve) -> Pooled:
    controls = _thinned(curve.controls)
    bandwidth = _bandwidth(curve, controls)
    weights, _ = local_fit(curve, controls, bandwidth, degree=2)
    variance = curve.variance.dot(weights).at_least(0)
    return Pooled(curve, bandwidth, controls, curve.mean.dot(weights), variance)
