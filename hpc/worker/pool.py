"""A pool of workers, one for each GPU or core, which take a launch's tasks one after another."""

import math
import platform
import signal
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Any

import psutil

from hpc.jobs.launch import Attempt, Launch
from hpc.jobs.meter import Meter
from hpc.worker import probe, training
from hpc.worker.process import Death, Slot, WorkerProcess
from hpc.worker.supervisor import Notice, ShareDone
from observables.experiment import cost
from observables.experiment.entry import Entry

_TORCH_BYTES = 1e9
_HELPER_BYTES = 3e8  # What a process that has loaded torch does not share with others.
_TICK_SECONDS = 0.1


def slots(
    device: str, entries: Sequence[Entry], cores: int, memory: float = math.inf
) -> list[Slot]:
    """Divide the machine among workers.

    Each GPU or MIG slice gets one. Without any, each core gets one as far as `memory` and the
    entries go, and spare cores are shared out among them.
    """
    if device != "cpu" and (count := probe.machine(device).gpus):
        return [Slot(gpus=gpu) for gpu in probe.visible_gpus(count)]
    return cpu_slots(entries, cores, memory)


def cpu_slots(entries: Sequence[Entry], cores: int, memory: float) -> list[Slot]:
    """Divide the cores among workers. A spare core is used only if a helper fits the memory."""
    memory = min(memory, psutil.virtual_memory().available)
    bytes_per_worker = _TORCH_BYTES + max(map(cost.memory_bytes, entries))
    workers = max(1, min(cores, len(entries), int(memory / bytes_per_worker)))
    helpers = int((memory - workers * bytes_per_worker) / _HELPER_BYTES)
    cores = max(workers, min(cores, helpers))
    # The shares differ by at most one core, and the larger ones come first.
    return [Slot(gpus="", cores=(cores + place) // workers) for place in reversed(range(workers))]


class Listener:
    """Is told what the workers do. This base class ignores it all.

    For each task, `begin` is called first and `end` last, with any number of the others between.
    """

    def begin(self, task: int) -> None:
        pass

    def reach(self, task: int, share: float) -> None:
        """Note that this share of the task's condition is now done."""

    def warn(self, text: str) -> None:
        pass

    def end(self, task: int, attempt: Attempt) -> None:
        pass


class Pool:
    """Starts the workers, hands out the tasks, passes on signals, and collects the outcomes."""

    def __init__(
        self, launch: Launch, tasks: Sequence[int], listener: Listener, meter: Meter
    ) -> None:
        self._launch = launch
        self._listener = listener
        self.waiting = deque(tasks)
        self.outcomes: dict[int, Attempt] = {}
        self.is_stopping = False
        self.usage = meter
        self._workers: list[Any] = []
        self._training: set[WorkerProcess] = set()
        self._failed_checks: dict[Slot, dict[str, str]] = defaultdict(dict)

    def run(self, slots: list[Slot], tick: Callable[[], None]) -> None:
        """Work until no task is left or `signal` stops it, and call `tick` often meanwhile."""
        for slot in slots[: len(self.waiting)]:
            self._spawn(slot)
        while self._workers:
            tick()
            devices = sum(process.slot.devices for process in self._workers)
            for process in wait(self._workers, _TICK_SECONDS):
                assert isinstance(process, WorkerProcess)
                self._listen(process)
            self.usage.count(devices)
            if self.usage.has_run_out and not self.is_stopping:
                self.signal(if_training=signal.SIGTERM, if_starting=signal.SIGKILL)
            if self.usage.is_overdue:
                self.signal(if_training=signal.SIGKILL, if_starting=signal.SIGKILL)
        self.usage.close()
        if self.usage.has_run_out:
            self._note_end_of_budget()

    def signal(self, if_training: int, if_starting: int) -> None:
        """Start no more tasks, and signal each worker by whether it has begun to train."""
        self.is_stopping = True
        for process in self._workers:
            process.signal(if_training if process in self._training else if_starting)

    def _spawn(self, slot: Slot) -> None:
        process = WorkerProcess(self._launch, slot, self._failed_checks[slot])
        self._workers.append(process)
        self._assign(process)

    def _assign(self, process: WorkerProcess) -> None:
        """Give a free worker the next task, or end it if there is none."""
        self._training.discard(process)
        if self.waiting and not self.is_stopping:
            process.assign(self.waiting.popleft())
            self._listener.begin(process.task)
        else:
            process.close()
            self._workers.remove(process)

    def _listen(self, process: WorkerProcess) -> None:
        match process.receive():
            case Attempt() as attempt:
                self._end(process.task, attempt)
                # Slurm's signal may have reached the worker first.
                self.is_stopping = self.is_stopping or attempt.state == "interrupted"
                if attempt.state == "failed":  # It may have left the memory full or corrupt.
                    self._replace(process)
                else:
                    self._assign(process)
            case Notice(text):
                self._listener.warn(text)
            case ShareDone(share):
                self._training.add(process)
                self._listener.reach(process.task, share)
            case Death() as death:
                self._note_death(process, death)
                self._replace(process)

    def _replace(self, process: WorkerProcess) -> None:
        """End a worker, and start another in its slot if a task is left."""
        process.close()
        self._workers.remove(process)
        self._training.discard(process)
        if self.waiting and not self.is_stopping:
            self._spawn(process.slot)

    def _note_death(self, process: WorkerProcess, death: Death) -> None:
        if self.is_stopping or (death.is_a_stop and self._launch.kind == "array"):
            # The record stays open. Status reads the job's log, where Slurm names the cause.
            self._end(process.task, Attempt(platform.node(), "running", death.reason))
            return
        failure = Attempt(platform.node(), "failed", death.reason)
        self._launch.record(process.task, failure)
        process.log(training.dated(f"failed: {death.reason}\n"))
        self._end(process.task, failure)

    def _note_end_of_budget(self) -> None:
        stopped = Attempt(platform.node(), "interrupted", self.usage.stop_reason)
        cut_short = [task for task, attempt in self.outcomes.items() if not attempt.is_final]
        for task in (*self.waiting, *cut_short):
            self._launch.record(task, stopped)

    def _end(self, task: int, attempt: Attempt) -> None:
        self.outcomes[task] = attempt
        self._listener.end(task, attempt)
