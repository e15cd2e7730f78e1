"""Binder crossings that are more than noise, in a form that a shift of m cannot change."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from fss import curves as geometry
from fss import fits
from fss.bootstrap import Estimate, standard_error
from fss.curves import Curve
from fss.study import Study

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Pair:
    small: float
    large: float
    counts: np.ndarray
    """[resample]: whether the two curves cross significantly."""
    place: np.ndarray | None
    """[resample], if they do so in the data."""


@dataclass(frozen=True)
class SignificantCrossings:
    origin: float
    pairs: list[Pair]

    @property
    def counted(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.place is not None]

    @property
    def reach_largest(self) -> np.ndarray:
        largest = self.pairs[-1].large
        return np.any([pair.counts for pair in self.pairs if pair.large == largest], axis=0)


def find(study: Study, region: tuple[float, float]) -> SignificantCrossings:
    """Measure m from the least value in the study or, if that shows nothing, from the greatest.

    For a magnetisation or a cluster's share the least value is nearly 0, which gives the usual U₄.
    """
    values = [cell.values for curve in study.curves for cell in curve.series.cells]
    from_below = about(study, min(v.min() for v in values), region)
    if from_below.reach_largest[0]:
        return from_below
    from_above = about(study, max(v.max() for v in values), region)
    return from_above if from_above.reach_largest[0] else from_below


def about(study: Study, origin: float, region: tuple[float, float]) -> SignificantCrossings:
    """Crossings of U₄, with m measured from `origin`, that touch the `region` of the control."""
    largest = study.curves[-1]
    ends = np.abs(np.interp(region, largest.controls, largest.mean[0]) - origin)
    towards_order = 1 if ends[1] >= ends[0] else -1
    ratios = [(curve, _log_ratio(curve, origin)) for curve in study.curves]
    pairs = []
    for small, large in combinations(ratios, 2):
        x, gain = geometry.difference(*small, *large)
        # Bonferroni over the runs of controls, the largest size's partners and the two origins.
        tests = max(1, len(x)) * len(_run_lengths(len(x))) * (len(ratios) - 1) * 2
        critical = study.critical(tests)
        x, gain = x[::towards_order], gain[:, ::towards_order]
        pairs.append(Pair(small[0].size, large[0].size, *_crossing(x, gain, critical, region)))
    return SignificantCrossings(origin, pairs)


def _log_ratio(curve: Curve, origin: float) -> np.ndarray:
    """It orders sizes as U₄ does, with more nearly normal errors. NaN where U₄ is 0 / 0."""
    empty = (curve.mean[0] == origin) & (curve.variance[0] == 0)
    return np.where(empty, np.nan, np.log(curve.moment_ratio(origin)))


def _run_lengths(controls: int) -> list[int]:
    return [1, *(2**k for k in range(1, 10) if 2**k <= controls / 2)]


def _significant_signs(gain: np.ndarray, critical: float) -> np.ndarray:
    """±1 at each control in a run of one sign that, taken together, differs from zero; else 0."""
    scores = gain / (standard_error(gain) + _ROUNDING)
    totals = np.pad(scores.cumsum(axis=1), ((0, 0), (1, 0)))
    signs = np.pad(np.sign(gain).cumsum(axis=1), ((0, 0), (1, 0)))
    # Runs are marked at their two ends, and filled in by the last sum.
    marks = np.zeros_like(totals)
    for length in _run_lengths(gain.shape[1]):
        runs = totals[:, length:] - totals[:, :-length]
        one_sign = np.abs(signs[:, length:] - signs[:, :-length]) == length
        significant = one_sign & (np.abs(runs) > critical * np.maximum(standard_error(runs), 1))
        marks[:, :-length] += significant
        marks[:, length:] -= significant
    return np.sign(gain) * (marks.cumsum(axis=1)[:, :-1] > 0)


def _crossing(
    x: np.ndarray, gain: np.ndarray, critical: float, region: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray | None]:
    """`gain` is positive where the larger size has the higher U₄; `x` runs towards order.

    At a transition the larger size is lower on the disordered side and higher on the ordered one.
    Curves that cross the other way have only passed each other's dip.
    """
    if len(x) < 2:
        return np.zeros(len(gain), bool), None
    gain = np.nan_to_num(gain)
    sign = _significant_signs(gain, critical)
    last = np.maximum.accumulate(np.where(sign != 0, np.arange(len(x)), 0), axis=1)[:, :-1]
    turns = (np.take_along_axis(sign, last, axis=1) < 0) & (sign[:, 1:] > 0)
    turns &= (np.maximum(x[last], x[1:]) > region[0]) & (np.minimum(x[last], x[1:]) < region[1])
    counts = turns.sum(axis=1) > 0
    if not counts[0]:
        return counts, None
    end = min(np.flatnonzero(turns[0]), key=lambda i: abs(x[i] - np.mean(region)))
    bracket = slice(last[0, end], end + 2)
    # Noise may cross several times in the bracket, so go by the length over which it is negative.
    before, after = gain[:, bracket][:, :-1], gain[:, bracket][:, 1:]
    below = np.maximum(-before, 0) + np.maximum(-after, 0)
    share = (below + _ROUNDING) / (np.abs(before) + np.abs(after) + 2 * _ROUNDING)
    return counts, x[bracket][0] + share @ np.diff(x[bracket])


def critical_point(found: SignificantCrossings, largest: Curve) -> Estimate | None:
    """The median crossing. Its interval adds up noise, interpolation and drift."""
    if not found.reach_largest[0]:
        return None
    places = np.array([pair.place for pair in found.counted]).T
    median = np.median(places, axis=1)
    value = float(median[0])
    right = np.searchsorted(largest.controls, value).clip(1, len(largest.controls) - 1)
    interpolation = (largest.controls[right] - largest.controls[right - 1]) / 2
    inverse_sizes = np.array([(pair.small * pair.large) ** -0.5 for pair in found.counted])
    drift = np.nan_to_num(fits.line(inverse_sizes, places[0])[1] - value)
    margin = float(1.96 * standard_error(median) + interpolation + abs(drift))
    return Estimate(value, value - margin, value + margin)
