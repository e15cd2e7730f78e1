"""A worker's link to its parent and to its signals, and the messages that pass over that link."""

import math
import signal
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple

from hpc.jobs.launch import Launch
from model.own.user_code import UserCodeError
from observables.support import child, memory
from observables.support.errors import summary


class Order(NamedTuple):
    """A parent's message that gives a worker its next task. `Supervisor` explains the rest."""

    launch: Launch
    task: int
    cores: int
    failures: dict[str, str]
    passed: set[str]
    is_second_try: bool


class ShareDone(NamedTuple):
    """A worker's message that this share of its condition is done."""

    share: float


class Notice(NamedTuple):
    """A worker's warning for the user."""

    text: str


class Suspect(NamedTuple):
    """A worker's message of which trial to blame if it dies now. An empty one blames none."""

    trial: str = ""
    is_check: bool = False
    """Whether the trial has yet to pass its self-check."""
    is_replayed: bool = False
    reason: str = ""
    """The error that the worker is about to die of, if it has caught one."""
    stack: str = ""


class Supervisor:
    """What training needs from the process that it runs in.

    An attempt first calls `watch` around each backend that it checks, and then `warn` with what
    start-up found. While it trains, it calls `watch` around the steps up to each log, `should_stop`
    after each step, and `progress` after each log.

    TERM and USR2 only set a flag, so that the save that follows falls between two steps.
    """

    def __init__(self, pipe: Connection) -> None:
        self.cores = 1
        """How many CPU cores the worker may use."""
        self.failures: dict[str, str] = {}
        """The trials of backends that have been given up, each with its reason."""
        self.passed: set[str] = set()
        """Those of `failures` that passed their self-check, and failed only with this condition."""
        self.is_second_try = False
        """Whether this process retries what brought down the last, in an empty compile cache."""
        self._pipe = pipe
        self._checked: set[str] = set()
        self._is_terminated = False
        self._is_training = False
        self._was_warned_in_start_up = False
        self._warned_at = math.inf
        child.handle_stops(self._note_signal)

    def take_order(self) -> Order:
        """Wait for the parent's next order, and adopt its settings."""
        order: Order = self._pipe.recv()
        self.cores = order.cores
        self.failures = order.failures
        self.passed = order.passed
        self.is_second_try = order.is_second_try
        return order

    def should_stop(self, warning_seconds: float) -> bool:
        """Tell whether to save and stop. Slurm warns `warning_seconds` before the time limit."""
        # Slurm may warn a minute early. Under a short limit that falls in every start-up, and
        # the task would never train if it did not use some of the time that is sure to be left.
        grace = warning_seconds / 2 if self._was_warned_in_start_up else 0
        return self._is_terminated or time.monotonic() >= self._warned_at + grace

    def progress(self, share: float) -> None:
        """Report what share of the condition is done. The first call says that training began."""
        self._is_training = True
        self._pipe.send(ShareDone(share))

    def warn(self, message: str) -> None:
        """Show a warning to the user of a local run."""
        self._pipe.send(Notice(message))

    @contextmanager
    def watch(self, trial: str) -> Iterator[None]:
        """Blame this trial of a backend if the block fails, or if the process dies in it.

        The attempt then starts again in a new process, unless the cause is the user's code or the
        memory. A trial's first block in a process is its self-check.
        """
        # These load torch, which the parent never does.
        from model.backends import choice
        from model.ensemble import CaptureError

        suspect = Suspect(trial, trial not in self._checked, choice.is_replayed(trial))
        self._pipe.send(suspect)
        try:
            yield
            self._checked.add(trial)
        # A broken compiler or card can raise nearly anything, and a user's network may exit.
        except (Exception, SystemExit) as error:
            if isinstance(error, UserCodeError) or memory.has_run_out(error):
                raise  # No backend mends these.
            traceback.print_exc()
            # A user's line that only a capture refuses is sound, so the parent must not blame it.
            stack = "" if isinstance(error, CaptureError) else traceback.format_exc()
            self._pipe.send(suspect._replace(reason=summary(error), stack=stack))
            child.exit_unrecorded(1)
        finally:
            self._pipe.send(Suspect())

    def _note_signal(self, number: int, _: object) -> None:
        if number == signal.SIGTERM:
            self._is_terminated = True
        elif self._warned_at == math.inf:
            self._warned_at = time.monotonic()
            self._was_warned_in_start_up = not self._is_training
