"""The making of grids from a sweep's tables, from a seed table, or from anyone's samples.

A seed table has the columns of a sweep's `seeds.csv`, and may hold several grids. A table of
samples has a size, a control, a seed and a value, and is one grid.
"""

import json
import math
from collections.abc import Collection
from typing import Any

import pandas as pd

from fss.data import censoring, summaries, table_numbers, table_reader
from fss.data.axes import NAMES, Axes
from fss.data.columns import Columns
from fss.data.ensembles import scanned_in
from fss.data.grids import AXES, Grid
from fss.data.sweep_tables import Tables
from fss.data.table_files import TableFiles
from fss.data.time_cuts import CUTS, HALF
from fss.data.training_record import MAX_STEPS, TrainingRecord
from observables import grokking
from observables.column_names import CAMPAIGN
from observables.condition import Condition
from observables.support.errors import UserError

_SEED_TABLE = ("operation", "p", "fraction", "seed", "htc")
"""The columns by which a seed table is recognised."""
_SHORT = {"weight_decay": "wd", "fraction": "f"}
_MEASURED = (*summaries.OBSERVABLES, *summaries.AT_HALF_TIME, *summaries.TIMES, "steps")


def from_tables(tables: Tables, columns: Columns) -> list[Grid]:
    """Split a sweep's tables into grids, including those that have no finished condition yet."""
    exact = {table_reader.plain(name): name for name in tables.seeds}
    columns = Columns(*(exact.get(name, name) for name in vars(_plain(columns)).values()))
    if columns.seed != Columns.seed:
        raise UserError("a sweep's samples are its seeds, so --seed-column is only for --table")
    numeric = list(tables.seeds.select_dtypes("number"))
    if (value := _observable(columns.value)) not in numeric:
        raise UserError(f"no observable {value!r}; choose from {', '.join(numeric)}")
    axes = Axes.named(columns)
    for axis in axes:
        if axis not in numeric:
            raise UserError(
                f"there is no numeric column {axis!r}; choose from {', '.join(numeric)}"
            )
    keys = [*NAMES, *axes.fixed_in(tables.seeds)]
    seeds, curves, single_seeds = (
        dict(list(table.groupby(keys)))
        for table in (tables.seeds, tables.curves, tables.single_seeds)
    )
    return [
        _seed_grid(
            dict(zip(keys, point, strict=True)),
            seeds.get(point, tables.seeds[:0]),
            value,
            tables.conditions,
            axes=axes,
            **_settings_of(planned, set(scanned_in(planned)) - set(keys)),
            complete=bool(planned["state"].eq("done").all()),
            planned=planned,
            curves=curves.get(point, tables.curves[:0]),
            single_seeds=single_seeds.get(point, tables.single_seeds[:0]),
            entries=tuple(tables.entries[row] for row in planned.index if tables.entries),
            attempts=tables.provenance,
        )
        for point, planned in tables.conditions.groupby(keys, sort=False)
    ]


def layouts(columns: Columns) -> list[list[str]]:
    """Return the sets of columns that make a table of samples, or a seed table."""
    return [list(vars(columns).values()), list(_SEED_TABLE)]


def _plain(columns: Columns) -> Columns:
    return Columns(*map(table_reader.plain, vars(columns).values()))


def from_files(files: TableFiles, columns: Columns) -> list[Grid]:
    """Read the files as one table, and return its grids."""
    accepted = layouts(columns)
    if files.pattern or files.columns:  # A series of samples is often kept without their numbers.
        accepted.append([columns.size, columns.control, columns.value])
    return from_text(files.read(accepted, columns), files, columns)


def from_text(text: pd.DataFrame, files: TableFiles, columns: Columns) -> list[Grid]:
    """Return the grids of a table that `files.read` gave. An error's message names the files."""
    try:
        if is_seed_table(plain := text.rename(columns=table_reader.plain), _plain(columns)):
            return from_seed_table(plain, files.name, _plain(columns))
        return [from_samples(text, files.name, columns, may_lack_seeds=True)]
    except UserError as error:
        raise UserError(f"{files.label}: {error}") from error


def is_seed_table(table: pd.DataFrame, columns: Columns) -> bool:
    return set(_SEED_TABLE) <= set(table) and columns.seed == Columns.seed


def from_samples(
    table: pd.DataFrame, name: str, columns: Columns, may_lack_seeds: bool = False
) -> Grid:
    """Check a table of samples and make its grid.

    With `may_lack_seeds`, a table that has no seed column gets its samples numbered in each cell.
    """
    if len(set(vars(columns).values())) < len(vars(columns)):
        raise UserError("the size, control, seed and value must be four different columns")
    names = [columns.size, columns.control, columns.value]
    rows = table_numbers.numbers(table, names, times=[columns.value])
    rows = rows.set_axis(["size", "control", "value"], axis=1)
    table_numbers.check_sizes(rows["size"])
    if columns.seed in table:
        rows.insert(2, "seed", table_numbers.seeds(table[columns.seed]))
    elif may_lack_seeds:
        rows.insert(2, "seed", rows.groupby(["size", "control"]).cumcount())
    else:
        raise UserError(f"there is no column {columns.seed!r}")
    rows, censored = censoring.made_finite(table_numbers.without_duplicates(rows, AXES, ["value"]))
    return Grid(name, rows, columns, censoring=censored)


