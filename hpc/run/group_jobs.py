"""Finding the live Slurm jobs that a group's new jobs must wait for."""

from collections.abc import Iterable
from pathlib import Path

from hpc.jobs import campaign
from hpc.jobs.launch import Launch
from hpc.jobs.scheduler import Job, SchedulerError
from hpc.jobs.survey import Liveness
from observables.store import groups, layout


def of_other_members(root: Path, group: str, sweep: str) -> list[Job]:
    """Return the jobs that train the other sweeps of this sweep's group."""
    others = [name for name in groups.members(group) if name != sweep]
    return _live(launch for launch in _launches(root, others) if launch.kind != "report")


def of_every_group(root: Path) -> list[Job]:
    """Return the tasks and the closing jobs of the paper and of all its variants."""
    return _live(_launches(root, filter(groups.is_member, layout.sweep_names(root))))


def _launches(root: Path, sweeps: Iterable[str]) -> list[Launch]:
    plain = (name for name in sweeps if not campaign.exists(root, name))
    return [launch for name in plain for launch in Launch.of_sweep(root, name)]


def _live(launches: Iterable[Launch]) -> list[Job]:
    liveness = Liveness(launches)
    if liveness.error:
        raise SchedulerError(liveness.error)
    return [job for launch in liveness.launches for job in liveness.jobs(launch)]
