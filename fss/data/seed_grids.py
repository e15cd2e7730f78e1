"""The making of one grid of trained networks, from its rows of a seed table."""

import dataclasses
import json
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pandas as pd

from fss.data import censoring, histories, passages, summaries, table_numbers
from fss.data.axes import NAMES
from fss.data.columns import Columns, folded
from fss.data.grids import Grid
from fss.data.time_cuts import ACCURACY
from fss.data.training_record import TrainingRecord
from observables import grokking
from observables.column_names import START
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.settings import BY_SIZE, GENERALISED, RANDOM
from observables.support.errors import UserError

SPECTRUM = "observables.spectrum"
_SHORT = {"weight_decay": "wd", "fraction": "f"}
_DEFAULTS = Condition("add", 2_003, 1e-6)
"""A condition with the default settings, whose split any first stage's fraction suits."""


class GridSettings(NamedTuple):
    """The settings of one grid. The fields are as in `TrainingRecord`."""

    settings: dict[str, Any] | None
    by_size: dict[str, dict[float, Any]]
    sized_by: str


def make_grid(
    point: dict[str, Any],
    rows: pd.DataFrame,
    value: str,
    whole: pd.DataFrame,
    settings: GridSettings,
    **known: Any,
) -> Grid:
    """Make the grid of these rows, in which the column `value` is judged.

    `point` holds the coordinates that the rows share. The grid's name shows those that vary in
    `whole`, the table that it is part of. `known` holds further fields of its `TrainingRecord`.
    Where the spectrum was switched off or its probe too small, held-out accuracy is judged instead.
    """
    has_spectrum = (settings.settings or {}).get(SPECTRUM, True)
    if value == summaries.ORDER_PARAMETER and not has_spectrum:
        value = ACCURACY
    undersized = _undersized_probe(rows, point["operation"], known.get("entries", ()))
    if undersized:
        rows = rows.assign(**dict.fromkeys(summaries.OF_SPECTRUM, math.nan))
        if value in summaries.OF_SPECTRUM and ACCURACY in rows:
            value = ACCURACY
    has_failed = rows["phase"] == grokking.FAILED_START
    rows = rows[~has_failed]

    marks = {}
    for name, coordinate in point.items():
        if name not in (*NAMES, START) and whole[name].nunique() > 1:
            marks[name] = f"{_SHORT.get(name, name)}={coordinate:g}"
    record = TrainingRecord(
        sweep=point["sweep"],
        variant=point["variant"],
        operation=point["operation"],
        weight_decay=point.get("weight_decay"),
        scan=" ".join(mark for name, mark in marks.items() if name != "weight_decay"),
        seeds=rows,
        observable=value,
        has_outcomes="grok_step" in rows or "generalise_step" in rows,
        settings=settings.settings,
        by_size=settings.by_size,
        sized_by=settings.sized_by,
        undersized_probe=undersized,
        start=point[START],
        failed_starts=int(has_failed.sum()),
        **known,
    )
    parts_of_name = [record.sweep, record.variant, *marks.values()]
    grid = _grid_of(record, name="/".join(part for part in parts_of_name if part))
    apart = {name: point[name] for name in point if name not in ("sweep", START)}
    return dataclasses.replace(grid, source=record.sweep, point=apart)


def _grid_of(record: TrainingRecord, name: str) -> Grid:
    size, control = record.axes
    seeds = record.seeds
    value = record.observable
    table_numbers.check_sizes(seeds[size])
    samples = {
        "size": seeds[size],
        "control": seeds[control],
        "seed": seeds["seed"],
        "value": record.values(value),
    }
    labels = Columns(
        size="f" if size == "fraction" else size,
        control="f" if control == "fraction" else control,
        value="HTC" if record.judges_order_parameter else value,
    )
    censored = censoring.count_infinite(record.uncapped(value))
    rows = pd.DataFrame(samples)
    return Grid(name, rows, labels, record, censored, passages=passages.of_networks(record))


def pair_starts(grids: dict[tuple[Any, ...], Grid]) -> list[Grid]:
    """Make one grid of each two that differ only in their start, and give all their histories.

    The grids are given by their points, whose last part is the start.
    """
    records = {point: grid.training for point, grid in grids.items() if grid.training}
    paired = []
    for point, record in records.items():
        *shared, start = point
        if start == GENERALISED and (*shared, RANDOM) in records:
            continue
        generalised = records.get((*shared, GENERALISED))
        if start == RANDOM and generalised:
            is_complete = record.complete and generalised.complete
            record = dataclasses.replace(record, other_start=generalised, complete=is_complete)
        runs = histories.of_networks(record)
        paired.append(dataclasses.replace(grids[point], training=record, histories=runs))
    return paired


def read_settings(rows: pd.DataFrame, varying: Collection[str], size: str) -> GridSettings:
    """Read a grid's settings from its rows' column `settings`.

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


def _settings_by(column: str, rows: pd.DataFrame, varying: Collection[str]) -> GridSettings:
    """Read the settings, of which those of `BY_SIZE` may differ between values of this column."""
    sized_paths = [path for path in BY_SIZE if path not in varying]
    unshared = set(map(folded, (*varying, *BY_SIZE)))  # A file's columns lose their letter case.
    shared_by_row: dict[object, dict[str, Any] | None] = {}
    sized_by_row: dict[float, dict[object, dict[str, Any]]] = {}
    for row, size, text in rows[[column, "settings"]].drop_duplicates().itertuples():
        if not text:
            shared_by_row[row] = None
            continue
        changed = _changed_settings(row, text)
        shared_by_row[row] = {
            path: changed[path] for path in changed if folded(path) not in unshared
        }
        sized = {path: changed.get(path, _DEFAULTS.setting(path)) for path in sized_paths}
        sized_by_row.setdefault(float(size), {})[row] = sized

    settings = _common(shared_by_row)
    if settings is None:
        return GridSettings(None, {}, column)
    of_size = {size: _common(sized_by_row[size]) for size in sorted(sized_by_row)}
    by_size = {}
    for path in sized_paths:
        values = {size: sized[path] for size, sized in of_size.items()}
        greatest = max(values.values())
        if greatest != _DEFAULTS.setting(path):
            settings[path] = greatest
        if len(set(values.values())) > 1:
            by_size[path] = values
    return GridSettings(settings, by_size, column)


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
        if not text:
            continue
        with suppress(UserError):
            condition = _DEFAULTS.with_settings(json.loads(text))
            condition = dataclasses.replace(
                condition, operation=operation, p=int(p), fraction=fraction
            )
            conditions.append(condition)
    return conditions
