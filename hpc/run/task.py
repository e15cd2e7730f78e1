"""What a task of a Slurm array runs: one attempt, and the decision whether to requeue."""

import dataclasses
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from hpc.jobs.launch import Attempt, Launch

MAX_STALLS = 3


def _attempt(launch: "Launch", index: int) -> "Attempt":
    from hpc.jobs.launch import Attempt
    from hpc.worker import training
    from hpc.worker.process import STOP_SIGNALS, Death, WorkerProcess

    process = WorkerProcess(launch, {})
    for number in STOP_SIGNALS:
        signal.signal(number, lambda number, _: process.signal(number))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    process.assign(index)
    while not isinstance(message := process.receive(), Attempt | Death):
        pass
    process.close()
    if isinstance(message, Death):
        # Status works out the cause from the log, where Slurm says if memory ran out.
        training.log(message.reason)
        sys.exit(1)
    return message


def main(folder: Path) -> int:
    # Until the worker has started, signals wait.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGUSR2))
    from hpc.jobs import scheduler
    from hpc.jobs.launch import Launch
    from hpc.worker import training

    launch, index = Launch.read(folder), int(os.environ["SLURM_ARRAY_TASK_ID"])
    options = launch.task(index)[1]
    outcome = _attempt(launch, index)
    if outcome.state != "interrupted":
        return int(outcome.state == "failed")

    def conclude(reason: str, state: Literal["interrupted", "failed"] = "interrupted") -> None:
        training.log(reason)
        launch.record(index, dataclasses.replace(outcome, state=state, reason=reason))

    job_id = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{index}"
    try:
        # A job that is no longer RUNNING was cancelled, or is being requeued by Slurm itself.
        if not scheduler.is_running(job_id):
            conclude("stopped by Slurm: cancelled, preempted or out of time")
        elif not options.requeue:
            conclude("not requeued, as the site profile says")
        elif outcome.stalls >= MAX_STALLS:
            conclude(
                f"{MAX_STALLS} attempts in a row gained no step; give it more --time", "failed"
            )
        else:
            conclude("requeued")
            scheduler.requeue(job_id)
    except scheduler.SchedulerError as error:
        conclude(f"could not requeue: {error}")
    return 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
