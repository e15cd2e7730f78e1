"""The points of a collapse and their resamples, from a table of samples or of means."""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd

from fss import exponents, grids, table_file
from fss.columns import Columns
from fss.rules import Rules
from fss.samples import MAX_SIZES
from fss.scaling import Points
from fss.study import Study
from observables.errors import UserError

RESAMPLES = 100
MAX_POINTS = 5_000


def load(
    path: Path, columns: Columns, sizes: list[float] | None, grid_name: str | None
) -> tuple[Points, np.ndarray, Columns]:
    means = [table_file.plain(columns.size), table_file.plain(columns.control), "mean", "err"]
    text = table_file.read(path, [means, *grids.layouts(columns)])
    if set(means) <= set(text):
        table = table_file.numbers(text, means).set_axis(["size", "control", "mean", "err"], axis=1)
        points, labels = _of_means(table, sizes), columns
        resampled = np.random.default_rng(0).normal(
            points.mean, points.error, (RESAMPLES, len(points.mean))
        )
    else:
        grid = _choose(grids.from_text(text, path, columns), grid_name)
        samples = dataclasses.replace(grid, rows=_of_sizes(grid.rows, sizes)).samples()
        study = Study.of(
            samples, Rules(resamples=RESAMPLES), independent=grid.operation is not None
        )
        if lacks := study.shortfall(2):
            raise UserError(f"{path}: {'; '.join(lacks.values())}")
        (points, resampled), labels = exponents.points_of(study.curves), grid.labels
    if len(points.size) > MAX_POINTS or len(set(points.size)) > MAX_SIZES:
        raise UserError(
            f"{path} is over the limit of {MAX_POINTS:,} points and {MAX_SIZES} sizes; use --sizes"
        )
    return points, resampled, labels


def _of_means(table: pd.DataFrame, sizes: list[float] | None) -> Points:
    table_file.check_sizes(table["size"])
    table = table_file.without_duplicates(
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


def _choose(found: list[grids.Grid], name: str | None) -> grids.Grid:
    chosen = [grid for grid in found if name in (None, grid.title)]
    if len(chosen) != 1:
        raise UserError(f"choose one grid with --grid: {', '.join(repr(g.title) for g in found)}")
    return chosen[0]
