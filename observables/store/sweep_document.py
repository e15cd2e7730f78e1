"""Working out the sweep file that asks for exactly a manifest's entries.

This is the inverse of loading a sweep file. Entries that form one grid give an ordinary file.
Any others are split into parts that each do, and those become the file's `[[grids]]`.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from observables.experiment import protocols
from observables.experiment.entry import Entry
from observables.experiment.pointers import Pointer, is_pointer
from observables.experiment.protocols import settings_beyond
from observables.experiment.settings import (
    BY_SIZE,
    GENERALISED,
    OPTIONS,
    RANDOM,
    SECTIONS,
    default_of,
    is_prime,
)

Table = dict[str, Any]

_COST_OF_A_FURTHER_SPLIT = 3
"""The number of grids that a part is expected to need, if it is not one grid itself."""


class _Point:
    """An entry, taken apart into the values that different keys of a sweep file give."""

    def __init__(self, entry: Entry, protocol: protocols.Protocol) -> None:
        condition = entry.condition
        self.entry = entry
        self.condition = condition
        self.place: Table = {
            "variant": entry.variant,
            **entry.scan,
            "operation": condition.operation,
            "weight_decay": condition.weight_decay,
            "start": condition.start_name,
            "size": condition.p,
            "fraction": condition.fraction,
        }
        """Its coordinates in the sweep."""
        self.shared: Table = {
            path: value
            for path, value in settings_beyond(condition.changed_settings, protocol).items()
            if path not in BY_SIZE and path not in entry.scanned
        }
        """The changed settings that a whole variant has in common."""
        self.by_size: Table = {
            path: condition.setting(path)
            for path in BY_SIZE
            if path not in entry.scanned
            and (condition.start.steps or not path.startswith("start."))
        }
        """The settings that each size may have its own value of."""


def describe(name: str, entries: Sequence[Entry], listed: Mapping[str, Sequence[str]]) -> Table:
    """Return the document of the sweep file for these entries, of which there must be some.

    `listed` gives the names of the files in each listing of `files`, by the listing's digest.
    """
    protocol = entries[0].condition.protocol
    parts = _split([_Point(entry, protocol) for entry in entries])
    grids = [_flat_grid(part, listed) for part in parts]
    common = _common(grids)
    document = {"name": name, "protocol": protocol} | nested(common)
    if len(grids) > 1:
        document["grids"] = [nested(_without(grid, common)) for grid in grids]
    return document


def _split(points: list[_Point]) -> list[list[_Point]]:
    """Divide points into a few parts, each of which is one grid."""
    if _is_grid(points):
        return [points]

    def cost(parts: list[list[_Point]]) -> int:
        return sum(1 if _is_grid(part) else _COST_OF_A_FURTHER_SPLIT for part in parts)

    divisions = [parts for parts in _divisions(points) if len(parts) > 1]
    best = min(divisions, key=cost, default=[[point] for point in points])
    return [grid for part in best for grid in _split(part)]


def _divisions(points: list[_Point]) -> Iterator[list[list[_Point]]]:
    """Yield the ways to divide points along one axis, or by what is kept of them."""
    yield _groups(
        points, lambda point: (point.entry.keep, point.entry.scanned, point.condition.files)
    )
    yield _groups(points, lambda point: point.entry.snapshots)
    for axis in points[0].place:
        slices = _slices(points, axis)
        if len(slices) > 1:
            yield _join_alike(slices, axis)
            yield slices


def _join_alike(slices: list[list[_Point]], axis: str) -> list[list[_Point]]:
    """Join the slices along an axis that have the same points and seeds on all the other axes."""
    alike: dict[Hashable, list[_Point]] = defaultdict(list)
    for part in slices:
        pattern = set()
        for point in part:
            elsewhere = point.place | {axis: None}
            pattern.add((point.entry.seeds, *elsewhere.values()))
        alike[frozenset(pattern)] += part
    return list(alike.values())


def _is_grid(points: list[_Point]) -> bool:
    """Tell whether a sweep file without `[[grids]]` can ask for exactly these points."""
    if len(points) == 1:
        return True
    kinds = {(point.entry.keep, point.entry.scanned, bool(point.entry.variant)) for point in points}
    listings = {point.condition.files for point in points if point.condition.has_own_code}
    if len(kinds) > 1 or len(listings) > 1:
        return False
    return (
        _is_full_product(points)
        and _agree_in_seeds_and_snapshots(points)
        and _agree_in_settings(points)
    )


def _is_full_product(points: list[_Point]) -> bool:
    """Tell whether every combination of the axes' values is there, and only once."""
    decays = {(point.entry.variant, point.condition.weight_decay) for point in points}
    combinations = len(_seeds_by_cell(points)) * len(decays)
    for axis in ("operation", "start", *points[0].entry.scanned):
        combinations *= len(_values(points, axis))
    places = {tuple(point.place.values()) for point in points}
    return len(points) == len(places) == combinations


def _agree_in_seeds_and_snapshots(points: list[_Point]) -> bool:
    seeds_by_cell = _seeds_by_cell(points)
    generalised_seeds = _generalised_seeds(points)
    snapshots = _snapshots(points)
    for point in points:
        condition = point.condition
        seeds = seeds_by_cell[condition.p, condition.fraction]
        if condition.start.steps:
            seeds = min(seeds, generalised_seeds)
        reached = [step for step in snapshots if step <= condition.training.max_steps]
        if point.entry.seeds != seeds or list(point.entry.snapshots) != reached:
            return False
    return True


