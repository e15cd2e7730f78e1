"""What a task of a Slurm array runs: one attempt, and the decision whether to requeue."""

import dataclasses
import math
import os
import signal
import sys
import time
from pathlib import Path
from typing import Literal

MAX_STALLS = 3


class Signals:
    """TERM and USR2 only leave a note, so that the save happens between two steps."""

    def __init__(self) -> None:
        self.warning_seconds = 0.0
        self._terminated = self._training = False
        self._warned_at = math.inf
        self._warned_in_start_up = False
        signal.signal(signal.SIGTERM, self._note)
        signal.signal(signal.SIGUSR2, self._note)

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGTERM:
            self._terminated = True
        elif self._warned_at == math.inf:
            self._warned_at, self._warned_in_start_up = time.monotonic(), not self._training

    def should_stop(self) -> bool:
        # Slurm may warn a minute early. Under a short limit that falls in every start-up, and
        # the task would never train if it did not use some of the time that is sure to be left.
        grace = self.warning_seconds / 2 if self._warned_in_start_up else 0
        return self._terminated or time.monotonic() >= self._warned_at + grace

    def progress(self, share: float) -> None:
        self._training = True

    def warn(self, message: str) -> None:
        """The log has it already."""


def main(folder: Path, signals: Signals) -> int:
    from hpc import scheduler, worker
    from hpc.launch import Launch

    launch, index = Launch.read(folder), int(os.environ["SLURM_ARRAY_TASK_ID"])
    options = launch.task(index)[1]
    signals.warning_seconds = options.warning_seconds
    outcome = worker.attempt(launch, index, signals)
    if outcome.state != "interrupted":
        return int(outcome.state == "failed")

    def conclude(reason: str, state: Literal["interrupted", "failed"] = "interrupted") -> None:
        worker.log(reason)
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
    sys.exit(main(Path(sys.argv[1]), Signals()))
