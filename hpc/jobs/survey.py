"""A survey: one reading of the status of each entry in a sweep. It changes nothing.

The condition's file says whether an entry is done. Its claim says which task has it, and `squeue`
or the process table says whether that task is alive.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hpc.jobs import causes, claims, scheduler
from hpc.jobs.claims import Claim
from hpc.jobs.launch import Launch, find_launches
from hpc.jobs.scheduler import Job, SchedulerError
from observables.experiment.entry import Entry
from observables.store import condition_file, fresh, kept_results, layout
from observables.store.condition_file import Progress
from observables.store.hdf5 import DamagedFileError, UnreadableFileError

State = Literal["waiting", "queued", "running", "interrupted", "failed", "done"]

_UNSEEN = "another host has just written its files, which this one will see within a minute"


@dataclass(frozen=True)
class Status:
    """How far one entry has come, and which task is training it."""

    entry: Entry
    claim: Claim
    state: State
    progress: Progress
    reason: str = ""
    """Why it waits, failed or was interrupted, if that is known."""
    host: str = ""
    blocked: bool = False
    """Whether its file is damaged or cannot be read, so that it must not be trained."""
    outlived_file: bool = False
    """Whether it counts as done only because its results were kept after its file was lost."""
    launch: Launch | None = None
    """The launch that has the entry, if the entry is alive."""
    task: int = 0
    """The entry's number in that launch."""
    jobs: tuple[Job, ...] = ()
    log: Path | None = None
    """The log of its last attempt, if that failed or was interrupted."""

    @property
    def is_alive(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def needs_launch(self) -> bool:
        return not (self.state == "done" or self.is_alive or self.blocked)

    @property
    def share_left(self) -> float:
        return 1 - self.progress.share

    def is_due(self, retrain: bool) -> bool:
        """Whether to launch it. With `retrain`, kept results do not stand in for a lost file."""
        return self.needs_launch or (retrain and self.outlived_file)


class Liveness:
    """Which of some launches are alive. It asks Slurm and the process table once, when made."""

    def __init__(self, launches: Iterable[Launch]) -> None:
        self.launches = [launch for launch in launches if not launch.is_a_copy()]
        self._owned = {launch.name for launch in self.launches if launch.owner_is_alive()}
        self.error = ""
        """Set if Slurm could not be asked. Its tasks then count as alive."""
        addresses = [launch.address for launch in self.launches if launch.kind != "local"]
        try:
            queue = scheduler.live_jobs(addresses)
        except SchedulerError as failure:
            queue = []
            self.error = str(failure)
        self._names = {launch.name for launch in self.launches}
        self._jobs: dict[str, dict[int | None, list[Job]]] = defaultdict(lambda: defaultdict(list))
        for job in queue:
            self._jobs[job.name][job.task].append(job)

    def jobs(self, launch: Launch, task: int | None = None) -> list[Job]:
        """Return the jobs that may be this task's or, by default, all the launch's jobs."""
        if launch.name not in self._names:
            return []
        by_task = self._jobs[launch.job_name]
        if task is None:
            return [job for jobs in by_task.values() for job in jobs]
        return [*by_task.get(task, ()), *by_task.get(None, ())]

    def is_alive(self, launch: Launch, task: int | None = None) -> bool:
        """Whether this task or, by default, any of the launch's has a job or a process."""
        return bool(self.jobs(launch, task)) or self._is_presumed_alive(launch)

    def _is_presumed_alive(self, launch: Launch) -> bool:
        """Whether the launch's owner is still at work, or Slurm could not be asked about it."""
        unknown = bool(self.error) and launch.kind != "local" and launch.name in self._names
        return unknown or launch.name in self._owned


@dataclass(frozen=True)
class Survey:
    """The statuses of a sweep's entries, with the launches that they were read from."""

    statuses: list[Status]
    liveness: Liveness
    sweep_launches: list[Launch]
    """All the sweep's launches, alive or not, oldest first."""

    @property
    def has_live_launch(self) -> bool:
        return any(map(self.liveness.is_alive, self.sweep_launches))

    @property
    def closing_jobs(self) -> dict[Job, Launch]:
        closing = (launch for launch in self.sweep_launches if launch.kind == "report")
        return {job: launch for launch in closing for job in self.liveness.jobs(launch)}


def take(root: Path, sweep: str, entries: Sequence[Entry]) -> Survey:
    """Survey these entries of a sweep."""
    # Each source is read after the one that hands over to it: a submitter hands its tasks to
    # Slurm, and a task leaves the queue after its last save. So nothing alive slips between two.
    held = claims.latest(root, [entry.condition.key for entry in entries])
    with fresh.listing_once():
        statuses = [_from_file(entry, held[entry.condition.key]) for entry in entries]
        holders = [status.claim.holder() if status.needs_launch else None for status in statuses]
        sweep_launches = find_launches(root, sweep)
        launches = {launch.folder: launch for launch in sweep_launches}
        others = {holder.launch_folder for holder in holders if holder} - launches.keys()
        launches |= {folder: Launch.read(folder) for folder in others}
    liveness = Liveness(launches.values())
    with fresh.listing_once():
        for position, holder in enumerate(holders):
            if holder:
                launch = launches[holder.launch_folder]
                statuses[position] = _from_task(statuses[position], launch, holder.task, liveness)
        with suppress(fresh.UnseenError):  # They stay as their files show them.
            statuses = _with_kept_results(root, statuses)
    return Survey(statuses, liveness, sweep_launches)


def _from_file(entry: Entry, claim: Claim) -> Status:
    """Return the status as far as the condition's file tells it."""
    path = layout.condition(claim.root, entry.condition)
    try:
        progress = condition_file.read_progress(path, entry.condition, entry.seeds)
    except DamagedFileError as error:
        return Status(entry, claim, "failed", Progress(), str(error), blocked=True)
    except UnreadableFileError as error:
        return Status(entry, claim, "waiting", Progress(), str(error), blocked=True)
    except fresh.UnseenError:  # Only `hpc.status` does not wait for such a file.
        return Status(entry, claim, "interrupted", Progress(), _UNSEEN)
    if progress.done:
        return Status(entry, claim, "done", progress)
    return Status(entry, claim, "interrupted" if progress.step else "waiting", progress)


def _from_task(status: Status, launch: Launch, task: int, liveness: Liveness) -> Status:
    """Add what is known of the task that holds the claim: whether it lives, or how it ended."""
    try:
        return _from_records(status, launch, task, liveness)
    except fresh.UnseenError:
        if liveness.is_alive(launch, task):
            return dataclasses.replace(status, state="running")
        status = _from_file(status.entry, status.claim)
        if status.needs_launch:
            return dataclasses.replace(status, state="running", reason=_UNSEEN)
        return status


def _from_records(status: Status, launch: Launch, task: int, liveness: Liveness) -> Status:
    attempt = launch.attempt(task)
    jobs = tuple(liveness.jobs(launch, task))
    may_go_on = attempt is None or not attempt.is_final
    if may_go_on and liveness.is_alive(launch, task):
        waiting = [job for job in jobs if job.state not in ("RUNNING", "COMPLETING")]
        # An array's task is its whole job. Elsewhere a condition waits for a free worker.
        has_begun = (attempt and attempt.state == "running") or (jobs and launch.kind == "array")
        return dataclasses.replace(
            status,
            state="running" if has_begun and not waiting else "queued",
            reason=launch.trouble or next(map(causes.explain_waiting, waiting), ""),
            launch=launch,
            task=task,
            jobs=jobs,
        )
    # The task may have saved and ended since its file was first read.
    status = _from_file(status.entry, status.claim)
    if status.reason == _UNSEEN and attempt and attempt.state == "done":
        return dataclasses.replace(status, state="done")
    if not status.needs_launch or (attempt is None and launch.has_started()):
        return status
    if may_go_on:
        attempt = causes.explain_ending(launch.job_log(task), attempt)
    if attempt is None or attempt.state not in ("failed", "interrupted"):
        return status
    log = launch.log_path(task) if fresh.exists(launch.log_path(task)) else launch.job_log(task)
    state: State = "failed" if attempt.state == "failed" else "interrupted"
    return dataclasses.replace(
        status, state=state, reason=attempt.reason, host=attempt.host, log=log
    )


def _with_kept_results(root: Path, statuses: list[Status]) -> list[Status]:
    """Mark as done those entries whose results a sweep has kept, whatever their files hold.

    A file may be gone, half trained again, or have fewer seeds than a merge has brought.
    """
    kept = kept_results.find(root, [status.entry for status in statuses if status.needs_launch])
    for position, status in enumerate(statuses):
        if summary := kept.get(status.entry.condition.key):
            step = max(row["steps"] for row in summary["seeds"])
            seconds = sum(attempt["seconds"] for attempt in summary["provenance"])
            statuses[position] = dataclasses.replace(
                status,
                state="done",
                progress=Progress(True, step, 1, seconds),
                reason="its file is gone or incomplete, and its results are kept",
                outlived_file=True,
            )
    return statuses
