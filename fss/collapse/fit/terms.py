"""The terms of the scaling form in `form.py`: its spline F, its corrections and its background."""

from typing import NamedTuple

import numpy as np
from scipy import interpolate

from fss.collapse.fit.points import Points

PARAMETERS = ("critical", "inv_nu", "beta_over_nu")
_DEGREE = 4


class Frame(NamedTuple):
    """The units and constraints that all the fits to one table share."""

    size: float
    """The unit of size in x. A central one keeps the parameters from being correlated."""
    width: float
    """The width of F, in x."""
    control: float
    """The unit of the reduced control, (control − critical) / unit."""
    free: np.ndarray
    """For each of `PARAMETERS`, whether it is fitted or held fixed."""
    bounds: np.ndarray
    """The lower and upper bound of each parameter, as [parameter, 2]."""

    def x(self, points: Points, parameters: np.ndarray) -> np.ndarray:
        """Return the scaled control, with sizes in the frame's unit."""
        critical, inv_nu, _ = parameters
        return (points.control - critical) * (points.size / self.size) ** inv_nu


class Spline(NamedTuple):
    """The best F for fixed parameters, at each point and in units of its standard error."""

    residuals: np.ndarray
    by_argument: np.ndarray
    """The derivative of the fitted mean by F's argument."""
    by_height: np.ndarray
    """The derivative of the fitted mean by A, which is the fitted mean less any background."""
    basis: np.ndarray
    """An orthonormal basis of the changes that the spline can absorb."""

    def project_out(self, columns: np.ndarray) -> np.ndarray:
        """Return `columns` less what the spline can absorb."""
        return columns - self.basis @ (self.basis.T @ columns)


def fit_spline(x: np.ndarray, weights: np.ndarray, target: np.ndarray, terms: int) -> Spline:
    """Fit weights · F(x) to the target by least squares. The knots are quantiles of x."""
    inner_knots = np.unique(np.quantile(x, np.linspace(0, 1, terms - _DEGREE + 1)))
    if len(inner_knots) < 2:
        inner_knots = inner_knots + np.array([-1.0, 1.0])
    knots = np.pad(inner_knots, _DEGREE, mode="edge")
    b_splines = interpolate.BSpline(knots, np.eye(len(knots) - _DEGREE - 1), _DEGREE)
    design = b_splines(x) * weights[:, None]

    # A truncated singular value decomposition, which also gives the basis.
    norms = np.linalg.norm(design, axis=0).clip(min=1e-300)
    left, singular_values, right = np.linalg.svd(design / norms, full_matrices=False)
    kept = singular_values > 1e-7 * singular_values.max()
    basis = left[:, kept]
    coefficients = right[kept].T @ (basis.T @ target / singular_values[kept]) / norms
    fitted = design @ coefficients
    derivative = b_splines(x, 1) @ coefficients * weights
    return Spline(target - fitted, derivative, fitted, basis)


class Corrections(NamedTuple):
    """The terms of S and of A. Each term has one coefficient, and is 0 in one of the two."""

    shifts: np.ndarray
    """What each adds to F's argument, as [point, term]."""
    heights: np.ndarray
    """What each adds to the logarithm of F's height, as [point, term]."""
    is_analytic: np.ndarray
    """For each term, whether it is analytic in the control. The others fade with size."""


def corrections(points: Points, frame: Frame, parameters: np.ndarray, omega: float) -> Corrections:
    """Return the corrections about these parameters, for fading as size^(−omega)."""
    x = frame.x(points, parameters)
    t = (points.control - parameters[0]) / frame.control  # The reduced control.
    z = np.tanh(x / frame.width)  # It is like x, but stays bounded on F's tails.
    fading = (points.size / points.size.min()) ** -omega
    zero = np.zeros_like(x)
    analytic = [(x * t, zero), (x * t**2, zero), (zero, t), (zero, t**2)]
    fading_shifts = [(fading * term, zero) for term in (frame.width / 2, x, x * z / 2)]
    fading_heights = [(zero, fading * term) for term in (1, z, z**2 - 0.5, z**3 / 4)]
    terms = analytic + fading_shifts + fading_heights
    shifts, heights = np.transpose(terms, (1, 2, 0))
    return Corrections(shifts, heights, is_analytic=np.arange(len(terms)) < len(analytic))


def no_corrections(points: Points) -> Corrections:
    no_terms = np.zeros((len(points), 0))
    return Corrections(no_terms, no_terms, is_analytic=np.zeros(0, bool))


def background(points: Points, frame: Frame, critical: float) -> np.ndarray:
    """Return the terms of B, as [point, term].

    They are a cubic in ln size, and a slope in the control that is linear in ln size.
    """
    typical_range = np.median([np.ptp(curve.mean) for curve in points.by_size])
    log_size = np.log(points.size / frame.size)
    u = 2 * (log_size - log_size.min()) / np.ptp(log_size) - 1  # It runs from −1 to 1.
    t = (points.control - critical) / (np.ptp(points.control) or 1)
    return typical_range * np.column_stack([np.ones_like(u), u, u**2 / 3, u**3 / 9, t, t * u / 3])
