"""Working out the sweep file that asks for exactly a manifest's entries.

This is the inverse of `hpc.sweeps.sweep.load`. Entries that form one grid give an ordinary file.
Any others are split into parts that each do, and those become the file's `[[grids]]`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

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
T = TypeVar("T")

_COST_OF_A_FURTHER_SPLIT = 3
"""The number of grids that a part is expected to need, if it is not one grid itself."""


class _Point:
    """An entry, taken apart into the values that different keys of a sweep file give."""

    def __init__(self, entry: Entry, protocol: protocols.Protocol) -> None:
        self.entry, self.condition = entry, entry.condition
        condition = entry.condition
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
    yield _groups(points, lambda x: (x.entry.keep, x.entry.scanned, x.condition.files))
    yield _groups(points, lambda x: x.entry.snapshots)
    for axis in points[0].place:
        if len(slices := _slices(points, axis)) > 1:
            alike: dict[Hashable, list[_Point]] = defaultdict(list)
            for part in slices:
                rest = ((x.entry.seeds, *(x.place | {axis: None}).values()) for x in part)
                alike[frozenset(rest)] += part
            yield list(alike.values())
            yield slices


def _is_grid(points: list[_Point]) -> bool:
    """Tell whether a sweep file without `[[grids]]` can ask for exactly these points."""
    if len(points) == 1:
        return True
    kinds = {(x.entry.keep, x.entry.scanned, bool(x.entry.variant)) for x in points}
    listings = {x.condition.files for x in points if x.condition.has_own_code}
    if len(kinds) > 1 or len(listings) > 1:
        return False
    cells, most = _seeds(points)
    axes = ("operation", "start", *points[0].entry.scanned)
    decays = {(x.entry.variant, x.condition.weight_decay) for x in points}
    count = len(cells) * len(decays) * math.prod(len(_values(points, axis)) for axis in axes)
    if not len(points) == len({tuple(x.place.values()) for x in points}) == count:
        return False
    snapshots = _snapshots(points)
    shared: dict[str, Table] = {}
    by_size: dict[tuple[str, int, str], Any] = {}
    for point in points:
        entry, condition = point.entry, point.condition
        seeds = cells[condition.p, condition.fraction]
        if (
            entry.seeds != (min(seeds, most) if condition.start.steps else seeds)
            or list(entry.snapshots) != [x for x in snapshots if x <= condition.training.max_steps]
            or shared.setdefault(entry.variant, point.shared) != point.shared
            or any(
                by_size.setdefault((entry.variant, condition.p, path), value) != value
                for path, value in point.by_size.items()
            )
        ):
            return False
    return True


def _flat_grid(points: list[_Point], listed: Mapping[str, Sequence[str]]) -> Table:
    """Return the keys of one grid, with each setting under its dotted path."""
    cells, most = _seeds(points)
    sizes, first = _values(points, "size"), points[0].entry
    fractions = {str(size): [f for p, f in cells if p == size] for size in sizes}
    seeds = {str(size): [n for (p, _), n in cells.items() if p == size] for size in sizes}
    grid: Table = {"operations": _values(points, "operation")}
    if _are_equal(fractions.values()):
        grid["primes" if all(map(is_prime, sizes)) else "sizes"] = sizes
    grid["fractions"] = _once_if_equal(fractions)
    grid["seeds"] = max(cells.values()) if _are_equal(cells.values()) else seeds
    if GENERALISED in (starts := _values(points, "start")):
        grid["starts"] = [start for start in (RANDOM, GENERALISED) if start in starts]
        if most < max(cells.values()):
            grid["generalised_seeds"] = most
    if first.keep != "all":
        grid["keep"] = first.keep
    if snapshots := _snapshots(points):
        grid["snapshots"] = snapshots
    if listing := max(x.condition.files for x in points):
        grid["files"] = list(listed.get(listing, ()))
    variants = {x[0].entry.variant: _variant(x) for x in _slices(points, "variant")}
    grid |= (common := _common(list(variants.values())))
    if first.scanned:
        grid["scan"] = {path: _values(points, path) for path in first.scanned}
    if first.variant:
        grid["variants"] = {name: nested(_without(x, common)) for name, x in variants.items()}
    return grid


def _variant(points: list[_Point]) -> Table:
    """Return the weight decays and the changed settings of one variant of a grid."""
    by_size: dict[str, Table] = defaultdict(dict)
    for point in sorted(points, key=lambda x: x.condition.p):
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
        return [_as_typed(path, each) for each in value]
    if isinstance(value, str) and is_pointer(value):
        return str(Pointer.parse(value)._replace(digest=""))
    return value


def _seeds(points: list[_Point]) -> tuple[dict[tuple[int, float], int], int]:
    """Return the most seeds at each size and fraction, and the most of a generalised start."""
    cells: dict[tuple[int, float], int] = {}
    for point in points:
        cell = point.condition.p, point.condition.fraction
        cells[cell] = max(cells.get(cell, 0), point.entry.seeds)
    most = max((x.entry.seeds for x in points if x.condition.start.steps), default=0)
    return dict(sorted(cells.items())), most


def _snapshots(points: list[_Point]) -> list[int]:
    return sorted({step for point in points for step in point.entry.snapshots})


def _values(points: list[_Point], axis: str) -> list[Any]:
    return sorted({point.place[axis] for point in points})


def _slices(points: list[_Point], axis: str) -> list[list[_Point]]:
    return _groups(points, lambda point: point.place.get(axis))


def _groups(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _are_equal(values: Iterable[Any]) -> bool:
    """Tell whether all would be written alike. Unlike ==, this tells 1 from true."""
    return len(set(map(repr, values))) == 1


def _once_if_equal(by_size: Table) -> Any:
    return next(iter(by_size.values())) if _are_equal(by_size.values()) else by_size


def _common(tables: list[Table]) -> Table:
    return {key: x for key, x in tables[0].items() if _are_equal(t.get(key) for t in tables)}


def _without(table: Table, keys: Table) -> Table:
    return {key: value for key, value in table.items() if key not in keys}


def nested(flat: Table) -> Table:
    """Put each dotted setting into its section's table."""
    sections: Table = {name: {} for name in SECTIONS}
    for path, value in flat.items():
        if path.startswith(OPTIONS):
            sections["model"].setdefault("options", {})[path.removeprefix(OPTIONS)] = value
        elif "." in path:
            section, name = path.split(".")
            sections[section][name] = value
    plain = {key: value for key, value in flat.items() if "." not in key}
    last = {key: plain.pop(key) for key in ("scan", "variants") if key in plain}
    return plain | {name: table for name, table in sections.items() if table} | last
