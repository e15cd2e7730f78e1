"""Training curves: the median and the spread over seeds, against a logarithmic step axis."""

import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from fss.data.bands import USUAL
from fss.data.logs import Curve
from fss.report.figures import canvas
from fss.report.figures.canvas import ACCENTS
from observables.column_names import BAND
from observables.experiment.settings import default_of

_SHORT = {"fraction": "f", "weight_decay": "wd"}
_NAMED_BY_VALUE = ("sweep", "variant", "operation")
_SETS = {"train": "training", "test": "held-out"}
_MOST_ROWS, _MOST_SETTINGS, _MOST_LEGEND_LINES = 16, 3, 24


def draw(curves: Sequence[Curve], names: Sequence[str] = USUAL, is_log: bool = True) -> Figure:
    """Draw these observables, with a panel for each. Training and held-out values share one.

    A few conditions share the panels, and the legend names what differs between them. Many get a
    row of panels for each size or variant, and a colour for each fraction.
    """
    marks, panels = _marks(curves), _panels(curves, names)
    differing = [key for key in marks[0] if len({each[key] for each in marks}) > 1]
    by_row = [key for key in differing if key != "fraction"]
    rows = [_joined(each, by_row) for each in marks]
    if len(curves) <= len(ACCENTS) or "fraction" not in differing or len(set(rows)) > _MOST_ROWS:
        by_row, rows = [], [""] * len(curves)
    labels = [_joined(each, [key for key in differing if key not in by_row]) for each in marks]
    colours = _colours(
        curves, labels, by_fraction=differing == [*by_row, "fraction"] or bool(by_row)
    )

    titles = list(dict.fromkeys(rows))
    columns = len(panels) if len(titles) > 1 else min(len(panels), 3)
    lines = -(-len(panels) * len(titles) // columns)
    figure = Figure(figsize=(4.2 * columns + 1.8, 2.9 * lines + 0.7), layout="constrained")
    for place, (title, (quantity, own)) in enumerate(
        (x, y) for x in titles for y in panels.items()
    ):
        axes = figure.add_subplot(lines, columns, place + 1)
        for curve, row, label in zip(curves, rows, labels, strict=True):
            for name in own if row == title else ():
                is_training = len(own) > 1 and name.startswith("train_")
                colour = colours[label] if differing else ACCENTS[is_training]
                _band(axes, curve, name, colour, is_dashed=is_training)
        _label(axes, quantity, title, is_log)
    shared = [key for key, mark in marks[0].items() if key not in differing and mark]
    figure.suptitle(canvas.literal(_joined(marks[0], shared)), fontsize=10, x=0.01, ha="left")
    has_pairs = any(len(own) > 1 for own in panels.values())
    _legend(figure, colours if differing else {}, has_pairs)
    return figure


def has_values(curve: Curve, name: str) -> bool:
    return any(x in curve.table and curve.table[x].notna().any() for x in (name, name + BAND[1]))


def _marks(curves: Sequence[Curve]) -> list[dict[str, str]]:
    """Put each curve's coordinates in words, with the few settings in which sweeps differ."""
    keys = list(dict.fromkeys(key for curve in curves for key in curve.coordinates))
    values = [{key: curve.coordinates.get(key) for key in keys} for curve in curves]
    if len({each["sweep"] for each in values}) > 1:
        of_size: dict[tuple[Any, str], set[str]] = {}
        paths = {path for curve in curves for path in curve.settings} - set(keys)
        for curve in curves:
            for path in paths:
                texts = of_size.setdefault((curve.coordinates["p"], path), set())
                texts.add(repr(curve.settings.get(path)))
        unlike = sorted({path for (_, path), texts in of_size.items() if len(texts) > 1})
        for curve, own in zip(curves, values, strict=True) if len(unlike) <= _MOST_SETTINGS else ():
            own |= {path: curve.settings.get(path, default_of(path)) for path in unlike}
    is_usual = all(each.get("start") in (None, "random") for each in values)
    return [
        {key: _mark(key, x) for key, x in each.items() if not (key == "start" and is_usual)}
        for each in values
    ]


def _mark(key: str, value: Any) -> str:
    if value is None or key in _NAMED_BY_VALUE:
        return value or ""
    text = f"{value:g}" if isinstance(value, float) else str(value).partition("@")[0]
    return f"{_SHORT.get(key, key.rpartition('.')[2])} = {text}"


def _joined(marks: dict[str, str], keys: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(filter(None, (marks[key] for key in keys))))


def _panels(curves: Sequence[Curve], names: Sequence[str]) -> dict[str, list[str]]:
    """Group the observables that have values by the quantity on their axis."""
    panels: dict[str, list[str]] = {}
    for name in names:
        if any(has_values(curve, name) for curve in curves):
            panels.setdefault(name.partition("_")[2] if name in USUAL else name, []).append(name)
    return {
        f"{_SETS[own[0].partition('_')[0]]} {key}"
        if own[0] in USUAL and len(own) == 1
        else key: own
        for key, own in panels.items()
    }


def _colours(curves: Sequence[Curve], labels: list[str], by_fraction: bool) -> dict[str, Any]:
    """Give each label a colour. Fractions, and very many labels, run along one palette."""
    if by_fraction:
        fractions = (curve.coordinates["fraction"] for curve in curves)
        labels = [label for _, label in sorted(zip(fractions, labels, strict=True))]
    if len(distinct := list(dict.fromkeys(labels))) <= len(ACCENTS) and not by_fraction:
        return dict(zip(distinct, ACCENTS, strict=False))
    shades = mpl.colormaps["viridis"](np.linspace(0, 0.9, len(distinct)))
    return dict(zip(distinct, shades, strict=True))


def _band(axes: Axes, curve: Curve, name: str, colour: Any, is_dashed: bool) -> None:
    if not has_values(curve, name):
        return
    table, (low, median, high) = curve.table, (name + suffix for suffix in BAND)
    has_band = median in table and table[median].notna().any()
    style = ("--" if is_dashed else "-") + "o" * (len(table) == 1)
    axes.plot(table["step"], table[median if has_band else name], style, color=colour, lw=1.3)
    if has_band:
        axes.fill_between(table["step"], table[low], table[high], color=colour, alpha=0.13, lw=0)


def _label(axes: Axes, quantity: str, title: str, is_log: bool) -> None:
    words = {"htc": "HTC", "fourier": "Fourier probe"}.get(quantity, canvas.literal(quantity))
    canvas.label(axes, "step", words, canvas.literal(title))
    if is_log:
        axes.set_xscale("log")
        first, last = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if last < 30 * first else (1,)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if quantity.split()[-1] == "accuracy":
        axes.set_ylim(-0.03, 1.03)
    # A user's loss may be negative, and a hinge loss reaches zero.
    if quantity.split()[-1] == "loss" and axes.dataLim.y0 >= 0 and axes.dataLim.y1 > 0:
        axes.set_yscale("log")


def _legend(figure: Figure, colours: dict[str, Any], has_pairs: bool) -> None:
    """Add the legend. Of very many colours it shows an even selection."""
    shown = list(colours.items())[:: -(-len(colours) // _MOST_LEGEND_LINES) or 1]
    entries = [(Line2D([], [], color=x, lw=3), textwrap.fill(label, 34)) for label, x in shown]
    for is_training, words in zip((True, False), _SETS.values(), strict=True) if has_pairs else ():
        colour = "grey" if colours else ACCENTS[is_training]
        entries.append(
            (Line2D([], [], color=colour, linestyle="--" if is_training else "-"), words)
        )
    if entries:
        handles, texts = zip(*entries, strict=True)
        names = [canvas.literal(text) for text in texts]
        figure.legend(handles, names, loc="outside right center", frameon=False, fontsize=8)