def _agree_in_settings(points: list[_Point]) -> bool:
    """Tell whether each variant has one set of settings, apart from those that go by size."""
    shared: dict[str, Table] = {}
    by_size: dict[tuple[str, int, str], Any] = {}
    for point in points:
        variant = point.entry.variant
        if shared.setdefault(variant, point.shared) != point.shared:
            return False
        for path, value in point.by_size.items():
            if by_size.setdefault((variant, point.condition.p, path), value) != value:
                return False
    return True


def _flat_grid(points: list[_Point], listed: Mapping[str, Sequence[str]]) -> Table:
    """Return the keys of one grid, with each setting under its dotted path."""
    first = points[0].entry
    sizes = _values(points, "size")
    cells = _seeds_by_cell(points)
    fractions: Table = {str(size): [] for size in sizes}
    seeds: Table = {str(size): [] for size in sizes}
    for (size, fraction), count in cells.items():
        fractions[str(size)].append(fraction)
        seeds[str(size)].append(count)
    grid: Table = {"operations": _values(points, "operation")}
    if _are_equal(fractions.values()):
        key = "primes" if all(map(is_prime, sizes)) else "sizes"
        grid[key] = sizes
    grid["fractions"] = _once_if_equal(fractions)
    grid["seeds"] = max(cells.values()) if _are_equal(cells.values()) else seeds
    if GENERALISED in (starts := _values(points, "start")):
        grid["starts"] = [start for start in (RANDOM, GENERALISED) if start in starts]
        if (generalised_seeds := _generalised_seeds(points)) < max(cells.values()):
            grid["generalised_seeds"] = generalised_seeds
    if first.keep != "all":
        grid["keep"] = first.keep
    if snapshots := _snapshots(points):
        grid["snapshots"] = snapshots
    if listing := max(point.condition.files for point in points):
        grid["files"] = list(listed.get(listing, ()))
    variants = {part[0].entry.variant: _variant(part) for part in _slices(points, "variant")}
    common = _common(list(variants.values()))
    grid |= common
    if first.scanned:
        grid["scan"] = {path: _values(points, path) for path in first.scanned}
    if first.variant:
        grid["variants"] = {name: nested(_without(keys, common)) for name, keys in variants.items()}
    return grid


def _variant(points: list[_Point]) -> Table:
    """Return the weight decays and the changed settings of one variant of a grid."""
    by_size: dict[str, Table] = defaultdict(dict)
    for point in sorted(points, key=lambda point: point.condition.p):
        for path, value in point.by_size.items():
            by_size[path][str(point.condition.p)] = value
    sized = {path: _once_if_equal(values) for path, values in by_size.items()}
    return (
        {"weight_decays": _values(points, "weight_decay")}
        | {path: value for path, value in sized.items() if value != default_of(path)}
        | {path: _as_typed(path, value) for path, value in points[0].shared.items()}
    )


def _as_typed(path: str, value: Any) -> Any:
    """Return a setting's value without the digests that reading a user's file has added."""
    if path.startswith(OPTIONS):
        return value
    if isinstance(value, tuple):
        return [_as_typed(path, item) for item in value]
    if isinstance(value, str) and is_pointer(value):
        return str(Pointer.parse(value)._replace(digest=""))
    return value


def _seeds_by_cell(points: list[_Point]) -> dict[tuple[int, float], int]:
    """Return the most seeds at each size and fraction, in rising order of those."""
    cells: dict[tuple[int, float], int] = {}
    for point in points:
        cell = (point.condition.p, point.condition.fraction)
        cells[cell] = max(cells.get(cell, 0), point.entry.seeds)
    return dict(sorted(cells.items()))


def _generalised_seeds(points: list[_Point]) -> int:
    """Return the most seeds of any generalised start."""
    return max((point.entry.seeds for point in points if point.condition.start.steps), default=0)


def _snapshots(points: list[_Point]) -> list[int]:
    return sorted({step for point in points for step in point.entry.snapshots})


def _values(points: list[_Point], axis: str) -> list[Any]:
    return sorted({point.place[axis] for point in points})


def _slices(points: list[_Point], axis: str) -> list[list[_Point]]:
    return _groups(points, lambda point: point.place.get(axis))


def _groups(points: list[_Point], key: Callable[[_Point], Hashable]) -> list[list[_Point]]:
    groups = defaultdict(list)
    for point in points:
        groups[key(point)].append(point)
    return list(groups.values())


def _are_equal(values: Iterable[Any]) -> bool:
    """Tell whether all would be written alike. Unlike ==, this tells 1 from true."""
    return len(set(map(repr, values))) == 1


def _once_if_equal(by_size: Table) -> Any:
    return next(iter(by_size.values())) if _are_equal(by_size.values()) else by_size


def _common(tables: list[Table]) -> Table:
    """Return the keys that have the same value in all these tables."""
    return {
        key: value
        for key, value in tables[0].items()
        if _are_equal(table.get(key) for table in tables)
    }


def _without(table: Table, keys: Table) -> Table:
    return {key: value for key, value in table.items() if key not in keys}


def nested(flat: Table) -> Table:
    """Turn a sweep file's keys into a document: each dotted setting goes into its section."""
    sections: Table = {name: {} for name in SECTIONS}
    for path, value in flat.items():
        if path.startswith(OPTIONS):
            section, table, name = path.split(".", 2)
            sections[section].setdefault(table, {})[name] = value
        elif "." in path:
            section, name = path.split(".")
            sections[section][name] = value
    plain = {key: value for key, value in flat.items() if "." not in key}
    last = {key: plain.pop(key) for key in ("scan", "variants") if key in plain}
    return plain | {name: table for name, table in sections.items() if table} | last
