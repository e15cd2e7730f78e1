"""The threshold's measurements in sentences. Each word follows from an interval alone."""

from fss.data.grids import Grid
from fss.report.terms import Names
from fss.stats.resampled import Estimate
from fss.stats.rises import Axis
from fss.verdict.phrases import listed, listed_numbers, show, show_control, show_share
from fss.verdict.threshold.gaps import Hysteresis
from fss.verdict.threshold.slopes import Bound, SizeThreshold, Slopes, Span, Threshold

_CLAIMS = {-1: "it narrows", 0: "the data cannot tell", 1: "it widens"}


def sign_of(estimate: Estimate | None) -> int:
    """Return 1 or −1 if the whole interval lies on that side of 0, and otherwise 0."""
    if estimate is None or estimate.low <= 0 <= estimate.high:
        return 0
    return 1 if estimate.low > 0 else -1


def at_step(grid: Grid, step: float | None) -> str:
    """Name a time as in " at 8,000 steps", or return nothing if none is known."""
    if step is None or grid.histories is None:
        return ""
    if grid.training:
        return f" at {step:,.10g} steps"
    return f" at {grid.histories.time_label} = {step:,.10g}"


def _span(grid: Grid, sizes: Span | None) -> str:
    """Write a range of sizes, as in "p = 23 to 59"."""
    assert sizes is not None
    return f"{grid.labels.size} = {sizes[0]:g} to {sizes[1]:g}"


def show_bound(bound: Bound | None) -> str:
    return f"{bound.side} {bound.control:g}" if bound else "not found"


def answer(threshold: Threshold, grid: Grid, names: Names) -> list[str]:
    """Say where the threshold lies, and whether it narrows."""
    place = _place(threshold, grid, names)
    return [place, _narrowing(threshold, grid)] if threshold.sizes else [place]


def _place(threshold: Threshold, grid: Grid, names: Names) -> str:
    """Say where the threshold lies at the smallest and the largest size that show it."""
    found = [size for size in threshold.by_size if size.midpoint]
    halfway = [size for size in threshold.by_size if size.by_time and size.by_time[-1].midpoint]
    if found and (len(found) > 1 or len(halfway) < 2):
        midpoints = [(size, size.midpoint) for size in found]
        what = _half_are_yes(threshold, grid)
    elif halfway:
        midpoints = [(size, size.by_time[-1].midpoint) for size in halfway]
        what = f"The mean of {_value(grid)} is halfway up"
    else:
        return f"No threshold lies inside the grid of {names.control()}."
    ends = [midpoints[0], midpoints[-1]] if len(midpoints) > 1 else midpoints
    steps = {size.step for size, _ in ends}
    places = []
    for size, midpoint in ends:
        place = f"{names.control()} = {show_control(midpoint)}"
        if grid.labels.size:
            place += f" for {names.size()} = {size.size:g}"
        if len(steps) > 1:
            place += at_step(grid, size.step)
        places.append(place)
    said = f"{what} at {', and at '.join(places)}"
    if len(steps) == 1 and (when := at_step(grid, steps.pop())):
        return f"{said},{when}."
    return f"{said}."


def _half_are_yes(threshold: Threshold, grid: Grid) -> str:
    if grid.training:
        return "Half the seeds generalise"
    assert grid.histories is not None
    return {
        "outcomes": "Half the outcomes are yes",
        "accuracy": f"Half the runs pass {100 * grid.histories.mark:g}% in {_value(grid)}",
        "values": f"The mean of {_value(grid)} is halfway up",
    }[threshold.width_of]


def _value(grid: Grid) -> str:
    assert grid.histories is not None
    return grid.histories.value_label if grid.training else f"“{grid.histories.value_label}”"


def _width_power(slopes: Slopes, grid: Grid) -> str:
    """Give the width's power in the control and, where it has one, in distinct pairs."""
    power = (
        f"{grid.labels.size} to the power {show(slopes.width_exponent)} in {grid.labels.control}"
    )
    if (in_pairs := slopes.width_exponent_in_pairs) is None:
        return power
    if sign_of(in_pairs) == sign_of(slopes.width_exponent):
        return f"{power}, and {show(in_pairs)} in distinct pairs"
    return f"{power} (in distinct pairs {_CLAIMS[sign_of(in_pairs)]}, at {show(in_pairs)})"


def _narrowing(threshold: Threshold, grid: Grid) -> str:
    if not threshold.width_exponent:
        return (
            "The data cannot tell whether the threshold narrows, because the grid measures its "
            "width at fewer than two sizes."
        )
    claim = {
        -1: "The threshold narrows",
        0: "The data cannot tell whether the threshold narrows",
        1: "The threshold widens",
    }[sign_of(threshold.width_exponent)]
    width = "relative width" if threshold.midpoint_exponent else "width"
    said = (
        f"{claim} from {_span(grid, threshold.width_sizes)}{at_step(grid, threshold.step)}: its "
        f"{width} goes as {_width_power(threshold, grid)}"
    )
    if in_time := threshold.width_time_exponent:
        time = "steps" if grid.training else "time"
        said += f"; over the last doubling it goes as the {time} to the power {show(in_time)}"
    return f"{said}."


