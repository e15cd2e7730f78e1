"""A sweep's tables, kept up to date with its condition files."""

import errno
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fss.data import cells, results, summaries
from fss.data.axes import axes_of_design
from fss.data.ensembles import by_condition, scanned_in
from fss.data.results import Results
from fss.data.selection import Chosen
from fss.data.time_cuts import HALF
from observables.column_names import (
    CAMPAIGN,
    COLLAPSED_SHARE,
    COLLAPSES,
    CONDITION_KEYS,
    START,
    START_ACCURACY,
)
from observables.experiment.axes import Axes
from observables.experiment.entry import Entry
from observables.store import atomic, condition_file, fresh, kept_results, layout, measured
from observables.store.kept_results import Summary
from observables.store.manifest import Manifest

SEED_COLUMNS = [
    *CONDITION_KEYS,
    "seed",
    *summaries.OBSERVABLES,
    "grok_step",
    "steps",
    "phase",
    "complete",
    "settings",
    "fit_step",
    "generalise_step",
    *summaries.AT_HALF_TIME,
    *summaries.EARLY_ACCURACIES,
    START,
    START_ACCURACY,
    COLLAPSED_SHARE,
    summaries.STEADY,
    COLLAPSES,
]
_FLOAT_COLUMNS = (
    *summaries.OBSERVABLES,
    *summaries.AT_HALF_TIME,
    *summaries.EARLY_ACCURACIES,
    START_ACCURACY,
    COLLAPSED_SHARE,
    summaries.STEADY,
)


@dataclass(frozen=True)
class Tables:
    """A sweep's results, as pandas tables. `fss.load_tables` returns it.

    All but `provenance` name a row's condition in the columns `sweep`, `variant`, `operation`, `p`,
    `fraction`, `weight_decay` and `start`, and in one for each scanned setting, such as
    `model.width`.

    Attributes:
        seeds: A row for each seed of every finished condition, as in `seeds.csv`. It has each
            observable's final value, the `steps` trained, the `phase`, and `fit_step`,
            `generalise_step` and `grok_step`, which are empty where the event never happened.
        conditions: A row for each condition that the sweep asks for, as in `conditions.csv`. It has
            the number of `seeds`, the `state` ("done", "unfinished" or "damaged"), the `file`, and
            statistics over seeds, such as `htc_mean` and `grok_share`.
        curves: A row for each finished condition at up to 80 values of `step`. It has the means of
            `train_accuracy`, `test_accuracy`, `htc` and `fourier` over the seeds that did not
            diverge. For both accuracies and losses it also has the 10th, 50th and 90th percentile,
            as in `test_loss_low`, `test_loss_median` and `test_loss_high`.
        provenance: A row for each attempt at training a finished condition, with the condition's
            `key` and what the attempt recorded of its machine, software and time.
        single_seeds: A small sample of single runs, with a row for each `seed` and `step`. It holds
            thinned accuracies and `htc` of only 8 seeds, at only 3 conditions of each grid. For
            every log of every seed, use `fss.load_curves`.
        entries: The sweep's entry, which is a condition with its number of seeds, for each row of
            `conditions`.
        axes: The columns that are the size and the control, unless a report names others.
    """

    seeds: pd.DataFrame
    conditions: pd.DataFrame
    curves: pd.DataFrame
    provenance: pd.DataFrame
    single_seeds: pd.DataFrame = field(default_factory=pd.DataFrame)
    entries: tuple[Entry, ...] = field(default=(), repr=False)
    axes: Axes = Axes()


def aggregate(root: Path, sweep: Manifest) -> tuple[Tables, int]:
    """Write the sweep's tables. Return them, and the number of conditions that were newly read."""
    collected = results.collect(root, sweep)
    tables = _assemble(root, sweep, collected)
    _store(root, sweep, collected, tables)
    return tables, len(collected.newly_read)


