"""The state of every condition in a sweep. Reading it changes nothing.

Completion comes from the condition's file, and liveness from the claim's owner and `squeue`.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hpc.jobs import claims, scheduler
from hpc.jobs.claims import Claim
from hpc.jobs.launch import Attempt, Launch
from hpc.jobs.scheduler import Job, SchedulerError
from observables.files import condition_file, kept_results, layout
from observables.files.condition_file import Progress
from observables.files.hdf5 import DamagedFileError, UnreadableFileError
from observables.files.manifest import Entry

State = Literal["waiting", "queued", "running", "interrupted", "failed", "done"]

HOST_LINE = "grokfss job on "


@dataclass(frozen=True)
class Standing:
    entry: Entry
    claim: Claim
    state: State
    progress: Progress
    reason: str = ""
    host: str = ""
    blocked: bool = False
    """Whether its file is damaged or cannot be read, so that it must not be trained."""
    outlived_file: bool = False
    """Whether it is done only in that its results were kept."""
    jobs: tuple[Job, ...] = ()
    log: Path | None = None

    @property
    def is_alive(self) -> bool:
        return self.state in ("queued", "running")

    @property
    def needs_launch(self) -> bool:
        return not (self.state == "done" or self.is_alive or self.blocked)


@dataclass(frozen=True)
class Survey:
    standings: list[Standing]
    scheduler_error: str = ""
    """Set if Slurm could not be asked. Its tasks then count as alive."""


def take(root: Path, entries: Sequence[Entry]) -> Survey:
    # Each source is read after the one that hands over to it: a submitter hands its tasks to
    # Slurm, and a task leaves the queue after its last save. So nothing alive slips between two.
    held = claims.latest(root, [entry.condition.key for entry in entries])
    standings = [_from_file(entry, held[entry.condition.key]) for entry in entries]
    holders = [s.claim.holder() if s.needs_launch else None for s in standings]
    launches = {folder: Launch.read(folder) for folder in {h.launch_folder for h in holders if h}}
    owned = {folder: launch.owner_is_alive() for folder, launch in launches.items()}
    names = [launch.job_name for launch in launches.values() if launch.kind == "array"]
    try:
        queue, error = scheduler.live_jobs(names), ""
    except SchedulerError as failure:
        queue, error = [], str(failure)
    for position, holder in enumerate(holders):
        if holder:
            launch, index = launches[holder.launch_folder], holder.task
            jobs = tuple(job for job in queue if job.name == launch.job_name and job.covers(index))
            presumed = owned[launch.folder] or (launch.kind == "array" and bool(error))
            standings[position] = _from_task(standings[position], launch, index, jobs, presumed)
    return Survey(_with_kept_results(root, standings), error)


def _with_kept_results(root: Path, standings: list[Standing]) -> list[Standing]:
    def has_no_file(standing: Standing) -> bool:
        return (
            standing.needs_launch and not layout.condition(root, standing.entry.condition).exists()
        )

    kept = kept_results.find(root, (each.entry for each in standings if has_no_file(each)))
    for position, standing in enumerate(standings):
        if summary := kept.get(standing.entry.condition.key):
            step = max(row["steps"] for row in summary["seeds"])
            seconds = sum(attempt["seconds"] for attempt in summary["provenance"])
            standings[position] = dataclasses.replace(
                standing,
                state="done",
                progress=Progress(True, step, 1, seconds),
                reason="its file is gone, and its results are kept",
                outlived_file=True,
            )
    return standings


def log_tail(path: Path | None, lines: int) -> list[str]:
    if path is None or not path.exists():
        return []
    return path.read_text(errors="replace").splitlines()[-lines:]


def _from_file(entry: Entry, claim: Claim) -> Standing:
    path = layout.condition(claim.root, entry.condition)
    try:
        progress = condition_file.read_progress(path, entry.condition, entry.seeds)
    except DamagedFileError as error:
        return Standing(entry, claim, "failed", Progress(), str(error), blocked=True)
    except UnreadableFileError as error:
        return Standing(entry, claim, "waiting", Progress(), str(error), blocked=True)
    state: State = "done" if progress.done else "interrupted" if progress.step else "waiting"
    return Standing(entry, claim, state, progress)


def _from_task(
    standing: Standing, launch: Launch, index: int, jobs: tuple[Job, ...], presumed_alive: bool
) -> Standing:
    attempt, log = launch.attempt(index), launch.log_path(index)
    state: State
    if jobs or (presumed_alive and (not attempt or attempt.state in ("running", "interrupted"))):
        if jobs:
            state = (
                "running" if all(j.state in ("RUNNING", "COMPLETING") for j in jobs) else "queued"
            )
        else:
            state = "running" if attempt and attempt.state == "running" else "queued"
        return dataclasses.replace(standing, state=state, jobs=jobs, log=log)
    standing = _from_file(standing.entry, standing.claim)
    if not standing.needs_launch or (attempt and attempt.state == "done"):
        return standing
    if attempt is None or attempt.state == "running":
        attempt = _from_log(log, attempt)
    if attempt is None:
        return standing
    state = "failed" if attempt.state == "failed" else "interrupted"
    return dataclasses.replace(
        standing, state=state, reason=attempt.reason, host=attempt.host, log=log
    )


def _from_log(log: Path, started: Attempt | None) -> Attempt | None:
    """The outcome of a task that ended without recording one."""
    if not started and not log.exists():
        return None
    lines = log_tail(log, 1_000)
    hosts = [line.removeprefix(HOST_LINE) for line in lines if line.startswith(HOST_LINE)]
    host = started.host if started else hosts[-1] if hosts else ""
    ending = "\n".join(lines[-5:])
    if "oom-kill" in ending or "oom_kill" in ending:
        return Attempt(host, "failed", "out of memory; ask for more in the site profile")
    if "] failed: " in ending:
        return Attempt(host, "failed", ending.rpartition("] failed: ")[2].partition("\n")[0])
    if started or any(word in ending for word in ("CANCELLED", "Killed", "Terminated")):
        return Attempt(host, "interrupted", "killed")
    return Attempt(host, "failed", "the task ended before training began")
