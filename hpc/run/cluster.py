"""Putting conditions into Slurm's queue as arrays, with a closing job behind them."""

import re
import sys
from pathlib import Path

from hpc.config.options import Options
from hpc.config.site import Site
from hpc.jobs import code, scheduler
from hpc.jobs.launch import Launch
from hpc.jobs.scheduler import Job, SchedulerError
from hpc.jobs.survey import Standing
from hpc.run import batch
from observables.files import layout

_QUEUE_IS_FULL = re.compile(
    r"MaxSubmit|GrpSubmit|submit.{0,12}limit|queue (is )?full", re.IGNORECASE
)


def array_size(site: Site) -> int:
    return site.max_array_size or scheduler.max_array_size()


def throttles(conditions: int, size: int, max_running: int) -> list[int]:
    """The throttle of each lane. Arrays take the lanes in turn, and wait for their lane's last."""
    lanes = min(-(-conditions // size), max_running)
    return [(max_running + lane) // lanes for lane in reversed(range(lanes))]


def queue_arrays(
    root: Path, sweep: str, standings: list[Standing], site: Site, options: Options
) -> tuple[list[str], bool]:
    """Returns the ids of the arrays that went in, and whether those hold every condition."""
    code.write_snapshot(root)
    size = array_size(site)
    lanes = throttles(len(standings), size, site.max_running)
    claims = {standing.entry: standing.claim for standing in standings}
    waiting = list(claims)
    ids: list[str] = []
    while waiting:
        entries, launch = waiting[:size], Launch.new(root, sweep, "array")
        after = [ids[-len(lanes)]] if len(ids) >= len(lanes) else []
        job = batch.array(launch, site, len(entries), lanes[len(ids) % len(lanes)], after)
        with launch.owned(entries, options) as receipt:
            won = [entry for i, entry in enumerate(entries) if claims[entry].pass_to(launch, i)]
            claims |= {entry: claims[entry].successor for entry in won}
            if len(won) < len(entries):
                # Tasks are indexed without gaps, so start over with those that were won.
                print(f"{len(entries) - len(won)} conditions were just taken by another submit.")
                waiting = won + waiting[len(entries) :]
                continue
            try:
                receipt["job_id"] = _queue(job, launch)
            except SchedulerError as error:
                if len(entries) > 1 and _QUEUE_IS_FULL.search(str(error)):
                    size = len(entries) // 2
                    continue
                _report_refusal([entry.label for entry in waiting], error)
                return ids, False
        ids.append(receipt["job_id"])
        waiting = waiting[len(entries) :]
        print(f"Queued job {ids[-1]}: an array of {len(entries)} conditions.")
    return ids, True


def queue_closing_job(root: Path, sweep: str, site: Site, after: list[str]) -> bool:
    """Queue the report behind `after`, in place of any closing job that is still waiting."""
    launch = Launch.new(root, sweep, "report")
    try:
        scheduler.cancel(
            [job for job in live_jobs(root, sweep, "report") if job.state == "PENDING"]
        )
        with launch.owned([], Options()) as receipt:
            receipt["job_id"] = _queue(batch.closing(launch, site, after), launch)
    except SchedulerError as error:
        print(
            f"error: the closing job was not queued: {error}\nTraining is not affected. Run "
            "`python -m fss.report` yourself, or set [report] in the site profile.",
            file=sys.stderr,
        )
        return False
    print(
        f"Queued job {receipt['job_id']}: the report, in {layout.report(root)} when the rest end."
    )
    return True


def live_jobs(root: Path, sweep: str, kind: str) -> list[Job]:
    launches = Launch.of_sweep(root, sweep)
    return scheduler.live_jobs([launch.job_name for launch in launches if launch.kind == kind])


def _queue(job: batch.Batch, launch: Launch) -> str:
    try:
        return job.queue()
    except SchedulerError as error:
        # An sbatch that timed out may have queued the job all the same.
        try:
            return scheduler.live_jobs([launch.job_name])[0].array_id
        except (SchedulerError, IndexError):
            raise error from None


def _report_refusal(labels: list[str], error: SchedulerError) -> None:
    more = f" and {len(labels) - 20} more (see `python -m hpc.status`)" if len(labels) > 20 else ""
    print(
        f"error: {error}\n{len(labels)} conditions were not queued: "
        f"{', '.join(labels[:20])}{more}.\n"
        "`python -m hpc.resume` submits them, and takes --partition, --time and --site.",
        file=sys.stderr,
    )
