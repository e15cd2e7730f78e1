"""The report's advice: a campaign's next step, with what it reuses and costs, and its chance."""

import math
from dataclasses import dataclass, field
from typing import Literal

from fss.advice import forecast, open_questions, rounds
from fss.advice.proposals import Proposal, Target
from fss.advice.scope import Cell, Design, SampleScope, Scope, design_of
from fss.advice.situation import Situation
from fss.advice.training_scope import TrainingScope, TrainingSpeed
from fss.data.grids import Grid
from fss.data.training_record import TrainingRecord
from fss.verdict.analysis import Analysis
from fss.verdict.conclusions import Remedy
from fss.verdict.rules import Rules
from observables.condition import Condition
from observables.files.manifest import Entry
from observables.settings import RANDOM
from observables.support.errors import UserError

AFFORDABLE = 10
"""A step is scaled up until it costs this many times what the grid has cost so far."""
_CHEAP_HOURS = 1
"""A step of this many device-hours is affordable, however little the grid has cost."""
_GROWTHS = (4, 16)
"""The factors by which the information is raised, where a campaign's doubling is too little."""
_GOOD_CHANCE, _FAIR_CHANCE = 0.8, 0.5
_MOST_ROWS = 100_000
"""A grid with more rows gets no advice, since simulating would take far longer than the report."""

Aim = Literal["threshold", "time", "transition"]
_AIMS: dict[Target, Aim] = {"time": "time", "transition": "transition"}


