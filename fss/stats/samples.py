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
    """The cells of one size, one for each of its increasing `controls`."""

    size: float
    controls: np.ndarray
    cells: list[Cell]

    @property
    def typical_count(self) -> int:
        """The number of samples in a typical cell.

        It is the median over samples and not over cells, so that thin cells do not lower it.
        """
        counts = [len(cell.values) for cell in self.cells]
        return int(np.median(np.repeat(counts, counts)))


@dataclass(frozen=True)
class Samples:
    """All the samples of a grid, as one series for each size, in increasing order."""

    series: list[Series]
    seeds: int
    """The number of distinct seeds in the whole grid."""

    @classmethod
    def from_columns(
        cls, size: np.ndarray, control: np.ndarray, seed: np.ndarray, value: np.ndarray
    ) -> "Samples":
        """Group rows, in any order, into cells. A row whose value is not finite is left out.

        Raises `UserError` if there are more than `MAX_SIZES` sizes or `MAX_CELLS` cells.
        """
        distinct_seeds, rank = np.unique(seed, return_inverse=True)
        order = np.lexsort((rank, control, size))
        order = order[np.isfinite(value[order])]
        size = size[order]
        control = control[order]
        rank = rank[order]
        value = value[order]
        changes = (np.diff(size, prepend=np.nan) != 0) | (np.diff(control, prepend=np.nan) != 0)
        starts = np.flatnonzero(changes)
        sizes = np.unique(size)
        if len(sizes) > MAX_SIZES or len(starts) > MAX_CELLS:
            raise UserError(
                f"{len(sizes):,} sizes and {len(starts):,} (size, control) cells: the limits are "
                f"{MAX_SIZES} and {MAX_CELLS:,}. Check which column is which, or thin the grid"
            )
        cells = list(map(Cell, np.split(value, starts[1:]), np.split(rank, starts[1:])))
        series = []
        for series_size in sizes:
            indices = np.flatnonzero(size[starts] == series_size)
            controls = control[starts[indices]]
            series.append(Series(float(series_size), controls, [cells[i] for i in indices]))
        return cls(series, len(distinct_seeds))

    @property
    def cells(self) -> Iterator[Cell]:
        return (cell for series in self.series for cell in series.cells)

    def having(self, seeds: int, controls: int) -> "Samples":
        """Keep the cells with at least `seeds` samples, in sizes with `controls` such cells."""
        kept = []
        for series in self.series:
            full = [i for i, cell in enumerate(series.cells) if len(cell.values) >= seeds]
            if len(full) >= controls:
                cells = [series.cells[i] for i in full]
                kept.append(Series(series.size, series.controls[full], cells))
        return Samples(kept, self.seeds)
