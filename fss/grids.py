"""Grids: the sizes × controls that get one verdict, from a sweep or from anyone's table."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fss import summaries, table_file
from fss.columns import Columns
from fss.samples import Samples
from fss.tables import GRID_KEYS, Tables
from observables import grokking
from observables.errors import UserError
from observables.settings import Condition

AXES = ["size", "control", "seed"]
_SEED_TABLE = ("operation", "p", "fraction", "seed", "htc")


@dataclass(frozen=True)
class Grid:
    name: str
    rows: pd.DataFrame
    """With the columns size, control, seed and value, and those of a seed table if it is one."""
    labels: Columns
    """What the user calls those four."""
    operation: str | None = None
    sweep: str = ""
    variant: str = ""
    weight_decay: float = 1.0
    settings: dict[str, Any] | None = None
    """Those that differ from the protocol's; None if they are not known."""
    complete: bool = True
    planned: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The sweep's conditions in this grid, finished or not."""
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def title(self) -> str:
        return f"{self.name} {self.operation}" if self.operation else self.name

    @property
    def missing(self) -> list[str]:
        return [
            f"p={row.p} f={row.fraction:g} ({row.state})"
            for row in self.planned.itertuples()
            if row.state != "done"
        ]

    @property
    def axes(self) -> tuple[list[float], list[float]]:
        """The sizes and controls that were asked for."""
        table, names = (self.planned, ("p", "fraction")) if len(self.planned) else (self.rows, AXES)
        return sorted(set(table[names[0]])), sorted(set(table[names[1]]))

    def has(self, column: str) -> bool:
        return column in self.rows and bool(self.rows[column].notna().any())

    def samples(self, column: str = "value") -> Samples:
        return Samples.from_columns(*(self.rows[name].to_numpy(float) for name in (*AXES, column)))


def from_tables(tables: Tables, value: str = "htc") -> list[Grid]:
    if (value := _observable(value)) not in summaries.OBSERVABLES:
        raise UserError(f"no observable {value!r}; choose from {', '.join(summaries.OBSERVABLES)}")
    seeds, curves = (
        dict(list(table.groupby(GRID_KEYS))) for table in (tables.seeds, tables.curves)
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
        )
        for keys, planned in tables.conditions.groupby(GRID_KEYS, sort=False)
    ]


def layouts(columns: Columns) -> list[list[str]]:
    """The headers that a table of samples may have."""
    return [[table_file.plain(name) for name in vars(columns).values()], list(_SEED_TABLE)]


def from_file(path: Path, columns: Columns) -> list[Grid]:
    return from_text(table_file.read(path, layouts(columns)), path, columns)


def from_text(text: pd.DataFrame, path: Path, columns: Columns) -> list[Grid]:
    """`text` is what `table_file.read` made of the file at `path`."""
    name, plain = Path(path.name.removesuffix(".gz")).stem, Columns(*layouts(columns)[0])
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
    rows = table_file.numbers(table, names).set_axis([*AXES, "value"], axis=1)
    table_file.check_sizes(rows["size"])
    return Grid(name, table_file.without_duplicates(rows, AXES, ["value"]), columns)


def from_seed_table(text: pd.DataFrame, name: str, value: str) -> list[Grid]:
    value = _observable(value)
    if value not in text:
        raise UserError(f"there is no column {value!r}")
    optional = [c for c in dict.fromkeys((value, *summaries.OBSERVABLES, "grok_step")) if c in text]
    required = [c for c in ("p", "fraction", "seed", "weight_decay") if c in text]
    table = table_file.numbers(text, required + optional, optional)
    table_file.check_sizes(table["p"])
    defaults = {"sweep": name, "variant": "", "phase": "", "settings": "", "complete": "true"}
    for column, default in ({"operation": ""} | defaults).items():
        table[column] = (
            text[column].fillna("").astype(str).str.strip() if column in text else default
        )
    for column in ("operation", "phase", "complete"):
        table[column] = table[column].str.lower()
    table = table.assign(weight_decay=table.get("weight_decay", 1.0))
    table = table_file.without_duplicates(table, [*GRID_KEYS, "p", "fraction", "seed"], [value])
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
    return "htc" if value == Columns.value else value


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
    rows = rows.assign(size=rows["p"], control=rows["fraction"], value=rows[value])
    labels = Columns("p", "f", "seed", "HTC" if value == "htc" else value)
    return Grid(name, rows, labels, operation, sweep, variant, float(decay), **known)
