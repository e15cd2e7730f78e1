"""The means that are collapsed, and the checking and mending of their standard errors."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, stats

_STENCIL = 5
"""A fourth difference takes this many neighbouring points."""
_NEIGHBOURHOOD = 7
_ENOUGH_DEGREES_OF_FREEDOM = 100
"""Errors with this many degrees of freedom raise χ² by only 2%, as Student's t has d / (d − 2)."""
_MOST_POOLED = 1 / 8
"""True errors vary along a curve, so no more than about this share of it is pooled."""


@dataclass(frozen=True)
class Points:
    """The mean at each size and control, sorted by size and then control."""

    size: np.ndarray
    control: np.ndarray
    mean: np.ndarray
    error: np.ndarray
    """The standard error of each mean, or 0 where none is known."""
    draws: np.ndarray | None = None
    """The means in each resample, as [point, resample], which shows how they vary together."""

    def __len__(self) -> int:
        return len(self.size)

    def __getitem__(self, selection: np.ndarray) -> "Points":
        draws = None if self.draws is None else self.draws[selection]
        return Points(
            self.size[selection],
            self.control[selection],
            self.mean[selection],
            self.error[selection],
            draws,
        )

    @property
    def sizes(self) -> np.ndarray:
        return np.unique(self.size)

    @property
    def by_size(self) -> list["Points"]:
        return [self[self.size == size] for size in self.sizes]

    def with_errors(self, errors: np.ndarray) -> "Points":
        return dataclasses.replace(self, error=errors)

    def scaled(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (control − critical) · size^(1/ν), and the mean and error times size^(β/ν)."""
        critical, inv_nu, beta_over_nu = parameters
        stretch = self.size**beta_over_nu
        x = (self.control - critical) * self.size**inv_nu
        return x, self.mean * stretch, self.error * stretch


def with_usable_errors(points: Points) -> tuple[Points, list[str]]:
    """Return the points with every error above zero, and notes on what was assumed.

    If no error is given, all are estimated from the scatter. Otherwise a zero becomes the least
    other error of its size, noisy errors are pooled with their neighbours', and an error far below
    its neighbours' is raised.
    """
    least = 1e-9 * (np.abs(points.mean).max() or 1)
    missing = points.error <= least
    if missing.all():
        guessed = np.concatenate([_from_scatter(curve) for curve in points.by_size])
        note = "no errors were given, so each is taken from the scatter of its neighbouring points"
        return points.with_errors(np.maximum(guessed, 1e3 * least)), [note]

    degrees_of_freedom = _degrees_of_freedom(points[~missing])
    wanted_reach = _ENOUGH_DEGREES_OF_FREEDOM / degrees_of_freedom / 2
    by_size = []
    is_pooled = False
    for curve in points.by_size:
        known = curve.error[curve.error > least]
        floor = known.min() if len(known) else points.error[~missing].min()
        errors = np.maximum(curve.error, floor)
        reach = int(min(wanted_reach, len(curve) * _MOST_POOLED / 2))
        if reach:
            errors = _pooled(errors, reach)
            is_pooled = True
        # An error that is small by chance would rule the fit.
        usual = ndimage.median_filter(errors, _STENCIL, mode="nearest")
        by_size.append(np.maximum(errors, 0.7 * usual))

    notes = []
    if missing.any():
        notes.append(
            f"{missing.sum()} errors of zero are taken to be the least other error of their size"
        )
    if is_pooled:
        notes.append(
            "the errors are uneven, as from few samples, so each is pooled with its neighbours"
        )
    return points.with_errors(np.concatenate(by_size)), notes


def _degrees_of_freedom(points: Points) -> float:
    """Estimate the errors' degrees of freedom d from their own roughness along the curves.

    The logarithm of an error from d + 1 normal samples has a variance of about 1 / (2d).
    """
    logs = dataclasses.replace(points, mean=np.log(points.error))
    rough = np.concatenate([_roughness(curve) for curve in logs.by_size])
    deviation = np.median(rough) / stats.halfnorm.median() if len(rough) else 0
    return 1 / (2 * max(deviation, 1e-6) ** 2)


def _pooled(errors: np.ndarray, reach: int) -> np.ndarray:
    """Average one curve's variances over `reach` neighbours on each side.

    An error from few samples is often too small by chance, which inflates χ² and gives its point
    too much weight.
    """
    return ndimage.convolve1d(errors**2, np.full(2 * reach + 1, 1 / (2 * reach + 1))) ** 0.5


def scatter_ratio(points: Points, residuals: np.ndarray) -> float:
    """Return the scatter of a fit's residuals, given in standard errors, from point to point.

    It is the root mean square of their second differences along each curve, over √6 (von Neumann
    and others, 1941). A misfit is smooth and hardly adds to it, so it is near 1 if the errors are
    right. Sharp bends of a misfit are cut off at three robust standard deviations. With too few
    points it returns 1.
    """
    by_size = [residuals[points.size == size] for size in points.sizes]
    differences = np.concatenate([np.diff(of_size, 2) for of_size in by_size])
    if len(differences) < 10:
        return 1
    scores = np.abs(differences) / 6**0.5
    most = 3 * np.median(scores) / stats.halfnorm.median()
    return float(np.mean(scores.clip(max=most) ** 2) ** 0.5)


def _roughness(curve: Points) -> np.ndarray:
    """Return the absolute fourth divided differences, scaled to the noise of a single point.

    A cubic's are 0.
    """
    if len(curve) < _STENCIL:
        return np.array([])
    controls = sliding_window_view(curve.control / np.ptp(curve.control), _STENCIL)
    means = sliding_window_view(curve.mean, _STENCIL)
    distances = controls[:, :, None] - controls[:, None, :]
    weights = 1 / (distances + np.eye(_STENCIL)).prod(axis=-1)
    return np.abs((weights * means).sum(axis=1)) / np.linalg.norm(weights, axis=1)


def _from_scatter(curve: Points) -> np.ndarray:
    """Estimate each point's standard error from the roughness of the curve around it."""
    rough = _roughness(curve)
    if not len(rough):
        return np.full(len(curve), 0.01 * np.ptp(curve.mean))
    squares = np.pad(rough**2, _STENCIL // 2, mode="edge")
    local = ndimage.convolve1d(squares, np.full(_NEIGHBOURHOOD, 1 / _NEIGHBOURHOOD)) ** 0.5
    return np.maximum(local, np.median(rough))
