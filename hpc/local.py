"""Training on this machine: a worker process per core or GPU, under one progress display."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil

from hpc import cost, worker
from hpc.display import Display
from hpc.launch import Attempt, Launch, Options
from hpc.survey import Standing
from observables import command
from observables.errors import UserError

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
    if device != "cpu":
        # Asked in a child, to keep torch and a CUDA context out of this process.
        question = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
        answer = subprocess.run(question, capture_output=True, text=True, check=False)
        if answer.returncode:
            raise UserError(f"torch does not load: {answer.stderr.strip()[-500:]}")
        count = int(answer.stdout.split()[-1])
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
        if count:
            return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in visible.split(",")[:count]]
        if device == "cuda":
            raise UserError("--device cuda was asked for, but torch finds no GPU; use --device cpu")
    need = _TORCH_BYTES + max(cost.memory_bytes(standing.entry) for standing in standings)
    return [{}] * max(1, min(command.usable_cores(), int(psutil.virtual_memory().available / need)))


@dataclass
class _Worker:
    process: BaseProcess
    slot: dict[str, str]
    index: int
    is_training: bool = False


class _Pool:
    def __init__(self, launch: Launch, display: Display, waiting: deque[int]) -> None:
        self._launch, self._display, self._waiting = launch, display, waiting
        self._workers: dict[Connection, _Worker] = {}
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
            while self._workers:
                for pipe in wait(list(self._workers), timeout=0.1):
                    assert isinstance(pipe, Connection)
                    self._listen(pipe)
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
        for each in self._workers.values():
            # Start-up has nothing to save, and a second Ctrl-C means now.
            if each.is_training and self._signals == 1:
                each.process.terminate()
            else:
                each.process.kill()

    def _spawn(self, slot: dict[str, str]) -> None:
        context = multiprocessing.get_context("spawn")
        pipe, theirs = context.Pipe()
        os.environ.update(worker.ENVIRONMENT | slot)
        process = context.Process(target=_serve, args=(self._launch, theirs))
        process.start()
        theirs.close()
        self._workers[pipe] = _Worker(process, slot, -1)
        self._assign(pipe)

    def _assign(self, pipe: Connection) -> None:
        each = self._workers[pipe]
        if self._waiting and not self._signals:
            each.index, each.is_training = self._waiting.popleft(), False
            self._display.begin(each.index)
            with suppress(BrokenPipeError):  # Its death shows at the next read.
                pipe.send(each.index)
        else:
            each.process.kill()
            self._workers.pop(pipe).process.join()

    def _listen(self, pipe: Connection) -> None:
        each = self._workers[pipe]
        try:
            message = pipe.recv()
        except (EOFError, ConnectionResetError):
            self._workers.pop(pipe).process.join()
            if not self._signals:
                reason = f"the worker died with exit code {each.process.exitcode}"
                self._end(each.index, Attempt(self._launch.host, "failed", reason))
                if self._waiting:
                    self._spawn(each.slot)
            return
        if isinstance(message, Attempt):
            self._end(each.index, message)
            self._assign(pipe)
        elif isinstance(message, str):
            self._display.say(f"warning: {message}")
        else:
            each.is_training = True
            self._display.reach(each.index, message)

    def _end(self, index: int, attempt: Attempt) -> None:
        self._launch.record(index, attempt)
        self._all_done &= attempt.state == "done"
        self._display.end(index, attempt)


class _PipeSupervisor:
    def __init__(self, pipe: Connection) -> None:
        self._pipe, self._stopping = pipe, False
        signal.signal(signal.SIGTERM, self._stop)

    def _stop(self, *_: Any) -> None:
        self._stopping = True

    def should_stop(self) -> bool:
        return self._stopping

    def progress(self, share: float) -> None:
        self._pipe.send(share)

    def warn(self, message: str) -> None:
        self._pipe.send(message)


def _serve(launch: Launch, pipe: Connection) -> None:
    # In a group of its own, so that Ctrl-C reaches neither the worker nor a compiler under it.
    os.setpgid(0, 0)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    supervisor = _PipeSupervisor(pipe)
    while True:
        index = pipe.recv()
        with launch.log_path(index).open("a") as log:
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        pipe.send(worker.attempt(launch, index, supervisor))


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
