"""Least-squares fits against size, to every resample at once. `y` is a vector over sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import elementwise

from fss.stats.resampled import Resampled

_TINY = 1e-300


class LineFit(NamedTuple):
    """A straight line, fitted in the data and in every resample."""

    slope: Resampled
    intercept: Resampled


def line(x: np.ndarray, y: Resampled) -> LineFit:
    """Fit a straight line, skipping NaN. The result is NaN where the points do not determine it."""
    slope, intercept = _line(x, y.rows)
    return LineFit(Resampled(slope), Resampled(intercept))


def _line(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slope and the intercept of a weighted fit along the last axis."""
    weights = np.where(np.isfinite(y), weights, 0)
    y = np.where(weights > 0, y, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean_x = (weights * x).sum(axis=-1) / weights.sum(axis=-1)
        mean_y = (weights * y).sum(axis=-1) / weights.sum(axis=-1)
        dx = x - mean_x[..., None]
        dy = y - mean_y[..., None]
        spread = (weights * dx * dx).sum(axis=-1)
        slope = (weights * dx * dy).sum(axis=-1) / spread
        is_determined = spread > 1e-20 * (weights * x * x).sum(axis=-1)
        slope = np.where(is_determined, slope, np.nan)
    return slope, mean_y - slope * mean_x


def trend(sizes: np.ndarray, y: Resampled) -> Resampled:
    """Return the slope of `y` against ln size."""
    return line(np.log(sizes), y).slope


def weighted_trend(sizes: np.ndarray, y: Resampled) -> Resampled:
    """Return the slope of `y` against ln size, as a random-effects regression gives it.

    Each size counts by its precision if a straight line fits. The more the sizes scatter about one
    beyond their errors, the more alike they count, so that a bend gives the plain average slope.
    That excess is estimated as by DerSimonian and Laird (Control. Clin. Trials 7, 177, 1986).
    """
    design = np.vander(np.log(sizes), 2)
    variances = np.maximum(y.error, 1e-9) ** 2

    def solver(weights: np.ndarray) -> np.ndarray:
        return np.linalg.pinv(design * weights[:, None] ** 0.5) * weights**0.5

    excess = 0.0
    if len(sizes) > 2:
        precisions = 1 / variances
        hat = design @ solver(precisions)
        residuals = y.value - hat @ y.value
        chi_squared = residuals**2 @ precisions
        excess = max(0, chi_squared - len(sizes) + 2) / ((1 - np.diag(hat)) @ precisions)
    slope, _ = solver(1 / (variances + excess))
    return y.dot(slope)


def curvature(sizes: np.ndarray, y: Resampled) -> Resampled:
    """Return the coefficient of (ln size)² in a parabola fitted to `y`."""
    x = np.log(sizes)
    of_square, *_ = np.linalg.pinv(np.vander(x - x.mean(), 3))
    return y.dot(of_square)


def log(y: Resampled) -> Resampled:
    """Return ln y, kept finite by raising y to at least 1e-300."""
    return y.at_least(_TINY).map(np.log)


@dataclass(frozen=True)
class Fit:
    """An unweighted fit of y = amplitude × shape(size / largest, parameter)."""

    shape: Callable[[np.ndarray, np.ndarray], np.ndarray]
    largest: float
    """The largest size that was fitted."""
    amplitude: Resampled
    parameter: Resampled
    squares: Resampled
    """The sum of the squared residuals."""

    def predict(self, sizes: np.ndarray) -> np.ndarray:
        return self.amplitude.value * self.shape(sizes / self.largest, self.parameter.value)


def power_law(sizes: np.ndarray, y: Resampled) -> Fit:
    """Fit a · size^b. The fit's `parameter` is b."""
    return _one_shape(np.power, np.linspace(-10, 10, 101), sizes, y.rows)


def saturating(sizes: np.ndarray, y: Resampled) -> Fit:
    """Fit a · (1 − exp(−b · size)). The fit's `parameter` is ln(b × the largest size)."""
    trials = np.linspace(-14, np.log(40 * sizes[-1] / sizes[0]), 101)
    return _one_shape(_saturation, trials, sizes, y.rows)


def _saturation(x: np.ndarray, log_rate: np.ndarray) -> np.ndarray:
    return -np.expm1(-np.exp(log_rate) * x)


def aic(squares: Resampled, points: int, parameters: int) -> Resampled:
    """Return n ln(squares / n) + 2k, the AIC (Akaike, 1974) of a fit whose errors are unknown."""
    return points * log(squares / points) + 2 * parameters


@dataclass(frozen=True)
class NullTests:
    """A comparison of a power law in size with two null models: a constant, and a sigmoid.

    The errors are known, not fitted, so AIC is χ² + 2k, with no correction for few points.
    """

    constant: Resampled
    """The constant's AIC less the power law's. A positive value favours the power law."""
    sigmoid: Resampled
    """The sigmoid's AIC less the power law's."""
    first_exponent: Resampled
    """The best sigmoid's local exponent, d ln y / d ln size, at the smallest size."""
    last_exponent: Resampled
    """That exponent at the largest size."""


def null_tests(sizes: np.ndarray, logarithms: Resampled, errors: np.ndarray) -> NullTests:
    """Fit a power law, a constant and the sigmoid a · (size² / (size² + s²))^c, and compare them.

    `logarithms` holds ln y, and `errors` its standard errors, which weight the fits. At a fixed
    knee, ln s, the sigmoid is a straight line in `bend`, whose slope is c.
    """
    log_y = logarithms.rows
    weights = np.maximum(errors, 1e-6) ** -2.0

    def chi_squared_of_line(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        slope, intercept = _line(x, y, weights)
        residuals = y - slope[..., None] * x - intercept[..., None]
        return (weights * residuals**2).sum(axis=-1)

    def bend(knee: np.ndarray) -> np.ndarray:
        return -np.log1p((np.exp(knee)[..., None] / sizes) ** 2)

    def chi_squared_of_sigmoid(knee: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return chi_squared_of_line(bend(knee), log_y[rows])

    power_aic = chi_squared_of_line(np.log(sizes), log_y) + 2 * 2
    constant = log_y @ weights / weights.sum()
    constant_aic = (log_y - constant[:, None]) ** 2 @ weights + 2 * 1
    trial_knees = np.linspace(np.log(sizes[0]) - 3, np.log(sizes[-1]) + 5, 41)
    knee, chi_squared = _minimise(chi_squared_of_sigmoid, trial_knees, len(log_y))
    sigmoid_aic = chi_squared + 2 * 3
    c, _ = _line(bend(knee), log_y, weights)

    def local_exponent(size: float) -> Resampled:
        return Resampled(2 * c / (1 + (size / np.exp(knee)) ** 2))

    return NullTests(
        constant=Resampled(constant_aic - power_aic),
        sigmoid=Resampled(sigmoid_aic - power_aic),
        first_exponent=local_exponent(sizes.min()),
        last_exponent=local_exponent(sizes.max()),
    )


def _one_shape(
    shape: Callable[[np.ndarray, np.ndarray], np.ndarray],
    trials: np.ndarray,
    sizes: np.ndarray,
    y: np.ndarray,
) -> Fit:
    """Fit amplitude × shape to each row, by solving for the amplitude at each parameter."""

    def solve(parameter: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        basis = shape(sizes / sizes[-1], parameter[..., None])
        amplitude = (basis * y[rows]).sum(axis=-1) / (basis * basis).sum(axis=-1)
        residuals = y[rows] - amplitude[..., None] * basis
        return amplitude, (residuals**2).sum(axis=-1)

    def cost(parameter: np.ndarray, rows: np.ndarray) -> np.ndarray:
        _, squares = solve(parameter, rows)
        return squares

    parameter, squares = _minimise(cost, trials, len(y))
    amplitude, _ = solve(parameter, np.arange(len(y)))
    return Fit(shape, sizes[-1], Resampled(amplitude), Resampled(parameter), Resampled(squares))


def _minimise(
    cost: Callable[[np.ndarray, np.ndarray], np.ndarray], trials: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Minimise `cost(parameter, rows)` for each of `count` rows. Return the parameters and costs.

    The best of the `trials` is refined between its two neighbours, unless it is the first or last.
    """
    rows = np.arange(count)
    best = cost(trials[:, None], rows).argmin(axis=0)
    inner = best.clip(1, len(trials) - 2)
    bracket = (trials[inner - 1], trials[inner], trials[inner + 1])
    with np.errstate(all="ignore"):
        refined = elementwise.find_minimum(cost, bracket, args=(rows,), tolerances={"xatol": 1e-6})
    parameter = np.where(refined.success & (best == inner), refined.x, trials[best])
    return parameter, cost(parameter, rows)
