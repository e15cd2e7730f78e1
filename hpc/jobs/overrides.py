"""What a sweep now wants of tasks that were launched earlier: more seeds, fewer, or none.

Each sweep has one file, {place: {key: seeds}}. A task reads them all when it starts, at each save
and when it ends.
"""

import json
from pathlib import Path

from hpc.jobs.launch import Launch
from observables.files import atomic, layout, records
from observables.files.manifest import Entry

Overrides = dict[str, dict[str, int]]

SLURM = "slurm"


def place_of(launch: Launch) -> str:
    """A wish follows its condition from job to job, but never onto somebody's own machine."""
    return launch.name if launch.kind == "local" else SLURM


def read(root: Path, sweep: str) -> Overrides:
    try:
        return records.read(layout.overrides(root, sweep), dict, "delete it, and resume the sweep")
    except FileNotFoundError:
        return {}


def write(root: Path, sweep: str, overrides: Overrides) -> None:
    if overrides:
        atomic.replace(layout.overrides(root, sweep), json.dumps(overrides))
    else:
        layout.overrides(root, sweep).unlink(missing_ok=True)


class AllOverrides:
    """Every sweep's overrides, as they are now."""

    def __init__(self, root: Path) -> None:
        self._by_sweep = {sweep: read(root, sweep) for sweep in layout.sweep_names(root)}

    def seeds(self, launch: Launch, entry: Entry) -> int:
        """A launch's own sweep may lower the number, and any sweep may raise it."""
        wanted = {launch.sweep: entry.seeds}
        for sweep, overrides in self._by_sweep.items():
            if (seeds := overrides.get(place_of(launch), {}).get(entry.condition.key)) is not None:
                wanted[sweep] = seeds
        return max(wanted.values())
