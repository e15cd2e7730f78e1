"""Putting conditions into Slurm's queue, as arrays or packed tasks, with a closing job behind."""

import dataclasses
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from hpc.jobs import code, scheduler
from hpc.jobs.launch import Kind, Launch
from hpc.jobs.resources import Resources
from hpc.jobs.scheduler import Job, SchedulerError
from hpc.jobs.site import Site
from hpc.jobs.survey import Status
from hpc.run import batch, prices
from hpc.sweeps import campaign_record
from observables.experiment.entry import Entry
from observables.store import layout
from observables.support.errors import UserError

# Not "job submit limit": Slurm says that of every limit, those on time included. Nor "queue
# full", which is the whole cluster's MaxJobCount, and makes each sbatch wait until it times out.
_TOO_MANY_JOBS = re.compile(r"MaxSubmit|GrpSubmit|too many jobs", re.IGNORECASE)
_MOST_NAMED = 20


def array_size(site: Site) -> int:
    """Return the most tasks that one array may have. Raises `UserError` if arrays are forbidden."""
    if size := site.max_array_size or scheduler.max_array_size(site.cluster):
        return size
    raise UserError("this cluster allows no job arrays; add --pack, which needs none")


@dataclasses.dataclass
class _Lane:
    """A chain of arrays in which each waits for the one before, and all have one throttle."""

    throttle: int
    tasks: int = 0
    last_job: str = ""


def throttle(size: int, conditions: int, free: int) -> int:
    """Return how many of the `free` places an array takes, as the next of those for `conditions`.

    It takes all that it can fill, because Slurm may refuse the arrays that are to follow it.
    """
    return min(size, free) if size < conditions else free


def packs(
    root: Path, statuses: list[Status], resources: Resources, max_running: int
) -> list[list[Entry]]:
    """Deal these conditions out to at most `max_running` jobs, by the hours that each has left."""
    assert resources.site is not None
    shares = {status.entry: status.share_left for status in statuses}
    site = dataclasses.replace(resources.site, max_running=max_running)
    return prices.estimate(root, shares, resources).packs(site)


def queue_tasks(
    root: Path,
    sweep: str,
    statuses: list[Status],
    resources: Resources,
    max_running: int,
    after: Sequence[str] = (),
) -> tuple[list[str], bool]:
    """Queue these conditions behind the jobs `after`, so that at most `max_running` run at once.

    Returns the jobs' ids, and whether they hold every condition. A refusal is printed, not raised.
    """
    code.write_snapshot(root)
    submission = _Submission(root, sweep, statuses, resources)
    try:
        if submission.site.pack:
            submission.queue_packs(max_running, after)
        else:
            submission.queue_arrays(max_running, after)
    except SchedulerError as error:
        _report_refusal([entry.label for entry in submission.waiting], error)
    finally:
        submission.hand_back()
    return submission.ids, not submission.waiting


