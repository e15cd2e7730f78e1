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
from observables.support.errors import UserError

_GENERALISED_SEEDS = 8
"""The most seeds of a cell's generalised start, which never stops early, if the sweep sets none."""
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
        nearest = min(self.per_flop, key=lambda measured: abs(math.log(measured / size)))
        flops = seed_steps * cost.flops_per_seed_step(condition)
        return self.start_up + self.per_flop[nearest] * flops


def measure_speed(record: TrainingRecord) -> TrainingSpeed | None:
    """Measure the speed from the record's attempts, or return None if none was timed."""
    if record.attempts.empty:
        return None
    conditions = [entry.condition for entry in record.entries]
    columns = ["key", "seconds", "start_up_seconds", "devices", "cuda_graphs"]
    attempts = record.attempts.reindex(columns=columns)
    attempts = attempts[attempts["key"].isin([condition.key for condition in conditions])]
    device_hours_per_second = attempts["devices"].fillna(1) / 3600
    hours = (attempts["seconds"] * device_hours_per_second).groupby(attempts["key"]).sum()

    axes = record.axes
    seed_steps = record.seeds.groupby(list(axes))["steps"].sum().to_dict()
    rows = []
    for condition in conditions:
        if hours.get(condition.key, 0) > 0:
            flops = seed_steps[axes.cell_of(condition)] * cost.flops_per_seed_step(condition)
            rows.append((axes.size_of(condition), hours[condition.key], flops))
    if not rows:
        return None
    by_size = pd.DataFrame(rows, columns=["size", "hours", "flops"]).groupby("size").sum()
    start_ups = attempts["start_up_seconds"].fillna(0) * device_hours_per_second
    return TrainingSpeed(
        per_flop=(by_size["hours"] / by_size["flops"]).to_dict(),
        start_up=float(start_ups.median()),
        on_a_card=bool(attempts["cuda_graphs"].eq(True).any()),
    )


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
        axes = record.axes if record else axes or Axes()
        self._axes = axes
        self._lost = lost
        self._speed = speed
        self.unit = "device-hours" if speed else "seed-steps"
        self.fewest_new_seeds = cost.SEEDS_TO_FILL_A_CARD if speed and speed.on_a_card else 1

        asked_random = _of_random_start(asked)
        trained_random = _of_random_start(record.entries if record else ())
        self._reach = Reach(axes, asked_random, trained_random)
        self._memory = max(_MEMORY_BYTES, *map(cost.memory_bytes, asked_random))
        self.asked = Design()
        for entry in asked_random:
            condition = entry.condition
            self.asked.seeds[axes.cell_of(condition)] = entry.seeds
            self.asked.steps[axes.size_of(condition)] = condition.training.max_steps

        self._asked_generalised = {
            entry.condition.p: entry for entry in asked if entry.condition.start.steps
        }
        self._generalised_seeds: dict[Cell, int] = {}
        """The seeds of the generalised start that are already trained."""
        self._diverged_sizes: set[float] = set()
        self._steps_taken: dict[Cell, pd.Series] = {}
        """The steps that each trained seed took, which are fewer if it stopped early."""
        self._budgets: dict[float, float] = {}
        """The steps that those seeds were given, by size."""
        if record:
            self._learn_from(record)

    def _learn_from(self, record: TrainingRecord) -> None:
        if record.other_start:
            for entry in record.other_start.entries:
                self._generalised_seeds[self._axes.cell_of(entry.condition)] = entry.seeds
        sizes = record.seeds[self._axes.size]
        survivors = record.survived.groupby(sizes).sum()
        self._diverged_sizes = set(survivors.index[survivors == 0])
        if record.column("steps") is not None and record.budgets is not None:
            self._steps_taken = dict(list(record.seeds.groupby(list(self._axes))["steps"]))
            self._budgets = record.budgets.groupby(sizes).max().to_dict()

    def entry(self, cell: Cell, seeds: int, steps: int) -> Entry:
        """Make the entry for a cell, with the settings of its size or else of the largest size."""
        like, condition = self._reach.at(cell)
        training = dataclasses.replace(condition.training, max_steps=steps)
        condition = dataclasses.replace(condition, training=training)
        return dataclasses.replace(like, condition=condition, seeds=seeds)

    def entries(self, design: Design) -> list[Entry]:
        """Return the entries that train a design, with those of the random start first."""
        random = [
            self.entry((size, control), seeds, design.steps_at(size))
            for (size, control), seeds in sorted(design.seeds.items())
        ]
        generalised = [self._generalised(entry) for entry in random]
        return random + [entry for entry in generalised if entry]

    def _generalised(self, random: Entry) -> Entry | None:
        """Return the entry of the same cell's generalised start, or None if it has none.

        A new p has the first stage and the most seeds of the next smaller one.
        """
        asked = self._asked_generalised
        if not asked:
            return None
        no_larger = [p for p in asked if p <= random.condition.p]
        like = asked[max(no_larger, default=min(asked))]
        had = self._generalised_seeds.get(self._axes.cell_of(random.condition), 0)
        try:
            condition = dataclasses.replace(random.condition, start=like.condition.start)
        except UserError:  # The cell's fraction is not below the first stage's.
            return None
        cap = like.most_seeds if like.most_seeds < limits.MAX_SEEDS else _GENERALISED_SEEDS
        return dataclasses.replace(
            random,
            condition=condition,
            seeds=max(had, min(random.seeds, cap)),
            most_seeds=like.most_seeds,
        )

    def limits(self, size: float) -> tuple[float, float]:
        return self._reach.limits(size)

    def nearest(self, size: float, control: float) -> float:
        return self._reach.nearest(size, control)

    def size_after(self, size: float) -> float | None:
        """Return the next size within the grid's `Reach`, unless it is too large to train."""
        larger = self._reach.size_after(size)
        if larger is None:
            return None
        cell = (larger, self._reach.middle_control)
        return larger if self.most_seeds(cell, self.asked.steps_at(size)) else None

    def most_seeds(self, cell: Cell, steps: int) -> int:
        seeds = limits.MAX_SEEDS
        while seeds and not self._allows(cell, seeds, steps):
            seeds = 3 * seeds // 4
        return seeds

    def can_train(self, design: Design, size: float, steps: int) -> bool:
        """Return False also if all the size's seeds have diverged."""
        is_fixed = size in self._diverged_sizes or MAX_STEPS in self._reach.largest.scanned
        if is_fixed or steps <= design.steps_at(size):
            return False
        cells = [(size, control) for control in design.controls(size)]
        return all(self._allows(cell, design.seeds[cell], steps) for cell in cells)

    def starts_again(self, cell: Cell, before: int, after: int) -> bool:
        """Tell whether a change of `max_steps` changes every step, as it does under a schedule."""
        shorter = self.entry(cell, 1, before).condition
        longer = self.entry(cell, 1, after).condition
        return shorter.family != longer.family

    def price(self, before: Design, after: Design) -> float:
        total = 0.0
        for cell, seeds in after.seeds.items():
            size, _ = cell
            had = before.seeds.get(cell, 0)
            steps_before = before.steps_at(size)
            steps = after.steps_at(size)
            if seeds <= had and steps <= steps_before:
                continue
            if had and (cell in self._lost or self.starts_again(cell, steps_before, steps)):
                had = 0
            seed_steps = (seeds - had) * self._steps_of_a_seed(cell, steps)
            if had and steps > steps_before:
                seed_steps += self._steps_to_go_on(cell, had, steps_before, steps)
            random = self.entry(cell, seeds, steps)
            total += self._price_of(random.condition, seed_steps)
            if generalised := self._generalised(random):
                old = self._generalised(self.entry(cell, had, steps_before)) if had else None
                total += self._price_of(generalised.condition, _steps_left(generalised, old))
        return total

    def _price_of(self, condition: Condition, seed_steps: float) -> float:
        if not (seed_steps and self._speed):
            return seed_steps
        return self._speed.hours(self._axes.size_of(condition), condition, seed_steps)

    def _allows(self, cell: Cell, seeds: int, steps: int) -> bool:
        """Return whether such a condition is within the limits and fits in a worker's memory."""
        try:
            entry = self.entry(cell, seeds, steps)
            limits.check_size(entry)
        except UserError:
            return False
        return cost.memory_bytes(entry) <= self._memory

    def _steps_of_a_seed(self, cell: Cell, steps: int) -> float:
        """Estimate how many steps a new seed will train, since some seeds stop early.

        It goes by the nearest measured control that is no easier, so it errs high. For a fraction
        that is the one below. For any other control it is the slower of the two on either side.
        """
        size, control = cell
        measured = [other for other_size, other in self._steps_taken if other_size == size]
        below = max((other for other in measured if other <= control), default=None)
        above = min((other for other in measured if other >= control), default=None)
        neighbours = [below] if self._axes.control == "fraction" else [below, above]
        estimates = []
        for neighbour in neighbours:
            if neighbour is None:
                return steps
            taken = self._steps_taken[size, neighbour]
            stopped_early = taken < self._budgets[size]
            estimates.append(float(taken.where(stopped_early, steps).mean()))
        return max(estimates)

    def _steps_to_go_on(self, cell: Cell, seeds: int, before: int, after: int) -> float:
        """Count the steps that take a cell's unfinished seeds from `before` steps to `after`.

        They go on from their checkpoint if it holds the optimiser's state, and otherwise start
        again.
        """
        if cell in self._steps_taken:
            seeds = int((self._steps_taken[cell] >= before).sum())
        shorter = self.entry(cell, seeds, before)
        longer = self.entry(cell, seeds, after)
        # A run that ends between two logs is priced from its start, which errs high.
        ends_on_a_log = before % shorter.condition.training.log_every == 0
        has_state = ends_on_a_log and relatives.can_go_on(shorter, longer.condition)
        return seeds * (after - before if has_state else after)


def _of_random_start(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.condition.start.steps]


def _steps_left(wanted: Entry, trained: Entry | None) -> int:
    """Count the steps of a generalised start over all its seeds, less those that can be reused."""
    first_stage = wanted.condition.start.steps
    max_steps = wanted.condition.training.max_steps
    steps = wanted.seeds * (first_stage + max_steps)
    if trained:
        trained_steps = trained.condition.training.max_steps
        if trained_steps == max_steps or relatives.can_go_on(trained, wanted.condition):
            steps -= trained.seeds * (first_stage + trained_steps)
    return steps
