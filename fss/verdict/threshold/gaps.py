"""The gap between two starts: the range of the control in which each is still in its own phase."""

from dataclasses import dataclass

import numpy as np

from fss.data.histories import Histories
from fss.stats import fits
from fss.stats.resampled import Estimate, Resampled, stack
from fss.verdict.threshold import slopes
from fss.verdict.threshold.slopes import Slopes, Span
from fss.verdict.threshold.surface import Key, Surface

_CLEAR = 2.5
"""A gap's logarithm is taken only if the gap is this many standard errors above 0."""


@dataclass(frozen=True)
class BracketInTime:
    """Where two starts are halfway up their rise, at one size and time.

    Attributes:
        time: The time since the start, which for networks is in steps.
        lower: The midpoint of the start that lies lower in the control, or None if it is outside
            the grid.
        upper: That of the other start.
        gap: Their difference. It can be negative by chance, and is None if either is.
    """

    time: float
    lower: Estimate | None
    upper: Estimate | None
    gap: Estimate | None


@dataclass(frozen=True)
class SizeBracket:
    """The bracket that two starts put around one size's threshold.

    Attributes:
        size: The size.
        lower: As in `BracketInTime`, at the size's last time.
        upper: The same.
        gap: The same.
        gap_change: The gap at that time, less the gap at half of it.
        by_time: The bracket at each doubling of the time, earliest first.
    """

    size: float
    lower: Estimate | None
    upper: Estimate | None
    gap: Estimate | None
    gap_change: Estimate | None
    by_time: tuple[BracketInTime, ...]


@dataclass(frozen=True)
class Hysteresis:
    """The measurements of two starts. Each power needs gaps that are clearly above 0.

    Attributes:
        by_size: The bracket of each size.
        time_exponent: The power of the time in the gap, over each size's last doubling, as a mean
            over `time_sizes`.
        time_sizes: The sizes, at most the two largest, whose gaps give that power.
        size_exponent: The power of the size in the gap, at the threshold's `step`.
        relative_size_exponent: The same for the gap over the middle of its bracket.
        sizes: The first and the last size whose gaps give those two.
        ordered: The `Slopes` of the ordered start's rise, at that step.
    """

    by_size: tuple[SizeBracket, ...]
    time_exponent: Estimate | None
    time_sizes: tuple[float, ...]
    size_exponent: Estimate | None
    relative_size_exponent: Estimate | None
    sizes: Span | None
    ordered: Slopes


class _Gaps:
    """Finds the gap at any size and time of a surface. A result is None where it is not known."""

    def __init__(self, histories: Histories, surface: Surface) -> None:
        self._surface = surface
        self._sign = surface.axis.direction
        """1 if the ordered start's midpoint is the lower one, and otherwise −1."""
        # The ordered phase may have the higher values or the lower, so the data must say which.
        if histories.kind == "values":
            last_gaps = [self.at(size, surface.times(size)[-1]) for size in surface.sizes]
            if sum(gap.value for gap in last_gaps if gap is not None) < 0:
                self._sign = -self._sign

    def at(self, size: float, time: float) -> Resampled | None:
        midpoints = self._midpoints(size, time)
        if midpoints is None:
            return None
        ordered, disordered = midpoints
        return self._sign * (disordered - ordered)

    def logarithm(self, size: float, time: float) -> Resampled | None:
        """Return ln(gap), to first order in its error, or None unless the gap is clear."""
        gap = self.at(size, time)
        if gap is None or gap.value <= _CLEAR * gap.error:
            return None
        return np.log(gap.value) + gap / gap.value - 1

    def relative_logarithm(self, size: float, time: float) -> Resampled | None:
        """Return the `logarithm` of the gap over the middle of its bracket."""
        log_gap = self.logarithm(size, time)
        midpoints = self._midpoints(size, time)
        if log_gap is None or midpoints is None:
            return None
        return log_gap - fits.log(stack(midpoints).mean())

    def time_exponent(self, size: float, time: float) -> Resampled | None:
        """Return the power of the time in the gap, over the doubling that ends at this time."""
        before = self.logarithm(size, time / 2)
        after = self.logarithm(size, time)
        if before is None or after is None:
            return None
        return (after - before) / np.log(2)

    def bracket(self, size: float, time: float) -> BracketInTime:
        """Return the bracket at a time at which both starts were measured."""
        rises = self._surface.rises
        ordered = slopes.midpoint_of(rises[Key(size, is_ordered=True, time=time)])
        disordered = slopes.midpoint_of(rises[Key(size, is_ordered=False, time=time)])
        gap = self.at(size, time)
        interval = None if gap is None else gap.normal_interval
        if self._sign > 0:
            return BracketInTime(time, lower=ordered, upper=disordered, gap=interval)
        return BracketInTime(time, lower=disordered, upper=ordered, gap=interval)

    def _midpoints(self, size: float, time: float) -> tuple[Resampled, Resampled] | None:
        """Return the midpoints of the ordered and of the disordered start, in the control."""
        ordered = self._surface.place(size, time, is_ordered=True)
        disordered = self._surface.place(size, time, is_ordered=False)
        if ordered is None or disordered is None:
            return None
        to_control = self._surface.axis.control
        return ordered.centre.map(to_control), disordered.centre.map(to_control)


def measure(histories: Histories, surface: Surface) -> Hysteresis:
    gaps = _Gaps(histories, surface)
    common_time = surface.common_time
    brackets = []
    time_exponents = {}
    log_gaps = {}
    log_relative_gaps = {}
    for size in surface.sizes:
        times = sorted(set(surface.times(size)) & set(surface.times(size, is_ordered=True)))
        if not times:
            continue
        brackets.append(_bracket_of_size(gaps, size, times))
        if (exponent := gaps.time_exponent(size, times[-1])) is not None:
            time_exponents[size] = exponent
        if (log_gap := gaps.logarithm(size, common_time)) is not None:
            log_gaps[size] = log_gap
        if (log_relative_gap := gaps.relative_logarithm(size, common_time)) is not None:
            log_relative_gaps[size] = log_relative_gap

    two_largest = tuple(time_exponents)[-2:]
    is_logarithmic = surface.axis.is_logarithmic
    ordered_places = surface.places(common_time, is_ordered=True)
    return Hysteresis(
        by_size=tuple(brackets),
        time_exponent=slopes.mean_of([time_exponents[size] for size in two_largest]),
        time_sizes=two_largest,
        size_exponent=slopes.exponent(log_gaps),
        relative_size_exponent=slopes.exponent(log_relative_gaps) if is_logarithmic else None,
        sizes=slopes.span_of(list(log_gaps)),
        ordered=slopes.fit_slopes(ordered_places, histories, surface.axis),
    )


def _bracket_of_size(gaps: _Gaps, size: float, times: list[float]) -> SizeBracket:
    by_time = tuple(gaps.bracket(size, time) for time in times)
    last = by_time[-1]
    before = gaps.at(size, last.time / 2)
    after = gaps.at(size, last.time)
    change = None if before is None or after is None else (after - before).normal_interval
    return SizeBracket(size, last.lower, last.upper, last.gap, change, by_time)
