"""What a sweep now wants of tasks that were launched earlier: more seeds, fewer, or none.

Each sweep has one file, {place: {key: seeds}}. A task reads them all when it starts, at each save
and when it ends.
"""

import json
from pathlib import Path

from hpc.jobs.launch import Launch
from observables.files import atomic, layout, records
from observables.files.manifest import Entry

Amendments = dict[str, dict[str, int]]

SLURM = "slurm"


def place_of(launch: Launch) -> str:
    """A wish follows its condition from job to job, but never onto somebody's own machine."""
    return launch.name if launch.kind == "local" else SLURM


def read(root: Path, sweep: str) -> Amendments:
    try:
        return records.read(layout.amendments(root, sweep), dict, "delete it, and resume the sweep")
    except FileNotFoundError:
        return {}


def write(root: Path, sweep: str, amendments: Amendments) -> None:
    if amendments:
        atomic.replace(layout.amendments(root, sweep), json.dumps(amendments))
    else:
        layout.amendments(root, sweep).unlink(missing_ok=True)


class Wishes:
    """Every sweep's amendments, as they are now."""

    def __init__(self, root: Path) -> None:
        self._by_sweep = {sweep: read(root, sweep) for sweep in layout.sweep_names(root)}

    def seeds(self, launch: Launch, entry: Entry) -> int:
        """A launch's own sweep may lower the number, and any sweep may raise it."""
        wanted = {launch.sweep: entry.seeds}
        for sweep, amendments in self._by_sweep.items():
            if (seeds := amendments.get(place_of(launch), {}).get(entry.condition.key)) is not None:
                wanted[sweep] = seeds
        return max(wanted.values())
