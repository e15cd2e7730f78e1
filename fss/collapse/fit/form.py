"""The finite-size scaling form with its corrections, fitted to one choice of points.

    mean = size^(−β/ν) · exp(A) · F(x + S),   x = (control − critical) · size^(1/ν)

F is a spline. A and S are small, smooth corrections to its height and its argument. Some of their
terms are analytic in the control, and the rest fade as size^(−ω). The treatment is Bayesian, as in
Harada (2011, 2015): the terms have Gaussian priors, whose standard deviation is called their
strength. Neither the strength nor ω is known, so both are integrated over. Data that show no
correction then bound its strength, and data that cannot tell get a wider interval.

The form's rival adds a background B to the mean, smooth in ln size and in the control, as an
entropy or a specific heat has. Its strength is integrated over in the same way, so that the two
forms can be compared by their marginal likelihoods (Kass and Raftery, 1995).
"""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import interpolate, optimize, special

from fss.collapse.fit.points import Points, scatter_ratio

PARAMETERS = ("critical", "inv_nu", "beta_over_nu")

_DEGREE = 4
_TERMS = (5, 6, 8, 10, 13, 17, 22, 28)
"""The numbers of basis functions that the spline may have."""
_OMEGAS = (0.4, 0.8, 1.6)
_STRENGTHS = np.geomspace(1e-4, 0.5, 12)
"""The fading corrections' strengths at the smallest size, as shares of F's height and width."""
_NEGLIGIBLE_STRENGTH = 0.001
_USUAL_OMEGA, _USUAL_STRENGTH = 0.8, 0.1
_STRENGTH_BESIDE_BACKGROUND = 0.01
"""The rival descends with weak corrections, since strong ones can stand in for its background."""
_ANALYTIC_STRENGTHS = (0.4, 2.0)
"""The analytic corrections' strengths, per unit of the reduced control."""
_BACKGROUND_STRENGTHS = (0.01, 0.04, 0.15, 0.6, 2.5)
"""The background's strengths, as shares of the range of a typical size's means."""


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
        critical, inv_nu, _ = parameters
        return (points.control - critical) * (points.size / self.size) ** inv_nu


@dataclass(frozen=True)
class FormFit:
    """The posterior of one fit. Its arrays are in the order of `PARAMETERS`."""

    parameters: np.ndarray
    variances: np.ndarray
    squares: float
    """The posterior mean of χ²."""
    freedom: float
    """The effective degrees of freedom that the fit leaves."""
    strength: float
    """The posterior median of the fading corrections' strength."""
    has_correction: bool
    """Whether the posterior gives a negligible strength a chance below 1%."""
    scatter: float
    """The residuals' scatter from point to point, over what the errors lead one to expect."""
    log_evidence: float
    """The log marginal likelihood, less 1 for each of the spline's terms, as in AIC.

    It compares fits to the same points.
    """

    @property
    def quality(self) -> float:
        """χ² per degree of freedom."""
        return self.squares / max(self.freedom, 1)


class _Linearised(NamedTuple):
    """The best spline for fixed parameters, at each point and in units of its standard error."""

    residuals: np.ndarray
    by_argument: np.ndarray
    """The derivative of the fitted mean by F's argument."""
    by_height: np.ndarray
    """The derivative of the fitted mean by A, which is the fitted mean less any background."""
    basis: np.ndarray
    """An orthonormal basis of the changes that the spline can absorb."""

    def beyond_spline(self, columns: np.ndarray) -> np.ndarray:
        """Project out of `columns` what the spline can absorb."""
        return columns - self.basis @ (self.basis.T @ columns)


