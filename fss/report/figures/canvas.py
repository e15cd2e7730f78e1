"""What all figures share: panels, a colour per size, error bars and saving."""

import io
import math
import re
import string
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from fss.report.figures import own_labels
from fss.report.figures.own_labels import Labels
from fss.stats.resampled import Resampled
from observables.support import cores

# From Okabe and Ito's colour-blind-safe set, for what is not a size.
ACCENTS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
Colours = dict[float, Any]

# In inches.
_PANEL_WIDTH = 4.0
_PANEL_HEIGHT = 3.2
_LEGEND_WIDTH = 1.25

_MOST_LEGEND_LINES = 14
_MOST_BARS = 60
_MOST_PROCESSES = 4


def colours_of(values: Iterable[float], palette: str = "viridis") -> Colours:
    """Give each distinct value a colour, in increasing order along the palette.

    The palette should rise steadily in lightness, as viridis does, to survive any colour blindness.
    """
    ordered = sorted(set(values))
    shades = mpl.colormaps[palette](np.linspace(0, 0.9, len(ordered)))
    return dict(zip(ordered, shades, strict=True))


def symbol(name: str) -> str:
    """Format a name for an axis: a single letter is typeset, and anything else is kept as it is."""
    return f"${name}$" if re.fullmatch("[A-Za-z]", name) else literal(name)


def literal(text: str) -> str:
    """Keep a user's dollar signs from being read as mathematics."""
    return text.replace("$", r"\$")


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Make a figure of `count` lettered panels, with room for a legend at the right.

    Its margins are fixed, which takes half the time of an automatic layout.
    """
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    width = columns * _PANEL_WIDTH + _LEGEND_WIDTH
    height = rows * _PANEL_HEIGHT + 0.2
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(
        left=0.85 / width,
        bottom=0.55 / height,
        right=1 - _LEGEND_WIDTH / width,
        top=1 - 0.35 / height,
        wspace=0.34,
        hspace=0.42,
    )
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for letter, panel in zip(string.ascii_lowercase, axes, strict=False):
        panel.locator_params(axis="x", nbins=5)
        if count > 1:
            panel.set_title(f"({letter})", loc="left", fontsize=10, fontweight="bold", y=1.0)
    return figure, axes


def label(axes: Axes, x: str, y: str, note: str = "") -> None:
    """Label both axes, and put `note` above the panel's right corner.

    The texts may hold mathematics, so pass a user's part of one through `symbol` first.
    """
    axes.set_xlabel(x)
    axes.set_ylabel(y)
    axes.set_title(note, loc="right", fontsize=9, y=1.0)


def legend(figure: Figure, title: str, colours: dict[Any, Any]) -> None:
    """Add a legend at the figure's right. Of very many entries, it shows an even selection."""
    if not title and len(colours) == 1:  # The size of a table that has none.
        return
    stride = max(1, math.ceil(len(colours) / _MOST_LEGEND_LINES))
    shown = list(colours.items())[::stride]
    handles = [Line2D([], [], color=colour, linewidth=3) for _, colour in shown]
    names = [literal(key) if isinstance(key, str) else f"{key:g}" for key, _ in shown]
    figure.legend(
        handles, names, title=symbol(title), loc="center right", frameon=False, fontsize=8
    )


def panel_legend(axes: Axes, fontsize: int = 8, columns: int = 1) -> None:
    """Add a legend inside one panel, in room that is added above what is already drawn."""
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.2 * (high - low))
    axes.legend(frameon=False, fontsize=fontsize, loc="upper center", ncols=columns)


def bars(axes: Axes, x: np.ndarray, statistic: Resampled, colour: Any, line: str = "-") -> None:
    """Plot a statistic against `x`, with bars of one bootstrap standard error."""
    every = math.ceil(len(x) / _MOST_BARS)
    axes.plot(
        x,
        statistic.value,
        color=colour,
        linestyle=line,
        linewidth=1.1,
        marker="o",
        markersize=3,
        markevery=every,
    )
    low = statistic.value - statistic.error
    high = statistic.value + statistic.error
    axes.vlines(x[::every], low[::every], high[::every], color=colour, linewidth=0.9)


def size_bars(axes: Axes, x: np.ndarray, statistic: Resampled, colours: Sequence[Any]) -> None:
    """Plot one point for each size, in its colour, with a bar of one standard error."""
    error = statistic.error
    axes.vlines(x, statistic.value - error, statistic.value + error, colors=colours, linewidth=1)
    axes.scatter(x, statistic.value, color=colours, s=22, zorder=3)


def size_axis(axes: Axes, sizes: np.ndarray) -> None:
    """Make the x axis logarithmic, with ticks at those sizes that leave room for their labels."""
    axes.set_xscale("log")
    room = (sizes[-1] / sizes[0]) ** (1 / 6)
    ticks = [sizes[0]]
    for size in sizes[1:]:
        if size >= ticks[-1] * room and (size == sizes[-1] or size * room <= sizes[-1]):
            ticks.append(size)
    axes.set_xticks(ticks, [f"{size:g}" for size in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def log_y(axes: Axes) -> None:
    """Make the y axis logarithmic, with plain numbers as labels if it spans under three decades."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_minor_locator(NullLocator())
    if high < 1_000 * low:
        axes.yaxis.set_major_locator(
            MaxNLocator(6) if high < 6 * low else LogLocator(subs=(1, 2, 5))
        )
        axes.yaxis.set_major_formatter("{x:g}")


def render(figure: Figure, name: str) -> dict[str, bytes]:
    """Return the figure's PNG and PDF as bytes, by file name."""
    files = {}
    # Without a date in the PDF, the same input gives the same bytes.
    for kind, metadata in (("png", {}), ("pdf", {"CreationDate": None})):
        image = io.BytesIO()
        figure.savefig(image, format=kind, dpi=130, metadata=metadata)
        files[f"{name}.{kind}"] = image.getvalue()
    return files


def render_all(figures: dict[str, Callable[[], Figure]], labels: Labels) -> dict[str, bytes]:
    """Draw and render the figures in several processes, since that is most of a report's time."""
    calls = [(name, draw, labels) for name, draw in figures.items()]
    rendered = cores.map_over(_draw, calls, _MOST_PROCESSES)
    return {name: data for files in rendered for name, data in files.items()}


def _draw(name: str, draw: Callable[[], Figure], labels: Labels) -> dict[str, bytes]:
    return render(own_labels.apply(draw(), labels), name)
