"""The report's advice: one step, with what it reuses, what it costs and its chance of deciding."""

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
from fss.data.training_record import TrainingRecord
from fss.verdict.analysis import Analysis
from fss.verdict.conclusions import Remedy
from fss.verdict.rules import Rules
from fss.verdict.threshold import FEWEST_THRESHOLD_SIZES
from observables.condition import Condition
from observables.files.manifest import Entry
from observables.support.errors import UserError

AFFORDABLE = 10
"""A step may cost this many times what the grid has cost so far."""
_GOOD_CHANCE, _FAIR_CHANCE = 0.8, 0.5
_MOST_ROWS = 100_000
"""Past this, simulating would take far longer than the report."""

Aim = Literal["threshold", "time", "transition"]


@dataclass(frozen=True)
class Advice:
    aim: Aim
    action: Literal["step", "nothing affordable"]
    unit: str
    cost_so_far: float
    changes: tuple[Remedy, ...] = ()
    """This and the rest are of the step, or of the best that was turned down."""
    cost: float | None = None
    chance: float | None = None
    """None where the data hold nothing to simulate it from."""
    reused_samples: int = 0
    new_samples: int = 0
    max_steps: int | None = None
    cells: list[dict[str, float]] = field(default_factory=list)
    """The whole grid after it."""


def advise(analysis: Analysis, rules: Rules) -> Advice | None:
    """None if all is decided, or if more of the same is not the cure."""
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
    """A seed table names its settings, but not a user's code."""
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
    return plain.with_settings(record.settings or {})


_Option = tuple[Proposal, Callable[[], float | None]]
"""With the simulation of its chance."""


def _for_the_threshold(situation: Situation) -> Advice | None:
    """A threshold that still moves is measured as it is, if it cannot be made to settle."""
    in_time = None
    if rounds.needs_longer_training(situation):
        in_time = _best(situation, "time", _longer(situation))
        if in_time.action == "step" or len(situation.active) < FEWEST_THRESHOLD_SIZES:
            return in_time
    threshold = situation.threshold
    if situation.active and "inconclusive" in (threshold.sharp, threshold.location, threshold.time):
        return _best(situation, "threshold", _measurements(situation))
    return in_time


def _measurements(situation: Situation) -> Iterator[_Option]:
    for factor, more_sizes in ((2, 0), (5, 0), (5, 1), (15, 1)):
        step = proposals.measure(situation, factor, proposals.further_sizes(situation, more_sizes))
        yield step, partial(forecast.of_threshold, situation, step.design)


def _longer(situation: Situation) -> Iterator[_Option]:
    design: Design | None = situation.design
    for doublings in (1, 2, 3):
        if design and (design := situation.scope.longer(design)):
            step = Proposal(design, ("longer training",))
            yield step, partial(forecast.of_convergence, situation, doublings)


def _audits(situation: Situation) -> Iterator[_Option]:
    for factor, more_sizes in ((2, 0), (8, 0), (2, 1)):
        step = proposals.audit(situation, factor, proposals.further_sizes(situation, more_sizes))
        yield step, partial(forecast.of_transition, situation, step.design)


def _best(situation: Situation, aim: Aim, options: Iterable[_Option]) -> Advice:
    """The first with a good chance. Else the likeliest, or one whose chance cannot be simulated."""
    before, scope = situation.design, situation.scope
    so_far = scope.price(Design(steps=before.steps), before)
    tried: list[tuple[Proposal, float, float | None]] = []
    for step, simulate in options:
        price = scope.price(before, step.design)
        is_new = step.design not in (before, *(each.design for each, _, _ in tried))
        if is_new and price <= AFFORDABLE * so_far:
            tried.append((step, price, chance := simulate()))
            if chance is not None and chance >= _GOOD_CHANCE:
                break
    if not tried:
        return Advice(aim, "nothing affordable", scope.unit, so_far)
    # An unknown chance ranks just under a fair one.
    step, price, chance = max(tried, key=lambda x: _FAIR_CHANCE - 0.01 if x[2] is None else x[2])
    return Advice(
        aim,
        "step" if chance is None or chance >= _FAIR_CHANCE else "nothing affordable",
        scope.unit,
        so_far,
        step.changes,
        price,
        chance,
        before.total,
        step.design.total - before.total,
        step.design.steps or None,
        [
            {"size": a, "control": b, "samples": n}
            for (a, b), n in sorted(step.design.seeds.items())
        ],
    )
