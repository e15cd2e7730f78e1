"""This study's figure: a row for each size, and a column for time, level and variance."""

from pathlib import Path

import analysis
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes

COLOURS = dict(zip(analysis.FRACTIONS, ["#0072b2", "#009e73", "#d55e00"], strict=True))


def draw_htc(axes: Axes, logs: pd.DataFrame) -> None:
    for fraction, cell in logs.groupby("fraction"):
        htc = cell.groupby("step")["htc"]
        median = htc.median()
        colour = COLOURS[fraction]
        axes.fill_between(median.index, htc.min(), htc.max(), color=colour, alpha=0.15, linewidth=0)
        axes.plot(median, color=colour, linewidth=1, label=f"f = {fraction}")
    axes.set(xlabel="step", ylabel="HTC")
    axes.legend()


def draw_levels(axes: Axes, cells: dict[float, analysis.Seeds]) -> None:
    by_fraction = [pd.Series(seeds.level.ravel()) for seeds in cells.values()]
    levels = pd.DataFrame(by_fraction, index=list(cells))
    axes.plot(levels, "o-", color="0.7", linewidth=0.5, markersize=3)
    axes.plot(levels.mean(axis=1), "o-", color="black", label="mean over seeds")
    axes.set(xlabel="f", xticks=analysis.FRACTIONS, ylabel="a seed's level")
    axes.legend()


def draw_variances(axes: Axes, cells: dict[float, analysis.Seeds]) -> None:
    whole = [analysis.variances(seeds.m).item() for seeds in cells.values()]
    steady = [analysis.variances(seeds.steady_m).item() for seeds in cells.values()]
    axes.plot(list(cells), whole, "o-", color="black", label="all logs")
    axes.plot(list(cells), steady, "s--", color="0.5", label="steady logs")
    axes.set(xlabel="f", xticks=analysis.FRACTIONS, ylabel="variance of m")
    axes.set_ylim(0, 1.1 * max(whole + steady))
    axes.legend()


def draw(logs: pd.DataFrame, late: dict[tuple[int, float], analysis.Seeds], path: Path) -> None:
    """Draw the cells that are trained. `late` summarises each, by its p and fraction."""
    sizes = logs.groupby("p")
    _, rows = plt.subplots(
        len(sizes),
        3,
        figsize=(11, 3.2 * len(sizes)),
        width_ratios=[2, 1, 1],
        squeeze=False,
        layout="constrained",
    )
    for (size, own), (left, middle, right) in zip(sizes, rows, strict=True):
        cells = {fraction: seeds for (p, fraction), seeds in late.items() if p == size}
        left.set_title(f"p = {size}", loc="left")
        draw_htc(left, own)
        draw_levels(middle, cells)
        draw_variances(right, cells)
    plt.savefig(path, dpi=130)
