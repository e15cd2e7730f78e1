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

_RESERVE = 150
"""A size or longer training is added only if this many seeds a size can still be paid for."""
_FACTORS = (2, 1.6, 1.3)
"""By which a round multiplies the evidence. A smaller gain is not worth another look."""
_FIRM_SHARE = 0.8
"""Of the resamples. Support for a transition ends a campaign only if it recurs this often."""
_PLENTY = 100
"""If this much evidence at every size has not decided, a larger size is worth more than seeds."""


def next_round(found: Situation, question: Question, allowance: float) -> Proposal | Ending:
    """`allowance` is in the scope's unit."""
    has_outcomes, lacks_means = found.outcomes is not None, False
    for step, reserve in _preparations(found) if has_outcomes else ():
        if step.design != found.design:
            if found.scope.price(found.design, step.design) + reserve <= allowance:
                return step
            lacks_means = True
    threshold_is_open = has_outcomes and is_threshold_open(found)
    if threshold_is_open:
        steps = _measurements(found)
    elif question == "transition" and (is_transition_open(found) or _is_shaky(found)):
        steps = _audits(found)
    elif has_outcomes and found.threshold.time == "moving":
        return "budget" if lacks_means else "limits"
    else:
        return "decided"
    for step in steps:
        if step.design != found.design:
            if found.scope.price(found.design, step.design) <= allowance:
                return step
            lacks_means = True
    return "budget" if lacks_means else "limits"


def is_threshold_open(found: Situation) -> bool:
    """Whether more seeds at this length of training could still tell something."""
    if (
        len(found.active) < FEWEST_THRESHOLD_SIZES
        or _least_information(found) < proposals.LEAST_INFORMATION * 2 / 3
    ):
        return True
    threshold = found.threshold
    return "inconclusive" in (threshold.sharp, threshold.location, threshold.time)


def is_transition_open(found: Situation) -> bool:
    """More data do not help a value that does not see generalisation."""
    audit = found.analysis.verdict.audit
    return audit.transition == "inconclusive" and "value_misses_grokking" not in audit.flags


def _is_shaky(found: Situation) -> bool:
    """Not every part of the audit has a level, so looking often would find support by luck."""
    audit = found.analysis.verdict.audit
    return audit.transition == "supported" and (audit.transition_share or 0) < _FIRM_SHARE


def needs_longer_training(found: Situation) -> bool:
    if not found.design.steps:
        return False
    if len(found.active) < FEWEST_THRESHOLD_SIZES:
        # Unless every seed generalises already, time may be what the other sizes lack.
        tallies = (found.posteriors[size].tally for size in found.unfit | found.beyond)
        return any(each.mostly_no.any() for each in tallies)
    threshold = found.threshold
    if threshold.time != "inconclusive" or threshold.time_shift is None:
        return threshold.time == "moving"
    # No number of seeds tells on which side of the rule a shift lies that is right at it.
    is_all_that_is_left = "inconclusive" not in (threshold.sharp, threshold.location)
    return is_all_that_is_left and threshold.time_shift.value > 0.75 * found.rules.negligible_shift


def _preparations(found: Situation) -> Iterator[tuple[Proposal, float]]:
    """Best first, each with what must be left after it."""
    waiting = [size for size in found.scope.asked.sizes if size not in found.design.sizes]
    waiting = [*waiting, *proposals.further_sizes(found)]
    if not found.may_grow:
        waiting = [size for size in waiting if size < found.design.sizes[-1]]
    for new in (waiting[:2], waiting[:1]):
        if new:
            sizes = [*found.active, *new]
            reserve = (
                _reserve(found, sizes, found.design.steps) if len(sizes) > FEWEST_AUDIT_SIZES else 0
            )
            yield proposals.locate(found, [*found.unlocated, *new]), reserve
    for count in range(len(found.unlocated), 0, -1):
        yield proposals.locate(found, found.unlocated[:count]), 0
    if needs_longer_training(found) and (step := proposals.longer(found)):
        yield step, _reserve(found, found.active, step.design.steps)


def _measurements(found: Situation) -> Iterator[Proposal]:
    if len(found.active) < FEWEST_THRESHOLD_SIZES:
        return
    if _least_information(found) > _PLENTY and "larger sizes" in found.threshold.remedies:
        yield from _a_larger_size(found)
    for factor in _FACTORS:
        yield proposals.measure(found, factor)


def _a_larger_size(found: Situation) -> Iterator[Proposal]:
    """Unless it costs far more than doubling the seeds would."""
    if found.scope.asked.sizes[-1] in found.design.sizes and (
        sizes := proposals.further_sizes(found, 1)
    ):
        step, doubling = proposals.measure(found, 1, sizes), proposals.measure(found, 2)
        price, other = (found.scope.price(found.design, x.design) for x in (step, doubling))
        if price <= 2 * other:
            yield step


def _audits(found: Situation) -> Iterator[Proposal]:
    wants_only_sizes = found.analysis.verdict.audit.remedies == ("larger sizes",)
    if sizes := proposals.further_sizes(found, int(wants_only_sizes)):
        yield proposals.audit(found, 1, sizes)
    for factor in _FACTORS:
        yield proposals.audit(found, factor)


def _least_information(found: Situation) -> float:
    return min(found.posteriors[size].information for size in found.active)


def _reserve(found: Situation, sizes: list[float], steps: int) -> float:
    cells = {}
    for size in sizes:
        posterior, (low, high) = found.posteriors.get(size), found.scope.limits(size)
        midpoint = (
            posterior.midpoint if posterior else found.expected_midpoint(size) or (low + high) / 2
        )
        cells[size, min(max(midpoint, low), high)] = _RESERVE
    return found.scope.price(Design(steps=steps), Design(cells, steps))
