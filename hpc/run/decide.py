"""The actions that a submit or resume can take, and the pure function that chooses them.

`dispatch` carries them out, in the order in which they stand here. A dry run prints them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hpc.jobs import overrides
from hpc.jobs.overrides import Overrides
from hpc.jobs.resources import Resources
from hpc.jobs.scheduler import Job
from hpc.jobs.site import Site
from hpc.jobs.survey import Status
from hpc.run.request import Request
from hpc.run.sweep_state import LiveLaunch, SweepState
from observables.experiment.entry import Entry


@dataclass(frozen=True)
class SaveOverrides:
    """Store the sweep's overrides, which tell live tasks to train more seeds, fewer or none."""

    overrides: Overrides

    def __str__(self) -> str:
        return "update the numbers of seeds that live tasks are to train"


@dataclass(frozen=True)
class FinishFromRelatives:
    """Write the files of conditions whose relatives have already taken every step."""

    statuses: list[Status]

    def __str__(self) -> str:
        return f"finish {len(self.statuses)} conditions from stored logs"


@dataclass(frozen=True)
class CancelJobs:
    """Cancel those of the sweep's jobs that have nothing left to do."""

    jobs: list[Job]
    unwanted: list[Entry]
    """The entries of live tasks that no sweep asks for any more."""

    def __str__(self) -> str:
        return f"stop {len(self.unwanted)} tasks that no sweep asks for, and {len(self.jobs)} jobs"


@dataclass(frozen=True)
class TrainLocally:
    """Train these conditions on this machine, and wait for them."""

    statuses: list[Status]

    def __str__(self) -> str:
        return f"train {len(self.statuses)} conditions on this machine"


@dataclass(frozen=True)
class QueueTasks:
    """Queue tasks on Slurm, for new conditions and for waiting ones that get other resources."""

    new: list[Status]
    moved: list[Status]
    max_running: int
    """How many of them may run at once, beside the sweep's earlier jobs."""
    after: tuple[str, ...] = ()
    """The ids of the jobs that must end before any of them starts."""

    @property
    def statuses(self) -> list[Status]:
        return self.new + self.moved

    def __str__(self) -> str:
        again = f", {len(self.moved)} of them again with the new resources" if self.moved else ""
        return f"queue {len(self.statuses)} conditions{again}"


@dataclass(frozen=True)
class QueueClosingJob:
    """Queue a closing job behind the sweep's tasks, in place of any that is still waiting."""

    def __str__(self) -> str:
        return "queue a closing job"


Action = (
    SaveOverrides | FinishFromRelatives | CancelJobs | TrainLocally | QueueTasks | QueueClosingJob
)


def decide(request: Request, state: SweepState) -> list[Action]:
    """Return the actions that bring the sweep's tasks into line with the request, in order."""
    due = [status for status in state.statuses if status.is_due(request.retrain)]
    held_by_relatives = {reuse.entry for reuse in state.reuse if reuse.is_whole}
    to_finish = [status for status in due if status.entry in held_by_relatives]
    to_train = [status for status in due if status.entry not in held_by_relatives]

    actions: list[Action] = []
    wanted = _wanted_overrides(request.sweep, state)
    if wanted != state.overrides.get(request.sweep, {}):
        actions.append(SaveOverrides(wanted))
    if to_finish:
        actions.append(FinishFromRelatives(to_finish))
    if cancellation := cancellation_for(request.sweep, state):
        actions.append(cancellation)
    if request.resources.site:
        actions += _queueing(request, request.resources.site, state, to_train)
    elif to_train:
        actions.append(TrainLocally(to_train))
    return actions


def cancellation_for(sweep: str, state: SweepState) -> CancelJobs | None:
    """Find the sweep's tasks that nobody wants, and its jobs that have no wanted task left."""
    by_sweep = state.overrides | {sweep: _wanted_overrides(sweep, state)}
    unwanted = []
    idle_jobs = []
    for live in _training_launches(state, sweep):
        needed = {
            task
            for task in live.holding
            if overrides.seeds_wanted(by_sweep, live.launch, live.entries[task]) > 0
        }
        unwanted += [live.entries[task] for task in sorted(live.unsettled - needed)]
        for job in live.jobs:
            # A job without a task's number, such as a packed one, serves all the launch's tasks.
            has_work = bool(needed) if job.task is None else job.task in needed
            if not has_work and not job.is_ending:
                idle_jobs.append(job)
    return CancelJobs(idle_jobs, unwanted) if idle_jobs or unwanted else None


def waiting_closing_jobs(sweep: str, state: SweepState) -> dict[Job, LiveLaunch]:
    """Return the sweep's closing jobs that have not started, each with its launch."""
    return {
        job: live
        for live in state.launches.values()
        if live.launch.kind == "report" and live.launch.sweep == sweep
        for job in live.jobs
        if _are_waiting([job])
    }


def other_users_jobs(sweep: str, state: SweepState, actions: list[Action]) -> list[Job]:
    """Return the jobs that these actions would cancel or replace, and that are not this user's."""
    displaced: set[Job] = set()
    for action in actions:
        match action:
            case CancelJobs(jobs):
                displaced.update(jobs)
            case QueueTasks(moved=moved):
                displaced.update(job for status in moved for job in status.jobs)
            case QueueClosingJob():
                displaced.update(waiting_closing_jobs(sweep, state))
    foreign = (live for live in state.launches.values() if live.launch.address.is_another_users)
    return [job for live in foreign for job in live.jobs if job in displaced]


