"""The conditions that could join a grid of trained networks, and what they would cost."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from fss.advice.scope import Cell, Design
from fss.data.training_record import TrainingRecord
from observables import cost, limits
from observables.condition import Condition
from observables.files import relatives
from observables.files.condition_file import INHERITED
from observables.files.manifest import Entry
from observables.settings import is_prime
from observables.support.errors import UserError

_FRACTIONS = (0.01, 0.95)
_SIZE_RATIO = 1.3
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

    @classmethod
    def measured(cls, record: TrainingRecord) -> "TrainingSpeed | None":
        """Measure the speed from the record's attempts, or return None if none was timed."""
        if record.attempts.empty:
            return None
        attempts = record.attempts.reindex(
            columns=["key", "seconds", "start_up_seconds", "devices", "cuda_graphs", INHERITED]
        )
        attempts = attempts[attempts["key"].isin([entry.condition.key for entry in record.entries])]
        devices = attempts["devices"].fillna(1) / 3600
        hours = (attempts["seconds"] * devices).groupby(attempts["key"]).sum()
        steps = record.seeds.groupby(["p", "fraction"])["steps"].sum()
        rows = [
            (c.p, hours[c.key], steps[c.p, c.fraction] * cost.flops_per_seed_step(c))
            for c in (entry.condition for entry in record.entries)
            if hours.get(c.key, 0) > 0
        ]
        if not rows:
            return None
        sums = pd.DataFrame(rows, columns=["p", "hours", "flops"]).groupby("p").sum()
        start_up = (attempts["start_up_seconds"].fillna(0) * devices).median()
        on_a_card = bool(attempts["cuda_graphs"].eq(True).any())
        return cls((sums["hours"] / sums["flops"]).to_dict(), float(start_up), on_a_card)

    def hours(self, condition: Condition, seed_steps: float) -> float:
        """Estimate the hours for these steps, summed over seeds, by the nearest measured size."""
        nearest = min(self.per_flop, key=lambda size: abs(math.log(size / condition.p)))
        flops = seed_steps * cost.flops_per_seed_step(condition)
        return self.start_up + self.per_flop[nearest] * flops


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
    ) -> None:
        """`asked` are one grid's entries, and `record` is what has been trained of it.

        The `lost` cells have results but no file, so any change trains all their seeds again. A
        design counts the seeds of the random start. If a generalised one is asked for too, each
        cell below its first stage's fraction gets some seeds of that as well.
        """
        known = [*(e for x in record.of_each_start for e in x.entries), *asked] if record else asked
        self._models = {float(e.condition.p): e for e in known if not e.condition.start.steps}
        self._first_stages = {
            float(e.condition.p): e.condition.start for e in asked if e.condition.start.steps
        }
        self._generalised_seeds = {
            (float(e.condition.p), e.condition.fraction): e.seeds
            for e in (record.other_start.entries if record and record.other_start else ())
        }
        asked = [entry for entry in asked if not entry.condition.start.steps]
        self._has_widths_by_size = len({entry.condition.model.width for entry in asked}) > 1
        self._largest, self._lost = max(reversed(asked), key=lambda e: e.condition.p), lost
        self.asked = Design(
            {(float(e.condition.p), e.condition.fraction): e.seeds for e in asked},
            {float(e.condition.p): e.condition.training.max_steps for e in asked},
        )
        self._memory = max(_MEMORY_BYTES, *map(cost.memory_bytes, asked))
        self._speed, self.unit = speed, "device-hours" if speed else "seed-steps"
        self.fewest_new_seeds = cost.SEEDS_TO_FILL_A_CARD if speed and speed.on_a_card else 1
        self._steps: dict[Cell, pd.Series] = {}
        survivors = record.survived.groupby(record.seeds["p"]).sum() if record else pd.Series()
        self._diverged = set(survivors.index[survivors == 0])
        self._budgets: dict[float, float] = {}
        if record and record.column("steps") is not None and record.budgets is not None:
            self._steps = dict(list(record.seeds.groupby(["p", "fraction"])["steps"]))
            self._budgets = record.budgets.groupby(record.seeds["p"]).max().to_dict()

    def entry(self, cell: Cell, seeds: int, steps: int) -> Entry:
        """Make the entry for a cell, with the settings of its size or else of the largest size."""
        size, fraction = cell
        like = self._models.get(size, self._largest)
        training = dataclasses.replace(like.condition.training, max_steps=steps)
        condition = dataclasses.replace(
            like.condition, p=int(size), fraction=fraction, training=training
        )
        return dataclasses.replace(like, condition=condition, seeds=seeds)

    def entries(self, design: Design) -> list[Entry]:
        cells = sorted(design.seeds.items())
        random = [self.entry(cell, seeds, design.steps_at(cell[0])) for cell, seeds in cells]
        return [*random, *filter(None, map(self._generalised, random))]

    def _generalised(self, random: Entry) -> Entry | None:
        """Return the entry of the same cell's generalised start, or None if it has none.

        A new size has the first stage of the next smaller one.
        """
        if not (stages := self._first_stages):
            return None
        size, fraction = random.condition.p, random.condition.fraction
        stage = stages[max((each for each in stages if each <= size), default=min(stages))]
        had = self._generalised_seeds.get((size, fraction), 0)
        try:
            condition = dataclasses.replace(random.condition, start=stage)
        except UserError:
            return None
        seeds = max(had, min(random.seeds, _GENERALISED_SEEDS))
        return dataclasses.replace(random, condition=condition, seeds=seeds)

    def limits(self, size: float) -> tuple[float, float]:
        """Return the range of fractions that leaves a few examples on each side of the split.

        It always includes the fractions that the user asked for.
        """
        examples = self._models[size].condition.examples if size in self._models else size * size
        edge = math.ceil(1_000 * 4 / examples) / 1_000
        asked = self.asked.controls(size)
        low, high = max(_FRACTIONS[0], edge), min(_FRACTIONS[1], round(1 - edge, 3))
        return min([low, *asked]), max([high, *asked])

    def size_after(self, size: float) -> float | None:
        """Return the first size at least 1.3 times this one, a prime if all the user's sizes are.

        Returns None if that size is too large to train. It also does so for a user's own learning
        task or network, since only their code can say what it is at a new size, and where
        the user has chosen a width for each size.
        """
        largest = self._largest.condition
        if largest.task or largest.network or self._has_widths_by_size:
            return None
        larger = itertools.count(math.ceil(_SIZE_RATIO * size))
        only_primes = all(is_prime(int(each)) for each in self._models)
        new_size = float(next(filter(is_prime, larger) if only_primes else larger))
        return new_size if self.most_seeds((new_size, 0.5), self.asked.steps_at(size)) else None

    def most_seeds(self, cell: Cell, steps: int) -> int:
        seeds = limits.MAX_SEEDS
        while seeds and not self._allows(cell, seeds, steps):
            seeds = 3 * seeds // 4
        return seeds

    def can_train(self, design: Design, size: float, steps: int) -> bool:
        """Return False also if all the size's seeds have diverged."""
        is_fixed = size in self._diverged or "training.max_steps" in self._largest.scanned
        if is_fixed or steps <= design.steps_at(size):
            return False
        cells = [(size, control) for control in design.controls(size)]
        return all(self._allows(cell, design.seeds[cell], steps) for cell in cells)

    def price(self, before: Design, after: Design) -> float:
        total = 0.0
        for cell, seeds in after.seeds.items():
            had = before.seeds.get(cell, 0)
            steps_before, steps = before.steps_at(cell[0]), after.steps_at(cell[0])
            if seeds <= had and steps <= steps_before:
                continue
            if cell in self._lost:
                had = 0
            seed_steps = (seeds - had) * self._steps_of_a_seed(cell, steps)
            if had and steps > steps_before:
                seed_steps += self._steps_to_go_on(cell, had, steps_before, steps)
            entry = self.entry(cell, seeds, steps)
            total += self._price_of(entry.condition, seed_steps)
            if other := self._generalised(entry):
                old = self._generalised(dataclasses.replace(entry, seeds=had)) if had else None
                kept = old.seeds if old else 0
                whole = other.condition.start.steps + steps
                added = steps - steps_before
                each = added if not added or relatives.can_go_on(other, other.condition) else whole
                total += self._price_of(other.condition, kept * each + (other.seeds - kept) * whole)
        return total

    def _price_of(self, condition: Condition, seed_steps: float) -> float:
        return (
            self._speed.hours(condition, seed_steps) if seed_steps and self._speed else seed_steps
        )

    def _allows(self, cell: Cell, seeds: int, steps: int) -> bool:
        """Return whether such a condition is within the limits and fits in a worker's memory."""
        try:
            limits.check_size(entry := self.entry(cell, seeds, steps))
        except UserError:
            return False
        return cost.memory_bytes(entry) <= self._memory

    def _steps_of_a_seed(self, cell: Cell, steps: int) -> float:
        """Estimate how many steps a new seed will train, since some seeds stop early.

        It goes by the nearest measured fraction at or below this one, so it errs high.
        """
        size, fraction = cell
        if not (harder := [x for x in self._steps if x[0] == size and x[1] <= fraction]):
            return steps
        taken, last = self._steps[max(harder)], self._budgets[size]
        return float(taken.where(taken < last, steps).mean())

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
