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

_ONE_SIDED_Z = 1.64
"""A mean this many standard errors from a half lies on that side, at the 5% significance level."""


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
    axis = surface.axis
    places = surface.places(time)
    shifts = []
    width_time_exponents = []
    for size, later in places.items():
        earlier = surface.place(size, time / 2)
        if earlier is None:
            continue
        shifts.append(_shift(earlier, later, axis))
        if earlier.log_width is not None and later.log_width is not None:
            width_time_exponents.append((later.log_width - earlier.log_width) / np.log(2))
    return Threshold(
        **vars(fit_slopes(places, histories, axis)),
        step=time if histories.time_label and surface.sizes else None,
        width_of=histories.kind,
        ranges=tuple(fit_slopes(half, histories, axis) for half in _halves(places)),
        width_time_exponent=mean_of(width_time_exponents),
        time_shift=mean_of(shifts),
        by_size=tuple(_of_size(size, histories, surface, of_outcomes) for size in sizes),
    )


def fit_slopes(places: dict[float, Place], histories: Histories, axis: Axis) -> Slopes:
    """Fit the powers of the size to these rises, which are given by their sizes."""
    log_midpoints = {}
    log_widths = {}
    for size, place in places.items():
        log_midpoints[size] = axis.direction * place.centre
        if place.log_width is not None:
            log_widths[size] = place.log_width
    log_widths_in_pairs = {}
    if histories.fractions is not None and histories.is_along_fraction:
        for size, log_width in log_widths.items():
            fraction = log_midpoints[size].map(np.exp).at_most(0.999)
            stretch = 2 * (1 - fraction) / (2 - fraction)  # d ln(pairs) / d ln(fraction)
            log_widths_in_pairs[size] = log_width + fits.log(stretch)
    return Slopes(
        sizes=span_of(list(places)),
        midpoint_exponent=exponent(log_midpoints) if axis.is_logarithmic else None,
        width_sizes=span_of(list(log_widths)),
        width_exponent=exponent(log_widths, fits.weighted_trend),
        width_exponent_in_pairs=exponent(log_widths_in_pairs, fits.weighted_trend),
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
    sizes = np.array(list(logarithms))
    return trend(sizes, stack(logarithms.values())).normal_interval


def mean_of(statistics: list[Resampled]) -> Estimate | None:
    return stack(statistics).mean().normal_interval if statistics else None


def span_of(values: list[float]) -> Span | None:
    return (min(values), max(values)) if len(values) > 1 else None


def midpoint_of(rise: Rise) -> Estimate | None:
    """Return the control at which the rise is halfway up, or None if that is not in the grid."""
    centre = rise.centre.normal_interval
    if not (rise.is_inside and centre):
        return None
    positions = np.array([centre.value, centre.low, centre.high])
    value, *ends = rise.axis.control(positions).tolist()
    return Estimate(value, min(ends), max(ends))


def _halves(places: dict[float, Place]) -> list[dict[float, Place]]:
    """Divide the sizes in two. Of an odd number, both halves have the middle one.

    The sizes whose width is not measured are left out, if three others remain.
    """
    with_widths = [size for size, place in places.items() if place.log_width is not None]
    sizes = with_widths if len(with_widths) >= 3 else list(places)
    if len(sizes) < 3:
        return []
    lower = sizes[: (len(sizes) + 1) // 2]
    upper = sizes[len(sizes) // 2 :]
    return [{size: places[size] for size in half} for half in (lower, upper)]


def _shift(earlier: Place, later: Place, axis: Axis) -> Resampled:
    """Return the move as a share of the later midpoint or, on a linear axis, in the control."""
    shift = earlier.centre - later.centre
    if not axis.is_logarithmic:
        return shift
    log_ratio = axis.direction * shift
    return axis.direction * log_ratio.map(np.expm1)


def _of_size(
    size: float, histories: Histories, surface: Surface, of_outcomes: Surface | None
) -> SizeThreshold:
    times = surface.times(size)
    if not times:
        return SizeThreshold(size)
    by_time = tuple(_rise_in_time(surface, size, time) for time in times)
    last = by_time[-1]
    headline = last
    if of_outcomes and size in of_outcomes.sizes:
        headline = _rise_in_time(of_outcomes, size, of_outcomes.times(size)[-1])
    time_shift = None
    earlier = surface.place(size, last.time / 2)
    later = surface.place(size, last.time)
    if earlier and later:
        time_shift = _shift(earlier, later, surface.axis).normal_interval
    is_accuracy = histories.kind == "accuracy"
    return SizeThreshold(
        size=size,
        step=last.time if histories.time_label else None,
        midpoint=headline.midpoint,
        width=headline.width,
        bound=headline.bound,
        accuracy_midpoint=last.midpoint if is_accuracy else None,
        accuracy_width=last.width if is_accuracy else None,
        time_shift=time_shift,
        by_time=by_time,
    )


def _rise_in_time(surface: Surface, size: float, time: float) -> RiseInTime:
    rise = surface.rises[Key(size, is_ordered=False, time=time)]
    midpoint = midpoint_of(rise)
    log_width = rise.log_width.normal_interval
    if not (midpoint and log_width):
        return RiseInTime(time, midpoint=None, width=None, bound=_bound(rise))
    unit = midpoint.value if surface.axis.is_logarithmic else 1
    widths = unit * np.exp([log_width.value, log_width.low, log_width.high])
    value, low, high = widths.tolist()
    width = Estimate(value, low if rise.is_resolved else 0.0, high)
    return RiseInTime(time, midpoint, width, bound=None)


def _bound(rise: Rise) -> Bound | None:
    """Bound a midpoint by the furthest control at which the mean is clearly on the near side."""
    cells = rise.cells
    means = cells.means.value
    if means.min() < 0.5 < means.max():
        return None
    errors_at_half = np.sqrt(max(cells.dispersion, 0.01) / 4 / cells.counts)
    clear_positions = cells.positions[np.abs(means - 0.5) >= _ONE_SIDED_Z * errors_at_half]
    if not len(clear_positions):
        return None
    is_further_along = bool(means.max() <= 0.5)
    position = clear_positions[-1] if is_further_along else clear_positions[0]
    control = float(f"{rise.axis.control(position):.12g}")  # This undoes the logarithm's rounding.
    is_above = is_further_along == (rise.axis.direction > 0)
    return Bound("above" if is_above else "below", control)
