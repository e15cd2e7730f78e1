"""What a submission would do and cost, worked out without Slurm and without writing."""

from pathlib import Path

from hpc.config import cost, speeds
from hpc.config.plan import Plan
from hpc.jobs.launch import Launch
from hpc.run import batch, cluster
from observables.files import condition_file, layout
from observables.files.condition_file import DamagedFileError
from observables.files.manifest import Entry, Manifest


def describe(root: Path, sweep: Manifest, plan: Plan) -> str:
    entries = list({entry.condition: entry for entry in sweep.entries}.values())
    left = {entry: share for entry in entries if (share := _share_left(root, entry)) > 0}
    site = plan.site
    on_cpu = plan.options.device == "cpu" or (site is None and plan.options.device == "auto")
    device = "cpu" if on_cpu else "cuda"
    card = speeds.card_named_in(site.hardware) if site and not on_cpu else ""
    rates = {entry: speeds.of_task(root, entry.condition, device, card) for entry in left}
    hours = sum(left[entry] * cost.flops(entry) / rates[entry].flops for entry in left) / 3600
    bases = " and ".join(sorted({speed.basis for speed in rates.values()})) or "no cost"
    at_once = sorted(map(cost.checkpoint_bytes, left))[-(site.max_running if site else 1) :]
    lines = [
        f"{sweep.name}: {len(entries)} conditions of {entries[0].seeds} seeds, "
        f"{len(left)} of them unfinished.",
        f"Estimated time: {hours:.3g} {'core' if on_cpu else 'GPU'}-hours if no seed stops early, "
        "plus a minute or two of start-up per task. Basis: the matmul arithmetic of training and "
        f"logging, at {bases}.",
        f"Estimated disk: {sum(map(cost.log_bytes, entries)) / 1e9:.3g} GB of logs, and "
        f"{sum(at_once) / 1e9:.3g} GB for {len(at_once)} checkpoints at a time. Basis: the sizes "
        "of the stored arrays.",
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


def _share_left(root: Path, entry: Entry) -> float:
    path = layout.condition(root, entry.condition)
    try:
        return 1 - condition_file.read_progress(path, entry.condition, entry.seeds).share
    except DamagedFileError:
        return 1
