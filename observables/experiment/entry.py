"""An entry, which is a condition as one sweep asks for it."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from observables.experiment.condition import Condition

Keep = Literal["all", "weights", "logs"]
"""What is saved of a seed that has ended: only its "logs", also its final "weights", or "all",
which adds the optimiser's state if the seed could train on."""

MAX_SEEDS = 1_000


@dataclass(frozen=True)
class Entry:
    """A condition with a number of seeds, and what to keep of them."""

    condition: Condition
    seeds: int
    variant: str = ""
    keep: Keep = "all"
    snapshots: tuple[int, ...] = ()
    """The steps at which the weights are saved too."""
    scanned: tuple[str, ...] = ()
    """The settings that its sweep scans, as in `model.width`."""
    gpu_obstacle: str = dataclasses.field(default="", compare=False)
    """Where submit's trial found that the user's code would fail on every GPU, if anywhere."""
    host_seconds: float = dataclasses.field(default=0, compare=False)
    """What submit's trial found that the host spends on each seed by itself, in one step and its
    share of a log. That is on a user's observables, and on launching a plain loop's work."""
    core_seconds: float = dataclasses.field(default=0, compare=False)
    """What such a step and share took in all on one core, if the seeds train in a plain loop."""
    by_size: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    """The settings that its sweep file gives by size. Entries of one size cannot show that."""
    most_seeds: int = dataclasses.field(default=MAX_SEEDS, compare=False)
    """The most seeds that it may be given: for a generalised start, `generalised_seeds`."""

    def with_seeds(self, seeds: int) -> "Entry":
        """Return the entry as it is once a user has asked for this many seeds."""
        return dataclasses.replace(self, seeds=min(seeds, self.most_seeds))

    @property
    def scan(self) -> dict[str, float]:
        """The value of each scanned setting."""
        return {path: self.condition.setting(path) for path in self.scanned}

    @property
    def suffix(self) -> str:
        """The end of its label, which tells it from the sweep's other variants and scans."""
        scanned = [f"{path}={value:g}" for path, value in self.scan.items()]
        return " ".join([self.variant, *scanned]).strip()

    @property
    def grid(self) -> tuple[str, str, float]:
        """A value that is equal for a sweep's entries that differ in size, fraction or start."""
        return self.suffix, self.condition.operation, self.condition.weight_decay

    @property
    def label(self) -> str:
        return f"{self.condition.label} {self.suffix}".strip()
