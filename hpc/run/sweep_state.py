"""Reading everything that a submit or resume needs to know, before it decides anything.

There are three sources: what is asked for (the manifest and the overrides), what was launched
(launches, claims and conditions' files), and what Slurm says. Reading changes none of them.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpc.jobs import claims, overrides, survey
from hpc.jobs.claims import Holder
from hpc.jobs.launch import Launch, find_launches
from hpc.jobs.overrides import Overrides
from hpc.jobs.resources import Resources
from hpc.jobs.scheduler import Job, SchedulerError
from hpc.jobs.survey import Liveness, State, Status
from hpc.run import reuse
from hpc.run.request import Request
from hpc.run.reuse import Reuse
from hpc.sweeps import campaign_record
from observables.experiment.entry import Entry
from observables.store import fresh, groups, layout


@dataclass(frozen=True)
class LiveLaunch:
    """A launch that Slurm still lists, or whose process is still at work."""

    launch: Launch
    entries: list[Entry]
    """What each of its tasks was launched to train, by the task's number."""
    resources: Resources
    jobs: list[Job]
    holding: frozenset[int] = frozenset()
    """The tasks that still hold their condition's claim. Read only for the sweep's own launches."""
    unsettled: frozenset[int] = frozenset()
    """Those of `holding` that have a job or a process, and have not ended for good."""


@dataclass(frozen=True)
class SweepState:
    """A survey of the requested entries, with the records that a decision about them rests on."""

    statuses: list[Status]
    asked: dict[str, int]
    """By key, the seeds that the whole sweep asks for, and not only its requested part."""
    launches: dict[str, LiveLaunch]
    """By name, the sweep's own live launches, and other sweeps' that train its conditions."""
    overrides: dict[str, Overrides]
    """Every sweep's stored overrides, by the sweep's name."""
    reuse: list[Reuse]
    """What relatives offer to each entry that needs a launch."""
    is_campaign: bool = False
    slurm_error: str = ""
    """Why Slurm could not be asked, if it could not. Its tasks then count as alive."""
    of_group: Sequence[Job] = ()
    """The jobs that train the other sweeps of the sweep's group."""

    def assuming(self, keys: Collection[str], state: State) -> "SweepState":
        """Return this state as it is once these conditions are done, or queued, by other means."""
        statuses = [
            dataclasses.replace(status, state=state, outlived_file=False)
            if status.claim.key in keys
            else status
            for status in self.statuses
        ]
        offers = [offer for offer in self.reuse if offer.entry.condition.key not in keys]
        return dataclasses.replace(self, statuses=statuses, reuse=offers)


def read(request: Request, whole_sweep: Sequence[Entry]) -> SweepState:
    """Survey the requested entries. `whole_sweep` is what the sweep's manifest holds, or would."""
    root = request.root
    sweep = request.sweep
    surveyed = survey.take(root, sweep, request.distinct_entries)
    asked: dict[str, int] = defaultdict(int)
    for entry in whole_sweep:
        asked[entry.condition.key] = max(entry.seeds, asked[entry.condition.key])
    to_launch = [status.entry for status in surveyed.statuses if status.is_due(request.retrain)]
    try:
        of_group = jobs_of_other_members(root, request.group, sweep) if request.group else []
        slurm_error = surveyed.liveness.error
    except SchedulerError as error:
        of_group = []
        slurm_error = str(error)
    return SweepState(
        surveyed.statuses,
        dict(asked),
        _live_launches(request, surveyed.liveness),
        overrides.read_all(root),
        reuse.assess(root, to_launch),
        campaign_record.exists(root, sweep),
        slurm_error,
        of_group,
    )


@fresh.listing_once()
def _live_launches(request: Request, liveness: Liveness) -> dict[str, LiveLaunch]:
    tasks = {launch: launch.tasks() for launch in liveness.launches if liveness.is_alive(launch)}
    keys = [entry.condition.key for launched in tasks.values() for entry in launched.entries]
    latest = claims.latest(request.root, keys)
    live = {}
    for launch, (entries, resources) in tasks.items():
        holding: frozenset[int] = frozenset()
        if launch.sweep == request.sweep:
            holding = frozenset(
                task
                for task, entry in enumerate(entries)
                if latest[entry.condition.key].holder() == Holder(launch.folder, task)
            )
        unsettled = frozenset(
            task
            for task in holding
            if liveness.is_alive(launch, task) and not launch.has_ended_for_good(task)
        )
        jobs = liveness.jobs(launch)
        live[launch.name] = LiveLaunch(launch, entries, resources, jobs, holding, unsettled)
    return live


def jobs_of_other_members(root: Path, group: str, sweep: str) -> list[Job]:
    """Return the jobs that train the other sweeps of this sweep's group."""
    others = [name for name in groups.members(group) if name != sweep]
    return _live_jobs(launch for launch in _plain_launches(root, others) if launch.kind != "report")


def jobs_of_every_group(root: Path) -> list[Job]:
    """Return the tasks and the closing jobs of the paper and of all its variants."""
    return _live_jobs(_plain_launches(root, filter(groups.is_member, layout.sweep_names(root))))


def _plain_launches(root: Path, sweeps: Iterable[str]) -> list[Launch]:
    plain = (name for name in sweeps if not campaign_record.exists(root, name))
    return [launch for name in plain for launch in find_launches(root, name)]


def _live_jobs(launches: Iterable[Launch]) -> list[Job]:
    liveness = Liveness(launches)
    if liveness.error:
        raise SchedulerError(liveness.error)
    return [job for launch in liveness.launches for job in liveness.jobs(launch)]