class Form:
    """A fit of the scaling form in progress: call `choose_terms`, `descend` and `posterior`.

    Its state is `terms`, the size of the spline's basis, and `_values`, which holds the three
    parameters and then the coefficients of the corrections and the background. The spline's own
    coefficients are solved for at every evaluation, which is variable projection (Golub and
    Pereyra, 1973).
    """

    def __init__(
        self,
        points: Points,
        frame: Frame,
        start: np.ndarray,
        corrected: bool,
        with_background: bool = False,
    ) -> None:
        self._points, self._frame, self._start = points, frame, start
        self._log_size = np.log(points.size / frame.size)
        self._shifts, self._heights, analytic = self._corrections(_USUAL_OMEGA)
        self._is_analytic = np.arange(self._shifts.shape[1]) < analytic
        if not corrected:
            self._shifts, self._heights = self._shifts[:, :0], self._heights[:, :0]
            self._is_analytic = self._is_analytic[:0]
        self._backgrounds = self._background() if with_background else np.zeros((len(points), 0))
        self._background_strengths = _BACKGROUND_STRENGTHS if with_background else (1.0,)
        self._usual_strength = _STRENGTH_BESIDE_BACKGROUND if with_background else _USUAL_STRENGTH
        coefficients = len(self._is_analytic) + self._backgrounds.shape[1]
        self._values = np.r_[start, np.zeros(coefficients)]
        self._free = np.r_[frame.free, np.ones(coefficients, bool)]
        self.terms = _TERMS[0]
        if with_background:
            self._start_background()

    @property
    def parameters(self) -> np.ndarray:
        return self._values[: len(PARAMETERS)]

    @property
    def squares(self) -> float:
        """χ² at the current parameters."""
        return float(np.sum(self._linearise(self._values).residuals ** 2))

    @property
    def width(self) -> float:
        """The width of F in x: its range over its steepest slope, where most points lie."""
        linearised = self._linearise(self._values)
        scale = self._stretch(self._values) * self._points.error
        steepest = np.quantile(np.abs(linearised.by_argument * scale), 0.95)
        return float(np.ptp(linearised.by_height * scale) / steepest) if steepest > 0 else 1

    def choose_terms(self, spare: int = 0) -> None:
        """Set `terms` by AIC (Akaike, 1974), and then `spare` places further along `_TERMS`.

        χ² is first divided by the best χ² per degree of freedom, if that is above 1.
        """
        count, squares = len(self._points), {}
        for self.terms in [each for each in _TERMS if each <= max(_TERMS[0], count / 3)]:
            squares[self.terms] = self.squares
        scatter = max(1, min(x / max(1, count - terms) for terms, x in squares.items()))
        best = min(squares, key=lambda terms: squares[terms] / scatter + 2 * terms)
        self.terms = _TERMS[min(_TERMS.index(best) + spare, len(squares) - 1)]

    def descend(self) -> None:
        """Move to the posterior's mode, with the corrections' ω and strengths at usual values."""
        if not (free := self._free).any():
            return
        precisions = self._prior_precisions(
            max(_BACKGROUND_STRENGTHS), max(_ANALYTIC_STRENGTHS), self._usual_strength
        )
        prior = np.diag(precisions**0.5)[:, free]

        @lru_cache(maxsize=1)
        def at(free_values: tuple[float, ...]) -> tuple[np.ndarray, _Linearised]:
            values = self._values.copy()
            values[free] = free_values
            return values, self._linearise(values)

        def residuals(free_values: np.ndarray) -> np.ndarray:
            return np.r_[at(tuple(free_values))[1].residuals, -prior @ free_values]

        def jacobian(free_values: np.ndarray) -> np.ndarray:
            columns = self._columns(*at(tuple(free_values)), self._shifts, self._heights)
            return -np.vstack([columns[:, free], prior])

        correction_bounds = np.tile([-20.0, 20.0], (len(free) - len(PARAMETERS), 1))
        bounds = np.r_[self._frame.bounds, correction_bounds][free]
        start = self._values[free].clip(*bounds.T)
        self._values[free] = optimize.least_squares(
            residuals, start, jacobian, bounds.T, x_scale="jac", ftol=1e-4, max_nfev=30
        ).x

    def posterior(self) -> FormFit:
        """Return the posterior of the parameters, averaged over ω and the strengths.

        The form is linearised at the current values, so each ω and set of strengths gives a
        Gaussian posterior. These are mixed in proportion to their marginal likelihoods.
        """
        values, free, count = self._values, self._free, self._frame.free.sum()
        linearised = self._linearise(values)
        usual = self._columns(values, linearised, self._shifts, self._heights)
        target = linearised.residuals + usual[:, len(PARAMETERS) :] @ values[len(PARAMETERS) :]
        priors = list(
            itertools.product(self._background_strengths, _ANALYTIC_STRENGTHS, _STRENGTHS)
        )
        rows = []
        for omega in _OMEGAS:
            shifts, heights, _ = self._corrections(omega)
            columns = self._columns(values, linearised, shifts, heights)[:, free]
            for strengths in priors:
                precisions = self._prior_precisions(*strengths)[free]
                rows.append(self._gaussian(columns, precisions, target, count))
        log_marginals, updates, variances, squares, used = map(np.array, zip(*rows, strict=True))
        weights = special.softmax(log_marginals)
        update = weights @ updates
        parameters, spread = self.parameters.copy(), np.zeros(len(PARAMETERS))
        parameters[self._frame.free] += update
        spread[self._frame.free] = weights @ (variances + (updates - update) ** 2)
        below = weights.reshape(-1, len(_STRENGTHS)).sum(axis=0).cumsum()
        return FormFit(
            np.where(self._frame.free, parameters.clip(*self._frame.bounds.T), parameters),
            spread,
            float(weights @ squares),
            len(self._points) - linearised.basis.shape[1] - float(weights @ used),
            float(np.exp(np.interp(0.5, below, np.log(_STRENGTHS)))),
            bool(np.interp(_NEGLIGIBLE_STRENGTH, _STRENGTHS, below) < 0.01),
            scatter_ratio(self._points, linearised.residuals),
            float(special.logsumexp(log_marginals, b=1 / len(rows))) - self.terms,
        )

    def _gaussian(
        self, columns: np.ndarray, precisions: np.ndarray, target: np.ndarray, count: int
    ) -> tuple[float, np.ndarray, np.ndarray, float, float]:
        """Solve the linearised fit under one Gaussian prior.

        The first `count` columns are the free parameters. Returns the log marginal likelihood,
        those parameters' update and variances, χ², and the effective number of fitted values. The
        variances are raised if the bootstrap shows that the points' errors are correlated.
        """
        information = columns.T @ columns
        # The bounds keep a parameter that the data say nothing of from being infinitely unsure.
        flat = np.ptp(self._frame.bounds, axis=1)[self._frame.free] ** -2.0
        whole = information + np.diag(np.r_[flat, precisions[count:]])
        units = np.outer(*[np.diag(whole) ** -0.5] * 2)
        scaled = whole * units + 1e-12 * np.eye(len(whole))
        covariance = np.linalg.inv(scaled) * units
        gain = covariance @ columns.T
        update, variances = gain @ target, np.diag(covariance)[:count]
        if (draws := self._points.draws) is not None:
            resampled = (gain[:count] @ (draws / self._points.error[:, None])).var(axis=1)
            variances = variances + (resampled - (gain[:count] ** 2).sum(axis=1)).clip(min=0)
        squares = float(np.sum((target - columns @ update) ** 2))
        volume = np.linalg.slogdet(scaled).logabsdet + np.log(np.diag(whole)).sum()
        penalty = precisions[count:] @ update[count:] ** 2 - np.log(precisions[count:]).sum()
        used = float(np.sum(covariance * information))
        return -(squares + penalty + volume) / 2, update[:count], variances, squares, used

    def _prior_precisions(self, background: float, analytic: float, fading: float) -> np.ndarray:
        deviations = np.r_[
            np.where(self._is_analytic, analytic, fading),
            np.full(self._backgrounds.shape[1], background),
        ]
        return np.r_[np.zeros(len(PARAMETERS)), deviations**-2.0]

    def _background(self) -> np.ndarray:
        """Return the terms of B, as [point, term].

        They are a cubic in ln size, and a slope in the control that is linear in ln size.
        """
        points = self._points
        unit = np.median([np.ptp(curve.mean) for curve in points.by_size])
        u = 2 * (self._log_size - self._log_size.min()) / np.ptp(self._log_size) - 1
        t = (points.control - self._start[0]) / (np.ptp(points.control) or 1)
        return unit * np.column_stack([np.ones_like(u), u, u**2 / 3, u**3 / 9, t, t * u / 3])

    def _start_background(self) -> None:
        """Fit B's coefficients alone, by ridge regression, so that descent starts near the mode."""
        count, linearised = self._backgrounds.shape[1], self._linearise(self._values)
        columns = linearised.beyond_spline(self._backgrounds / self._points.error[:, None])
        ridge = np.eye(count) / max(_BACKGROUND_STRENGTHS)
        target = np.r_[linearised.residuals, np.zeros(count)]
        self._values[-count:] = np.linalg.lstsq(np.vstack([columns, ridge]), target)[0]

    def _split(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the parameters, the corrections' coefficients and the background's."""
        return np.split(values, [len(PARAMETERS), len(PARAMETERS) + len(self._is_analytic)])

    def _corrections(self, omega: float) -> tuple[np.ndarray, np.ndarray, int]:
        """Return the terms of S and of A, as [point, term], and how many are analytic."""
        points, frame = self._points, self._frame
        x, t = frame.x(points, self._start), (points.control - self._start[0]) / frame.control
        z, fading = np.tanh(x / frame.width), (points.size / points.size.min()) ** -omega
        none = np.zeros_like(x)
        analytic = [(x * t, none), (x * t**2, none), (none, t), (none, t**2)]
        shifts = [(fading * each, none) for each in (frame.width / 2, x, x * z / 2)]
        heights = [(none, fading * each) for each in (1, z, z**2 - 0.5, z**3 / 4)]
        in_argument, in_height = np.transpose(analytic + shifts + heights, (1, 2, 0))
        return in_argument, in_height, len(analytic)

    def _stretch(self, values: np.ndarray) -> np.ndarray:
        """Return size^(β/ν) · exp(−A), the factor that takes each mean to F."""
        (_, _, beta_over_nu), corrections, _ = self._split(values)
        return np.exp((beta_over_nu * self._log_size - self._heights @ corrections).clip(-50, 50))

    def _linearise(self, values: np.ndarray) -> _Linearised:
        """Fit the spline at these values by weighted least squares. Its knots are quantiles."""
        points = self._points
        parameters, corrections, background = self._split(values)
        x = self._frame.x(points, parameters) + self._shifts @ corrections
        inner = np.unique(np.quantile(x, np.linspace(0, 1, self.terms - _DEGREE + 1)))
        if len(inner) < 2:
            inner = inner + np.array([-1.0, 1.0])
        knots = np.pad(inner, _DEGREE, mode="edge")
        splines = interpolate.BSpline(knots, np.eye(len(knots) - _DEGREE - 1), _DEGREE)
        weights = 1 / (self._stretch(values) * points.error)
        design = splines(x) * weights[:, None]
        target = (points.mean - self._backgrounds @ background) / points.error
        norms = np.linalg.norm(design, axis=0).clip(min=1e-300)
        basis, singular, right = np.linalg.svd(design / norms, full_matrices=False)
        kept = singular > 1e-7 * singular.max()
        basis = basis[:, kept]
        coefficients = right[kept].T @ (basis.T @ target / singular[kept]) / norms
        fitted = design @ coefficients
        return _Linearised(target - fitted, splines(x, 1) @ coefficients * weights, fitted, basis)

    def _columns(
        self, values: np.ndarray, linearised: _Linearised, shifts: np.ndarray, heights: np.ndarray
    ) -> np.ndarray:
        """Return the Jacobian of the fitted means by the values, less what the spline absorbs."""
        critical, inv_nu, *_ = values
        growth, none = np.exp(inv_nu * self._log_size), np.zeros(len(self._points))
        x = (self._points.control - critical) * growth
        in_argument = np.column_stack([-growth, x * self._log_size, none, shifts])
        in_height = np.column_stack([none, none, -self._log_size, heights])
        change = (
            linearised.by_argument[:, None] * in_argument
            + linearised.by_height[:, None] * in_height
        )
        added = self._backgrounds / self._points.error[:, None]
        return linearised.beyond_spline(np.hstack([change, added]))
