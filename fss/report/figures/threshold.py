"""Figures of the threshold: its midpoint and width by size, and how training time moves it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fss.report import terms
from fss.report.figures import canvas
from fss.report.figures.canvas import ACCENTS, Colours, symbol
from fss.stats import size_laws
from fss.verdict.analysis import Analysis
from fss.verdict.threshold import ThresholdFit, is_positive, midpoints_of, sizes_of

_WIDTHS_SHOWN = 2.5
"""The shares are shown to this many of a threshold's widths on each side of its midpoint."""
_LENGTHS = ((ACCENTS[6], "-"), (ACCENTS[1], "--"), (ACCENTS[3], ":"))
"""The colour and the line of each length of training. No size has one of these colours."""


def threshold(analysis: Analysis, colours: Colours) -> Figure:
    """Plot the share of yeses with its fits and, if several sizes fit, midpoints and widths."""
    fit, labels = analysis.threshold, analysis.grid.labels
    assert fit is not None
    figure, (shares, *by_size) = canvas.panels(3 if len(fit.sigmoids) > 1 else 1)
    curves, size, control = fit.outcomes.every_curve, symbol(labels.size), symbol(labels.control)
    for curve in curves:
        canvas.bars(shares, curve.controls, curve.mean, colours[curve.size], line="none")
    for each in fit.sigmoids:
        x = np.linspace(each.curve.controls.min(), each.curve.controls.max(), 400)
        shares.plot(x, each.predict(x), color=colours[each.curve.size], linewidth=1.1)
    _zoom(shares, fit)
    what = "seeds that generalise" if analysis.grid.training else "outcomes that are 1"
    canvas.label(shares, control, f"share of {what}")
    canvas.legend(figure, labels.size, {curve.size: colours[curve.size] for curve in curves})
    if by_size:
        midpoints, widths = by_size
        sizes = sizes_of(fit.sigmoids)
        _midpoints(midpoints, fit, [colours[each] for each in sizes], size)
        canvas.label(midpoints, size, f"midpoint in {control}")
        _widths(widths, analysis, colours)
    return figure


def training_time(analysis: Analysis, colours: Colours) -> Figure:
    """Plot the steps to generalise, and the midpoints that shorter training would have given.

    The steps are medians with their quartiles. A triangle marks a median that was never reached.
    """
    fit, labels, record = analysis.threshold, analysis.grid.labels, analysis.grid.training
    assert fit is not None and record is not None
    figure, (steps, *midpoint_panels) = canvas.panels(2 if fit.sigmoids else 1)
    times = analysis.times["generalise_step"]
    longest = record.generalise_steps if record.budgets is None else record.budgets
    ends = longest.groupby(analysis.grid.rows["size"]).max().fillna(longest.max())
    for size, of_size in times.groupby("size"):
        end = ends[size]
        x, colour, reached = of_size["control"], colours[size], np.isfinite(of_size["median"])
        steps.plot(
            x, of_size["median"].where(reached), "o-", color=colour, markersize=3, linewidth=1.1
        )
        steps.vlines(
            x,
            of_size["early"].clip(upper=end),
            of_size["late"].clip(upper=end),
            color=colour,
            linewidth=0.9,
        )
        steps.plot(x[~reached], np.full((~reached).sum(), end), "^", color=colour, fillstyle="none")
    canvas.log_y(steps)
    canvas.label(steps, symbol(labels.control), "steps to generalise")
    canvas.legend(figure, labels.size, {size: colours[size] for size in times["size"]})
    for panel in midpoint_panels:
        fits = {f"a {cut.name} of the steps": x for cut, x in analysis.earlier_thresholds.items()}
        for (colour, line), (name, each) in zip(
            _LENGTHS, ({"all the steps": fit} | fits).items(), strict=False
        ):
            if each.sigmoids:
                canvas.bars(
                    panel, sizes_of(each.sigmoids), midpoints_of(each.sigmoids), colour, line
                )
                panel.plot([], [], color=colour, linestyle=line, label=name)
        canvas.panel_legend(panel, columns=2)
        canvas.size_axis(panel, sizes_of(fit.sigmoids))
        canvas.label(panel, symbol(labels.size), f"midpoint in {symbol(labels.control)}")
    return figure


def _zoom(axes: Axes, fit: ThresholdFit) -> None:
    """Narrow the control's axis to where the fitted curves rise, with a point beyond each side."""
    ends = []
    for each in fit.sigmoids:
        controls, midpoint = each.curve.controls, each.midpoint.value
        reach = _WIDTHS_SHOWN * each.width.value
        after = np.searchsorted(controls, midpoint).clip(1, len(controls) - 1)
        ends += [midpoint - reach, midpoint + reach, *controls[[after - 1, after]]]
    if ends:
        (low, high), margin = axes.get_xlim(), 0.03 * (np.nanmax(ends) - np.nanmin(ends))
        axes.set_xlim(max(low, np.nanmin(ends) - margin), min(high, np.nanmax(ends) + margin))


def _widths(axes: Axes, analysis: Analysis, colours: Colours) -> None:
    """Plot the widths that decide the sharpness against size."""
    fit = analysis.threshold
    assert fit is not None
    if fit.judged:
        sizes = sizes_of(fit.judged)
        canvas.size_bars(axes, sizes, analysis.relative_widths, [colours[each] for each in sizes])
        canvas.size_axis(axes, sizes)
        canvas.log_y(axes)
    width = "width" if fit.rises is None else "accuracy's width"
    relative = f"{width} / midpoint" if is_positive(fit.judged) else width
    canvas.label(axes, symbol(analysis.grid.labels.size), relative)


def _midpoints(axes: Axes, fit: ThresholdFit, colours: list[Colours], size: str) -> None:
    """Plot the midpoints against size, with the law that the verdict chose, if any."""
    sizes, verdict = sizes_of(fit.sigmoids), fit.verdict
    canvas.size_bars(axes, sizes, midpoints_of(fit.sigmoids), colours)
    canvas.size_axis(axes, sizes)
    if fit.laws and (law := size_laws.LIMIT if verdict.limit else verdict.law):
        axes.plot(
            sizes, fit.laws.fitted[law], "--", color="0.3", linewidth=1, label=terms.laws(size)[law]
        )
        axes.legend(frameon=False, fontsize=8)
    if is_positive(fit.sigmoids):
        canvas.log_y(axes)
