"""The figure of a data collapse."""

import numpy as np
from matplotlib.figure import Figure

from fss.data.columns import Columns
from fss.report.figures import canvas
from fss.report.figures.canvas import Colours, symbol
from fss.scaling.points import Points
from fss.scaling.search import CollapseFit


def collapse(points: Points, found: CollapseFit, labels: Columns, colours: Colours) -> Figure:
    f_c, inv_nu, beta_over_nu = found.parameters
    figure, (before, after) = canvas.panels(2)
    x, y, error = points.scaled(found.parameters)
    # The rescaled panel shows the window and as much again.
    shown = np.abs(x - np.mean(found.window)) <= np.ptp(found.window)
    for size in points.sizes:
        own, colour = points.size == size, colours[size]
        before.plot(points.control[own], points.mean[own], color=colour, linewidth=0.7)
        for chosen, face in ((own & ~found.kept, "white"), (own & found.kept, colour)):
            style = {"fmt": "o", "color": colour, "mfc": face, "mew": 0.6, "ms": 3, "lw": 0.7}
            before.errorbar(
                points.control[chosen], points.mean[chosen], points.error[chosen], **style
            )
            after.errorbar(x[chosen & shown], y[chosen & shown], error[chosen & shown], **style)
    n, control, value = symbol(labels.size), symbol(labels.control), symbol(labels.value)
    left_out = "" if found.kept.all() else "open points are left out"
    canvas.label(before, control, f"mean {value}", left_out)
    canvas.label(
        after,
        f"({control} {'−' if f_c >= 0 else '+'} {abs(f_c):.5g}) × {n}$^{{{inv_nu:.3g}}}$",
        f"mean {value} × {n}$^{{{beta_over_nu:.3g}}}$",
        "" if found.reliable else "not reliable",
    )
    canvas.legend(figure, labels.size, {size: colours[size] for size in points.sizes})
    return figure
