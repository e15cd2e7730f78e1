"""The loading of a collapse's points, from a table of samples or of means."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from fss.collapse.fit.points import Points
from fss.data import table_grids, table_numbers
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.data.table_files import TableFiles
from fss.stats.samples import MAX_SIZES
from fss.verdict import exponents, validity
from fss.verdict.rules import Rules
from fss.verdict.study import prepare_study
from observables.support.errors import UserError

RESAMPLES = 200
MAX_POINTS = 5_000
MEAN = "mean"
ERROR = "err"

Sizes = Sequence[float] | None
"""The sizes to use, or None for all of the table's."""


class Loaded(NamedTuple):
    """A table's points, with what the user calls its columns and what was done to its values."""

    points: Points
    labels: Columns
    notes: Sequence[str] = ()


def layouts_of_means(columns: Columns) -> list[list[str]]:
    axes = [columns.size, columns.control]
    return [[*axes, MEAN, ERROR], [*axes, MEAN]]


def from_files(files: TableFiles, sizes: Sizes, grid_name: str | None) -> Loaded:
    """Read the files as one table, of means, of samples or of histories."""
    if table_grids.request_of(files):
        grids = table_grids.from_files(files)
    else:
        text = files.read()
        with files.named_in_errors():
            if holds_means(text, files.columns):
                return of_table_of_means(text, files.columns, sizes)
            grids = table_grids.from_text(files, text)
    return of_samples(choose(grids, grid_name), sizes)


def holds_means(table: pd.DataFrame, columns: Columns) -> bool:
    """Return whether the table's rows are means, and not single samples.

    Values without seeds are taken for means if they have errors, or if no cell has two of them.
    """
    axes = [columns.size, columns.control]
    if not set(axes) <= set(table):
        return False
    if MEAN in table and (ERROR in table or columns.seed not in table):
        return True
    if columns.value not in table or columns.seed in table:
        return False
    return ERROR in table or not table.duplicated(axes).any()


def of_table_of_means(text: pd.DataFrame, columns: Columns, sizes: Sizes) -> Loaded:
    """Check a table of means and return its points. Without an `err` column, the errors are 0."""
    is_named = columns.value in text and (columns.value != Columns.value or MEAN not in text)
    mean_column = columns.value if is_named else MEAN
    names = {"size": columns.size, "control": columns.control, MEAN: mean_column}
    if ERROR in text:
        names[ERROR] = ERROR
    if len(set(names.values())) < len(names):
        raise UserError("the size, control and mean must be three different columns")
    table = table_numbers.numbers(text, names.values()).set_axis(list(names), axis=1)
    table = table.assign(err=table.get(ERROR, 0.0))
    table_numbers.check_sizes(table["size"])
    axes = ["size", "control"]
    table = table_numbers.without_duplicates(_of_sizes(table, sizes), axes, [MEAN, ERROR])
    if (wrong := table.index[table[ERROR] < 0]).size:
        raise UserError(f"row {wrong[0]}: {ERROR} is below 0")
    size, control, mean, error = table.sort_values(axes).to_numpy().T
    return Loaded(_within_limits(Points(size, control, mean, error)), columns)


def of_samples(grid: Grid, sizes: Sizes) -> Loaded:
    """Return the mean of each cell, with its standard error from the bootstrap."""
    samples = dataclasses.replace(grid, rows=_of_sizes(grid.rows, sizes)).samples()
    study = prepare_study(
        samples, Rules(resamples=RESAMPLES), independent=grid.training is not None
    )
    if lacks := study.shortfall(sizes=2):
        raise UserError("; ".join(lacks.values()))
    flags = validity.censored_seeds_flag(grid) | validity.censored_times_flag(grid)
    notes = list(flags.values())
    return Loaded(_within_limits(exponents.points_of(study.curves)), grid.labels, notes)


def choose(grids: list[Grid], name: str | None) -> Grid:
    """Return the grid with this title, or the only grid. Otherwise raise `UserError`."""
    matching = [grid for grid in grids if name in (None, grid.title)]
    if len(matching) != 1:
        titles = ", ".join(repr(grid.title) for grid in grids)
        raise UserError(f"choose one grid with --grid: {titles}")
    return matching[0]


def _within_limits(points: Points) -> Points:
    if len(points) > MAX_POINTS or len(points.sizes) > MAX_SIZES:
        raise UserError(
            f"the table is over the limit of {MAX_POINTS:,} points and {MAX_SIZES} sizes; thin it, "
            "or use --sizes"
        )
    return points


def _of_sizes(table: pd.DataFrame, sizes: Sizes) -> pd.DataFrame:
    present = sorted(set(table["size"]))
    wanted = present if sizes is None else list(sizes)
    if absent := [size for size in wanted if size not in present]:
        listed = ", ".join(f"{size:g}" for size in present)
        raise UserError(f"no size {absent[0]:g}; the table has {listed}")
    return table[table["size"].isin(wanted)]