def details(threshold: Threshold, grid: Grid, axis: Axis) -> list[str]:
    """Give the slopes of each half, the midpoint's moves, and the sizes that were not measured."""
    said = [_of_half(half, grid) for half in threshold.ranges if half.width_exponent]
    if exponent := threshold.midpoint_exponent:
        verb = {-1: "falls as", 0: "may stay put: it goes as", 1: "rises as"}[sign_of(exponent)]
        sentence = (
            f"The midpoint {verb} {grid.labels.size} to the power {show(exponent)} from "
            f"{_span(grid, threshold.sizes)}{at_step(grid, threshold.step)}."
        )
        halves = [
            f"{show(half.midpoint_exponent)} from {_span(grid, half.sizes)}"
            for half in threshold.ranges
        ]
        if halves:
            sentence += f" The power is {listed(halves)}."
        said.append(sentence)
    if shift := threshold.time_shift:
        subject = "The midpoint" if sign_of(shift) else "The data cannot tell whether the midpoint"
        side = "higher" if axis.direction > 0 else "lower"
        said.append(
            f"{subject} was still moving{at_step(grid, threshold.step)}: at half that time it lay "
            f"{show_shift(shift, axis)} {side}, averaged over sizes."
        )
    return said + _unmeasured(threshold.by_size, grid) + off_the_axis(grid, axis)


def show_shift(shift: Estimate | None, axis: Axis) -> str:
    return show_share(shift) if axis.is_logarithmic else show(shift)


def _of_half(half: Slopes, grid: Grid) -> str:
    claim = _CLAIMS[sign_of(half.width_exponent)]
    return f"From {_span(grid, half.width_sizes)} {claim}: {_width_power(half, grid)}."


def _unmeasured(by_size: tuple[SizeThreshold, ...], grid: Grid) -> list[str]:
    """Say at which sizes the grid misses the midpoint, or steps over the whole rise."""
    sizes_by_bound: dict[str, list[float]] = {}
    stepped_over = []
    for size in by_size:
        if not size.by_time:
            continue
        last = size.by_time[-1]
        if not last.midpoint:
            sizes_by_bound.setdefault(show_bound(last.bound), []).append(size.size)
        if last.width and not last.width.low:
            stepped_over.append(size.size)
    outside = [bound + _at_sizes(grid, sizes) for bound, sizes in sizes_by_bound.items()]
    said = []
    if outside:
        said.append(f"The mean's midpoint in {grid.labels.control} is {'; '.join(outside)}.")
    if stepped_over:
        opening = f"{_at_sizes(grid, stepped_over)} the grid".lstrip()
        said.append(
            f"{opening[0].upper()}{opening[1:]} steps over the rise, and only bounds its width."
        )
    return said


def _at_sizes(grid: Grid, sizes: list[float]) -> str:
    """Name some sizes as in " at p = 23 and 59", or return nothing if the table has none."""
    return f" at {grid.labels.size} = {listed_numbers(sizes)}" if grid.labels.size else ""


def off_the_axis(grid: Grid, axis: Axis) -> list[str]:
    """Say so if a control has no place on the threshold's logarithmic axis."""
    if not (axis.is_logarithmic and 0 in grid.controls):
        return []
    return [
        f"The threshold is measured in the logarithm of {grid.labels.control}, which leaves out "
        f"{grid.labels.control} = 0."
    ]


def of_starts(hysteresis: Hysteresis, grid: Grid) -> str:
    """Say at which sizes the two starts differ."""
    gaps = {bracket.size: bracket.gap for bracket in hysteresis.by_size if bracket.gap}
    if not gaps:
        return "At no size do both starts have their midpoint inside the grid."
    apart = [f"{size:g}" for size, gap in gaps.items() if sign_of(gap) > 0]
    largest = next(bracket for bracket in reversed(hysteresis.by_size) if bracket.gap)
    when = at_step(grid, largest.by_time[-1].time)
    gap = f"for {largest.size:g}{when} their gap in {grid.labels.control} is {show(largest.gap)}"
    if not apart:
        return f"The data cannot tell the two starts apart at any {grid.labels.size}; {gap}."
    return f"The two starts still differ at {grid.labels.size} = {listed(apart)}; {gap}."


def details_of_starts(hysteresis: Hysteresis, threshold: Threshold, grid: Grid) -> list[str]:
    """Say how the gap changes with time and with size, and what the ordered start shows."""
    said = []
    size = grid.labels.size
    when = at_step(grid, threshold.step)
    if in_time := hysteresis.time_exponent:
        claim = {-1: "is closing", 0: "may not be closing", 1: "is opening"}[sign_of(in_time)]
        sizes = listed_numbers(hysteresis.time_sizes)
        said.append(
            f"At {size} = {sizes} the gap {claim}: over the last doubling it goes as the time to "
            f"the power {show(in_time)}."
        )
    if in_size := hysteresis.size_exponent:
        sentence = (
            f"From {_span(grid, hysteresis.sizes)}{when} the gap goes as {size} to the power "
            f"{show(in_size)}"
        )
        if relative := hysteresis.relative_size_exponent:
            sentence += f", and relative to its place {show(relative)}"
        said.append(f"{sentence}.")
    ordered = hysteresis.ordered
    if grid.starts and ordered.width_exponent:
        said.append(
            f"From the {grid.starts[0]} start, from {_span(grid, ordered.width_sizes)}{when}, the "
            f"width goes as {_width_power(ordered, grid)}."
        )
    return said
