"""The program of a Slurm training job.

It trains one task of an array, or all those of a packed job. If it is told to stop with work left,
it decides whether to requeue the job.
"""

import dataclasses
import math
import os
import platform
import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from hpc.jobs.launch import Launch
    from hpc.worker.pool import Pool
    from hpc.worker.process import Slot

MAX_STALLS = 3
"""A job is not requeued after this many attempts in a row that gained no step."""


class Signals:
    """Collects Slurm's stop signals for the workers.

    It is made before anything heavy is imported, because a signal may come at any moment.
    """

    NUMBERS = (signal.SIGTERM, signal.SIGUSR2)

    def __init__(self) -> None:
        self._received: set[signal.Signals] = set()
        self._passed_on: set[signal.Signals] = set()
        for number in self.NUMBERS:
            signal.signal(number, lambda number, _: self._received.add(signal.Signals(number)))

    @property
    def received(self) -> set[signal.Signals]:
        from hpc.jobs import relay

        return self._received | set(filter(relay.has_received, self.NUMBERS))

    def pass_on(self, workers: "Pool") -> None:
        """Send each signal that has arrived to the workers, once."""
        for number in self.received - self._passed_on:
            workers.signal(number, number)
            self._passed_on.add(number)


def main(folder: Path, signals: Signals) -> int:
    """Train the launch in `folder`, and return the job's exit status."""
    from hpc.jobs import meter
    from hpc.jobs.launch import Attempt, Launch
    from hpc.worker.pool import Listener, Pool
    from hpc.worker.training import log
    from observables.support.errors import UserError

    launch, tasks = begin(Launch.read(folder), os.environ)
    if not tasks:
        log("nothing is left for this job")
        return 0
    try:
        slots = _slots(launch, tasks)
    except UserError as error:
        log(f"failed: {error}")
        for task in tasks:
            launch.record(task, Attempt(platform.node(), "failed", str(error)))
        return 1
    if launch.kind == "pack":
        launch.note_start()
        log(f"{len(tasks)} conditions, {len(slots)} workers; each condition has a log of its own")
    stem = os.environ.get(meter.VARIABLE)  # Only a campaign's job has it.
    workers = Pool(launch, tasks, Listener(), meter.ScriptMeter(stem) if stem else meter.Meter())
    workers.run(slots, lambda: signals.pass_on(workers))
    if workers.usage.has_run_out:
        log(workers.usage.stop_reason)
        return 0
    states = {attempt.state for attempt in workers.outcomes.values()}
    for attempt in workers.outcomes.values():
        if attempt.state == "running":
            log(attempt.reason)
    if workers.is_stopping and (workers.waiting or states & {"interrupted", "running"}):
        _conclude(launch, workers, signals)
        return 1
    return 1 if states & {"failed", "running"} else 0


def begin(launch: "Launch", environment: Mapping[str, str]) -> tuple["Launch", list[int]]:
    """Begin a run of the job. Return its launch, and its tasks that have not ended for good."""
    if launch.kind == "pack":
        tasks = list(range(len(launch.tasks().entries)))
    else:
        tasks = [int(environment["SLURM_ARRAY_TASK_ID"])]
    launch = launch.restarted(tasks[0], int(environment.get("SLURM_RESTART_COUNT", 0)))
    return launch, [task for task in tasks if not launch.has_ended_for_good(task)]


def _slots(launch: "Launch", tasks: list[int]) -> list["Slot"]:
    """Divide the job's GPUs or cores among workers."""
    from hpc.worker import pool
    from observables.support.cores import usable_cores

    # Not every site binds a job to its own cores.
    allotted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    cores = min(usable_cores(), int(allotted or 1))
    if launch.kind == "array":
        (slot,) = pool.cpu_slots([launch.entry(task) for task in tasks], cores, memory_of_job())
        return [slot if launch.options().device == "cpu" else slot._replace(gpus=None)]
    launched = launch.tasks()
    entries = [launched.entries[task] for task in tasks]
    return pool.slots(launched.resources.options.device, entries, cores, memory_of_job())


def memory_of_job() -> float:
    """Return the bytes that Slurm allows this job, however they were asked for."""

    def number(name: str) -> float:
        return float(os.environ.get(f"SLURM_{name}") or 0)

    megabytes = (
        number("MEM_PER_NODE")
        or number("MEM_PER_CPU") * (number("CPUS_PER_TASK") or number("CPUS_ON_NODE"))
        or number("MEM_PER_GPU") * number("GPUS_ON_NODE")
    )
    return megabytes * 2**20 or math.inf


def _conclude(launch: "Launch", workers: "Pool", signals: Signals) -> None:
    """Requeue a job that was told to stop with work left, or record why it is not requeued."""
    from hpc.jobs import scheduler
    from hpc.jobs.launch import SupersededError
    from hpc.worker.training import log

    try:
        launch.check_is_latest_run(int(os.environ.get("SLURM_ARRAY_TASK_ID", 0)))
    except SupersededError:
        return  # The job in the queue is a later run, which must not be requeued.
    stopped = {
        task: attempt
        for task, attempt in workers.outcomes.items()
        if attempt.state == "interrupted"
    }

    def note(reason: str, state: Literal["interrupted", "failed"] = "interrupted") -> None:
        log(reason)
        for task, attempt in stopped.items():
            launch.record(task, dataclasses.replace(attempt, state=state, reason=reason))

    if launch.kind == "array":
        job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    else:
        job_id = os.environ["SLURM_JOB_ID"]
    stalled = [attempt.stalls >= MAX_STALLS for attempt in workers.outcomes.values()]
    try:
        if not _lives_on(job_id, launch.cluster, signals):
            note("stopped by Slurm: cancelled, preempted or out of time")
        elif not launch.options().requeue:
            note("not requeued, as the site profile says")
        elif stalled and all(stalled):
            note(f"{MAX_STALLS} attempts in a row gained no step; give it more --time", "failed")
        else:
            note("requeued")
            scheduler.requeue(job_id, launch.cluster)
    except scheduler.SchedulerError as error:
        note(f"could not requeue: {error}")


def _lives_on(job_id: str, cluster: str, signals: Signals) -> bool:
    """Whether the job still holds its allocation. A requeue would bring a cancelled job back."""
    from hpc.jobs import scheduler

    try:
        return scheduler.holds_its_allocation(job_id, cluster)
    except scheduler.SchedulerError:
        if signal.SIGTERM in signals.received:
            raise
        return True  # Slurm cancels with TERM, so this was only the warning of the time limit.


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Signals()))
