"""The keys of a sweep file, and the settings that its variants and its scan ask for."""

import itertools
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from hpc.sweeps import idle_settings, toml_file
from hpc.sweeps.own_code import OwnCode
from observables.column_names import is_reserved
from observables.experiment import protocols
from observables.experiment.condition import Condition
from observables.experiment.entry import Keep
from observables.experiment.pointers import Pointer, is_pointer
from observables.experiment.settings import (
    BY_SIZE,
    GENERALISED,
    MAX_PRIME,
    NUMERIC_SETTINGS,
    OPTIONS,
    RANDOM,
    SECTIONS,
    Start,
    can_be_scanned,
    default_of,
    is_prime,
    start_named,
)
from observables.store import manifest
from observables.support.errors import UserError

Table = dict[str, Any]

_DECAYS = "weight_decays"
_NAMED_CODE = ("model.kind", "training.optimiser", "training.loss", "training.schedule")
"""The settings whose value is either a built-in name or FILE.py:NAME."""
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
                f"have lists of their own, and the settings are: {', '.join(NUMERIC_SETTINGS)} and "
                f"{OPTIONS}NAME"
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
        if (own := self.variants.get(variant, {}).get(_DECAYS)) is not None:
            values = {"name": "", _DECAYS: own}
            decays = toml_file.validate(SweepFile, values, f"variant {variant}, ").weight_decays
        return sorted(set(decays))

    @property
    def all_starts(self) -> list[Start]:
        return [x for x in (RANDOM, GENERALISED) if x in map(start_named, self.starts)]

    @property
    def all_sizes(self) -> list[int]:
        return sorted(set(self.primes or self.sizes or _COARSE_PRIMES))

    @property
    def all_operations(self) -> list[str]:
        return sorted({_plain_or_pointer(each) for each in self.operations})

    def settings(
        self, sizes: Sequence[int], code: OwnCode
    ) -> Iterator[tuple[str, dict[int, Table]]]:
        """Yield each variant's name with its checked settings by size, at each scanned point."""
        for variant, overrides in (self.variants or {"": {}}).items():
            for point in itertools.product(*(sorted(set(each)) for each in self.scan.values())):
                tables = {x: merged(getattr(self, x), overrides.get(x, {})) for x in SECTIONS}
                for path, value in protocols.SETTINGS[self.protocol].items():
                    section, key = path.split(".")
                    tables[section].setdefault(key, value)
                for path, value in zip(self.scan, point, strict=True):
                    section, key, *option = path.split(".", 2)
                    scanned = {key: dict.fromkeys(option, value) if option else value}
                    tables[section] = merged(tables[section], scanned)
                if "kind" not in overrides.get("model", {}):
                    idle_settings.refuse_unmet(tables["model"])
                else:  # What the sweep gives for its own kind need not suit this one.
                    idle_settings.refuse_unmet(overrides["model"])
                where = f"variant {variant}, " if variant else ""
                yield variant, self._by_size(tables, sizes, where, code)

    def _by_size(
        self, tables: dict[str, Table], sizes: Sequence[int], where: str, code: OwnCode
    ) -> dict[int, Table]:
        """Check the settings of each size. They differ only where one is a table of sizes."""
        if not (given := _given_by_size(tables)):
            return dict.fromkeys(sizes, self._sections(tables, where, code))
        by_size = {}
        for size in sizes:
            own = {name: dict(table) for name, table in tables.items()}
            for path, values in given.items():
                if wrong := [key for key in values if not key.isdecimal()]:
                    raise UserError(
                        f"{where}[{path}] has a number for each size, and {wrong[0]!r} is no size"
                    )
                if str(size) not in values:
                    raise UserError(f"{where}[{path}] has no number for the size {size}")
                section, key = path.split(".")
                own[section][key] = values[str(size)]
            by_size[size] = self._sections(own, where, code)
        return by_size

    def _sections(self, tables: dict[str, Table], where: str, code: OwnCode) -> Table:
        for section, key in (path.split(".") for path in _NAMED_CODE):
            if isinstance(name := tables[section].get(key), str):
                is_own = is_pointer(name)
                tables[section][key] = str(code.pin(name)) if is_own else name.lower()
        for path in idle_settings.paths(tables):
            if scanned := [x for x in self.scan if f"{x}.".startswith(f"{path}.")]:
                raise UserError(
                    f"{where}[scan] {scanned[0]} has no effect on this network, optimiser, "
                    "sampling or probe"
                )
            section, key = path.split(".")
            tables[section].pop(key, None)
        if tables["model"].get("dropout") == 0:
            code.check_can_go_without_dropout(str(tables["model"].get("kind")))
        observables = tables["observables"]
        if isinstance(custom := observables.get("custom"), list):
            observables["custom"] = _own_observables(custom, code)
        if GENERALISED in self.all_starts and not any(tables["start"].values()):
            raise UserError(
                f'{where}a "{GENERALISED}" start needs the table [start], with the fraction and '
                "the steps of its first stage"
            )
        kinds = {name: type(getattr(Condition, name)) for name in SECTIONS}
        return {
            name: toml_file.validate(kinds[name], table, f"{where}[{name}] ")
            for name, table in tables.items()
        }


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
        return int(max(n for x, n in zip(fractions, counts, strict=True) if x == fraction))

    def _listed_at(self, size: int) -> tuple[float, ...]:
        if self.fractions_by_size and size not in self.fractions_by_size:
            raise UserError(f"[fractions] has no list for the size {size}")
        return self.fractions_by_size.get(size, self.keys.fractions)


