"""The midpoint and the width of one rise: a mean that goes from 0 to 1 along the control.

The posterior is computed on a grid of curves, in several shapes. Unlike a best fit, it stays honest
where the controls step over the rise or miss it, so it also tells a campaign where to look. Its
likelihood is quasi-binomial (Wedderburn, Biometrika 61, 439, 1974).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from fss.stats.resampled import Resampled

SHAPE_ERROR = 0.005
"""A true mean may lie about this far from every curve of the grid, however many samples it has."""
QUARTILE_ERROR = 0.04
"""So may its quartiles, by this share of its width."""
_LAPSE = 0.002
"""No curve comes nearer than this to 0 or 1, so that one stray sample cannot decide the width."""
_NEAR_AN_END = 0.02
"""A mean nearer than this to 0 or 1 is given the binomial variance of one that is this near."""
_FLAT = 0.05
"""A mean this near to 0 or 1 lies on the rise's foot or its top."""
_PRIOR_SPREAD = 1.5
"""The prior's standard deviation of ln(width). Its median is a fifth of the cells' span."""
_MOST_WIDTH_ERROR = 0.55
"""With a larger error in ln(width), the data only bound the width from above."""
_CLEAR_GAIN = 3
"""The gain in log-likelihood over a constant that shows a rise."""
_CENTRES = 31
_WIDTHS = 17
"""The grid of curves has every pair of so many centres and so many widths, in each shape."""
_ZOOMS = 4
"""The grid is laid out so many times, each time over the bulk of the last one's posterior."""
_TYPICAL_CURVES = 60

_QUARTERS = np.array([0.25, 0.5, 0.75])


class _Shape(NamedTuple):
    """A distribution, whose cumulative function is the shape of a rise."""

    cdf: Callable[[np.ndarray], np.ndarray]
    quartiles: np.ndarray
    is_in_control: bool = False
    """Whether it is a function of the control itself, even where the axis is its logarithm."""

    def mirrored(self) -> "_Shape":
        return _Shape(lambda z: 1 - self.cdf(-z), -self.quartiles[::-1])


_LOGISTIC = _Shape(special.expit, special.logit(_QUARTERS))
_NORMAL = _Shape(special.ndtr, special.ndtri(_QUARTERS))
_GUMBEL = _Shape(lambda z: np.exp(-np.exp(-z)), -np.log(-np.log(_QUARTERS)))
_SHAPES = (
    _LOGISTIC,
    _LOGISTIC._replace(is_in_control=True),
    _NORMAL,
    _NORMAL._replace(is_in_control=True),
    _GUMBEL,
    _GUMBEL.mirrored(),
)
_IS_IN_CONTROL = np.array([shape.is_in_control for shape in _SHAPES])
_QUARTILES = np.array([shape.quartiles for shape in _SHAPES])


class Axis(NamedTuple):
    """The scale on which rises are fitted. Along it they always go up."""

    is_logarithmic: bool
    direction: int
    """1 if the mean rises with the control, and −1 if it falls."""

    def position(self, controls: np.ndarray) -> np.ndarray:
        return self.direction * (np.log(controls) if self.is_logarithmic else controls)

    def control(self, positions: np.ndarray) -> np.ndarray:
        signed = self.direction * positions
        return np.exp(signed) if self.is_logarithmic else signed


class Cells(NamedTuple):
    """The data of one rise, in increasing order of position, on a scale from 0 to 1."""

    positions: np.ndarray
    means: Resampled
    counts: np.ndarray
    """The numbers of independent samples."""
    dispersion: float
    """The variance of a sample over m(1 − m), where m is its mean. It is 1 for yes or no."""


