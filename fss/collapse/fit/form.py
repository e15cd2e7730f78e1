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
from scipy import optimize, special

from fss.collapse.fit.points import Points, scatter_ratio
from fss.collapse.fit.terms import (
    PARAMETERS,
    Corrections,
    Frame,
    Spline,
    background,
    corrections,
    fit_spline,
    no_corrections,
)

_TERMS = (5, 6, 8, 10, 13, 17, 22, 28)
"""The numbers of basis functions that the spline may have."""
_OMEGAS = (0.4, 0.8, 1.6)
_STRENGTHS = np.geomspace(1e-4, 0.5, 12)
"""The fading corrections' strengths at the smallest size, as shares of F's height and width."""
_NEGLIGIBLE_STRENGTH = 0.001
_USUAL_OMEGA = 0.8
_USUAL_STRENGTH = 0.1
_STRENGTH_BESIDE_BACKGROUND = 0.01
"""The rival descends with weak corrections, since strong ones can stand in for its background."""
_ANALYTIC_STRENGTHS = (0.4, 2.0)
"""The analytic corrections' strengths, per unit of the reduced control."""
_BACKGROUND_STRENGTHS = (0.01, 0.04, 0.15, 0.6, 2.5)
"""The background's strengths, as shares of the range of a typical size's means."""


@dataclass(frozen=True)
class FormFit:
    """The posterior of one fit. Its arrays are in the order of `PARAMETERS`."""

    parameters: np.ndarray
    variances: np.ndarray
    chi_squared: float
    """The posterior mean of χ²."""
    degrees_of_freedom: float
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
        return self.chi_squared / max(self.degrees_of_freedom, 1)