@dataclass(frozen=True)
class Advice:
    """What to sample next for one grid. `verdict.json` holds it under the key `next`.

    The fields from `changes` on describe the advised proposal, or else the best that was turned
    down.

    Attributes:
        aim: The open question that the proposal is to decide.
        action: "step" if the proposal is advised, and otherwise "nothing affordable".
        unit: The unit of both costs: "device-hours", "seed-steps" or "samples".
        cost_so_far: What the grid has cost.
        changes: How the proposal differs from the grid, such as by "more seeds".
        cost: What the proposal would add to the cost.
        chance: Its simulated chance of deciding the `target`, or None if the data cannot show it.
        reused_samples: The number of the grid's samples that need not be made again.
        new_samples: The number that the proposal adds.
        max_steps: Its longest training, or None if there is none or it is unknown.
        cells: The `size`, `control` and number of `samples` of every cell, old and new.
        steps: The `size` of every size that is trained, with its `max_steps` after the step and
            its `steps_so_far`, which are 0 for a new size.
        target: The key of the verdict that the proposal is to decide: "sharp", "location", "time"
            or "transition". It is "midpoints" if the thresholds must first be found.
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
    target: Target = "midpoints"


def advise(analysis: Analysis, rules: Rules) -> Advice | None:
    """Advise the step that a campaign would take next, scaled up until its chance is good.

    Returns None if everything is decided, or if more samples are not the cure. A grid that is
    incomplete, has no values, is too large to simulate or has correlated samples also gets None.
    So does one whose next step no campaign could take: a table of two starts, or a generalised
    start alone.
    """
    grid, study = analysis.grid, analysis.main.study
    is_too_large = len(grid.rows) > _MOST_ROWS or study.bootstrap.correlation_time > 1
    if not grid.complete or not grid.has_values or is_too_large:
        return None
    if (grid.training.start != RANDOM) if grid.training else grid.starts:
        return None
    situation = Situation(grid, scope_of(grid), rules, study.dimension, analysis=analysis)
    is_only_yes_or_no = grid.is_yes_or_no and not grid.training
    return advise_on(situation, "threshold" if is_only_yes_or_no else "transition")


def advise_on(situation: Situation, question: rounds.Question) -> Advice | None:
    """Advise on this question, or return None if it is decided or no step could help."""
    if open_questions.is_decided(situation, with_audit=question == "transition"):
        return None
    first = rounds.next_round(situation, question, math.inf)
    return _scaled_up(situation, question, first) if isinstance(first, Proposal) else None


def scope_of(grid: Grid) -> Scope:
    """Return the scope within which the grid may grow, which also prices its growth.

    The grid counts as plain samples unless its conditions can be rebuilt, and a campaign could
    take its axes. A seed table records just their settings, so alone it allows that only on the
    paper's axes, and if they need none of a user's code.
    """
    record, design = grid.training, design_of(grid)
    if record is None or record.settings is None:
        return SampleScope(design)
    if record.entries:
        asked = [entry for each in record.of_each_start for entry in each.entries]
        try:
            record.axes.check_for_campaign(asked)
        except UserError:
            return SampleScope(design)
        return TrainingScope(asked, record, TrainingSpeed.measured(record))
    if not record.has_usual_axes:
        return SampleScope(design)
    try:
        entries = [
            Entry(_condition(cell, each), len(rows))
            for each in record.of_each_start
            for cell, rows in each.seeds.groupby(["p", "fraction"])
        ]
    except UserError:
        return SampleScope(design)
    has_own_code = any(entry.condition.own_files for entry in entries)
    return SampleScope(design) if has_own_code else TrainingScope(entries, record, None)


def _condition(cell: Cell, record: TrainingRecord) -> Condition:
    size, fraction = cell
    plain = Condition(record.operation, int(size), float(fraction), record.weight_decay or 0)
    return plain.with_settings(record.settings_at(size))


def _scaled_up(situation: Situation, question: rounds.Question, first: Proposal) -> Advice:
    """Return the first affordable scale of the step that has a good chance, or else the likeliest.

    A step without a chance is advised as it is. One is turned down only if its chance stays poor
    up to the limit of what is affordable.
    """
    scope, before = situation.scope, situation.design
    limit = AFFORDABLE * scope.price(Design(), before)
    limit = max(limit, _CHEAP_HOURS) if scope.unit == "device-hours" else limit
    best, best_chance = first, forecast.of(situation, first)
    if best_chance is None:
        return _advice(situation, first, None, "step")
    last, is_at_limit = first, False
    for growth in _GROWTHS:
        if best_chance >= _GOOD_CHANCE or is_at_limit:
            break
        whole, proposal = (
            rounds.next_round(situation, question, allowance, growth)
            for allowance in (math.inf, limit)
        )
        if not isinstance(proposal, Proposal):
            break
        is_at_limit = proposal != whole and scope.price(before, proposal.design) > limit / 2
        if proposal.design.total > last.design.total:
            last, chance = proposal, forecast.of(situation, proposal)
            if chance is not None and chance > best_chance:
                best, best_chance = proposal, chance
    is_hopeless = is_at_limit and best_chance < _FAIR_CHANCE
    return _advice(situation, best, best_chance, "nothing affordable" if is_hopeless else "step")


def _advice(
    situation: Situation,
    proposal: Proposal,
    chance: float | None,
    action: Literal["step", "nothing affordable"],
) -> Advice:
    scope, before, after = situation.scope, situation.design, proposal.design
    kept = _reusable(situation, after)
    return Advice(
        _AIMS.get(proposal.target, "threshold"),
        action,
        scope.unit,
        scope.price(Design(), before),
        proposal.changes,
        scope.price(kept, after),
        chance,
        kept.total,
        after.total - before.total,
        max(after.steps.values(), default=None),
        [{"size": a, "control": b, "samples": n} for (a, b), n in sorted(after.seeds.items())],
        [
            {"size": size, "max_steps": steps, "steps_so_far": before.steps.get(size, 0)}
            for size, steps in sorted(after.steps.items())
        ],
        proposal.target,
    )


def _reusable(situation: Situation, after: Design) -> Design:
    """Return the part of the grid that need not be made again for this design.

    A sweep reuses the conditions whose files are at hand, unless longer training starts them
    again. A seed table alone has none. Any other table keeps its rows, except at the sizes that
    train for longer.
    """
    design, record, scope = situation.design, situation.grid.training, situation.scope
    if record and isinstance(scope, TrainingScope):
        at_hand = design.seeds.keys() - record.cells_without_files if record.entries else set()
        cells = {
            cell
            for cell in at_hand
            if not scope.starts_again(cell, design.steps_at(cell[0]), after.steps_at(cell[0]))
        }
    else:
        cells = {x for x in design.seeds if design.steps_at(x[0]) == after.steps_at(x[0])}
    return Design({cell: design.seeds[cell] for cell in cells}, design.steps)
