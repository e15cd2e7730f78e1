"""The policy: given the data so far and what may be spent, the next step or the end.

A campaign takes the step, and a report advises it. The order matters. Longer training moves the
threshold, which strands the seeds placed around it. So each size's training and the place of its
threshold are settled with a few seeds, and the many come last.
"""

from collections.abc import Callable, Iterator
from typing import Literal

from fss.advice import open_questions, proposals, training_length
from fss.advice.proposals import Proposal
from fss.advice.scope import Design
from fss.advice.situation import Situation
from fss.verdict.audit.transition import FEWEST_AUDIT_SIZES
from fss.verdict.threshold import FEWEST_THRESHOLD_SIZES

Question = Literal["threshold", "transition"]
Ending = Literal["decided", "budget", "limits"]
"""Why a campaign ends: its question is answered, it cannot pay, or nothing more can be sampled."""

_RESERVE = 100
"""A size or longer training is added only if each size can still get this much information."""
_LEAST_GROWTH = 1.1
"""A last round must raise the information by this factor, or it is not worth another look."""
_PLENTY = 100
"""If this much information at every size has not decided, a larger size is tried too."""

_Option = tuple[Proposal, float]
"""A proposal, and what must be left of the allowance after it."""


def next_round(
    situation: Situation, question: Question, allowance: float, growth: float = 2
) -> Proposal | Ending:
    """Return the first proposal that adds something and can be paid for, or else the ending.

    Preparations come first, then measurements of the threshold, and then the audit if the question
    is a transition. `allowance` is what may be spent, in the scope's unit. A measurement multiplies
    the information by `growth`, or by less if it then uses the allowance up.

    No ending is considered while a preparation is due. So from one look at the verdict to the next
    the information doubles, on which the error rates in `open_questions` rest.
    """
    is_over_budget = False
    for proposal, reserve in _options(situation, question, allowance, growth):
        if proposal.design != situation.design:
            if _price(situation, proposal) + reserve <= allowance:
                return proposal
            is_over_budget = True
    has_enough = situation.outcomes is None or open_questions.is_measured(situation)
    if has_enough and open_questions.is_decided(situation, with_audit=question == "transition"):
        return "decided"
    return "budget" if is_over_budget else "limits"


def _options(
    situation: Situation, question: Question, allowance: float, growth: float
) -> Iterator[_Option]:
    """Yield what could be done next, with the best first."""
    if situation.outcomes is not None:
        yield from _longer(situation, training_length.too_short(situation))
        yield from _searches(situation)
        if len(situation.active) < FEWEST_THRESHOLD_SIZES:
            return
        yield from _longer(situation, training_length.unsettled(situation))
        if target := open_questions.of_threshold(situation):
            yield from _with_a_larger_size(situation, target, growth)
            yield from _within(
                situation, allowance, growth, lambda x: proposals.measure(situation, target, x)
            )
            return
        if situation.threshold.sharp == "inconclusive":  # Only a larger size can tell more.
            sizes = proposals.further_sizes(situation, 1)
            yield proposals.locate(situation, sizes), _reserve(situation, sizes, situation.design)
    if question == "transition" and open_questions.needs_audit(situation):
        audit = situation.analysis.verdict.audit
        if sizes := proposals.further_sizes(situation, int(audit.remedies == ("larger sizes",))):
            yield proposals.audit(situation, 1 if audit.shortfalls else growth, sizes), 0
        yield from _within(situation, allowance, growth, lambda x: proposals.audit(situation, x))


def _longer(situation: Situation, sizes: list[float]) -> Iterator[_Option]:
    """Yield proposals to double the training of these sizes, and then of only the smaller ones."""
    design = situation.design
    for count in range(len(sizes), 0, -1):
        steps = {size: 2 * design.steps[size] for size in sizes[:count]}
        if proposal := proposals.longer(design, situation.scope, steps):
            to_measure = [*situation.active, *_waiting_sizes(situation)]
            yield proposal, _reserve(situation, to_measure, proposal.design)


def _searches(situation: Situation) -> Iterator[_Option]:
    """Yield proposals of a few seeds that add sizes, or find thresholds and the accuracy's rise."""
    waiting, unlocated = _waiting_sizes(situation), situation.unlocated
    for new in (waiting[:2], waiting[:1]) if waiting else ():
        sizes = [*situation.active, *new]
        is_needed = len(sizes) <= FEWEST_AUDIT_SIZES
        reserve = 0 if is_needed else _reserve(situation, sizes, situation.design)
        yield proposals.locate(situation, [*unlocated, *new]), reserve
    for count in range(len(unlocated), 0, -1):
        yield proposals.locate(situation, unlocated[:count]), 0
    if len(situation.active) >= FEWEST_THRESHOLD_SIZES:
        yield proposals.bracket_rises(situation), 0


def _waiting_sizes(situation: Situation) -> list[float]:
    """Return the sizes that are asked for or needed, and have no seeds yet."""
    sizes = situation.design.sizes
    waiting = [x for x in situation.scope.asked.sizes if x not in sizes]
    waiting += proposals.further_sizes(situation)
    return waiting if situation.may_grow else [size for size in waiting if size < sizes[-1]]


def _with_a_larger_size(
    situation: Situation, target: proposals.Target, growth: float
) -> Iterator[_Option]:
    """Yield a measurement that also looks for a larger size's threshold, if that is worth it.

    It is not if measuring that size as well as the others would cost over twice this round.
    """
    least = min(situation.posteriors[size].information for size in situation.active)
    if least <= _PLENTY or "larger sizes" not in situation.threshold.remedies:
        return
    has_all = situation.scope.asked.sizes[-1] in situation.design.sizes
    if has_all and (sizes := proposals.further_sizes(situation, 1)):
        proposal = proposals.measure(situation, target, growth, sizes)
        to_catch_up = _reserve(situation, sizes, situation.design) * least / _RESERVE
        if to_catch_up <= 2 * _price(situation, proposal):
            yield proposal, to_catch_up


def _within(
    situation: Situation, allowance: float, growth: float, propose: Callable[[float], Proposal]
) -> Iterator[_Option]:
    """Yield the proposal for this growth, and then ever smaller ones that aim at the allowance."""
    while growth >= _LEAST_GROWTH:
        yield (proposal := propose(growth)), 0
        if not (price := _price(situation, proposal)):
            return
        growth = 1 + (growth - 1) * min(0.95, max(0.5, allowance / price))


def _price(situation: Situation, proposal: Proposal) -> float:
    return situation.scope.price(situation.design, proposal.design)


def _reserve(situation: Situation, sizes: list[float], design: Design) -> float:
    """Return the price of bringing each size's information to `_RESERVE`, at these steps."""
    cells = {}
    for size in sizes:
        posterior, (low, high) = situation.posteriors.get(size), situation.scope.limits(size)
        midpoint = (
            posterior.midpoint
            if posterior
            else situation.expected_midpoint(size) or (low + high) / 2
        )
        have = round(posterior.information) if posterior else 0
        control = situation.scope.nearest(size, min(max(midpoint, low), high))
        cells[size, control] = max(0, _RESERVE - have)
    steps = {size: proposals.steps_for(design, situation.scope, size) for size in sizes}
    return situation.scope.price(Design(), Design(cells, steps))
