"""What has been sampled, what else could be, and at what price."""

from dataclasses import dataclass, field
from typing import Protocol

from fss.data.grids import Grid

Cell = tuple[float, float]
"""A size and a control."""


@dataclass(frozen=True)
class Design:
    seeds: dict[Cell, int] = field(default_factory=dict)
    steps: int = 0
    """Of training. 0 where nothing is trained."""

    @property
    def sizes(self) -> list[float]:
        return sorted({size for size, _ in self.seeds})

    @property
    def total(self) -> int:
        return sum(self.seeds.values())

    def controls(self, size: float) -> list[float]:
        return sorted(control for own, control in self.seeds if own == size)


class Scope(Protocol):
    asked: Design
    """The grid that the user laid out."""
    unit: str
    fewest_new_seeds: int
    """A cell gains this many seeds at a time or more, because fewer would cost as much."""

    def limits(self, size: float) -> tuple[float, float]:
        """Of the control."""

    def size_after(self, size: float) -> float | None:
        """A larger size that could be sampled."""

    def most_seeds(self, cell: Cell, steps: int) -> int: ...

    def longer(self, design: Design) -> Design | None:
        """The same cells with twice the training, if that can be had."""

    def price(self, before: Design, after: Design) -> float: ...


def design_of(grid: Grid) -> Design:
    counts = grid.rows.groupby(["size", "control"]).size()
    steps = int(grid.training.budget or 0) if grid.training else 0
    return Design({(float(a), float(b)): int(n) for (a, b), n in counts.items()}, steps)


class SampleScope:
    """For any table. Every sample costs the same, and nothing is known of other sizes."""

    unit = "samples"
    fewest_new_seeds = 1

    def __init__(self, asked: Design) -> None:
        self.asked = asked

    def limits(self, size: float) -> tuple[float, float]:
        """The size's range and half as much again each way, but across neither 0 nor 1."""
        low, *_, high = 2 * self.asked.controls(size)
        reach = (high - low) / 2 or abs(high) / 2 or 1
        lowest = max(low - reach, low / 2) if low >= 0 else low - reach
        return lowest, min(high + reach, (high + 1) / 2) if 0 < high <= 1 else high + reach

    def size_after(self, size: float) -> float | None:
        return None

    def most_seeds(self, cell: Cell, steps: int) -> int:
        return 100_000

    def longer(self, design: Design) -> Design | None:
        return None

    def price(self, before: Design, after: Design) -> float:
        return after.total - before.total
