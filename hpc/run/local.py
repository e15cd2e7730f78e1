"""Training on this machine: a worker process per core or GPU, under one progress display."""

import os
import signal
from collections import deque
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil

from hpc.config import cost
from hpc.config.options import Options
from hpc.jobs.launch import Attempt, Launch
from hpc.jobs.survey import Standing
from hpc.run.display import Display
from hpc.worker import probe
from hpc.worker.process import Death, Notice, Progress, WorkerProcess
from observables.support.cores import usable_cores

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2)
_TORCH_BYTES = 1e9


def run(root: Path, sweep: str, standings: list[Standing], options: Options) -> bool:
    """Train these conditions and wait. False if one failed; KeyboardInterrupt if told to stop."""
    # Longest first, so that no core is left with a long condition at the end.
    standings = sorted(standings, key=lambda s: -cost.flops(s.entry) * (1 - s.progress.share))
    slots = _slots(options.device, standings)
    launch = Launch.new(root, sweep, "local")
    with launch.owned([standing.entry for standing in standings], options):
        won = {i: s for i, s in enumerate(standings) if s.claim.pass_to(launch, i)}
        if len(won) < len(standings):
            print(f"{len(standings) - len(won)} conditions were just taken by another submit.")
        with Display(sweep, won) as display:
            return _Pool(launch, display, deque(won)).run(slots)


def _slots(device: str, standings: list[Standing]) -> list[dict[str, str]]:
    """The environment of each worker: one per GPU, or one per core that memory has room for."""
    if device != "cpu" and (count := probe.machine(device).gpus):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in visible.split(",")[:count]]
    need = _TORCH_BYTES + max(cost.memory_bytes(standing.entry) for standing in standings)
    return [{}] * max(1, min(usable_cores(), int(psutil.virtual_memory().available / need)))


class _Pool:
    def __init__(self, launch: Launch, display: Display, waiting: deque[int]) -> None:
        self._launch, self._display, self._waiting = launch, display, waiting
        self._slots: dict[Any, dict[str, str]] = {}
        self._training: set[WorkerProcess] = set()
        self._signals = 0
        self._all_done = True

    def run(self, slots: list[dict[str, str]]) -> bool:
        handlers = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
        for number, handler in handlers.items():
            if number != signal.SIGHUP or handler != signal.SIG_IGN:  # Respect nohup.
                signal.signal(number, self._count_signal)
        try:
            for slot in slots[: len(self._waiting)]:
                self._spawn(slot)
            while self._slots:
                for process in wait(list(self._slots), timeout=0.1):
                    assert isinstance(process, WorkerProcess)
                    self._listen(process)
                if self._signals:
                    self._stop_workers()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self._signals:
            self._display.say("Stopped. Continue with `python -m hpc.resume`.")
            raise KeyboardInterrupt
        return self._all_done

    def _count_signal(self, *_: object) -> None:
        self._signals += 1

    def _stop_workers(self) -> None:
        for process in self._slots:
            # Start-up has nothing to save, and a second Ctrl-C means now.
            may_save = process in self._training and self._signals == 1
            process.signal(signal.SIGTERM if may_save else signal.SIGKILL)

    def _spawn(self, slot: dict[str, str]) -> None:
        process = WorkerProcess(self._launch, slot)
        self._slots[process] = slot
        self._assign(process)

    def _assign(self, process: WorkerProcess) -> None:
        self._training.discard(process)
        if self._waiting and not self._signals:
            process.assign(self._waiting.popleft())
            self._display.begin(process.index)
        else:
            process.close()
            del self._slots[process]

    def _listen(self, process: WorkerProcess) -> None:
        match process.receive():
            case Attempt() as attempt:
                self._end(process.index, attempt)
                self._assign(process)
            case Notice(text):
                self._display.say(f"warning: {text}")
            case Progress(share):
                self._training.add(process)
                self._display.reach(process.index, share)
            case Death() as death:
                process.close()
                slot = self._slots.pop(process)
                if not self._signals:
                    self._end(process.index, Attempt(self._launch.host, "failed", death.reason))
                    if self._waiting:
                        self._spawn(slot)

    def _end(self, index: int, attempt: Attempt) -> None:
        self._launch.record(index, attempt)
        self._all_done &= attempt.state == "done"
        self._display.end(index, attempt)
