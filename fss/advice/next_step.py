"""The report's advice: a campaign's next round, with its cost and the interval to expect."""

import math
from dataclasses import dataclass

from fss.advice import rounds
from fss.advice.scope import Cell, Design, SampleScope, Scope, design_of
from fss.advice.situation import Proposal, Situation
from fss.advice.training_scope import TrainingScope, measure_speed
from fss.data.grids import Grid
from fss.data.training_record import TrainingRecord
from fss.verdict.analysis import Analysis
from fss.verdict.conclusions import Remedy
from fss.verdict.rules import Rules
from observables.experiment.condition import Condition
from observables.experiment.entry import Entry
from observables.experiment.settings import RANDOM
from observables.support.errors import UserError


@dataclass(frozen=True)
class Advice:
    """What to sample next for one grid. `verdict.json` holds it under the key `next`.

    Attributes:
        question: What the round serves: the "threshold", or the audit's verdict on a "transition".
        changes: How it differs from the grid, such as by "more seeds".
        unit: The unit of both costs: "device-hours", "seed-steps" or "samples".
        cost_so_far: What the grid has cost.
        cost: What the round would add to that.
        margin: Half the length of the interval of the width's power, if that is measured.
        expected_margin: The same after the round, or None if the data cannot show it.
        reused_samples: The number of the grid's samples that need not be made again.
        new_samples: The number that the round adds.
        cells: The `size`, `control` and number of `samples` of every cell, old and new.
        steps: The `size` of every size that is trained, with its `max_steps` after the round and
            its `steps_so_far`, which are 0 for a new size.
    """

    question: rounds.Question
    changes: tuple[Remedy, ...]
    unit: str
    cost_so_far: float
    cost: float
    margin: float | None
    expected_margin: float | None
    reused_samples: int
    new_samples: int
    cells: list[dict[str, float]]
    steps: list[dict[str, float]]


def advise(analysis: Analysis, rules: Rules) -> Advice | None:
    """Advise the round that a campaign would take next, or return None if none would help.

    A grid that is incomplete, has no values or has correlated samples gets none. Nor does one that
    no campaign could extend: a table of two starts, or a generalised start alone.
    """
    grid = analysis.grid
    is_correlated = analysis.main.study.bootstrap.correlation_time > 1
    if not grid.complete or not grid.has_values or is_correlated:
        return None
    can_be_extended = grid.training.start == RANDOM if grid.training else not grid.starts
    if not can_be_extended:
        return None
    situation = Situation(grid, scope_of(grid), rules, analysis)
    threshold = analysis.verdict.threshold
    question: rounds.Question = "threshold"
    if threshold is None or threshold.width_of == "values":
        question = "transition"
        is_open = analysis.verdict.audit.transition == "inconclusive"
        if not (is_open and rounds.can_help_audit(situation)):
            return None
    proposal = rounds.next_round(situation, question, math.inf)
    return _advice(situation, question, proposal) if isinstance(proposal, Proposal) else None


def scope_of(grid: Grid) -> Scope:
    """Return the scope within which the grid may grow, which also prices its growth.

    The grid counts as plain samples unless its conditions can be rebuilt, and a campaign could
    take its axes. A seed table records just their settings, so alone it allows that only on the
    paper's axes, and if they need none of a user's code.
    """
    record = grid.training
    design = design_of(grid)
    if record is None or record.settings is None:
        return SampleScope(design)
    if record.entries:
        asked = [entry for start in record.of_each_start for entry in start.entries]
        try:
            record.axes.check_for_campaign(asked)
        except UserError:
            return SampleScope(design)
        return TrainingScope(asked, record, measure_speed(record))
    if not record.has_usual_axes:
        return SampleScope(design)
    try:
        entries = [
            Entry(_condition(cell, start), len(rows))
            for start in record.of_each_start
            for cell, rows in start.seeds.groupby(["p", "fraction"])
        ]
    except UserError:
        return SampleScope(design)
    has_own_code = any(entry.condition.own_files for entry in entries)
    return SampleScope(design) if has_own_code else TrainingScope(entries, record, None)


def _condition(cell: Cell, record: TrainingRecord) -> Condition:
    size, fraction = cell
    plain = Condition(record.operation, int(size), float(fraction), record.weight_decay or 0)
    return plain.with_settings(record.settings_at(size))


def _advice(situation: Situation, question: rounds.Question, proposal: Proposal) -> Advice:
    scope = situation.scope
    before = situation.design
    after = proposal.design
    kept = _reusable(situation, after)
    return Advice(
        question=question,
        changes=proposal.changes,
        unit=scope.unit,
        cost_so_far=scope.price(Design(), before),
        cost=scope.price(kept, after),
        margin=situation.margin,
        expected_margin=proposal.margin,
        reused_samples=kept.total,
        new_samples=after.total - before.total,
        cells=[
            {"size": size, "control": control, "samples": seeds}
            for (size, control), seeds in sorted(after.seeds.items())
        ],
        steps=[
            {"size": size, "max_steps": steps, "steps_so_far": before.steps.get(size, 0)}
            for size, steps in sorted(after.steps.items())
        ],
    )


def _reusable(situation: Situation, after: Design) -> Design:
    """Return the part of the grid that need not be made again for this design.

    A sweep reuses the conditions that gain nothing, and those whose files are at hand unless
    longer training starts them again. Any other table keeps its rows, except at the sizes that
    train for longer.
    """
    design = situation.design
    record = situation.grid.training
    scope = situation.scope
    at_hand: set[Cell] = set()
    if record and record.entries and isinstance(scope, TrainingScope):
        at_hand = design.seeds.keys() - record.cells_without_files
    cells = set()
    for cell, seeds in design.seeds.items():
        size, _ = cell
        steps_before = design.steps_at(size)
        steps_after = after.steps_at(size)
        is_reused = steps_before == steps_after
        if isinstance(scope, TrainingScope):
            is_untouched = is_reused and after.seeds[cell] == seeds
            goes_on = cell in at_hand and not scope.starts_again(cell, steps_before, steps_after)
            is_reused = is_untouched or goes_on
        if is_reused:
            cells.add(cell)
    return Design({cell: design.seeds[cell] for cell in cells}, design.steps)
