"""The figure of two starts: each size's loop, and the brackets against size and time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fss.report.figures import canvas
from fss.report.figures.canvas import ACCENTS, Colours, symbol
from fss.stats.resampled import Estimate
from fss.verdict.analysis import Analysis
from fss.verdict.threshold.gaps import SizeBracket

_MOST_LOOPS = 7


def loops(analysis: Analysis, colours: Colours) -> Figure:
    """Plot both starts' means for each size, and then the brackets and their closing."""
    histories = analysis.grid.histories
    assert analysis.verdict.hysteresis and histories and histories.starts
    brackets = analysis.verdict.hysteresis.by_size
    chosen = np.unique(np.linspace(0, len(brackets) - 1, _MOST_LOOPS).round().astype(int))
    figure, (*of_sizes, by_size, in_time) = canvas.panels(len(chosen) + 2)
    size = symbol(analysis.grid.labels.size)
    control = symbol(analysis.grid.labels.control)
    time = symbol(histories.time_label or "time")
    for axes, index in zip(of_sizes, chosen, strict=True):
        bracket = brackets[index]
        last = bracket.by_time[-1].time
        rows = histories.rows[
            histories.rows["size"].eq(bracket.size) & histories.rows["time"].eq(last)
        ]
        for is_ordered, colour in zip((True, False), ACCENTS, strict=False):
            cells = rows[rows["is_ordered"] == is_ordered].groupby("control")["value"]
            means = cells.mean()
            axes.errorbar(means.index, means, cells.sem(), fmt="o-", color=colour, markersize=3)
        if bracket.lower and bracket.upper:
            axes.axvspan(bracket.lower.value, bracket.upper.value, color="0.88", zorder=0)
        note = f"{size} = {bracket.size:g}, {time} = {last:,.10g}"
        canvas.label(axes, control, symbol(histories.value_label), note)
    heights = [axes.get_ylim() for axes in of_sizes]
    for axes in of_sizes:
        axes.set_ylim(np.min(heights), np.max(heights))
    _brackets(by_size, brackets)
    canvas.label(by_size, size, f"bracket in {control}")
    _closing(in_time, brackets, colours, size)
    canvas.label(in_time, time, f"gap in {control}")
    canvas.legend(figure, "start", dict(zip(histories.starts, ACCENTS, strict=False)))
    return figure


def _brackets(axes: Axes, brackets: Sequence[SizeBracket]) -> None:
    sizes = []
    lowers = []
    uppers = []
    for bracket in brackets:
        if bracket.lower and bracket.upper:
            sizes.append(bracket.size)
            lowers.append(bracket.lower)
            uppers.append(bracket.upper)
    if not sizes:
        return
    bottom = [lower.value for lower in lowers]
    top = [upper.value for upper in uppers]
    axes.fill_between(sizes, bottom, top, color="0.88")
    _intervals(axes, sizes, lowers, color="0.2")
    _intervals(axes, sizes, uppers, color="0.2")
    canvas.size_axis(axes, np.array(sizes))


def _closing(axes: Axes, brackets: Sequence[SizeBracket], colours: Colours, size: str) -> None:
    axes.axhline(0, color="0.6", linewidth=0.8)
    for bracket in brackets:
        if gaps := {moment.time: moment.gap for moment in bracket.by_time if moment.gap}:
            label = f"{size} = {bracket.size:g}"
            _intervals(
                axes, list(gaps), list(gaps.values()), color=colours[bracket.size], label=label
            )
    times = [moment.time for bracket in brackets for moment in bracket.by_time]
    canvas.size_axis(axes, np.unique(times))
    if axes.get_legend_handles_labels()[0]:
        canvas.panel_legend(axes, fontsize=7, columns=4)


def _intervals(axes: Axes, x: list[float], estimates: Sequence[Estimate], **style: Any) -> None:
    """Plot estimates with bars of one standard error, which is about a quarter of an interval."""
    errors = [(estimate.high - estimate.low) / 3.92 for estimate in estimates]
    values = [estimate.value for estimate in estimates]
    axes.errorbar(x, values, errors, fmt="o-", markersize=3, linewidth=1.1, **style)
