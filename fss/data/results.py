"""Each finished condition's summary: from its file or, if that is lost, as it was kept."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from fss.data import summaries
from observables.files import condition_file, kept_results, layout
from observables.files.hdf5 import DamagedFileError, UnreadableFileError
from observables.files.kept_results import Summary
from observables.files.manifest import Entry, Manifest

# Raise this whenever a summary's content changes, so that kept summaries are made again.
_SUMMARY_VERSION = 2

FileState = Literal["sound", "absent", "unfinished", "damaged", "unreadable"]


@dataclass
class Results:
    """By key."""

    kept: dict[str, Summary]
    """What the sweep's folder holds, of conditions that the sweep no longer asks for too."""
    found: dict[str, Summary] = field(default_factory=dict)
    file_states: dict[str, FileState] = field(default_factory=dict)
    newly_read: set[str] = field(default_factory=set)


def collect(root: Path, sweep: Manifest) -> Results:
    results = Results(kept_results.read(root, sweep.name))
    for entry in sweep.entries:
        results.file_states[entry.condition.key] = _from_file(root, entry, results)
    lost = [entry for entry in sweep.entries if entry.condition.key not in results.found]
    results.found |= kept_results.find(root, lost)
    for entry in lost:  # The sweep's own summary goes before another's.
        if kept_results.covers(results.kept.get(key := entry.condition.key), entry):
            results.found[key] = results.kept[key]
    for entry in examples(sweep, results):
        key = entry.condition.key
        if "single_seeds" not in results.found[key] and results.file_states[key] == "sound":
            logs = summaries.single_seeds(layout.condition(root, entry.condition), entry)
            results.found[key] = results.found[key] | {"single_seeds": logs}
    return results


def examples(sweep: Manifest, results: Results) -> list[Entry]:
    """In each grid, the largest finished prime's lowest, middle and highest fraction."""
    grids, chosen = defaultdict(list), []
    for entry in sweep.entries:
        if entry.condition.key in results.found:
            grids[entry.grid].append(entry)
    for entries in grids.values():
        p = max(entry.condition.p for entry in entries)
        row = sorted((e for e in entries if e.condition.p == p), key=lambda e: e.condition.fraction)
        chosen += [row[place] for place in sorted({0, len(row) // 2, len(row) - 1})]
    return chosen


def _from_file(root: Path, entry: Entry, results: Results) -> FileState:
    key, path = entry.condition.key, layout.condition(root, entry.condition)
    if not path.exists():
        return "absent"
    status, kept = path.stat(), results.kept.get(key)
    stamp = [_SUMMARY_VERSION, status.st_size, status.st_mtime_ns, entry.seeds]
    if kept and kept["stamp"] == stamp:
        results.found[key] = kept
        return "sound"
    try:
        # Half a condition would be a biased sample: the seeds that end first are those that grok.
        if not condition_file.read_progress(path, entry.condition, entry.seeds).done:
            return "unfinished"
        results.found[key] = {"stamp": stamp, **summaries.summarise(path, entry)}
    except DamagedFileError:
        return "damaged"
    except UnreadableFileError:
        if not kept_results.covers(kept, entry):
            raise
        return "unreadable"
    results.newly_read.add(key)
    return "sound"
