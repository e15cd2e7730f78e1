"""A sweep's tables, kept up to date with its condition files."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from fss.data import summaries
from fss.data.ensembles import CONDITION_KEYS, by_condition
from observables.files import atomic, condition_file, layout
from observables.files.condition_file import DamagedFileError
from observables.files.manifest import Entry, Manifest
from observables.support.errors import UserError

# Raise this whenever a summary's content changes, so that kept summaries are made again.
_SUMMARY_VERSION = 2

GRID_KEYS = ["sweep", "variant", "operation", "weight_decay"]
SEED_COLUMNS = [
    *CONDITION_KEYS,
    "seed",
    *summaries.OBSERVABLES,
    "grok_step",
    "steps",
    "phase",
    "complete",
    "settings",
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


def aggregate(root: Path, sweep: Manifest) -> tuple[Tables, int]:
    """Write the sweep's tables. Also returns how many condition files had to be read."""
    kept = _kept_summaries(layout.summaries(root, sweep.name))
    found, problems = {}, {}
    for entry in sweep.entries:
        try:
            if summary := _summary(root, entry, kept.get(entry.condition.key)):
                found[entry.condition.key] = summary
        except DamagedFileError as error:
            problems[entry.condition.key] = str(error)
    if kept and not layout.conditions(root).exists():
        raise UserError(
            f"{layout.conditions(root)} is gone, so the tables of {sweep.name} are left as "
            f"they are; report on them with `python -m fss.report --table "
            f"{layout.table(root, sweep.name, 'seeds')}`"
        )
    for entry in _examples(entry for entry in sweep.entries if entry.condition.key in found):
        if "single_seeds" not in (summary := found[entry.condition.key]):
            logs = summaries.single_seeds(layout.condition(root, entry.condition), entry)
            found[entry.condition.key] = summary | {"single_seeds": logs}
    tables = _assemble(root, sweep, found, problems)
    for name in ("seeds", "conditions"):
        path = layout.table(root, sweep.name, name)
        text = getattr(tables, name).to_csv(index=False).encode()
        if not path.exists() or path.read_bytes() != text:
            atomic.replace(path, text)
    reread = sum(summary is not kept.get(key) for key, summary in found.items())
    if reread or len(found) != len(kept):
        atomic.replace(layout.summaries(root, sweep.name), json.dumps(found))
    return tables, reread


def joint_provenance(sweeps: list[Tables]) -> pd.DataFrame:
    """Every attempt once, although sweeps and variants may share a condition."""
    attempts = pd.concat([tables.provenance for tables in sweeps], ignore_index=True)
    return attempts.drop_duplicates(["file", "date", "first_step"]) if len(attempts) else attempts


def _examples(finished: Iterable[Entry]) -> list[Entry]:
    """In each grid, the largest prime's lowest, middle and highest fraction."""
    grids, chosen = defaultdict(list), []
    for entry in finished:
        grids[entry.variant, entry.condition.operation, entry.condition.weight_decay].append(entry)
    for entries in grids.values():
        p = max(entry.condition.p for entry in entries)
        row = sorted((e for e in entries if e.condition.p == p), key=lambda e: e.condition.fraction)
        chosen += [row[place] for place in sorted({0, len(row) // 2, len(row) - 1})]
    return chosen


def _rows(keys: dict[str, Any], columns: dict[str, list[float]]) -> list[dict[str, Any]]:
    return [
        keys | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    ]


def _kept_summaries(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _summary(root: Path, entry: Entry, kept: dict[str, Any] | None) -> dict[str, Any] | None:
    path = layout.condition(root, entry.condition)
    if not path.exists():
        return None
    status = path.stat()
    stamp = [_SUMMARY_VERSION, status.st_size, status.st_mtime_ns, entry.seeds]
    if kept and kept["stamp"] == stamp:
        return kept
    # Half a condition would be a biased sample: the seeds that end first are those that grok.
    if not condition_file.read_progress(path, entry.condition, entry.seeds).done:
        return None
    return {"stamp": stamp, **summaries.summarise(path, entry)}


def _assemble(
    root: Path, sweep: Manifest, found: dict[str, Any], problems: dict[str, str]
) -> Tables:
    planned, seeds, curves, provenance, single_seeds = [], [], [], [], []
    examples = _examples(entry for entry in sweep.entries if entry.condition.key in found)
    for entry in sweep.entries:
        c, summary = entry.condition, found.get(entry.condition.key)
        point = (sweep.name, entry.variant, c.operation, c.p, c.fraction, c.weight_decay)
        keys = dict(zip(CONDITION_KEYS, point, strict=True))
        settings = json.dumps(c.changed_settings, separators=(",", ":"))
        state = "done" if summary else "damaged" if c.key in problems else "unfinished"
        file = str(layout.condition(root, c).relative_to(root))
        planned.append(
            keys | {"seeds": entry.seeds, "state": state, "file": file, "settings": settings}
        )
        if summary:
            seeds += [keys | row | {"settings": settings} for row in summary["seeds"]]
            curves += _rows(keys, summary["curves"])
            if entry in examples:
                single_seeds += _rows(keys, summary["single_seeds"])
            provenance += [{"file": file} | attempt for attempt in summary["provenance"]]
    conditions = pd.DataFrame(planned)
    complete = (
        conditions["state"].eq("done").groupby([conditions[k] for k in GRID_KEYS]).all().to_dict()
    )
    for row in seeds:
        row["complete"] = complete[tuple(row[key] for key in GRID_KEYS)]
    kinds = dict.fromkeys(summaries.OBSERVABLES, "float") | {"grok_step": "Int64"}
    table = pd.DataFrame(seeds, columns=SEED_COLUMNS).astype(
        kinds | dict(conditions.dtypes[CONDITION_KEYS])
    )
    return Tables(
        table,
        conditions.merge(by_condition(table), on=CONDITION_KEYS, how="left"),
        pd.DataFrame(curves, columns=[*CONDITION_KEYS, "step", *summaries.CURVES]),
        pd.DataFrame(provenance),
        pd.DataFrame(single_seeds, columns=[*CONDITION_KEYS, *summaries.SINGLE_SEEDS]),
    )
