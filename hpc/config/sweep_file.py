"""The keys of a sweep file, and the settings that its variants and its scan ask for."""

import itertools
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from hpc.config import idle_settings, toml_file
from hpc.config.own_code import OwnCode
from observables import user_code
from observables.class_options import OPTIONS
from observables.condition import NUMERIC_SETTINGS, Condition, can_be_scanned
from observables.files import manifest
from observables.settings import BY_SIZE, GENERALISED, MAX_PRIME, RANDOM, SECTIONS, Start, is_prime
from observables.support.errors import UserError
from observables.trajectory import Keep, is_reserved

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
        if unknown := [name for name in self.starts if _start_named(name) is None]:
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
        return [x for x in (RANDOM, GENERALISED) if x in map(_start_named, self.starts)]

    @property
    def paths_by_size(self) -> set[str]:
        """The settings that the file, or one of its variants, gives for each size."""
        everywhere = [{name: getattr(self, name) for name in SECTIONS}, *self.variants.values()]
        return {path for tables in everywhere for path in _given_by_size(tables)}

    @property
    def all_sizes(self) -> list[int]:
        return sorted(set(self.primes or self.sizes or _COARSE_PRIMES))

    @property
    def all_operations(self) -> list[str]:
        return sorted({_plain_or_pointer(each) for each in self.operations})

    def settings(self, code: OwnCode) -> Iterator[tuple[str, dict[int, Table]]]:
        """Yield each variant's name with its checked settings by size, at each scanned point."""
        for variant, overrides in (self.variants or {"": {}}).items():
            for point in itertools.product(*(sorted(set(each)) for each in self.scan.values())):
                tables = {x: merged(getattr(self, x), overrides.get(x, {})) for x in SECTIONS}
                for path, value in zip(self.scan, point, strict=True):
                    section, key, *option = path.split(".", 2)
                    scanned = {key: dict.fromkeys(option, value) if option else value}
                    tables[section] = merged(tables[section], scanned)
                if "kind" not in overrides.get("model", {}):
                    idle_settings.refuse_unmet(tables["model"])
                else:  # What the sweep gives for its own kind need not suit this one.
                    idle_settings.refuse_unmet(overrides["model"])
                where = f"variant {variant}, " if variant else ""
                yield variant, self._by_size(tables, where, code)

    def _by_size(self, tables: dict[str, Table], where: str, code: OwnCode) -> dict[int, Table]:
        """Check the settings of each size. They differ only where one is a table of sizes."""
        if not (given := _given_by_size(tables)):
            return dict.fromkeys(self.all_sizes, self._sections(tables, where, code))
        by_size = {}
        for size in self.all_sizes:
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
                is_own = user_code.is_pointer(name)
                tables[section][key] = str(code.pin(name)) if is_own else name.lower()
        for path in idle_settings.paths(tables):
            if scanned := [x for x in self.scan if f"{x}.".startswith(f"{path}.")]:
                raise UserError(
                    f"{where}[scan] {scanned[0]} has no effect on this network, optimiser or "
                    "sampling"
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


def parse(document: Table, narrowing: Table) -> tuple[SweepFile, dict[tuple[int, float], int]]:
    """Check a sweep file's document, with the lists in `narrowing` in place of its own.

    Returns the file's keys, and the number of seeds at each size and fraction.
    """
    values, own_fractions = dict(document), {}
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
    if narrowing.keys() & {"primes", "sizes"}:
        values = {key: value for key, value in values.items() if key not in ("primes", "sizes")}
    sweep = toml_file.validate(SweepFile, values | narrowing)
    if sweep.start and "starts" not in values:
        raise UserError(
            f'[start] has no effect without a {GENERALISED} start; add starts = ["{RANDOM}", '
            f'"{GENERALISED}"]'
        )
    if not own_fractions or "fractions" in narrowing:
        own_fractions = dict.fromkeys(sweep.all_sizes, sweep.fractions)
    if absent := [size for size in sweep.all_sizes if size not in own_fractions]:
        raise UserError(f"[fractions] has no list for the size {absent[0]}")
    if own_seeds and "fractions" in narrowing and "seeds" not in narrowing:
        raise UserError(
            "[seeds] is for the file's own fractions; with --fractions, give --seeds too"
        )
    cells: dict[tuple[int, float], int] = {}
    for size in sweep.all_sizes:
        fractions = own_fractions[size]
        seeds = [sweep.seeds] * len(fractions)
        if own_seeds and "seeds" not in narrowing:
            seeds = _seeds_at(size, own_seeds.get(str(size)), len(fractions))
        cells |= {(size, f): count for f, count in sorted(zip(fractions, seeds, strict=True))}
    return sweep, cells


def _start_named(text: str) -> str | None:
    """Return the start that a user typed, in either spelling, or None if there is no such start."""
    name = text.lower().replace("ized", "ised")
    return name if name in (RANDOM, GENERALISED) else None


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


def _seeds_at(size: int, given: Any, fractions: int) -> list[int]:
    if not (isinstance(given, list) and [type(each) for each in given] == [int] * fractions):
        raise UserError(
            f"[seeds] needs a list for the size {size}, with a whole number for each of its "
            f"{fractions} fractions"
        )
    return given


def _dotted(scan: Table) -> Table:
    """Flatten `[scan]`. TOML reads a dotted key that has no quotation marks as a nested table."""
    flat: Table = {}
    for key, value in scan.items():
        inner = _dotted(value) if isinstance(value, dict) else None
        flat |= {key: value} if inner is None else {f"{key}.{k}": x for k, x in inner.items()}
    return flat


def _plain_or_pointer(operation: str) -> str:
    """Normalise an operation: a built-in one to lower case, and a user's to a clean path."""
    if not user_code.is_pointer(operation):
        return operation.lower()
    pointer = user_code.Pointer.parse(operation)
    return f"{posixpath.normpath(pointer.file)}:{pointer.name}"


def _own_observables(texts: list[Any], code: OwnCode) -> list[str]:
    pointers = sorted({code.pin(str(text)) for text in texts})
    names = [pointer.name.lower() for pointer in pointers]
    if taken := [name for name in names if is_reserved(name) or names.count(name) > 1]:
        raise UserError(f"[observables] custom: the name {taken[0]} is taken; rename the function")
    return list(map(str, pointers))
