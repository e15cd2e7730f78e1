"""The ways to extend a design. Each gives a proposal that keeps all the seeds already there.

`rounds` and `next_step` choose among them.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fss.advice.scope import Design, Scope
from fss.advice.situation import LOCATED, Situation
from fss.verdict.audit.transition import FEWEST_AUDIT_SIZES, FEWEST_INDEPENDENT
from fss.verdict.conclusions import Remedy

FEW = 4
"""The number of seeds for a first look at a cell."""
LEAST_INFORMATION = 24
"""A size is brought to this much `Posterior.information` before its threshold is judged."""

# A logistic curve's midpoint and width together are best measured at 18% and 82% (Abdelbasit and
# Plackett, 1983). The middle tells its shape, and the ends the seeds that generalise late.
_CHANCES = np.array([0.03, 0.18, 0.5, 0.82, 0.97])
"""The chances of a yes at which new seeds are placed."""
_PORTIONS = np.array([0.05, 0.27, 0.36, 0.27, 0.05])
"""The share of the new seeds that goes to each of those chances."""
_INFORMATION_PER_SEED = _PORTIONS @ (4 * _CHANCES * (1 - _CHANCES))
_MOST_WEIGHT = 3
"""A cheap size gets up to this many times the information of the dearest."""
_GUESS = np.array([0.85, 1, 1.18])
"""The first controls of a new size, as multiples of its expected midpoint."""


@dataclass(frozen=True)
class Proposal:
    """A design to sample next. It includes the seeds that are already there."""

    design: Design
    changes: tuple[Remedy, ...]
    """The ways in which it goes beyond the present design."""


class DesignBuilder:
    """Adds seeds to a copy of a design, within the limits of a scope."""

    def __init__(self, design: Design, scope: Scope) -> None:
        self._seeds, self._steps, self._scope = dict(design.seeds), dict(design.steps), scope

    @property
    def design(self) -> Design:
        return Design(dict(self._seeds), dict(self._steps))

    def raise_to(self, size: float, control: float, seeds: int) -> None:
        """Raise a cell to this many seeds, as far as the scope allows. It never loses any.

        A cell that grows is asked to gain at least the scope's `fewest_new_seeds`.
        """
        cell, steps = (size, control), self._steps_at(size)
        if seeds > self._at(cell):
            seeds = max(seeds, self._at(cell) + self._scope.fewest_new_seeds)
        if (allowed := min(seeds, self._scope.most_seeds(cell, steps))) > self._at(cell):
            self._seeds[cell] = allowed
            if steps:
                self._steps[size] = steps

    def add(self, size: float, targets: np.ndarray, seeds: Iterable[float]) -> None:
        """Add so many seeds near each target control. Each such cell gets at least `FEW`."""
        tolerance = float(np.abs(np.diff(targets)).min()) / 3
        for target, count in zip(targets, seeds, strict=True):
            control = self.control_near(size, target, tolerance)
            had = self._at((size, control))
            self.raise_to(size, control, max(FEW, had + round(count)))

    def control_near(self, size: float, target: float, tolerance: float) -> float:
        """Return an existing control within `tolerance` of the target, or else a round number.

        A target beyond the scope's limits gives the limit.
        """
        low, high = self._scope.limits(size)
        if not low < target < high:
            return low if target <= low else high
        nearest = min(self.design.controls(size), key=lambda x: abs(x - target), default=math.inf)
        if abs(nearest - target) <= tolerance:
            return nearest
        digits = -math.floor(math.log10(max(tolerance, 1e-4 * abs(target), 1e-300)))
        return min(max(round(float(target), digits), low), high)

    def _at(self, cell: tuple[float, float]) -> int:
        return self._seeds.get(cell, 0)

    def _steps_at(self, size: float) -> int:
        return steps_for(self.design, self._scope, size)


def steps_for(design: Design, scope: Scope, size: float) -> int:
    """Return a size's steps. A new size trains for as long as the next smaller one, or as asked."""
    return design.steps.get(size) or max(design.steps_at(size), scope.asked.steps_at(size))


def start(scope: Scope) -> Proposal:
    """Propose a few seeds at the smallest size, which also measure the speed of training."""
    builder, size = DesignBuilder(Design(), scope), scope.asked.sizes[0]
    for control in _ends_and_middle(scope.asked.controls(size)):
        builder.raise_to(size, control, FEW)
    return Proposal(builder.design, ("wider grid",))


def locate(situation: Situation, sizes: list[float]) -> Proposal:
    """Propose a few seeds at three controls of each of these sizes, to find its threshold.

    The controls come from the size's posterior, or else from the midpoints of other sizes, or else
    from the user's grid.
    """
    builder = DesignBuilder(situation.design, situation.scope)
    for size in sizes:
        if posterior := situation.posteriors.get(size):
            builder.add(size, posterior.controls_at(_CHANCES[1:-1]), [FEW] * 3)
        elif midpoint := situation.expected_midpoint(size):
            builder.add(size, midpoint * _GUESS, [FEW] * 3)
        else:
            asked = situation.scope.asked
            for control in _ends_and_middle(
                asked.controls(size) or asked.controls(asked.sizes[-1])
            ):
                builder.raise_to(size, control, FEW)
    return _proposal(situation, builder)


