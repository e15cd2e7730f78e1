"""Training curves: the median and the spread over seeds, against a logarithmic step axis."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from fss.data.bands import USUAL, Curve
from fss.report.figures import canvas
from fss.report.figures.canvas import ACCENTS
from observables.column_names import BAND
from observables.experiment.settings import default_of

SHARE = "share that has generalised"
CENSORED = "is censored"
"""The columns of a curve that is a step function, with a tick wherever a run ended before."""

_SHORT = {"fraction": "f", "weight_decay": "wd"}
_WORDS = {"htc": "HTC", "fourier": "Fourier probe"}
_NAMED_BY_VALUE = ("sweep", "variant", "operation")
_SETS = {"train": "training", "test": "held-out"}
_MOST_ROWS = 16
_MOST_COLUMNS = 3
_MOST_SETTINGS = 3
_MOST_LEGEND_LINES = 24

Marks = dict[str, str]
"""What sets one curve apart, in words such as "f = 0.3", by coordinate or setting."""


def draw(curves: Sequence[Curve], names: Sequence[str] = USUAL, is_log: bool = True) -> Figure:
    """Draw these observables, with a panel for each. Training and held-out values share one.

    A few conditions share the panels, and the legend names what differs between them. Many get a
    row of panels for each size or variant, and a colour for each control.
    """
    all_marks = _marks(curves)
    differing = [key for key in all_marks[0] if len({marks[key] for marks in all_marks}) > 1]
    row_keys = _row_keys(all_marks, differing, curves[0].axes.control)
    colour_keys = [key for key in differing if key not in row_keys]
    labels = [_joined(marks, colour_keys) for marks in all_marks]
    colours = _colours(curves, labels, colour_keys)
    rows: dict[str, list[tuple[Curve, str]]] = {}
    for curve, marks, label in zip(curves, all_marks, labels, strict=True):
        rows.setdefault(_joined(marks, row_keys), []).append((curve, label))

    # Where each size has controls of its own, one palette would make a row's curves look alike.
    has_row_legends = len(colours) > 1.5 * max(map(len, rows.values()))

    panels = _panels(curves, names)
    columns = min(len(panels) * len(rows), _MOST_COLUMNS)
    if len(rows) > 1 and len(panels) > 1:
        columns = len(panels)
    elif len(rows) == 4:
        columns = 2
    lines = math.ceil(len(panels) * len(rows) / columns)
    figure = Figure(figsize=(4.2 * columns + 1.8, 2.9 * lines + 0.7), layout="constrained")
    for title, labelled_curves in rows.items():
        if has_row_legends:
            of_row, labels_of_row = zip(*labelled_curves, strict=True)
            colours = _colours(of_row, labels_of_row, colour_keys)
        for quantity, observables in panels.items():
            axes = figure.add_subplot(lines, columns, len(figure.axes) + 1)
            for curve, label in labelled_curves:
                _draw_condition(axes, curve, observables, colours.get(label))
            _label(axes, curves[0].clock, quantity, title, is_log)
        if has_row_legends:
            entries = _legend_entries(colours, has_pairs=False)
            axes.legend(
                *entries, frameon=False, fontsize=7, loc="upper left", bbox_to_anchor=(1, 1)
            )

    shared = [key for key in all_marks[0] if key not in differing]
    figure.suptitle(canvas.literal(_joined(all_marks[0], shared)), fontsize=10, x=0.01, ha="left")
    has_pairs = any(len(observables) > 1 for observables in panels.values())
    handles, texts = _legend_entries({} if has_row_legends else colours, has_pairs, bool(colours))
    if handles:
        figure.legend(handles, texts, loc="outside right center", frameon=False, fontsize=8)
    return figure


def observables_in(curves: Sequence[Curve]) -> list[str]:
    """Return the usual observables, and then any others of which these curves have a band."""
    _, median_suffix, _ = BAND
    columns = [name for curve in curves for name in curve.table if name.endswith(median_suffix)]
    return list(dict.fromkeys([*USUAL, *(name.removesuffix(median_suffix) for name in columns)]))


def quantities(curves: Sequence[Curve], names: Sequence[str]) -> list[str]:
    """Return what the vertical axes of these curves' panels say."""
    return [_WORDS.get(quantity, quantity) for quantity in _panels(curves, names)]


