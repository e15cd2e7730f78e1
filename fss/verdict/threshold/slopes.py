"""What a surface says of the threshold: its place by size, and slopes in size and in time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fss.data.histories import Histories, Kind
from fss.stats import fits
from fss.stats.resampled import Estimate, Resampled, stack
from fss.stats.rises import Axis, Rise
from fss.verdict.threshold.surface import Key, Place, Surface

Span = tuple[float, float]
"""The first and the last of some sizes or times."""


@dataclass(frozen=True)
class Bound:
    """What is known of a midpoint outside the grid: that it lies `side` this `control`."""

    side: Literal["below", "above"]
    control: float


@dataclass(frozen=True)
class RiseInTime:
    """The measured rise of one size at one time.

    Attributes:
        time: The time, which for networks is in steps.
        midpoint: The control at which the mean is halfway up, or None if that is not in the grid.
        width: The range of the control from a quarter of the rise to three quarters. If the grid
            steps over the rise, this is an upper bound, and its interval starts at 0.
        bound: What is known of a midpoint that is not in the grid, if anything is.
    """

    time: float
    midpoint: Estimate | None
    width: Estimate | None
    bound: Bound | None


@dataclass(frozen=True)
class SizeThreshold:
    """The threshold of one size, at its own last step. The fields are as in `RiseInTime`.

    Attributes:
        size: The size.
        step: Its last step, or None if no time is known.
        midpoint: The control at which half the seeds generalise, or half the outcomes are yes.
        width: The width of that rise.
        bound: The bound on that midpoint.
        accuracy_midpoint: The control at which the mean accuracy is halfway up, if one is known.
        accuracy_width: The width of that rise.
        time_shift: How far the measured rise moved towards the harder side over the last doubling,
            as a share of its midpoint.
        by_time: The measured rise at each doubling, earliest first.
    """

    size: float
    step: float | None = None
    midpoint: Estimate | None = None
    width: Estimate | None = None
    bound: Bound | None = None
    accuracy_midpoint: Estimate | None = None
    accuracy_width: Estimate | None = None
    time_shift: Estimate | None = None
    by_time: tuple[RiseInTime, ...] = ()


@dataclass(frozen=True)
class Slopes:
    """The powers of the size in a rise, at equal steps. Each is None if it has under two sizes.

    Attributes:
        sizes: The first and the last size whose midpoint is inside the grid.
        midpoint_exponent: The power in the midpoint, over those sizes.
        width_sizes: The first and the last size whose width is measured.
        width_exponent: The power in the width over the midpoint, over those sizes. If the control
            can be negative, it is the power in the width itself.
        width_exponent_in_pairs: The same, along the share of unordered pairs that are trained on,
            1 − (1 − f)². It is given for a commutative operation.
    """

    sizes: Span | None
    midpoint_exponent: Estimate | None
    width_sizes: Span | None
    width_exponent: Estimate | None
    width_exponent_in_pairs: Estimate | None


@dataclass(frozen=True)
class Threshold(Slopes):
    """The measurements of a threshold. It has the fields of `Slopes` over all sizes, and these.

    Attributes:
        step: The latest step that all sizes reached, at which they are compared. It is None if no
            time is known.
        width_of: What the measured rise is that of: the mean "accuracy", the share of "outcomes"
            that are yes, or the mean of other "values".
        ranges: The `Slopes` of the lower and of the upper half of the sizes, given three or more.
        width_time_exponent: The power of the steps in the relative width, from half of `step` to
            `step`, as a mean over sizes.
        time_shift: The mean over sizes of the midpoint's shift over that doubling.
        by_size: Each size's threshold.
    """

    step: float | None
    width_of: Kind
    ranges: tuple[Slopes, ...]
    width_time_exponent: Estimate | None
    time_shift: Estimate | None
    by_size: tuple[SizeThreshold, ...]


def measure(
    histories: Histories, surface: Surface, of_outcomes: Surface | None, sizes: list[float]
) -> Threshold:
    """Read the threshold off a surface. `by_size` lists all `sizes`, with or without a rise."""
    time = surface.common_time
    places = places_at(surface, time)
    earlier = places_at(surface, time / 2)
    both = [(earlier[size], place) for size, place in places.items() if size in earlier]
    narrowings = [
        (second.log_width - first.log_width) / np.log(2)
        for first, second in both
        if first.log_width is not None and second.log_width is not None
    ]
    shifts = [_shift(first, second, surface.axis) for first, second in both]
    return Threshold(
        **vars(slopes(places, histories, surface.axis)),
        step=time if histories.time_label and surface.sizes else None,
        width_of=histories.kind,
        ranges=tuple(slopes(half, histories, surface.axis) for half in _halves(places)),
        width_time_exponent=stack(narrowings).mean().normal_interval if narrowings else None,
        time_shift=stack(shifts).mean().normal_interval if shifts else None,
        by_size=tuple(_of_size(size, histories, surface, of_outcomes) for size in sizes),
    )


def places_at(surface: Surface, time: float, is_ordered: bool = False) -> dict[float, Place]:
    places = {size: surface.place(size, time, is_ordered) for size in surface.sizes}
    return {size: place for size, place in places.items() if place}


def slopes(places: dict[float, Place], histories: Histories, axis: Axis) -> Slopes:
    log_midpoints = {size: axis.direction * place.centre for size, place in places.items()}
    log_widths = {size: x.log_width for size, x in places.items() if x.log_width is not None}
    in_pairs = {}
    if histories.fractions is not None and histories.is_along_fraction:
        for size, log_width in log_widths.items():
            fraction = log_midpoints[size].map(np.exp).at_most(0.999)
            stretch = 2 * (1 - fraction) / (2 - fraction)  # d ln(pairs) / d ln(fraction)
            in_pairs[size] = log_width + fits.log(stretch)
    return Slopes(
        span_of(list(places)),
        exponent(log_midpoints) if axis.is_logarithmic else None,
        span_of(list(log_widths)),
        exponent(log_widths, fits.weighted_trend),
        exponent(in_pairs, fits.weighted_trend),
    )


def exponent(
    logarithms: dict[float, Resampled],
    trend: Callable[[np.ndarray, Resampled], Resampled] = fits.trend,
) -> Estimate | None:
    """Return the slope of these logarithms against those of their sizes.

    By default all sizes count alike, so that the slope depends on its range alone. Widths are so
    noisy that they need weights.
    """
    if len(logarithms) < 2:
        return None
    return trend(np.array(list(logarithms)), stack(logarithms.values())).normal_interval


def span_of(values: list[float]) -> Span | None:
    return (min(values), max(values)) if len(values) > 1 else None


def midpoint_of(rise: Rise, axis: Axis) -> Estimate | None:
    centre = rise.centre.normal_interval
    if not (rise.is_inside and centre):
        return None
    value, *ends = axis.control(np.array([centre.value, centre.low, centre.high])).tolist()
    return Estimate(value, min(ends), max(ends))


def _halves(places: dict[float, Place]) -> list[dict[float, Place]]:
    """Divide the sizes in two. Of an odd number, both halves have the middle one."""
    resolved = [(size, place) for size, place in places.items() if place.log_width is not None]
    items = resolved if len(resolved) >= 3 else list(places.items())
    if len(items) < 3:
        return []
    return [dict(items[: (len(items) + 1) // 2]), dict(items[len(items) // 2 :])]


def _shift(first: Place, second: Place, axis: Axis) -> Resampled:
    """Return the move as a share of the later midpoint or, on a linear axis, in the control."""
    shift = first.centre - second.centre
    if axis.is_logarithmic:
        return axis.direction * (axis.direction * shift).map(np.expm1)
    return shift


def _of_size(
    size: float, histories: Histories, surface: Surface, of_outcomes: Surface | None
) -> SizeThreshold:
    if not (times := surface.times(size)):
        return SizeThreshold(size)
    by_time = [_in_time(surface, Key(size, False, time)) for time in times]
    last = by_time[-1]
    counted = last
    if of_outcomes and size in of_outcomes.sizes:
        counted = _in_time(of_outcomes, Key(size, False, of_outcomes.times(size)[-1]))
    is_accuracy = histories.kind == "accuracy"
    first = surface.place(size, last.time / 2)
    second = surface.place(size, last.time)
    return SizeThreshold(
        size,
        last.time if histories.time_label else None,
        counted.midpoint,
        counted.width,
        counted.bound,
        last.midpoint if is_accuracy else None,
        last.width if is_accuracy else None,
        _shift(first, second, surface.axis).normal_interval if first and second else None,
        tuple(by_time),
    )


def _in_time(surface: Surface, key: Key) -> RiseInTime:
    rise = surface.rises[key]
    midpoint = midpoint_of(rise, surface.axis)
    log_width = rise.log_width.normal_interval
    if not (midpoint and log_width):
        return RiseInTime(key.time, None, None, _bound(rise, surface.axis))
    unit = midpoint.value if surface.axis.is_logarithmic else 1
    value, low, high = (unit * np.exp([log_width.value, log_width.low, log_width.high])).tolist()
    return RiseInTime(key.time, midpoint, Estimate(value, low * rise.is_resolved, high), None)


def _bound(rise: Rise, axis: Axis) -> Bound | None:
    """Bound a midpoint by the furthest control at which the mean is clearly on the near side."""
    means = rise.cells.means.value
    if means.min() < 0.5 < means.max():
        return None
    is_ahead = bool(means.max() <= 0.5)
    error = np.sqrt(max(rise.cells.dispersion, 0.01) / 4 / rise.cells.counts)
    clear = rise.cells.positions[np.abs(means - 0.5) >= 1.64 * error]
    if not len(clear):
        return None
    control = float(f"{axis.control(clear[-1] if is_ahead else clear[0]):.12g}")
    return Bound("above" if is_ahead == (axis.direction > 0) else "below", control)
