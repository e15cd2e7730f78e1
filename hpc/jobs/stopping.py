"""Stopping a sweep's launches, and waiting until they have saved and gone."""

import os
import platform
import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hpc.config.options import Options
from hpc.config.resources import Resources
from hpc.jobs import campaign, claims, overrides, scheduler
from hpc.jobs.launch import Launch
from observables.files import manifest
from observables.support.errors import UserError

_PATIENCE_SECONDS = 180
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 10.0


def stop(root: Path, sweep: manifest.Manifest) -> list[str]:
    """Stop the sweep's jobs, local runs and campaign, and return the lines to tell the user."""
    if campaign.is_going(root, sweep.name):
        campaign.end(root, sweep.name, "cancelled")
    launches = Launch.of_sweep(root, sweep.name)
    copies = [launch for launch in launches if launch.is_a_copy()]
    local = [launch for launch in launches if launch.kind == "local" and launch not in copies]
    on_slurm = [launch for launch in launches if launch.kind != "local" and launch not in copies]
    count = _stop_local_runs(local)
    if scheduler.is_installed():
        count += _cancel_jobs(on_slurm)
        # A closing job may have queued a round just before it was stopped.
        count += _cancel_jobs([x for x in Launch.of_sweep(root, sweep.name) if x not in launches])
    else:
        _release(root, sweep, on_slurm)
    overrides.write(root, sweep.name, {})
    said = [f"{sweep.name}: stopped {count} jobs. Checkpoints are kept; `hpc.resume` continues."]
    for original in sorted({launch.root_then for launch in copies}):
        said.append(f"This root is a copy of {original}. Any jobs of that one were left alone.")
    return said


def _stop_local_runs(launches: list[Launch]) -> int:
    here = [each for each in launches if each.host == platform.node() and each.owner_is_alive()]
    for launch in here:
        with suppress(ProcessLookupError):
            os.kill(launch.pid, signal.SIGTERM)
    pauses = _pauses()
    while any(launch.owner_is_alive() for launch in here):
        time.sleep(min(next(pauses), _FIRST_PAUSE))
    return len(here)


def _cancel_jobs(launches: list[Launch]) -> int:
    """Cancel these launches' jobs, and return their number.

    It waits until they have left the queue, so that a resume straight afterwards finds none alive.
    """
    closing = {launch.job_name for launch in launches if launch.kind == "report"}
    cancelled, pauses = set(), _pauses()
    while jobs := scheduler.live_jobs(launch.address for launch in launches):
        going = [job for job in jobs if job.state != "COMPLETING"]
        # The closing job goes first, or the end of the tasks would start it.
        scheduler.cancel([job for job in going if job.name in closing])
        scheduler.cancel([job for job in going if job.name not in closing])
        cancelled |= {(job.cluster, job.array_id) for job in jobs}
        time.sleep(next(pauses))
    return len(cancelled)


def _release(root: Path, sweep: manifest.Manifest, launches: list[Launch]) -> None:
    """Handle a cancel on a machine without Slurm. Raises `UserError` if jobs may be alive.

    A launch of format 1 cannot tell a copy of its root from the original. There the user is
    believed, and the conditions are taken from its jobs.
    """
    by_folder, taken = {launch.folder: launch for launch in launches}, []
    for claim in claims.latest(root, [entry.condition.key for entry in sweep.entries]).values():
        if (holder := claim.holder()) and (launch := by_folder.get(holder.launch_folder)):
            if (attempt := launch.attempt(holder.task)) and attempt.is_final:
                continue
            if launch.root_then:
                raise UserError(
                    f"there is no Slurm here, so the jobs of {sweep.name} cannot be stopped; "
                    f"cancel them from a login node such as {launch.host}. To go on without the "
                    "cluster, work in a copy of the root"
                )
            taken.append(claim)
    if taken:
        nobody = Launch.new(root, sweep.name, "local")
        with nobody.owned([], Resources(None, Options())):
            for claim in taken:
                claim.pass_to(nobody, 0)


def _pauses() -> Iterator[float]:
    """Yield ever longer pauses, to spare the scheduler. Raises `UserError` in the end."""
    deadline, pause = time.monotonic() + _PATIENCE_SECONDS, _FIRST_PAUSE
    while time.monotonic() < deadline:
        yield pause
        pause = min(1.5 * pause, _LONGEST_PAUSE)
    raise UserError("the jobs were told to stop but have not yet; see `python -m hpc.status`")
