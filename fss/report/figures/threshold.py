"""Figures of the threshold: its rise, midpoint and width by size, and how they move in time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fss.report.figures import canvas
from fss.report.figures.canvas import Colours, symbol
from fss.stats.resampled import stack
from fss.verdict.analysis import Analysis
from fss.verdict.threshold.surface import Key, Surface

_SHOWN_HEIGHTS = np.array([0.003, 0.997])
"""The control's axis spans the fitted rises between these heights, and the cells beside them."""


def threshold(analysis: Analysis, colours: Colours) -> Figure:
    """Plot each size's rise and, if several are inside the grid, their midpoints and widths."""
    assert analysis.measured and analysis.grid.histories
    surface = analysis.measured.surface
    labels = analysis.grid.labels
    places = surface.places(surface.common_time)
    figure, (of_rises, *by_size) = canvas.panels(3 if len(places) > 1 else 1)
    _rises(of_rises, surface, colours)
    histories = analysis.grid.histories
    what = "share of" if histories.kind == "outcomes" else "rise in"
    canvas.label(of_rises, symbol(labels.control), f"{what} {symbol(histories.value_label)}")
    canvas.legend(figure, labels.size, {size: colours[size] for size in surface.sizes})
    if by_size:
        midpoints = {size: place.centre.map(surface.axis.control) for size, place in places.items()}
        widths = {
            size: place.log_width.map(np.exp)
            for size, place in places.items()
            if place.log_width is not None
        }
        is_relative = surface.axis.is_logarithmic
        names = (
            f"midpoint in {symbol(labels.control)}",
            "width / midpoint" if is_relative else "width",
        )
        for axes, values, name in zip(by_size, (midpoints, widths), names, strict=True):
            canvas.label(axes, symbol(labels.size), name)
            if values:
                sizes = np.array(list(values))
                shades = [colours[size] for size in sizes]
                canvas.size_bars(axes, sizes, stack(values.values()), shades)
                canvas.size_axis(axes, sizes)
                if is_relative:
                    canvas.log_y(axes)
    return figure


def _rises(axes: Axes, surface: Surface, colours: Colours) -> None:
    shown: list[float] = []
    for size in surface.sizes:
        rise = surface.last(size)
        positions = rise.cells.positions
        canvas.bars(axes, surface.axis.control(positions), rise.cells.means, colours[size], "none")
        if rise.is_inside:
            dense = np.linspace(positions[0], positions[-1], 400)
            axes.plot(surface.axis.control(dense), rise.predict(dense), color=colours[size], lw=1.1)
            first, last = np.searchsorted(positions, rise.positions_at(_SHOWN_HEIGHTS))
            positions = positions[max(first - 1, 0) : last + 1]
        shown += surface.axis.control(positions).tolist()
    if surface.axis.is_logarithmic and shown and max(shown) > 20 * min(shown):
        axes.set_xscale("log")
    elif len(set(shown)) > 1:
        margin = 0.03 * np.ptp(shown)
        axes.set_xlim(min(shown) - margin, max(shown) + margin)


def has_midpoints_in_time(surface: Surface) -> bool:
    return any(
        len(surface.times(key.size)) > 1 and rise.is_inside for key, rise in surface.rises.items()
    )


def training_time(analysis: Analysis, colours: Colours) -> Figure:
    """Plot the steps to generalise, and the midpoint at each doubling of the steps."""
    assert analysis.measured
    surface = analysis.measured.surface
    labels = analysis.grid.labels
    figure, (of_steps, *of_midpoints) = canvas.panels(2 if has_midpoints_in_time(surface) else 1)
    _steps(of_steps, analysis, colours)
    canvas.label(of_steps, symbol(labels.control), "steps to generalise")
    canvas.legend(figure, labels.size, {size: colours[size] for size in analysis.grid.sizes})
    for axes in of_midpoints:
        for size in surface.sizes:
            rises = {time: surface.rises[Key(size, False, time)] for time in surface.times(size)}
            centres = {time: rise.centre for time, rise in rises.items() if rise.is_inside}
            if centres:
                midpoints = stack(centres.values()).map(surface.axis.control)
                canvas.bars(axes, np.array(list(centres)), midpoints, colours[size])
        canvas.size_axis(axes, np.unique([key.time for key in surface.rises]))
        canvas.label(axes, "steps", f"midpoint in {symbol(labels.control)}")
    return figure


def _steps(axes: Axes, analysis: Analysis, colours: Colours) -> None:
    """Plot the median steps with their quartiles. A triangle marks a median not reached."""
    record = analysis.grid.training
    assert record is not None
    longest = record.generalise_steps if record.budgets is None else record.budgets
    ends = longest.groupby(analysis.grid.rows["size"]).max().fillna(longest.max())
    for size, cells in analysis.times["generalise_step"].groupby("size"):
        controls = cells["control"]
        is_reached = np.isfinite(cells["median"])
        style = {"color": colours[size], "linewidth": 1}
        axes.plot(controls, cells["median"].where(is_reached), "o-", markersize=3, **style)
        quartiles = cells[["early", "late"]].clip(upper=ends[size])
        axes.vlines(controls, quartiles["early"], quartiles["late"], **style)
        censored = controls[~is_reached]
        axes.plot(censored, np.full(len(censored), ends[size]), "^", fillstyle="none", **style)
    canvas.log_y(axes)
