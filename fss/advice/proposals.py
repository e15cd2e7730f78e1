"""The ways to extend a design. Each gives a proposal that keeps all the seeds already there.

`rounds` chooses among them.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from fss.advice.scope import Design, Scope
from fss.advice.situation import Situation
from fss.stats.posterior import Posterior
from fss.verdict.audit.transition import FEWEST_AUDIT_SIZES, FEWEST_INDEPENDENT
from fss.verdict.conclusions import Remedy

FEW = 4
"""The number of seeds for a first look at a cell."""
LEAST_INFORMATION = 24
"""A size is brought to this much `Posterior.information` before its threshold is judged."""
ENOUGH_IF_SMOOTH = 40
"""With this information on a smooth rise's width, the error that is left is the curve's shape."""

Target = Literal["midpoints", "sharp", "location", "time", "transition"]
"""What a proposal is for: finding the thresholds, or deciding that key of the verdict."""


class _Layout(NamedTuple):
    """Where along a curve new seeds go, and the share of them that each place gets."""

    chances: np.ndarray
    portions: np.ndarray


# A logistic curve's width is best measured at 8% and 92%, and its midpoint at 50% (Abdelbasit and
# Plackett, J. Am. Stat. Assoc. 78, 90, 1983). The other places guard against a wrong guess.
_FLANKS = _Layout(np.array([0.08, 0.5, 0.92]), np.array([0.45, 0.1, 0.45]))
_MIDDLE = _Layout(np.array([0.25, 0.5, 0.75]), np.array([0.25, 0.5, 0.25]))
_EVENLY = _Layout(special.expit(np.linspace(-2.5, 2.5, 8)), np.full(8, 1 / 8))
"""The layout for a smooth rise, of which a few seeds measure any one place."""
_SEARCH = np.array([0.18, 0.5, 0.82])
"""The chances of a yes at which a threshold is searched."""
_ACROSS_A_RISE = np.array([0.08, 0.27, 0.5, 0.73, 0.92])
_FOOT, _PLATEAU = 0.02, 0.006
"""A cell below the first share of the rise is on its plateau. A new one is put at the second."""
_LOWEST_PLATEAU = 0.6
"""A cell at this share of the rise's midpoint counts as on the plateau, however wide the rise."""
_MIDDLE_PER_FLANK = 0.3
"""While the width is measured, the information on the midpoint keeps up at this rate."""
_ANCHOR_WEIGHT = 3
"""For a width, the sizes at the ends and in the middle get this many times the information."""
_MOST_WEIGHT = 2
"""A cheap size gets up to this many times the information of the dearest."""
_RISE = np.array([0.1, 0.9])
_ENOUGH_AT_A_STEP = 16
"""With this many seeds on each side of a rise that no control lies within, more tell nothing."""
_GUESS = np.array([0.85, 1, 1.18])
"""The first controls of a new size, as multiples of its expected midpoint."""


@dataclass(frozen=True)
class Proposal:
    """A design to sample next. It includes the seeds that are already there."""

    design: Design
    changes: tuple[Remedy, ...]
    """The ways in which it goes beyond the present design."""
    target: Target = "midpoints"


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
        """Add so many seeds near each target control. Each such cell ends with at least `FEW`."""
        tolerance = float(np.abs(np.diff(targets)).min()) / 3
        for target, count in zip(targets, seeds, strict=True):
            control = self.control_near(size, target, tolerance)
            had = self._at((size, control))
            self.raise_to(size, control, max(FEW, had + round(count)))

    def worth(self, size: float, posterior: Posterior, for_width: bool = False) -> float:
        """Return the information that this size's seeds hold, by `Posterior.worth`."""
        controls = self.design.controls(size)
        seeds = [self._at((size, control)) for control in controls]
        return float(posterior.worth(np.array(controls), for_width) @ seeds)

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
        return self._scope.nearest(size, min(max(round(float(target), digits), low), high))

    def steps_over(self, size: float, posterior: Posterior) -> bool:
        """Tell whether the rise is known to lie between two controls that have no other between.

        That happens only where the control is a whole number, or keeps to listed values.
        """
        first, last = sorted(posterior.controls_at(_RISE))
        return any(
            low < first <= last < high
            and self._scope.nearest(size, (low + high) / 2) in (low, high)
            and min(self._at((size, low)), self._at((size, high))) >= _ENOUGH_AT_A_STEP
            for low, high in pairwise(self.design.controls(size))
        )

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
    _search(builder, situation, sizes)
    return _proposal(situation, builder, "midpoints")


def _search(builder: DesignBuilder, situation: Situation, sizes: Iterable[float]) -> None:
    for size in sizes:
        if posterior := situation.posteriors.get(size):
            if not builder.steps_over(size, posterior):
                builder.add(size, posterior.controls_at(_SEARCH), [FEW] * 3)
        elif midpoint := situation.expected_midpoint(size):
            builder.add(size, midpoint * _GUESS, [FEW] * 3)
        else:
            asked = situation.scope.asked
            for control in _ends_and_middle(
                asked.controls(size) or asked.controls(asked.sizes[-1])
            ):
                builder.raise_to(size, control, FEW)


