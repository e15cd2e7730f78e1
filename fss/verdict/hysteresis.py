"""The tests of two starts: do they meet, or is there a gap that lasts and grows with size?

Such a gap is *hysteresis*, the mark of a first-order transition. Any transition leaves a gap after
a finite time, but at a continuous one it closes as time to the power −1/νz, which is −0.46 for the
square Ising magnet and −1 in mean field. See Hohenberg and Halperin, Rev. Mod. Phys. 49, 435, 1977.
A gap *lasts* if it closes much more slowly than that, or if the starts are metastable inside it.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fss.stats import fits
from fss.stats.resampled import Estimate, Resampled, stack
from fss.stats.size_laws import SizeLaws
from fss.stats.size_trends import BySize, Tested
from fss.verdict import threshold
from fss.verdict.brackets import Bracket, End, SizeBrackets
from fss.verdict.conclusions import (
    BracketInTime,
    Hysteresis,
    Remedy,
    SizeBracket,
    Threshold,
    Transition,
)
from fss.verdict.rules import Rules
from fss.verdict.threshold import FEWEST_THRESHOLD_SIZES

_FEWEST_FREEDOM = 3
"""With fewer than four runs from a start, its errors are too unsure for any claim."""
_LARGEST = 2
"""The number of sizes that count as the largest."""
_LATE_TIMES = 3
"""The closing is measured over this many of the last times, which are two doublings."""
_MEETING = (0.2, 1)
"""Starts meet if their gap is not significantly above the first of these shares of the rise's
width, and is significantly below the second."""


@dataclass(frozen=True)
class HysteresisFit:
    """The brackets of every size, and the verdict that they give."""

    sizes: list[SizeBrackets]
    verdict: Hysteresis

    @classmethod
    def of(cls, sizes: list[SizeBrackets], rules: Rules, is_positive: bool) -> "HysteresisFit":
        """Judge the brackets. If the controls are all positive, gaps are relative to the centre."""
        judged = [each for each in sizes if each.freedom >= _FEWEST_FREEDOM]
        by_size = tuple(_described(each, rules) for each in sizes)
        meets = {each.size: each.meets for each in by_size}
        gaps = _Gaps(is_positive)
        closing, growth = gaps.closing(judged), gaps.growth(judged, rules.negligible_sharpening)
        lasts = closing is not None and closing.is_above(-rules.slowest_relaxation, rules.alpha)
        # A start that orders nowhere in the grid may only be coarsening, too slowly to show.
        inside = [each for each in judged if each.last.is_inside]
        lasts |= any(each.metastable_at is not None for each in inside[-_LARGEST:])
        grows = growth is not None and growth.is_above(0, rules.alpha)
        largest = judged[-_LARGEST:]
        verdict: Transition = "inconclusive"
        if len(largest) == _LARGEST and all(meets[each.size] for each in largest):
            verdict = "rejected"
        elif lasts and grows and not meets[largest[-1].size]:
            verdict = "supported"
        needs: dict[Remedy, bool] = {
            "wider grid": not (sizes and all(each.last.is_inside for each in sizes)),
            "larger sizes": len(judged) < FEWEST_THRESHOLD_SIZES or (lasts and not grows),
            "longer training": not lasts and any(x.is_open for x in by_size[-_LARGEST:]),
            "more seeds": not all(x.is_open or x.meets for x in by_size[-_LARGEST:]),
        }
        remedies = tuple(x for x, is_needed in needs.items() if is_needed)
        result = Hysteresis(
            verdict,
            by_size,
            lasts,
            grows,
            closing.statistic.interval if closing else None,
            remedies if verdict == "inconclusive" else (),
        )
        if not is_positive or len(inside) < FEWEST_THRESHOLD_SIZES:
            return cls(sizes, result)
        return cls(sizes, dataclasses.replace(result, **_location(inside, rules)))

    def settling(self, verdict: Threshold, rules: Rules) -> Threshold:
        """Return a threshold's verdict with what the brackets add on its convergence in time.

        A size whose starts meet has converged, if its measured shift is negligible, however unsure
        that is. One whose bracket is open has not, unless that is hysteresis, which longer training
        would not close.
        """
        brackets, by_size = {x.size: x for x in self.verdict.by_size}, []
        for each in verdict.by_size:
            if (own := brackets.get(each.size)) and each.time != "moving":
                shift = each.time_shift.value if each.time_shift else 0
                if own.meets and shift <= rules.negligible_shift:
                    each = dataclasses.replace(each, time="converged")
                elif own.is_open and self.verdict.verdict != "supported":
                    each = dataclasses.replace(each, time="moving")
            by_size.append(each)
        times, time, remedies = {x.time for x in by_size}, verdict.time, verdict.remedies
        if "moving" in times:
            time, remedies = "moving", tuple(dict.fromkeys(("longer training", *remedies)))
        elif times == {"converged"}:
            time = "converged"
        return dataclasses.replace(verdict, by_size=tuple(by_size), time=time, remedies=remedies)


class _Gaps:
    """Compares gaps between sizes and times, with the error that the grid's step adds to each."""

    def __init__(self, is_relative: bool) -> None:
        self._is_relative, self._random = is_relative, np.random.default_rng(0)

    def closing(self, sizes: list[SizeBrackets]) -> Tested | None:
        """Return the power of time in the gap, at the largest sizes whose late brackets are inside.

        It is None if there are no such sizes, or their gaps are not all above zero.
        """
        known = [
            each
            for each in sizes
            if len(each.in_time) > 1 and all(x.is_inside for x in each.in_time[:_LATE_TIMES])
        ][-_LARGEST:]
        if not known:
            return None
        count = min(_LATE_TIMES, *(len(each.in_time) for each in known))
        gaps = stack(
            stack(self._of(each.in_time[place], each) for each in known).sum()
            for place in range(count)
        )
        if (gaps.value <= 0).any():
            return None
        log_times = np.log([[x.time for x in each.in_time[:count]] for each in known]).mean(axis=0)
        slope = fits.line(log_times, gaps.at_least(gaps.value / 10).map(np.log)).slope
        return Tested(slope, sum(each.freedom for each in known))

    def growth(self, sizes: list[SizeBrackets], negligible: float) -> Tested | None:
        """Return the last gap in the upper half of the sizes, less that in the lower half.

        Each is first divided by its size to the `negligible` power, so slower growth is none.
        """
        if len(sizes) < FEWEST_THRESHOLD_SIZES:
            return None
        gaps = stack(self._of(each.last, each) / each.size**negligible for each in sizes)
        half = len(sizes) // 2
        return Tested(gaps[-half:].mean() - gaps[:half].mean(), sum(x.freedom for x in sizes))

    def _of(self, bracket: Bracket, size: SizeBrackets) -> Resampled:
        scale = size.last.centre.value if self._is_relative else 1
        gap = _for_few_runs(bracket.gap, size.freedom)
        return _with_error(gap, bracket.resolution, self._random) / scale


