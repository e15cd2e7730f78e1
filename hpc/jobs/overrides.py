"""Overrides: the numbers of seeds that a sweep now wants of tasks that were launched earlier.

An override may ask for more seeds than the launch did, for fewer, or for none. Each sweep keeps its
own in one file. A task reads every sweep's when it starts, at each save, and when it ends.
"""

import json
from pathlib import Path

from hpc.jobs.launch import Launch
from observables.experiment.entry import Entry
from observables.store import atomic, layout, records

Overrides = dict[str, dict[str, int]]
"""One sweep's numbers of seeds: by `scope_of` a launch, and then by a condition's key."""

SLURM = "slurm"


def scope_of(launch: Launch) -> str:
    """Return the name under which the overrides for this launch are stored.

    All Slurm launches share one, so an override survives a new submission. Each local run has its
    own, so that work meant for the cluster never lands on somebody's own machine.
    """
    return launch.name if launch.kind == "local" else SLURM


def read_all(root: Path) -> dict[str, Overrides]:
    """Return every sweep's overrides, by the sweep's name."""
    return {sweep: _read(root, sweep) for sweep in layout.sweep_names(root)}


def write(root: Path, sweep: str, overrides: Overrides) -> None:
    if overrides:
        atomic.replace(layout.overrides(root, sweep), json.dumps(overrides))
    else:
        layout.overrides(root, sweep).unlink(missing_ok=True)


def seeds_wanted(by_sweep: dict[str, Overrides], launch: Launch, entry: Entry) -> int:
    """Return how many seeds a task that was launched for `entry` should train now.

    The launch's own sweep may lower the number, and any sweep may raise it.
    """
    wanted = {launch.sweep: entry.seeds}
    for sweep, overrides in by_sweep.items():
        seeds = overrides.get(scope_of(launch), {}).get(entry.condition.key)
        if seeds is not None:
            wanted[sweep] = seeds
    return max(wanted.values())


def _read(root: Path, sweep: str) -> Overrides:
    try:
        return records.read(layout.overrides(root, sweep), dict, "delete it, and resume the sweep")
    except FileNotFoundError:
        return {}