class _Gaussian(NamedTuple):
    """The posterior of the linearised fit under one Gaussian prior."""

    log_marginal_likelihood: float
    update: np.ndarray
    """The step from the free parameters' current values to their posterior means."""
    variances: np.ndarray
    chi_squared: float
    effective_parameters: float
    """The trace of the hat matrix. A coefficient that its prior holds counts for less than 1."""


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
        self._points = points
        self._frame = frame
        self._start = start
        self._log_size = np.log(points.size / frame.size)
        if corrected:
            self._corrections = corrections(points, frame, start, _USUAL_OMEGA)
        else:
            self._corrections = no_corrections(points)
        if with_background:
            self._background = background(points, frame, critical=start[0])
        else:
            self._background = np.zeros((len(points), 0))
        self._background_strengths = _BACKGROUND_STRENGTHS if with_background else (1.0,)
        self._usual_strength = _STRENGTH_BESIDE_BACKGROUND if with_background else _USUAL_STRENGTH

        coefficients = len(self._corrections.is_analytic) + self._background.shape[1]
        self._values = np.r_[start, np.zeros(coefficients)]
        self._free = np.r_[frame.free, np.ones(coefficients, bool)]
        self.terms = _TERMS[0]
        if with_background:
            self._start_background()

    @property
    def parameters(self) -> np.ndarray:
        return self._values[: len(PARAMETERS)]

    @property
    def chi_squared(self) -> float:
        return float(np.sum(self._spline(self._values).residuals ** 2))

    @property
    def width(self) -> float:
        """The width of F in x: its range over its steepest slope, where most points lie."""
        spline = self._spline(self._values)
        unit = self._stretch(self._values) * self._points.error
        steepest = np.quantile(np.abs(spline.by_argument * unit), 0.95)
        return float(np.ptp(spline.by_height * unit) / steepest) if steepest > 0 else 1

    def choose_terms(self, spare: int = 0) -> None:
        """Set `terms` by AIC (Akaike, 1974), and then `spare` places further along `_TERMS`.

        χ² is first divided by the dispersion: the best χ² per degree of freedom, or at least 1.
        """
        count = len(self._points)
        choices = [terms for terms in _TERMS if terms <= max(_TERMS[0], count / 3)]
        chi_squared = {}
        for terms in choices:
            self.terms = terms
            chi_squared[terms] = self.chi_squared
        qualities = [chi_squared[terms] / max(1, count - terms) for terms in choices]
        dispersion = max(1, min(qualities))
        best = min(choices, key=lambda terms: chi_squared[terms] / dispersion + 2 * terms)
        self.terms = choices[min(choices.index(best) + spare, len(choices) - 1)]

    def descend(self) -> None:
        """Move to the posterior's mode, with the corrections' ω and strengths at usual values.

        The prior enters the least squares as one further residual for each coefficient.
        """
        free = self._free
        if not free.any():
            return
        precisions = self._prior_precisions(
            max(_BACKGROUND_STRENGTHS), max(_ANALYTIC_STRENGTHS), self._usual_strength
        )
        prior = np.diag(precisions**0.5)[:, free]

        @lru_cache(maxsize=1)  # The residuals and the Jacobian are asked for at the same values.
        def evaluate(free_values: tuple[float, ...]) -> tuple[np.ndarray, Spline]:
            values = self._values.copy()
            values[free] = free_values
            return values, self._spline(values)

        def residuals(free_values: np.ndarray) -> np.ndarray:
            _, spline = evaluate(tuple(free_values))
            return np.r_[spline.residuals, -prior @ free_values]

        def jacobian(free_values: np.ndarray) -> np.ndarray:
            values, spline = evaluate(tuple(free_values))
            of_means = self._jacobian(values, spline, self._corrections)
            return -np.vstack([of_means[:, free], prior])

        coefficient_bounds = np.tile([-20.0, 20.0], (len(free) - len(PARAMETERS), 1))
        bounds = np.r_[self._frame.bounds, coefficient_bounds][free].T
        start = self._values[free].clip(*bounds)
        solution = optimize.least_squares(
            residuals, start, jacobian, bounds, x_scale="jac", ftol=1e-4, max_nfev=30
        )
        self._values[free] = solution.x

    def posterior(self) -> FormFit:
        """Return the posterior of the parameters, averaged over ω and the strengths.

        The form is linearised at the current values, so each ω and set of strengths gives a
        Gaussian posterior. These are mixed in proportion to their marginal likelihoods.
        """
        spline = self._spline(self._values)
        gaussians = self._gaussians(spline)
        log_marginals = np.array([gaussian.log_marginal_likelihood for gaussian in gaussians])
        updates = np.array([gaussian.update for gaussian in gaussians])
        variances = np.array([gaussian.variances for gaussian in gaussians])
        chi_squareds = np.array([gaussian.chi_squared for gaussian in gaussians])
        effective_parameters = np.array([gaussian.effective_parameters for gaussian in gaussians])
        weights = special.softmax(log_marginals)

        free = self._frame.free
        mean_update = weights @ updates
        parameters = self.parameters.copy()
        parameters[free] += mean_update
        total_variances = np.zeros(len(PARAMETERS))
        total_variances[free] = weights @ (variances + (updates - mean_update) ** 2)

        strength_cdf = weights.reshape(-1, len(_STRENGTHS)).sum(axis=0).cumsum()
        left_by_spline = len(self._points) - spline.basis.shape[1]
        log_evidence = special.logsumexp(log_marginals, b=1 / len(gaussians))
        return FormFit(
            parameters=np.where(free, parameters.clip(*self._frame.bounds.T), parameters),
            variances=total_variances,
            chi_squared=float(weights @ chi_squareds),
            degrees_of_freedom=left_by_spline - float(weights @ effective_parameters),
            strength=float(np.exp(np.interp(0.5, strength_cdf, np.log(_STRENGTHS)))),
            has_correction=bool(np.interp(_NEGLIGIBLE_STRENGTH, _STRENGTHS, strength_cdf) < 0.01),
            scatter=scatter_ratio(self._points, spline.residuals),
            log_evidence=float(log_evidence) - self.terms,
        )

    def _gaussians(self, spline: Spline) -> list[_Gaussian]:
        """Solve the linearised fit under every prior. The fading strength varies fastest."""
        values = self._values
        # Their priors are centred on 0, so the coefficients are fitted anew, and not updated.
        coefficients = slice(len(PARAMETERS), None)
        usual = self._jacobian(values, spline, self._corrections)
        target = spline.residuals + usual[:, coefficients] @ values[coefficients]
        gaussians = []
        for omega in _OMEGAS:
            at_omega = corrections(self._points, self._frame, self._start, omega)
            design = self._jacobian(values, spline, at_omega)[:, self._free]
            priors = itertools.product(self._background_strengths, _ANALYTIC_STRENGTHS, _STRENGTHS)
            for strengths in priors:
                precisions = self._prior_precisions(*strengths)[coefficients]
                gaussians.append(self._solve(design, precisions, target))
        return gaussians

    def _solve(self, design: np.ndarray, precisions: np.ndarray, target: np.ndarray) -> _Gaussian:
        """Solve the linearised fit, given the prior precisions of the coefficients.

        The first columns of `design` are the free parameters, and the rest are the coefficients.
        """
        count = self._frame.free.sum()
        information = design.T @ design
        # The bounds keep a parameter that the data say nothing of from being infinitely unsure.
        from_bounds = np.ptp(self._frame.bounds, axis=1)[self._frame.free] ** -2.0
        precision = information + np.diag(np.r_[from_bounds, precisions])
        # The columns differ greatly in scale, so the matrix is inverted with a diagonal of ones.
        scales = np.diag(precision) ** -0.5
        units = np.outer(scales, scales)
        equilibrated = precision * units + 1e-12 * np.eye(len(precision))
        covariance = np.linalg.inv(equilibrated) * units
        gain = covariance @ design.T
        solution = gain @ target

        variances = np.diag(covariance)[:count]
        if (draws := self._points.draws) is not None:
            # The bootstrap may show that the points' errors are correlated, which adds variance.
            in_resamples = (gain[:count] @ (draws / self._points.error[:, None])).var(axis=1)
            if_independent = (gain[:count] ** 2).sum(axis=1)
            variances = variances + (in_resamples - if_independent).clip(min=0)

        chi_squared = float(np.sum((target - design @ solution) ** 2))
        penalty = precisions @ solution[count:] ** 2 - np.log(precisions).sum()
        log_det = np.linalg.slogdet(equilibrated).logabsdet + np.log(np.diag(precision)).sum()
        return _Gaussian(
            log_marginal_likelihood=-(chi_squared + penalty + log_det) / 2,
            update=solution[:count],
            variances=variances,
            chi_squared=chi_squared,
            effective_parameters=float(np.sum(covariance * information)),
        )

    def _prior_precisions(self, of_background: float, analytic: float, fading: float) -> np.ndarray:
        """Return a precision for each of the values, given the three kinds of terms' strengths."""
        deviations = np.r_[
            np.where(self._corrections.is_analytic, analytic, fading),
            np.full(self._background.shape[1], of_background),
        ]
        return np.r_[np.zeros(len(PARAMETERS)), deviations**-2.0]

    def _start_background(self) -> None:
        """Fit B's coefficients alone, by ridge regression, so that descent starts near the mode."""
        count = self._background.shape[1]
        spline = self._spline(self._values)
        design = spline.project_out(self._background / self._points.error[:, None])
        ridge = np.eye(count) / max(_BACKGROUND_STRENGTHS)
        target = np.r_[spline.residuals, np.zeros(count)]
        self._values[-count:] = np.linalg.lstsq(np.vstack([design, ridge]), target)[0]

    def _split(self, values: np.ndarray) -> list[np.ndarray]:
        """Return the parameters, the corrections' coefficients and the background's."""
        end_of_corrections = len(PARAMETERS) + len(self._corrections.is_analytic)
        return np.split(values, [len(PARAMETERS), end_of_corrections])

    def _stretch(self, values: np.ndarray) -> np.ndarray:
        """Return size^(β/ν) · exp(−A), the factor that takes each mean to F."""
        parameters, of_corrections, _ = self._split(values)
        _, _, beta_over_nu = parameters
        logarithm = beta_over_nu * self._log_size - self._corrections.heights @ of_corrections
        return np.exp(logarithm.clip(-50, 50))

    def _spline(self, values: np.ndarray) -> Spline:
        """Return the best spline at these values."""
        points = self._points
        parameters, of_corrections, of_background = self._split(values)
        x = self._frame.x(points, parameters) + self._corrections.shifts @ of_corrections
        weights = 1 / (self._stretch(values) * points.error)
        target = (points.mean - self._background @ of_background) / points.error
        return fit_spline(x, weights, target, self.terms)

    def _jacobian(self, values: np.ndarray, spline: Spline, terms: Corrections) -> np.ndarray:
        """Return the Jacobian of the fitted means by the values, less what the spline absorbs."""
        critical, inv_nu, *_ = values
        growth = np.exp(inv_nu * self._log_size)
        x = (self._points.control - critical) * growth
        zero = np.zeros(len(self._points))
        # The chain rule, through F's argument and through its height.
        of_argument = np.column_stack([-growth, x * self._log_size, zero, terms.shifts])
        of_height = np.column_stack([zero, zero, -self._log_size, terms.heights])
        of_form = spline.by_argument[:, None] * of_argument + spline.by_height[:, None] * of_height
        of_background = self._background / self._points.error[:, None]
        return spline.project_out(np.hstack([of_form, of_background]))
