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
    """Finds the gap at any size and time of a surface."""

    def __init__(self, histories: Histories, surface: Surface) -> None:
        self._surface = surface
        self.side = surface.axis.direction
        """1 if the ordered start lies at the lower controls, and otherwise −1."""
        if histories.kind == "values":  # They may be higher or lower in order.
            last = [self.at(size, surface.times(size)[-1]) for size in surface.sizes]
            if sum(gap.value for gap in last if gap is not None) < 0:
                self.side = -self.side

    def ends(self, size: float, time: float) -> list[Resampled] | None:
        """Return the midpoints of the ordered and of the disordered start."""
        places = [self._surface.place(size, time, is_ordered) for is_ordered in (True, False)]
        ends = [place.centre.map(self._surface.axis.control) for place in places if place]
        return ends if len(ends) == 2 else None

    def at(self, size: float, time: float) -> Resampled | None:
        ends = self.ends(size, time)
        return self.side * (ends[1] - ends[0]) if ends else None

    def logarithm(self, size: float, time: float) -> Resampled | None:
        """Return ln(gap), to first order in its error, or None unless the gap is clear."""
        gap = self.at(size, time)
        if gap is None or gap.value <= _CLEAR * gap.error:
            return None
        return np.log(gap.value) + gap / gap.value - 1


def measure(histories: Histories, surface: Surface) -> Hysteresis:
    gaps = _Gaps(histories, surface)
    times = {
        size: sorted(set(surface.times(size)) & set(surface.times(size, is_ordered=True)))
        for size in surface.sizes
    }
    times = {size: shared for size, shared in times.items() if shared}
    closing = {}
    absolute = {}
    relative = {}
    for size, (*_, last) in times.items():
        before = gaps.logarithm(size, last / 2)
        after = gaps.logarithm(size, last)
        if before is not None and after is not None:
            closing[size] = (after - before) / np.log(2)
        common = gaps.logarithm(size, surface.common_time)
        if common is not None and (ends := gaps.ends(size, surface.common_time)):
            absolute[size] = common
            relative[size] = common - fits.log(stack(ends).mean())
    largest = tuple(closing)[-2:]
    ordered = slopes.places_at(surface, surface.common_time, is_ordered=True)
    return Hysteresis(
        tuple(_of_size(surface, gaps, size, shared) for size, shared in times.items()),
        stack(closing[size] for size in largest).mean().normal_interval if largest else None,
        largest,
        slopes.exponent(absolute),
        slopes.exponent(relative) if surface.axis.is_logarithmic else None,
        slopes.span_of(list(absolute)),
        slopes.slopes(ordered, histories, surface.axis),
    )


def _of_size(surface: Surface, gaps: _Gaps, size: float, times: list[float]) -> SizeBracket:
    by_time = []
    for time in times:
        rises = [surface.rises[Key(size, is_ordered, time)] for is_ordered in (True, False)]
        lower, upper = [slopes.midpoint_of(rise, surface.axis) for rise in rises][:: gaps.side]
        gap = gaps.at(size, time)
        by_time.append(
            BracketInTime(time, lower, upper, None if gap is None else gap.normal_interval)
        )
    last = by_time[-1]
    before = gaps.at(size, last.time / 2)
    after = gaps.at(size, last.time)
    change = None if before is None or after is None else (after - before).normal_interval
    return SizeBracket(size, last.lower, last.upper, last.gap, change, tuple(by_time))
