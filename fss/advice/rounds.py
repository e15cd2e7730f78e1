"""The policy: the next round is what narrows the wanted interval most for its price.

A campaign takes that round, and a report advises it. No ending depends on what the data say, only
on how precisely they say it. So looking again and again needs no stricter level.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np

from fss.advice import allocation, search
from fss.advice.allocation import Prospect
from fss.advice.scope import Design
from fss.advice.situation import DesignBuilder, Proposal, Situation, doubled
from fss.verdict.audit.transition import FEWEST_AUDIT_SIZES, FEWEST_INDEPENDENT

Question = Literal["threshold", "transition"]
Ending = Literal["precise", "budget", "limits"]
"""Why a campaign ends: it has its precision, it cannot pay, or no round would help."""

_FEWEST_SIZES = 3
"""With fewer measured sizes there are no halves to compare, so another is worth any price."""
_SHARE_FOR_A_SIZE = 0.25
"""Beyond those, a size of the user's is looked for if that takes at most this share of the rest."""
_HORIZON = 3
"""Options are compared by what they give for this many times the cost so far."""
_LEAST_GAIN = 0.02
"""A round must be expected to narrow the interval by this share."""
_MOST_DOUBLINGS = 4


def next_round(
    situation: Situation, question: Question, allowance: float, precision: float | None = None
) -> Proposal | Ending:
    """Return the best round that costs at most `allowance`, or else why there is none."""
    is_precise = precision and situation.margin and situation.margin <= precision
    if is_precise and (question == "threshold" or situation.analysis.verdict.audit.links):
        return "precise"
    for proposal in _options(situation, question, allowance):
        if proposal and situation.price(proposal.design) <= allowance:
            return proposal
    has_more = math.isfinite(allowance) and any(_options(situation, question, math.inf))
    return "budget" if has_more else "limits"


def can_help_audit(situation: Situation) -> bool:
    """Tell whether more data bear on the audit. They do not if the value misses grokking."""
    analysis = situation.analysis
    return not (analysis.verdict.audit.misses_grokking or analysis.main.audited.is_yes_or_no)


def _options(
    situation: Situation, question: Question, allowance: float
) -> Iterator[Proposal | None]:
    """Yield what could be done next, with the best first."""
    prospects = []
    if situation.measured and (question == "threshold" or situation.grid.training):
        sizes = situation.design.sizes
        for count in range(len(sizes), 0, -1):  # If all cost too much, the largest sizes wait.
            yield search.propose(situation, sizes[:count])
        prospects = allocation.prospects_of(situation)
        yield from _asked_sizes(situation, len(prospects), allowance)
    if question == "transition" and can_help_audit(situation):
        yield _for_the_audit(situation, 2, with_remedies=True)
        for factor in (2, 1.5, 1.2):
            yield _for_the_audit(situation, factor, with_remedies=False)
    if situation.measured:
        yield from _for_the_width(situation, prospects, allowance)


def _asked_sizes(
    situation: Situation, measured_sizes: int, allowance: float
) -> Iterator[Proposal | None]:
    """Yield searches of the next sizes that the user asked for."""
    present = situation.design.sizes
    waiting = [size for size in situation.scope.asked.sizes if size not in present]
    record = situation.grid.training
    if _is_too_hard(situation, present[-1]) and record and record.axes.size == "p":
        waiting = [size for size in waiting if size < present[-1]]  # A larger p is harder still.
    for count in (2, 1):
        proposal = search.propose(situation, waiting[:count])
        if proposal is None:
            continue
        is_needed = measured_sizes + count <= _FEWEST_SIZES
        if is_needed or situation.price(proposal.design) <= _SHARE_FOR_A_SIZE * allowance:
            yield proposal


def _for_the_width(
    situation: Situation, prospects: list[Prospect], allowance: float
) -> Iterator[Proposal | None]:
    """Yield a larger size, a doubling and more seeds, in the order of what they promise."""
    so_far = situation.scope.price(Design(), situation.design)
    horizon = min(allowance, _HORIZON * so_far)
    ranked = []
    for proposal, sizes in _extensions(situation):
        if len(prospects) < _FEWEST_SIZES:
            yield proposal
        if len(prospects) > 1:
            variance = _variance_after(situation, prospects, horizon, proposal, sizes)
            ranked.append((variance, proposal))
    if len(prospects) < 2:  # There is no slope yet for seeds to improve.
        return
    with_seeds_alone = _variance_after(situation, prospects, horizon)
    for variance, proposal in sorted(ranked, key=lambda pair: pair[0]):
        if variance < with_seeds_alone:
            yield proposal
    for share in (1, 0.8, 0.5):  # The prices by which seeds are placed are approximate.
        yield _more_seeds(situation, prospects, share * min(allowance, so_far))


