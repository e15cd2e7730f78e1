"""The points of a collapse and their resamples, from a table of samples or of means."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from fss.data import grid_sources, table_reader
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.stats.samples import MAX_SIZES
from fss.stats.scaling import Points
from fss.verdict import exponents
from fss.verdict.rules import Rules
from fss.verdict.study import Study
from observables.support.errors import UserError

RESAMPLES = 100
MAX_POINTS = 5_000


def load(
    path: Path, columns: Columns, sizes: list[float] | None, grid_name: str | None
) -> tuple[Points, np.ndarray, Columns]:
    means = [table_reader.plain(columns.size), table_reader.plain(columns.control), "mean", "err"]
    text = table_reader.read(path, [means, *grid_sources.layouts(columns)])
    if set(means) <= set(text):
        table = table_reader.numbers(text, means).set_axis(
            ["size", "control", "mean", "err"], axis=1
        )
        points, labels = _of_means(table, sizes), columns
        resampled = np.random.default_rng(0).normal(
            points.mean, points.error, (RESAMPLES, len(points.mean))
        )
    else:
        grid = _choose(grid_sources.from_text(text, path, columns), grid_name)
        samples = dataclasses.replace(grid, rows=_of_sizes(grid.rows, sizes)).samples()
        study = Study.of(samples, Rules(resamples=RESAMPLES), independent=grid.training is not None)
        if lacks := study.shortfall(2):
            raise UserError(f"{path}: {'; '.join(lacks.values())}")
        (points, resampled), labels = exponents.points_of(study.curves), grid.labels
    if len(points.size) > MAX_POINTS or len(set(points.size)) > MAX_SIZES:
        raise UserError(
            f"{path} is over the limit of {MAX_POINTS:,} points and {MAX_SIZES} sizes; use --sizes"
        )
    return points, resampled, labels


def _of_means(table: pd.DataFrame, sizes: list[float] | None) -> Points:
    table_reader.check_sizes(table["size"])
    table = table_reader.without_duplicates(
        _of_sizes(table, sizes), ["size", "control"], ["mean", "err"]
    )
    if (wrong := table.index[table["err"] <= 0]).size:
        raise UserError(f"row {wrong[0]}: err must be above 0, since it weighs the point")
    return Points(*table.sort_values(["size", "control"]).to_numpy().T)


def _of_sizes(table: pd.DataFrame, sizes: list[float] | None) -> pd.DataFrame:
    present = sorted(set(table["size"]))
    if absent := [size for size in sizes or [] if size not in present]:
        raise UserError(
            f"no size {absent[0]:g}; the table has {', '.join(f'{s:g}' for s in present)}"
        )
    return table[table["size"].isin(sizes or present)]


def _choose(found: list[Grid], name: str | None) -> Grid:
    chosen = [grid for grid in found if name in (None, grid.title)]
    if len(chosen) != 1:
        raise UserError(f"choose one grid with --grid: {', '.join(repr(g.title) for g in found)}")
    return chosen[0]
