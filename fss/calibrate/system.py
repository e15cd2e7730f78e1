"""A system whose truth is known, and the grid on which it is sampled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fss.stats.samples import Samples
from fss.verdict.conclusions import Order

Sampler = Callable[[np.random.Generator, int, float, int], np.ndarray]
"""Takes a size, a control and a number of samples."""


@dataclass(frozen=True)
class Sampled:
    name: str
    sampler: Sampler
    sizes: tuple[int, ...]
    controls: np.ndarray | Callable[[int], np.ndarray]
    """For all sizes, or as a function of the size."""

    def controls_at(self, size: int) -> np.ndarray:
        return self.controls(size) if callable(self.controls) else self.controls

    def sample(self, random: np.random.Generator, count: int) -> Samples:
        cells = [(size, float(x)) for size in self.sizes for x in self.controls_at(size)]
        values = np.concatenate([self.sampler(random, *cell, count) for cell in cells], dtype=float)
        size, control = np.repeat(cells, count, axis=0).T
        return Samples.from_columns(size, control, np.tile(np.arange(count), len(cells)), values)


@dataclass(frozen=True)
class System(Sampled):
    """Its samples are an order parameter."""

    dimension: float | None
    order: Order | None = None
    """None where there is no transition."""
    critical: float | None = None


@dataclass(frozen=True)
class YesOrNoSystem(Sampled):
    is_sharp: bool
    location: Literal["fixed", "moving"]
