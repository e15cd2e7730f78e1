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
    known: dict[str, list[TrainingRecord]] = {}
    for each in records:
        name = " ".join(filter(None, (each.sweep, each.variant, each.scan)))
        known.setdefault(name, []).append(each)
    rows = []
    options = sorted({x for each in records for x in each.settings or () if x.startswith(OPTIONS)})
    for path, assumed in (published.ASSUMED | dict.fromkeys(options, True)).items():
        if f"{path}." == OPTIONS or not any(_reads(each, path) for each in records):
            continue
        if path.startswith("start.") and all(
            x.start == RANDOM and not x.other_start for x in records
        ):
            continue
        texts = [json.dumps(default_of(path)), *(_used(path, own) for own in known.values())]
        if any(path in each.axes for each in records):
            texts[1:] = ["an axis"] * len(known)
        rows.append([path, "assumed" if assumed else "stated", *texts])
    return Table("settings", ["Setting", "In the paper", "Paper's value", *known], rows)


def _reads(record: TrainingRecord, path: str) -> bool:
    """Tell whether a setting has any effect on this grid's network, optimiser and logs."""
    unused = [f"model.{x}" for x in architectures.unused_settings(record.setting("model.kind"))]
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
    if not (records := [each for each in records if _reads(each, path)]):
        return "not used"
    of_start = (each.of_each_start[-1] if path.startswith("start.") else each for each in records)
    texts = (
        ", ".join(f"{value} at {each.sized_by} = {x:g}" for x, value in each.by_size[path].items())
        if path in each.by_size
        else json.dumps(each.setting(path))
        for each in of_start
    )
    return "; ".join(dict.fromkeys(texts))


def rules(chosen: Rules) -> Table:
    rows = [[name, f"{value:g}"] for name, value in vars(chosen).items()]
    return Table("rules", ["Rule (all assumed)", "Value"], rows)


def provenance(attempts: pd.DataFrame) -> Table:
    """Tabulate the conditions, attempts and hours of each mix of software and device."""
    keys = ["code", "torch", "device", "precision", "kernels"]
    rows = [
        [
            *map(str, values),
            str(g["file"].nunique()),
            str(len(g)),
            f"{g['seconds'].sum() / 3600:.3g}",
        ]
        for values, g in attempts.groupby(keys)
    ]
    header = ["Code", "torch", "Device", "Precision", "Kernels"]
    header += ["Conditions", "Attempts", "Hours"]
    return Table("provenance", header, rows)
