"""A gate at which training waits, so that a test can act on a task that is sure to be running.

Without it a test would race the training: on a busy machine the task can finish before the test's
signal is sent. The test and the workers talk through files, so the gate also works under Slurm.
"""

import itertools
import os
import secrets
import time
from pathlib import Path

import psutil
from cluster import wait_for

_IN_EACH_WORKER = """
import sys
if "hpc.worker.process" in sys.orig_argv[-1]:
    sys.path.append({tests!r})
    import gate
    gate.install({folder!r})
"""


class Gate:
    """The test's side of the gate. It must be made before the project starts any training."""

    def __init__(self, project):
        self._folder, self._seen = project.folder / "gate", set()
        self._folder.mkdir()
        tests = str(Path(__file__).parent)
        project.at_start_up(_IN_EACH_WORKER.format(tests=tests, folder=str(self._folder)))

    def close(self, after=1):
        """Hold every later attempt until it is told to stop, or until the gate opens.

        An attempt first trains `after` stretches. A stretch ends at a log or when a save is due,
        so with `--checkpoint-seconds 0` it is one step, and all but the last have been saved.
        """
        (draft := self._folder / "draft").write_text(str(after))
        draft.replace(self._folder / "closed")

    def open(self):
        (self._folder / "closed").unlink()

    def wait(self, until=lambda: True):
        """Wait for a new attempt to reach the gate, and return its worker's process.

        Attempts that arrive while `until()` is false are let through.
        """
        while True:
            ticket, *_ = wait_for(
                lambda: set(self._folder.glob("held-*")) - self._seen, what="training at the gate"
            )
            self._seen.add(ticket)
            if until():
                return psutil.Process(int(ticket.name.split("-")[1]))
            ticket.unlink(missing_ok=True)

    def forget(self):
        """Have `wait` ignore the attempts that have reached the gate so far."""
        self._seen |= set(self._folder.glob("held-*"))


def install(folder):
    """Make each attempt of this worker process stop at the gate in `folder`."""
    from hpc.worker import training

    train, closed = training.train, Path(folder, "closed")

    def hold(should_stop):
        (ticket := Path(folder, f"held-{os.getpid()}-{secrets.token_hex(4)}")).touch()
        while closed.exists() and ticket.exists() and not should_stop():
            time.sleep(0.02)

    def train_up_to_the_gate(assignment, entry, options, supervisor):
        progress, stretches = supervisor.progress, itertools.count()

        def hold_and_report(share):
            if next(stretches) == _stretches_allowed(closed):
                hold(lambda: supervisor.should_stop(options.warning_seconds))
            progress(share)

        supervisor.progress = hold_and_report
        try:
            return train(assignment, entry, options, supervisor)
        finally:
            supervisor.progress = progress

    training.train = train_up_to_the_gate


def _stretches_allowed(closed):
    try:
        return int(closed.read_text())
    except FileNotFoundError:
        return None
