"""The figure of a data collapse."""

import numpy as np
from matplotlib.figure import Figure

from fss.collapse.fit.points import Points
from fss.collapse.fit.search import CollapseFit
from fss.data.columns import Columns
from fss.report.figures import canvas
from fss.report.figures.canvas import Colours, symbol


def measured(points: Points, labels: Columns, colours: Colours) -> Figure:
    """Plot only the means as measured, for a grid that has no reliable collapse."""
    figure, (axes,) = canvas.panels(1)
    for size in points.sizes:
        of_size = points.size == size
        style = {"fmt": "o-", "color": colours[size], "ms": 3, "lw": 0.7}
        axes.errorbar(points.control[of_size], points.mean[of_size], points.error[of_size], **style)
    canvas.label(
        axes, symbol(labels.control), f"mean {symbol(labels.value)}", "no reliable collapse"
    )
    canvas.legend(figure, labels.size, {size: colours[size] for size in points.sizes})
    return figure


def collapse(points: Points, fit: CollapseFit, labels: Columns, colours: Colours) -> Figure:
    """Plot the means before and after rescaling. Points that the fit leaves out are open."""
    f_c, inv_nu, beta_over_nu = fit.parameters
    figure, (before, after) = canvas.panels(2)
    x, y, error = points.scaled(fit.parameters)
    # The rescaled panel shows the window and as much again.
    shown = np.abs(x - np.mean(fit.window)) <= np.ptp(fit.window)
    for size in points.sizes:
        of_size = points.size == size
        colour = colours[size]
        before.plot(points.control[of_size], points.mean[of_size], color=colour, linewidth=0.7)
        for subset, face in ((of_size & ~fit.kept, "white"), (of_size & fit.kept, colour)):
            style = {"fmt": "o", "color": colour, "mfc": face, "mew": 0.6, "ms": 3, "lw": 0.7}
            before.errorbar(
                points.control[subset], points.mean[subset], points.error[subset], **style
            )
            after.errorbar(x[subset & shown], y[subset & shown], error[subset & shown], **style)
    size_symbol = symbol(labels.size)
    control = symbol(labels.control)
    value = symbol(labels.value)
    left_out = "" if fit.kept.all() else "open points are left out"
    canvas.label(before, control, f"mean {value}", left_out)
    canvas.label(
        after,
        f"({control} {'−' if f_c >= 0 else '+'} {abs(f_c):.5g}) × {size_symbol}$^{{{inv_nu:.3g}}}$",
        f"mean {value} × {size_symbol}$^{{{beta_over_nu:.3g}}}$",
        "" if fit.reliable else "not reliable",
    )
    canvas.legend(figure, labels.size, {size: colours[size] for size in points.sizes})
    return figure
