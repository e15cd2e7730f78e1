"""The search for a collapse, and the judgement of its reliability.

`trials.py` finds the sizes and the window that collapse the most points. Such a search can hide
what is wrong, by leaving out the points that show it. So the winner is set against two other
explanations: that the errors are too small, and that the form lacks a background.
"""

import dataclasses
from dataclasses import dataclass

import numpy as np
from scipy import special

from fss.collapse.fit import start
from fss.collapse.fit.form import Form, FormFit
from fss.collapse.fit.points import Points, with_usable_errors
from fss.collapse.fit.terms import PARAMETERS, Frame
from fss.collapse.fit.trials import (
    FEWEST_COLLAPSE_SIZES,
    FEWEST_DEGREES_OF_FREEDOM,
    MOST_STRENGTH,
    NEAR_WINDOWS,
    Trial,
    Window,
    best_of,
    run_trials,
)
from fss.stats.resampled import Estimate
from observables.support.errors import UserError

_FAIR_SCATTER = 1.1
"""Errors are taken as given unless the points scatter by more than this factor of them."""
_NEARLY_AS_GOOD = 1.25
"""A trial fits nearly as well as the best if its χ² per degree of freedom is within this factor."""
_MOST_STRENGTH_PER_INV_NU = 0.5
"""Past this, the corrections change with size about as fast as the scaling does."""
_MOST_RELATIVE_ERROR = 0.27
"""The largest standard error of 1/ν, as a share of it, in a reliable collapse."""
_TOO_SMOOTH = 0.25
"""Below this χ² per degree of freedom, the points' errors cannot be independent."""


@dataclass(frozen=True)
class CollapseFit:
    """The collapse that the search chose, with the reasons, if any, to distrust it."""

    parameters: np.ndarray
    """The estimates, in the order of `PARAMETERS`."""
    errors: np.ndarray
    """Their standard errors, which include the dependence on the window, sizes and form."""
    quality: float
    """χ² per degree of freedom."""
    kept: np.ndarray
    """For each point, whether the fit uses it."""
    window: Window
    sizes: list[float]
    """The sizes that the fit uses."""
    correction: float | None
    """The corrections' strength at the smallest of them, or None if none is clearly needed."""
    at_limit: bool
    """Whether the search ended against one of its bounds, which makes the result meaningless."""
    doubts: list[str]
    """The reasons why the collapse is not reliable."""
    notes: list[str]
    """Warnings that do not make it unreliable, such as what was assumed about the errors."""

    @property
    def reliable(self) -> bool:
        return not self.doubts

    @property
    def estimates(self) -> dict[str, Estimate]:
        estimates = {}
        for index, name in enumerate(PARAMETERS):
            value = float(self.parameters[index])
            margin = 1.96 * float(self.errors[index])
            estimates[name] = Estimate(value, value - margin, value + margin)
        return estimates


