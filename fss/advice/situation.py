"""What is known about one grid, and the ways to extend its design."""

import math
from dataclasses import dataclass
from functools import cached_property

from fss.advice.scope import Design, Scope, design_of
from fss.data.grids import Grid
from fss.stats.rises import Rise
from fss.verdict.analysis import Analysis, analyse
from fss.verdict.conclusions import Remedy
from fss.verdict.rules import Rules
from fss.verdict.threshold import measurement
from fss.verdict.threshold.measurement import Measurement

FEW = 4
"""The number of seeds for a first look at a cell."""


class Situation:
    """One grid's design and results, with the scope within which it may grow."""

    def __init__(
        self, grid: Grid, scope: Scope, rules: Rules, analysis: Analysis | None = None
    ) -> None:
        """A caller that has the grid's `analysis` passes it, to save computing it again."""
        self.grid = grid
        self.scope = scope
        self.design = design_of(grid)
        self._rules = rules
        self._analysis = analysis

    @cached_property
    def analysis(self) -> Analysis:
        return self._analysis or analyse(self.grid, self._rules, None)

    @cached_property
    def measured(self) -> Measurement | None:
        """The threshold's measurement, without the cost of running the audit."""
        if self._analysis:
            return self._analysis.measured
        return measurement.measure(self.grid, self._rules.resamples)

    @cached_property
    def rises(self) -> dict[float, Rise]:
        """Each size's rise at the end of its training. A size where nothing fits has none."""
        if not self.measured:
            return {}
        return {size: self.measured.surface.last(size) for size in self.measured.surface.sizes}

    @property
    def margin(self) -> float | None:
        """Half the length of the interval of the width's power, if that is measured."""
        exponent = self.measured.threshold.width_exponent if self.measured else None
        return exponent.high - exponent.value if exponent else None

    def price(self, design: Design) -> float:
        return self.scope.price(self.design, design)


@dataclass(frozen=True)
class Proposal:
    """A design to sample next. It includes the seeds that are already there."""

    design: Design
    changes: tuple[Remedy, ...]
    """The ways in which it goes beyond the present design."""
    margin: float | None = None
    """What `Situation.margin` is expected to be afterwards, where the data can show that."""


class DesignBuilder:
    """Adds seeds to a copy of a design, within the limits of a scope."""

    def __init__(self, design: Design, scope: Scope) -> None:
        self._before = design
        self._scope = scope
        self.design = Design(dict(design.seeds), dict(design.steps))

    def seeds_at(self, size: float, control: float) -> int:
        return self.design.seeds.get((size, control), 0)

    def steps_at(self, size: float) -> int:
        """Return a size's steps. A new one trains as long as the next smaller, or as asked."""
        inherited = max(self.design.steps_at(size), self._scope.asked.steps_at(size))
        return self.design.steps.get(size) or inherited

    def raise_to(self, size: float, control: float, seeds: int) -> None:
        """Raise a cell to this many seeds, as far as the scope allows. It never loses any.

        A cell that grows is asked to gain at least the scope's `fewest_new_seeds`.
        """
        had = self.seeds_at(size, control)
        if seeds <= had:
            return
        steps = self.steps_at(size)
        wanted = max(seeds, had + self._scope.fewest_new_seeds)
        allowed = min(wanted, self._scope.most_seeds((size, control), steps))
        if allowed > had:
            self.design.seeds[size, control] = allowed
            if steps:
                self.design.steps[size] = steps

    def control_near(self, size: float, target: float, tolerance: float) -> float:
        """Return an existing control within `tolerance` of the target, or else a round number.

        A target beyond the scope's limits gives the limit.
        """
        low, high = self._scope.limits(size)
        if not low < target < high:
            return low if target <= low else high
        existing = self.design.controls(size)
        nearest = min(existing, key=lambda control: abs(control - target), default=math.inf)
        if abs(nearest - target) <= tolerance:
            return nearest
        resolution = max(tolerance, 1e-4 * abs(target), 1e-300)
        digits = -math.floor(math.log10(resolution))
        rounded = round(float(target), digits)
        return self._scope.nearest(size, min(max(rounded, low), high))

    def proposal(self, margin: float | None = None) -> Proposal | None:
        """Return the design so far with its changes named, or None if it has none."""
        before = self._before
        after = self.design
        are_new_cells_inside = [
            before.controls(size)[0] < control < before.controls(size)[-1]
            for size, control in after.seeds.keys() - before.seeds.keys()
            if size in before.sizes
        ]
        is_made: dict[Remedy, bool] = {
            "larger sizes": after.sizes != before.sizes,
            "wider grid": not all(are_new_cells_inside),
            "finer grid": any(are_new_cells_inside),
            "more seeds": any(after.seeds[cell] > seeds for cell, seeds in before.seeds.items()),
        }
        changes = tuple(name for name in is_made if is_made[name])
        return Proposal(after, changes, margin) if changes else None


def longer(design: Design, scope: Scope, steps: dict[float, int]) -> Proposal | None:
    """Propose the same seeds with these steps by size, or return None if the scope allows none."""
    allowed = {size: steps[size] for size in steps if scope.can_train(design, size, steps[size])}
    if not allowed:
        return None
    return Proposal(Design(design.seeds, design.steps | allowed), ("longer training",))


def doubled(design: Design, scope: Scope) -> Proposal | None:
    """Propose to double the steps at which all sizes are compared."""
    steps = 2 * min(design.steps.values(), default=0)
    return longer(design, scope, dict.fromkeys(design.sizes, steps))
