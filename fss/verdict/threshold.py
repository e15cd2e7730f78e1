"""The tests of whether a yes-or-no outcome's threshold is sharp, and stays put as size grows."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fss.stats import binomial, fits, size_laws
from fss.stats.binomial import Sigmoid
from fss.stats.resampled import Estimate, Resampled, stack
from fss.stats.size_laws import SizeLaws
from fss.verdict.conclusions import Location, Remedy, SizeThreshold, Threshold, Transition
from fss.verdict.study import Study

FEWEST_THRESHOLD_SIZES = 3


@dataclass(frozen=True)
class ThresholdFit:
    """The fits to a yes-or-no outcome at every size, and the verdict that they give.

    Attributes:
        outcomes: The study of the outcomes, each of which is 1 or 0.
        sigmoids: The fitted curve of each size whose threshold is inside the grid.
        laws: The laws in size that were fitted to the midpoints. It is None if there are too few
            midpoints, or if they are not clear of zero.
        verdict: The conclusions, except for those on training time.
    """

    outcomes: Study
    sigmoids: list[Sigmoid]
    laws: SizeLaws | None
    verdict: Threshold

    @classmethod
    def of(
        cls, outcomes: Study, asked: Iterable[float] = (), shape: binomial.Shape | None = None
    ) -> "ThresholdFit":
        """Fit each size's threshold, and judge its sharpness and its location.

        The verdict lists the sizes in `asked` even if they have no outcomes. `shape` is passed on
        to `binomial.fit`.
        """
        sigmoids = binomial.fit(outcomes.every_curve, shape)
        located = {each.curve.size: _at_size(each) for each in sigmoids}
        sizes = sorted({*map(float, asked), *(curve.size for curve in outcomes.every_curve)})
        verdict = Threshold(tuple(located.get(x, SizeThreshold(x, None, None)) for x in sizes))
        sharp, exponent = _sharpness(outcomes, sigmoids)
        verdict = dataclasses.replace(verdict, sharp=sharp, width_exponent=exponent)
        laws = None
        if len(sigmoids) >= FEWEST_THRESHOLD_SIZES and is_positive(sigmoids):
            laws = SizeLaws.of(sizes_of(sigmoids), midpoints_of(sigmoids))
            verdict = _with_location(verdict, outcomes, sigmoids, laws)
        remedies = _remedies(verdict, sigmoids)
        return cls(outcomes, sigmoids, laws, dataclasses.replace(verdict, remedies=remedies))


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


def _at_size(sigmoid: Sigmoid) -> SizeThreshold:
    width = sigmoid.width.interval
    if width and not sigmoid.is_resolved:
        width = dataclasses.replace(width, low=0.0)
    return SizeThreshold(sigmoid.curve.size, sigmoid.midpoint.interval, width)


def _sharpness(study: Study, sigmoids: list[Sigmoid]) -> tuple[Transition, Estimate | None]:
    """Judge whether the threshold narrows with size, and estimate the power of size in its width.

    The power is the weighted slope of ln(relative width) against ln size. Sharpness is supported if
    it is significantly below −`negligible_sharpening`, and still below that over the upper half of
    the sizes. It is rejected if either slope is significantly above that, and none of the widths
    used is a mere upper bound.
    """
    # An upper bound on a width can only hide sharpening if it is at the largest sizes.
    resolved = [each.curve.size for each in sigmoids if each.is_resolved]
    used = [x for x in sigmoids if x.is_resolved or x.curve.size > max(resolved, default=np.inf)]
    if len(used) < FEWEST_THRESHOLD_SIZES:
        return "inconclusive", None
    sizes, widths = sizes_of(used), fits.log(relative_widths(used))
    upper = slice((len(used) - 1) // 2, None)
    overall = fits.weighted_trend(sizes, widths)
    late = fits.weighted_trend(sizes[upper], widths[upper])
    # Both are below zero if the width shrinks faster than is negligible.
    margins = stack([overall, late]) + study.rules.negligible_sharpening
    of_overall, of_late = margins.z_score.value
    verdict: Transition = "inconclusive"
    if of_overall < -study.z_limit() and of_late < 0:
        verdict = "supported"
    elif max(of_overall, of_late) > study.z_limit(tests=2) and len(resolved) == len(used):
        verdict = "rejected"
    return verdict, overall.interval


def _with_location(
    verdict: Threshold, study: Study, sigmoids: list[Sigmoid], laws: SizeLaws
) -> Threshold:
    """Return the verdict with its conclusion on whether the midpoints tend to a limit.

    They drift if their power of size is significantly beyond ±`negligible_sharpening`. The first of
    these cases that applies decides, where a clear win is a lead of over `delta_aic`:

    - They are moving if they drift, and a law without a limit clearly wins.
    - They are fixed if the limit is significantly within `limit_reach` of the last midpoint, or
      within a factor of two if the law with a limit clearly wins.
    - They are moving if they drift, and the limit is significantly beyond `limit_reach`.
    """
    rules, z_limit, midpoints = study.rules, study.z_limit(), midpoints_of(sigmoids)
    exponent = fits.weighted_trend(sizes_of(sigmoids), fits.log(midpoints))
    unbounded = {name: aic for name, aic in laws.aic.items() if name != size_laws.LIMIT}
    law = min(unbounded, key=unbounded.__getitem__)
    lead = unbounded[law] - laws.aic[size_laws.LIMIT]

    # The limit as a share of the last midpoint: 1 if they have arrived, 0 if they fall to zero.
    arrival = laws.limit / midpoints.value[-1]

    def above(share: float) -> bool:
        return bool((arrival - share).z_score.value > z_limit)

    def below(share: float) -> bool:
        return bool((arrival - share).z_score.value < -z_limit)

    low, high = 1 - rules.limit_reach, 1 + rules.limit_reach
    drifts = (abs(exponent) - rules.negligible_sharpening).z_score.value > z_limit
    location: Location = "inconclusive"
    if drifts and lead < -rules.delta_aic:
        location = "moving"
    elif (above(low) and below(high)) or (lead > rules.delta_aic and above(0.5) and below(2)):
        location = "fixed"
    elif drifts and (below(low) or above(high)):
        location = "moving"
    return dataclasses.replace(
        verdict,
        location=location,
        midpoint_exponent=exponent.interval,
        limit=laws.limit.interval if location == "fixed" else None,
        law=law if location == "moving" else None,
        laws=laws.aic,
    )


def _remedies(verdict: Threshold, sigmoids: list[Sigmoid]) -> tuple[Remedy, ...]:
    """Return what would decide the sharpness or the location, if either is inconclusive."""
    if "inconclusive" not in (verdict.sharp, verdict.location):
        return ()
    needs: dict[Remedy, bool] = {
        "wider grid": len(sigmoids) < len(verdict.by_size),
        "finer grid": not all(each.is_resolved for each in sigmoids),
        "more seeds": len(sigmoids) >= FEWEST_THRESHOLD_SIZES,
        "larger sizes": len(sigmoids) == len(verdict.by_size),
    }
    return tuple(remedy for remedy, is_needed in needs.items() if is_needed)
