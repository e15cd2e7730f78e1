"""The making of grids from a sweep's tables, from a seed table, or from anyone's samples.

A seed table has the columns of a sweep's `seeds.csv`, and may hold several grids. A table of
samples has a size, a control, a seed and a value, and is one grid.
"""

import dataclasses
import json
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from fss.data import censoring, histories, summaries, table_numbers, table_reader
from fss.data.axes import NAMES, axes_of_design, fixed_in, named_axes
from fss.data.columns import Columns
from fss.data.ensembles import scanned_in
from fss.data.grids import AXES, Grid
from fss.data.histories import FINAL_VALUES, HistoryColumns
from fss.data.sweep_tables import Tables
from fss.data.table_files import TableFiles
from fss.data.time_cuts import ACCURACY, CUTS, HALF
from fss.data.training_record import TrainingRecord
from observables import grokking
from observables.column_names import COLLAPSED_SHARE, START
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.settings import BY_SIZE, GENERALISED, RANDOM
from observables.support.errors import UserError

_SEED_TABLE = ("operation", "p", "fraction", "seed", "htc")
"""The columns by which a seed table is recognised."""
_DEFAULTS = Condition("add", 2_003, 1e-6)
"""A condition with the default settings, whose split any first stage's fraction suits."""
_SPECTRUM = "observables.spectrum"
_SHORT = {"weight_decay": "wd", "fraction": "f"}
_MEASURED = (
    *summaries.OBSERVABLES,
    *summaries.AT_HALF_TIME,
    *summaries.EARLY_ACCURACIES,
    *summaries.TIMES,
    COLLAPSED_SHARE,
    summaries.STEADY,
    "steps",
)


def from_tables(tables: Tables, columns: Columns) -> list[Grid]:
    """Split a sweep's tables into grids, including those that have no finished condition yet."""
    exact = {table_reader.plain(name): name for name in tables.seeds}
    columns = Columns(*(exact.get(name, name) for name in vars(_plain(columns)).values()))
    if columns.seed != Columns.seed:
        raise UserError("a sweep's samples are its seeds, so --seed-column is only for --table")
    numeric = list(tables.seeds.select_dtypes("number"))
    if (value := _observable(columns.value)) not in numeric:
        raise UserError(f"no observable {value!r}; choose from {', '.join(numeric)}")
    axes = named_axes(columns, tables.axes)
    for axis in axes:
        if axis not in numeric:
            raise UserError(
                f"there is no numeric column {axis!r}; choose from {', '.join(numeric)}"
            )
    keys = [*NAMES, *fixed_in(tables.seeds, axes), START]
    seeds, curves, single_seeds = (
        dict(list(table.groupby(keys)))
        for table in (tables.seeds, tables.curves, tables.single_seeds)
    )
    grids = {
        point: _seed_grid(
            dict(zip(keys, point, strict=True)),
            seeds.get(point, tables.seeds[:0]),
            value,
            tables.conditions,
            axes=axes,
            **_settings_of(planned, set(scanned_in(planned)) - set(keys), axes.size),
            complete=bool(planned["state"].eq("done").all()),
            planned=planned,
            curves=curves.get(point, tables.curves[:0]),
            single_seeds=single_seeds.get(point, tables.single_seeds[:0]),
            entries=tuple(tables.entries[row] for row in planned.index if tables.entries),
            attempts=tables.provenance,
        )
        for point, planned in tables.conditions.groupby(keys, sort=False)
    }
    return _with_starts_paired(grids)


def layouts(columns: Columns) -> list[list[str]]:
    """Return the sets of columns that make a table of samples, or a seed table."""
    return [list(vars(columns).values()), list(_SEED_TABLE)]


def _plain(columns: Columns) -> Columns:
    return Columns(*map(table_reader.plain, vars(columns).values()))


def from_files(
    files: TableFiles, columns: Columns, of_history: HistoryColumns = FINAL_VALUES
) -> list[Grid]:
    """Read the files as one table, and return its grids."""
    of_samples, of_seeds = layouts(columns)
    of_starts = of_history.names
    accepted = [of_samples + of_starts, of_seeds]
    if files.pattern or files.columns:  # A series of samples is often kept without their numbers.
        accepted.append([columns.size, columns.control, columns.value, *of_starts])
    return from_text(files.read(accepted, columns), files, columns, of_history)


def from_text(
    text: pd.DataFrame,
    files: TableFiles,
    columns: Columns,
    of_history: HistoryColumns = FINAL_VALUES,
) -> list[Grid]:
    """Return the grids of a table that `files.read` gave. An error's message names the files."""
    try:
        if is_seed_table(plain := text.rename(columns=table_reader.plain), _plain(columns)):
            return from_seed_table(plain, files.name, _plain(columns))
        return [from_samples(text, files.name, columns, True, of_history)]
    except UserError as error:
        raise UserError(f"{files.label}: {error}") from error


