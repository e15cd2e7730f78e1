"""Figures of training itself: curves in time, the Fourier probe, variants and the phase map."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from fss import tables
from fss.figures import canvas
from fss.figures.canvas import ACCENTS, Colours
from fss.grids import Grid
from observables import condition_file, grokking

_SEEDS_DRAWN = 8
_POINTS_DRAWN = 400


def seeds_in_time(grid: Grid, root: Path) -> Figure:
    """The first seeds at the largest prime's lowest, middle and highest fraction."""
    done = grid.planned[grid.planned["state"] == "done"]
    done = done[done["p"] == done["p"].max()].sort_values("fraction")
    chosen = done.iloc[sorted({0, len(done) // 2, len(done) - 1})]
    figure, axes = canvas.panels(f"{grid.title}: single seeds", 2 * len(chosen), len(chosen))
    for top, bottom, row in zip(axes, axes[len(chosen) :], chosen.itertuples(), strict=False):
        trajectories = condition_file.read_with_spectrum_tails(root / row.file)[0]
        shown = (
            slice(min(row.seeds, _SEEDS_DRAWN)),
            slice(None, None, -(-len(trajectories.steps) // _POINTS_DRAWN)),
        )
        lines = ((top, "train_accuracy", 0), (top, "test_accuracy", 1), (bottom, "htc", 2))
        for panel, name, accent in lines:
            values = trajectories.values[name][shown].T
            panel.plot(
                trajectories.steps[shown[1]],
                values,
                color=ACCENTS[accent],
                linewidth=0.7,
                alpha=0.7,
            )
            panel.locator_params(axis="x", nbins=5)
        top.set_ylim(-0.03, 1.03)
        canvas.label(top, "step", "accuracy", f"p = {row.p}, f = {row.fraction:g}")
        canvas.label(bottom, "step", "HTC")
    canvas.legend(figure, "", dict(zip(("training", "held-out", "HTC"), ACCENTS, strict=False)))
    return figure


def fourier(grid: Grid, colours: Colours) -> Figure:
    name = "power in the top frequencies"
    figure, axes = canvas.panels(f"{grid.title}: Fourier probe", 1 + (len(grid.curves) > 0))
    cells = grid.rows.groupby(["size", "control"])["fourier"].agg(["mean", "sem"])
    for size, own in cells.groupby("size"):
        controls = own.index.get_level_values("control")
        axes[0].errorbar(
            controls, own["mean"], own["sem"], fmt="o-", markersize=3, color=colours[size]
        )
    canvas.label(axes[0], "f", name, "End of training")
    canvas.legend(figure, "p", {size: colours[size] for size in cells.index.unique("size")})
    if len(grid.curves):
        largest = grid.curves[grid.curves["p"] == grid.curves["p"].max()]
        power = largest.pivot_table("fourier", "fraction", "step", dropna=False)
        mesh = axes[1].pcolormesh(
            power.columns, power.index, power, shading="nearest", cmap="magma", rasterized=True
        )
        figure.colorbar(mesh, ax=axes[1])
        axes[1].locator_params(axis="x", nbins=4)
        canvas.label(axes[1], "step", "f", f"The same in time, p = {largest['p'].iloc[0]}")
    return figure


def variants(title: str, grids: list[Grid]) -> Figure:
    """Means over seeds at the largest prime's lowest and highest fraction."""
    curves = pd.concat([grid.curves for grid in grids if len(grid.curves)])
    curves = curves[curves["p"] == curves["p"].max()]
    fractions = sorted({curves["fraction"].min(), curves["fraction"].max()})
    figure, axes = canvas.panels(f"{title}: variants, mean over seeds", 2 * len(fractions), 2)
    colours = {grid.variant: ACCENTS[index % len(ACCENTS)] for index, grid in enumerate(grids)}
    for left, right, fraction in zip(axes[::2], axes[1::2], fractions, strict=True):
        where = f"p = {curves['p'].iloc[0]}, f = {fraction:g}"
        for variant, own in curves[curves["fraction"] == fraction].groupby("variant"):
            left.plot(own["step"], own["test_accuracy"], color=colours[variant])
            right.plot(own["step"], own["htc"], color=colours[variant])
        canvas.label(left, "step", "held-out accuracy", where)
        canvas.label(right, "step", "HTC", where)
    canvas.legend(figure, "", colours)
    return figure


def phase_map(title: str, rows: pd.DataFrame) -> Figure:
    cells = tables.by_condition(rows).set_index(["weight_decay", "fraction"])
    cells["phase"] = cells["phase"].map({name: code for code, name in enumerate(grokking.PHASES)})
    figure, axes = canvas.panels(f"{title}: phase map", 3)
    figure.subplots_adjust(left=0.06, right=0.84)
    phases = ListedColormap(["#BBBBBB", ACCENTS[4], ACCENTS[0], ACCENTS[2], "black"])
    maps: tuple[tuple[str, str, Any, Any], ...] = (
        ("phase", "Majority label", phases, (-0.5, len(grokking.PHASES) - 0.5)),
        ("grok_share", "Share that groks", "magma", (0, 1)),
        ("grok_step_mean", "Mean grok step (white: none)", "cividis", (None, None)),
    )
    for panel, (column, heading, palette, (low, high)) in zip(axes, maps, strict=True):
        values = cells[column].astype(float).unstack()
        mesh = panel.pcolormesh(values, cmap=palette, vmin=low, vmax=high)
        panel.set_xticks(
            np.arange(values.shape[1]) + 0.5, [f"{x:g}" for x in values], rotation=45, fontsize=8
        )
        panel.set_yticks(np.arange(len(values)) + 0.5, [f"{y:g}" for y in values.index])
        canvas.label(panel, "f", "weight decay", heading)
        if column != "phase":
            figure.colorbar(mesh, ax=panel)
    names = (name.replace("_", " ") for name in grokking.PHASES)
    canvas.legend(figure, "Majority label", {name: phases(code) for code, name in enumerate(names)})
    return figure
