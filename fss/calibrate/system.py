"""A system whose truth is known, and the grid on which it is sampled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from fss.stats.samples import Samples
from fss.verdict.conclusions import Order

Sampler = Callable[[np.random.Generator, int, float, int], np.ndarray]
"""A function that draws one cell, given a generator, a size, a control and a number of samples."""


class Named(Protocol):
    """A system of any kind, whose name selects it and seeds its random numbers."""

    @property
    def name(self) -> str: ...


@dataclass(frozen=True)
class Sampled:
    """A sampler with the sizes and controls at which it is run."""

    name: str
    sampler: Sampler
    sizes: tuple[int, ...]
    controls: np.ndarray | Callable[[int], np.ndarray]
    """The controls of all sizes, or a function that gives each size's."""

    def controls_at(self, size: int) -> np.ndarray:
        return self.controls(size) if callable(self.controls) else self.controls

    def sample(self, random: np.random.Generator, count: int) -> Samples:
        """Draw `count` samples in every cell."""
        cells = [(size, float(x)) for size in self.sizes for x in self.controls_at(size)]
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


@dataclass(frozen=True)
class YesOrNoSystem(Sampled):
    """A system whose samples are 0 or 1, with the truth about its threshold."""

    is_sharp: bool
    """Whether the threshold's width, relative to its midpoint, vanishes as the size grows."""
    location: Literal["fixed", "moving"]
    """Whether the midpoint nears a limit above 0 as the size grows, or keeps moving."""
    law: str | None = None
    """The name of the law that the midpoints follow exactly, if there is one."""


@dataclass(frozen=True)
class AccuracySystem(YesOrNoSystem):
    """A system whose samples are networks' held-out accuracies. One generalises above 98%.

    It is sharp only if the curve of the mean accuracy narrows.
    """
