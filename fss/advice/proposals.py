"""The ways to add to a design. Each keeps all that is there."""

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
"""Seeds for a first look at a cell."""
LEAST_INFORMATION = 24
"""A size is brought to this much `Posterior.information` before its threshold is judged."""

# A logistic curve's midpoint and width together are best measured at 18% and 82% (Abdelbasit and
# Plackett, 1983). The middle tells its shape, and the ends the seeds that generalise late.
_CHANCES = np.array([0.03, 0.18, 0.5, 0.82, 0.97])
_PORTIONS = np.array([0.05, 0.27, 0.36, 0.27, 0.05])
_INFORMATION_PER_SEED = _PORTIONS @ (4 * _CHANCES * (1 - _CHANCES))
_MOST_FAVOUR = 3
"""A cheap size gets up to this many times the evidence of the dearest."""
_GUESS = np.array([0.85, 1, 1.18])


@dataclass(frozen=True)
class Proposal:
    design: Design
    changes: tuple[Remedy, ...]


class DesignBuilder:
    """A design in the making."""

    def __init__(self, design: Design, scope: Scope) -> None:
        self._seeds, self._steps, self._scope = dict(design.seeds), design.steps, scope

    @property
    def design(self) -> Design:
        return Design(dict(self._seeds), self._steps)

    def raise_to(self, size: float, control: float, seeds: int) -> None:
        cell = (size, control)
        if seeds > self._at(cell):
            seeds = max(seeds, self._at(cell) + self._scope.fewest_new_seeds)
        if (allowed := min(seeds, self._scope.most_seeds(cell, self._steps))) > self._at(cell):
            self._seeds[cell] = allowed

    def add(self, size: float, targets: np.ndarray, seeds: Iterable[float]) -> None:
        """Near each target: in a cell that is close enough, or else at a round number."""
        tolerance = float(np.abs(np.diff(targets)).min()) / 3
        for target, count in zip(targets, seeds, strict=True):
            control = self.control_near(size, target, tolerance)
            had = self._at((size, control))
            self.raise_to(size, control, max(FEW, had + round(count)))

    def control_near(self, size: float, target: float, tolerance: float) -> float:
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


def start(scope: Scope) -> Proposal:
    """A few seeds at the smallest size, which also measure the speed of training."""
    draft, size = DesignBuilder(Design(steps=scope.asked.steps), scope), scope.asked.sizes[0]
    for control in _ends_and_middle(scope.asked.controls(size)):
        draft.raise_to(size, control, FEW)
    return Proposal(draft.design, ("wider grid",))


def locate(found: Situation, sizes: list[float]) -> Proposal:
    """A few seeds at three controls that cut each of these sizes' doubt into even parts."""
    draft = DesignBuilder(found.design, found.scope)
    for size in sizes:
        if posterior := found.posteriors.get(size):
            draft.add(size, posterior.controls_at(_CHANCES[1:-1]), [FEW] * 3)
        elif midpoint := found.expected_midpoint(size):
            draft.add(size, midpoint * _GUESS, [FEW] * 3)
        else:
            asked = found.scope.asked
            for control in _ends_and_middle(
                asked.controls(size) or asked.controls(asked.sizes[-1])
            ):
                draft.raise_to(size, control, FEW)
    return _step(found, draft)


def measure(found: Situation, factor: float, new_sizes: Iterable[float] = ()) -> Proposal:
    """Across each size's threshold, until it has `factor` times the evidence of the poorest."""
    draft, favours = DesignBuilder(found.design, found.scope), _favours(found)
    poorest = min(found.posteriors[size].information / favour for size, favour in favours.items())
    level = factor * max(poorest, LEAST_INFORMATION / 2)
    for size, favour in favours.items():
        posterior = found.posteriors[size]
        if (lack := level * favour - posterior.information) > 0:
            # Samples that are spread over a doubtful place tell less.
            waste = 2 if posterior.information < LOCATED else 1
            seeds = waste * lack / _INFORMATION_PER_SEED * _PORTIONS
            draft.add(size, posterior.controls_at(_CHANCES), seeds)
    last = found.posteriors[found.active[-1]]
    for size in new_sizes:
        if midpoint := found.expected_midpoint(size):
            targets = last.controls_at(_CHANCES) * midpoint / last.midpoint
            draft.add(size, targets, level / _INFORMATION_PER_SEED * _PORTIONS)
    return _step(found, draft)


def longer(found: Situation) -> Proposal | None:
    design = found.scope.longer(found.design)
    return Proposal(design, ("longer training",)) if design else None


def audit(found: Situation, factor: float, new_sizes: Iterable[float] = ()) -> Proposal:
    """The audit needs both phases, so this fills the user's whole grid, and mends it if need be."""
    draft, asked = DesignBuilder(found.design, found.scope), found.scope.asked
    verdict, sizes = found.analysis.verdict.audit, [x for x in asked.sizes if x not in found.unfit]
    sizes = sorted({*sizes, *found.active, *new_sizes})
    have = [found.design.seeds.get(cell, 0) for cell in asked.seeds if cell[0] in sizes]
    seeds = max(FEWEST_INDEPENDENT, math.ceil(factor * np.median(have or [0])))
    for size in sizes:
        own = {*found.design.controls(size), *asked.controls(size)}
        controls = sorted(own or asked.controls(asked.sizes[-1]))
        spacing = float(np.median(np.diff(controls))) if len(controls) > 1 else controls[0] / 8
        more: list[float] = []
        if "wider grid" in verdict.remedies:
            more += [
                x for k in (1, 2) for x in (controls[0] - k * spacing, controls[-1] + k * spacing)
            ]
        if "finer grid" in verdict.remedies:
            more += _across_the_jump(found, size)
        for control in controls:
            draft.raise_to(size, control, seeds)
        for target in more:
            draft.raise_to(size, draft.control_near(size, target, abs(spacing) / 10), seeds)
    return _step(found, draft)


def further_sizes(found: Situation, at_least: int = 0) -> list[float]:
    """Past the largest so far: enough for every test to run, and at least this many."""
    sizes: list[float] = []
    largest = max(found.design.sizes[-1], found.scope.asked.sizes[-1])
    have = len({*found.active, *found.scope.asked.sizes} - found.unfit - found.beyond)
    wanted = (
        max(at_least, FEWEST_AUDIT_SIZES - have) if not found.posteriors or found.may_grow else 0
    )
    while len(sizes) < wanted and (size := found.scope.size_after(max([largest, *sizes]))):
        sizes.append(size)
    return sizes


def _step(found: Situation, draft: DesignBuilder) -> Proposal:
    before, after = found.design, draft.design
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


def _favours(found: Situation) -> dict[float, float]:
    """Evidence is cheapest overall if each size's goes as one over the root of its price."""
    nothing, prices = Design(steps=found.design.steps), {}
    for size in found.active:
        cell = (size, float(np.clip(found.posteriors[size].midpoint, *found.scope.limits(size))))
        prices[size] = found.scope.price(nothing, Design({cell: 50}, nothing.steps))
    return {
        size: min(_MOST_FAVOUR, (max(prices.values()) / x) ** 0.5) for size, x in prices.items()
    }


def _across_the_jump(found: Situation, size: float) -> list[float]:
    """Halfway along the steepest interval of the mean, and along the two beside it."""
    curves = found.analysis.main.study.curves
    curve = min(curves, key=lambda each: abs(each.size - size))
    steepest = abs(curve.mean.diff()).argmax().value
    near = curve.controls[max(steepest - 1, 0) : steepest + 3]
    return [float(a + b) / 2 for a, b in pairwise(near)]
