"""Running an ensemble in this process (`Solo`), or sharing it among several cores (`Team`).

The trainer drives either through the same methods. It calls `steps` up to the next log, then
`start_log` and `hold_weights`, and `keep` once some seeds have ended. It may call `checkpoint`
between any two steps, and calls `close` last. A seed's numbers do not depend on the seeds beside
it, so they are the same however the seeds are shared out.
"""

import pickle
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np
import torch

from model import device as devices
from model import plain
from model.kernels import Kernels
from model.own.user_code import UserCodeError
from model.solo import Log, Solo
from observables.experiment import held_files
from observables.experiment.condition import Condition
from observables.support import child, memory
from observables.support.child import Child
from observables.support.errors import summary
from observables.trajectory import Checkpoint

_STEPS_AHEAD = 2
"""Helpers have this many steps queued, so that one's slow step does not hold up the others."""
_POLL_SECONDS = 0.05


def form(
    condition: Condition, checkpoint: Checkpoint, kernels: Kernels, device: torch.device, cores: int
) -> "Solo | Team":
    """Return a `Team` if the seeds can keep several CPU cores busy, and otherwise a `Solo`."""
    helpers = min(cores, condition.useful_cores(len(checkpoint.seeds)))
    if device.type == "cpu" and helpers > 1:
        return Team(condition, checkpoint, kernels, helpers)
    return plain.in_this_process(condition, checkpoint, kernels, device)


class Team:
    """Shares an ensemble's seeds among helper processes, each of which runs a `Solo`."""

    def __init__(
        self, condition: Condition, checkpoint: Checkpoint, kernels: Kernels, helpers: int
    ) -> None:
        self._helpers = [Child(serve) for _ in range(helpers)]
        self._busy: list[Child] = []
        self._unanswered = 0
        digests = (*condition.own_files, *held_files.listing(condition.files).values())
        files = [held_files.held(digest) for digest in digests]
        for helper in self._helpers:
            _send(helper, files, condition, kernels.rebuild)
        self._share_out(checkpoint)

    def keep(self, seeds: list[int]) -> None:
        self._share_out(self.checkpoint().only(seeds))

    def steps(self, until: int) -> Iterator[None]:
        while self.step < until:
            self._ask("step", until)
            self._answers(leaving=_STEPS_AHEAD)
            self.step += 1
            yield

    def start_log(self, stop: Callable[[], bool]) -> Callable[[], Log] | None:
        self._answers()
        self._ask("log")
        while waiting := [helper for helper in self._busy if not helper.pipe.poll()]:
            if stop():
                for helper in waiting:
                    _send(helper, "abandon", None)
                break
            wait([helper.pipe for helper in waiting], _POLL_SECONDS)
        parts = self._answers()
        if any(part is None for part in parts):
            return None
        return lambda: plain.joined(parts)

    def checkpoint(self) -> Checkpoint:
        self._answers()
        self._ask("checkpoint")
        return Checkpoint(self.step, np.array(self.seeds), plain.joined(self._answers()))

    def hold_weights(self, copy: bool) -> Callable[[], Checkpoint]:
        """Return a function that fetches the weights.

        A team never runs ahead of its logs, so it needs no copy.
        """
        return lambda: self.checkpoint().weights_only()

    def close(self) -> None:
        for helper in self._helpers:
            helper.close()

    def _share_out(self, checkpoint: Checkpoint) -> None:
        self.step = checkpoint.step
        self.seeds: list[int] = checkpoint.seeds.tolist()
        self._busy = self._helpers[: len(self.seeds)]
        shares = np.array_split(checkpoint.seeds, len(self._busy))
        for helper, seeds in zip(self._busy, shares, strict=True):
            _send(helper, "take", checkpoint.only(seeds.tolist()))

    def _ask(self, command: str, argument: Any = None) -> None:
        """Send a command to every helper that has seeds, without waiting for the answers."""
        self._unanswered += 1
        for helper in self._busy:
            _send(helper, command, argument)

    def _answers(self, leaving: int = 0) -> list[Any]:
        """Wait until only `leaving` commands are unanswered. Return each helper's last answer."""
        answers = []
        while self._unanswered > leaving:
            answers = [_receive(helper) for helper in self._busy]
            self._unanswered -= 1
        return answers


def _write(pipe: Connection, message: Any) -> None:
    """Send each array apart. In one pickle, a checkpoint would be copied twice at each end."""
    buffers: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    pipe.send((rest, len(buffers)))
    for buffer in buffers:
        pipe.send_bytes(buffer.raw())


def _read(pipe: Connection) -> Any:
    rest, count = pipe.recv()
    return pickle.loads(rest, buffers=[bytearray(pipe.recv_bytes()) for _ in range(count)])


def _send(helper: Child, *message: Any) -> None:
    with suppress(ConnectionError):  # A death shows at the next answer.
        _write(helper.pipe, message)


def _receive(helper: Child) -> Any:
    try:
        answer = _read(helper.pipe)
    except (EOFError, OSError):
        raise _loss_of(helper) from None
    if isinstance(answer, Exception):
        raise answer
    return answer


def _loss_of(helper: Child) -> Exception:
    """Return the error that explains why this helper has gone."""
    code = helper.process.wait()
    if code == -signal.SIGKILL:
        return MemoryError("a helper was killed; if memory ran out, ask for more")
    if code < 0:
        error = RuntimeError(f"a helper crashed ({signal.strsignal(-code)})")
    else:
        error = RuntimeError(f"a helper died with exit code {code}")
    error.add_note(helper.last_stack())
    return error


def serve(pipe: Connection) -> None:
    """Run in a helper: carry out a team's commands, until the team ends it."""
    child.handle_stops(lambda *_: None)  # The worker decides when to stop.
    try:
        _follow_commands(pipe)
    except (EOFError, ConnectionError):
        return
    except (Exception, SystemExit) as error:
        with suppress(EOFError, ConnectionError):
            _write(pipe, _portable(error))
            while True:  # If this helper went, the team could find it gone before it read why.
                pipe.recv_bytes()


def _follow_commands(pipe: Connection) -> None:
    files, condition, rebuild = _read(pipe)
    for content in files:
        held_files.hold(content)
    cpu = torch.device("cpu")
    devices.prepare_process(condition)
    kernels = rebuild()
    devices.set_precision(condition.training.precision, cpu, condition)
    steps: Iterator[None] = iter(())
    while True:
        match _read(pipe):
            case "take", checkpoint:
                solo = plain.in_this_process(condition, checkpoint, kernels, cpu)
                steps = iter(())
                del checkpoint  # The ensemble has a copy.
            case "step", until:
                if next(steps, "ended") == "ended":
                    steps = solo.steps(until)
                    next(steps)
                _write(pipe, None)
            case "log", _:
                finish = solo.start_log(stop=pipe.poll)  # Only "abandon" comes during a log.
                _write(pipe, finish() if finish else None)
            case "checkpoint", _:
                _write(pipe, solo.checkpoint().arrays)


def _portable(error: BaseException) -> Exception:
    """Return an error that survives pickling, with the traceback as a note."""
    portable: Exception = RuntimeError(summary(error))
    if memory.has_run_out(error):
        portable = MemoryError(str(error.__cause__ or error))
    elif isinstance(error, UserCodeError):
        portable = UserCodeError(str(error))
    portable.add_note("".join(traceback.format_exception(error)))
    return portable
