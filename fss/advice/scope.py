"""What has been sampled, what else could be, and at what price."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Protocol

from fss.data.grids import Grid

Cell = tuple[float, float]
"""A size and a control."""


@dataclass(frozen=True)
class Design:
    """The number of seeds in each cell of a grid, and each size's length of training."""

    seeds: dict[Cell, int] = field(default_factory=dict)
    steps: dict[float, int] = field(default_factory=dict)
    """The steps of training at each size. It is empty where nothing is trained."""

    @property
    def sizes(self) -> list[float]:
        return sorted({size for size, _ in self.seeds})

    @property
    def total(self) -> int:
        return sum(self.seeds.values())

    def controls(self, size: float) -> list[float]:
        return sorted(control for cell_size, control in self.seeds if cell_size == size)

    def steps_at(self, size: float) -> int:
        """Return a size's steps. One that has none yet takes those of the next smaller size."""
        if not self.steps:
            return 0
        no_larger = [known for known in self.steps if known <= size]
        return self.steps[max(no_larger, default=min(self.steps))]


class Scope(Protocol):
    """What can be sampled for one grid, and what it costs.

    `SampleScope` implements it for any table, and `TrainingScope` for trained networks.
    """

    asked: Design
    """The grid that the user laid out."""
    unit: str
    """The unit of `price`."""
    fewest_new_seeds: int
    """A cell gains this many seeds at a time or more, because fewer would cost as much."""

    def limits(self, size: float) -> tuple[float, float]:
        """Return the least and the greatest control that can be sampled at this size."""

    def nearest(self, size: float, control: float) -> float:
        """Return the nearest control that can be sampled, where not every number can."""

    def size_after(self, size: float) -> float | None:
        """Return a larger size that could be sampled, or None."""

    def most_seeds(self, cell: Cell, steps: int) -> int:
        """Return how many seeds the cell can hold at this length of training."""

    def can_train(self, design: Design, size: float, steps: int) -> bool:
        """Return whether the design's seeds at this size can go on to this many steps."""

    def price(self, before: Design, after: Design) -> float:
        """Return the cost of extending one design to the other."""


def stride_of(controls: Iterable[float]) -> float:
    """Return the factor by which a search goes beyond such controls at a time.

    It is 2, or the usual ratio between neighbours if that is more, as in a list of powers of ten.
    """
    positive = sorted({control for control in controls if control > 0})
    ratios = [higher / lower for lower, higher in pairwise(positive)]
    return max(2, statistics.median(ratios or [2]))


def design_of(grid: Grid) -> Design:
    """Return the design that the grid's rows already fill."""
    counts = grid.rows.groupby(["size", "control"]).size()
    seeds = {(float(size), float(control)): int(count) for (size, control), count in counts.items()}
    steps = {}
    if grid.training and (budgets := grid.training.budgets) is not None:
        by_size = budgets.groupby(grid.rows["size"]).max()
        steps = {float(size): int(budget) for size, budget in by_size.items()}
    return Design(seeds, steps)


class SampleScope:
    """The scope of any table: every sample costs the same, and nothing is known of other sizes."""

    unit = "samples"
    fewest_new_seeds = 1

    def __init__(self, asked: Design) -> None:
        self.asked = asked

    def limits(self, size: float) -> tuple[float, float]:
        """Extend the size's range of controls by half each way, but across neither 0 nor 1."""
        controls = self.asked.controls(size)
        low = controls[0]
        high = controls[-1]
        reach = (high - low) / 2 or abs(high) / 2 or 1
        lowest = low - reach
        if low >= 0:
            lowest = max(lowest, low / 2)
        highest = high + reach
        if 0 < high <= 1:
            highest = min(highest, (high + 1) / 2)
        return lowest, highest

    def nearest(self, size: float, control: float) -> float:
        return control

    def size_after(self, size: float) -> float | None:
        return None

    def most_seeds(self, cell: Cell, steps: int) -> int:
        return 100_000

    def can_train(self, design: Design, size: float, steps: int) -> bool:
        return 0 < design.steps_at(size) < steps

    def price(self, before: Design, after: Design) -> float:
        """Count the new samples, and those that must be trained again for longer."""
        reused = sum(
            seeds
            for (size, _), seeds in before.seeds.items()
            if before.steps_at(size) == after.steps_at(size)
        )
        return after.total - reused
