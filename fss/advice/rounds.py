"""The policy: the next round is what narrows the wanted interval most for its price.

A campaign takes that round, and a report advises it. No ending depends on what the data say, only
on how precisely they say it. So looking again and again needs no stricter level.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Literal

from fss.advice import allocation, audit_round, search
from fss.advice.allocation import Prospect
from fss.advice.scope import Design
from fss.advice.situation import DesignBuilder, Proposal, Situation, doubled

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


def _options(
    situation: Situation, question: Question, allowance: float
) -> Iterator[Proposal | None]:
    """Yield what could be done next, with the best first."""
    prospects = []
    if situation.measured and (question == "threshold" or situation.grid.training):
        sizes = situation.design.sizes
        for count in range(len(sizes), 0, -1):
            yield search.propose(situation, sizes[:count])
        prospects = allocation.prospects_of(situation)
        yield from _asked_sizes(situation, len(prospects), allowance)
    if question == "transition" and audit_round.can_help(situation):
        yield audit_round.propose(situation, 2, with_remedies=True)
        for factor in (2, 1.5, 1.2):
            yield audit_round.propose(situation, factor, with_remedies=False)
    if situation.measured:
        yield from _for_the_width(situation, prospects, allowance)


def _asked_sizes(
    situation: Situation, measured: int, allowance: float
) -> Iterator[Proposal | None]:
    """Yield searches of the next sizes that the user asked for."""
    present = situation.design.sizes
    waiting = [size for size in situation.scope.asked.sizes if size not in present]
    record = situation.grid.training
    if _is_too_hard(situation, present[-1]) and record and record.axes.size == "p":
        waiting = [size for size in waiting if size < present[-1]]  # A larger p is harder still.
    for count in (2, 1):
        proposal = search.propose(situation, waiting[:count])
        is_needed = measured + count <= _FEWEST_SIZES
        if proposal and (
            is_needed or situation.price(proposal.design) <= _SHARE_FOR_A_SIZE * allowance
        ):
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
            ranked.append(
                (_variance_after(situation, prospects, horizon, proposal, sizes), proposal)
            )
    if len(prospects) < 2:
        return
    of_seeds = _variance_after(situation, prospects, horizon)
    for variance, proposal in sorted(ranked, key=lambda pair: pair[0]):
        if variance < of_seeds:
            yield proposal
    for share in (1, 0.8, 0.5):  # The prices by which seeds are placed are approximate.
        yield _more_seeds(situation, prospects, share * min(allowance, so_far))


def _extensions(situation: Situation) -> Iterator[tuple[Proposal, list[float]]]:
    """Yield the rounds that could add sizes to the slope, each with those sizes."""
    design = situation.design
    scope = situation.scope
    too_hard = [x for x in design.sizes if x in scope.asked.sizes and _is_too_hard(situation, x)]
    longest = 2**_MOST_DOUBLINGS * max(scope.asked.steps.values(), default=0)
    may_double = too_hard and min(design.steps.values(), default=0) < longest
    if may_double and (proposal := doubled(design, scope)):
        yield proposal, too_hard
    largest = design.sizes[-1]
    if largest >= scope.asked.sizes[-1] and largest in situation.rises:
        size = scope.size_after(largest) if situation.rises[largest].is_inside else None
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
    new = [allocation.imagined(situation, prospects, size) for size in new_sizes or []]
    budget -= sum(price for _, price in new)
    if extension and "longer training" in extension.changes:
        budget = (budget - situation.price(extension.design)) / 2  # Each seed then costs twice.
    if budget < 0:
        return math.inf
    prospects = [*prospects, *(prospect for prospect, _ in new)]
    seeds = allocation.allocate(prospects, budget, situation.scope.fewest_new_seeds)
    return allocation.slope_variance(prospects, seeds)


def _more_seeds(situation: Situation, prospects: list[Prospect], budget: float) -> Proposal | None:
    seeds = allocation.allocate(prospects, budget, situation.scope.fewest_new_seeds)
    before = allocation.slope_variance(prospects, [prospect.seeds for prospect in prospects])
    ratio = math.sqrt(allocation.slope_variance(prospects, seeds) / before)
    if ratio > 1 - _LEAST_GAIN:
        return None
    builder = DesignBuilder(situation.design, situation.scope)
    for prospect, counts in zip(prospects, seeds, strict=True):
        for control, count in zip(prospect.controls, counts, strict=True):
            builder.raise_to(prospect.size, control, int(count))
    proposal = builder.proposal()
    margin = ratio * (situation.margin or 1.96 * math.sqrt(before))
    return dataclasses.replace(proposal, margin=margin) if proposal else None
