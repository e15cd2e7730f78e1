"""What a submission would do and cost, worked out without Slurm and without writing."""

from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from hpc.config import cost, hours
from hpc.config.plan import Plan
from hpc.jobs.launch import Launch
from hpc.run import batch, cluster, reuse
from observables.files import condition_file, kept_results, layout
from observables.files.hdf5 import DamagedFileError
from observables.files.manifest import Entry, Manifest
from observables.trajectory import Keep


def describe(root: Path, sweep: Manifest, plan: Plan, retrain: bool) -> str:
    entries = list({entry.condition: entry for entry in sweep.entries}.values())
    left = {entry: share for entry in entries if (share := _share_left(root, entry)) > 0}
    if not retrain:
        absent = (e for e in left if not layout.condition(root, e.condition).exists())
        outlived = kept_results.find(root, absent)
        left = {entry: left[entry] for entry in left if entry.condition.key not in outlived}
    reused = reuse.assess(root, list(left))
    left = {x.entry: min(left[x.entry], 1 - x.share_spared) for x in reused if not x.is_whole}
    site, time = plan.site, hours.estimate(root, left, plan)
    lines = [
        f"{sweep.name}: {len(entries)} conditions of {entries[0].seeds} seeds, "
        f"{len(left)} of them unfinished.",
        *reuse.describe(root, reused, plan),
        f"Estimated time: {time.text} if no seed stops early, plus a minute or two of start-up per "
        f"task. Basis: the matmul arithmetic of training and logging, at {time.basis}.",
        *_disk(entries, list(left), site.max_running if site else 1),
    ]
    if site and left:
        size = min(len(left), cluster.array_size(site))
        throttle = cluster.throttles(len(left), size, site.max_running)[0]
        script = batch.array(Launch.new(root, sweep.name, "array"), site, size, throttle).script
        lines += [
            f"Arrays: {-(-len(left) // size)}, of up to {size} tasks, then a closing job. "
            "This is the first one's script; only the launch's name will differ.",
            "",
            script,
        ]
    return "\n".join(lines)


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
