"""The conditions that could join a grid of trained networks, and what they would cost."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from fss.advice.reach import Reach
from fss.advice.scope import Cell, Design
from fss.data.training_record import TrainingRecord
from observables.experiment import cost, limits
from observables.experiment.axes import Axes
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.settings import MAX_STEPS
from observables.store import relatives
from observables.store.condition_file import INHERITED
from observables.support.errors import UserError

_GENERALISED_SEEDS = 8
"""The most seeds that a design gives to a cell's generalised start, which never stops early."""
_MEMORY_BYTES = 4e9
"""What any node is taken to have for a worker. The user's own grid may show that there is more."""


@dataclass(frozen=True)
class TrainingSpeed:
    """The measured cost of training one grid's networks, in device-hours."""

    per_flop: dict[float, float]
    """The hours for one floating-point operation, by size."""
    start_up: float
    """The hours that a condition takes to start."""
    on_a_card: bool = False
    """Whether some attempt ran on a GPU with CUDA graphs."""

    def hours(self, size: float, condition: Condition, seed_steps: float) -> float:
        """Estimate the hours for these steps, summed over seeds, by the nearest measured size."""
        nearest = min(self.per_flop, key=lambda each: abs(math.log(each / size)))
        flops = seed_steps * cost.flops_per_seed_step(condition)
        return self.start_up + self.per_flop[nearest] * flops


def measure_speed(record: TrainingRecord) -> TrainingSpeed | None:
    """Measure the speed from the record's attempts, or return None if none was timed."""
    if record.attempts.empty:
        return None
    attempts = record.attempts.reindex(
        columns=["key", "seconds", "start_up_seconds", "devices", "cuda_graphs", INHERITED]
    )
    attempts = attempts[attempts["key"].isin([entry.condition.key for entry in record.entries])]
    devices = attempts["devices"].fillna(1) / 3600
    hours = (attempts["seconds"] * devices).groupby(attempts["key"]).sum()
    axes = record.axes
    steps = record.seeds.groupby(list(axes))["steps"].sum().to_dict()
    rows = [
        (axes.size_of(c), hours[c.key], steps[axes.cell_of(c)] * cost.flops_per_seed_step(c))
        for c in (entry.condition for entry in record.entries)
        if hours.get(c.key, 0) > 0
    ]
    if not rows:
        return None
    sums = pd.DataFrame(rows, columns=["size", "hours", "flops"]).groupby("size").sum()
    start_up = (attempts["start_up_seconds"].fillna(0) * devices).median()
    on_a_card = bool(attempts["cuda_graphs"].eq(True).any())
    return TrainingSpeed((sums["hours"] / sums["flops"]).to_dict(), float(start_up), on_a_card)


