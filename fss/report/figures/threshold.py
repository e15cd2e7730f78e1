"""Figures of the threshold: its place and width by size, and how it goes with training time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fss.report.figures import canvas
from fss.report.figures.canvas import ACCENTS, Colours, symbol
from fss.stats import size_laws
from fss.verdict.analysis import Analysis
from fss.verdict.threshold import ThresholdFit, is_positive, midpoints_of, sizes_of


def threshold(analysis: Analysis, colours: Colours) -> Figure:
    found, labels = analysis.threshold, analysis.grid.labels
    assert found is not None
    figure, (shares, *by_size) = canvas.panels(3 if len(found.sigmoids) > 1 else 1)
    curves, size, control = found.outcomes.every_curve, symbol(labels.size), symbol(labels.control)
    for curve in curves:
        canvas.bars(shares, curve.controls, curve.mean, colours[curve.size], line="none")
    for each in found.sigmoids:
        x = np.linspace(each.curve.controls.min(), each.curve.controls.max(), 400)
        shares.plot(x, each.predict(x), color=colours[each.curve.size], linewidth=1.1)
    what = "seeds that generalise" if analysis.grid.training else "outcomes that are 1"
    canvas.label(shares, control, f"share of {what}")
    canvas.legend(figure, labels.size, {curve.size: colours[curve.size] for curve in curves})
    if by_size:
        places, widths = by_size
        sizes = sizes_of(found.sigmoids)
        _midpoints(places, found, [colours[each] for each in sizes])
        canvas.label(places, size, f"midpoint in {control}")
        canvas.size_bars(widths, sizes, analysis.relative_widths, [colours[each] for each in sizes])
        canvas.size_axis(widths, sizes)
        canvas.log_y(widths)
        canvas.label(widths, size, "width / midpoint" if is_positive(found.sigmoids) else "width")
    return figure


def training_time(analysis: Analysis, colours: Colours) -> Figure:
    found, labels, record = analysis.threshold, analysis.grid.labels, analysis.grid.training
    assert found is not None and record is not None
    figure, (steps, *places) = canvas.panels(2 if found.sigmoids else 1)
    times = analysis.times["grok_step"]
    end = record.budget or record.seeds["grok_step"].max()
    for size, own in times.groupby("size"):
        x, colour, reached = own["control"], colours[size], np.isfinite(own["median"])
        steps.plot(x, own["median"].where(reached), "o-", color=colour, markersize=3, linewidth=1.1)
        steps.vlines(
            x,
            own["early"].clip(upper=end),
            own["late"].clip(upper=end),
            color=colour,
            linewidth=0.9,
        )
        steps.plot(x[~reached], np.full((~reached).sum(), end), "^", color=colour, fillstyle="none")
    canvas.log_y(steps)
    canvas.label(steps, symbol(labels.control), "steps to generalise")
    canvas.legend(figure, labels.size, {size: colours[size] for size in times["size"]})
    for panel in places:
        fits = {f"a {cut.name} of the steps": x for cut, x in analysis.earlier_thresholds.items()}
        for colour, (name, fit) in zip(
            ACCENTS, ({"all the steps": found} | fits).items(), strict=False
        ):
            if fit.sigmoids:
                canvas.bars(panel, sizes_of(fit.sigmoids), midpoints_of(fit.sigmoids), colour)
                panel.plot([], [], color=colour, label=name)
        canvas.panel_legend(panel, columns=2)
        canvas.size_axis(panel, sizes_of(found.sigmoids))
        canvas.label(panel, symbol(labels.size), f"midpoint in {symbol(labels.control)}")
    return figure


def _midpoints(axes: Axes, found: ThresholdFit, colours: list[Colours]) -> None:
    sizes, verdict = sizes_of(found.sigmoids), found.verdict
    canvas.size_bars(axes, sizes, midpoints_of(found.sigmoids), colours)
    canvas.size_axis(axes, sizes)
    if found.laws and (law := size_laws.LIMIT if verdict.limit else verdict.law):
        axes.plot(sizes, found.laws.fitted[law], "--", color="0.3", linewidth=1)
    if is_positive(found.sigmoids):
        canvas.log_y(axes)
