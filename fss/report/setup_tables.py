"""The report's tables of how a study was made: its settings, its rules and its software."""

import json

import pandas as pd

from fss.data.training_record import TrainingRecord
from fss.report import published
from fss.report.formats import Table
from fss.verdict.rules import Rules
from observables.experiment import architectures
from observables.experiment.pointers import is_pointer
from observables.experiment.settings import OPTIONS, RANDOM, default_of

_OF_SPECTRUM = ("head", "htc_eps", "ridge", "stop_logs", "stop_std")


def settings(records: list[TrainingRecord]) -> Table:
    """Tabulate each setting that was read: whether the paper states it, its default and values."""
    by_run: dict[str, list[TrainingRecord]] = {}
    for record in records:
        title = " ".join(filter(None, (record.sweep, record.variant, record.scan)))
        by_run.setdefault(title, []).append(record)
    changed = {path for record in records for path in record.settings or ()}
    options = sorted(path for path in changed if path.startswith(OPTIONS))
    is_assumed = published.ASSUMED | dict.fromkeys(options, True)
    all_start_at_random = all(
        record.start == RANDOM and not record.other_start for record in records
    )
    rows = []
    for path, assumed in is_assumed.items():
        if f"{path}." in OPTIONS or not any(_reads(record, path) for record in records):
            continue
        # Only a regression reads it, and a record does not say whether its task is one.
        is_set = path in changed or any(path in record.axes for record in records)
        if path == "observables.tolerance" and not is_set:
            continue
        if path.startswith("start.") and all_start_at_random:
            continue
        if any(path in record.axes for record in records):
            values = ["an axis"] * len(by_run)
        else:
            values = [_used(path, run) for run in by_run.values()]
        source = "assumed" if assumed else "stated"
        rows.append([path, source, json.dumps(default_of(path)), *values])
    return Table("settings", ["Setting", "In the paper", "Paper's value", *by_run], rows)


def _reads(record: TrainingRecord, path: str) -> bool:
    """Tell whether a setting has any effect on this grid's network, optimiser and logs."""
    kind = record.setting("model.kind")
    unused = [f"model.{name}" for name in architectures.unused_settings(kind)]
    if record.setting("model.init") == "normal":
        unused.append("model.position_std")
    optimiser = record.setting("training.optimiser")
    if optimiser not in ("adam", "adamw"):
        unused += ["training.betas", "training.eps"]
    if optimiser != "sgd":
        unused.append("training.momentum")
    if is_pointer(optimiser):
        unused.append("training.decay")
    if record.setting("training.sampling") == "full":
        unused.append("training.batch_size")
    if record.setting("data.probe") == "fixed":
        unused.append("data.probe_share")
    if not record.setting("observables.spectrum"):
        unused += [f"observables.{name}" for name in _OF_SPECTRUM]
    return path not in unused


def _used(path: str, records: list[TrainingRecord]) -> str:
    """Write the value of a setting, which may differ between grids and sizes."""
    texts = []
    for record in records:
        if not _reads(record, path):
            continue
        source = record.of_each_start[-1] if path.startswith("start.") else record
        if path in source.by_size:
            by_size = source.by_size[path].items()
            parts = [f"{value} at {source.sized_by} = {size:g}" for size, value in by_size]
            texts.append(", ".join(parts))
        else:
            texts.append(json.dumps(source.setting(path)))
    return "; ".join(dict.fromkeys(texts)) or "not used"


def rules(chosen: Rules) -> Table:
    rows = [[name, f"{value:g}"] for name, value in vars(chosen).items()]
    return Table("rules", ["Rule (all assumed)", "Value"], rows)


def provenance(attempts: pd.DataFrame) -> Table:
    """Tabulate the conditions, attempts and hours of each mix of software and device."""
    keys = ["code", "torch", "device", "precision", "kernels"]
    rows = [
        [
            *map(str, values),
            str(group["file"].nunique()),
            str(len(group)),
            f"{group['seconds'].sum() / 3600:.3g}",
        ]
        for values, group in attempts.groupby(keys)
    ]
    header = ["Code", "torch", "Device", "Precision", "Kernels"]
    header += ["Conditions", "Attempts", "Hours"]
    return Table("provenance", header, rows)
