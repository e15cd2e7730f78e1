"""The test of whether a threshold is sharp: does its width keep shrinking as the size grows?

Two accounts of ln(width) against ln(size) compete. In one the width *keeps narrowing*, as a power
of the size or of its logarithm. In its rival the width *levels off*, in either of two ways: it
falls as a power up to a *knee* in the lower half of the sizes and is constant from there on, or it
gradually nears a *floor* that is most of the largest size's width.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from fss.stats.resampled import Estimate
from fss.stats.size_trends import BySize, Misfit, Tested
from fss.verdict.conclusions import Transition
from fss.verdict.rules import Rules

_KNEES = np.linspace(0.04, 1, 13)
"""Where the rival may level off, as shares of the way from the smallest size to the middle."""
_LEAST_LEAD = 0.5
"""The χ² by which a knee must fit worse. With it, about one levelling width in ten passes."""
_LATE_LEVEL = 0.1
"""The level at which narrowing in the upper half keeps the rival from being supported."""
_FLOORS = np.linspace(0.9, 0.995, 10)
"""The floors that the rival may near, as shares of the largest size's width."""
_MARGIN_LEVEL = 0.05
"""The level at which the narrowing must be more than negligible, even under a stricter `alpha`."""


@dataclass(frozen=True)
class Sharpness:
    """The verdict on the widths at three sizes or more.

    Attributes:
        verdict: Supported if the width shrinks significantly, by more than is negligible, and does
            not level off. Rejected if it shrinks significantly less than that, or levels off.
        levels_off: The verdict on the rival.
        exponent: The power of size in the width.
        ratio: The fitted width at the largest size, over that at the smallest.
    """

    verdict: Transition
    levels_off: Transition
    exponent: Estimate | None
    ratio: Estimate | None

    @classmethod
    def of(cls, log_widths: BySize, rules: Rules, has_bounds: bool) -> "Sharpness":
        """Judge these widths. `has_bounds` says that the last ones are only upper bounds."""
        x, negligible = np.log(log_widths.sizes), -rules.negligible_sharpening
        (_, slope), of_power = log_widths.fit(1, x)
        narrowing = [of_power, *([log_widths.fit(1, np.log(x))[1]] if x.min() > 0 else [])]
        misfit = min(narrowing, key=lambda each: each.chi_squared)
        slope, levels_off = (
            slope.allowing_for(misfit),
            _levels_off(log_widths, of_power, misfit, rules),
        )
        shrinks = slope.is_below(0, rules.alpha) and slope.is_below(
            negligible, max(rules.alpha, _MARGIN_LEVEL)
        )
        if has_bounds and levels_off == "supported":  # A bound may hide further narrowing.
            levels_off = "inconclusive"
        verdict: Transition = "inconclusive"
        if shrinks and levels_off == "rejected":
            verdict = "supported"
        elif levels_off == "supported" or (
            not has_bounds and slope.is_above(negligible, rules.alpha)
        ):
            verdict = "rejected"
        ratio = (slope.statistic * np.ptp(x)).at_most(100).map(np.exp)
        return cls(verdict, levels_off, slope.statistic.interval, ratio.interval)


def late_slope(log_widths: BySize) -> Tested:
    """Return the power of size in the width, over the upper half of the sizes."""
    x, middle = np.log(log_widths.sizes), _middle(log_widths)
    (*_, late), misfit = log_widths.fit(1, np.minimum(x, middle), np.maximum(x, middle))
    return late.allowing_for(misfit)


def _middle(log_widths: BySize) -> float:
    """Return the weighted mean of ln size, which a size with few samples hardly moves."""
    return float(np.average(np.log(log_widths.sizes), weights=log_widths.errors**-2))


def _levels_off(
    log_widths: BySize, of_power: Misfit, of_narrowing: Misfit, rules: Rules
) -> Transition:
    """Judge the rival, given the misfits of a plain power and of the better law of narrowing.

    It is rejected if a knee fits worse, unless a floor fits best and clearly beats the power.
    """
    x = np.log(log_widths.sizes)
    knees = x.min() + _KNEES * (_middle(log_widths) - x.min())
    rivals = [log_widths.fit(1, np.minimum(x, knee)) for knee in knees]
    (_, early), of_knee = min(rivals, key=lambda fit: fit[1].chi_squared)
    if early.statistic.value >= 0:  # Only a width that has fallen can level off.
        return "inconclusive"
    scatter = max(1, min(of_knee.reduced, of_narrowing.reduced))
    over_knee = (of_knee.chi_squared - of_narrowing.chi_squared) / scatter
    to_beat = min(of_narrowing.chi_squared, of_power.chi_squared - scatter * rules.delta_aic)
    if over_knee > _LEAST_LEAD and _misfit_of_floor(log_widths) > to_beat:
        return "rejected"
    # If the width keeps narrowing, a knee leads by z² at most as often as a Gaussian exceeds z.
    knee_wins = over_knee < -max(rules.delta_aic, stats.norm.isf(rules.alpha) ** 2)
    if knee_wins and not late_slope(log_widths).is_below(0, _LATE_LEVEL):
        return "supported"
    return "inconclusive"


def _misfit_of_floor(log_widths: BySize) -> float:
    """Return the least χ² of width^k = floor^k + (a·size^(−b))^k, for any of `_FLOORS`.

    The two parts add plainly for k = 1, and as independent noises do for k = 2.
    """
    weights = log_widths.errors**-2
    x = np.log(log_widths.sizes) - _middle(log_widths)
    # Evenly spread sizes end about √2 standard deviations above their middle. Beyond that lie only
    # sizes with few samples, which should not move the rival.
    x -= min(x.max(), np.sqrt(2 * np.average(x**2, weights=weights)))
    k, b, floor, x = np.ix_(np.array([1.0, 2, 4]), np.geomspace(0.3, 3, 14), _FLOORS, x)
    residuals = log_widths.values.value - np.log(floor**k + (1 - floor**k) * np.exp(-k * b * x)) / k
    residuals -= np.average(residuals, axis=-1, weights=weights, keepdims=True)
    return float((residuals**2 @ weights).min())
