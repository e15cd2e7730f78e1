"""A sweep's tables, kept up to date with its condition files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fss import summaries
from observables import atomic, condition_file, grokking
from observables.condition_file import DamagedFileError
from observables.errors import UserError
from observables.manifest import Entry, Manifest

# Raise this whenever a summary's content changes, so that kept summaries are made again.
_SUMMARY_VERSION = 2
_KEPT = "summaries.json"

GRID_KEYS = ["sweep", "variant", "operation", "weight_decay"]
CONDITION_KEYS = ["sweep", "variant", "operation", "p", "fraction", "weight_decay"]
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


def aggregate(root: Path, sweep: Manifest) -> tuple[Tables, int]:
    """Write the sweep's tables. Also returns how many condition files had to be read."""
    folder = root / sweep.name
    kept = _kept_summaries(folder / _KEPT)
    found, problems = {}, {}
    for entry in sweep.entries:
        try:
            if summary := _summary(root, entry, kept.get(entry.condition.key)):
                found[entry.condition.key] = summary
        except DamagedFileError as error:
            problems[entry.condition.key] = str(error)
    if kept and not (root / condition_file.FOLDER).exists():
        raise UserError(
            f"{root / condition_file.FOLDER} is gone, so the tables of {sweep.name} are left as "
            f"they are; report on them with `python -m fss.report --table {folder / 'seeds.csv'}`"
        )
    tables = _assemble(root, sweep, found, problems)
    for name in ("seeds", "conditions"):
        path, text = folder / f"{name}.csv", getattr(tables, name).to_csv(index=False).encode()
        if not path.exists() or path.read_bytes() != text:
            atomic.replace(path, text)
    reread = sum(summary is not kept.get(key) for key, summary in found.items())
    if reread or len(found) != len(kept):
        atomic.replace(folder / _KEPT, json.dumps(found))
    return tables, reread


def by_condition(seeds: pd.DataFrame) -> pd.DataFrame:
    """Ensemble statistics of a seed table that has the `phase` and `grok_step` columns."""
    grokked = seeds["grok_step"].notna()
    flags = seeds.assign(grokked=grokked, diverged=seeds["phase"] == grokking.DIVERGED)
    return flags.groupby(CONDITION_KEYS, as_index=False).agg(
        diverged=("diverged", "sum"),
        htc_mean=("htc", "mean"),
        htc_std=("htc", "std"),
        grok_share=("grokked", "mean"),
        grok_step_mean=("grok_step", "mean"),
        phase=("phase", lambda labels: labels.mode()[0]),
    )


def joint_provenance(sweeps: list[Tables]) -> pd.DataFrame:
    """Every attempt once, although sweeps and variants may share a condition."""
    attempts = pd.concat([tables.provenance for tables in sweeps], ignore_index=True)
    return attempts.drop_duplicates(["file", "date", "first_step"]) if len(attempts) else attempts


def _kept_summaries(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _summary(root: Path, entry: Entry, kept: dict[str, Any] | None) -> dict[str, Any] | None:
    path = condition_file.path_of(root, entry.condition)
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
    planned, seeds, curves, provenance = [], [], [], []
    for entry in sweep.entries:
        c, summary = entry.condition, found.get(entry.condition.key)
        point = (sweep.name, entry.variant, c.operation, c.p, c.fraction, c.weight_decay)
        keys = dict(zip(CONDITION_KEYS, point, strict=True))
        settings = json.dumps(c.changed_settings, separators=(",", ":"))
        state = "done" if summary else "damaged" if c.key in problems else "unfinished"
        file = str(condition_file.path_of(root, c).relative_to(root))
        planned.append(
            keys | {"seeds": entry.seeds, "state": state, "file": file, "settings": settings}
        )
        if summary:
            seeds += [keys | row | {"settings": settings} for row in summary["seeds"]]
            points = zip(*summary["curves"].values(), strict=True)
            curves += [keys | dict(zip(summary["curves"], point, strict=True)) for point in points]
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
    )
