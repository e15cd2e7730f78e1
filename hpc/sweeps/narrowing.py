"""The narrowing flags, which replace the lists of a sweep file, a submitted sweep or the paper."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from hpc.sweeps import toml_file
from hpc.sweeps.sweep_file import SweepFile, Table
from observables.experiment import limits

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
        given = toml_file.validate(SweepFile, {"name": ""} | flags)
        limits.check_seeds(given.seeds)
        return cls(
            given.all_operations if "operations" in flags else None,
            given.all_sizes if flags.keys() & {"primes", "sizes"} else None,
            sorted(set(given.fractions)) if "fractions" in flags else None,
            flags.get("seeds"),
            only_chooses,
        )

    def applied_to(self, grids: Iterable[G]) -> Iterator[tuple[G, Sequence[str], list[Cell]]]:
        """Yield each grid with the operations and the cells that are asked of it, even none.

        A size goes to the grids that list it, or to all of them if none does.
        """
        listed: set[int] = set()
        if self.sizes is not None:  # Otherwise too large a file need not be read to its end.
            grids = list(grids)
            listed = {size for grid in grids for size in grid.sizes}
        for grid in grids:
            operations = self._replaced(grid.operations, self.operations)
            sizes = self._replaced(grid.sizes, self.sizes, not_added=listed)
            cells = [(size, x) for size in sizes for x in self._fractions_at(grid, size)]
            yield grid, operations, cells

    def _fractions_at(self, grid: Grid, size: int) -> Sequence[float]:
        if self.fractions is not None and not self.only_chooses:
            return self.fractions  # The grid may have none of its own at a new size.
        return self._replaced(grid.fractions_at(size), self.fractions)

    def _replaced(
        self, listed: Sequence[T], asked: Sequence[T] | None, not_added: Collection[T] = ()
    ) -> Sequence[T]:
        if asked is None:
            return listed
        return [x for x in asked if x in listed or not (self.only_chooses or x in not_added)]
