"""From a preset or sweep file to the conditions it asks for."""

import dataclasses
import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from hpc.config import cost, toml_file
from observables.files import manifest
from observables.files.manifest import Entry, Manifest
from observables.settings import SECTIONS, Condition, Operation
from observables.support.errors import UserError
from observables.trajectory import Keep

PRESETS = "hpc.config.presets"
MAX_SEEDS = 1_000
MAX_CONDITIONS = 10_000
MAX_FILE_GB = 4
MAX_SNAPSHOT_GB = 2  # Every save writes them again, and must fit between TERM and KILL.
MAX_SNAPSHOTS = 200
MAX_MEMORY_GB = 64

Table = dict[str, Any]
_FIELDS = {"operations": "operation", "primes": "p", "fractions": "fraction"}


@dataclass(frozen=True)
class _SweepFile:
    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    name: str
    operations: tuple[Operation, ...] = ("add",)
    primes: tuple[int, ...] = (53, 59, 67, 79, 89, 97, 107, 113, 131, 149, 179, 211, 251)
    fractions: tuple[float, ...] = (0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6)
    weight_decays: tuple[float, ...] = (1.0,)
    seeds: int = 50
    keep: Keep = "all"
    snapshots: tuple[int, ...] = ()
    data: Table = field(default_factory=dict)
    model: Table = field(default_factory=dict)
    training: Table = field(default_factory=dict)
    observables: Table = field(default_factory=dict)
    variants: dict[str, dict[str, Table]] = field(default_factory=dict)


def load(name_or_path: str, narrowing: Table | None = None) -> Manifest:
    """Read and check a sweep. `narrowing` replaces top-level keys, as the command's flags do."""
    document = toml_file.read(name_or_path, PRESETS, "sweep")
    try:
        values = {"name": Path(name_or_path).stem} | document | (narrowing or {})
        sweep = toml_file.validate(_SweepFile, values)
        return Manifest(manifest.check_name(sweep.name), tuple(_entries(sweep)))
    except UserError as error:
        raise UserError(f"{name_or_path}: {error}") from error


def is_file_or_preset(name_or_path: str) -> bool:
    return name_or_path.lower() in toml_file.packaged_names(PRESETS) or Path(name_or_path).is_file()


def narrowed(submitted: Manifest, narrowing: Table) -> Manifest:
    """A submitted sweep with its lists replaced, as `load` does for a file."""
    given = toml_file.validate(_SweepFile, {"name": submitted.name} | narrowing)
    _check_seeds(given.seeds)
    axes = {field: getattr(given, axis) for axis, field in _FIELDS.items() if axis in narrowing}
    entries = {}
    for entry in submitted.entries:
        seeds = given.seeds if "seeds" in narrowing else entry.seeds
        for values in itertools.product(*axes.values()):
            condition = dataclasses.replace(entry.condition, **dict(zip(axes, values, strict=True)))
            new = dataclasses.replace(entry, condition=condition, seeds=seeds)
            _check_size(new)
            entries[entry.variant, condition] = new
            _check_count(len(entries))
    return Manifest(submitted.name, tuple(entries.values()))


def merge(earlier: Manifest, narrowed: Manifest) -> Manifest:
    """Add a narrowed submission to what the sweep already holds at the same settings."""
    settings = {entry.variant: entry.condition.changed_settings for entry in narrowed.entries}
    merged = {
        (entry.variant, entry.condition): entry
        for entry in earlier.entries
        if entry.condition.changed_settings == settings.get(entry.variant)
    }
    for entry in narrowed.entries:
        old = merged.get((entry.variant, entry.condition), entry)
        merged[entry.variant, entry.condition] = max(entry, old, key=lambda e: e.seeds)
    return Manifest(narrowed.name, tuple(merged.values()))


def _entries(sweep: _SweepFile) -> list[Entry]:
    _check_seeds(sweep.seeds)
    variants = sweep.variants or {"": {}}
    count, axes = len(variants), []
    for axis in ("operations", "primes", "fractions", "weight_decays"):
        if not (values := getattr(sweep, axis)):
            raise UserError(f"{axis} is empty; give at least one value")
        axes.append(sorted(set(values)))
        count *= len(axes[-1])
    _check_count(count)
    if len(snapshots := sorted(set(sweep.snapshots))) > MAX_SNAPSHOTS:
        raise UserError(f"{len(snapshots):,} snapshots are over the limit of {MAX_SNAPSHOTS}")
    entries = []
    for variant, overrides in variants.items():
        if sweep.variants:
            manifest.check_name(variant)
        sections = _sections(sweep, variant, overrides)
        for point in itertools.product(*axes):
            condition = Condition(*point, **sections)
            own = tuple(step for step in snapshots if step <= condition.training.max_steps)
            entries.append(Entry(condition, sweep.seeds, variant, sweep.keep, own))
            _check_size(entries[-1])
    last = max(entry.condition.training.max_steps for entry in entries)
    if wrong := [step for step in snapshots if not 0 <= step <= last]:
        raise UserError(f"snapshots: step {wrong[0]} is outside training, 0 to max_steps = {last}")
    return entries


def _sections(sweep: _SweepFile, variant: str, overrides: dict[str, Table]) -> Table:
    if unknown := sorted(set(overrides) - set(SECTIONS)):
        raise UserError(
            f"unknown key {unknown[0]!r} in variant {variant}; a variant may hold the tables "
            + ", ".join(SECTIONS)
        )
    kinds = {item.name: type(item.default) for item in dataclasses.fields(Condition)}
    where = f"variant {variant}, " if variant else ""
    return {
        name: toml_file.validate(
            kinds[name], getattr(sweep, name) | overrides.get(name, {}), f"{where}[{name}] "
        )
        for name in SECTIONS
    }


def _check_seeds(seeds: int) -> None:
    if not 1 <= seeds <= MAX_SEEDS:
        raise UserError(f"seeds = {seeds} is outside its limits, 1 to {MAX_SEEDS}")


def _check_count(count: int) -> None:
    if count > MAX_CONDITIONS:
        raise UserError(f"{count:,} conditions are over the limit of {MAX_CONDITIONS:,}; split it")


def _check_size(entry: Entry) -> None:
    if (size := (cost.log_bytes(entry) + cost.checkpoint_bytes(entry)) / 1e9) > MAX_FILE_GB:
        raise UserError(
            f"{entry.label} would need a file of {size:.1f} GB, over the limit of "
            f"{MAX_FILE_GB} GB; lower seeds, max_steps or the model's size, or raise log_every"
        )
    if (size := cost.snapshot_bytes(entry) / 1e9) > MAX_SNAPSHOT_GB:
        raise UserError(
            f"the snapshots of {entry.label} would take {size:.1f} GB, over the limit of "
            f"{MAX_SNAPSHOT_GB} GB; ask for fewer snapshots or seeds"
        )
    if (size := cost.activation_bytes(entry) / 1e9) > MAX_MEMORY_GB:
        raise UserError(
            f"{entry.label} would need about {size:.0f} GB of memory, over the limit of "
            f"{MAX_MEMORY_GB} GB; lower seeds, batch_size, the prime or the model's size"
        )
