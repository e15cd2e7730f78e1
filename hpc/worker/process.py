"""A worker's process: what it runs, and its parent's handle on it.

Before a worker runs a backend, it tells its parent which trial of a backend that is. So if the
worker dies, the parent knows what to blame. It starts a new worker, which tries that backend once
more in an empty compile cache, because a kill during compilation can leave broken code in the usual
one. After a second death the backend is left out: for later conditions too if it died in its own
self-check, and otherwise for this one alone. No CUDA context outlives a fault.

A death in the user's code, or for lack of memory, is no backend's. It fails its condition at once.
"""

import os
import secrets
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from hpc.jobs import causes
from hpc.jobs.launch import Attempt, Launch
from hpc.worker import blame, training
from hpc.worker.supervisor import Notice, Order, ShareDone, Supervisor, Suspect
from observables.experiment.condition import Condition
from observables.support import memory
from observables.support.child import STOP_SIGNALS, Child

# A person or Slurm sends these. They say nothing of the backend or of the condition.
_FROM_OUTSIDE = (*STOP_SIGNALS, signal.SIGINT, signal.SIGHUP)
_CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")


class Slot(NamedTuple):
    """A worker's share of the machine."""

    gpus: str | None = None
    """The worker's CUDA_VISIBLE_DEVICES, or None for all the GPUs that its parent has."""
    cores: int = 1

    @property
    def devices(self) -> int:
        """Return how many devices a local run counts it as: its one GPU, or else its cores."""
        return 1 if self.gpus else self.cores


class Death(NamedTuple):
    """The end of a worker's process. A negative `exit_code` is the signal that ended it."""

    exit_code: int
    cause: str = ""
    """What is known of it beyond the exit code."""

    @property
    def reason(self) -> str:
        if self.cause:
            return self.cause
        if self.exit_code < 0:
            return f"the worker was ended by {_name_of_signal(-self.exit_code)}"
        return f"the worker died with exit code {self.exit_code}"

    @property
    def is_a_stop(self) -> bool:
        """Whether somebody told it to stop. KILL does not count, since the kernel sends it too."""
        return -self.exit_code in _FROM_OUTSIDE


class WorkerProcess:
    """The parent's handle on a worker, which it restarts if a backend brings it down."""

    _child: Child

    def __init__(self, launch: Launch, slot: Slot, failed_checks: dict[str, str]) -> None:
        """Start a worker. `failed_checks` has the trials given up in this slot, and gains more."""
        self._launch = launch
        self.slot = slot
        self._failed_checks = failed_checks
        self._signals: set[int] = set()
        self._empty_cache = ""
        self._start()

    def fileno(self) -> int:
        return self._child.pipe.fileno()

    def assign(self, task: int) -> None:
        self.task = task
        self._tried: set[str] = set()
        self._failures = dict(self._failed_checks)
        self._passed: set[str] = set()
        self._send_order()

    def _send_order(self) -> None:
        order = Order(
            self._launch,
            self.task,
            self.slot.cores,
            self._failures,
            self._passed,
            is_second_try=bool(self._empty_cache),
        )
        with suppress(BrokenPipeError):  # Its death shows at the next read.
            self._child.pipe.send(order)

    def receive(self) -> Attempt | ShareDone | Notice | Death | None:
        """Wait for the worker's next message. Returns None for one that is dealt with here."""
        try:
            message = self._child.pipe.recv()
        except (EOFError, ConnectionResetError):
            return self._after_death(Death(self._child.process.wait()))
        if isinstance(message, Suspect):
            self._suspect = message
            return None
        return message

    def signal(self, number: int) -> None:
        self._signals.add(number)
        self._child.process.send_signal(number)

    def close(self) -> None:
        self._child.close()
        if self._empty_cache:
            shutil.rmtree(self._empty_cache, ignore_errors=True)

    def _after_death(self, death: Death) -> Death | None:
        """Restart the worker if a backend may be to blame. Otherwise return the death."""
        if death.is_a_stop or self._signals & {signal.SIGTERM, signal.SIGKILL}:
            return death
        suspect = self._suspect
        condition = blame.condition_of(self._launch, self.task)
        if cause := self._cause_in_condition(death, condition):
            return death._replace(cause=cause)
        reason = suspect.reason or death.reason
        if not suspect.is_check:
            reason += blame.suspects(condition)
        trial = suspect.trial
        if not trial:
            return death._replace(cause=reason)
        self.close()
        if trial in self._tried:
            self._failures[trial] = reason
            self._empty_cache = ""
            if not suspect.is_check:
                self._passed.add(trial)
            elif condition and not (condition.model.own_class or condition.training.own_loss):
                self._failed_checks[trial] = reason
        else:
            self._tried.add(trial)
            usual = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or f"{tempfile.gettempdir()}/grokfss"
            self._empty_cache = f"{usual}-{secrets.token_hex(4)}"
        self._start()
        self._send_order()
        return None

    def _cause_in_condition(self, death: Death, condition: Condition | None) -> str:
        """Name the memory or the user's code, if either brought the worker down."""
        launch = self._launch
        suspect = self._suspect
        if death.exit_code == -signal.SIGKILL:
            return (
                "the worker was killed, as happens when memory runs out; train fewer seeds or a "
                f"smaller size, or {blame.cure_for_memory(launch)}{blame.suspects(condition)}"
            )
        # A library that aborts says why only in the log.
        last_words = "".join(causes.log_tail(launch.log_path(self.task), 1)).strip()
        recorded = self._child.last_stack()
        self.log(recorded)
        where = blame.place(condition, recorded) or blame.place(condition, suspect.stack)
        if not suspect.reason and memory.is_lacking_in(last_words):
            return blame.explain_lack_of_memory(launch, where, last_words)
        # A sound network may do what a CUDA graph cannot hold, which costs only the graph.
        if not where or (suspect.is_check and suspect.is_replayed):
            return ""
        return f"{where}: {suspect.reason or death.reason}"

    def log(self, text: str) -> None:
        """Add text to the log of the worker's task, once the worker no longer can."""
        if self._launch.kind == "array":  # There, this process writes to the same log.
            print(text, end="", file=sys.stderr, flush=True)
        else:
            with suppress(OSError), self._launch.log_path(self.task).open("a") as log:
                log.write(text)

    def _start(self) -> None:
        self._suspect = Suspect()
        environment = dict(training.ENVIRONMENT)
        if self._empty_cache:
            environment |= dict.fromkeys(_CACHE_VARIABLES, self._empty_cache)
        if self.slot.gpus is not None:
            environment["CUDA_VISIBLE_DEVICES"] = self.slot.gpus
        # Ctrl-C must reach neither the worker nor a compiler under it. Slurm's signals may.
        is_local = self._launch.kind == "local"
        self._child = Child(serve, environment, leads_a_group=is_local)
        for number in list(self._signals):
            self._child.process.send_signal(number)


def serve(pipe: Connection) -> None:
    """Run in the worker: take tasks from the pipe, one at a time."""
    supervisor = Supervisor(pipe)
    while True:
        order = supervisor.take_order()
        if order.launch.kind != "array":  # There, Slurm has opened the log.
            with suppress(FileNotFoundError):  # The attempt says that the root is gone.
                _write_output_to(order.launch.log_path(order.task))
        pipe.send(training.attempt(order.launch, order.task, supervisor))


def _write_output_to(path: Path) -> None:
    with path.open("a") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())


def _name_of_signal(number: int) -> str:
    with suppress(ValueError):  # Real-time signals have no names.
        return signal.Signals(number).name
    return f"signal {number}"