def short_name(coordinate: str) -> str:
    return _SHORT.get(coordinate, coordinate.rpartition(".")[2])


def has_values(curve: Curve, name: str) -> bool:
    """Tell whether the curve has any value of this observable, as a mean or as a median."""
    _, median_suffix, _ = BAND
    return _has_column(curve, name) or _has_column(curve, name + median_suffix)


def _has_column(curve: Curve, column: str) -> bool:
    return column in curve.table and bool(curve.table[column].notna().any())


def _marks(curves: Sequence[Curve]) -> list[Marks]:
    """Put each curve's coordinates in words, with the few settings in which sweeps differ."""
    keys = list(dict.fromkeys(key for curve in curves for key in curve.coordinates))
    paths = _telling_settings(curves, keys)
    starts = {curve.coordinates.get("start") for curve in curves}
    if starts <= {None, "random"}:
        keys = [key for key in keys if key != "start"]
    all_marks = []
    for curve in curves:
        marks = {key: _mark(key, curve.coordinates.get(key)) for key in keys}
        for path in paths:
            marks[path] = _mark(path, curve.settings.get(path, default_of(path)))
        all_marks.append(marks)
    return all_marks


def _telling_settings(curves: Sequence[Curve], coordinates: list[str]) -> list[str]:
    """Return the settings in which several sweeps differ at one size, if those are few."""
    if len({curve.coordinates.get("sweep") for curve in curves}) == 1:
        return []
    paths = {path for curve in curves for path in curve.settings} - set(coordinates)
    values: dict[tuple[Any, str], set[str]] = {}
    for curve in curves:
        for path in paths:
            values_at_size = values.setdefault((curve.coordinates["p"], path), set())
            values_at_size.add(repr(curve.settings.get(path)))
    differing = sorted({path for (_, path), texts in values.items() if len(texts) > 1})
    return differing if len(differing) <= _MOST_SETTINGS else []


def _mark(key: str, value: Any) -> str:
    if value is None or (key in _NAMED_BY_VALUE and isinstance(value, str)):
        return value or ""
    name = short_name(key)
    if isinstance(value, float):
        return f"{name} = {value:g}"
    # A pointer to a user's code ends with "@" and that code's digest.
    return f"{name} = {str(value).partition('@')[0]}"


def _joined(marks: Marks, keys: Sequence[str]) -> str:
    words = [marks[key] for key in keys if marks[key]]
    return ", ".join(dict.fromkeys(words))


def _row_keys(all_marks: list[Marks], differing: list[str], control: str) -> list[str]:
    """Return what tells the rows of panels apart, or nothing if all curves share one row."""
    if len(all_marks) <= len(ACCENTS) or control not in differing:
        return []
    keys = [key for key in differing if key != control]
    titles = {_joined(marks, keys) for marks in all_marks}
    return keys if len(titles) <= _MOST_ROWS else []


def _panels(curves: Sequence[Curve], names: Sequence[str]) -> dict[str, list[str]]:
    """Group the observables that have values by the quantity on their axis."""
    by_quantity: dict[str, list[str]] = {}
    for name in names:
        if any(has_values(curve, name) for curve in curves):
            quantity = name.partition("_")[2] if name in USUAL else name
            by_quantity.setdefault(quantity, []).append(name)
    panels = {}
    for quantity, observables in by_quantity.items():
        # Without its partner, the legend would not say which set a curve is of.
        if len(observables) == 1 and observables[0] in USUAL:
            examples = _SETS[observables[0].partition("_")[0]]
            panels[f"{examples} {quantity}"] = observables
        else:
            panels[quantity] = observables
    return panels