class Curves(NamedTuple):
    """Curves that go from 0 to 1. Each is halfway up at its centre."""

    shape: np.ndarray
    """Each curve's index into `_SHAPES`."""
    centre: np.ndarray
    width: np.ndarray
    """The distance along the axis from a quarter of the rise to three quarters."""

    def heights(self, positions: np.ndarray, axis: Axis) -> np.ndarray:
        """Return each curve's height at these positions, as [curve, position]."""
        offsets = positions - self.centre[:, None]
        if axis.is_logarithmic:
            # For a shape in the control, the offset is (control − midpoint) / midpoint.
            is_in_control = _IS_IN_CONTROL[self.shape]
            log_ratios = axis.direction * offsets[is_in_control].clip(-50, 50)
            offsets[is_in_control] = axis.direction * np.expm1(log_ratios)
        in_widths = offsets / self.width[:, None]
        lower, median, upper = _QUARTILES[self.shape].T[..., None]
        arguments = (median + (upper - lower) * in_widths).clip(-100, 100)
        heights = np.empty_like(arguments)
        for index in np.unique(self.shape):
            has_shape = self.shape == index
            heights[has_shape] = _SHAPES[index].cdf(arguments[has_shape])
        return _LAPSE + (1 - 2 * _LAPSE) * heights

    def log_relative_widths(self, axis: Axis) -> np.ndarray:
        """Return ln(width / midpoint) in the control, or ln(width) on a linear axis."""
        if not axis.is_logarithmic:
            return np.log(self.width)
        lower, median, upper = _QUARTILES[self.shape].T
        scale = axis.direction * self.width.clip(max=100) / (upper - lower)
        # Each is (quartile − midpoint) / midpoint, in the control.
        to_upper = np.expm1(scale * (upper - median))
        to_lower = np.expm1(scale * (lower - median))
        widths = np.where(_IS_IN_CONTROL[self.shape], self.width, np.abs(to_upper - to_lower))
        return np.log(widths)


@dataclass(frozen=True)
class Rise:
    """The posterior of one rise, with its midpoint and width in every resample."""

    axis: Axis
    cells: Cells
    curves: Curves
    weights: np.ndarray
    """The posterior probability of each curve."""
    centre: Resampled
    """The midpoint's position on the axis."""
    log_width: Resampled
    """As in `Curves.log_relative_widths`."""
    is_inside: bool
    """Whether the means clearly rise, and pass a half between two of the controls."""

    @cached_property
    def covariance(self) -> np.ndarray:
        """The posterior covariance of the centre and the logarithm of the width."""
        parameters = [self.curves.centre, np.log(self.curves.width)]
        return np.cov(parameters, aweights=self.weights, ddof=0) + 1e-14 * np.eye(2)

    @property
    def is_resolved(self) -> bool:
        """Whether the width is measured. Where the controls step over the rise, it is not."""
        return self.is_inside and bool(self.covariance[1, 1] < _MOST_WIDTH_ERROR**2)

    @cached_property
    def typical_curves(self) -> Curves:
        """A few curves that stand for the posterior, each with equal weight."""
        quantiles = (np.arange(_TYPICAL_CURVES) + 0.5) / _TYPICAL_CURVES
        chosen = np.searchsorted(self.weights.cumsum(), quantiles)
        return Curves(*(field[chosen] for field in self.curves))

    def predict(self, positions: np.ndarray) -> np.ndarray:
        """Return the posterior mean of the height at each position."""
        return self.typical_curves.heights(positions, self.axis).mean(axis=0)

    def positions_at(self, heights: np.ndarray) -> np.ndarray:
        """Invert `predict`."""
        _, centre, width = self.typical_curves
        positions = np.linspace((centre - 3 * width).min(), (centre + 3 * width).max(), 300)
        return np.interp(heights, self.predict(positions), positions)

    def information(self, positions: np.ndarray) -> np.ndarray:
        """Return the Fisher information of one yes or no at each position, as [position, 2, 2].

        It is that of a logistic curve, on the parameters of `covariance`, and is averaged over the
        posterior.
        """
        centre = self.typical_curves.centre[:, None]
        width = self.typical_curves.width[:, None]
        steepness = np.log(9) / width  # The logit grows by ln 9 between the quartiles.
        logits = steepness * (positions - centre)
        variances = special.expit(logits) * special.expit(-logits)
        # The logit's derivatives by the two parameters, but for a sign that they share.
        gradients = np.stack(np.broadcast_arrays(steepness, logits), axis=-1)
        return np.einsum("cp,cpi,cpj->pij", variances, gradients, gradients) / len(centre)


