"""Beginning a campaign, or changing one, without losing any of its results.

`plan` works out what a submit would change, and writes nothing. `apply` stores the change.
"""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fss.data import sweep_tables
from hpc.campaign.history import History, series_of, settings_of, steps_of
from hpc.campaign.rounds import Round, store_rounds
from hpc.jobs import stopping, survey
from hpc.sweeps import campaign_record
from hpc.sweeps.campaign_record import Campaign
from observables.experiment.axes import Axes
from observables.experiment.entry import Entry
from observables.store import layout, manifest, user_files
from observables.support.errors import UserError


@dataclass(frozen=True)
class Edit:
    """What one submit changes about a sweep that is, or becomes, a campaign."""

    history: History
    """The campaign's history as it will be."""
    settling: Round | None = None
    """The round that settles what is finished so far, if the rest of the work is given up."""
    has_live_work: bool = False
    """Whether the sweep has tasks that are alive, and must be stopped."""
    notice: str = ""
    """What the user must be told before anything is spent."""


def plan(root: Path, name: str, wanted: Campaign) -> Edit:
    """Work out what a submit of `wanted` does to the sweep's history, or refuse it."""
    history = History.read(root, name, wanted)
    earlier = campaign_record.read(root, name)
    if earlier and history.rounds:
        if _layout_of(earlier) == _layout_of(wanted):
            return Edit(history)
        before = dataclasses.replace(history, campaign=earlier)
        under_way = before.wanted
    elif name in layout.sweep_names(root):  # A plain sweep becomes a campaign.
        stored = manifest.read(root, name)
        as_stored = dataclasses.replace(wanted, asked=stored.entries, axes=Axes(*stored.axes))
        before = History(as_stored, history.rounds)
        under_way = stored.entries
    else:
        return Edit(history)

    surveyed = survey.take(root, name, under_way)
    finished = [status.entry for status in surveyed.statuses if status.state == "done"]
    settling = Round(_without_half_longer_sizes(finished, under_way, before))
    history = history.followed_by(settling)
    results_so_far = before.followed_by(settling).results
    if displaced := set(results_so_far) - set(history.results):
        raise UserError(
            f"these settings differ from those of the {_seeds(displaced):,} finished seeds of "
            f"{name}, so the two cannot be one campaign. Give it another --name; it reuses "
            "whatever still holds"
        )
    notice = ""
    if kept := _seeds(results_so_far):
        notice = f"{name} keeps its {kept:,} finished seeds, and may add to any of their sizes."
    return Edit(history, settling, surveyed.has_live_launch, notice)


def apply(root: Path, name: str, edit: Edit) -> None:
    """Store the edit. After a kill at any point, the same submit completes it."""
    wanted = edit.history.campaign
    if edit.has_live_work:  # It has no meter, or belongs to a round that is given up.
        print(f"Stopping the live tasks of {name}. Their checkpoints are kept.", flush=True)
        stopping.stop(root, manifest.read(root, name))
    user_files.store(root, [entry.condition for entry in wanted.asked])
    if edit.settling:
        if edit.history.results:
            sweep_tables.aggregate(root, edit.history.manifest(name))
        # It is read again, since a closing job may have added a round before it was stopped.
        history = History.read(root, name, wanted)
        store_rounds(root, name, history.followed_by(edit.settling).rounds)
    campaign_record.write(root, name, wanted)
    campaign_record.reopen(root, name)


def _layout_of(campaign: Campaign) -> set[tuple[object, ...]]:
    """Return what a round depends on. An edit that changes this gives the open round up."""
    return {
        (series_of(entry, campaign.axes), settings_of(entry), steps_of(entry))
        for entry in campaign.asked
    }


def _without_half_longer_sizes(
    finished: list[Entry], of_round: tuple[Entry, ...], before: History
) -> tuple[Entry, ...]:
    """Leave out each size of which only a part has been trained for longer than its results."""
    axes = before.campaign.axes
    series = {entry: series_of(entry, axes) for entry in (*of_round, *before.results)}
    steps = {series[entry]: steps_of(entry) for entry in before.results}
    partial = {series[entry] for entry in set(of_round) - set(finished)}
    return tuple(
        entry
        for entry in finished
        if series[entry] not in partial or steps.get(series[entry]) in (None, steps_of(entry))
    )


def _seeds(entries: Iterable[Entry]) -> int:
    return sum(entry.seeds for entry in entries)