def _for_few_runs(statistic: Resampled, freedom: int) -> Resampled:
    """Undo the factor √((n − 1) / n) by which a bootstrap of n runs understates an error."""
    return statistic.value + (statistic - statistic.value) * (1 + 1 / freedom) ** 0.5


def _with_error(statistic: Resampled, error: float, random: np.random.Generator) -> Resampled:
    """Add an independent Gaussian error to each resample."""
    return statistic + Resampled(np.r_[0, random.normal(0, error, len(statistic.draws))])


def _location(sizes: list[SizeBrackets], rules: Rules) -> dict[str, Any]:
    """Judge where the threshold goes after unlimited time, and return those fields of `Hysteresis`.

    Each size's threshold is taken to lie anywhere in its last bracket.
    """
    random, centres = np.random.default_rng(0), []
    for each in sizes:
        error = math.hypot(each.last.gap.value / 12**0.5, each.last.resolution / 2)
        centre = _with_error(_for_few_runs(each.last.centre, each.freedom), error, random)
        centres.append(centre.at_least(centre.value / 10))
    n, freedoms = np.array([(each.size, each.freedom) for each in sizes]).T
    laws = SizeLaws.of(BySize(n, stack(centres), freedoms))
    fields = threshold.location_of(rules, centres[-1].value, laws)
    return {name: value for name, value in fields.items() if name != "limit"}


def _described(size: SizeBrackets, rules: Rules) -> SizeBracket:
    last, alpha = size.last, rules.alpha
    gap = Tested(_for_few_runs(last.gap, size.freedom), size.freedom)
    small, large = (share * last.width for share in _MEETING)
    is_apart = gap.is_above(small, alpha) or gap.is_below(-small, alpha)
    overlaps = gap.is_below(large, alpha) and gap.is_above(-large, alpha)
    is_sure = size.freedom >= _FEWEST_FREEDOM
    in_time = tuple(_in_time(each) for each in reversed(size.in_time))
    return SizeBracket(
        size.size,
        in_time[-1].lower,
        in_time[-1].upper,
        in_time[-1].gap,
        meets=is_sure and last.is_inside and overlaps and not is_apart,
        is_open=is_sure and gap.is_above(small, alpha),
        metastable_at=size.metastable_at if last.is_inside else None,
        by_time=in_time,
    )


def _in_time(bracket: Bracket) -> BracketInTime:
    lower, upper = sorted((bracket.ordered, bracket.disordered), key=lambda x: x.midpoint.value)
    gap = bracket.gap.interval if bracket.is_inside else None
    return BracketInTime(bracket.time, _place(lower), _place(upper), gap)


def _place(end: End) -> Estimate | None:
    if not end.is_inside:
        return None
    return _with_error(end.midpoint, end.resolution, np.random.default_rng(0)).interval