def load(root: Path, sweep: Manifest) -> Tables:
    """Return the sweep's tables, and write them too if the root is writable."""
    collected = results.collect(root, sweep)
    tables = _assemble(root, sweep, collected)
    try:
        _store(root, sweep, collected, tables)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
    return tables


def read(root: Path, sweep: Manifest) -> Tables:
    """Return the sweep's tables, and write nothing."""
    return _assemble(root, sweep, results.collect(root, sweep))


def joint_provenance(sweeps: list[Tables]) -> pd.DataFrame:
    """List each attempt of several sweeps once, although conditions may be shared or inherited."""
    attempts = pd.concat([tables.provenance for tables in sweeps], ignore_index=True)
    return attempts.drop_duplicates(["file", "date", "first_step"]) if len(attempts) else attempts


def _store(root: Path, sweep: Manifest, collected: Results, tables: Tables) -> None:
    """Write the summaries, `seeds.csv` and `conditions.csv`, each only if it has changed.

    The summaries are written first and never lose a seed, so the tables can always be made again.
    """
    path = layout.summaries(root, sweep.name)
    new = {
        key: summary
        for key, summary in collected.finished.items()
        if summary is not collected.kept.get(key)
        if kept_results.may_replace(summary, collected.kept.get(key))
    }
    if new or collected.damage or (collected.kept and not fresh.exists(path)):
        kept_results.add(root, sweep.name, new)
    for name in ("seeds", "conditions"):
        path = layout.table(root, sweep.name, name)
        text = _as_csv(getattr(tables, name))
        if not fresh.exists(path) or path.read_bytes() != text:
            atomic.replace(path, text)


def _as_csv(table: pd.DataFrame) -> bytes:
    texts = table.select_dtypes(exclude=["number", "bool"])
    safe = {
        name: column.map({value: cells.escaped(str(value)) for value in column.dropna().unique()})
        for name, column in texts.items()
    }
    return str(table.assign(**safe).to_csv(index=False)).encode()


def _rows(keys: dict[str, Any], columns: dict[str, list[float]]) -> list[dict[str, Any]]:
    """Turn columns into rows, and add `keys` to each."""
    return [
        keys | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ]


def _assemble(root: Path, sweep: Manifest, collected: Results) -> Tables:
    """Build the tables from the summaries, and from any observables measured after training."""
    conditions = pd.DataFrame(
        [_condition_row(root, sweep, entry, collected) for entry in sweep.entries]
    )
    of_condition = [*CONDITION_KEYS, START, *scanned_in(conditions)]
    seeds = _seed_table(root, sweep, collected, conditions)
    conditions = conditions.merge(by_condition(seeds), on=of_condition, how="left")
    file_states = [collected.file_states[entry.condition.key] for entry in sweep.entries]
    conditions.insert(conditions.columns.get_loc("phase") + 1, "file_state", file_states)

    examples = set(results.examples(sweep, collected))
    curves = []
    single_seeds = []
    attempts = []
    for entry, summary in _finished(sweep, collected):
        keys = Chosen(sweep.name, entry).coordinates
        curves += _rows(keys, summary["curves"])
        if entry in examples:
            single_seeds += _rows(keys, summary.get("single_seeds", {}))
        attempts += _attempt_rows(root, entry, summary)
    has_chosen_axes = sweep.axes or sweep.is_campaign
    return Tables(
        seeds=seeds,
        conditions=conditions,
        curves=pd.DataFrame(curves, columns=[*of_condition, "step", *summaries.CURVES]),
        provenance=pd.DataFrame(attempts),
        single_seeds=pd.DataFrame(single_seeds, columns=[*of_condition, *summaries.SINGLE_SEEDS]),
        entries=sweep.entries,
        axes=Axes(*sweep.axes) if has_chosen_axes else axes_of_design(conditions),
    )


def _finished(sweep: Manifest, collected: Results) -> Iterator[tuple[Entry, Summary]]:
    for entry in sweep.entries:
        if entry.condition.key in collected.finished:
            yield entry, collected.finished[entry.condition.key]


