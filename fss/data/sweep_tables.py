"""A sweep's tables, kept up to date with its condition files."""

import errno
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fss.data import results, summaries
from fss.data.ensembles import CONDITION_KEYS, by_condition, scanned_in
from fss.data.results import Results
from fss.data.time_cuts import HALF
from observables.files import atomic, condition_file, layout, measured
from observables.files.manifest import Entry, Manifest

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
]


@dataclass(frozen=True)
class Tables:
    seeds: pd.DataFrame
    """A row per seed of every finished condition."""
    conditions: pd.DataFrame
    """A row per condition that the sweep asks for, finished or not."""
    curves: pd.DataFrame
    """Means over seeds against the training step."""
    provenance: pd.DataFrame
    """A row per attempt at training a finished condition."""
    single_seeds: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The first seeds' own logs, at a few conditions of each grid."""
    entries: tuple[Entry, ...] = field(default=(), repr=False)
    """One for each row of `conditions`."""


def aggregate(root: Path, sweep: Manifest) -> tuple[Tables, int]:
    """Write the sweep's tables. Also returns how many condition files had to be read."""
    found = results.collect(root, sweep)
    tables = _assemble(root, sweep, found)
    _store(root, sweep, found, tables)
    return tables, len(found.newly_read)


def load(root: Path, sweep: Manifest) -> Tables:
    """The same tables, from a root that need not be writable."""
    found = results.collect(root, sweep)
    tables = _assemble(root, sweep, found)
    try:
        _store(root, sweep, found, tables)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
    return tables


def read(root: Path, sweep: Manifest) -> Tables:
    """The same, with nothing written."""
    return _assemble(root, sweep, results.collect(root, sweep))


def joint_provenance(sweeps: list[Tables]) -> pd.DataFrame:
    """Every attempt once, although conditions may be shared, or inherit from each other."""
    attempts = pd.concat([tables.provenance for tables in sweeps], ignore_index=True)
    return attempts.drop_duplicates(["file", "date", "first_step"]) if len(attempts) else attempts


def _store(root: Path, sweep: Manifest, found: Results, tables: Tables) -> None:
    """The summaries go first and lose no entry, so the tables can always be made again."""
    path = layout.summaries(root, sweep.name)
    is_new = any(summary is not found.kept.get(key) for key, summary in found.found.items())
    if is_new or (found.kept and not path.exists()):
        atomic.replace(path, json.dumps(found.kept | found.found))
    for name in ("seeds", "conditions"):
        path = layout.table(root, sweep.name, name)
        text = getattr(tables, name).to_csv(index=False).encode()
        if not path.exists() or path.read_bytes() != text:
            atomic.replace(path, text)


def _rows(keys: dict[str, Any], columns: dict[str, list[float]]) -> list[dict[str, Any]]:
    return [
        keys | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ]


def _assemble(root: Path, sweep: Manifest, found: Results) -> Tables:
    planned, seeds, curves, provenance, single_seeds = [], [], [], [], []
    examples, later = set(results.examples(sweep, found)), measured.read(root, sweep.name)
    has_own_code = any(entry.condition.own_files for entry in sweep.entries)
    for entry in sweep.entries:
        c, summary = entry.condition, found.found.get(entry.condition.key)
        point = (sweep.name, entry.variant, c.operation, c.p, c.fraction, c.weight_decay)
        keys = dict(zip(CONDITION_KEYS, point, strict=True)) | entry.scan
        settings = json.dumps(c.changed_settings, separators=(",", ":"))
        state = "damaged" if found.file_states[c.key] == "damaged" else "unfinished"
        file = layout.condition(root, c).relative_to(root)
        about = {"seeds": entry.seeds, "state": "done" if summary else state, "file": str(file)}
        planned.append(keys | about | {"settings": settings})
        if summary is None:
            continue
        # Without running a user's code, the key cannot be had from the other columns.
        identity = {"settings": settings} | ({"key": c.key} if has_own_code else {})
        rows = [row | keys | identity for row in summary["seeds"][: entry.seeds]]
        for name, by_key in later.items():
            for row, value in zip(rows, by_key.get(c.key, ()), strict=False):
                row[name] = value
        seeds += rows
        curves += _rows(keys, summary["curves"])
        if entry in examples:
            single_seeds += _rows(keys, summary.get("single_seeds", {}))
        for attempt in map(condition_file.with_kernels, summary["provenance"]):
            trained_in = file.with_name(f"{attempt.get(condition_file.INHERITED, c.key)}.h5")
            provenance.append({"file": str(trained_in)} | attempt | {"key": c.key})
    conditions = pd.DataFrame(planned)
    scanned = scanned_in(conditions)
    of_grid = ["sweep", "variant", "operation", "weight_decay", *scanned]
    complete = (
        conditions["state"].eq("done").groupby([conditions[k] for k in of_grid]).all().to_dict()
    )
    for row in seeds:
        row["complete"] = complete[tuple(row[key] for key in of_grid)]
    logged = dict.fromkeys(x for e in sweep.entries for x in e.condition.observables.own_functions)
    own = [*logged, *map(HALF.column, logged), *(name for name in later if name not in logged)]
    kinds = dict.fromkeys((*summaries.OBSERVABLES, *summaries.AT_HALF_TIME, *own), "float")
    kinds |= dict.fromkeys(summaries.TIMES, "Int64")
    of_condition = [*CONDITION_KEYS, *scanned]
    table = pd.DataFrame(
        seeds, columns=[*SEED_COLUMNS, *scanned, *own, *(["key"] if has_own_code else [])]
    )
    table = table.astype(kinds | dict(conditions.dtypes[of_condition]))
    if sweep.is_campaign:
        table["campaign"] = True
    conditions = conditions.merge(by_condition(table), on=of_condition, how="left")
    states = [found.file_states[entry.condition.key] for entry in sweep.entries]
    conditions.insert(conditions.columns.get_loc("phase") + 1, "file_state", states)
    return Tables(
        table,
        conditions,
        pd.DataFrame(curves, columns=[*of_condition, "step", *summaries.CURVES]),
        pd.DataFrame(provenance),
        pd.DataFrame(single_seeds, columns=[*of_condition, *summaries.SINGLE_SEEDS]),
        sweep.entries,
    )