def _extensions(situation: Situation) -> Iterator[tuple[Proposal, list[float]]]:
    """Yield the rounds that could add sizes to the slope, each with those sizes."""
    design = situation.design
    scope = situation.scope
    asked_sizes = [size for size in design.sizes if size in scope.asked.sizes]
    too_hard = [size for size in asked_sizes if _is_too_hard(situation, size)]
    longest = 2**_MOST_DOUBLINGS * max(scope.asked.steps.values(), default=0)
    may_double = too_hard and min(design.steps.values(), default=0) < longest
    if may_double and (proposal := doubled(design, scope)):
        yield proposal, too_hard
    largest = design.sizes[-1]
    is_found = largest in situation.rises and situation.rises[largest].is_inside
    if is_found and largest >= scope.asked.sizes[-1]:
        size = scope.size_after(largest)
        if size and (proposal := search.propose(situation, [size])):
            yield proposal, [size]


def _is_too_hard(situation: Situation, size: float) -> bool:
    """Tell whether no network of this size fits, or no cell of it is halfway up."""
    rise = situation.rises.get(size)
    return rise is None or bool(rise.cells.means.value.max() <= 0.5)


def _variance_after(
    situation: Situation,
    prospects: list[Prospect],
    budget: float,
    extension: Proposal | None = None,
    new_sizes: list[float] | None = None,
) -> float:
    """Predict the variance of the width's power, if the budget buys an extension and then seeds."""
    new = [allocation.imagine(situation, prospects, size) for size in new_sizes or []]
    budget -= sum(price for _, price in new)
    if extension and "longer training" in extension.changes:
        budget = (budget - situation.price(extension.design)) / 2  # Each seed then costs twice.
    if budget < 0:
        return math.inf
    prospects = [*prospects, *(prospect for prospect, _ in new)]
    seeds = allocation.allocate(prospects, budget, situation.scope.fewest_new_seeds)
    return allocation.slope_variance(prospects, seeds)


def _more_seeds(situation: Situation, prospects: list[Prospect], budget: float) -> Proposal | None:
    """Propose to spend the budget on seeds, unless they would hardly narrow the interval."""
    seeds = allocation.allocate(prospects, budget, situation.scope.fewest_new_seeds)
    before = allocation.slope_variance(prospects, [prospect.seeds for prospect in prospects])
    after = allocation.slope_variance(prospects, seeds)
    ratio = math.sqrt(after / before)
    if ratio > 1 - _LEAST_GAIN:
        return None
    builder = DesignBuilder(situation.design, situation.scope)
    for prospect, counts in zip(prospects, seeds, strict=True):
        for control, count in zip(prospect.controls, counts, strict=True):
            builder.raise_to(prospect.size, control, int(count))
    margin = situation.margin or 1.96 * math.sqrt(before)
    return builder.proposal(margin=ratio * margin)


def _for_the_audit(situation: Situation, factor: float, with_remedies: bool) -> Proposal | None:
    """Propose the user's whole grid, with `factor` times its median seeds in each cell.

    The audit needs both phases, and not only the threshold. `with_remedies` also makes the grid
    wider, finer, larger or longer, if the audit asks for that.
    """
    design = situation.design
    scope = situation.scope
    asked = scope.asked
    remedies = situation.analysis.verdict.audit.remedies if with_remedies else ()
    if remedies == ("longer training",) and (proposal := doubled(design, scope)):
        return proposal

    never_fitted = set(design.sizes) - set(situation.rises) if situation.measured else set()
    sizes = sorted({*design.sizes, *asked.sizes} - never_fitted)
    wants_a_size = len(sizes) < FEWEST_AUDIT_SIZES or remedies == ("larger sizes",)
    may_grow = with_remedies and sizes and not never_fitted
    if wants_a_size and may_grow and (larger := scope.size_after(sizes[-1])):
        sizes.append(larger)
    present = [
        design.seeds.get((size, control), 0) for size, control in asked.seeds if size in sizes
    ]
    seeds = max(FEWEST_INDEPENDENT, math.ceil(factor * np.median(present or [0])))

    builder = DesignBuilder(design, scope)
    for size in sizes:
        known = {*design.controls(size), *asked.controls(size)}
        controls = sorted(known or asked.controls(asked.sizes[-1]))
        spacing = float(np.median(np.diff(controls))) if len(controls) > 1 else controls[0] / 8
        targets: list[float] = []
        if "wider grid" in remedies:
            targets += [controls[0] - spacing, controls[0] - 2 * spacing]
            targets += [controls[-1] + spacing, controls[-1] + 2 * spacing]
        if "finer grid" in remedies:
            targets += _across_the_jump(situation, size)
        controls += [builder.control_near(size, target, abs(spacing) / 10) for target in targets]
        for control in controls:
            builder.raise_to(size, control, seeds)
    return builder.proposal()


def _across_the_jump(situation: Situation, size: float) -> list[float]:
    """Return the middles of the interval where the mean changes most, and of the two beside it."""
    curve = min(situation.analysis.main.study.curves, key=lambda curve: abs(curve.size - size))
    steepest = abs(curve.mean.diff()).argmax().value
    near = curve.controls[max(steepest - 1, 0) : steepest + 3]
    return [float(low + high) / 2 for low, high in pairwise(near)]
