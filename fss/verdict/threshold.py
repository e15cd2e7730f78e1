"""The tests of whether a yes-or-no outcome's threshold is sharp, and stays put as size grows."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fss.stats import binomial, fits, size_laws
from fss.stats.binomial import Sigmoid
from fss.stats.curves import Curve
from fss.stats.resampled import Estimate, Resampled, stack
from fss.stats.size_laws import SizeLaws
from fss.stats.size_trends import BySize, Tested
from fss.verdict.conclusions import LawFit, Location, Remedy, SizeThreshold, Threshold
from fss.verdict.rules import Rules
from fss.verdict.sharpness import Sharpness
from fss.verdict.study import Study

FEWEST_THRESHOLD_SIZES = 3
_FIT_LEVEL = 0.01
"""A law does not fit if a worse χ² has less than this chance."""


@dataclass(frozen=True)
class ThresholdFit:
    """The fits to a yes-or-no outcome at every size, and the verdict that they give.

    Attributes:
        outcomes: The study of the outcomes, each of which is 1 or 0.
        sigmoids: The fitted curve of each size whose threshold is inside the grid.
        rises: The same for the mean held-out accuracy, or None if no accuracy is known.
        laws: The laws in size that were fitted to the midpoints. It is None if there are too few
            midpoints, or if they are not clear of zero.
        verdict: The conclusions, except for those on training time.
    """

    outcomes: Study
    sigmoids: list[Sigmoid]
    rises: list[Sigmoid] | None
    laws: SizeLaws | None
    verdict: Threshold

    @classmethod
    def of(
        cls,
        outcomes: Study,
        asked: Iterable[float] = (),
        shape: binomial.Shape | None = None,
        accuracy: list[Curve] | None = None,
    ) -> "ThresholdFit":
        """Fit each size's threshold, and judge its sharpness and its location.

        The verdict lists the sizes in `asked` even if they have no outcomes. `shape` is passed on
        to `binomial.fit`. If the curves of `accuracy_rise` are given, they decide the sharpness.
        """
        sigmoids = binomial.fit(outcomes.every_curve, shape)
        rises = None if accuracy is None else binomial.fit(accuracy, shape)
        sizes = sorted({*map(float, asked), *(curve.size for curve in outcomes.every_curve)})
        by_size = (
            SizeThreshold(size, *_place(sigmoids, size), None, None, *_place(rises or [], size))
            for size in sizes
        )
        verdict = Threshold(tuple(by_size), width_of="outcomes" if rises is None else "accuracy")
        judged, laws = sigmoids if rises is None else rises, None
        verdict = _with_sharpness(verdict, outcomes, judged)
        if len(sigmoids) >= FEWEST_THRESHOLD_SIZES and is_positive(sigmoids):
            laws = SizeLaws.of(_by_size(outcomes, sigmoids, midpoints_of(sigmoids)))
            place = location_of(outcomes.rules, sigmoids[-1].midpoint.value, laws)
            verdict = dataclasses.replace(verdict, **place)
        remedies = _remedies(verdict, sigmoids, judged)
        return cls(outcomes, sigmoids, rises, laws, dataclasses.replace(verdict, remedies=remedies))

    @property
    def judged(self) -> list[Sigmoid]:
        """The curves whose widths decide the sharpness."""
        return self.sigmoids if self.rises is None else self.rises


def freedom_of(study: Study, sigmoid: Sigmoid) -> int:
    """Return the degrees of freedom of one size's errors: its independent samples, less one."""
    if study.bootstrap.correlation_time > 1:
        return max(1, study.independent - 1)
    return max(
        1, len(np.unique(np.hstack([cell.seeds for cell in sigmoid.curve.series.cells]))) - 1
    )


def sizes_of(sigmoids: list[Sigmoid]) -> np.ndarray:
    return np.array([each.curve.size for each in sigmoids])


def midpoints_of(sigmoids: list[Sigmoid]) -> Resampled:
    return stack(each.midpoint for each in sigmoids)


def is_positive(sigmoids: list[Sigmoid]) -> bool:
    """Tell whether every midpoint is over half a width above zero, so that ratios make sense."""
    return all(each.midpoint.value > each.width.value / 2 for each in sigmoids)


def relative_widths(sigmoids: list[Sigmoid]) -> Resampled:
    """Return each width over its midpoint, or the plain widths unless `is_positive` holds."""
    widths = stack(each.width for each in sigmoids)
    return widths / abs(midpoints_of(sigmoids)) if is_positive(sigmoids) else widths


def _place(sigmoids: list[Sigmoid], size: float) -> tuple[Estimate | None, Estimate | None]:
    """Return one size's midpoint and width, or None for both if it has no fit."""
    if not (sigmoid := next((x for x in sigmoids if x.curve.size == size), None)):
        return None, None
    width = sigmoid.width.interval
    if width and not sigmoid.is_resolved:
        width = dataclasses.replace(width, low=0.0)
    return sigmoid.midpoint.interval, width


