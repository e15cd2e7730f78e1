"""Figures of training itself: curves in time, the Fourier probe, variants and the phase map."""

import textwrap
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from fss.data import ensembles
from fss.data.bands import Curve
from fss.data.training_record import TrainingRecord
from fss.report import terms
from fss.report.figures import canvas
from fss.report.figures.canvas import ACCENTS, Colours
from observables import grokking
from observables.column_names import CONDITION_KEYS, START


def curves_of(records: list[TrainingRecord]) -> list[Curve]:
    """Return the training curve of each of these grids' conditions."""
    starts = [start for record in records for start in record.of_each_start]
    table = pd.concat([start.curves for start in starts if len(start.curves)])
    keys = [*CONDITION_KEYS, START, *ensembles.scanned_in(table)]
    curves = []
    for point, rows in table.groupby(keys, dropna=False, sort=False):
        pairs = zip(keys, point, strict=True)
        coordinates = {key: value for key, value in pairs if pd.notna(value)}
        curves.append(Curve(coordinates, rows, axes=records[0].axes))
    return curves


def fourier(record: TrainingRecord, colours: Colours) -> Figure:
    """Plot the Fourier probe against the fraction and, given curves, in time at the largest p."""
    curves = record.curves
    figure, (at_end, *in_time) = canvas.panels(2 if len(curves) else 1)
    cells = ensembles.means(record.seeds, "fourier")
    for p, of_prime in cells.groupby("p"):
        style = {"fmt": "o-", "markersize": 3, "color": colours[p]}
        at_end.errorbar(of_prime["fraction"], of_prime["mean"], of_prime["sem"], **style)
    canvas.label(at_end, "$f$", "power in the top frequencies")
    canvas.legend(figure, "p", {p: colours[p] for p in cells["p"]})
    for panel in in_time:
        largest = curves[curves["p"] == curves["p"].max()]
        power = largest.pivot_table("fourier", "fraction", "step", dropna=False)
        mesh = panel.pcolormesh(
            power.columns, power.index, power, shading="nearest", cmap="magma", rasterized=True
        )
        figure.colorbar(mesh, ax=panel)
        panel.locator_params(axis="x", nbins=4)
        canvas.label(panel, "step", "$f$", f"$p = {largest['p'].iloc[0]}$")
    return figure


def variants(records: list[TrainingRecord]) -> Figure:
    """Plot each variant's mean curves, at the largest prime's lowest and highest fraction."""
    curves = pd.concat([record.curves for record in records if len(record.curves)])
    curves = curves[curves["p"] == curves["p"].max()]
    fractions = sorted({curves["fraction"].min(), curves["fraction"].max()})
    figure, axes = canvas.panels(2 * len(fractions), 2)
    colours = dict(zip((record.variant for record in records), cycle(ACCENTS)))
    for left, right, fraction in zip(axes[::2], axes[1::2], fractions, strict=True):
        where = f"$p = {curves['p'].iloc[0]}$, $f = {fraction:g}$"
        for variant, of_variant in curves[curves["fraction"] == fraction].groupby("variant"):
            left.plot(of_variant["step"], of_variant["test_accuracy"], color=colours[variant])
            right.plot(of_variant["step"], of_variant["htc"], color=colours[variant])
        canvas.label(left, "step", "held-out accuracy", where)
        canvas.label(right, "step", "HTC", where)
    canvas.legend(figure, "", colours)
    return figure


def phase_map(seeds: pd.DataFrame) -> Figure:
    """Map the commonest phase, the share that groks and its median step, over fraction and decay.

    `seeds` are rows of a seed table.
    """
    cells = ensembles.by_condition(seeds).set_index(["weight_decay", "fraction"])
    cells["phase"] = cells["phase"].map({name: code for code, name in enumerate(grokking.PHASES)})
    figure, axes = canvas.panels(3)
    figure.subplots_adjust(left=0.06, right=0.82)
    phases = ListedColormap(["#BBBBBB", ACCENTS[4], ACCENTS[0], ACCENTS[2], "black"])
    maps: tuple[tuple[str, str, Any, Any], ...] = (
        ("phase", "most seeds", phases, (-0.5, len(grokking.PHASES) - 0.5)),
        ("grok_share", "share of seeds that grok", "magma", (0, 1)),
        ("grok_step_median", "median step of grokking", "cividis", (None, None)),
    )
    for panel, (column, heading, palette, (low, high)) in zip(axes, maps, strict=True):
        values = cells[column].astype(float).unstack()
        mesh = panel.pcolormesh(values, cmap=palette, vmin=low, vmax=high)
        fractions = [f"{fraction:g}" for fraction in values.columns]
        decays = [f"{decay:g}" for decay in values.index]
        panel.set_xticks(np.arange(len(fractions)) + 0.5, fractions, rotation=45, fontsize=8)
        panel.set_yticks(np.arange(len(decays)) + 0.5, decays)
        canvas.label(panel, "$f$", "weight decay", heading)
        if column != "phase":
            figure.colorbar(mesh, ax=panel)
    wrapped = (textwrap.fill(terms.PHASES[phase], 24) for phase in grokking.PHASES)
    canvas.legend(figure, "", {name: phases(code) for code, name in enumerate(wrapped)})
    return figure
