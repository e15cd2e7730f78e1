"""Stop a sweep's jobs and its closing job. Running tasks save first; `hpc.resume` continues."""

import os
import platform
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from observables import command, manifest
from observables.errors import UserError

if TYPE_CHECKING:
    from hpc.launch import Launch

_PATIENCE_SECONDS = 180


def main() -> int:
    parser = command.parser("hpc.cancel", __doc__)
    parser.add_argument("sweeps", nargs="+", metavar="SWEEP")
    flags = parser.parse_args()
    from hpc import scheduler, survey
    from hpc.launch import Launch

    for sweep in manifest.select(flags.root, flags.sweeps):
        launches = Launch.of_sweep(flags.root, sweep.name)
        count = _stop_local_runs([launch for launch in launches if launch.kind == "local"])
        if scheduler.is_installed():
            count += _cancel_jobs(launches)
        else:
            _release(flags.root, sweep)
        print(f"{sweep.name}: stopped {count} jobs. Checkpoints are kept; `hpc.resume` continues.")
        if shared := sum(s.is_alive for s in survey.take(flags.root, sweep.entries).standings):
            print(f"{shared} of its conditions go on, in another sweep's jobs or on another host.")
    return 0


def _stop_local_runs(launches: list["Launch"]) -> int:
    here = [each for each in launches if each.host == platform.node() and each.owner_is_alive()]
    for launch in here:
        with suppress(ProcessLookupError):
            os.kill(launch.pid, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while any(launch.owner_is_alive() for launch in here):
        _wait(deadline)
    return len(here)


def _cancel_jobs(launches: list["Launch"]) -> int:
    """Wait for the queue to empty, so that a resume straight afterwards finds nothing alive."""
    from hpc import scheduler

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
    from hpc import claims
    from hpc.launch import Launch, Options

    held = claims.latest(root, [entry.condition.key for entry in sweep.entries]).values()
    taken = [c for c in held if (holder := c.holder()) and Launch.read(holder[0]).kind == "array"]
    if taken:
        nobody = Launch.new(root, sweep.name, "local")
        with nobody.owned([], Options()):
            for claim in taken:
                claim.pass_to(nobody, 0)


def _wait(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise UserError("the jobs were told to stop but have not yet; see `python -m hpc.status`")
    time.sleep(1)


if __name__ == "__main__":
    command.run(main)
