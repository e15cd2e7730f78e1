"""Stopping a sweep's launches, and waiting until they have saved and gone."""

import os
import platform
import signal
import time
from contextlib import suppress
from pathlib import Path

from hpc.config.options import Options
from hpc.jobs import claims, scheduler
from hpc.jobs.launch import Launch
from observables.files import manifest
from observables.support.errors import UserError

_PATIENCE_SECONDS = 180


def stop(root: Path, sweep: manifest.Manifest) -> int:
    """Returns how many jobs were stopped."""
    launches = Launch.of_sweep(root, sweep.name)
    count = _stop_local_runs([launch for launch in launches if launch.kind == "local"])
    if scheduler.is_installed():
        return count + _cancel_jobs(launches)
    _release(root, sweep)
    return count


def _stop_local_runs(launches: list[Launch]) -> int:
    here = [each for each in launches if each.host == platform.node() and each.owner_is_alive()]
    for launch in here:
        with suppress(ProcessLookupError):
            os.kill(launch.pid, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while any(launch.owner_is_alive() for launch in here):
        _wait(deadline)
    return len(here)


def _cancel_jobs(launches: list[Launch]) -> int:
    """Wait for the queue to empty, so that a resume straight afterwards finds nothing alive."""
    cancelled: set[str] = set()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    # The closing job goes first, or the end of the tasks would start it.
    for kind in ("report", "array"):
        names = [launch.job_name for launch in launches if launch.kind == kind]
        while jobs := scheduler.live_jobs(names):
            scheduler.cancel([job for job in jobs if job.state != "COMPLETING"])
            cancelled |= {job.array_id for job in jobs}
            _wait(deadline)
    return len(cancelled)


def _release(root: Path, sweep: manifest.Manifest) -> None:
    """Without Slurm, as in a folder copied off the cluster, take the conditions from its jobs."""
    held = claims.latest(root, [entry.condition.key for entry in sweep.entries]).values()
    taken = [
        c
        for c in held
        if (holder := c.holder()) and Launch.read(holder.launch_folder).kind == "array"
    ]
    if taken:
        nobody = Launch.new(root, sweep.name, "local")
        with nobody.owned([], Options()):
            for claim in taken:
                claim.pass_to(nobody, 0)


def _wait(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise UserError("the jobs were told to stop but have not yet; see `python -m hpc.status`")
    time.sleep(1)
