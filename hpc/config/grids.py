"""The sweep key `[[grids]]`, by which one file asks for the union of several grids."""

from collections.abc import Iterable
from typing import Any

from hpc.config import sweep_file
from hpc.config.sweep_file import Table
from observables import limits
from observables.files.manifest import Entry
from observables.settings import BY_SIZE, SECTIONS
from observables.support.errors import UserError

_SIZES = ("primes", "sizes")


def documents(document: Table) -> list[Table]:
    """Return a whole document for each grid of a sweep file. A file without `grids` has one."""
    top = dict(document)
    grids = top.pop("grids", [{}])
    if not (isinstance(grids, list) and grids and all(isinstance(x, dict) for x in grids)):
        raise UserError("grids must be one or more tables, each under the heading [[grids]]")
    if any("name" in grid for grid in grids):
        raise UserError("a grid has no name of its own; give name at the top of the file")
    return [_laid_over(top, grid) for grid in grids]


def _laid_over(top: Table, grid: Table) -> Table:
    """Override the top level's keys. The settings of a section are overridden one by one."""
    replaced = _SIZES if grid.keys() & _SIZES else ()
    whole = {key: value for key, value in top.items() if key not in replaced} | grid
    for name in SECTIONS:
        if isinstance(top.get(name), dict) and isinstance(grid.get(name), dict):
            whole[name] = sweep_file.merged(top[name], grid[name])
    return whole


def narrowed(grids: list[Table], narrowing: Table) -> list[tuple[Table, Table]]:
    """Pair each grid with the flags that apply to it, and leave out those that none applies to.

    A size goes to the grids that list it, or to all of them if none does.
    """
    flags = [key for key in _SIZES if key in narrowing]
    if len(grids) == 1 or len(flags) != 1:
        return [(grid, narrowing) for grid in grids]
    listed = [sweep_file.parse(grid, {})[0].all_sizes for grid in grids]
    known, asked = {size for sizes in listed for size in sizes}, narrowing[flags[0]]
    shares = [[size for size in asked if size in sizes or size not in known] for sizes in listed]
    pairs = zip(grids, shares, strict=True)
    return [(grid, narrowing | {flags[0]: sizes}) for grid, sizes in pairs if sizes]


def union(entries: Iterable[Entry]) -> tuple[Entry, ...]:
    """Join the entries of several grids. A condition that two ask for gets the more seeds.

    Raises `UserError` if the sweep's tables could not tell the conditions apart or compare them.
    """
    joined: dict[tuple[Any, ...], Entry] = {}
    settings: dict[tuple[Any, ...], Table] = {}
    for entry in entries:
        condition, first = entry.condition, next(iter(joined.values()), entry)
        if entry.scanned != first.scanned:
            raise UserError("[[grids]] must all scan the same settings, in the same order")
        series = (entry.variant, *entry.scan.values())
        cell = (*series, entry.grid, condition.p, condition.fraction, condition.start_name)
        shared = {path: x for path, x in condition.changed_settings.items() if path not in BY_SIZE}
        earlier = joined.get(cell, entry)
        if earlier.condition != condition or settings.setdefault(series, shared) != shared:
            raise UserError(
                f"[[grids]] give {entry.label} other settings than the conditions that it would be "
                "judged with; to compare settings, give each a table under [variants]"
            )
        joined[cell] = max(earlier, entry, key=lambda each: each.seeds)
        limits.check_count(len(joined))
    return tuple(joined.values())
