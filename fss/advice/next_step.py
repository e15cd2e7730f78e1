"""The report's advice: one proposal, with what it reuses and costs, and its chance to decide."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from fss.advice import forecast, proposals, rounds
from fss.advice.proposals import Proposal
from fss.advice.scope import Cell, Design, SampleScope, Scope, design_of
from fss.advice.situation import Situation
from fss.advice.training_scope import TrainingScope, TrainingSpeed
from fss.data.grids import Grid
from fss.data.training_record import MAX_STEPS, TrainingRecord
from fss.verdict.analysis import Analysis
from fss.verdict.conclusions import Remedy
from fss.verdict.rules import Rules
from fss.verdict.threshold import FEWEST_THRESHOLD_SIZES
from observables.condition import Condition
from observables.files.manifest import Entry
from observables.support.errors import UserError

AFFORDABLE = 10
"""A proposal may cost this many times what the grid has cost so far."""
_GOOD_CHANCE, _FAIR_CHANCE = 0.8, 0.5
_MOST_ROWS = 100_000
"""A grid with more rows gets no advice, since simulating would take far longer than the report."""

Aim = Literal["threshold", "time", "transition"]


@dataclass(frozen=True)
class Advice:
    """What to sample next for one grid. `verdict.json` holds it under the key `next`.

    The fields from `changes` on describe the advised proposal, or else the best that was turned
    down. They keep their defaults if no proposal was within the limit on cost.

    Attributes:
        aim: The open question that the proposal is to decide.
        action: "step" if the proposal is advised, and otherwise "nothing affordable".
        unit: The unit of both costs: "device-hours", "seed-steps" or "samples".
        cost_so_far: What the grid has cost.
        changes: How the proposal differs from the grid, such as by "more seeds".
        cost: What the proposal would add to the cost.
        chance: Its simulated chance of meeting the aim, or None if the data allow no simulation.
        reused_samples: The number of samples that the grid has already.
        new_samples: The number that the proposal adds.
        max_steps: Its longest training, or None if there is none or it is unknown.
        cells: The `size`, `control` and number of `samples` of every cell, old and new.
        steps: The `size` of every size that is trained, with its `max_steps` after the step and
            its `steps_so_far`, which are 0 for a new size.
    """

    aim: Aim
    action: Literal["step", "nothing affordable"]
    unit: str
    cost_so_far: float
    changes: tuple[Remedy, ...] = ()
    cost: float | None = None
    chance: float | None = None
    reused_samples: int = 0
    new_samples: int = 0
    max_steps: int | None = None
    cells: list[dict[str, float]] = field(default_factory=list)
    steps: list[dict[str, float]] = field(default_factory=list)


def advise(analysis: Analysis, rules: Rules) -> Advice | None:
    """Choose what to sample next. Open questions on the threshold come before the transition.

    Returns None if everything is decided, or if more samples are not the cure. A grid that is
    incomplete, has no values, is too large to simulate or has correlated samples also gets None.
    """
    grid, study = analysis.grid, analysis.main.study
    is_too_large = len(grid.rows) > _MOST_ROWS or study.bootstrap.correlation_time > 1
    if not grid.complete or not grid.has_values or is_too_large:
        return None
    situation = Situation(grid, scope_of(grid), rules, study.dimension, analysis=analysis)
    has_threshold = situation.outcomes is not None and analysis.verdict.threshold is not None
    if has_threshold and (advice := _for_the_threshold(situation)):
        return advice
    if not rounds.is_transition_open(situation) or (grid.is_yes_or_no and not grid.training):
        return None
    return _best(situation, "transition", _audits(situation))


def scope_of(grid: Grid) -> Scope:
    """Return the scope within which the grid may grow, which also prices its growth.

    The grid counts as plain samples unless its conditions can be rebuilt. A seed table alone allows
    that only if they need none of a user's code, since it records just their settings.
    """
    record, design = grid.training, design_of(grid)
    if record is None or not record.has_usual_axes or record.settings is None:
        return SampleScope(design)
    if record.entries:
        return TrainingScope(record.entries, record, TrainingSpeed.measured(record))
    try:
        entries = [Entry(_condition(cell, record), n) for cell, n in design.seeds.items()]
    except UserError:
        return SampleScope(design)
    has_own_code = any(entry.condition.own_files for entry in entries)
    return SampleScope(design) if has_own_code else TrainingScope(entries, record, None)


def _condition(cell: Cell, record: TrainingRecord) -> Condition:
    size, fraction = cell
    plain = Condition(record.operation, int(size), fraction, record.weight_decay or 0)
    own = {MAX_STEPS: record.steps_by_size[size]} if record.steps_by_size else {}
    return plain.with_settings((record.settings or {}) | own)


_Option = tuple[Proposal, Callable[[], float | None]]
"""A proposal, and a function that simulates its chance of deciding."""


def _for_the_threshold(situation: Situation) -> Advice | None:
    """Advise on the threshold, or return None if nothing about it needs more work.

    Longer training comes first. If no affordable training would let the threshold settle, the
    advice is to measure it at the present length of training.
    """
    time_advice = None
    if rounds.needs_longer_training(situation):
        time_advice = _best(situation, "time", _longer(situation))
        if time_advice.action == "step" or len(situation.active) < FEWEST_THRESHOLD_SIZES:
            return time_advice
    threshold = situation.threshold
    if situation.active and "inconclusive" in (threshold.sharp, threshold.location, threshold.time):
        return _best(situation, "threshold", _measurements(situation))
    return time_advice


def _measurements(situation: Situation) -> Iterator[_Option]:
    """Yield ever larger proposals for measuring the threshold."""
    for factor, more_sizes in ((2, 0), (5, 0), (5, 1), (15, 1)):
        proposal = proposals.measure(
            situation, factor, proposals.further_sizes(situation, more_sizes)
        )
        yield proposal, partial(forecast.of_threshold, situation, proposal.design)


def _longer(situation: Situation) -> Iterator[_Option]:
    """Yield proposals to train 2, 4 and 8 times as long, as far as the scope allows."""
    design = situation.design
    for doublings in (1, 2, 3):
        steps = {size: n * 2**doublings for size, n in design.steps.items()}
        if proposal := proposals.longer(design, situation.scope, steps):
            yield proposal, partial(forecast.of_convergence, situation, doublings)


def _audits(situation: Situation) -> Iterator[_Option]:
    """Yield proposals for deciding the audit, with more samples or with a further size."""
    for factor, more_sizes in ((2, 0), (8, 0), (2, 1)):
        proposal = proposals.audit(
            situation, factor, proposals.further_sizes(situation, more_sizes)
        )
        yield proposal, partial(forecast.of_transition, situation, proposal.design)


def _best(situation: Situation, aim: Aim, options: Iterable[_Option]) -> Advice:
    """Choose the first affordable option with a good chance, or else the likeliest.

    An option whose chance cannot be simulated is preferred to one with less than a fair chance.
    """
    before, scope = situation.design, situation.scope
    so_far = scope.price(Design(steps=before.steps), before)
    tried: list[tuple[Proposal, float, float | None]] = []
    for proposal, simulate in options:
        price = scope.price(before, proposal.design)
        is_new = proposal.design not in (before, *(each.design for each, _, _ in tried))
        if is_new and price <= AFFORDABLE * so_far:
            tried.append((proposal, price, chance := simulate()))
            if chance is not None and chance >= _GOOD_CHANCE:
                break
    if not tried:
        return Advice(aim, "nothing affordable", scope.unit, so_far)
    # An unknown chance ranks just under a fair one.
    proposal, price, chance = max(
        tried, key=lambda x: _FAIR_CHANCE - 0.01 if x[2] is None else x[2]
    )
    return Advice(
        aim,
        "step" if chance is None or chance >= _FAIR_CHANCE else "nothing affordable",
        scope.unit,
        so_far,
        proposal.changes,
        price,
        chance,
        before.total,
        proposal.design.total - before.total,
        max(proposal.design.steps.values(), default=None),
        [
            {"size": a, "control": b, "samples": n}
            for (a, b), n in sorted(proposal.design.seeds.items())
        ],
        [
            {"size": size, "max_steps": n, "steps_so_far": before.steps.get(size, 0)}
            for size, n in sorted(proposal.design.steps.items())
        ],
    )
