"""The making of grids from a sweep's tables, or from a seed table.

A seed table has the columns of a sweep's `seeds.csv`, and may hold several grids.
"""

import math
from collections import defaultdict
from typing import Any

import pandas as pd

from fss.data import seed_grids, summaries, table_numbers
from fss.data.axes import NAMES, axes_of_design, fixed_in, named_axes
from fss.data.columns import Columns, folded, plain
from fss.data.ensembles import scanned_in
from fss.data.grids import Grid
from fss.data.sweep_tables import Tables
from fss.data.time_cuts import CUTS, HALF
from observables import grokking
from observables.column_names import COLLAPSED_SHARE, COLLAPSES, START
from observables.experiment.axes import Axes
from observables.experiment.settings import GENERALISED, RANDOM
from observables.support.errors import UserError

_TEXT_DEFAULTS = {
    "operation": "",
    "variant": "",
    "phase": "",
    "settings": "",
    "complete": "true",
    START: RANDOM,
}
_MEASURED = (
    *summaries.OBSERVABLES,
    *summaries.AT_HALF_TIME,
    *summaries.EARLY_ACCURACIES,
    *summaries.TIMES,
    COLLAPSED_SHARE,
    COLLAPSES,
    summaries.STEADY,
    "steps",
)
"""The columns of a sweep's own seed table that hold measurements."""


def from_tables(tables: Tables, columns: Columns) -> list[Grid]:
    """Split a sweep's tables into grids, including those that have no finished condition yet."""
    value, axes = _value_and_axes(tables, columns)
    keys = [*NAMES, *fixed_in(tables.seeds, axes), START]
    varying = set(scanned_in(tables.conditions)) - set(keys)
    seeds = _split(tables.seeds, keys)
    curves = _split(tables.curves, keys)
    single_seeds = _split(tables.single_seeds, keys)
    grids = {}
    for point, planned in tables.conditions.groupby(keys, sort=False):
        entries = [tables.entries[row] for row in planned.index] if tables.entries else []
        grids[point] = seed_grids.make_grid(
            point=dict(zip(keys, point, strict=True)),
            rows=seeds[point],
            value=value,
            whole=tables.conditions,
            settings=seed_grids.read_settings(planned, varying, axes.size),
            axes=axes,
            complete=bool(planned["state"].eq("done").all()),
            planned=planned,
            curves=curves[point],
            single_seeds=single_seeds[point],
            entries=tuple(entries),
            attempts=tables.provenance,
        )
    return seed_grids.pair_starts(grids)


def _value_and_axes(tables: Tables, columns: Columns) -> tuple[str, Axes]:
    """Find the columns that the user named in a sweep's seed table, however they were spelt."""
    exact = {plain(name): name for name in tables.seeds}
    names = [exact.get(name, name) for name in map(plain, columns.names)]
    columns = Columns(*names)
    if columns.seed != Columns.seed:
        raise UserError("a sweep's samples are its seeds, so --seed-column is only for --table")
    numeric = list(tables.seeds.select_dtypes("number"))
    choices = ", ".join(numeric)
    value = _observable(columns.value)
    if value not in numeric:
        raise UserError(f"no observable {value!r} is one number; choose from {choices}")
    axes = named_axes(columns, tables.axes)
    for axis in axes:
        if axis not in numeric:
            raise UserError(f"there is no numeric column {axis!r}; choose from {choices}")
    return value, axes


def _split(table: pd.DataFrame, keys: list[str]) -> dict[tuple[Any, ...], pd.DataFrame]:
    """Return the rows by their values of the keys. Any other values give an empty table."""
    return defaultdict(lambda: table[:0], list(table.groupby(keys)))


def from_seed_table(text: pd.DataFrame, name: str, columns: Columns) -> list[Grid]:
    """Check a seed table and split it into grids. `name` is the sweep's, if no column gives it."""
    value = _observable(columns.value)
    table = _numbers_of_seeds(text, value, named_axes(columns))
    table = table.assign(**_texts_of_seeds(text, name))
    if "weight_decay" not in table:
        table["weight_decay"] = 1.0
    axes = named_axes(columns, axes_of_design(table))
    keys = [*NAMES, *fixed_in(table, axes), START]
    table = table_numbers.without_duplicates(table, [*keys, *axes, "seed"], [value])
    _check_has_htc(table)
    varying = set(scanned_in(table)) - set(keys)
    grids = {}
    for point, rows in table.groupby(keys):
        grids[point] = seed_grids.make_grid(
            point=dict(zip(keys, point, strict=True)),
            rows=rows,
            value=value,
            whole=table,
            settings=seed_grids.read_settings(rows, varying, axes.size),
            axes=axes,
            complete=bool(rows["complete"].eq("true").all()),
        )
    return seed_grids.pair_starts(grids)


def _numbers_of_seeds(text: pd.DataFrame, value: str, axes: Axes) -> pd.DataFrame:
    """Convert a seed table's coordinates, and those of its measurements that may be used."""
    if value not in text:
        raise UserError(f"there is no column {value!r}")
    required = [*axes, "p", "fraction", "seed"]
    if "weight_decay" in text:
        required.append("weight_decay")
    required += scanned_in(text)
    timed = [name for name in text if isinstance(name, str) and HALF.column(name) in text]
    at_cuts = [cut.column(name) for cut in CUTS for name in timed]
    measured = [value, *_MEASURED, *timed, *at_cuts]
    optional = [name for name in measured if name in text and name not in required]
    times = set(summaries.TIMES)
    if value not in (*_MEASURED, *required):  # A column of the user's own may be a time.
        times.add(value)
    table = table_numbers.numbers(text, dict.fromkeys(required + optional), optional, times)
    # In our own columns of times, "not by the end" is kept as NaN.
    return table.replace(dict.fromkeys(summaries.TIMES, math.inf), math.nan)


def _texts_of_seeds(text: pd.DataFrame, sweep: str) -> pd.DataFrame:
    """Return a seed table's columns of text, with a default for any that it lacks."""
    texts = pd.DataFrame(index=text.index)
    for name, default in ({"sweep": sweep} | _TEXT_DEFAULTS).items():
        texts[name] = table_numbers.as_text(text[name]) if name in text else default
    for name in ("operation", "phase", "complete", START):
        names_a_file = texts[name].str.contains(":")  # FILE.py:NAME keeps its letter case.
        texts[name] = texts[name].where(names_a_file, texts[name].map(folded))
    # An older table has no starts, and may have a column of the user's own by that name.
    texts[START] = texts[START].where(texts[START] == GENERALISED, RANDOM)
    return texts


def _check_has_htc(table: pd.DataFrame) -> None:
    is_left_out = table["phase"].isin((grokking.DIVERGED, grokking.FAILED_START))
    has_no_spectrum = table["settings"].str.contains(rf'"{seed_grids.SPECTRUM}": *false')
    lacking = table.index[table["htc"].isna() & ~is_left_out & ~has_no_spectrum]
    if len(lacking):
        raise UserError(f"row {lacking[0]} has no htc, and its phase is not {grokking.DIVERGED}")


def _observable(value: str) -> str:
    return summaries.ORDER_PARAMETER if value == Columns.value else value
