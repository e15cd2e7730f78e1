"""The keys of a sweep file, and its grids. `sections.py` reads the settings in its tables."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from hpc.sweeps import toml_file
from hpc.sweeps.letter_case import Table
from observables.experiment import limits, protocols
from observables.experiment.entry import Keep
from observables.experiment.pointers import Pointer, is_pointer
from observables.experiment.settings import (
    GENERALISED,
    MAX_PRIME,
    NUMERIC_SETTINGS,
    OPTIONS,
    RANDOM,
    SECTIONS,
    Start,
    can_be_scanned,
    is_prime,
    start_named,
)
from observables.store import manifest
from observables.support.errors import UserError

_DECAYS = "weight_decays"
_SIZE_KEYS = ("primes", "sizes")
_COARSE_PRIMES = (53, 59, 67, 79, 89, 97, 107, 113, 131, 149, 179, 211, 251)


@dataclass(frozen=True)
class SweepFile:
    """The top-level keys of a sweep file, which docs/sweeps.md explains."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    name: str
    protocol: protocols.Protocol = protocols.DEFAULT
    operations: tuple[str, ...] = ("add",)
    primes: tuple[int, ...] | None = None
    sizes: tuple[int, ...] | None = None
    fractions: tuple[float, ...] = (0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6)
    weight_decays: tuple[float, ...] = (1.0,)
    starts: tuple[str, ...] = (RANDOM,)
    seeds: int = 50
    generalised_seeds: int | None = None
    keep: Keep = "all"
    snapshots: tuple[int, ...] = ()
    files: tuple[str, ...] = ()
    data: Table = field(default_factory=dict)
    model: Table = field(default_factory=dict)
    training: Table = field(default_factory=dict)
    observables: Table = field(default_factory=dict)
    start: Table = field(default_factory=dict)
    variants: dict[str, Table] = field(default_factory=dict)
    scan: dict[str, tuple[int | float, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.primes is not None and self.sizes is not None:
            raise UserError("give either primes or sizes, not both")
        for p in self.primes or ():
            if not 2 <= p <= MAX_PRIME:
                raise UserError(f"primes: {p} is outside the limits, 3 to {MAX_PRIME}")
            if not is_prime(p):
                raise UserError(f"primes: {p} is composite, not prime; to use it, write sizes")
        if unknown := [path for path in self.scan if not can_be_scanned(path)]:
            raise UserError(
                f"[scan] {unknown[0]!r} is no numeric setting. Weight decays, fractions and sizes "
                f"have lists of their own, and the settings are: {', '.join(NUMERIC_SETTINGS)}, "
                f"{'NAME and '.join(OPTIONS)}NAME"
            )
        lists = {
            name: getattr(self, name)
            for name in ("operations", "primes", "sizes", "fractions", "weight_decays", "starts")
        }
        if empty := [name for name, values in (lists | self.scan).items() if values == ()]:
            raise UserError(f"{empty[0]} is empty; give at least one value")
        if unknown := [name for name in self.starts if start_named(name) is None]:
            raise UserError(f'starts: {unknown[0]!r} is not "{RANDOM}" or "{GENERALISED}"')
        for variant, overrides in self.variants.items():
            manifest.check_name(variant)
            for key, value in overrides.items():
                if key != _DECAYS and not (key in SECTIONS and isinstance(value, dict)):
                    raise UserError(
                        f"unknown key {key!r} in variant {variant}; a variant may hold {_DECAYS} "
                        "and the tables " + ", ".join(SECTIONS)
                    )

    def weight_decays_of(self, variant: str) -> list[float]:
        """Return a variant's own weight decays, or else the sweep's."""
        decays = self.weight_decays
        overrides = self.variants.get(variant, {})
        if _DECAYS in overrides:
            given = {_DECAYS: overrides[_DECAYS]}
            decays = check_keys(given, f"variant {variant}, ").weight_decays
        return sorted(set(decays))

    @property
    def all_starts(self) -> list[Start]:
        listed = {start_named(name) for name in self.starts}
        return [start for start in (RANDOM, GENERALISED) if start in listed]

    @property
    def all_sizes(self) -> list[int]:
        return sorted(set(self.primes or self.sizes or _COARSE_PRIMES))

    @property
    def all_operations(self) -> list[str]:
        return sorted({_with_clean_path(operation) for operation in self.operations})

    @property
    def all_variants(self) -> dict[str, Table]:
        """Each variant's overrides, by its name. A sweep without variants has one, unnamed."""
        return self.variants or {"": {}}


@dataclass(frozen=True)
class FileGrid:
    """One grid of a sweep file: its keys, and its tables `[fractions]` and `[seeds]`, if any."""

    keys: SweepFile
    fractions_by_size: dict[int, tuple[float, ...]]
    seeds_by_size: Table

    @property
    def operations(self) -> list[str]:
        return self.keys.all_operations

    @property
    def sizes(self) -> list[int]:
        return self.keys.all_sizes

    def fractions_at(self, size: int) -> list[float]:
        return sorted(set(self._listed_at(size)))

    def seeds_at(self, size: int, fraction: float) -> int:
        if not self.seeds_by_size:
            return self.keys.seeds
        fractions = self._listed_at(size)
        if fraction not in fractions:
            raise UserError(
                "[seeds] is for the file's own fractions; with --fractions, give --seeds too"
            )
        counts = self.seeds_by_size.get(str(size))
        if not (isinstance(counts, list) and list(map(type, counts)) == [int] * len(fractions)):
            raise UserError(
                f"[seeds] needs a list for the size {size}, with a whole number for each of its "
                f"{len(fractions)} fractions"
            )
        pairs = zip(fractions, counts, strict=True)
        return int(max(count for listed, count in pairs if listed == fraction))

    def _listed_at(self, size: int) -> tuple[float, ...]:
        if self.fractions_by_size and size not in self.fractions_by_size:
            raise UserError(f"[fractions] has no list for the size {size}")
        return self.fractions_by_size.get(size, self.keys.fractions)


def split_into_grids(document: Table) -> Iterator[Table]:
    """Yield a whole document for each of a sweep file's `[[grids]]`. A file without any has one."""
    top = dict(document)
    grids = top.pop("grids", [{}])
    if not (isinstance(grids, list) and grids and all(isinstance(grid, dict) for grid in grids)):
        raise UserError("grids must be one or more tables, each under the heading [[grids]]")
    if any("name" in grid for grid in grids):
        raise UserError("a grid has no name of its own; give name at the top of the file")
    limits.check_count(len(grids))
    return (_laid_over(top, grid) for grid in grids)


def _laid_over(top: Table, grid: Table) -> Table:
    """Override the top level's keys. The settings of a section are overridden one by one."""
    if grid.keys() & _SIZE_KEYS:
        top = {key: value for key, value in top.items() if key not in _SIZE_KEYS}
    whole = top | grid
    for name in SECTIONS:
        if isinstance(top.get(name), dict) and isinstance(grid.get(name), dict):
            whole[name] = merged(top[name], grid[name])
    return whole


def parse(document: Table) -> FileGrid:
    """Check the document of one grid of a sweep file."""
    values = dict(document)
    if isinstance(values.get("scan"), dict):
        values["scan"] = _parse_scan(values["scan"])

    seeds_by_size = {}
    if isinstance(values.get("seeds"), dict):
        seeds_by_size = values.pop("seeds")

    fractions_by_size = {}
    if isinstance(values.get("fractions"), dict):
        fractions_by_size = _parse_fractions(values.pop("fractions"))
        if not values.keys() & _SIZE_KEYS:
            values["sizes"] = list(fractions_by_size)

    keys = toml_file.validate(SweepFile, values)
    if keys.start and "starts" not in values:
        raise UserError(
            f'[start] has no effect without a {GENERALISED} start; add starts = ["{RANDOM}", '
            f'"{GENERALISED}"]'
        )
    return FileGrid(keys, fractions_by_size, seeds_by_size)


def check_keys(values: Table, where: str = "") -> SweepFile:
    """Check some top-level keys by themselves. The others get their defaults."""
    return toml_file.validate(SweepFile, {"name": ""} | values, where)


def _parse_scan(table: Table) -> Table:
    scan = by_dotted_paths(table)
    for path, values in scan.items():
        if not isinstance(values, list):
            continue  # The check of the whole file says what is wrong with it.
        if any(isinstance(value, str | bool | list) for value in values):
            raise UserError(
                f"[scan] {path} must list numbers; to compare other values, give each a table "
                "under [variants]"
            )
    return scan


def _parse_fractions(table: Table) -> dict[int, tuple[float, ...]]:
    by_size = {}
    for size, fractions in table.items():
        if not size.isdecimal():
            raise UserError(f"[fractions] has a list for each size, and {size!r} is no size")
        by_size[int(size)] = check_keys({"fractions": fractions}).fractions
    return by_size


def by_dotted_paths(table: Table, prefix: str = "") -> Table:
    """Flatten a table. TOML reads a dotted key that has no quotation marks as a nested table."""
    flat: Table = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flat |= by_dotted_paths(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def lies_within(path: str, setting: str) -> bool:
    """Whether a dotted path is this setting's, or that of a part of it, such as one option."""
    return path == setting or path.startswith(f"{setting}.")


def merged(section: Table, overrides: Table) -> Table:
    """Override a section's settings. The options of a user's class are overridden one by one."""
    result = section | overrides
    if isinstance(section.get("options"), dict) and isinstance(overrides.get("options"), dict):
        result["options"] = section["options"] | overrides["options"]
    return result


def _with_clean_path(operation: str) -> str:
    if not is_pointer(operation):
        return operation
    pointer = Pointer.parse(operation)
    return f"{posixpath.normpath(pointer.file)}:{pointer.name}"
