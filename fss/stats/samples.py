"""A finite-size study as arrays: samples of an order parameter at each size and control."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from observables.support.errors import UserError

MAX_SIZES = 50
MAX_CELLS = 25_000


@dataclass(frozen=True)
class Cell:
    """The samples at one size and control, in the order of their seeds."""

    values: np.ndarray
    seeds: np.ndarray
    """Each sample's rank among all the study's seeds."""


@dataclass(frozen=True)
class Series:
    size: float
    controls: np.ndarray
    cells: list[Cell]


@dataclass(frozen=True)
class Samples:
    series: list[Series]
    seeds: int

    @classmethod
    def from_columns(
        cls, size: np.ndarray, control: np.ndarray, seed: np.ndarray, value: np.ndarray
    ) -> "Samples":
        """Group rows in any order. A row whose value is NaN is left out."""
        distinct_seeds, rank = np.unique(seed, return_inverse=True)
        order = np.lexsort((rank, control, size))
        order = order[np.isfinite(value[order])]
        size, control, rank, value = size[order], control[order], rank[order], value[order]
        changes = (np.diff(size, prepend=np.nan) != 0) | (np.diff(control, prepend=np.nan) != 0)
        starts, sizes = np.flatnonzero(changes), np.unique(size)
        if len(sizes) > MAX_SIZES or len(starts) > MAX_CELLS:
            raise UserError(
                f"{len(sizes):,} sizes and {len(starts):,} (size, control) cells: the limits are "
                f"{MAX_SIZES} and {MAX_CELLS:,}. Check which column is which, or thin the grid"
            )
        cells = list(map(Cell, np.split(value, starts[1:]), np.split(rank, starts[1:])))
        series = []
        for each in sizes:
            own = np.flatnonzero(size[starts] == each)
            series.append(Series(float(each), control[starts[own]], [cells[i] for i in own]))
        return cls(series, len(distinct_seeds))

    @property
    def cells(self) -> Iterator[Cell]:
        return (cell for series in self.series for cell in series.cells)

    def having(self, seeds: int, controls: int) -> "Samples":
        """The cells with this many seeds, in the sizes that keep this many cells."""
        kept = []
        for series in self.series:
            full = [i for i, cell in enumerate(series.cells) if len(cell.values) >= seeds]
            if len(full) >= controls:
                cells = [series.cells[i] for i in full]
                kept.append(Series(series.size, series.controls[full], cells))
        return Samples(kept, self.seeds)
