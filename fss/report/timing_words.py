"""The time to generalise in sentences and in tables."""

from collections.abc import Sequence

from fss.report.formats import BLANK, Table
from fss.stats.resampled import Estimate
from fss.stats.survival import Limits
from fss.verdict.analysis import Analysis
from fss.verdict.phrases import UNKNOWN, show
from fss.verdict.timing import Contrasts, Entry, Power, Ratio, Timing
from observables.support.amounts import counted

Timings = dict[str, Timing]
"""The timings of one source's grids, by what tells each from the others."""

_MOST_SAID = 6
"""The sentences cover up to this many grids or comparisons. The tables have them all."""


def medians(timings: Timings, noun: str, clock: str, is_counted: bool) -> list[str]:
    """Say when each grid's median run generalises and, unless it `is_counted`, how many runs do."""
    if len(timings) > _MOST_SAID:
        return []
    said = []
    for label, timing in timings.items():
        cells = timing.cells
        generalised = sum(cell.generalised for cell in cells)
        runs = counted(sum(cell.runs for cell in cells), noun)
        opening = f"With {label}, of" if len(timings) > 1 else "Of"
        count = f"{opening} {runs}, {generalised:,} generalise{'s' if generalised == 1 else ''}"
        reached = sorted(cell.median.value for cell in cells if cell.median.value)
        if not reached:
            said.append(f"{count}, and the median {clock} lies beyond the end.")
        elif len(cells) == 1:
            said.append(f"{count}, and the median {clock} is {show_time(cells[0].median)}.")
        else:
            span = " to ".join(dict.fromkeys(f"{time:.10g}" for time in (reached[0], reached[-1])))
            median = f"In {len(reached)} of {len(cells)} conditions the median {clock} is {span}."
            said.append(median if is_counted else f"{count}. {median}")
    return said


def ratios(contrasts: Contrasts) -> list[str]:
    """Say how the median time differs between variants, unless a power of theirs says it."""
    axes = {power.axis for power in contrasts.powers if power.conditions > 2}
    return _few([_of_ratio(ratio) for ratio in contrasts.ratios if ratio.column not in axes])


def powers(timings: Timings, contrasts: Contrasts) -> list[str]:
    """Say how the median time changes along each axis."""
    said = [_of_power(power, "The") for power in contrasts.powers]
    for label, timing in timings.items():
        opening = f"With {label}, the" if len(timings) > 1 else "The"
        said += [_of_power(power, opening) for power in timing.powers]
    return _few(said)


def _few(said: list[str]) -> list[str]:
    if len(said) <= _MOST_SAID:
        return said
    return [*said[:_MOST_SAID], f"The appendix has {len(said) - _MOST_SAID} more."]


def collapses(timings: Timings, noun: str) -> list[str]:
    known = [timing for timing in timings.values() if timing.collapsed_runs is not None]
    cells = [cell for timing in known for cell in timing.cells]
    if not any(cell.generalised for cell in cells):
        return []
    runs = sum(timing.collapsed_runs or 0 for timing in known)
    if not runs:
        return [f"No log shows a {noun}'s accuracy collapsing after it had generalised."]
    times = counted(sum(cell.collapses or 0 for cell in cells), "time")
    return [f"After generalising, the accuracy of {counted(runs, noun)} collapsed, {times} in all."]


def of_cells(name: str, analyses: Sequence[Analysis], timings: Timings) -> Table:
    """Tabulate each condition's median time, and its collapses."""
    labels = analyses[0].grid.labels
    header = ["Grid", labels.size, labels.control, "Generalise", "Median time", "Collapses"]
    rows = [
        [
            label,
            f"{cell.size:g}",
            f"{cell.control:g}",
            f"{cell.generalised} of {cell.runs}",
            show_time(cell.median),
            BLANK if cell.collapses is None else str(cell.collapses),
        ]
        for label, timing in timings.items()
        for cell in timing.cells
    ]
    return Table(name, header, rows, keys=3).without_unnamed()


def of_changes(name: str, timings: Timings, contrasts: Contrasts) -> Table:
    """Tabulate every ratio and every power of the median time."""
    rows = []
    for ratio in contrasts.ratios:
        compared = f"{_variant(ratio, ratio.of)} over {_variant(ratio, ratio.to)}"
        conditions = f"{ratio.conditions} of {ratio.shared}"
        rows.append([compared, show_ratio(ratio.ratio), conditions, _p_value(ratio)])
    by_grid = [("", power) for power in contrasts.powers]
    for label, timing in timings.items():
        by_grid += [
            (f", with {label}" if len(timings) > 1 else "", power) for power in timing.powers
        ]
    for grid, power in by_grid:
        along = f"Power of {power.axis} from {power.span[0]:g} to {power.span[1]:g}{grid}"
        rows.append([along, show_limits(power.power), str(power.conditions), BLANK])
    return Table(name, ["Median time", "Estimate", "Conditions", "P, by log-rank"], rows)


def show_limits(limits: Limits) -> str:
    if limits.value is None:
        if limits.low is not None:
            return f"above {limits.low:.3g}"
        return UNKNOWN if limits.high is None else f"below {limits.high:.3g}"
    if limits.low is None or limits.high is None:
        return f"{limits.value:.3g} (too few runs for an interval)"
    return show(Estimate(limits.value, limits.low, limits.high), digits=3)


def show_ratio(ratio: Limits) -> str:
    """Give each end its own digits, since a ratio's interval may span several decades."""
    if ratio.value is None or ratio.low is None or ratio.high is None:
        return show_limits(ratio)
    value, low, high = (float(f"{end:.3g}") for end in (ratio.value, ratio.low, ratio.high))
    return f"{value:g} [{low:g}, {high:g}]"


def show_time(median: Limits) -> str:
    if median.value is None:
        return f"above {median.low:.10g}"
    if median.low is None or median.high is None:
        return f"{median.value:.10g}"
    low = float(f"{median.low:.3g}")
    high = float(f"{median.high:.3g}")
    return f"{median.value:.10g} [{low:.10g}, {high:.10g}]"


def _of_ratio(ratio: Ratio) -> str:
    of = _variant(ratio, ratio.of)
    to = _variant(ratio, ratio.to)
    factor = show_ratio(ratio.ratio)
    said = f"The median time to generalise with {of} is {factor} times that with {to}"
    if ratio.ratio == Limits():
        said = f"The median times to generalise with {of} and with {to} cannot be compared"
    elif ratio.ratio.value is None:
        said += ", wherever one of them is reached" if ratio.shared > 1 else ""
    elif ratio.shared > 1:
        said += (
            f", as a mean over the {ratio.conditions} of {ratio.shared} conditions that reach both"
        )
    if ratio.p_value is None:
        return f"{said}."
    return f"{said}; a log-rank test gives P = {_p_value(ratio)}."


def _of_power(power: Power, opening: str) -> str:
    first, last = power.span
    return (
        f"{opening} median time, where reached, goes as {power.axis} to the power "
        f"{show_limits(power.power)} from {first:g} to {last:g}."
    )


def _variant(ratio: Ratio, entry: Entry) -> str:
    if isinstance(entry, str):
        return entry or f"no {ratio.column}"
    return f"{ratio.column} = {entry:g}"


def _p_value(ratio: Ratio) -> str:
    return BLANK if ratio.p_value is None else f"{max(ratio.p_value, 1e-300):.2g}"