def is_seed_table(table: pd.DataFrame, columns: Columns) -> bool:
    return set(_SEED_TABLE) <= set(table) and columns.seed == Columns.seed


def from_samples(
    table: pd.DataFrame,
    name: str,
    columns: Columns,
    may_lack_seeds: bool = False,
    of_history: HistoryColumns = FINAL_VALUES,
) -> Grid:
    """Check a table of samples and make its grid.

    With `may_lack_seeds`, a table that has no seed column gets its samples numbered in each cell.
    """
    if len(set(vars(columns).values())) < len(vars(columns)):
        raise UserError("the size, control, seed and value must be four different columns")
    names = [columns.size, columns.control, columns.value]
    if len({*of_history.names, *vars(columns).values()}) < len(of_history.names) + 4:
        raise UserError("the starts and the times must be columns of their own")
    time = [of_history.time] if of_history.time else []
    may_be_times = [] if of_history.names else [columns.value]
    numbers = table_numbers.numbers(table, names + time, times=may_be_times)
    rows = numbers[names].set_axis(["size", "control", "value"], axis=1)
    table_numbers.check_sizes(rows["size"])
    if columns.seed in table:
        rows.insert(2, "seed", table_numbers.seeds(table[columns.seed]))
    elif not may_lack_seeds:
        raise UserError(f"there is no column {columns.seed!r}")
    if of_history.names:
        if of_history.time:
            rows["time"] = numbers[of_history.time]
        runs = histories.of_table(rows, table, of_history, columns.value)
        return Grid(name, runs.last_values(), columns, histories=runs)
    if "seed" not in rows:
        rows.insert(2, "seed", rows.groupby(["size", "control"]).cumcount())
    rows, censored = censoring.made_finite(table_numbers.without_duplicates(rows, AXES, ["value"]))
    finals = histories.of_table(rows, table, of_history, columns.value) if len(rows) else None
    has_rise = finals and (finals.kind != "values" or rows["value"].between(0, 1).all())
    return Grid(name, rows, columns, censoring=censored, histories=finals if has_rise else None)


def from_seed_table(text: pd.DataFrame, name: str, columns: Columns) -> list[Grid]:
    """Check a seed table and split it into grids. `name` is the sweep's, if no column gives it."""
    value, axes = _observable(columns.value), named_axes(columns)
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
        START: RANDOM,
    }
    for column, default in ({"operation": ""} | defaults).items():
        table[column] = table_numbers.as_text(text[column]) if column in text else default
    # A user's file keeps its letter case.
    for column in ("operation", "phase", "complete", START):
        table[column] = table[column].where(
            table[column].str.contains(":"), table[column].str.lower()
        )
    table = table.assign(weight_decay=table.get("weight_decay", 1.0))
    # An older table has no starts, and may have a column of the user's own by that name.
    table[START] = table[START].where(table[START] == GENERALISED, RANDOM)
    axes = named_axes(columns, axes_of_design(table))
    keys = [*NAMES, *fixed_in(table, axes), START]
    table = table_numbers.without_duplicates(table, [*keys, *axes, "seed"], [value])
    is_left_out = table["phase"].isin((grokking.DIVERGED, grokking.FAILED_START))
    has_no_spectrum = table["settings"].str.contains(rf'"{_SPECTRUM}": *false')
    if (empty := table.index[table["htc"].isna() & ~is_left_out & ~has_no_spectrum]).size:
        raise UserError(f"row {empty[0]} has no htc, and its phase is not {grokking.DIVERGED}")
    grids = {
        point: _seed_grid(
            dict(zip(keys, point, strict=True)),
            rows,
            value,
            table,
            axes=axes,
            **_settings_of(rows, set(scanned_in(table)) - set(keys), axes.size),
            complete=bool(rows["complete"].eq("true").all()),
        )
        for point, rows in table.groupby(keys)
    }
    return _with_starts_paired(grids)


def _with_starts_paired(grids: dict[tuple[Any, ...], Grid]) -> list[Grid]:
    """Make one grid of each two whose points differ only in their last part, which is the start."""
    paired = []
    for (*point, start), grid in grids.items():
        random, other = (grids.get((*point, name)) for name in (RANDOM, GENERALISED))
        if not (random and random.training and other and other.training):
            paired.append(grid)
        elif start == RANDOM:
            record = dataclasses.replace(
                random.training,
                other_start=other.training,
                complete=random.complete and other.complete,
            )
            paired.append(dataclasses.replace(random, training=record))
    return [
        dataclasses.replace(grid, histories=histories.of_networks(grid.training))
        for grid in paired
        if grid.training
    ]