def effective_counts(counts: np.ndarray, dispersion: float, means: np.ndarray) -> np.ndarray:
    """Return how many yeses and noes would give each mean as precisely as its samples do."""
    level = means.clip(_NEAR_AN_END, 1 - _NEAR_AN_END)
    binomial_variance = level * (1 - level)
    return counts / (dispersion + counts * SHAPE_ERROR**2 / binomial_variance)


def fit(all_cells: Cells, axis: Axis, random: np.random.Generator) -> Rise:
    """Compute a rise's posterior, and carry the cells' resamples over to its two parameters."""
    cells = _near_the_rise(all_cells)
    means = cells.means.value
    counts = effective_counts(cells.counts, cells.dispersion, means)
    curves, heights, misfit = _zoom_in(axis, cells.positions, means, counts)
    counts = counts / misfit
    log_likelihoods = _log_likelihood(heights, means, counts)
    weights = special.softmax(log_likelihoods + _log_prior(curves, np.ptp(cells.positions)))

    scores = counts * special.logit(heights)
    log_width = _resampled(curves.log_relative_widths(axis), weights, scores, cells.means, random)
    centre = _resampled(curves.centre, weights, scores, cells.means, random)
    width = weights @ curves.width
    centre_error, log_width_error = _errors_of_shape(cells.positions, centre.value, width)
    resamples = len(centre.draws)
    centre = centre + centre_error * unit_noise(resamples, random)
    log_width = log_width + log_width_error * unit_noise(resamples, random)

    constant = np.average(means, weights=counts).clip(_LAPSE, 1 - _LAPSE)
    gain = log_likelihoods.max() - _log_likelihood(np.full_like(means, constant), means, counts)
    is_inside = (
        means.min() < 0.5 < means.max()
        and gain > _CLEAR_GAIN
        and all_cells.positions[0] <= centre.value <= all_cells.positions[-1]
    )
    return Rise(axis, all_cells, curves, weights, centre, log_width, bool(is_inside))


def _near_the_rise(cells: Cells) -> Cells:
    """Leave out the cells past the first two on the rise's foot, and on its top.

    Seeds that fail far beyond a threshold, as some do, must not pass for a wider one.
    """
    means = cells.means.value
    # The cumulative sum falls while the means are below a half, so it is least where they cross.
    above_half = np.sqrt(cells.counts) * (means - 0.5)
    crossing = int(np.r_[0, above_half.cumsum()].argmin())
    on_foot = np.flatnonzero(means[:crossing] < _FLAT)
    on_top = crossing + np.flatnonzero(means[crossing:] > 1 - _FLAT)
    first = on_foot[-2] if len(on_foot) > 1 else 0
    last = on_top[1] if len(on_top) > 1 else len(means) - 1
    kept = slice(first, last + 1)
    return Cells(cells.positions[kept], cells.means[kept], cells.counts[kept], cells.dispersion)


