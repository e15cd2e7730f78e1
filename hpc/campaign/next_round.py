"""Choosing a campaign's next round.

A sweep may hold several grids, such as one for each operation. `fss.advice` proposes a design for
each grid, and this module shares the remaining budget among them.
"""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path

from fss.advice import rounds, search
from fss.advice.scope import Design
from fss.advice.situation import Proposal, Situation, longer
from fss.advice.training_scope import TrainingScope, TrainingSpeed, measure_speed
from fss.data import grid_sources, sweep_tables
from fss.data.columns import Columns
from fss.data.grids import Grid
from fss.verdict.rules import Rules
from hpc.campaign.history import History, by_grid
from hpc.campaign.rounds import Round
from hpc.jobs.resources import Resources
from hpc.run import prices
from hpc.sweeps.campaign_record import Campaign, Ending
from observables.experiment import cost
from observables.experiment.axes import Axes, GridKey
from observables.experiment.entry import Entry
from observables.store.manifest import Manifest

_MARGIN = 1.1
"""A round is started only if the budget covers this many times its price."""
_ASSUMED_SET_UP_HOURS = 2 / 3600
"""For a condition in a worker that has already started, as in a local run or a pack."""


@dataclass(frozen=True)
class _GridInCampaign:
    """One grid of the campaign, with the conditions that could join it."""

    scope: TrainingScope
    situation: Situation | None
    """What the grid's results say so far, or None until it has any."""

    @property
    def design(self) -> Design:
        return self.situation.design if self.situation else Design()

    def choose(self, campaign: Campaign, allowance: float) -> Proposal | Ending:
        """Return a proposal that costs at most `allowance` device-hours, or why there is none."""
        asked = {size: self.scope.asked.steps_at(size) for size in self.design.sizes}
        if not self.situation:
            proposal = search.first_look(self.scope)
        elif as_asked := longer(self.design, self.scope, asked):
            proposal = as_asked  # The user has raised max_steps.
        else:
            question = campaign.question
            return rounds.next_round(self.situation, question, allowance, campaign.precision)
        return proposal if self.price(proposal) <= allowance else "budget"

    def price(self, proposal: Proposal) -> float:
        return self.scope.price(self.design, proposal.design)


def choose(root: Path, name: str, history: History, resources: Resources) -> Round | Ending:
    """Return the round that builds on the campaign's results, or why the campaign ends."""
    campaign = history.campaign
    axes = campaign.axes
    asked = by_grid(campaign.asked, axes)
    grids = _grids(root, name, history.results, axes)
    parts = [
        _part(root, entries, grids.get(key), axes, resources) for key, entries in asked.items()
    ]
    allowance = 0.0
    if not history.has_run_out:
        allowance = (campaign.budget - history.spent) / _overrun(history)
    choices = _share_out(parts, campaign, allowance)
    if not any(isinstance(choice, Proposal) for choice in choices):
        if "budget" in choices:
            return "budget"
        return "limits" if "limits" in choices else "precise"

    entries = [entry for entry in history.results if axes.grid_of(entry) not in asked]
    changes: list[str] = []
    estimate = 0.0
    for part, choice in zip(parts, choices, strict=True):
        if isinstance(choice, Proposal):
            entries += part.scope.entries(choice.design)
            changes += choice.changes if part.situation else ["a first look"]
            estimate += part.price(choice)
        else:
            entries += part.scope.entries(part.design)
    return Round(tuple(entries), tuple(dict.fromkeys(changes)), estimate, history.spent)


def _share_out(
    parts: list[_GridInCampaign], campaign: Campaign, allowance: float
) -> list[Proposal | Ending]:
    """Return each grid's choice, when those that want more share these device-hours evenly."""
    wanting = [part for part in parts if isinstance(part.choose(campaign, math.inf), Proposal)]
    share = allowance / max(1, len(wanting))
    choices = [part.choose(campaign, share) for part in parts]
    if any(isinstance(choice, Proposal) for choice in choices):
        return choices
    # An even share is too little for any, so the first that can use it gets all.
    for place, part in enumerate(parts):
        choice = part.choose(campaign, allowance)
        if isinstance(choice, Proposal):
            choices[place] = choice
            break
    return choices


def _grids(root: Path, name: str, entries: tuple[Entry, ...], axes: Axes) -> dict[GridKey, Grid]:
    if not entries:
        return {}
    tables = sweep_tables.read(root, Manifest(name, entries, is_campaign=True, axes=axes))
    grids = grid_sources.from_tables(tables, Columns())
    return {axes.grid_of(grid.training.entries[0]): grid for grid in grids if grid.training}


def _part(
    root: Path, asked: list[Entry], grid: Grid | None, axes: Axes, resources: Resources
) -> _GridInCampaign:
    record = grid.training if grid else None
    measured = measure_speed(record) if record else None
    rates = measured or _assumed_rates(root, asked, axes, resources)
    scope = TrainingScope(asked, record, rates, record.cells_without_files if record else (), axes)
    return _GridInCampaign(scope, Situation(grid, scope, Rules()) if grid else None)


def _assumed_rates(
    root: Path, asked: list[Entry], axes: Axes, resources: Resources
) -> TrainingSpeed:
    """Price the first round as the dry run would. The sweep's own count of seeds has no say."""
    filled = [dataclasses.replace(entry, seeds=cost.SEEDS_TO_FILL_A_CARD) for entry in asked]
    estimate = prices.estimate(root, dict.fromkeys(filled, 1), resources)
    per_flop = {
        axes.size_of(entry.condition): hours / cost.flops(entry)
        for entry, hours in estimate.hours.items()
    }
    starts_each_condition = resources.site is not None and not resources.site.pack
    start_up = estimate.start_up if starts_each_condition else _ASSUMED_SET_UP_HOURS
    return TrainingSpeed(per_flop, start_up, on_a_card=estimate.device == "cuda")


def _overrun(history: History) -> float:
    """Return the factor by which rounds have cost more than their price, times the margin.

    The excess is start-up, idle devices and lost work. The first round is left out, because its
    price was a guess.
    """
    measured = history.proposals[1:]
    estimate = sum(proposal.estimate for proposal in measured)
    if not estimate:
        return _MARGIN
    return _MARGIN * max(1, (history.spent - measured[0].spent_before) / estimate)