def from_seed_table(text: pd.DataFrame, name: str, columns: Columns) -> list[Grid]:
    """Check a seed table and split it into grids. `name` is the sweep's, if no column gives it."""
    value, axes = _observable(columns.value), Axes.named(columns)
    if value not in text:
        raise UserError(f"there is no column {value!r}")
    required = [
        *axes,
        "p",
        "fraction",
        "seed",
        *(c for c in ("weight_decay",) if c in text),
        *scanned_in(text),
    ]
    timed = [x for x in text if isinstance(x, str) and HALF.column(x) in text]
    measured = (value, *_MEASURED, *timed, *(cut.column(x) for cut in CUTS for x in timed))
    optional = [c for c in dict.fromkeys(measured) if c in text and c not in required]
    # A column of the user's own may be a time. In ours, "not by the end" is kept as NaN.
    times = {*summaries.TIMES, *({value} - {*_MEASURED, *required})}
    table = table_numbers.numbers(text, dict.fromkeys(required + optional), optional, times)
    table = table.replace(dict.fromkeys(summaries.TIMES, math.inf), math.nan)
    defaults = {
        "sweep": name,
        "variant": "",
        "phase": "",
        "settings": "",
        "complete": "true",
        CAMPAIGN: "",
    }
    for column, default in ({"operation": ""} | defaults).items():
        table[column] = table_numbers.as_text(text[column]) if column in text else default
    # A user's file keeps its letter case.
    for column in ("operation", "phase", "complete", CAMPAIGN):
        table[column] = table[column].where(
            table[column].str.contains(":"), table[column].str.lower()
        )
    table = table.assign(weight_decay=table.get("weight_decay", 1.0))
    keys = [*NAMES, *axes.fixed_in(table)]
    table = table_numbers.without_duplicates(table, [*keys, *axes, "seed"], [value])
    if (empty := table.index[table["htc"].isna() & (table["phase"] != grokking.DIVERGED)]).size:
        raise UserError(f"row {empty[0]} has no htc, and its phase is not {grokking.DIVERGED}")
    return [
        _seed_grid(
            dict(zip(keys, point, strict=True)),
            rows,
            value,
            table,
            axes=axes,
            **_settings_of(rows, set(scanned_in(table)) - set(keys)),
            complete=bool(rows["complete"].eq("true").all()),
        )
        for point, rows in table.groupby(keys)
    ]


def _observable(value: str) -> str:
    return summaries.ORDER_PARAMETER if value == Columns.value else value


def _settings_of(rows: pd.DataFrame, varying: Collection[str]) -> dict[str, Any]:
    """Return the `settings` and the `steps_by_size` of a grid's `TrainingRecord`.

    Raises `UserError` if the rows differ in a setting that is not among the `varying` ones. Only
    `max_steps` may also differ from one p to another.
    """
    shared: dict[object, dict[str, Any] | None] = {}
    steps: dict[float, dict[object, int]] = {}
    for row, p, text in rows[["p", "settings"]].drop_duplicates().itertuples():
        shared[row] = None
        if text:
            condition = _with_settings(row, text)
            left_out = {*varying, MAX_STEPS}
            shared[row] = {k: x for k, x in condition.changed_settings.items() if k not in left_out}
            if MAX_STEPS not in varying:
                steps.setdefault(float(p), {})[row] = condition.training.max_steps
    settings, by_size = _common(shared), {p: _common(own) for p, own in sorted(steps.items())}
    longest = max(by_size.values(), default=Condition.training.max_steps)
    if longest != Condition.training.max_steps:
        settings[MAX_STEPS] = longest
    return {"settings": settings, "steps_by_size": by_size if len({*by_size.values()}) > 1 else {}}


def _with_settings(row: object, text: str) -> Condition:
    try:
        return Condition("add", 53, 0.5).with_settings(json.loads(text))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"row {row}: the settings cannot be read ({error})") from error


def _common(by_row: dict[object, Any]) -> Any:
    """Return the settings that all these rows have. Raises `UserError` if they differ."""
    (first, settings), *others = by_row.items()
    if differing := [row for row, theirs in others if theirs != settings]:
        raise UserError(
            f"rows {first} and {differing[0]} have different settings and cannot "
            "be pooled; give them different sweep or variant names"
        )
    return settings


def _seed_grid(
    point: dict[str, Any], rows: pd.DataFrame, value: str, whole: pd.DataFrame, **known: Any
) -> Grid:
    """Make one grid of trained networks from its rows of a seed table.

    `point` holds the coordinates that the rows share. The grid's name shows those that vary in
    `whole`, the table that it is part of. `known` holds further fields of its `TrainingRecord`.
    """
    sweep, variant, operation = (point.pop(name) for name in NAMES)
    marks = {k: f"{_SHORT.get(k, k)}={x:g}" for k, x in point.items() if whole[k].nunique() > 1}
    scan = " ".join(mark for key, mark in marks.items() if key != "weight_decay")
    record = TrainingRecord(
        sweep,
        variant,
        operation,
        point.get("weight_decay"),
        scan,
        rows,
        value,
        "grok_step" in rows,
        **known,
    )
    size, control = record.axes
    table_numbers.check_sizes(rows[size])
    samples = pd.DataFrame(
        {
            "size": rows[size],
            "control": rows[control],
            "seed": rows["seed"],
            "value": record.values(value),
        }
    )
    size, control = ("f" if axis == "fraction" else axis for axis in record.axes)
    labels = Columns(size, control, "seed", "HTC" if record.judges_order_parameter else value)
    name = "/".join(filter(None, (sweep, variant, *marks.values())))
    is_campaign = CAMPAIGN in rows and bool(rows[CAMPAIGN].isin((True, "true")).any())
    censored = censoring.Censoring.of(record.uncapped(value))
    return Grid(name, samples, labels, record, is_campaign, censored)