def parse(document: Table) -> FileGrid:
    """Check the document of one grid of a sweep file."""
    values = dict(document)
    own_fractions = {}
    own_seeds = values.pop("seeds") if isinstance(values.get("seeds"), dict) else {}
    if isinstance(scan := values.get("scan"), dict):
        values["scan"] = _dotted(scan)
        for path, listed in values["scan"].items():
            if isinstance(listed, list) and any(isinstance(x, str | bool | list) for x in listed):
                raise UserError(
                    f"[scan] {path} must list numbers; to compare other values, give each a table "
                    "under [variants]"
                )
    if isinstance(values.get("fractions"), dict):
        for size, fractions in values.pop("fractions").items():
            if not size.isdecimal():
                raise UserError(f"[fractions] has a list for each size, and {size!r} is no size")
            own_fractions[int(size)] = toml_file.validate(
                SweepFile, {"name": "", "fractions": fractions}
            ).fractions
        if not values.keys() & {"primes", "sizes"}:
            values["sizes"] = list(own_fractions)
    sweep = toml_file.validate(SweepFile, values)
    if sweep.start and "starts" not in values:
        raise UserError(
            f'[start] has no effect without a {GENERALISED} start; add starts = ["{RANDOM}", '
            f'"{GENERALISED}"]'
        )
    return FileGrid(sweep, own_fractions, own_seeds)


def paths_by_size(grids: Iterable[SweepFile]) -> dict[str, tuple[str, ...]]:
    """Return for each variant the settings that a table of sizes gives, or that grids differ in."""
    given: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for grid in grids:
        for variant, overrides in (grid.variants or {"": {}}).items():
            for path in BY_SIZE:
                section, key = path.split(".")
                value = (getattr(grid, section) | overrides.get(section, {})).get(key)
                if section != "start" or GENERALISED in grid.all_starts:
                    given[variant][path].append(default_of(path) if value is None else value)
    return {
        variant: tuple(
            path
            for path, values in by_path.items()
            if any(isinstance(value, dict) or value != values[0] for value in values)
        )
        for variant, by_path in given.items()
    }


def _given_by_size(tables: dict[str, Table]) -> dict[str, Table]:
    """Return the settings whose value is a table of sizes, by their paths."""
    values = {f"{name}.{key}": x for name in SECTIONS for key, x in tables.get(name, {}).items()}
    return {path: values[path] for path in BY_SIZE if isinstance(values.get(path), dict)}


def merged(table: Table, overrides: Table) -> Table:
    """Override a section's settings. The options of a user's class are overridden one by one."""
    options = [each.get("options") for each in (table, overrides)]
    if isinstance(options[0], dict) and isinstance(options[1], dict):
        overrides = overrides | {"options": options[0] | options[1]}
    return table | overrides


def _dotted(scan: Table) -> Table:
    """Flatten `[scan]`. TOML reads a dotted key that has no quotation marks as a nested table."""
    flat: Table = {}
    for key, value in scan.items():
        inner = _dotted(value) if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else {f"{key}.{k}": x for k, x in inner.items()}
    return flat


def _plain_or_pointer(operation: str) -> str:
    """Normalise an operation: a built-in one to lower case, and a user's to a clean path."""
    if not is_pointer(operation):
        return operation.lower()
    pointer = Pointer.parse(operation)
    return f"{posixpath.normpath(pointer.file)}:{pointer.name}"


def _own_observables(texts: list[Any], code: OwnCode) -> list[str]:
    pointers = sorted({code.pin(str(text)) for text in texts})
    names = [pointer.name.lower() for pointer in pointers]
    if taken := [name for name in names if is_reserved(name) or names.count(name) > 1]:
        raise UserError(f"[observables] custom: the name {taken[0]} is taken; rename the function")
    return list(map(str, pointers))
