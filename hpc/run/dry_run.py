"""What a submission would do and cost, worked out without Slurm and without writing."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from hpc.config import hours
from hpc.config.hours import Price
from hpc.config.site import Site
from hpc.jobs.launch import Launch
from hpc.run import batch, cluster, reuse
from hpc.run.dispatch import Request
from observables import cost
from observables.files import condition_file, kept_results, layout
from observables.files.hdf5 import DamagedFileError
from observables.files.manifest import Entry
from observables.trajectory import Keep

_WASTEFUL = 1.5


def describe(requests: list[Request]) -> str:
    """A condition that several sweeps share is counted in the first."""
    counted: dict[str, int] = {}
    totals: dict[str, float] = {}
    doubt = 1.0
    parts = []
    for request in requests:
        left, reused = _left(request, counted)
        counted |= {entry.condition.key: entry.seeds for entry in left}
        estimate, site = (
            hours.estimate(request.root, left, request.resources),
            request.resources.site,
        )
        parts.append("\n".join(_describe(request, estimate, reused)))
        billed = estimate.billed(site) if site else estimate.total
        totals[estimate.unit] = totals.get(estimate.unit, 0.0) + billed
        doubt = max(doubt, estimate.doubt)
    if len(requests) > 1:
        total = " and ".join(f"{billed:.3g} {unit}-hours" for unit, billed in totals.items())
        if doubt > 1:
            total += f", to within a factor of {doubt:g}"
        parts.append(f"In all: {len(counted)} conditions to train, and an estimated {total}.")
    return "\n\n".join(parts)


def _left(request: Request, counted: dict[str, int]) -> tuple[dict[Entry, float], list[str]]:
    """The share of each condition that is still to train, and what there is to say of reuse."""
    root, left = request.root, {}
    for entry in _distinct(request):
        others = counted.get(entry.condition.key, 0) / entry.seeds
        if (share := min(_share_left(root, entry), 1 - others)) > 0:
            left[entry] = share
    if not request.retrain:
        absent = (e for e in left if not layout.condition(root, e.condition).exists())
        outlived = kept_results.find(root, absent)
        left = {entry: left[entry] for entry in left if entry.condition.key not in outlived}
    reused = reuse.assess(root, list(left))
    left = {x.entry: min(left[x.entry], 1 - x.share_spared) for x in reused if not x.is_whole}
    return left, reuse.describe(root, reused, request.resources)


def _distinct(request: Request) -> list[Entry]:
    return list({entry.condition.key: entry for entry in request.entries}.values())


def _describe(request: Request, estimate: Price, reused: list[str]) -> list[str]:
    entries, left, site = _distinct(request), list(estimate.hours), request.resources.site
    running = site.max_running * (estimate.reserved(site) if site.pack else 1) if site else 1
    return [
        f"{request.sweep}: {len(entries)} conditions of {max(e.seeds for e in entries)} seeds, "
        f"{len(left)} of them unfinished.",
        *reused,
        f"Estimated time: {estimate.text()}{estimate.range(estimate.total)} if no seed stops "
        f"early, plus an assumed {estimate.start_up * 3600:.0f} s of start-up per task. Basis: the "
        f"matmul arithmetic of training and logging, at {estimate.basis}.",
        *(_billing(estimate, site) + _start_up_advice(estimate, site) if site and left else []),
        *_disk(entries, left, running),
        *(_script(request, estimate, site) if site and left else []),
    ]


def _billing(estimate: Price, site: Site) -> list[str]:
    reserved, billed, unit = estimate.reserved(site), estimate.billed(site), estimate.unit
    held = f"{reserved} {unit}s" if reserved > 1 else f"one {unit}"
    if not site.devices_reserved(estimate.device):
        held = f"a whole node, assumed to have {held} (set devices_per_node)"
    start_up = estimate.billed_start_up(site)
    lines = [
        f"Billed: {estimate.text(billed)}{estimate.range(billed, start_up)}, since each task "
        f"reserves {held}. Start-up is {start_up / billed:.0%} of that."
    ]
    used = min(estimate.used(entry, reserved) for entry in estimate.hours)
    if not site.pack and used < reserved:
        lines.append(f"warning: a task uses only {used} of them. Add --pack, or reserve fewer.")
    elif site.pack and billed - start_up > _WASTEFUL * estimate.total:
        lines.append("warning: so few conditions leave much of that idle. Reserve fewer.")
    if estimate.device == "cpu" and any(key.startswith(("gres", "gpu")) for key in site.sbatch):
        lines.append("warning: the profile reserves a GPU, which --device cpu does not use.")
    return lines


def _start_up_advice(estimate: Price, site: Site) -> list[str]:
    """Warn if the tasks would spend longer starting than training."""
    if estimate.billed_start_up(site) <= estimate.billed(site) / 2:
        return []
    cures = []
    if not site.pack and len(estimate.hours) > 1:
        cures.append("add --pack, so that one start-up serves many conditions")
    if estimate.device == "cuda":
        cures.append("train on CPUs, with --site cpu")
    warning = f"warning: start-up would outweigh training. To spend less, {', or '.join(cures)}."
    return [warning] if cures else []


def _script(request: Request, estimate: Price, site: Site) -> list[str]:
    if site.pack:
        job = batch.pack(Launch.new(request.root, request.sweep, "pack"), site)
        jobs = f"Packed tasks: {len(estimate.packs(site))}"
    else:
        count = len(estimate.hours)
        size = min(count, cluster.array_size(site))
        throttle = max(cluster.throttles(count, size, site.max_running))
        job = batch.array(Launch.new(request.root, request.sweep, "array"), site, size, throttle)
        jobs = f"Arrays: {math.ceil(count / size)}, of up to {size} tasks"
    about = "This is the first one's script; only the launch's name will differ."
    return [f"{jobs}, then a closing job. {about}", "", job.script]


def _disk(entries: list[Entry], left: list[Entry], running: int) -> list[str]:
    def gigabytes(sizes: Iterable[int]) -> str:
        return f"{sum(sizes) / 1e9:.3g} GB"

    at_once = sorted(map(cost.checkpoint_bytes, left))[-running:]
    lines = [
        f"Estimated disk: {gigabytes(map(cost.log_bytes, entries))} of logs, "
        f"{gigabytes(map(cost.snapshot_bytes, entries))} of snapshots, and {gigabytes(at_once)} "
        f"for {len(at_once)} checkpoints at a time. Basis: the sizes of the stored arrays. When "
        "finished, in all and at most:"
    ]
    for keep in get_args(Keep):
        total = gigabytes(cost.finished_bytes(entry, keep) for entry in entries)
        mark = " (this sweep)" if keep == entries[0].keep else ""
        lines.append(f'  keep = "{keep}": {total}{mark}')
    return lines


def _share_left(root: Path, entry: Entry) -> float:
    path = layout.condition(root, entry.condition)
    try:
        return 1 - condition_file.read_progress(path, entry.condition, entry.seeds).share
    except DamagedFileError:
        return 1
