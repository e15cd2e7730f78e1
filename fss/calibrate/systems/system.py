"""A system whose truth is known, and the grid on which it is sampled."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import interpolate, optimize, special

from fss.advice.scope import Design, SampleScope
from fss.data import table_grids
from fss.data.columns import Columns, Reading
from fss.data.grids import Grid
from fss.stats.samples import Samples
from fss.verdict.conclusions import Order

_TABULATED = 10_000
_AT_ONCE = 500

Sampler = Callable[[np.random.Generator, int, float, int], np.ndarray]
"""A function that draws one cell, given a generator, a size, a control and a number of samples."""


@dataclass(frozen=True)
class Sampled:
    """A sampler with the sizes and controls at which it is run."""

    name: str
    sampler: Sampler
    sizes: tuple[int, ...]
    controls: np.ndarray | Callable[[int], np.ndarray]
    """The controls of all sizes, or a function that gives each size's."""
    seeds: int | None = field(default=None, kw_only=True)
    """The samples in each cell, if having few is the point of the system."""

    def controls_at(self, size: int) -> np.ndarray:
        return self.controls(size) if callable(self.controls) else self.controls

    @property
    def cells(self) -> list[tuple[int, float]]:
        return [(size, float(control)) for size in self.sizes for control in self.controls_at(size)]

    def sample(self, random: np.random.Generator, count: int) -> Samples:
        """Draw `count` samples in every cell."""
        cells = self.cells
        values = np.concatenate([self.sampler(random, *cell, count) for cell in cells], dtype=float)
        size, control = np.repeat(cells, count, axis=0).T
        return Samples.from_columns(size, control, np.tile(np.arange(count), len(cells)), values)


@dataclass(frozen=True)
class System(Sampled):
    """A system whose samples are an order parameter, with the truth about its transition."""

    dimension: float | None
    """The d in the susceptibility size^d × variance, or None for the paper's definition."""
    order: Order | None = None
    """The order of the transition, or None where there is none."""
    critical: float | None = None
    """The control at the transition."""


class ThresholdSystem(ABC):
    """A system whose mean is known at every size, control and time."""

    @abstractmethod
    def scope(self, count: int) -> SampleScope:
        """Return what can be sampled. Its `asked` is the system's fixed grid."""

    @abstractmethod
    def grid(self, design: Design, key: int) -> Grid:
        """Sample a design. With the same `key`, a larger design begins with the same samples."""

    @abstractmethod
    def rise(self, size: float, time: float, is_ordered: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return many controls, and the true mean at each. It rises from 0 to 1."""

    def truth(self, size: float, time: float, is_ordered: bool = False) -> tuple[float, float]:
        """Return the true midpoint and relative width."""
        controls, means = self.rise(size, time, is_ordered)
        low, midpoint, high = np.interp([0.25, 0.5, 0.75], means, controls)
        return float(midpoint), float((high - low) / midpoint)

    def gap(self, size: float, time: float) -> float:
        disordered, _ = self.truth(size, time)
        ordered, _ = self.truth(size, time, is_ordered=True)
        return disordered - ordered


@dataclass(frozen=True, eq=False)
class YesOrNoSystem(Sampled, ThresholdSystem):
    """A system whose samples are 0 or 1.

    Its sampler is run `_TABULATED` times in each cell. A smooth curve through those shares then
    stands for the system, so that its truth is known exactly and any control can be sampled.
    """

    def scope(self, count: int) -> SampleScope:
        cells = [(float(size), control) for size, control in self.cells]
        return SampleScope(Design(dict.fromkeys(cells, count)))

    def grid(self, design: Design, key: int) -> Grid:
        parts = []
        for (size, control), count in design.seeds.items():
            random = np.random.default_rng([key, int(size), round(control * 1e12)])
            chance = np.interp(control, *self.rise(size, 1, False))
            outcomes = random.random(count) < chance
            parts.append(np.broadcast_arrays(size, control, np.arange(count), outcomes))
        table = pd.DataFrame(np.hstack(parts).T, columns=list(vars(Columns())))
        (grid,) = table_grids.from_frame(table, Columns(), Reading(), name=self.name)
        return grid

    def rise(self, size: float, time: float, is_ordered: bool) -> tuple[np.ndarray, np.ndarray]:
        if (self.name, size) not in _RISES:
            _RISES[self.name, size] = self._tabulated(int(size))
        return _RISES[self.name, size]

    def _tabulated(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(size)
        controls = np.unique(self.controls_at(size))
        batches = range(_TABULATED // _AT_ONCE)
        shares = []
        for control in controls:
            outcomes = [self.sampler(random, size, control, _AT_ONCE) for _ in batches]
            shares.append(np.mean(outcomes))
        probits = special.ndtri(optimize.isotonic_regression(shares).x.clip(1e-5, 1 - 1e-5))
        dense = np.linspace(*self.scope(1).limits(size), 4_000)
        inside = dense.clip(controls[0], controls[-1])
        slope = np.ptp(probits) / np.ptp(controls)  # Beyond the cells, it goes straight on.
        curve = interpolate.pchip_interpolate(controls, probits, inside) + slope * (dense - inside)
        return dense, special.ndtr(curve)


_RISES: dict[tuple[str, float], tuple[np.ndarray, np.ndarray]] = {}
