"""The time to generalise: in each cell, along each numeric axis, and between variants."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import pandas as pd

from fss.data.grids import Grid
from fss.stats import survival
from fss.stats.survival import Limits, Line, Waits

Cell = tuple[float, float]
Entry = float | str

_MOST_COMPARED = 4
"""Up to this many variants are compared in all pairs. More are each compared with the first."""


@dataclass(frozen=True)
class CellTiming:
    """The runs of one size and control.

    Attributes:
        size: The size.
        control: The control.
        runs: Their number.
        generalised: How many of them passed the mark.
        median: The time by which half had, or a bound if that lies beyond the end.
        collapses: How often their accuracy collapsed afterwards, or None if that is not known.
    """

    size: float
    control: float
    runs: int
    generalised: int
    median: Limits
    collapses: int | None


@dataclass(frozen=True)
class Power:
    """How the median time changes along one axis, with all else held fixed.

    Attributes:
        axis: The column's name.
        span: Its first and last value at which a median enters.
        conditions: The number of cells that enter. Those whose median is not reached do not.
        power: The slope of ln(median) against ln(axis).
    """

    axis: str
    span: tuple[float, float]
    conditions: int
    power: Limits


@dataclass(frozen=True)
class Timing:
    """One grid's times to generalise.

    Attributes:
        collapsed_runs: The number of runs that collapsed after generalising, if that is known.
        cells: Each cell's runs.
        powers: The powers of the size and of the control, where they can be measured.
    """

    collapsed_runs: int | None
    cells: tuple[CellTiming, ...]
    powers: tuple[Power, ...]


@dataclass(frozen=True)
class Ratio:
    """Two variants, over the conditions that both have.

    Attributes:
        column: The column in which they differ.
        of: The variant whose median time is divided.
        to: The one by whose median it is divided.
        shared: The number of those conditions.
        conditions: The number in which both medians are reached.
        ratio: The geometric mean over those or, if there are none, a bound.
        p_value: That of the log-rank test over all shared conditions, or None if it has no events.
    """

    column: str
    of: Entry
    to: Entry
    shared: int
    conditions: int
    ratio: Limits
    p_value: float | None


@dataclass(frozen=True)
class Contrasts:
    """What the grids of one sweep or table show together.

    Attributes:
        source: The name of the sweep or the table.
        ratios: The comparisons of their variants.
        powers: The powers of each number that tells them apart, such as the weight decay.
    """

    source: str
    ratios: tuple[Ratio, ...]
    powers: tuple[Power, ...]


def waits_by_cell(grid: Grid) -> dict[Cell, Waits]:
    if grid.passages is None:
        return {}
    rows = grid.passages.rows
    return {
        (float(size), float(control)): _waits(cell)
        for (size, control), cell in rows.groupby(["size", "control"])
    }


def measure(grid: Grid) -> Timing | None:
    """Return the grid's timing, or None if it is not known when its runs generalised."""
    if not (grid.passages and (by_cell := waits_by_cell(grid))):
        return None
    rows = grid.passages.rows
    are_known = bool(rows["collapses"].notna().all())
    collapses = rows.groupby(["size", "control"])["collapses"].sum()
    cells = [
        CellTiming(
            size=cell[0],
            control=cell[1],
            runs=len(waits.times),
            generalised=waits.events,
            median=survival.median_of(waits),
            collapses=int(collapses[cell]) if are_known else None,
        )
        for cell, waits in by_cell.items()
    ]
    axes = (grid.labels.size, grid.labels.control)
    powers = [_power(axis, _lines(by_cell, place)) for place, axis in enumerate(axes)]
    return Timing(
        collapsed_runs=int((rows["collapses"] > 0).sum()) if are_known else None,
        cells=tuple(cells),
        powers=tuple(power for power in powers if power),
    )


def contrast(grids: Sequence[Grid]) -> Contrasts:
    """Compare the grids of one source, along each column in which they differ."""
    by_condition = {
        (*grid.point.values(), *cell): waits
        for grid in grids
        for cell, waits in waits_by_cell(grid).items()
    }
    ratios = []
    powers = []
    for place, column in enumerate(grids[0].point):
        entries = list(dict.fromkeys(grid.point[column] for grid in grids))
        if not isinstance(entries[0], str):
            entries.sort()
            powers.append(_power(column, _lines(by_condition, place)))
        for first, second in combinations(entries, 2):
            if first == entries[0] or len(entries) <= _MOST_COMPARED:
                numbers = _numbers_of_variants(grids, column, (first, second))
                lines = _lines(by_condition, place, ignored=numbers)
                ratios.append(_ratio(column, first, second, lines))
    return Contrasts(
        source=grids[0].source,
        ratios=tuple(ratio for ratio in ratios if ratio.shared),
        powers=tuple(power for power in powers if power),
    )


def _numbers_of_variants(grids: Sequence[Grid], column: str, pair: Sequence[Entry]) -> list[int]:
    """Return the places of the numbers that belong to two named variants, having one value in each.

    So two optimisers are compared even if each has a weight decay of its own.
    """
    points = pd.DataFrame([grid.point for grid in grids if grid.point[column] in pair])
    numbers = points.select_dtypes("number").columns
    if column in numbers:
        return []
    counts = points.groupby(column)[numbers].nunique().max()
    return [points.columns.get_loc(name) for name in numbers if counts[name] == 1]


def _waits(rows: pd.DataFrame) -> Waits:
    return Waits(*(rows[name].to_numpy(float) for name in ("time", "end", "resolution")))


def _lines(by_condition: dict, place: int, ignored: Sequence[int] = ()) -> list[dict]:
    """Group the conditions that differ only at this place or at `ignored` ones, keyed by it."""
    lines: dict[tuple[Entry, ...], dict[Entry, Waits]] = {}
    for condition, waits in by_condition.items():
        others = tuple(entry for at, entry in enumerate(condition) if at not in (place, *ignored))
        lines.setdefault(others, {})[condition[place]] = waits
    return list(lines.values())


def _power(axis: str, lines: list[dict[float, Waits]]) -> Power | None:
    positive: list[Line] = [[cell for cell in line.items() if cell[0] > 0] for line in lines]
    if not (measured := survival.measured(positive)):
        return None
    numbers = [float(number) for line in measured for number, _ in line]
    logarithmic = [[(math.log(number), waits) for number, waits in line] for line in measured]
    return Power(axis, (min(numbers), max(numbers)), len(numbers), survival.slope_of(logarithmic))


def _ratio(column: str, first: Entry, second: Entry, lines: list[dict[Entry, Waits]]) -> Ratio:
    pairs = [(line[first], line[second]) for line in lines if first in line and second in line]
    reached = [pair for pair in pairs if all(math.isfinite(waits.median) for waits in pair)]
    return Ratio(
        column=column,
        of=second if isinstance(second, str) else float(second),
        to=first if isinstance(first, str) else float(first),
        shared=len(pairs),
        conditions=len(reached),
        ratio=survival.ratio_of(pairs),
        p_value=survival.log_rank(pairs),
    )
