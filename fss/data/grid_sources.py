"""Making grids: from a sweep's tables, a seed table, or anyone's table of samples."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import pandas as pd

from fss.data import summaries, table_reader
from fss.data.columns import Columns
from fss.data.grids import AXES, Grid
from fss.data.sweep_tables import GRID_KEYS, Tables
from fss.data.time_cuts import CUTS
from fss.data.training_record import TrainingRecord
from observables import grokking
from observables.settings import Condition
from observables.support.errors import UserError

_SEED_TABLE = ("operation", "p", "fraction", "seed", "htc")
_MEASURED = (*summaries.OBSERVABLES, *summaries.AT_HALF_TIME, *summaries.TIMES, "steps")


def from_tables(tables: Tables, value: str = "htc") -> list[Grid]:
    if (value := _observable(value)) not in _MEASURED:
        raise UserError(f"no observable {value!r}; choose from {', '.join(_MEASURED)}")
    seeds, curves, single_seeds = (
        dict(list(table.groupby(GRID_KEYS)))
        for table in (tables.seeds, tables.curves, tables.single_seeds)
    )
    several_decays = tables.conditions["weight_decay"].nunique() > 1
    return [
        _seed_grid(
            keys,
            seeds.get(keys, tables.seeds[:0]),
            value,
            several_decays,
            settings=json.loads(planned["settings"].iloc[0]),
            complete=bool(planned["state"].eq("done").all()),
            planned=planned,
            curves=curves.get(keys, tables.curves[:0]),
            single_seeds=single_seeds.get(keys, tables.single_seeds[:0]),
        )
        for keys, planned in tables.conditions.groupby(GRID_KEYS, sort=False)
    ]


def layouts(columns: Columns) -> list[list[str]]:
    """The headers that a table of samples may have."""
    return [list(vars(_plain(columns)).values()), list(_SEED_TABLE)]


def _plain(columns: Columns) -> Columns:
    return Columns(*map(table_reader.plain, vars(columns).values()))


def from_file(path: Path, columns: Columns) -> list[Grid]:
    return from_text(table_reader.read(path, layouts(columns)), path, columns)


def from_text(text: pd.DataFrame, path: Path, columns: Columns) -> list[Grid]:
    """`text` is what `table_file.read` made of the file at `path`."""
    name, plain = Path(path.name.removesuffix(".gz")).stem, _plain(columns)
    try:
        if is_seed_table(text, plain):
            return from_seed_table(text, name, plain.value)
        return [dataclasses.replace(from_samples(text, name, plain), labels=columns)]
    except UserError as error:
        raise UserError(f"{path}: {error}") from error


def is_seed_table(table: pd.DataFrame, columns: Columns) -> bool:
    axes = [columns.size, columns.control, columns.seed]
    return set(_SEED_TABLE) <= set(table) and axes in (AXES, ["p", "fraction", "seed"])


def from_samples(table: pd.DataFrame, name: str, columns: Columns) -> Grid:
    names = list(vars(columns).values())
    if len(set(names)) < len(names):
        raise UserError("the size, control, seed and value must be four different columns")
    rows = table_reader.numbers(table, names).set_axis([*AXES, "value"], axis=1)
    table_reader.check_sizes(rows["size"])
    return Grid(name, table_reader.without_duplicates(rows, AXES, ["value"]), columns)


def from_seed_table(text: pd.DataFrame, name: str, value: str) -> list[Grid]:
    value = _observable(value)
    if value not in text:
        raise UserError(f"there is no column {value!r}")
    own = (value, *(cut.column(value) for cut in CUTS))
    optional = [c for c in dict.fromkeys((*own, *_MEASURED)) if c in text]
    required = [c for c in ("p", "fraction", "seed", "weight_decay") if c in text]
    table = table_reader.numbers(text, required + optional, optional)
    table_reader.check_sizes(table["p"])
    defaults = {"sweep": name, "variant": "", "phase": "", "settings": "", "complete": "true"}
    for column, default in ({"operation": ""} | defaults).items():
        table[column] = (
            text[column].fillna("").astype(str).str.strip() if column in text else default
        )
    for column in ("operation", "phase", "complete"):
        table[column] = table[column].str.lower()
    table = table.assign(weight_decay=table.get("weight_decay", 1.0))
    table = table_reader.without_duplicates(table, [*GRID_KEYS, "p", "fraction", "seed"], [value])
    if (empty := table.index[table["htc"].isna() & (table["phase"] != grokking.DIVERGED)]).size:
        raise UserError(f"row {empty[0]} has no htc, and its phase is not {grokking.DIVERGED}")
    several_decays = table["weight_decay"].nunique() > 1
    return [
        _seed_grid(
            keys,
            rows,
            value,
            several_decays,
            settings=_settings_of(rows["settings"]),
            complete=bool(rows["complete"].eq("true").all()),
        )
        for keys, rows in table.groupby(GRID_KEYS)
    ]


def _observable(value: str) -> str:
    return summaries.ORDER_PARAMETER if value == Columns.value else value


def _settings_of(column: pd.Series) -> dict[str, Any] | None:
    first = column.iloc[0]
    if (other := column.index[column != first]).size:
        raise UserError(
            f"rows {column.index[0]} and {other[0]} have different settings and cannot "
            "be pooled; give them different sweep or variant names"
        )
    try:
        return (
            Condition("add", 53, 0.5).with_settings(json.loads(first)).changed_settings
            if first
            else None
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"row {column.index[0]}: the settings cannot be read ({error})") from error


def _seed_grid(
    keys: Any, rows: pd.DataFrame, value: str, several_decays: bool, **known: Any
) -> Grid:
    sweep, variant, operation, decay = keys
    name = "/".join(filter(None, (sweep, variant, f"wd={decay:g}" if several_decays else "")))
    record = TrainingRecord(
        sweep, variant, operation, float(decay), rows, value, "grok_step" in rows, **known
    )
    samples = rows[["p", "fraction", "seed"]].set_axis(AXES, axis=1)
    samples = samples.assign(value=record.values(value))
    labels = Columns("p", "f", "seed", "HTC" if record.judges_order_parameter else value)
    return Grid(name, samples, labels, record)
