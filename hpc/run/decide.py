"""The actions that a submit or resume can take, and the pure function that chooses them.

`dispatch` carries them out, in the order in which they stand here. A dry run prints them.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hpc.jobs import overrides
from hpc.jobs.overrides import Overrides
from hpc.jobs.scheduler import Job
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
    actions: list[Action] = []
    if (wanted := _overrides(request.sweep, state)) != state.overrides.get(request.sweep, {}):
        actions.append(SaveOverrides(wanted))
    whole = {each.entry for each in state.reuse if each.is_whole}
    due = [status for status in state.statuses if status.is_due(request.retrain)]
    if inheriting := [status for status in due if status.entry in whole]:
        actions.append(FinishFromRelatives(inheriting))
    if cancellation := cancellation_for(request.sweep, state):
        actions.append(cancellation)
    return actions + _launches(request, state, [x for x in due if x.entry not in whole])


def cancellation_for(sweep: str, state: SweepState) -> CancelJobs | None:
    """Find the sweep's tasks that nobody wants, and its jobs that have no wanted task left."""
    by_sweep = state.overrides | {sweep: _overrides(sweep, state)}
    unwanted, idle_jobs = [], []
    for live in _training_launches(state, sweep):
        needed = {
            task
            for task in live.holding
            if overrides.seeds_wanted(by_sweep, live.launch, live.entries[task])
        }
        unwanted += [live.entries[task] for task in sorted(live.unsettled - needed)]
        for job in live.jobs:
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


def _launches(request: Request, state: SweepState, to_train: list[Status]) -> list[Action]:
    if (site := request.resources.site) is None:
        return [TrainLocally(to_train)] if to_train else []
    moved = [status for status in state.statuses if _must_move(request, state, status)]
    if not (to_train or moved):
        return [QueueClosingJob()] if _needs_closing_job(request, state) else []
    if ahead := {job.array_id for job in state.of_group if job.cluster == site.cluster}:
        # A group's sweeps take turns, so that each in its turn has the whole of the throttle.
        own = (job for live in _training_launches(state, request.sweep) for job in live.jobs)
        ahead |= {job.array_id for job in own if job.cluster == site.cluster}
        queueing = QueueTasks(to_train, moved, site.max_running, tuple(sorted(ahead)))
        return [queueing, QueueClosingJob()]
    # Earlier jobs keep their own throttle, so the new ones get what is left of it.
    leaving = {status.claim.key for status in to_train + moved}
    staying = {job for x in state.statuses if x.claim.key not in leaving for job in x.jobs}
    return [QueueTasks(to_train, moved, max(1, site.max_running - len(staying))), QueueClosingJob()]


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
    return state.is_campaign and not waiting and any(x.is_alive for x in state.statuses)


def _overrides(sweep: str, state: SweepState) -> Overrides:
    """Return an override wherever a live task would train other seeds than the sweep asks for."""
    wanted: Overrides = defaultdict(dict)
    # Earlier overrides stay in force, as far as the sweep still asks for their seeds.
    scopes = {overrides.SLURM, *(overrides.scope_of(x.launch) for x in _training_launches(state))}
    settled = {status.claim.key for status in state.statuses if not status.is_alive}
    for scope, earlier in state.overrides.get(sweep, {}).items():
        for key, seeds in earlier.items():
            kept = min(seeds, state.asked.get(key, 0))
            if kept and scope in scopes and key not in settled:
                wanted[scope][key] = kept
    # The sweep's own tasks are lowered to what it asks for now.
    for live in _training_launches(state, sweep):
        for entry in live.entries:
            if (seeds := state.asked.get(entry.condition.key, 0)) < entry.seeds:
                wanted[overrides.scope_of(live.launch)][entry.condition.key] = seeds
    # Whichever task holds a requested condition is raised to the request. A campaign waits for
    # another sweep's task instead, because that task is not on its meter.
    for status in state.statuses:
        if (launch := status.launch) and (launch.sweep == sweep or not state.is_campaign):
            by_key, key = wanted[overrides.scope_of(launch)], status.claim.key
            launched = state.launches[launch.name].entries[status.task].seeds
            # Another sweep may later lower its own task, so that task is always given an override.
            if launch.sweep != sweep or status.entry.seeds > by_key.get(key, launched):
                by_key[key] = max(status.entry.seeds, by_key.get(key, 0))
    return {scope: by_key for scope, by_key in wanted.items() if by_key}


def _training_launches(state: SweepState, sweep: str | None = None) -> list[LiveLaunch]:
    """Return the live launches other than closing jobs: one sweep's or, by default, all."""
    training = (live for live in state.launches.values() if live.launch.kind != "report")
    return [live for live in training if sweep in (None, live.launch.sweep)]


def _are_waiting(jobs: Sequence[Job]) -> bool:
    return bool(jobs) and all(job.state == "PENDING" for job in jobs)
