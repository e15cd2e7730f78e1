"""A curve with the evidence of neighbouring controls pooled, by local polynomial fits.

Neighbours count by their distance in widths of the variance's peak, not in steps of the grid. So
a finer grid only puts more samples into each estimate.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fss.stats import fits
from fss.stats.curves import Curve
from fss.stats.resampled import Resampled, where

_MOST_POINTS = 100
_BANDWIDTHS_PER_PEAK = 2.5
"""A Gaussian peak then loses a twentieth of its height, at every size alike."""
_REFINEMENTS = 5


class Peak(NamedTuple):
    log_variance: Resampled
    grid_error: Resampled
    """How much of the peak's logarithm the spacing of the controls could hide."""


def local_fit(curve: Curve, at: np.ndarray, bandwidth: float, degree: int) -> np.ndarray:
    """[derivative, control, point]: weights that give a fit's value and slope `at` these points.

    The kernel is Gaussian (Fan and Gijbels, 1996). It widens where it would hold too few controls.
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
    places = np.linspace(0, len(controls) - 1, min(len(controls), _MOST_POINTS))
    return controls[places.round().astype(int)]


def _between(controls: np.ndarray) -> np.ndarray:
    return _thinned((controls[:-1] + controls[1:]) / 2)


def _bandwidth(curve: Curve, at: np.ndarray) -> float:
    """A share of the width of the variance's peak. Found from above, noise cannot shrink it."""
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
    curve: Curve
    bandwidth: float
    controls: np.ndarray
    """The curve's own, or an even selection of very many."""
    mean: Resampled
    variance: Resampled

    @classmethod
    def of(cls, curve: Curve) -> "Pooled":
        controls = _thinned(curve.controls)
        bandwidth = _bandwidth(curve, controls)
        weights, _ = local_fit(curve, controls, bandwidth, 2)
        variance = curve.variance.dot(weights).at_least(0)
        return cls(curve, bandwidth, controls, curve.mean.dot(weights), variance)

    def peak(self) -> Peak:
        """Of the variance, by a parabola through the logarithms of the top three."""
        y = fits.log(self.variance)
        top = y.argmax()
        middle = top.at_least(1).at_most(len(self.controls) - 2)
        around = middle + np.array([-1, 0, 1])
        steps = around.look_up(self.controls).diff()
        left, right = y.at(around).diff() / steps
        before, after = steps
        bend = (left - right) / (before + after)
        slope = left - bend * before
        inside = (top == middle) & (bend > 0)
        missed = where(inside, slope**2 / where(inside, 4 * bend, 1), 0)
        # Real peaks are no parabolas, so the error is the most that any placing of the grid would
        # miss of this one. Past a factor of two a parabola means nothing.
        worst = where(inside, bend * ((before + after) / 4) ** 2, 0)
        return Peak(y.max() + missed.at_most(np.log(2)), worst.at_most(np.log(2)))

    def cross_fitted_slope(self, bandwidth: float) -> Resampled:
        """The steepest slope, located with half the seeds and measured with the other half.

        The plain maximum grows with the noise, so noise that grows with size passes for sharpening.
        """

        def measured(locator: Resampled, gauge: Resampled) -> Resampled:
            place = abs(locator).argmax()
            return gauge.at(place) * np.sign(locator.at(place))

        curve = self.curve
        _, weights = local_fit(curve, _between(curve.controls), bandwidth, 1)
        even, odd = ((x - x[0]).dot(weights) for x in (curve.even_mean, curve.odd_mean))
        return (measured(even, odd) + measured(odd, even)) / 2
