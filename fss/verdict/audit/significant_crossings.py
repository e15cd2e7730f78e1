"""Binder crossings that are more than noise, in a form that a shift of m cannot change."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from fss.stats import fits
from fss.stats.curves import Curve
from fss.stats.interpolation import Line
from fss.stats.resampled import Estimate, Resampled, stack, where
from fss.verdict.study import Study

_ROUNDING = 1e-9


class Region(NamedTuple):
    """Of the control."""

    low: float
    high: float


@dataclass(frozen=True)
class Pair:
    small: float
    large: float
    crosses: Resampled
    """Whether the two sizes' curves cross significantly."""
    place: Resampled | None
    """None unless they do so in the data."""


@dataclass(frozen=True)
class SignificantCrossings:
    origin: float
    pairs: list[Pair]

    @property
    def places(self) -> list[Resampled]:
        return [pair.place for pair in self.pairs if pair.place is not None]

    @property
    def reach_largest(self) -> Resampled:
        largest = max(pair.large for pair in self.pairs)
        return stack(pair.crosses for pair in self.pairs if pair.large == largest).any()


def find(study: Study, region: Region) -> SignificantCrossings:
    """Measure m from the least value in the study or, if that shows nothing, from the greatest.

    For a magnetisation or a cluster's share the least value is nearly 0, which gives the usual U₄.
    """
    values = [cell.values for curve in study.curves for cell in curve.series.cells]
    from_below = about(study, min(v.min() for v in values), region)
    if from_below.reach_largest.value:
        return from_below
    from_above = about(study, max(v.max() for v in values), region)
    return from_above if from_above.reach_largest.value else from_below


def about(study: Study, origin: float, region: Region) -> SignificantCrossings:
    """Crossings of U₄, with m measured from `origin`, that touch the `region`."""
    largest = study.largest
    at_low, at_high = np.abs(np.interp(region, largest.controls, largest.mean.value) - origin)
    towards_order = slice(None, None, 1 if at_high >= at_low else -1)
    ratios = {curve.size: Line(curve.controls, _log_ratio(curve, origin)) for curve in study.curves}
    pairs = []
    for small, large in combinations(ratios, 2):
        x, gain = ratios[small].less(ratios[large])
        # Bonferroni over the runs of controls, the largest size's partners and the two origins.
        tests = max(1, len(x)) * len(_run_lengths(len(x))) * (len(ratios) - 1) * 2
        found = _crossing(x[towards_order], gain[towards_order], study.z_limit(tests), region)
        pairs.append(Pair(small, large, *found))
    return SignificantCrossings(origin, pairs)


def _log_ratio(curve: Curve, origin: float) -> Resampled:
    """It orders sizes as U₄ does, with more nearly normal errors. NaN where U₄ is 0 / 0."""
    empty = (curve.mean.value == origin) & (curve.variance.value == 0)
    return where(empty, np.nan, np.log(curve.moment_ratio(origin)))


def _run_lengths(controls: int) -> list[int]:
    return [1, *(2**k for k in range(1, 10) if 2**k <= controls / 2)]


def _running_sums(vector: Resampled) -> Resampled:
    """Starting from 0."""
    return Resampled(np.pad(vector.rows.cumsum(axis=1), ((0, 0), (1, 0))))


def _significant_signs(gain: Resampled, limit: float) -> Resampled:
    """±1 at each control in a run of one sign that, taken together, differs from zero; else 0."""
    totals, signs = _running_sums(gain / (gain.error + _ROUNDING)), _running_sums(np.sign(gain))
    # Runs are marked at their two ends, and filled in by the last sum.
    marks = np.zeros_like(totals.rows)
    for length in _run_lengths(len(gain.value)):
        runs = totals[length:] - totals[:-length]
        one_sign = abs(signs[length:] - signs[:-length]) == length
        significant = one_sign & (abs(runs) > limit * np.maximum(runs.error, 1))
        marks[:, :-length] += significant.rows
        marks[:, length:] -= significant.rows
    return where(Resampled(marks.cumsum(axis=1))[:-1] > 0, np.sign(gain), 0)


def _crossing(
    x: np.ndarray, gain: Resampled, limit: float, region: Region
) -> tuple[Resampled, Resampled | None]:
    """`gain` is positive where the larger size has the higher U₄; `x` runs towards order.

    At a transition the larger size is lower on the disordered side and higher on the ordered one.
    Curves that cross the other way have only passed each other's dip.
    """
    if len(x) < 2:
        return Resampled(np.zeros(len(gain.rows), bool)), None
    gain = gain.map(np.nan_to_num)
    sign = _significant_signs(gain, limit)
    marked = where(sign != 0, np.arange(len(x)), 0)
    last = Resampled(np.maximum.accumulate(marked.rows, axis=1))[:-1]
    start, end = last.look_up(x), x[1:]
    touches = (start.at_least(end) > region.low) & (start.at_most(end) < region.high)
    turns = (sign.at(last) < 0) & (sign[1:] > 0) & touches
    if not turns.any().value:
        return turns.any(), None
    turn = min(np.flatnonzero(turns.value), key=lambda i: abs(x[i] - np.mean(region)))
    first = last.value[turn]
    # Noise may cross several times in the bracket, so go by the length over which it is negative.
    before, after = gain[first : turn + 1], gain[first + 1 : turn + 2]
    below = -before.at_most(0) - after.at_most(0)
    share = (below + _ROUNDING) / (abs(before) + abs(after) + 2 * _ROUNDING)
    return turns.any(), x[first] + share.dot(np.diff(x[first : turn + 2]))


def critical_point(found: SignificantCrossings, largest: Curve) -> Estimate | None:
    """The median crossing. Its interval adds up noise, interpolation and drift."""
    if not found.reach_largest.value:
        return None
    places = stack(found.places)
    median = places.median()
    value = median.value
    right = np.searchsorted(largest.controls, value).clip(1, len(largest.controls) - 1)
    interpolation = (largest.controls[right] - largest.controls[right - 1]) / 2
    crossing = (pair for pair in found.pairs if pair.place is not None)
    inverse_sizes = np.array([(pair.small * pair.large) ** -0.5 for pair in crossing])
    drift = np.nan_to_num(fits.line(inverse_sizes, places).intercept.value - value)
    margin = float(1.96 * median.error + interpolation + abs(drift))
    return Estimate(value, value - margin, value + margin)
