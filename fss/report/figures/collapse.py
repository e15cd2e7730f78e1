"""The figure of a data collapse."""

import numpy as np
from matplotlib.figure import Figure

from fss.data.columns import Columns
from fss.report.figures import canvas
from fss.report.figures.canvas import Colours, symbol
from fss.stats.scaling import Points


def collapse(
    points: Points,
    parameters: np.ndarray,
    labels: Columns,
    colours: Colours,
    window: tuple[float, float] | None = None,
) -> Figure:
    f_c, inv_nu, beta_over_nu = parameters
    figure, (before, after) = canvas.panels(2)
    x, y, error = points.scaled(parameters)
    low, high = window or (-np.inf, np.inf)
    inside = (x >= low) & (x <= high)
    for size in np.unique(points.size):
        own, style = points.size == size, {"color": colours[size], "markersize": 3}
        before.errorbar(points.control[own], points.mean[own], points.error[own], fmt="o-", **style)
        after.errorbar(x[own & inside], y[own & inside], error[own & inside], fmt="o", **style)
    n, control, value = symbol(labels.size), symbol(labels.control), symbol(labels.value)
    canvas.label(before, control, f"mean {value}")
    canvas.label(
        after,
        f"({control} − {f_c:.5g}) × {n}$^{{{inv_nu:.3g}}}$",
        f"mean {value} × {n}$^{{{beta_over_nu:.3g}}}$",
    )
    canvas.legend(figure, labels.size, {size: colours[size] for size in np.unique(points.size)})
    return figure