def _observable(value: str) -> str:
    return summaries.ORDER_PARAMETER if value == Columns.value else value


def _settings_of(rows: pd.DataFrame, varying: Collection[str], size: str) -> dict[str, Any]:
    """Return the `settings`, the `by_size` and the `sized_by` of a grid's `TrainingRecord`.

    Raises `UserError` if the rows differ in a setting that is not among the `varying` ones. Only
    those of `BY_SIZE` may also differ: from one p to another, as a sweep file gives them, or from
    one `size` to another, as a campaign lengthens training.
    """
    try:
        return _settings_by("p", rows, varying)
    except UserError:
        if size == "p" or size not in rows:
            raise
        return _settings_by(size, rows, varying)


def _settings_by(column: str, rows: pd.DataFrame, varying: Collection[str]) -> dict[str, Any]:
    shared: dict[object, dict[str, Any] | None] = {}
    of_size: dict[float, dict[object, dict[str, Any]]] = {}
    paths = [path for path in BY_SIZE if path not in varying]
    unshared = {path.lower() for path in (*varying, *BY_SIZE)}  # A file's columns lose their case.
    for row, p, text in rows[[column, "settings"]].drop_duplicates().itertuples():
        shared[row] = None
        if text:
            changed = _changed_settings(row, text)
            shared[row] = {k: x for k, x in changed.items() if k.lower() not in unshared}
            own = {path: changed.get(path, _DEFAULTS.setting(path)) for path in paths}
            of_size.setdefault(float(p), {})[row] = own
    settings, sizes = _common(shared), {p: _common(own) for p, own in sorted(of_size.items())}
    by_size = {}
    for path in paths if sizes else ():
        values = {p: own[path] for p, own in sizes.items()}
        if (greatest := max(values.values())) != _DEFAULTS.setting(path):
            settings[path] = greatest
        if len(set(values.values())) > 1:
            by_size[path] = values
    return {"settings": settings, "by_size": by_size, "sized_by": column}


def _changed_settings(row: object, text: str) -> dict[str, Any]:
    try:
        return _DEFAULTS.with_settings(json.loads(text)).changed_settings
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


def _undersized_probe(
    rows: pd.DataFrame, operation: str, entries: Sequence[Entry]
) -> Condition | None:
    """Return the grid's condition with the smallest probe, of those whose probe is too small."""
    conditions = [entry.condition for entry in entries] or _conditions_of(rows, operation)
    undersized = [condition for condition in conditions if condition.has_undersized_probe]
    return min(undersized, key=lambda condition: condition.split_sizes[1], default=None)


def _conditions_of(rows: pd.DataFrame, operation: str) -> list[Condition]:
    """Rebuild a seed table's conditions, where it has their settings and needs no user's task."""
    conditions = []
    for p, fraction, text in rows[["p", "fraction", "settings"]].drop_duplicates().to_numpy():
        with suppress(UserError):
            if text:
                settled = _DEFAULTS.with_settings(json.loads(text))
                place: dict[str, Any] = {"operation": operation, "p": int(p), "fraction": fraction}
                conditions.append(dataclasses.replace(settled, **place))
    return conditions


def _seed_grid(
    point: dict[str, Any], rows: pd.DataFrame, value: str, whole: pd.DataFrame, **known: Any
) -> Grid:
    """Make one grid of trained networks from its rows of a seed table.

    `point` holds the coordinates that the rows share. The grid's name shows those that vary in
    `whole`, the table that it is part of. `known` holds further fields of its `TrainingRecord`.
    Where the spectrum was switched off or its probe too small, held-out accuracy is judged instead.
    """
    sweep, variant, operation, start = (point.pop(name) for name in (*NAMES, START))
    if value == summaries.ORDER_PARAMETER and not (known["settings"] or {}).get(_SPECTRUM, True):
        value = ACCURACY
    undersized = _undersized_probe(rows, operation, known.get("entries", ()))
    if undersized:
        rows = rows.assign(**dict.fromkeys(summaries.OF_SPECTRUM, math.nan))
        if value in summaries.OF_SPECTRUM and ACCURACY in rows:
            value = ACCURACY
    has_failed = rows["phase"] == grokking.FAILED_START
    rows = rows[~has_failed]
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
        "grok_step" in rows or "generalise_step" in rows,
        undersized_probe=undersized,
        start=start,
        failed_starts=int(has_failed.sum()),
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
    censored = censoring.Censoring.of(record.uncapped(value))
    return Grid(name, samples, labels, record, censored)
