"""Choosing a sweep's resources, and remembering them.

They come from the command's flags, laid over a site profile or over the sweep's latest launch. They
are saved in the root, as the sweep's `plan.json`, so that a resume needs no flags.
"""

import argparse
import dataclasses
import json
import os
import platform
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpc.jobs import scheduler
from hpc.jobs.resources import Options, Resources
from hpc.jobs.site import check_text
from hpc.run import profiles
from observables.store import atomic, fresh, layout, records
from observables.support.errors import UserError

FORMAT = 2
"""Format 1 has the same keys, but its author left no mark of trust for its site profile."""
_FLAGS = ("partition", "site", "time", "pack", "device", "checkpoint_seconds", "compile")


@dataclass(frozen=True)
class SavedResources:
    """The resources of a sweep's latest launch on Slurm, and of its latest local one."""

    on_slurm: Resources | None = None
    locally: Resources | None = None
    host: str = ""
    """The machine of the latest local run."""
    is_marked: bool = dataclasses.field(default=True, compare=False)
    """Whether the user who stored these also marked their site profile as trusted."""


def asks_for_resources(flags: argparse.Namespace) -> bool:
    """Whether the user gave any flag that changes the resources."""
    return any(getattr(flags, name) is not None for name in _FLAGS)


def names_a_place(flags: argparse.Namespace) -> bool:
    return bool(flags.local or flags.partition or flags.site)


def from_flags(flags: argparse.Namespace, earlier: SavedResources | None = None) -> Resources:
    """Return the resources that the flags ask for, given those that the sweep had `earlier`."""
    earlier = earlier or SavedResources()
    for_slurm = flags.time is not None or flags.pack is not None
    if flags.local and (flags.partition or flags.site or for_slurm):
        raise UserError(
            "--local does not go with --partition, --site, --time or --pack; choose one"
        )
    base = _base(flags, earlier)
    given = {name: getattr(flags, name) for name in ("device", "checkpoint_seconds", "compile")}
    options = dataclasses.replace(base.options, **_that_were_given(given))
    if not options.checkpoint_seconds >= 0:
        raise UserError("--checkpoint-seconds must be at least 0")
    if base.site is None:
        if for_slurm:
            raise UserError("--time and --pack are for Slurm; add --partition, or leave them out")
        return Resources(None, options)
    given = {"partition": flags.partition, "time_minutes": flags.time, "pack": flags.pack}
    given["cluster"] = base.site.cluster or _cluster_of_environment()
    site = dataclasses.replace(base.site, **_that_were_given(given))
    # In a log's name % is a pattern, and a colon would split PYTHONPATH.
    check_text("choose another --root: the path", str(flags.root), also_forbidden="%:")
    options = dataclasses.replace(options, requeue=site.requeue, warning_seconds=site.lead_seconds)
    return Resources(site, options)


def _base(flags: argparse.Namespace, earlier: SavedResources) -> Resources:
    """Choose the resources that the remaining flags then modify."""
    latest = earlier.on_slurm or earlier.locally or Resources(None, Options())
    if flags.local:
        return earlier.locally or Resources(None, latest.options)
    if flags.site or (flags.partition and latest.site is None):
        site = profiles.load(flags.site or profiles.DEFAULT)
        # A profile that names no partition keeps the one in use.
        partition = site.partition or (latest.site.partition if latest.site else "")
        options = Options(site.device, site.checkpoint_seconds, latest.options.compile)
        return Resources(dataclasses.replace(site, partition=partition), options)
    # Where there is Slurm and no job, this may be a login node. Nothing trains there unasked.
    has_slurm = scheduler.has_programs()
    if earlier.on_slurm and (has_slurm or flags.partition or not earlier.locally):
        return earlier.on_slurm
    is_elsewhere = earlier.host not in ("", platform.node()) and "SLURM_JOB_ID" not in os.environ
    if earlier.locally and not (has_slurm and is_elsewhere):
        return earlier.locally
    last = f"it last ran on {earlier.host}, so " if earlier.host else ""
    raise UserError(
        f"{last}say where to train: --partition NAME or --site FILE_OR_NAME for Slurm, or --local "
        "for this machine"
    )


def _that_were_given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _cluster_of_environment() -> str:
    return os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS", "")


def remember(root: Path, sweep: str, earlier: SavedResources, resources: Resources) -> None:
    """Save these resources as the sweep's latest. A local run leaves the site profile in place."""
    if resources.site:
        now = dataclasses.replace(earlier, on_slurm=resources)
    else:
        now = dataclasses.replace(earlier, locally=resources, host=platform.node())
    document = {"format": FORMAT, **dataclasses.asdict(now.on_slurm or resources)}
    if now.locally:
        document["local"] = {"options": dataclasses.asdict(now.locally.options), "host": now.host}
    atomic.replace(layout.plan(root, sweep), json.dumps(document))


def read(root: Path, sweep: str, flags: argparse.Namespace | None = None) -> SavedResources:
    """Return the sweep's saved resources. Damage is ignored if the flags say where to train."""
    former = layout.former_plan(root, sweep)
    path = former if fresh.exists(former) else layout.plan(root, sweep)
    cure = "say where to train, with --partition, --site or --local"
    try:
        return records.read(path, _remembered, cure)
    except FileNotFoundError:
        return SavedResources()
    except UserError:
        if flags and names_a_place(flags):
            return SavedResources()
        raise


def _remembered(document: dict[str, Any]) -> SavedResources:
    main = Resources.from_dict(document)
    on_slurm = main if main.site else None
    locally = None if main.site else main
    is_marked = document.get("format") != 1
    if local := document.get("local"):
        return SavedResources(on_slurm, Resources.from_dict(local), local["host"], is_marked)
    return SavedResources(on_slurm, locally, is_marked=is_marked)
