"""This study's figure: a row for each size, and a column for time, level and variance."""

from pathlib import Path

import analysis
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.ma import MaskedArray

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


def draw_levels(axes: Axes, levels: MaskedArray) -> None:
    axes.plot(analysis.FRACTIONS, levels, "o-", color="0.7", linewidth=0.5, markersize=3)
    axes.plot(analysis.FRACTIONS, levels.mean(axis=1), "o-", color="black", label="mean over seeds")
    axes.set(xlabel="f", xticks=analysis.FRACTIONS, ylabel="a seed's level")
    axes.legend()


def draw_variances(axes: Axes, whole: np.ndarray, steady: np.ndarray) -> None:
    axes.plot(analysis.FRACTIONS, whole, "o-", color="black", label="all logs")
    axes.plot(analysis.FRACTIONS, steady, "s--", color="0.5", label="steady logs")
    axes.set(xlabel="f", xticks=analysis.FRACTIONS, ylabel="variance of m")
    axes.set_ylim(0, 1.1 * max(*whole, *steady))
    axes.legend()


def draw(logs: pd.DataFrame, late: analysis.Seeds, path: Path) -> None:
    whole = analysis.variances(late.m)
    steady = analysis.variances(late.steady_m)
    _, rows = plt.subplots(2, 3, figsize=(11, 6.4), width_ratios=[2, 1, 1], layout="constrained")
    for index, size in enumerate(analysis.SIZES):
        left, middle, right = rows[index]
        left.set_title(f"p = {size}", loc="left")
        draw_htc(left, logs[logs["p"] == size])
        draw_levels(middle, late.level[index])
        draw_variances(right, whole[index], steady[index])
    plt.savefig(path, dpi=130)
