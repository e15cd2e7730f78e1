"""The search for the window and the sizes of a collapse, and the judgement of its reliability.

The scaling form holds only at large sizes and near the critical point. So it is fitted many times,
with small sizes dropped and the window narrowed, and the fit that collapses the most points wins.
Such a search can hide what is wrong, by leaving out the points that show it. So the winner is then
set against two other explanations: that the errors are too small, and that the form lacks a
background.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from fss.collapse.fit import start
from fss.collapse.fit.form import PARAMETERS, Form, FormFit, Frame
from fss.collapse.fit.points import Points, with_usable_errors
from fss.stats.resampled import Estimate
from observables.support.errors import UserError

Window = tuple[float, float]
"""The lowest and the highest scaled control, (control − critical) · size^(1/ν), that is fitted."""

FEWEST_COLLAPSE_SIZES = 3
"""Any two curves can nearly be made to meet, so it takes a third to test a collapse."""
_FEWEST_PER_SIZE, _FEWEST_POINTS, _LEAST_FREEDOM = 3, 15, 5
_NARROWING, _MOST_WINDOWS, _MOST_CUTS = 0.7, 12, 5
_LEAST_CHANCE, _FAIR_QUALITY = 0.02, 1.3
"""Points collapse if noise has this chance of scattering them so, or if their quality is fair."""
_FAIR_SCATTER = 1.1
"""Errors are taken as given unless the points scatter by more than this factor of them."""
_NEAR_WINDOWS = 3
"""A window that is narrowed up to this many more times than the best is near it."""
_MOST_STRENGTH = 0.25
"""Corrections of this `FormFit.strength` or more are too large for a collapse."""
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
        rows = zip(PARAMETERS, self.parameters.tolist(), self.errors.tolist(), strict=True)
        return {name: Estimate(x, x - 1.96 * error, x + 1.96 * error) for name, x, error in rows}


@dataclass(frozen=True)
class _Trial:
    """The fit to one choice of sizes and window."""

    cut: int
    """How many times the smallest sizes were dropped."""
    narrowed: int
    """How many times the window was narrowed."""
    kept: np.ndarray
    fit: FormFit
    overlaps: bool
    """Whether the sizes' scaled curves overlap enough to be compared."""

    @property
    def count(self) -> int:
        return int(self.kept.sum())

    @property
    def is_within_noise(self) -> bool:
        fit = self.fit
        if fit.freedom < _LEAST_FREEDOM:
            return False
        chance = stats.chi2.sf(fit.squares, fit.freedom)
        return fit.quality < _FAIR_QUALITY or chance > _LEAST_CHANCE

    @property
    def collapses(self) -> bool:
        return self.is_within_noise and self.overlaps and self.fit.strength < _MOST_STRENGTH

    def may_be_luck_beside(self, other: "_Trial") -> bool:
        """Return whether `other` keeps more points and fails, though it fits no worse than this.

        The test is Chow's (1960): F = (Δχ² / Δfreedom) / quality, in which the errors' scale
        cancels.
        """
        added = other.fit.freedom - self.fit.freedom
        if added < 1 or other.is_within_noise or not other.overlaps:
            return False
        excess = (other.fit.squares - self.fit.squares) / added
        limit = stats.f.isf(_LEAST_CHANCE, added, max(1, self.fit.freedom))
        return bool(excess < limit * self.fit.quality)


