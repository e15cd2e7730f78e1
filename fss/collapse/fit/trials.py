"""Fits of the scaling form to many choices of points, with small sizes dropped and narrow windows.

The form holds only at large sizes and near the critical point, and nobody knows beforehand how
large or how near. The trial that collapses the most points wins.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from fss.collapse.fit.form import Form, FormFit
from fss.collapse.fit.points import Points
from fss.collapse.fit.terms import PARAMETERS, Frame

Window = tuple[float, float]
"""The lowest and the highest scaled control, (control − critical) · size^(1/ν), that is fitted."""

FEWEST_COLLAPSE_SIZES = 3
"""Any two curves can nearly be made to meet, so it takes a third to test a collapse."""
FEWEST_DEGREES_OF_FREEDOM = 5
MOST_STRENGTH = 0.25
"""Corrections of this `FormFit.strength` or more are too large for a collapse."""
NEAR_WINDOWS = 3
"""A window that is narrowed up to this many more times than the best is near it."""
_FEWEST_PER_SIZE = 3
_FEWEST_POINTS = 15
_NARROWING = 0.7
"""Each window reaches this share as far from the critical point as the one before."""
_MOST_WINDOWS = 12
_MOST_CUTS = 5
_SIGNIFICANCE_LEVEL = 0.02
_FAIR_QUALITY = 1.3
"""Below this χ² per degree of freedom, points collapse even if their misfit is significant."""


@dataclass(frozen=True)
class Trial:
    """The fit to one choice of sizes and window."""

    cut: int
    """How many times the smallest sizes were dropped."""
    narrowed: int
    """How many times the window was narrowed."""
    kept: np.ndarray
    """For each point, whether the fit uses it."""
    fit: FormFit
    overlaps: bool
    """Whether the sizes' scaled curves overlap enough to be compared."""

    @property
    def count(self) -> int:
        return int(self.kept.sum())

    @property
    def is_within_noise(self) -> bool:
        fit = self.fit
        if fit.degrees_of_freedom < FEWEST_DEGREES_OF_FREEDOM:
            return False
        p_value = stats.chi2.sf(fit.chi_squared, fit.degrees_of_freedom)
        return fit.quality < _FAIR_QUALITY or p_value > _SIGNIFICANCE_LEVEL

    @property
    def collapses(self) -> bool:
        return self.is_within_noise and self.overlaps and self.fit.strength < MOST_STRENGTH

    def may_be_luck_beside(self, other: "Trial") -> bool:
        """Return whether `other` keeps more points and fails, though it fits no worse than this.

        The test is Chow's (1960). Its F is the added χ² per added degree of freedom, over this
        fit's quality, so the errors' scale cancels.
        """
        added = other.fit.degrees_of_freedom - self.fit.degrees_of_freedom
        if added < 1 or other.is_within_noise or not other.overlaps:
            return False
        added_quality = (other.fit.chi_squared - self.fit.chi_squared) / added
        critical_f = stats.f.isf(_SIGNIFICANCE_LEVEL, added, max(1, self.fit.degrees_of_freedom))
        return bool(added_quality < critical_f * self.fit.quality)


def run_trials(
    points: Points, frame: Frame, guess: np.ndarray, window: Window | None, all_sizes: bool
) -> list[Trial]:
    """Fit each choice of the smallest size, in ever narrower windows."""
    droppable = 0 if all_sizes else max(0, len(points.sizes) - FEWEST_COLLAPSE_SIZES)
    dropped = np.unique(np.linspace(0, droppable, _MOST_CUTS).round().astype(int))
    trials: list[Trial] = []
    for cut, smallest in enumerate(points.sizes[dropped]):
        is_large = points.size >= smallest
        if not _is_worth_trying(trials, cut, narrowed=0, most_points=is_large.sum()):
            continue
        for trial in _narrowing(points, frame, guess, window, cut, is_large):
            trials.append(trial)
            if not _is_worth_trying(trials, cut, trial.narrowed + 1, most_points=trial.count):
                break
    return trials