def bracket_rises(situation: Situation) -> Proposal:
    """Propose a few seeds across each rise of accuracy that lacks a cell in either half.

    A size without a cell on the plateau below its rise also gets one.
    """
    builder = DesignBuilder(situation.design, situation.scope)
    for size, rise in situation.judged.items() if situation.accuracy else ():
        controls = np.array(situation.design.controls(size))
        shares = rise.curves.chance(controls) @ rise.weights
        targets = rise.controls_at(np.r_[_PLATEAU, _ACROSS_A_RISE])
        if not all((abs(shares - centre) < 0.2).any() for centre in (0.32, 0.68)):
            builder.add(size, targets[1:], [0] * len(_ACROSS_A_RISE))
        has_plateau = shares.min() < _FOOT
        if rise.curves.in_logarithm:
            reach = rise.midpoint * _LOWEST_PLATEAU ** np.array([1, -1])
            has_plateau |= (controls * situation.direction).min() <= min(
                reach * situation.direction
            )
            targets[0] = targets[0].clip(0.9 * reach[0], 1.1 * reach[1])
        if not has_plateau:
            tolerance = abs(targets[0] - rise.midpoint) / 10
            builder.raise_to(size, builder.control_near(size, targets[0], tolerance), FEW)
    return _proposal(situation, builder, "midpoints")


def measure(
    situation: Situation, target: Target, growth: float, new_sizes: Iterable[float] = ()
) -> Proposal:
    """Propose seeds that multiply the information on the target by `growth`.

    For the sharpness they go to the flanks of the judged curve, or evenly across it if it is
    smooth. Otherwise they go to the middle of the threshold. The least informed sizes get them
    first. The `new_sizes` are only searched.
    """
    builder, weights = DesignBuilder(situation.design, situation.scope), _weights(situation)
    if target == "time":
        settled = {each.size for each in situation.threshold.by_size if each.time == "converged"}
        weights = {size: x for size, x in weights.items() if size not in settled} or weights
        for size in weights:  # The shift's error comes from the cells that have late seeds.
            tally = situation.posteriors[size].tally
            for control in tally.controls[tally.yeses > situation.earlier_tally(size).yeses]:
                seeds = situation.design.seeds[size, control]
                builder.raise_to(size, control, math.ceil(growth * seeds))
    if target == "sharp":
        weights |= {size: _ANCHOR_WEIGHT * weights[size] for size in _anchors(list(weights))}
        have = {size: builder.worth(size, situation.judged[size], True) for size in weights}
        level = _level(have, weights, growth)
        for size, weight in weights.items():
            wanted, layout = level * weight, _FLANKS
            if situation.is_smooth(size):
                wanted, layout = min(wanted, ENOUGH_IF_SMOOTH), _EVENLY
            _fill(builder, size, situation.judged[size], wanted, layout, for_width=True)
        level *= _MIDDLE_PER_FLANK
    else:
        have = {size: situation.posteriors[size].information for size in weights}
        level = 0 if target == "midpoints" else _level(have, weights, growth)
    least = LEAST_INFORMATION * min(1, growth - 1)
    for size, weight in weights.items():
        _fill(builder, size, situation.posteriors[size], max(level * weight, least), _MIDDLE)
    _search(builder, situation, new_sizes)
    return _proposal(situation, builder, target)


def _anchors(sizes: list[float]) -> set[float]:
    """Return the smallest size, the largest, and the one nearest to their geometric mean.

    The test of sharpness needs a line's slope and whether the line bends, which these tell best.
    """
    centre = math.log(sizes[0] * sizes[-1]) / 2
    return {sizes[0], min(sizes, key=lambda size: abs(math.log(size) - centre)), sizes[-1]}


def _level(have: dict[float, float], weights: dict[float, float], growth: float) -> float:
    """Return the level at which the information grows by this factor.

    Each size that has less than the level times its weight is raised to that.
    """
    present, shares = (np.array([each[size] for size in weights]) for each in (have, weights))
    wanted = growth * max(present.sum(), len(present) * LEAST_INFORMATION / 2)
    levels = np.r_[np.sort(present / shares), wanted / shares.min()]
    totals = np.maximum(present, levels[:, None] * shares).sum(axis=1)
    return float(np.interp(wanted, totals, levels))


def _fill(
    builder: DesignBuilder,
    size: float,
    posterior: Posterior,
    information: float,
    layout: _Layout,
    for_width: bool = False,
) -> None:
    """Add seeds in this layout, until the size has this much information."""
    lack = information - builder.worth(size, posterior, for_width)
    if lack > 1 and not builder.steps_over(size, posterior):
        targets = posterior.controls_at(layout.chances)
        seeds = lack / max(0.3, posterior.worth(targets, for_width) @ layout.portions)
        builder.add(size, targets, seeds * layout.portions)


def longer(design: Design, scope: Scope, steps: dict[float, int]) -> Proposal | None:
    """Propose the same seeds with these steps by size, or return None if the scope allows none."""
    allowed = {size: n for size, n in steps.items() if scope.can_train(design, size, n)}
    if not allowed:
        return None
    return Proposal(Design(design.seeds, design.steps | allowed), ("longer training",), "time")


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
    return _proposal(situation, builder, "transition")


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


def _proposal(situation: Situation, builder: DesignBuilder, target: Target) -> Proposal:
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
    return Proposal(after, tuple(name for name, is_made in changes.items() if is_made), target)


def _ends_and_middle(controls: list[float]) -> list[float]:
    return [controls[0], controls[len(controls) // 2], controls[-1]]


def _weights(situation: Situation) -> dict[float, float]:
    """Return how much information each active size should get, relative to the dearest size.

    For a given total variance, the cost is least if information goes as 1 / √price, as in optimal
    allocation for stratified sampling.
    """
    nothing, prices = Design(), {}
    for size in situation.active:
        midpoint = np.clip(situation.posteriors[size].midpoint, *situation.scope.limits(size))
        cell = size, situation.scope.nearest(size, float(midpoint))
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
