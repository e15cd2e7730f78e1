"""Stopping sweeps' launches, and waiting until they have saved and gone."""

import os
import platform
import signal
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hpc.jobs import claims, overrides, scheduler
from hpc.jobs.launch import Launch, find_launches
from hpc.jobs.scheduler import Job
from hpc.sweeps import campaign_record
from observables.store import groups, layout, manifest
from observables.support.errors import UserError

_PATIENCE_SECONDS = 180
_FIRST_PAUSE = 1.0
_LONGEST_PAUSE = 10.0


def stop(root: Path, *sweeps: manifest.Manifest) -> list[str]:
    """Stop the sweeps' jobs, local runs and campaigns, and return the lines to tell the user.

    They are stopped together, because the end of one sweep's jobs may start the next one's. Raises
    `UserError` before any change if they may not be stopped, and afterwards if they do not end.
    """
    launches = [launch for sweep in sweeps for launch in find_launches(root, sweep.name)]
    copies = [launch for launch in launches if launch.is_a_copy()]
    originals = [launch for launch in launches if launch not in copies]
    local = _local_runs_here(originals)
    cancelled: set[tuple[str, str, str]] = set()
    has_slurm = scheduler.is_installed()
    if has_slurm:
        cancelled = _cancel_jobs(root, sweeps)
    else:
        _refuse_or_release(root, sweeps, originals)
    for sweep in sweeps:
        if campaign_record.is_going(root, sweep.name):
            campaign_record.end(root, sweep.name, "cancelled")
    _stop_local_runs(local)
    if has_slurm:
        # A resume straight afterwards must find none alive. And a closing job may have queued a
        # round just before it was stopped.
        pauses = _pauses()
        while lingering := _cancel_jobs(root, sweeps):
            cancelled |= lingering
            time.sleep(next(pauses))
    stopped = [launch.sweep for launch in local] + [name for name, _, _ in cancelled]
    said = []
    for sweep in sweeps:
        overrides.write(root, sweep.name, {})
        count = stopped.count(sweep.name)
        said.append(
            f"{sweep.name}: stopped {count} jobs. Checkpoints are kept; `hpc.resume` continues."
        )
    for original in sorted({launch.root_then for launch in copies}):
        said.append(f"This root is a copy of {original}. Any jobs of that one were left alone.")
    return said


def _local_runs_here(launches: list[Launch]) -> list[Launch]:
    """Return this machine's live runs. Raises `UserError` if one may not be signalled."""
    local = (launch for launch in launches if launch.kind == "local")
    here = [
        launch for launch in local if launch.host == platform.node() and launch.owner_is_alive()
    ]
    for launch in here:
        try:
            with suppress(ProcessLookupError):
                os.kill(launch.pid, 0)
        except PermissionError as error:
            raise UserError(
                f"another user's process {launch.pid} is training {launch.sweep}, so nothing was "
                "stopped; ask them to cancel it"
            ) from error
    return here


def _stop_local_runs(launches: list[Launch]) -> None:
    for launch in launches:
        with suppress(ProcessLookupError):
            os.kill(launch.pid, signal.SIGTERM)
    pauses = _pauses()
    while any(launch.owner_is_alive() for launch in launches):
        time.sleep(min(next(pauses), _FIRST_PAUSE))


def _cancel_jobs(root: Path, sweeps: Sequence[manifest.Manifest]) -> set[tuple[str, str, str]]:
    """Cancel the sweeps' live jobs, and return the sweep, the cluster and the id of each."""
    jobs = _jobs_to_stop(root, sweeps)
    started = {job.array_id for job in jobs if job.state != "PENDING"}
    turns = defaultdict(list)
    for job, launch in jobs.items():
        if not job.is_ending:
            # Other users' jobs go first, so that a refusal comes before any change. Then a job goes
            # before those that it may wait for, or their end would start it.
            is_ours = not launch.address.is_another_users
            trains = launch.kind != "report"
            has_started = job.array_id in started
            turns[is_ours, trains, has_started].append(job)  # False sorts first.
    for turn in sorted(turns):
        scheduler.cancel(turns[turn])
    return {(launch.sweep, job.cluster, job.array_id) for job, launch in jobs.items()}


def _jobs_to_stop(root: Path, sweeps: Sequence[manifest.Manifest]) -> dict[Job, Launch]:
    """Return the sweeps' live jobs, each with its launch.

    A group's closing job counts as the whole group's, whichever member launched it. It stays for as
    long as another member has tasks, and goes with the last of them.
    """
    names = {sweep.name for sweep in sweeps}
    members = [_members(root, group) for group in {sweep.group for sweep in sweeps} if group]
    by_name = {}
    for name in names.union(*members):
        for launch in find_launches(root, name):
            if launch.kind != "local" and not launch.is_a_copy():
                by_name[launch.job_name] = launch
    queue = scheduler.live_jobs(launch.address for launch in by_name.values())
    live = {job: by_name[job.name] for job in queue}
    training = {
        launch.sweep
        for job, launch in live.items()
        if launch.kind != "report" and not job.is_ending
    }
    closing = set(names)  # The sweeps whose closing jobs are stopped.
    for group in members:
        if training & (group - names):
            closing -= group
        else:
            closing |= group
    return {
        job: launch
        for job, launch in live.items()
        if launch.sweep in (closing if launch.kind == "report" else names)
    }


def _members(root: Path, group: str) -> set[str]:
    submitted = set(groups.members(group)).intersection(layout.sweep_names(root))
    return {name for name in submitted if manifest.read(root, name).group == group}


def _refuse_or_release(
    root: Path, sweeps: Sequence[manifest.Manifest], launches: list[Launch]
) -> None:
    """Stand in for cancelling where there is no Slurm: raise `UserError` if a job may be alive.

    A launch record of format 1 has no `root_then`, the root's path at the launch. Nothing then
    shows that this root is a copy, and refusing would block it for ever. Its claims are released.
    """
    queued = {launch.folder: launch for launch in launches if launch.kind != "local"}
    keys = [entry.condition.key for sweep in sweeps for entry in (*sweep.entries, *sweep.wanted)]
    of_format_1 = []
    for claim in claims.latest(root, keys).values():
        holder = claim.holder()
        if holder is None or holder.launch_folder not in queued:
            continue
        launch = queued[holder.launch_folder]
        if launch.has_ended_for_good(holder.task):
            continue
        if launch.root_then:
            raise UserError(
                f"there is no Slurm here, so the jobs of {launch.sweep} cannot be stopped; "
                f"cancel them from a login node such as {launch.host}. To go on without the "
                "cluster, work in a copy of the root"
            )
        of_format_1.append(claim)
    for claim in of_format_1:
        claim.take_back()


def _pauses() -> Iterator[float]:
    """Yield ever longer pauses, to spare the scheduler. Raises `UserError` in the end."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    pause = _FIRST_PAUSE
    while time.monotonic() < deadline:
        yield pause
        pause = min(1.5 * pause, _LONGEST_PAUSE)
    raise UserError("the jobs were told to stop but have not yet; see `python -m hpc.status`")