def best_of(trials: list[Trial]) -> Trial:
    """Return the trial that collapses the most points or, if none collapses, the least bad."""
    if collapsing := [trial for trial in trials if trial.collapses]:
        return max(collapsing, key=lambda trial: trial.count)
    overlapping = [trial for trial in trials if trial.overlaps]
    return min(overlapping or trials, key=lambda trial: trial.fit.quality / trial.count)


def _is_worth_trying(trials: list[Trial], cut: int, narrowed: int, most_points: int) -> bool:
    """Tell whether a choice could beat the best so far, or is near enough to show its error."""
    if not trials:
        return True
    best = best_of(trials)
    is_near = cut <= best.cut + 1 and narrowed <= best.narrowed + NEAR_WINDOWS
    return not best.collapses or most_points > best.count or is_near


def _narrowing(
    points: Points,
    frame: Frame,
    parameters: np.ndarray,
    window: Window | None,
    cut: int,
    is_large: np.ndarray,
) -> Iterator[Trial]:
    """Fit the points of the large sizes in ever narrower windows, or in the user's alone."""
    windows = 1 if window else _MOST_WINDOWS
    refits = 4 if window else 2  # The window moves with the parameters.
    for narrowed in range(windows):
        inside = _inside(points, is_large, frame, parameters, window, narrowed)
        is_first_trial = cut == 0 and narrowed == 0
        if inside.sum() < _FEWEST_POINTS and not is_first_trial:
            break
        kept = is_large  # If next to nothing is inside, the user still gets a picture.
        for _ in range(refits):
            inside = _inside(points, is_large, frame, parameters, window, narrowed)
            has_enough = inside.sum() > len(PARAMETERS) and len(points[inside].sizes) > 1
            if has_enough:
                kept = inside
            fit = _fit(points[kept], frame, parameters)
            parameters = fit.parameters
        overlaps = bool(has_enough) and _overlap(points, kept, frame, parameters)
        yield Trial(cut, narrowed, kept, fit, overlaps)


def _fit(points: Points, frame: Frame, start: np.ndarray) -> FormFit:
    form = Form(points, frame, start, corrected=True)
    form.choose_terms()
    form.descend()
    form.choose_terms()
    return form.posterior()


def _inside(
    points: Points,
    is_large: np.ndarray,
    frame: Frame,
    parameters: np.ndarray,
    window: Window | None,
    narrowed: int,
) -> np.ndarray:
    """Tell which large points lie in the user's window, or else in one narrowed so many times."""
    if window:
        x, _, _ = points.scaled(parameters)
        return is_large & (x >= window[0]) & (x <= window[1])
    x = frame.x(points, parameters)
    x_by_size = [x[points.size == size] for size in points[is_large].sizes]
    # Where one size is alone, there is nothing to compare it with. So the second furthest counts.
    low = np.sort([of_size.min() for of_size in x_by_size])[1]
    high = np.sort([of_size.max() for of_size in x_by_size])[-2]
    reach = max(abs(low), abs(high)) * _NARROWING**narrowed
    return is_large & (x >= max(low, -reach)) & (x <= min(high, reach))


def _overlap(points: Points, kept: np.ndarray, frame: Frame, parameters: np.ndarray) -> bool:
    """Return whether enough sizes, one of the two largest among them, have points amid others'."""
    x = frame.x(points, parameters)
    has_enough = []
    for size in points.sizes:
        of_size = x[kept & (points.size == size)]
        others = x[kept & (points.size != size)]
        is_amid = (of_size >= others.min(initial=np.inf)) & (of_size <= others.max(initial=-np.inf))
        has_enough.append(bool(is_amid.sum() >= _FEWEST_PER_SIZE))
    needed = min(FEWEST_COLLAPSE_SIZES, len(has_enough))
    return sum(has_enough) >= needed and any(has_enough[-2:])