def ids_to_wait_for(jobs: Iterable[Job], resources: Resources) -> set[str]:
    """Return the ids of those jobs that a new one can wait for, which are on its own cluster."""
    assert resources.site is not None
    return {job.array_id for job in jobs if job.cluster == resources.site.cluster}


def _queueing(
    request: Request, site: Site, state: SweepState, to_train: list[Status]
) -> list[Action]:
    """Return what to put into Slurm's queue."""
    moved = [status for status in state.statuses if _must_move(request, state, status)]
    if not (to_train or moved):
        return [QueueClosingJob()] if _needs_closing_job(request, state) else []
    ahead = ids_to_wait_for(state.of_group, request.resources)
    if ahead:
        # A group's sweeps take turns, so that each in its turn has the whole of the throttle.
        for live in _training_launches(state, request.sweep):
            ahead |= ids_to_wait_for(live.jobs, request.resources)
        max_running = site.max_running
    else:
        # Earlier jobs keep their own throttle, so the new ones get what is left of it.
        leaving = {status.claim.key for status in to_train + moved}
        staying = [status for status in state.statuses if status.claim.key not in leaving]
        earlier_jobs = {job for status in staying for job in status.jobs}
        max_running = max(1, site.max_running - len(earlier_jobs))
    return [QueueTasks(to_train, moved, max_running, tuple(sorted(ahead))), QueueClosingJob()]


def _must_move(request: Request, state: SweepState, status: Status) -> bool:
    """Whether this is a task of the sweep that still waits, for other resources than the new."""
    if not (request.new_resources and status.launch and status.launch.sweep == request.sweep):
        return False
    resources = state.launches[status.launch.name].resources
    return _are_waiting(status.jobs) and resources != request.resources


def _needs_closing_job(request: Request, state: SweepState) -> bool:
    """Whether a closing job must be queued although no task is."""
    waiting = waiting_closing_jobs(request.sweep, state).values()
    if request.new_resources and any(live.resources != request.resources for live in waiting):
        return True
    # A campaign's round may be wholly in other sweeps' jobs, and somebody must start the next.
    is_training = any(status.is_alive for status in state.statuses)
    return state.is_campaign and is_training and not waiting


def _wanted_overrides(sweep: str, state: SweepState) -> Overrides:
    """Return an override wherever a live task would train other seeds than the sweep asks for."""
    wanted: Overrides = defaultdict(dict)
    _keep_earlier_overrides(wanted, sweep, state)
    _lower_the_sweeps_tasks(wanted, sweep, state)
    _raise_to_the_request(wanted, sweep, state)
    return {scope: by_key for scope, by_key in wanted.items() if by_key}


def _keep_earlier_overrides(wanted: Overrides, sweep: str, state: SweepState) -> None:
    """Keep them, as far as the sweep still asks for their seeds and a task may be alive."""
    live_scopes = {overrides.scope_of(live.launch) for live in _training_launches(state)}
    live_scopes.add(overrides.SLURM)
    without_task = {status.claim.key for status in state.statuses if not status.is_alive}
    for scope, earlier in state.overrides.get(sweep, {}).items():
        for key, seeds in earlier.items():
            still_asked = min(seeds, state.asked.get(key, 0))
            if still_asked and scope in live_scopes and key not in without_task:
                wanted[scope][key] = still_asked


def _lower_the_sweeps_tasks(wanted: Overrides, sweep: str, state: SweepState) -> None:
    """Lower the tasks that the sweep itself has launched to what it asks for now."""
    for live in _training_launches(state, sweep):
        scope = overrides.scope_of(live.launch)
        for entry in live.entries:
            asked = state.asked.get(entry.condition.key, 0)
            if asked < entry.seeds:
                wanted[scope][entry.condition.key] = asked


def _raise_to_the_request(wanted: Overrides, sweep: str, state: SweepState) -> None:
    """Raise whichever task holds a requested condition to the seeds that are requested."""
    for status in state.statuses:
        if status.launch is None:
            continue
        is_other_sweeps = status.launch.sweep != sweep
        if is_other_sweeps and state.is_campaign:
            continue  # A campaign waits for that task instead, because it is not on its meter.
        by_key = wanted[overrides.scope_of(status.launch)]
        key = status.claim.key
        launched = state.launches[status.launch.name].entries[status.task].seeds
        falls_short = by_key.get(key, launched) < status.entry.seeds
        # Another sweep may later lower its own task, so that task is always given an override.
        if falls_short or is_other_sweeps:
            by_key[key] = max(status.entry.seeds, by_key.get(key, 0))


def _training_launches(state: SweepState, sweep: str | None = None) -> list[LiveLaunch]:
    """Return the live launches other than closing jobs: one sweep's or, by default, all."""
    training = (live for live in state.launches.values() if live.launch.kind != "report")
    return [live for live in training if sweep in (None, live.launch.sweep)]


def _are_waiting(jobs: Sequence[Job]) -> bool:
    return bool(jobs) and all(job.state == "PENDING" for job in jobs)