def measure(situation: Situation, factor: float, new_sizes: Iterable[float] = ()) -> Proposal:
    """Propose seeds across each active size's threshold, to raise its information to one level.

    The level is `factor` times that of the least informed size, and cheap sizes get more. Each of
    `new_sizes` is sampled about its expected midpoint, if it has one.
    """
    builder, weights = (
        DesignBuilder(situation.design, situation.scope),
        _information_weights(situation),
    )
    poorest = min(
        situation.posteriors[size].information / weight for size, weight in weights.items()
    )
    level = factor * max(poorest, LEAST_INFORMATION / 2)
    for size, weight in weights.items():
        posterior = situation.posteriors[size]
        if (lack := level * weight - posterior.information) > 0:
            # Samples that are spread over a doubtful place tell less.
            waste = 2 if posterior.information < LOCATED else 1
            seeds = waste * lack / _INFORMATION_PER_SEED * _PORTIONS
            builder.add(size, posterior.controls_at(_CHANCES), seeds)
    last = situation.posteriors[situation.active[-1]]
    for size in new_sizes:
        if midpoint := situation.expected_midpoint(size):
            targets = last.controls_at(_CHANCES) * midpoint / last.midpoint
            builder.add(size, targets, level / _INFORMATION_PER_SEED * _PORTIONS)
    return _proposal(situation, builder)


def longer(design: Design, scope: Scope, steps: dict[float, int]) -> Proposal | None:
    """Propose the same seeds with these steps by size, or return None if the scope allows none."""
    allowed = {size: n for size, n in steps.items() if scope.can_train(design, size, n)}
    if not allowed:
        return None
    return Proposal(Design(design.seeds, design.steps | allowed), ("longer training",))


def as_long_as_asked(design: Design, scope: Scope) -> Proposal | None:
    """Propose longer training for any sizes that have had fewer steps than the user asks for."""
    return longer(design, scope, {size: scope.asked.steps_at(size) for size in design.sizes})


def audit(situation: Situation, factor: float, new_sizes: Iterable[float] = ()) -> Proposal:
    """Propose the user's whole grid for the audit, with `factor` times its median seeds a cell.

    The audit needs both phases, and not only the threshold. The grid is also made wider or finer if
    the audit's verdict asks for that.
    """
    builder, asked = DesignBuilder(situation.design, situation.scope), situation.scope.asked
    verdict, sizes = (
        situation.analysis.verdict.audit,
        [x for x in asked.sizes if x not in situation.unfit],
    )
    sizes = sorted({*sizes, *situation.active, *new_sizes})
    have = [situation.design.seeds.get(cell, 0) for cell in asked.seeds if cell[0] in sizes]
    seeds = max(FEWEST_INDEPENDENT, math.ceil(factor * np.median(have or [0])))
    for size in sizes:
        present = {*situation.design.controls(size), *asked.controls(size)}
        controls = sorted(present or asked.controls(asked.sizes[-1]))
        spacing = float(np.median(np.diff(controls))) if len(controls) > 1 else controls[0] / 8
        more: list[float] = []
        if "wider grid" in verdict.remedies:
            more += [
                x for k in (1, 2) for x in (controls[0] - k * spacing, controls[-1] + k * spacing)
            ]
        if "finer grid" in verdict.remedies:
            more += _across_the_jump(situation, size)
        for control in controls:
            builder.raise_to(size, control, seeds)
        for target in more:
            builder.raise_to(size, builder.control_near(size, target, abs(spacing) / 10), seeds)
    return _proposal(situation, builder)


def further_sizes(situation: Situation, at_least: int = 0) -> list[float]:
    """Return new sizes past the largest: enough for every test to run, and at least `at_least`.

    There are fewer if the scope runs out, and none if the outcomes show that a larger size is of no
    use (`Situation.may_grow`).
    """
    sizes: list[float] = []
    largest = max(situation.design.sizes[-1], situation.scope.asked.sizes[-1])
    have = len(
        {*situation.active, *situation.scope.asked.sizes} - situation.unfit - situation.beyond
    )
    wanted = (
        max(at_least, FEWEST_AUDIT_SIZES - have)
        if not situation.posteriors or situation.may_grow
        else 0
    )
    while len(sizes) < wanted and (size := situation.scope.size_after(max([largest, *sizes]))):
        sizes.append(size)
    return sizes


def _proposal(situation: Situation, builder: DesignBuilder) -> Proposal:
    """Make a proposal of the builder's design, naming how it differs from the present one."""
    before, after = situation.design, builder.design
    new = [cell for cell in after.seeds.keys() - before.seeds.keys() if cell[0] in before.sizes]
    inside = [min(before.controls(size)) < x < max(before.controls(size)) for size, x in new]
    changes: dict[Remedy, bool] = {
        "larger sizes": after.sizes != before.sizes,
        "wider grid": not all(inside),
        "finer grid": any(inside),
        "more seeds": any(after.seeds[cell] > seeds for cell, seeds in before.seeds.items()),
    }
    return Proposal(after, tuple(name for name, is_made in changes.items() if is_made))


def _ends_and_middle(controls: list[float]) -> list[float]:
    return [controls[0], controls[len(controls) // 2], controls[-1]]


def _information_weights(situation: Situation) -> dict[float, float]:
    """Return how much information each active size should get, relative to the dearest size.

    For a given total variance, the cost is least if information goes as 1 / √price, as in optimal
    allocation for stratified sampling.
    """
    nothing, prices = Design(), {}
    for size in situation.active:
        cell = (
            size,
            float(np.clip(situation.posteriors[size].midpoint, *situation.scope.limits(size))),
        )
        prices[size] = situation.scope.price(nothing, Design({cell: 50}, situation.design.steps))
    return {
        size: min(_MOST_WEIGHT, (max(prices.values()) / x) ** 0.5) for size, x in prices.items()
    }


def _across_the_jump(situation: Situation, size: float) -> list[float]:
    """Return the middles of the interval where the mean changes most, and of the two beside it."""
    curves = situation.analysis.main.study.curves
    curve = min(curves, key=lambda each: abs(each.size - size))
    steepest = abs(curve.mean.diff()).argmax().value
    near = curve.controls[max(steepest - 1, 0) : steepest + 3]
    return [float(a + b) / 2 for a, b in pairwise(near)]