class _Submission:
    """Queues some conditions, job by job, and tracks which of them Slurm has not yet taken."""

    def __init__(
        self, root: Path, sweep: str, statuses: list[Status], resources: Resources
    ) -> None:
        assert resources.site is not None
        self._root = root
        self._sweep = sweep
        self._resources = resources
        self.site = resources.site
        self._claims = {status.entry: status.claim for status in statuses}
        self.waiting = {status.entry: status for status in statuses}
        self.ids: list[str] = []

    def queue_arrays(self, max_running: int, after: Sequence[str]) -> None:
        """Queue arrays. If the site limits the number of jobs, try ever smaller ones."""
        size = array_size(self.site)
        lanes: list[_Lane] = []
        while entries := list(self.waiting)[:size]:
            free = max_running - sum(lane.throttle for lane in lanes)
            if free:
                lane = _Lane(throttle(size, len(self.waiting), free))
            else:
                lane = min(lanes, key=lambda lane: lane.tasks / lane.throttle)
            launch = self._new_launch("array")
            ahead = [*after, lane.last_job] if lane.last_job else after
            job = batch.array(launch, self._resources, len(entries), lane.throttle, ahead)
            try:
                job_id = self._queue(job, launch, entries, f"an array of {len(entries)} conditions")
            except SchedulerError as error:
                if len(entries) == 1 or not _TOO_MANY_JOBS.search(str(error)):
                    raise
                size = len(entries) // 2
                continue
            if job_id:
                lane.tasks += len(entries)
                lane.last_job = job_id
                if free:
                    lanes.append(lane)

    def queue_packs(self, max_running: int, after: Sequence[str]) -> None:
        statuses = list(self.waiting.values())
        for pack in packs(self._root, statuses, self._resources, max_running):
            while entries := [entry for entry in pack if entry in self.waiting]:
                launch = self._new_launch("pack")
                job = batch.pack(launch, self._resources, after)
                self._queue(job, launch, entries, f"one task for {len(entries)} conditions")

    def hand_back(self) -> None:
        """Return each condition that could not be moved to the task that was waiting for it."""
        for entry, status in self.waiting.items():
            if status.launch and self._claims[entry] != status.claim:
                self._claims[entry].pass_to(status.launch, status.task)

    def _new_launch(self, kind: Kind) -> Launch:
        return Launch.new(self._root, self._sweep, kind, self.site.cluster)

    def _queue(self, job: batch.Batch, launch: Launch, entries: list[Entry], what: str) -> str:
        """Claim these entries for a launch, queue its job, and return the job's id if it has one.

        If another submit has just claimed some, nothing is queued, and the rest go into the next
        job.
        """
        with launch.owned(entries, self._resources) as receipt:
            lost = []
            for task, entry in enumerate(entries):
                if self._claims[entry].pass_to(launch, task):
                    self._claims[entry] = self._claims[entry].successor
                else:
                    lost.append(entry)
            if lost:  # Tasks are indexed without gaps.
                print(f"{len(lost)} conditions were just taken by another submit.")
            else:
                receipt["job_id"] = _submit(job, launch)
                self.ids.append(receipt["job_id"])
                print(f"Queued job {receipt['job_id']}: {what}.", flush=True)
        for entry in lost or entries:
            del self.waiting[entry]
        return receipt.get("job_id", "")


def queue_closing_job(
    root: Path, sweep: str, resources: Resources, after: list[str], replaced: list[Job]
) -> bool:
    """Queue the report behind the jobs `after`, in place of closing jobs that are still waiting."""
    assert resources.site is not None
    code.write_snapshot(root)
    launch = Launch.new(root, sweep, "report", resources.site.cluster)
    try:
        with launch.owned([], resources) as receipt:
            receipt["job_id"] = _submit(batch.closing(launch, resources, after), launch)
    except SchedulerError as error:
        if replaced and _TOO_MANY_JOBS.search(str(error)):  # Only the earlier one can make room.
            scheduler.cancel(replaced)
            return queue_closing_job(root, sweep, resources, after, [])
        print(
            f"error: the closing job was not queued: {error}\nTraining is not affected. Run "
            "`python -m fss.report` yourself, or set [report] in the site profile.",
            file=sys.stderr,
        )
        return False
    try:
        scheduler.cancel(replaced)
    except SchedulerError:  # The earlier one stays, and there must not be two.
        scheduler.cancel(scheduler.live_jobs([launch.address]))
        raise
    purpose = (
        "the next round, or else the report"
        if campaign_record.is_going(root, sweep)
        else "the report"
    )
    print(f"Queued job {receipt['job_id']}: {purpose}, in {layout.report(root)} when the rest end.")
    return True


def _submit(job: batch.Batch, launch: Launch) -> str:
    try:
        return job.queue()
    except SchedulerError:
        # An sbatch that timed out may have queued the job all the same.
        queued = scheduler.live_jobs([launch.address])
        if not queued:
            raise
        return queued[0].array_id


def _report_refusal(labels: list[str], error: SchedulerError) -> None:
    unnamed = len(labels) - _MOST_NAMED
    more = f" and {unnamed} more (see `python -m hpc.status`)" if unnamed > 0 else ""
    print(
        f"error: {error}\n{len(labels)} conditions were not queued: "
        f"{', '.join(labels[:_MOST_NAMED])}{more}.\n"
        "`python -m hpc.resume` submits them, and takes --partition, --time and --site. Under a "
        "limit on jobs, --pack needs far fewer.",
        file=sys.stderr,
    )