def _condition_row(root: Path, sweep: Manifest, entry: Entry, collected: Results) -> dict[str, Any]:
    key = entry.condition.key
    if collected.finished.get(key):
        state = "done"
    elif collected.file_states[key] == "damaged":
        state = "damaged"
    else:
        state = "unfinished"
    return Chosen(sweep.name, entry).coordinates | {
        "seeds": entry.seeds,
        "state": state,
        "file": str(layout.condition(root, entry.condition).relative_to(root)),
        "settings": _settings_text(entry),
    }


def _settings_text(entry: Entry) -> str:
    return json.dumps(entry.condition.changed_settings, separators=(",", ":"))


def _attempt_rows(root: Path, entry: Entry, summary: Summary) -> list[dict[str, Any]]:
    """List a condition's attempts. An inherited one names the file in which it was trained."""
    key = entry.condition.key
    file = layout.condition(root, entry.condition).relative_to(root)
    rows = []
    for attempt in map(condition_file.with_kernels, summary["provenance"]):
        trained_in = file.with_name(f"{attempt.get(condition_file.INHERITED, key)}.h5")
        rows.append({"file": str(trained_in)} | attempt | {"key": key})
    return rows


def _seed_table(
    root: Path, sweep: Manifest, collected: Results, conditions: pd.DataFrame
) -> pd.DataFrame:
    scanned = scanned_in(conditions)
    of_grid = ["sweep", "variant", "operation", "weight_decay", *scanned]
    is_done = conditions["state"].eq("done")
    is_complete = is_done.groupby([conditions[name] for name in of_grid]).all().to_dict()
    measured_later = measured.read(root, sweep.name)
    # Without running a user's code, the key cannot be had from the other columns.
    has_own_code = any(entry.condition.own_files for entry in sweep.entries)
    rows = []
    for entry, summary in _finished(sweep, collected):
        key = entry.condition.key
        shared = Chosen(sweep.name, entry).coordinates
        grid = tuple(shared[name] for name in of_grid)
        shared |= {"settings": _settings_text(entry), "complete": is_complete[grid]}
        if has_own_code:
            shared["key"] = key
        of_entry = [row | shared for row in summary["seeds"][: entry.seeds]]
        for name, column in measured_later.items():
            for row, value in zip(of_entry, column.values.get(key, ()), strict=False):
                row[name] = value
        rows += of_entry

    user_columns = _user_columns(sweep, collected, measured_later)
    columns = [*SEED_COLUMNS, *scanned, *user_columns]
    if has_own_code:
        columns.append("key")
    types = dict.fromkeys((*_FLOAT_COLUMNS, *user_columns), "float")
    types |= dict.fromkeys((*summaries.TIMES, COLLAPSES), "Int64")
    types |= dict(conditions.dtypes[[*CONDITION_KEYS, START, *scanned]])
    table = pd.DataFrame(rows, columns=columns).astype(types)
    if sweep.is_campaign:
        table[CAMPAIGN] = True
    return table


def _user_columns(sweep: Manifest, collected: Results, measured_later: Iterable[str]) -> list[str]:
    """Name the columns of the user's own observables, whether logged or measured after training."""
    arrays: set[str] = set()
    numbers: set[str] = set()
    for entry, summary in _finished(sweep, collected):
        # A seed that has final values has one for every observable that is not an array.
        if row := next((row for row in summary["seeds"] if "test_loss" in row), None):
            arrays |= entry.condition.observables.own_functions.keys() - row.keys()
            numbers |= row.keys()
    logged = dict.fromkeys(
        name
        for entry in sweep.entries
        for name in entry.condition.observables.own_functions
        if name in numbers or name not in arrays
    )
    only_later = [name for name in measured_later if name not in logged]
    return [*logged, *map(HALF.column, logged), *only_later]