@dataclass(frozen=True)
class _Rival:
    """The fit of the form with an added background."""

    fit: FormFit
    probability: float
    """Its posterior probability against the plain form, from even odds."""

    def overturns(self, plain: np.ndarray, variances: np.ndarray) -> bool:
        """Return whether it is the likelier form, and lies outside a `plain` 95% interval."""
        is_outside = np.abs(self.fit.parameters - plain) > 1.96 * np.sqrt(variances)
        return self.probability > 0.5 and bool(is_outside.any())

    def widened(self, plain: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return the `plain` estimates' mean squared errors over both forms, if those are larger.

        This is Bayesian model averaging (Hoeting and others, 1999).
        """
        bias = self.fit.parameters - plain
        if_true = bias**2 + self.fit.variances * max(1, self.fit.quality)
        return variances + self.probability * (if_true - variances).clip(min=0)


def collapse(
    given: Points, fixed: dict[str, float], window: Window | None = None, all_sizes: bool = False
) -> CollapseFit:
    """Fit a data collapse, and search for the window and the sizes over which it holds.

    `fixed` holds some of `PARAMETERS` at given values. With a `window`, or with `all_sizes`, that
    choice is not searched. If no choice collapses, the result is the least bad one, with its
    doubts. Raises `UserError` if the points or the arguments allow no fit at all.
    """
    if len(given.sizes) < 2:
        raise UserError("a collapse needs at least two sizes")
    if window and not window[0] < window[1]:
        raise UserError("the window's first end must be below its second")
    points, notes = with_usable_errors(given)
    frame, guess = start.guess(points, fixed)
    trials = run_trials(points, frame, guess, window, all_sizes)
    failed = _unexplained(trials)
    if failed and failed.fit.scatter > _FAIR_SCATTER:
        ratio = failed.fit.scatter
        notes.append(
            f"each size's points scatter {ratio:.2g} times as much as their errors say, so the "
            "errors were raised by that factor"
        )
        points = points.with_errors(ratio * points.error)
        trials = run_trials(points, frame, guess, window, all_sizes)

    best = best_of(trials)
    variances = best.fit.variances * max(1, best.fit.quality)
    if best.fit.quality < _TOO_SMOOTH and given.draws is None and given.error.any():
        notes.append(
            "the points are far smoother than their errors, as after reweighting, so each size is "
            "counted as only four independent points"
        )
        points_per_size = best.count / len(points[best.kept].sizes)
        variances = variances * max(1, points_per_size / 4)
    variances = variances + _dependence_on_choices(best, trials)

    doubts = []
    if best.collapses:
        rival = _rival(points, frame, best, trials)
        if rival.overturns(best.fit.parameters, variances):
            doubts.append(
                "the means fit better with an added background, such as a term in ln(size), which "
                "moves the estimates out of their intervals; subtract it, or collapse a derivative"
            )
        variances = rival.widened(best.fit.parameters, variances)
    return _concluded(points, frame, best, np.sqrt(variances), window, doubts, notes)


def _unexplained(trials: list[Trial]) -> Trial | None:
    """Return the trial whose failure calls the errors into question, if there is one.

    If none collapses, it is the least bad. Otherwise it is the widest that fits no worse than the
    best.
    """
    best = best_of(trials)
    if not best.collapses:
        return best
    as_good = [trial for trial in trials if best.may_be_luck_beside(trial)]
    return max(as_good, key=lambda trial: trial.count, default=None)


def _rival(points: Points, frame: Frame, best: Trial, trials: list[Trial]) -> _Rival:
    """Fit the form with a background to the most points that it collapses, or else to the best's.

    The points that the search left out are tried too, since it may have hidden a background by
    leaving them out.
    """
    wider = [trial for trial in trials if trial.overlaps and trial.count > best.count]
    wider.sort(key=lambda trial: -trial.count)
    parameters = start.with_background(points, frame, best.fit.parameters)
    for plain in [*wider, best]:
        fit = _fit_with_background(points[plain.kept], frame, parameters)
        if dataclasses.replace(plain, fit=fit).collapses:
            break
    log_bayes_factor = fit.log_evidence - plain.fit.log_evidence
    return _Rival(fit, float(special.expit(log_bayes_factor)))


def _fit_with_background(points: Points, frame: Frame, start: np.ndarray) -> FormFit:
    """Fit the rival form. Its spline has terms to spare, since a stiff one would bias it."""
    form = Form(points, frame, start, corrected=True, with_background=True)
    form.choose_terms(spare=2)
    form.descend()
    again = Form(points, frame, form.posterior().parameters, corrected=True, with_background=True)
    again.terms = form.terms
    again.descend()
    return again.posterior()


def _dependence_on_choices(best: Trial, trials: list[Trial]) -> np.ndarray:
    """Return the variance that the choice of window and sizes adds to each parameter.

    It is the largest squared difference from a choice that fits as well, less what that choice's
    larger variance explains. The choices are the nearby ones, and any wider one that the best may
    have beaten by luck.
    """
    excess = [np.zeros(len(PARAMETERS))]
    for other in trials:
        more_cuts = other.cut - best.cut
        more_narrowings = other.narrowed - best.narrowed
        is_near = 0 <= more_cuts <= 1 and -1 <= more_narrowings <= NEAR_WINDOWS
        is_as_good = other.overlaps and other.fit.quality < _NEARLY_AS_GOOD * best.fit.quality
        if (is_near and (other.collapses or is_as_good)) or best.may_be_luck_beside(other):
            noise = (other.fit.variances - best.fit.variances).clip(min=0)
            excess.append((other.fit.parameters - best.fit.parameters) ** 2 - noise)
    return np.max(excess, axis=0)


def _concluded(
    points: Points,
    frame: Frame,
    best: Trial,
    errors: np.ndarray,
    window: Window | None,
    other_doubts: list[str],
    notes: list[str],
) -> CollapseFit:
    """Make the result from the best trial."""
    fit = best.fit
    critical, _, _ = fit.parameters
    if _distance_inside(points, critical) < 0:
        notes = [*notes, f"the fixed critical point, {critical:g}, lies outside the data"]
    used = points[best.kept]
    x, _, _ = used.scaled(fit.parameters)
    return CollapseFit(
        parameters=fit.parameters,
        errors=errors,
        quality=fit.quality,
        kept=best.kept,
        window=window or (float(x.min()), float(x.max())),
        sizes=used.sizes.tolist(),
        correction=fit.strength if fit.has_correction else None,
        at_limit=_is_at_limit(frame, fit.parameters),
        doubts=[*_doubts(points, frame, best, errors), *other_doubts],
        notes=notes,
    )


def _doubts(points: Points, frame: Frame, best: Trial, errors: np.ndarray) -> list[str]:
    """List the reasons to doubt the best trial that it shows by itself."""
    fit = best.fit
    critical, inv_nu, _ = fit.parameters
    critical_error, inv_nu_error, _ = errors
    is_critical_fitted, _, _ = frame.free
    doubts = []
    if not best.overlaps:
        doubts.append("the sizes' curves barely overlap, so little is compared")
    if len(points[best.kept].sizes) < FEWEST_COLLAPSE_SIZES:
        doubts.append(f"there are fewer than {FEWEST_COLLAPSE_SIZES} sizes")
    if fit.degrees_of_freedom < FEWEST_DEGREES_OF_FREEDOM:
        doubts.append("there are too few points to test the fit")
    elif not best.is_within_noise:
        doubts.append(
            f"the points do not collapse within their errors (the quality is {fit.quality:.3g})"
        )
    if fit.strength >= min(MOST_STRENGTH, _MOST_STRENGTH_PER_INV_NU * inv_nu):
        doubts.append("the corrections are too large to be corrections, as at a crossover")
    if is_critical_fitted and _distance_inside(points, critical) < 2 * critical_error:
        doubts.append("the critical point may lie outside the data")
    if _is_at_limit(frame, fit.parameters):
        doubts.append("the search ended at one of its bounds")
    if inv_nu_error > _MOST_RELATIVE_ERROR * inv_nu:
        doubts.append("the curves do not clearly sharpen with size, as 1/ν is not well away from 0")
    return doubts


def _distance_inside(points: Points, control: float) -> float:
    """Return the distance to the nearer end of the points' controls. It is negative outside."""
    return min(control - points.control.min(), points.control.max() - control)


def _is_at_limit(frame: Frame, parameters: np.ndarray) -> bool:
    to_nearer_bound = np.abs(parameters[:, None] - frame.bounds).min(axis=1)
    is_at_bound = to_nearer_bound < 1e-4 * np.ptp(frame.bounds, axis=1)
    return bool(is_at_bound[frame.free].any())
