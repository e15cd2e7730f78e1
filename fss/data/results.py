"""Collection of the summary of each finished condition of a sweep.

A summary is what `summaries.summarise` takes from a condition's file. The sweep's folder keeps a
copy, which saves reading an unchanged file again, and stands in if the file is lost.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fss.data import summaries
from observables.experiment.entry import Entry
from observables.store import condition_file, fresh, kept_results, layout
from observables.store.hdf5 import DamagedFileError, UnreadableFileError
from observables.store.kept_results import Summary
from observables.store.manifest import Manifest

# Raise this whenever a summary's content changes, so that kept summaries are made again.
_SUMMARY_VERSION = 5

FileState = Literal["sound", "absent", "unfinished", "damaged", "unreadable"]


@dataclass
class Results:
    """What is known of one sweep's conditions. Each field is indexed by a condition's key."""

    kept: dict[str, Summary]
    """The summaries in the sweep's folder, even of conditions that it no longer asks for."""
    damage: str = ""
    """What is wrong with the file that holds those, if anything is."""
    finished: dict[str, Summary] = field(default_factory=dict)
    """The current summary of each finished condition that the sweep asks for."""
    file_states: dict[str, FileState] = field(default_factory=dict)
    newly_read: set[str] = field(default_factory=set)
    """The conditions whose summaries were made from their files just now."""


@fresh.listing_once()
def collect(root: Path, sweep: Manifest) -> Results:
    """Gather the summaries from the files or, failing that, from kept copies. Write nothing."""
    results = Results(*kept_results.read_with_damage(root, sweep.name))
    for entry in sweep.entries:
        results.file_states[entry.condition.key] = _from_file(root, entry, results)
    lost = [entry for entry in sweep.entries if entry.condition.key not in results.finished]
    results.finished |= kept_results.find(root, lost)
    for entry in lost:  # The sweep's own summary goes before another's.
        key = entry.condition.key
        if kept_results.covers(results.kept.get(key), entry):
            results.finished[key] = results.kept[key]
    for entry in examples(sweep, results):
        key = entry.condition.key
        if "single_seeds" not in results.finished[key] and results.file_states[key] == "sound":
            logs = summaries.single_seeds(layout.condition(root, entry.condition), entry)
            results.finished[key] = results.finished[key] | {"single_seeds": logs}
    return results


def examples(sweep: Manifest, results: Results) -> list[Entry]:
    """Choose the entries whose single seeds are plotted.

    In each grid, they are the largest finished prime's lowest, middle and highest fraction.
    """
    grids = defaultdict(list)
    plotted = []
    for entry in sweep.entries:
        if entry.condition.key in results.finished:
            grids[entry.grid, entry.condition.start_name].append(entry)
    for entries in grids.values():
        p = max(entry.condition.p for entry in entries)
        row = [entry for entry in entries if entry.condition.p == p]
        row.sort(key=lambda entry: entry.condition.fraction)
        plotted += [row[place] for place in sorted({0, len(row) // 2, len(row) - 1})]
    return plotted


def _from_file(root: Path, entry: Entry, results: Results) -> FileState:
    """Add the entry's summary to `results` if its file is finished, and return the file's state.

    The kept summary is reused if its stamp shows that nothing has changed.
    """
    key = entry.condition.key
    path = layout.condition(root, entry.condition)
    if not fresh.exists(path):
        return "absent"
    status = path.stat()
    kept = results.kept.get(key)
    stamp = [_SUMMARY_VERSION, status.st_size, status.st_mtime_ns, entry.seeds]
    if kept and kept["stamp"] == stamp:
        results.finished[key] = kept
        return "sound"
    try:
        # Half a condition would be a biased sample: the seeds that end first are those that grok.
        if not condition_file.read_progress(path, entry.condition, entry.seeds).done:
            return "unfinished"
        results.finished[key] = {"stamp": stamp, **summaries.summarise(path, entry)}
    except DamagedFileError:
        return "damaged"
    except UnreadableFileError:
        if not kept_results.covers(kept, entry):
            raise
        return "unreadable"
    results.newly_read.add(key)
    return "sound"