def _by_size(study: Study, sigmoids: list[Sigmoid], values: Resampled) -> BySize:
    return BySize(sizes_of(sigmoids), values, np.array([freedom_of(study, x) for x in sigmoids]))


def log_widths_of(study: Study, sigmoids: list[Sigmoid]) -> BySize | None:
    """Return the logarithms of the relative widths that can be judged, or None for too few."""
    # An upper bound on a width says something about narrowing only at the largest sizes.
    resolved = [each.curve.size for each in sigmoids if each.is_resolved]
    used = [x for x in sigmoids if x.is_resolved or x.curve.size > max(resolved, default=np.inf)]
    if len(used) < FEWEST_THRESHOLD_SIZES:
        return None
    return _by_size(study, used, fits.log(relative_widths(used)))


def _with_sharpness(verdict: Threshold, study: Study, sigmoids: list[Sigmoid]) -> Threshold:
    """Return the verdict with its conclusion on whether these curves keep narrowing."""
    if not (widths := log_widths_of(study, sigmoids)):
        return verdict
    sharpness = Sharpness.of(widths, study.rules, has_bounds=not sigmoids[-1].is_resolved)
    return dataclasses.replace(
        verdict,
        sharp=sharpness.verdict,
        levels_off=sharpness.levels_off,
        width_exponent=sharpness.exponent,
        width_ratio=sharpness.ratio,
        width_sizes=(float(widths.sizes[0]), float(widths.sizes[-1])),
    )


def location_of(rules: Rules, last: float, laws: SizeLaws) -> dict[str, Any]:
    """Judge whether the midpoints tend to a limit, and return those fields of a `Threshold`.

    They drift if their power of size is significantly beyond ±`negligible_sharpening`. The first of
    these cases that applies decides, where a clear win is a lead of over `delta_aic`:

    - They are moving if they drift, and a law without a limit clearly wins.
    - They are fixed if the limit is significantly within `limit_reach` of the `last` midpoint, or
      within a factor of two if the law with a limit clearly wins.
    - They are moving if they drift, and the limit is significantly beyond `limit_reach`.
    """
    alpha, negligible = rules.alpha, rules.negligible_sharpening
    unbounded = {name: aic for name, aic in laws.aic.items() if name != size_laws.LIMIT}
    best = min(unbounded, key=unbounded.__getitem__)
    lead = unbounded[best] - laws.aic[size_laws.LIMIT]
    # The limit as a share of the last midpoint: 1 if they have arrived, 0 if they fall to zero.
    arrival = Tested(laws.limit.statistic / last, laws.limit.freedom)

    def is_within(low: float, high: float) -> bool:
        return arrival.is_above(low, alpha) and arrival.is_below(high, alpha)

    low, high = 1 - rules.limit_reach, 1 + rules.limit_reach
    drifts = laws.exponent.is_below(-negligible, alpha) or laws.exponent.is_above(negligible, alpha)
    location: Location = "inconclusive"
    if drifts and lead < -rules.delta_aic:
        location = "moving"
    elif is_within(low, high) or (lead > rules.delta_aic and is_within(0.5, 2)):
        location = "fixed"
    elif drifts and (arrival.is_below(low, alpha) or arrival.is_above(high, alpha)):
        location = "moving"

    # A power is the plainest law, and over a few sizes the others can all pass for one.
    if unbounded[size_laws.POWER] <= unbounded[best] + rules.delta_aic:
        best = size_laws.POWER
    if location == "fixed" or lead > rules.delta_aic:
        best = size_laws.LIMIT
    misfit = laws.misfits[best]
    law_fit = LawFit(best, misfit.chi_squared, misfit.freedom, misfit.p_value >= _FIT_LEVEL)
    is_named = location == "moving" and law_fit.fits and best != size_laws.LIMIT
    return {
        "location": location,
        "midpoint_exponent": laws.exponent.statistic.interval,
        "limit": laws.limit.statistic.interval if location == "fixed" else None,
        "fitted_limit": laws.limit.statistic.interval,
        "law": best if is_named else None,
        "laws": laws.aic,
        "law_fit": law_fit,
    }


def _remedies(
    verdict: Threshold, sigmoids: list[Sigmoid], judged: list[Sigmoid]
) -> tuple[Remedy, ...]:
    """Return what would decide the sharpness or the location, if either is inconclusive."""
    if "inconclusive" not in (verdict.sharp, verdict.location):
        return ()
    located = min(len(sigmoids), len(judged))
    needs: dict[Remedy, bool] = {
        "wider grid": located < len(verdict.by_size),
        "finer grid": not all(each.is_resolved for each in judged),
        "more seeds": located >= FEWEST_THRESHOLD_SIZES,
        "larger sizes": located == len(verdict.by_size),
    }
    return tuple(remedy for remedy, is_needed in needs.items() if is_needed)
