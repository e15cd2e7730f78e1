"""The narrowing flags, which replace the lists of a sweep file, a submitted sweep or the paper."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from hpc.sweeps import joining, letter_case, sweep_file
from hpc.sweeps.joining import Experiment
from hpc.sweeps.letter_case import Table
from observables.experiment import limits
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.store.manifest import Manifest
from observables.support.errors import UserError

T = TypeVar("T")


class Grid(Protocol):
    """A part of a sweep that has every one of its operations at every one of its cells."""

    @property
    def operations(self) -> Sequence[str]: ...

    @property
    def sizes(self) -> Sequence[int]: ...

    def fractions_at(self, size: int) -> Sequence[float]: ...


G = TypeVar("G", bound=Grid)
Cell = tuple[int, float]
"""A size and a fraction."""


@dataclass(frozen=True)
class Part(Generic[G]):
    """The operations and the cells that are asked of one grid. There may be none."""

    grid: G
    operations: Sequence[str]
    cells: list[Cell]

    @property
    def sizes(self) -> list[int]:
        return sorted({size for size, _ in self.cells})


@dataclass(frozen=True)
class Narrowing:
    """The checked values of the flags. None leaves the sweep's own."""

    operations: Sequence[str] | None
    sizes: Sequence[int] | None
    fractions: Sequence[float] | None
    seeds: int | None
    only_chooses: bool
    """Whether a value that a grid lacks is passed over, and not added to it."""

    @classmethod
    def from_flags(cls, flags: Table, only_chooses: bool = False) -> "Narrowing":
        """Check the flags as the keys of a sweep file would be checked."""
        given = sweep_file.check_keys(letter_case.fold(flags, "the flags"))
        limits.check_seeds(given.seeds)
        return cls(
            given.all_operations if "operations" in flags else None,
            given.all_sizes if flags.keys() & {"primes", "sizes"} else None,
            sorted(set(given.fractions)) if "fractions" in flags else None,
            flags.get("seeds"),
            only_chooses,
        )

    def applied_to(self, grids: Iterable[G]) -> Iterator[Part[G]]:
        """Yield the part that is asked of each grid.

        A size goes to the grids that list it, or to all of them if none does.
        """
        listed: set[int] = set()
        if self.sizes is not None:  # Otherwise too large a file need not be read to its end.
            grids = list(grids)
            listed = {size for grid in grids for size in grid.sizes}
        for grid in grids:
            operations = self._replaced(grid.operations, self.operations)
            sizes = self._replaced(grid.sizes, self.sizes, not_added=listed)
            cells = [
                (size, fraction) for size in sizes for fraction in self._fractions_at(grid, size)
            ]
            yield Part(grid, operations, cells)

    def _fractions_at(self, grid: Grid, size: int) -> Sequence[float]:
        if self.fractions is not None and not self.only_chooses:
            return self.fractions  # The grid may have none of its own at a new size.
        return self._replaced(grid.fractions_at(size), self.fractions)

    def _replaced(
        self, listed: Sequence[T], asked: Sequence[T] | None, not_added: Collection[T] = ()
    ) -> Sequence[T]:
        """Return the values that are `asked` of a grid, in place of those that it has `listed`."""
        if asked is None:
            return listed
        if self.only_chooses:
            return [value for value in asked if value in listed]
        return [value for value in asked if value in listed or value not in not_added]


class _SubmittedGrid:
    """The entries of a submitted sweep that differ in size or fraction alone."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._rows: dict[int, dict[float, Entry]] = defaultdict(dict)
        for entry in entries:
            self._rows[entry.condition.p][entry.condition.fraction] = entry
        self.series = joining.series_of(entries[0])
        self.operations = [self.series.operation]
        self.sizes = sorted(self._rows)

    def fractions_at(self, size: int) -> list[float]:
        return list(self._row_like(size))

    def nearest(self, size: int, fraction: float) -> Entry:
        row = self._row_like(size)
        if fraction not in row:
            fraction = min(row, key=lambda known: abs(known - fraction))
        return row[fraction]

    def _row_like(self, size: int) -> dict[float, Entry]:
        """Return a size's entries. A new size is like the next smaller one."""
        not_larger = [known for known in self.sizes if known <= size]
        return self._rows[max(not_larger, default=self.sizes[0])]


def narrowed(submitted: Manifest, flags: Table, only_chooses: bool = False) -> Manifest:
    """Return what narrowing flags ask of a submitted sweep, as `sweep.load` does for a file."""
    narrowing = Narrowing.from_flags(flags, only_chooses)
    by_series = defaultdict(list)
    for entry in submitted.entries:
        by_series[joining.series_of(entry)].append(entry)
    grids = {series: _SubmittedGrid(entries) for series, entries in by_series.items()}
    positions = {entry: position for position, entry in enumerate(submitted.entries)}
    asked: dict[Entry, int] = {}  # Each gets the position of the entry that it is modelled on.
    for part in narrowing.applied_to(list(grids.values())):
        for operation, (p, fraction) in itertools.product(part.operations, part.cells):
            # An operation that the sweep already has keeps its own settings and seeds.
            grid = grids.setdefault(part.grid.series._replace(operation=operation), part.grid)
            like = grid.nearest(p, fraction)
            condition = _movable_to(submitted, like.condition, operation, p)
            condition = dataclasses.replace(condition, operation=operation, p=p, fraction=fraction)
            entry = dataclasses.replace(like, condition=condition)
            if narrowing.seeds:
                entry = entry.with_seeds(narrowing.seeds)
            limits.check_size(entry)
            asked[entry] = positions[like]
            limits.check_count(len(asked))
    return Manifest(submitted.name, tuple(sorted(asked, key=lambda entry: asked[entry])))


def extended(earlier: Manifest, part: Manifest, rest: Sequence[Entry] = ()) -> Manifest:
    """Add a narrowed submission to what the sweep already holds at the same settings.

    Its numbers of seeds replace the earlier ones. `rest` are entries that the flags left out.
    """

    def kind_of(entry: Entry) -> tuple[str, str]:
        return entry.suffix, entry.condition.start_name

    current = (*part.entries, *rest)
    kinds = set(map(kind_of, current))
    staying = [entry for entry in earlier.entries if kind_of(entry) in kinds]
    entries = joining.join((*staying, *part.entries), Experiment(current), lambda _, later: later)
    return Manifest(part.name, entries)


def _movable_to(submitted: Manifest, like: Condition, operation: str, p: int) -> Condition:
    """Return a condition with the settings of `like`, that can be given this operation and size.

    What a user's code gives at a size is known only where the sweep has been before.
    """
    if not (like.task or like.network) or (like.operation, like.p) == (operation, p):
        return like
    for entry in submitted.entries:
        other = entry.condition
        if (other.operation, other.p, other.model) == (operation, p, like.model):
            return dataclasses.replace(
                like,
                operation=operation,
                p=p,
                fraction=other.fraction,
                task=other.task,
                network=other.network,
                files=like.files or other.files,
            )
    raise UserError(
        f"{operation} at size {p} needs your own code to run, so submit the sweep's file"
    )
