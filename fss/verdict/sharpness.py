"""The test of whether a threshold is sharp: does its width keep shrinking as the size grows?

Two accounts of ln(width) against ln(size) compete. In one the width *keeps narrowing*, as a power
of the size or of its logarithm. In its rival the width *levels off*: it falls as a power up to some
size in the lower half, and is constant from there on. Precise widths can also show a gradual
approach to a floor, which is enough to withhold support.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from fss.stats import size_laws
from fss.stats.resampled import Estimate
from fss.stats.size_trends import BySize, Misfit
from fss.verdict.conclusions import Transition
from fss.verdict.rules import Rules

_KNEES = np.linspace(0.04, 1, 13)
"""Where the rival may level off, as shares of the way from the smallest size to the middle."""
_LEAST_LEAD = 0.5
"""The χ² by which the rival must fit worse. With it, about one levelling width in ten passes."""
_LATE_LEVEL = 0.1
"""The level at which narrowing in the upper half rules the rival out by itself."""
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
        slope, levels_off = slope.allowing_for(misfit), _levels_off(log_widths, misfit, rules)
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


def _levels_off(log_widths: BySize, of_narrowing: Misfit, rules: Rules) -> Transition:
    """Judge the rival, by its fit and by the slope in the upper half of the sizes.

    The middle is the weighted mean of ln size, so a size with few samples hardly moves it.
    """
    x = np.log(log_widths.sizes)
    middle = np.average(x, weights=log_widths.errors**-2)
    knees = x.min() + _KNEES * (middle - x.min())
    rivals = [log_widths.fit(1, np.minimum(x, knee)) for knee in knees]
    (_, early), of_rival = min(rivals, key=lambda fit: fit[1].chi_squared)
    (*_, late), of_both = log_widths.fit(1, np.minimum(x, middle), np.maximum(x, middle))
    late = late.allowing_for(of_both)
    scatter = max(1, min(of_rival.reduced, of_narrowing.reduced))
    lead = (of_rival.chi_squared - of_narrowing.chi_squared) / scatter
    narrows_at_all, still_narrows = early.statistic.value < 0, late.is_below(0, _LATE_LEVEL)
    # If the width keeps narrowing, the rival leads by z² at most as often as a Gaussian exceeds z.
    if lead < -max(rules.delta_aic, stats.norm.isf(rules.alpha) ** 2):
        return "supported" if narrows_at_all and not still_narrows else "inconclusive"
    if _nears_a_floor(log_widths, of_narrowing, rules):
        return "inconclusive"
    return (
        "rejected" if (narrows_at_all and lead > _LEAST_LEAD) or still_narrows else "inconclusive"
    )


def _nears_a_floor(log_widths: BySize, of_narrowing: Misfit, rules: Rules) -> bool:
    """Tell whether floor + a·size^(−b) clearly wins by AIC, and the floor is most of the width."""
    widths = BySize(log_widths.sizes, log_widths.values.map(np.exp), log_widths.freedoms)
    floor, fitted = size_laws.fit_approach(widths)
    residuals = (log_widths.values.value - np.log(fitted.clip(1e-300))) / log_widths.errors
    misfit = Misfit(float(residuals @ residuals), len(fitted) - 3)
    lead = (of_narrowing.chi_squared - misfit.chi_squared) / max(1, misfit.reduced) - 2
    return lead > rules.delta_aic and floor.statistic.value > fitted[-1] / 2
