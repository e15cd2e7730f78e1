"""The figure of two starts: each size's loop, and the brackets against size and time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fss.report.figures import canvas
from fss.report.figures.canvas import ACCENTS, Colours, symbol
from fss.stats.resampled import stack
from fss.verdict.analysis import Analysis
from fss.verdict.brackets import SizeBrackets

_MOST_LOOPS = 7


def loops(analysis: Analysis, colours: Colours) -> Figure:
    """Plot both starts' means for each size, and then the brackets and their closing."""
    fit, starts, labels = analysis.hysteresis, analysis.grid.starts, analysis.grid.labels
    assert fit is not None and starts is not None
    places = np.unique(np.linspace(0, len(fit.sizes) - 1, _MOST_LOOPS).round().astype(int))
    figure, (*of_sizes, by_size, in_time) = canvas.panels(len(places) + 2)
    size, control, time = symbol(labels.size), symbol(labels.control), symbol(starts.time_label)
    for axes, each in zip(of_sizes, (fit.sizes[place] for place in places), strict=True):
        own = starts.rows[
            (starts.rows["size"] == each.size) & (starts.rows["time"] == each.last.time)
        ]
        for is_ordered, colour in zip((True, False), ACCENTS, strict=False):
            cells = own[own["is_ordered"] == is_ordered].groupby("control")["value"]
            means = cells.mean()
            axes.errorbar(means.index, means, cells.sem(), fmt="o-", color=colour, markersize=3)
        ends = (each.last.ordered.midpoint.value, each.last.disordered.midpoint.value)
        axes.axvspan(*ends, color="0.88", zorder=0)
        note = f"{size} = {each.size:g}, {time} = {each.last.time:,.10g}"
        canvas.label(axes, control, symbol(starts.value_label), note)
    heights = [axes.get_ylim() for axes in of_sizes]
    for axes in of_sizes:
        axes.set_ylim(np.min(heights), np.max(heights))
    _brackets(by_size, fit.sizes)
    canvas.label(by_size, size, f"bracket in {control}")
    _closing(in_time, fit.sizes, colours, size)
    canvas.label(in_time, time, f"gap in {control}")
    canvas.legend(figure, "start", dict(zip(starts.names, ACCENTS, strict=False)))
    return figure


def _brackets(axes: Axes, brackets: list[SizeBrackets]) -> None:
    if not (inside := [each for each in brackets if each.last.is_inside]):
        return
    sizes = np.array([each.size for each in inside])
    ordered = stack(each.last.ordered.midpoint for each in inside)
    disordered = stack(each.last.disordered.midpoint for each in inside)
    axes.fill_between(sizes, ordered.value, disordered.value, color="0.88")
    for ends, colour in zip((ordered, disordered), ACCENTS, strict=False):
        canvas.bars(axes, sizes, ends, colour)
    canvas.size_axis(axes, sizes)


def _closing(axes: Axes, brackets: list[SizeBrackets], colours: Colours, size: str) -> None:
    axes.axhline(0, color="0.6", linewidth=0.8)
    for each in brackets:
        if inside := [x for x in each.in_time if x.is_inside]:
            times = np.array([x.time for x in inside])
            canvas.bars(axes, times, stack(x.gap for x in inside), colours[each.size])
            axes.plot([], [], color=colours[each.size], label=f"{size} = {each.size:g}")
    canvas.size_axis(axes, np.unique([x.time for each in brackets for x in each.in_time]))
    if axes.get_legend_handles_labels()[0]:
        canvas.panel_legend(axes, fontsize=7, columns=4)