def _colours(curves: Sequence[Curve], labels: Sequence[str], keys: list[str]) -> dict[str, Any]:
    """Give each label a colour, if any `keys` tell the labels apart.

    Controls, and very many labels, run along one palette.
    """
    if not keys:
        return {}
    control = curves[0].axes.control
    by_control = keys == [control]
    if by_control:
        controls = [curve.coordinates[control] for curve in curves]
        labels = [label for _, label in sorted(zip(controls, labels, strict=True))]
    distinct = list(dict.fromkeys(labels))
    if len(distinct) <= len(ACCENTS) and not by_control:
        return dict(zip(distinct, ACCENTS, strict=False))
    shades = mpl.colormaps["viridis"](np.linspace(0, 0.9, len(distinct)))
    return dict(zip(distinct, shades, strict=True))


def _draw_condition(axes: Axes, curve: Curve, observables: list[str], colour: Any) -> None:
    """Draw one condition in one panel. With no `colour`, each set of examples has its own."""
    for name in observables:
        if has_values(curve, name):
            is_training = len(observables) > 1 and name.startswith("train_")
            shade = _colour_of_set(is_training) if colour is None else colour
            _band(axes, curve, name, shade, is_dashed=is_training)


def _colour_of_set(is_training: bool) -> str:
    return ACCENTS[1] if is_training else ACCENTS[0]


def _band(axes: Axes, curve: Curve, name: str, colour: Any, is_dashed: bool) -> None:
    """Draw an observable's median with its band or, if the curve has no band, its mean."""
    table = curve.table
    low, median, high = [name + suffix for suffix in BAND]
    style = "--" if is_dashed else "-"
    if len(table) == 1:
        style += "o"
    if name == SHARE:
        axes.step(table["step"], table[name], where="post", color=colour, lw=1.3)
        ticks = table[table[CENSORED]]
        axes.plot(ticks["step"], ticks[name], "|", color=colour)
    elif _has_column(curve, median):
        axes.plot(table["step"], table[median], style, color=colour, lw=1.3)
        axes.fill_between(table["step"], table[low], table[high], color=colour, alpha=0.13, lw=0)
    else:
        axes.plot(table["step"], table[name], style, color=colour, lw=1.3)


def _label(axes: Axes, clock: str, quantity: str, title: str, is_log: bool) -> None:
    words = _WORDS.get(quantity, canvas.literal(quantity))
    canvas.label(axes, canvas.literal(clock), words, canvas.literal(title))
    if is_log:
        axes.set_xscale("log")
        first, last = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if last < 30 * first else (1,)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter("{x:,.10g}")
    is_share = quantity == SHARE or quantity.split()[-1] == "accuracy"
    if is_share and axes.dataLim.y1 <= 1:
        axes.set_ylim(-0.03, 1.03)
    # A user's loss may be negative, and a hinge loss reaches zero.
    if quantity.split()[-1] == "loss" and axes.dataLim.y0 >= 0 and axes.dataLim.y1 > 0:
        axes.set_yscale("log")


def _legend_entries(
    colours: dict[str, Any], has_pairs: bool, is_coloured: bool = True
) -> tuple[list[Line2D], list[str]]:
    """Return a legend's lines and texts. Of very many colours it shows an even selection."""
    handles = []
    texts = []
    stride = max(1, math.ceil(len(colours) / _MOST_LEGEND_LINES))
    for label, colour in list(colours.items())[::stride]:
        handles.append(Line2D([], [], color=colour, lw=3))
        texts.append(canvas.literal(textwrap.fill(label, 34)))
    if has_pairs:
        for prefix, words in _SETS.items():
            is_training = prefix == "train"
            colour = "grey" if is_coloured else _colour_of_set(is_training)
            handles.append(Line2D([], [], color=colour, linestyle="--" if is_training else "-"))
            texts.append(words)
    return handles, texts