@dataclass(frozen=True)
class _Rival:
    """The fit of the form with an added background."""

    fit: FormFit
    chance: float
    """Its posterior probability against the plain form, from even odds."""

    def overturns(self, plain: np.ndarray, variances: np.ndarray) -> bool:
        """Return whether it is the likelier form, and lies outside a `plain` 95% interval."""
        is_outside = np.abs(self.fit.parameters - plain) > 1.96 * np.sqrt(variances)
        return self.chance > 0.5 and bool(is_outside.any())

    def widened(self, plain: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return the `plain` estimates' mean squared errors over both forms, if those are larger.

        This is Bayesian model averaging (Hoeting and others, 1999).
        """
        if_true = (self.fit.parameters - plain) ** 2 + self.fit.variances * max(1, self.fit.quality)
        return variances + self.chance * (if_true - variances).clip(min=0)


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
    trials = _search(points, frame, guess, window, all_sizes)
    if (failed := _unexplained(trials)) and (ratio := failed.fit.scatter) > _FAIR_SCATTER:
        notes.append(
            f"each size's points scatter {ratio:.2g} times as much as their errors say, so the "
            "errors were raised by that factor"
        )
        points = points.with_errors(ratio * points.error)
        trials = _search(points, frame, guess, window, all_sizes)
    best = _best(trials)
    variances = best.fit.variances * max(1, best.fit.quality)
    if best.fit.quality < _TOO_SMOOTH and given.draws is None and given.error.any():
        notes.append(
            "the points are far smoother than their errors, as after reweighting, so each size is "
            "counted as only four independent points"
        )
        variances = variances * max(1, best.count / len(points[best.kept].sizes) / 4)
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


def _search(
    points: Points, frame: Frame, guess: np.ndarray, window: Window | None, all_sizes: bool
) -> list[_Trial]:
    """Fit each choice of the smallest size, in ever narrower windows.

    A choice is passed over if it keeps fewer points than one that collapses, unless it is near.
    """
    droppable = 0 if all_sizes else max(0, len(points.sizes) - FEWEST_COLLAPSE_SIZES)
    firsts = np.unique(np.linspace(0, droppable, _MOST_CUTS).round().astype(int))
    trials: list[_Trial] = []
    for cut, smallest in enumerate(points.sizes[firsts]):
        large = points.size >= smallest
        most = large.sum()
        narrowing = _narrowing(points, frame, guess, window, cut, large)
        for narrowed in range(_MOST_WINDOWS):
            if trials and (best := _best(trials)).collapses:
                is_near = cut <= best.cut + 1 and narrowed <= best.narrowed + _NEAR_WINDOWS
                if most <= best.count and not is_near:
                    break
            if (trial := next(narrowing, None)) is None:
                break
            trials.append(trial)
            most = trial.count
    return trials


def _narrowing(
    points: Points,
    frame: Frame,
    parameters: np.ndarray,
    window: Window | None,
    cut: int,
    large: np.ndarray,
) -> Iterator[_Trial]:
    """Fit the points of the `large` sizes in ever narrower windows, or in the user's alone."""
    for narrowed in range(1 if window else _MOST_WINDOWS):
        inside = large & _inside(points, large, frame, parameters, window, narrowed)
        if inside.sum() < _FEWEST_POINTS and (cut or narrowed):
            break
        kept = large  # If next to nothing is inside, the user still gets a picture.
        for _ in range(4 if window else 2):  # The window moves with the parameters.
            moved = large & _inside(points, large, frame, parameters, window, narrowed)
            if moved.sum() > len(PARAMETERS) and len(points[moved].sizes) > 1:
                kept = moved
            fit = _fit(points[kept], frame, parameters)
            parameters = fit.parameters
        overlaps = kept is moved and _overlap(points, kept, frame, parameters)
        yield _Trial(cut, narrowed, kept, fit, overlaps)


def _best(trials: list[_Trial]) -> _Trial:
    """Return the trial that collapses the most points or, if none collapses, the least bad."""
    if good := [each for each in trials if each.collapses]:
        return max(good, key=lambda each: each.count)
    return min(trials, key=lambda each: (not each.overlaps, each.fit.quality / each.count))


def _unexplained(trials: list[_Trial]) -> _Trial | None:
    """Return the trial whose failure calls the errors into question, if there is one.

    If none collapses, it is the least bad. Otherwise it is the widest that fits no worse than the
    best.
    """
    if not (best := _best(trials)).collapses:
        return best
    as_good = [each for each in trials if best.may_be_luck_beside(each)]
    return max(as_good, key=lambda each: each.count, default=None)


def _rival(points: Points, frame: Frame, best: _Trial, trials: list[_Trial]) -> _Rival:
    """Fit the form with a background to the most points that it collapses, or else to the best's.

    The points that the search left out are tried too, since it may have hidden a background by
    leaving them out.
    """
    wider = [each for each in trials if each.overlaps and each.count > best.count]
    parameters = start.with_background(points, frame, best.fit.parameters)
    for plain in [*sorted(wider, key=lambda each: -each.count), best]:
        fit = _fit_with_background(points[plain.kept], frame, parameters)
        if dataclasses.replace(plain, fit=fit).collapses:
            break
    return _Rival(fit, float(special.expit(fit.log_evidence - plain.fit.log_evidence)))


def _fit(points: Points, frame: Frame, start: np.ndarray) -> FormFit:
    form = Form(points, frame, start, corrected=True)
    form.choose_terms()
    form.descend()
    form.choose_terms()
    return form.posterior()


def _fit_with_background(points: Points, frame: Frame, start: np.ndarray) -> FormFit:
    """Fit the rival form. Its spline has terms to spare, since a stiff one would bias it."""
    form = Form(points, frame, start, corrected=True, with_background=True)
    form.choose_terms(spare=2)
    form.descend()
    again = Form(points, frame, form.posterior().parameters, corrected=True, with_background=True)
    again.terms = form.terms
    again.descend()
    return again.posterior()


def _inside(
    points: Points,
    large: np.ndarray,
    frame: Frame,
    parameters: np.ndarray,
    window: Window | None,
    narrowed: int,
) -> np.ndarray:
    """Return which points lie in the user's window, or else in the one narrowed so many times."""
    if window:
        x, _, _ = points.scaled(parameters)
        return (x >= window[0]) & (x <= window[1])
    x = frame.x(points, parameters)
    by_size = [x[points.size == size] for size in points[large].sizes]
    # Where one size is alone, there is nothing to compare it with.
    low, high = (
        np.sort([each.min() for each in by_size])[1],
        np.sort([each.max() for each in by_size])[-2],
    )
    reach = max(abs(low), abs(high)) * _NARROWING**narrowed
    return (x >= max(low, -reach)) & (x <= min(high, reach))


def _overlap(points: Points, kept: np.ndarray, frame: Frame, parameters: np.ndarray) -> bool:
    """Return whether enough sizes, one of the two largest among them, have points amid others'."""
    x, counts = frame.x(points, parameters), []
    for size in points.sizes:
        of_size, others = x[kept & (points.size == size)], x[kept & (points.size != size)]
        counts.append(
            np.sum(
                (of_size >= others.min(initial=np.inf)) & (of_size <= others.max(initial=-np.inf))
            )
        )
    enough = np.array(counts) >= _FEWEST_PER_SIZE
    return bool(enough.sum() >= min(FEWEST_COLLAPSE_SIZES, len(enough)) and enough[-2:].any())


def _dependence_on_choices(best: _Trial, trials: list[_Trial]) -> np.ndarray:
    """Return the variance that the choice of window and sizes adds to each parameter.

    It is the largest squared difference from a choice that fits as well, less what that choice's
    larger variance explains. The choices are the nearby ones, and any wider one that the best may
    have beaten by luck.
    """
    excess = [np.zeros(len(PARAMETERS))]
    for other in trials:
        is_near = (
            other.cut - best.cut in (0, 1) and -1 <= other.narrowed - best.narrowed <= _NEAR_WINDOWS
        )
        is_as_good = other.overlaps and other.fit.quality < 1.25 * best.fit.quality
        if (is_near and (other.collapses or is_as_good)) or best.may_be_luck_beside(other):
            noise = (other.fit.variances - best.fit.variances).clip(min=0)
            excess.append((other.fit.parameters - best.fit.parameters) ** 2 - noise)
    return np.max(excess, axis=0)


def _concluded(
    points: Points,
    frame: Frame,
    best: _Trial,
    errors: np.ndarray,
    window: Window | None,
    other_doubts: list[str],
    notes: list[str],
) -> CollapseFit:
    """Make the result from the best trial, and list every reason to doubt it."""
    fit, used = best.fit, points[best.kept]
    critical, inv_nu, _ = fit.parameters
    near_bounds = np.abs(fit.parameters[:, None] - frame.bounds).min(axis=1)
    at_limit = bool(np.any((near_bounds < 1e-4 * np.ptp(frame.bounds, axis=1))[frame.free]))
    margin = min(critical - points.control.min(), points.control.max() - critical)
    if margin < 0:
        notes.append(f"the fixed critical point, {critical:g}, lies outside the data")
    doubts = {
        "the sizes' curves barely overlap, so little is compared": not best.overlaps,
        f"there are fewer than {FEWEST_COLLAPSE_SIZES} sizes": len(used.sizes)
        < FEWEST_COLLAPSE_SIZES,
        "there are too few points to test the fit": fit.freedom < _LEAST_FREEDOM,
        f"the points do not collapse within their errors (the quality is {fit.quality:.3g})": (
            fit.freedom >= _LEAST_FREEDOM and not best.is_within_noise
        ),
        "the corrections are too large to be corrections, as at a crossover": (
            fit.strength >= min(_MOST_STRENGTH, _MOST_STRENGTH_PER_INV_NU * inv_nu)
        ),
        "the critical point may lie outside the data": frame.free[0] and margin < 2 * errors[0],
        "the search ended at one of its bounds": at_limit,
        "the curves do not clearly sharpen with size, as 1/ν is not well away from 0": (
            errors[1] > _MOST_RELATIVE_ERROR * inv_nu
        ),
    }
    x, _, _ = used.scaled(fit.parameters)
    return CollapseFit(
        fit.parameters,
        errors,
        fit.quality,
        best.kept,
        window or (float(x.min()), float(x.max())),
        used.sizes.tolist(),
        fit.strength if fit.has_correction else None,
        at_limit,
        [text for text, holds in doubts.items() if holds] + other_doubts,
        notes,
    )
