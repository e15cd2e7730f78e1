"""Merging one sweep's folder: its user's files, kept results, measured columns and manifest.

The manifest comes last. So an interrupted merge leaves no sweep that lacks what it names.
"""

import dataclasses
import itertools
from pathlib import Path

from fss.data import results, sweep_tables
from hpc.campaign.rounds import read_rounds
from hpc.merge import measurements, outcomes
from hpc.merge.source import Source
from hpc.merge.tally import Tally
from hpc.sweeps import campaign_record, joining
from hpc.sweeps.joining import Experiment
from observables.experiment import held_files
from observables.experiment.entry import Entry
from observables.store import (
    archive,
    atomic,
    fresh,
    kept_results,
    layout,
    manifest,
    upgrading,
)
from observables.store.manifest import Manifest
from observables.support.errors import UserError


def merge(source: Source, theirs: Manifest, root: Path, name: str, tally: Tally) -> None:
    """Merge the source's sweep `theirs` into the root's sweep of this `name`, or start that one."""
    ours = manifest.read(root, name) if fresh.exists(layout.manifest(root, name)) else None
    if ours and (cause := _obstacle(source, ours, theirs, root)):
        tally.conflict(
            name, f"the sweep of this name here {cause}; merge that sweep's folder with --name NEW"
        )
        return
    upgrading.upgrade(root, name)
    _copy_user_files(source, theirs, root, tally)
    _merge_summaries(source, theirs, root, name, tally)
    measurements.merge(source, theirs, root, name, tally)
    merged = theirs
    if ours:
        merged = _joined(ours, theirs, root)
    else:
        _copy_campaign(source.root, theirs.name, root, name)
        if name != theirs.name:  # A preset and a group's member are known by their names.
            merged = dataclasses.replace(theirs, name=name, is_preset=False, group="")
    if merged != ours:
        archive.store(root, merged)
        tally.sweeps.append(name)
    if merged.entries:  # A campaign has none until its first round.
        sweep_tables.aggregate(root, merged)


def _obstacle(source: Source, ours: Manifest, theirs: Manifest, root: Path) -> str:
    """Say why two sweeps cannot become one, or return "" if they can."""
    for sweep, other in itertools.permutations((ours, theirs)):
        differences = map(Experiment(sweep.entries).difference, other.entries)
        if difference := next(filter(None, differences), ""):
            return f"differs in {difference}, so it has other settings"
    both = (*ours.entries, *theirs.entries)
    entries = joining.join(both, Experiment(both), joining.with_more_seeds)
    is_campaign = campaign_record.exists(root, ours.name) or campaign_record.exists(
        source.root, theirs.name
    )
    return "differs, and one is a campaign" if is_campaign and entries != ours.entries else ""


def _joined(ours: Manifest, theirs: Manifest, root: Path) -> Manifest:
    """Return our sweep with their conditions too.

    A condition gets their number of seeds only if that is larger, and is now finished here. Asking
    for unfinished seeds would take the condition out of the tables.
    """
    asked = {entry.condition: entry.seeds for entry in ours.entries}
    larger = tuple(
        entry for entry in theirs.entries if entry.seeds > asked.get(entry.condition, entry.seeds)
    )
    finished = results.collect(root, Manifest(ours.name, larger)).finished

    def prefer(earlier: Entry, later: Entry) -> Entry:
        summary = finished.get(later.condition.key)
        if later.seeds > earlier.seeds and kept_results.covers(summary, later):
            return dataclasses.replace(earlier, seeds=later.seeds)
        return earlier

    both = (*ours.entries, *theirs.entries)
    entries = joining.join(both, Experiment(both), prefer)
    is_preset = ours.is_preset if entries == ours.entries else ours.is_preset and theirs.is_preset
    return dataclasses.replace(ours, entries=entries, is_preset=is_preset)


def _copy_user_files(source: Source, sweep: Manifest, root: Path, tally: Tally) -> None:
    """Copy the code and data that the sweep's conditions name, without marking them as trusted."""
    conditions = [entry.condition for entry in (*sweep.entries, *sweep.in_training)]
    listings = {condition.files for condition in conditions}
    digests = sorted({digest for condition in conditions for digest in condition.own_files})
    for digest in digests:  # It grows by what each listing names.
        try:
            content = source.user_file(sweep.name, digest)
        except UserError as error:
            tally.error(f"the user's file {digest}", error)
            continue
        if digest in listings:
            digests += sorted(held_files.listing(digest).values())
        path = layout.user_file(root, digest)
        if not fresh.exists(path):
            atomic.replace(path, content)
            tally.has_code = True


def _merge_summaries(source: Source, sweep: Manifest, root: Path, name: str, tally: Tally) -> None:
    """Add the kept results of conditions that have more finished seeds there than here."""
    here = outcomes.Stored(root)
    theirs, damage = kept_results.read_with_damage(source.root, sweep.name)
    if damage:
        tally.error(
            str(layout.summaries(source.root, sweep.name)),
            f"its results are damaged ({damage}); those that are sound, or in seeds.csv, came in",
        )
    added = {}
    for condition in {entry.condition for entry in sweep.entries}:
        key = condition.key
        if key not in theirs or key in tally.problems:
            continue
        offered = outcomes.from_summary(theirs[key])
        try:
            known = here.read(condition)
        except UserError as error:
            tally.error(key, f"its results here are damaged ({error})")
            continue
        if seeds := outcomes.differing(known, offered):
            tally.conflict(key, outcomes.disagreement(seeds))
        elif offered.keys() - known.keys():
            added[key] = theirs[key] | {"stamp": None}  # The stamp was of a file over there.
    if added:
        kept_results.add(root, name, added)
        tally.summaries |= added.keys()


def _copy_campaign(other: Path, sweep: str, root: Path, name: str) -> None:
    """Copy a campaign's records, so that it can go on here. Reading them first checks them."""
    if campaign_record.read(other, sweep) is None:
        return
    read_rounds(other, sweep)
    folder = layout.sweep(other, sweep)
    paths = [
        *layout.rounds(other, sweep).glob("*"),
        *layout.spent(other, sweep).glob("*"),
        layout.ledger(other, sweep),
        layout.ending(other, sweep),
        layout.campaign(other, sweep),
    ]
    for path in paths:
        if path.is_file() and not path.is_symlink():
            atomic.replace(layout.sweep(root, name) / path.relative_to(folder), path.read_bytes())
