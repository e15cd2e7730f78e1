"""The dry run: what a submission would do and cost. It writes nothing, and needs no Slurm."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from hpc.jobs.launch import Launch
from hpc.jobs.site import Site
from hpc.run import batch, cluster, decide, prices, reuse, sweep_state
from hpc.run.decide import Action, QueueClosingJob, QueueTasks
from hpc.run.prices import Price
from hpc.run.request import Request
from hpc.run.sweep_state import SweepState
from hpc.sweeps.joining import one_for_each_condition
from observables.experiment import cost
from observables.experiment.entry import Entry, Keep
from observables.support import amounts

_WASTEFUL = 1.5
_ABOUT_SCRIPT = "This is the first script of {}; only the launch's name will differ."


def describe(requests: list[tuple[Request, Sequence[Entry]]]) -> str:
    """Describe these requests, each of which comes with the entries of its whole sweep.

    A condition that several sweeps share is counted in the first. Only one script is shown.
    """
    counted: dict[str, int] = {}  # By key, the seeds that the sweeps so far would train.
    billed: dict[str, float] = defaultdict(float)  # By the kind of device.
    doubt = 1.0
    closed_groups = set()
    paragraphs = []
    first_script: list[str] = []
    for request, whole_sweep in requests:
        state = sweep_state.read(request, whole_sweep)
        shares = _shares_to_train(request, state, counted)
        left_to_others = [
            entry
            for entry in request.distinct_entries
            if entry.condition.key in counted and entry not in shares
        ]
        state = state.assuming(counted, "queued")
        counted |= {entry.condition.key: entry.seeds for entry in shares}

        price = prices.estimate(request.root, shares, request.resources)
        site = request.resources.site
        billed[price.unit] += price.billed(site) if site else price.total
        doubt = max(doubt, price.doubt)

        actions = decide.decide(request, state)
        if request.group and QueueClosingJob() in actions:  # It is said once for the group.
            actions.remove(QueueClosingJob())
            closed_groups.add(request.group)

        lines = _describe_sweep(request, state, actions, price, is_alone=len(requests) == 1)
        if shared := len(left_to_others):
            lines.insert(1, f"It shares {shared} more with the sweeps above, which train them.")
        lines += prices.remarks(request.root, shares, request.resources)
        for action in actions:
            if isinstance(action, QueueTasks):
                jobs, script = _jobs(request, action)
                lines.append(jobs)
                first_script = first_script or [_ABOUT_SCRIPT.format(request.sweep), script]
        paragraphs.append("\n".join(lines))

    for group in sorted(closed_groups):
        paragraphs.append(
            f"The sweeps of {group} take turns within one max_running. One closing job follows "
            "them all, and writes the report."
        )
    if len(requests) > 1:
        entries = [entry for request, _ in requests for entry in request.distinct_entries]
        paragraphs.append(_in_all(entries, len(counted), billed, doubt))
    return "\n\n".join(paragraphs + first_script)


def _in_all(entries: list[Entry], to_train: int, billed: dict[str, float], doubt: float) -> str:
    """Sum up the time and the disk of several sweeps, which have these entries between them."""
    time = " and ".join(amounts.duration(hours, unit) for unit, hours in billed.items())
    if doubt > 1:
        time += f", to within a factor of {doubt:g}"
    disk: dict[str, int] = defaultdict(int)
    for entry in entries:
        key = entry.condition.key
        disk[key] = max(disk[key], cost.finished_bytes(entry, entry.keep))
    distinct = one_for_each_condition(entries)
    choices = []
    for keep in get_args(Keep):
        size = sum(cost.finished_bytes(entry, keep) for entry in distinct)
        choices.append(f"{amounts.size(size)} with keep={keep}")
    return (
        f"In all: {amounts.counted(to_train, 'condition')} to train, estimated at {time}. "
        f"They will take at most {amounts.size(sum(disk.values()))} of disk.\n"
        f"By what --set keeps of them, that is {', '.join(choices)}."
    )


def _shares_to_train(
    request: Request, state: SweepState, counted: dict[str, int]
) -> dict[Entry, float]:
    """Return the share that is left of each unfinished entry, beyond the seeds in `counted`."""
    spared = {offer.entry: 1 if offer.is_whole else offer.share_spared for offer in state.reuse}
    shares = {}
    for status in state.statuses:
        entry = status.entry
        trained = 0 if request.retrain and status.outlived_file else status.progress.share
        elsewhere = counted.get(entry.condition.key, 0) / entry.seeds
        share = 1 - max(trained, elsewhere, spared.get(entry, 0))
        if share > 0:
            shares[entry] = share
    return shares


def _describe_sweep(
    request: Request, state: SweepState, actions: list[Action], price: Price, is_alone: bool
) -> list[str]:
    entries = request.distinct_entries
    left = list(price.hours)
    site = request.resources.site
    seeds = [entry.seeds for entry in entries]
    of_seeds = f"of {amounts.counted(seeds[0], 'seed')}"
    if len(set(seeds)) > 1:
        of_seeds = f"with {sum(seeds):,} seeds in all"
    lines = [
        f"{request.sweep}: {amounts.counted(len(entries), 'condition')} {of_seeds}, "
        f"{len(left)} of them unfinished.",
        *reuse.describe(request.root, state.reuse, request.resources),
        f"Estimated time: {price.text()}{price.range(price.total)} if no seed stops "
        f"early, plus an assumed {price.start_up * 3600:.0f} s of start-up per task. Basis: "
        f"{price.basis}.",
    ]
    if site and left:
        lines += _billing(price, site)
        lines += _start_up_advice(price, site)
    if is_alone:
        running = site.max_running if site else 1
        if site and site.pack:
            running *= price.reserved(site)
        lines += _disk(entries, left, running)
    lines.append(f"A submit would {'; '.join(map(str, actions)) or 'launch nothing'}.")
    if state.slurm_error:
        lines.append(f"warning: {state.slurm_error}; its tasks count as alive")
    return lines


def _billing(price: Price, site: Site) -> list[str]:
    """Say what Slurm would bill, and warn if much of it would be idle."""
    reserved = price.reserved(site)
    billed = price.billed(site)
    unit = price.unit
    held = f"{reserved} {unit}s" if reserved > 1 else f"one {unit}"
    if not site.devices_reserved(price.device):
        held = f"a whole node, assumed to have {held} (set devices_per_node)"
    start_up = price.billed_start_up(site)
    lines = [
        f"Billed: {price.text(billed)}{price.range(billed, start_up)}, since each task "
        f"reserves {held}. Start-up is {start_up / billed:.0%} of that."
    ]
    used = min(price.used(entry, reserved) for entry in price.hours)
    if not site.pack and used < reserved:
        lines.append(f"warning: a task uses only {used} of them. Add --pack, or reserve fewer.")
    elif site.pack and billed - start_up > _WASTEFUL * price.total:
        lines.append("warning: so few conditions leave much of that idle. Reserve fewer.")
    if price.device == "cpu" and site.reserves_gpus:
        lines.append("warning: the profile reserves a GPU, which --device cpu does not use.")
    return lines


def _start_up_advice(price: Price, site: Site) -> list[str]:
    """Warn if the tasks would spend longer starting than training."""
    if price.billed_start_up(site) <= price.billed(site) / 2:
        return []
    cures = []
    if not site.pack and len(price.hours) > 1:
        cures.append("add --pack, so that one start-up serves many conditions")
    if price.device == "cuda":
        cures.append("train on CPUs, with --site cpu")
    warning = f"warning: start-up would outweigh training. To spend less, {', or '.join(cures)}."
    return [warning] if cures else []


def _jobs(request: Request, action: QueueTasks) -> tuple[str, str]:
    """Say which jobs would be queued, and return that with the first one's script."""
    root = request.root
    site = request.resources.site
    count = len(action.statuses)
    assert site is not None
    if site.pack:
        job = batch.pack(Launch.new(root, request.sweep, "pack"), request.resources, action.after)
        packs = cluster.packs(root, action.statuses, request.resources, action.max_running)
        jobs = f"Packed tasks: {len(packs)}"
    else:
        size = min(count, cluster.array_size(site))
        throttle = cluster.throttle(size, count, action.max_running)
        launch = Launch.new(root, request.sweep, "array")
        job = batch.array(launch, request.resources, size, throttle, action.after)
        jobs = f"Arrays: {math.ceil(count / size)}, of up to {size} tasks"
    if not request.group:
        jobs += ", then a closing job"
    return f"{jobs}.", job.script


def _disk(entries: list[Entry], left: list[Entry], running: int) -> list[str]:
    def total_of(sizes: Iterable[int]) -> str:
        return amounts.size(sum(sizes))

    at_once = sorted(map(cost.checkpoint_bytes, left))[-running:]
    lines = [
        f"Estimated disk: {total_of(map(cost.log_bytes, entries))} of logs, "
        f"{total_of(map(cost.snapshot_bytes, entries))} of snapshots, and {total_of(at_once)} "
        f"for {len(at_once)} checkpoints at a time. Basis: the sizes of the stored arrays. When "
        "finished, in all and at most:"
    ]
    for keep in get_args(Keep):
        total = total_of(cost.finished_bytes(entry, keep) for entry in entries)
        mark = " (this sweep)" if keep == entries[0].keep else ""
        lines.append(f'  keep = "{keep}": {total}{mark}')
    return lines