class TrainingScope:
    """The `Scope` of a grid of trained networks, which also turns designs into a sweep's entries.

    Prices are in device-hours if a speed is known, and otherwise in steps summed over seeds.
    """

    def __init__(
        self,
        asked: Sequence[Entry],
        record: TrainingRecord | None,
        speed: TrainingSpeed | None,
        lost: Collection[Cell] = (),
        axes: Axes | None = None,
    ) -> None:
        """`asked` are one grid's entries, and `record` is what has been trained of it.

        The size and the control are the record's, or else `axes`, or else the paper's.

        The `lost` cells have results but no file, so any change trains all their seeds again. A
        design counts the seeds of the random start. If a generalised one is asked for too, each
        cell below its first stage's fraction gets some seeds of that as well.
        """
        self._axes = axes = record.axes if record else axes or Axes()
        self._first_stages = {
            e.condition.p: e.condition.start for e in asked if e.condition.start.steps
        }
        self._generalised_seeds = {
            axes.cell_of(e.condition): e.seeds
            for e in (record.other_start.entries if record and record.other_start else ())
        }
        asked = [entry for entry in asked if not entry.condition.start.steps]
        trained = [e for e in (record.entries if record else ()) if not e.condition.start.steps]
        self._reach, self._lost = Reach(axes, asked, trained), lost
        self.asked = Design(
            {axes.cell_of(e.condition): e.seeds for e in asked},
            {axes.size_of(e.condition): e.condition.training.max_steps for e in asked},
        )
        self._memory = max(_MEMORY_BYTES, *map(cost.memory_bytes, asked))
        self._speed, self.unit = speed, "device-hours" if speed else "seed-steps"
        self.fewest_new_seeds = cost.SEEDS_TO_FILL_A_CARD if speed and speed.on_a_card else 1
        self._steps: dict[Cell, pd.Series] = {}
        sizes = record.seeds[axes.size] if record else None
        survivors = record.survived.groupby(sizes).sum() if record else pd.Series()
        self._diverged = set(survivors.index[survivors == 0])
        self._budgets: dict[float, float] = {}
        if record and record.column("steps") is not None and record.budgets is not None:
            self._steps = dict(list(record.seeds.groupby(list(axes))["steps"]))
            self._budgets = record.budgets.groupby(sizes).max().to_dict()

    def entry(self, cell: Cell, seeds: int, steps: int) -> Entry:
        """Make the entry for a cell, with the settings of its size or else of the largest size."""
        like, condition = self._reach.at(cell)
        training = dataclasses.replace(condition.training, max_steps=steps)
        condition = dataclasses.replace(condition, training=training)
        return dataclasses.replace(like, condition=condition, seeds=seeds)

    def entries(self, design: Design) -> list[Entry]:
        cells = sorted(design.seeds.items())
        random = [self.entry(cell, seeds, design.steps_at(cell[0])) for cell, seeds in cells]
        return [*random, *filter(None, map(self._generalised, random))]

    def _generalised(self, random: Entry) -> Entry | None:
        """Return the entry of the same cell's generalised start, or None if it has none.

        A new p has the first stage of the next smaller one.
        """
        if not (stages := self._first_stages):
            return None
        p = random.condition.p
        stage = stages[max((each for each in stages if each <= p), default=min(stages))]
        had = self._generalised_seeds.get(self._axes.cell_of(random.condition), 0)
        try:
            condition = dataclasses.replace(random.condition, start=stage)
        except UserError:
            return None
        seeds = max(had, min(random.seeds, _GENERALISED_SEEDS))
        return dataclasses.replace(random, condition=condition, seeds=seeds)

    def limits(self, size: float) -> tuple[float, float]:
        return self._reach.limits(size)

    def nearest(self, size: float, control: float) -> float:
        return self._reach.nearest(size, control)

    def size_after(self, size: float) -> float | None:
        """Return the next size within the grid's `Reach`, unless it is too large to train."""
        if (larger := self._reach.size_after(size)) is None:
            return None
        cell = larger, self._reach.middle_control
        return larger if self.most_seeds(cell, self.asked.steps_at(size)) else None

    def most_seeds(self, cell: Cell, steps: int) -> int:
        seeds = limits.MAX_SEEDS
        while seeds and not self._allows(cell, seeds, steps):
            seeds = 3 * seeds // 4
        return seeds

    def can_train(self, design: Design, size: float, steps: int) -> bool:
        """Return False also if all the size's seeds have diverged."""
        is_fixed = size in self._diverged or MAX_STEPS in self._reach.largest.scanned
        if is_fixed or steps <= design.steps_at(size):
            return False
        cells = [(size, control) for control in design.controls(size)]
        return all(self._allows(cell, design.seeds[cell], steps) for cell in cells)

    def starts_again(self, cell: Cell, before: int, after: int) -> bool:
        """Tell whether a change of `max_steps` changes every step, as it does under a schedule."""
        shorter, longer = (self.entry(cell, 1, steps).condition for steps in (before, after))
        return shorter.family != longer.family

    def price(self, before: Design, after: Design) -> float:
        total = 0.0
        for cell, seeds in after.seeds.items():
            had = before.seeds.get(cell, 0)
            steps_before, steps = before.steps_at(cell[0]), after.steps_at(cell[0])
            if seeds <= had and steps <= steps_before:
                continue
            if had and (cell in self._lost or self.starts_again(cell, steps_before, steps)):
                had = 0
            seed_steps = (seeds - had) * self._steps_of_a_seed(cell, steps)
            if had and steps > steps_before:
                seed_steps += self._steps_to_go_on(cell, had, steps_before, steps)
            entry = self.entry(cell, seeds, steps)
            total += self._price_of(entry.condition, seed_steps)
            if other := self._generalised(entry):
                whole = other.condition.start.steps + steps
                seed_steps = other.seeds * whole
                old = self._generalised(self.entry(cell, had, steps_before)) if had else None
                if old and (steps == steps_before or relatives.can_go_on(old, other.condition)):
                    seed_steps -= old.seeds * (whole - (steps - steps_before))
                total += self._price_of(other.condition, seed_steps)
        return total

    def _price_of(self, condition: Condition, seed_steps: float) -> float:
        if not (seed_steps and self._speed):
            return seed_steps
        return self._speed.hours(self._axes.size_of(condition), condition, seed_steps)

    def _allows(self, cell: Cell, seeds: int, steps: int) -> bool:
        """Return whether such a condition is within the limits and fits in a worker's memory."""
        try:
            limits.check_size(entry := self.entry(cell, seeds, steps))
        except UserError:
            return False
        return cost.memory_bytes(entry) <= self._memory

    def _steps_of_a_seed(self, cell: Cell, steps: int) -> float:
        """Estimate how many steps a new seed will train, since some seeds stop early.

        It goes by the nearest measured control that is no easier, so it errs high. For a fraction
        that is the one below. For any other control it is the slower of the two on either side.
        """
        size, control = cell
        measured = [x for each, x in self._steps if each == size]
        neighbours = [max((x for x in measured if x <= control), default=None)]
        if self._axes.control != "fraction":
            neighbours.append(min((x for x in measured if x >= control), default=None))
        taken = [self._steps[size, x] for x in neighbours if x is not None]
        if len(taken) < len(neighbours):
            return steps
        return max(float(each.where(each < self._budgets[size], steps).mean()) for each in taken)

    def _steps_to_go_on(self, cell: Cell, seeds: int, before: int, after: int) -> float:
        """Count the steps that take a cell's unfinished seeds from `before` steps to `after`.

        They go on from their checkpoint if it holds the optimiser's state, and otherwise start
        again.
        """
        if cell in self._steps:
            seeds = int((self._steps[cell] >= before).sum())
        shorter, longer = (self.entry(cell, seeds, steps) for steps in (before, after))
        # A run that ends between two logs is priced from its start, which errs high.
        ends_on_a_log = before % shorter.condition.training.log_every == 0
        has_state = ends_on_a_log and relatives.can_go_on(shorter, longer.condition)
        return seeds * (after - before if has_state else after)