def _zoom_in(
    axis: Axis, positions: np.ndarray, means: np.ndarray, counts: np.ndarray
) -> tuple[Curves, np.ndarray, float]:
    """Narrow a grid of curves down to the bulk of the posterior.

    Returns the curves, their heights, and the misfit, by which the counts must be divided. It is
    the best curve's deviance per degree of freedom, as in Birge's ratio, and at least 1.
    """
    span = float(np.ptp(positions) or 1)
    centre_range = (positions[0] - span / 2, positions[-1] + span / 2)
    width_range = (span / 1_000, 4 * span)
    saturated = _log_likelihood(means.clip(_LAPSE, 1 - _LAPSE), means, counts)
    degrees_of_freedom = max(1, len(means) - 2)
    deviance_error = np.sqrt(2 * degrees_of_freedom)
    for zoom in range(1, _ZOOMS + 1):
        has_all_shapes = zoom >= _ZOOMS - 1  # One is enough to find the rise, and is quicker.
        shapes = np.arange(len(_SHAPES) if has_all_shapes else 1)
        centres = np.linspace(*centre_range, _CENTRES)
        widths = np.geomspace(*width_range, _WIDTHS)
        shape, centre, width = np.meshgrid(shapes, centres, widths, indexing="ij")
        curves = Curves(shape.ravel(), centre.ravel(), width.ravel())

        heights = curves.heights(positions, axis)
        log_likelihoods = _log_likelihood(heights, means, counts)
        deviance = 2 * (saturated - log_likelihoods.max())
        # Chance alone raises the deviance by about its standard error, which is no misfit.
        misfit = max(1, (deviance - deviance_error) / degrees_of_freedom)
        weights = special.softmax(log_likelihoods / misfit + _log_prior(curves, span))

        by_centre_and_width = weights.reshape(-1, _CENTRES, _WIDTHS).sum(axis=0)
        centre_range = _bulk(centres, by_centre_and_width.sum(axis=1))
        if zoom > 1:  # A narrow curve cannot show its worth until the centres lie close.
            width_range = _bulk(widths, by_centre_and_width.sum(axis=0))
    return curves, heights, misfit


def _errors_of_shape(positions: np.ndarray, centre: float, width: float) -> tuple[float, float]:
    """Return the errors of a centre and of ln(width) from not knowing the curve between the cells.

    They are large for a jump between two cells, and fade quickly as the rise spans more of them.
    """
    after = np.searchsorted(positions, centre).clip(1, len(positions) - 1)
    spacing = (positions[after] - positions[after - 1]) or width
    of_centre = spacing / 5 * np.exp(-2 * width / spacing)
    of_log_width = 3.5 * np.exp(-5 * width / spacing)
    return np.hypot(of_centre, QUARTILE_ERROR * width), np.hypot(of_log_width, QUARTILE_ERROR)


def _log_likelihood(heights: np.ndarray, means: np.ndarray, counts: np.ndarray) -> np.ndarray:
    yeses = counts * means
    noes = counts * (1 - means)
    return np.log(heights) @ yeses + np.log1p(-heights) @ noes


def _log_prior(curves: Curves, span: float) -> np.ndarray:
    """Return the log-normal prior on the width. That on the centre and the shape is flat."""
    z_scores = np.log(5 * curves.width / (span or 1)) / _PRIOR_SPREAD
    return -(z_scores**2) / 2


def _bulk(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Return the two of these ascending values that enclose nearly all of the weight."""
    first, last = np.searchsorted(weights.cumsum(), [1e-4, 1 - 1e-4])
    return values[max(first - 1, 0)], values[min(last + 1, len(values) - 1)]


def _resampled(
    parameter: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    means: Resampled,
    random: np.random.Generator,
) -> Resampled:
    """Return a parameter's posterior mean, moved in each resample by its slope in the cells' means.

    That slope is a posterior covariance (Efron, J. R. Stat. Soc. B 77, 617, 2015). The resamples
    keep what seeds share between cells and times. They cannot show the error from the spacing of
    the controls or from the shape, so noise raises their variance to the posterior's.

    `scores` are the derivatives of the log-likelihood by the means, as [curve, cell].
    """
    estimate = weights @ parameter
    deviations = parameter - estimate
    slopes = (weights * deviations) @ scores
    shifts = (means - means.value).dot(slopes)
    posterior_variance = weights @ deviations**2
    lacking_variance = max(0, posterior_variance - shifts.error**2)
    return estimate + shifts + np.sqrt(lacking_variance) * unit_noise(len(shifts.draws), random)


def unit_noise(resamples: int, random: np.random.Generator) -> Resampled:
    """Return a statistic that is 0 in the data, with a standard error of exactly 1."""
    draws = random.standard_normal(resamples)
    return Resampled(np.r_[0, (draws - draws.mean()) / draws.std(ddof=1)])
