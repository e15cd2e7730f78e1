"""A campaign's policy: given the data so far and what may be spent, the next round or the end.

The order matters. Longer training moves the threshold, which strands the seeds placed around it. So
sizes and training time are settled with a few seeds, and the many come last.
"""

from collections.abc import Iterator
from typing import Literal

from fss.advice import proposals
from fss.advice.proposals import Proposal
from fss.advice.scope import Design
from fss.advice.situation import Situation
from fss.verdict.audit.transition import FEWEST_AUDIT_SIZES
from fss.verdict.threshold import FEWEST_THRESHOLD_SIZES

Question = Literal["threshold", "transition"]
Ending = Literal["decided", "budget", "limits"]
"""Why a campaign ends: its question is answered, it cannot pay, or nothing more can be sampled."""

_RESERVE = 150
"""A size or longer training is added only if this many seeds a size can still be paid for."""
_FACTORS = (2, 1.6, 1.3)
"""The factors by which a round may raise the information. Less is not worth another look."""
_FIRM_SHARE = 0.8
"""Support for a transition ends a campaign only if it recurs in this share of the resamples."""
_PLENTY = 100
"""If this much information at every size has not decided, a larger size beats more seeds."""


def next_round(situation: Situation, question: Question, allowance: float) -> Proposal | Ending:
    """Return the first proposal that adds something and can be paid for, or else the ending.

    Preparations come first, then measurements of the threshold, and then the audit if the question
    is a transition. `allowance` is what may be spent, in the scope's unit.
    """
    has_outcomes, over_budget = situation.outcomes is not None, False
    for proposal, reserve in _preparations(situation) if has_outcomes else ():
        if proposal.design != situation.design:
            if situation.scope.price(situation.design, proposal.design) + reserve <= allowance:
                return proposal
            over_budget = True
    threshold_is_open = has_outcomes and is_threshold_open(situation)
    if threshold_is_open:
        candidates = _measurements(situation)
    elif question == "transition" and (is_transition_open(situation) or _is_shaky(situation)):
        candidates = _audits(situation)
    elif has_outcomes and situation.threshold.time == "moving":
        return "budget" if over_budget else "limits"
    else:
        return "decided"
    for proposal in candidates:
        if proposal.design != situation.design:
            if situation.scope.price(situation.design, proposal.design) <= allowance:
                return proposal
            over_budget = True
    return "budget" if over_budget else "limits"


def is_threshold_open(situation: Situation) -> bool:
    """Return whether more seeds at this length of training could tell more about the threshold."""
    if (
        len(situation.active) < FEWEST_THRESHOLD_SIZES
        or _least_information(situation) < proposals.LEAST_INFORMATION * 2 / 3
    ):
        return True
    threshold = situation.threshold
    return "inconclusive" in (threshold.sharp, threshold.location, threshold.time)


def is_transition_open(situation: Situation) -> bool:
    """Return whether the audit is inconclusive in a way that more data could mend.

    They cannot if the judged observable does not respond to generalisation.
    """
    audit = situation.analysis.verdict.audit
    return audit.transition == "inconclusive" and "value_misses_grokking" not in audit.flags


def _is_shaky(situation: Situation) -> bool:
    """Return whether the audit supports a transition, but in too few of the resamples.

    Not every test of the audit has a significance level, so a campaign that looks often would find
    support by luck.
    """
    audit = situation.analysis.verdict.audit
    return audit.transition == "supported" and (audit.transition_share or 0) < _FIRM_SHARE


def needs_longer_training(situation: Situation) -> bool:
    """Return whether training may be too short to show the threshold, or to let it settle."""
    if not situation.design.steps:
        return False
    if len(situation.active) < FEWEST_THRESHOLD_SIZES:
        # Unless every seed generalises already, time may be what the other sizes lack.
        tallies = (situation.posteriors[size].tally for size in situation.unfit | situation.beyond)
        return any(each.mostly_no.any() for each in tallies)
    threshold = situation.threshold
    if threshold.time != "inconclusive" or threshold.time_shift is None:
        return threshold.time == "moving"
    # No number of seeds tells on which side of the rule a shift lies that is right at it.
    is_all_that_is_left = "inconclusive" not in (threshold.sharp, threshold.location)
    return (
        is_all_that_is_left and threshold.time_shift.value > 0.75 * situation.rules.negligible_shift
    )


def _preparations(situation: Situation) -> Iterator[tuple[Proposal, float]]:
    """Yield proposals that add sizes, locate thresholds or train longer, with the best first.

    Each comes with the reserve: what must be left of the allowance after it.
    """
    waiting = [size for size in situation.scope.asked.sizes if size not in situation.design.sizes]
    waiting = [*waiting, *proposals.further_sizes(situation)]
    if not situation.may_grow:
        waiting = [size for size in waiting if size < situation.design.sizes[-1]]
    for new in (waiting[:2], waiting[:1]):
        if new:
            sizes = [*situation.active, *new]
            reserve = (
                _reserve(situation, sizes, situation.design.steps)
                if len(sizes) > FEWEST_AUDIT_SIZES
                else 0
            )
            yield proposals.locate(situation, [*situation.unlocated, *new]), reserve
    for count in range(len(situation.unlocated), 0, -1):
        yield proposals.locate(situation, situation.unlocated[:count]), 0
    if needs_longer_training(situation) and (
        proposal := proposals.longer(
            situation.design, situation.scope, {x: 2 * n for x, n in situation.design.steps.items()}
        )
    ):
        yield proposal, _reserve(situation, situation.active, proposal.design.steps)


def _measurements(situation: Situation) -> Iterator[Proposal]:
    """Yield proposals that measure the thresholds more precisely, with the best first."""
    if len(situation.active) < FEWEST_THRESHOLD_SIZES:
        return
    if _least_information(situation) > _PLENTY and "larger sizes" in situation.threshold.remedies:
        yield from _a_larger_size(situation)
    for factor in _FACTORS:
        yield proposals.measure(situation, factor)


def _a_larger_size(situation: Situation) -> Iterator[Proposal]:
    """Yield a proposal with one larger size, unless it costs over twice what doubling would."""
    if situation.scope.asked.sizes[-1] in situation.design.sizes and (
        sizes := proposals.further_sizes(situation, 1)
    ):
        proposal, doubling = proposals.measure(situation, 1, sizes), proposals.measure(situation, 2)
        price, other = (
            situation.scope.price(situation.design, x.design) for x in (proposal, doubling)
        )
        if price <= 2 * other:
            yield proposal


def _audits(situation: Situation) -> Iterator[Proposal]:
    """Yield proposals that could decide the audit, with the best first."""
    wants_only_sizes = situation.analysis.verdict.audit.remedies == ("larger sizes",)
    if sizes := proposals.further_sizes(situation, int(wants_only_sizes)):
        yield proposals.audit(situation, 1, sizes)
    for factor in _FACTORS:
        yield proposals.audit(situation, factor)


def _least_information(situation: Situation) -> float:
    return min(situation.posteriors[size].information for size in situation.active)


def _reserve(situation: Situation, sizes: list[float], steps: dict[float, int]) -> float:
    """Return the price of `_RESERVE` seeds at the expected midpoint of each of these sizes."""
    cells = {}
    for size in sizes:
        posterior, (low, high) = situation.posteriors.get(size), situation.scope.limits(size)
        midpoint = (
            posterior.midpoint
            if posterior
            else situation.expected_midpoint(size) or (low + high) / 2
        )
        cells[size, min(max(midpoint, low), high)] = _RESERVE
    return situation.scope.price(Design(steps=steps), Design(cells, steps))
