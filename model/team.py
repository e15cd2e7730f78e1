"""Running an ensemble in this process (`Solo`), or sharing it among several cores (`Team`).

The trainer drives either through the same methods. It calls `steps` up to the next log, then
`start_log` and `hold_weights`, and `keep` once some seeds have ended. It may call `checkpoint`
between any two steps, and calls `close` last. A seed's numbers do not depend on the seeds beside
it, so they are the same however the seeds are shared out.
"""

import math
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np
import torch

from model import evaluation, own_observables
from model.device import download
from model.ensemble import Ensemble
from model.kernels import Kernels
from model.optimiser_bytes import rows_of
from observables.condition import Condition
from observables.support import memory
from observables.support.errors import summary
from observables.trajectory import OWN_OPTIMISER, Checkpoint
from observables.user_code import UserCodeError

Log = dict[str, np.ndarray]

_STEPS_AHEAD = 2
"""Helpers have this many steps queued, so that one's slow step does not hold up the others."""
_POLL_SECONDS = 0.05


class Solo(Ensemble):
    """An ensemble that steps and logs in this process."""

    def start_log(self, stop: Callable[[], bool]) -> Callable[[], Log] | None:
        """Queue a log, and return the function that finishes it, or None if `stop` came first."""
        if (measured := evaluation.measure(self, stop)) is None:
            return None
        arrived = download(measured)
        custom = {}
        if functions := self.condition.observables.own_functions.values():
            weights = self.hold_weights(copy=False)()
            custom = own_observables.measure(self.condition, weights, functions)
        return lambda: evaluation.finish(self.condition, arrived()) | custom

    def end_first_stage(self) -> None:
        """Also measure whether the seeds have generalised, which every later log repeats."""
        super().end_first_stage()
        measured = evaluation.measure(self)
        assert measured is not None
        self.start_accuracy[: len(self.seeds)] = measured["test_accuracy"]

    def close(self) -> None:
        """Do nothing, since there are no processes to end."""


def form(
    condition: Condition, checkpoint: Checkpoint, kernels: Kernels, device: torch.device, cores: int
) -> "Solo | Team":
    """Return a `Team` if the seeds can keep several CPU cores busy, and otherwise a `Solo`."""
    helpers = min(cores, condition.useful_cores(len(checkpoint.seeds)))
    if device.type == "cpu" and helpers > 1:
        return Team(condition, checkpoint, kernels, helpers)
    return Solo(condition, checkpoint, kernels, device)


class Team:
    """Shares an ensemble's seeds among helper processes, each of which runs a `Solo`.

    The helpers are forked, so they need not compile the kernels again.
    """

    def __init__(
        self, condition: Condition, checkpoint: Checkpoint, kernels: Kernels, helpers: int
    ) -> None:
        context = multiprocessing.get_context("fork")
        self._abandon = context.RawValue("b", False)
        self._helpers: dict[Connection, Any] = {}
        for _ in range(helpers):
            pipe, helper_end = context.Pipe()
            arguments = (helper_end, [pipe, *self._helpers], condition, kernels, self._abandon)
            self._helpers[pipe] = context.Process(target=_help, args=arguments, daemon=True)
            self._helpers[pipe].start()
            helper_end.close()
        self._busy: list[Connection] = []
        self._unanswered = 0
        self._share_out(checkpoint)

    def keep(self, seeds: list[int]) -> None:
        self._share_out(self.checkpoint().only(seeds))

    def steps(self, until: int) -> Iterator[None]:
        while self.step < until:
            self._send("step", until)
            self._answers(leaving=_STEPS_AHEAD)
            self.step += 1
            yield

    def start_log(self, stop: Callable[[], bool]) -> Callable[[], Log] | None:
        self._answers()
        self._abandon.value = False
        self._send("log")
        while waiting := [pipe for pipe in self._busy if not pipe.poll()]:
            wait(waiting, _POLL_SECONDS)
            self._abandon.value = self._abandon.value or stop()
        parts = self._answers()
        if any(part is None for part in parts):
            return None
        return lambda: _joined(parts)

    def checkpoint(self) -> Checkpoint:
        self._answers()
        self._send("checkpoint")
        return Checkpoint(self.step, np.array(self.seeds), _joined(self._answers()))

    def hold_weights(self, copy: bool) -> Callable[[], Checkpoint]:
        """Return a function that fetches the weights.

        A team never runs ahead of its logs, so it needs no copy.
        """
        return lambda: self.checkpoint().weights_only()

    def close(self) -> None:
        for pipe, process in self._helpers.items():
            pipe.close()
            process.kill()
            process.join()

    def _share_out(self, checkpoint: Checkpoint) -> None:
        self.step, self.seeds = checkpoint.step, checkpoint.seeds.tolist()
        # A lone seed costs as much as two.
        count = min(len(self._helpers), math.ceil(len(self.seeds) / 2))
        self._busy = list(self._helpers)[:count]
        for pipe, seeds in zip(self._busy, np.array_split(checkpoint.seeds, count), strict=True):
            pipe.send(("take", checkpoint.only(seeds.tolist())))

    def _send(self, command: str, argument: Any = None) -> None:
        """Send a command to every helper that has seeds, without waiting for the answers."""
        self._unanswered += 1
        for pipe in self._busy:
            try:
                pipe.send((command, argument))
            except ConnectionError:
                raise self._loss_of(pipe) from None

    def _answers(self, leaving: int = 0) -> list[Any]:
        """Wait until only `leaving` commands are unanswered. Return each helper's last answer."""
        answers: dict[Connection, Any] = {}
        while self._unanswered > leaving:
            for pipe in self._busy:
                try:
                    answers[pipe] = pipe.recv()
                except (EOFError, ConnectionError):
                    raise self._loss_of(pipe) from None
                if isinstance(answers[pipe], Exception):
                    raise answers[pipe]
            self._unanswered -= 1
        return list(answers.values())

    def _loss_of(self, pipe: Connection) -> Exception:
        """Return the error that explains why this helper has gone."""
        process = self._helpers[pipe]
        process.join()
        if process.exitcode == -signal.SIGKILL:
            return MemoryError("a helper was killed; if memory ran out, ask for more")
        if process.exitcode < 0:
            return RuntimeError(f"a helper crashed ({signal.strsignal(-process.exitcode)})")
        return RuntimeError(f"a helper died with exit code {process.exitcode}")


def _joined(parts: list[Log]) -> Log:
    first, *_ = parts
    return {
        name: (rows_of if name == OWN_OPTIMISER else np.concatenate)([x[name] for x in parts])
        for name in first
    }


def _help(
    pipe: Connection, others: list[Connection], condition: Condition, kernels: Kernels, abandon: Any
) -> None:
    """Carry out a team's commands in a helper process, until its pipe closes."""
    for other in others:  # Or this helper would keep itself and the others from seeing the end.
        other.close()
    parent = os.getppid()
    steps: Iterator[None] | None = None
    try:
        while True:
            command, argument = pipe.recv()
            if command == "take":
                solo, steps = Solo(condition, argument, kernels, torch.device("cpu")), None
            elif command == "step":
                if steps is None or next(steps, "ended") == "ended":
                    steps = solo.steps(argument)
                    next(steps)
                pipe.send(None)
            elif command == "log":
                finish = solo.start_log(lambda: abandon.value or os.getppid() != parent)
                pipe.send(finish and finish())
            else:
                pipe.send(solo.checkpoint().arrays)
    except (EOFError, ConnectionError):
        return
    except (Exception, SystemExit) as error:
        with suppress(EOFError, ConnectionError):
            pipe.send(_portable(error))
            while True:  # If this helper went, the team could find it gone before it read why.
                pipe.recv()


def _portable(error: BaseException) -> Exception:
    """Return an error that survives pickling, with the traceback as a note."""
    portable: Exception = RuntimeError(summary(error))
    if memory.has_run_out(error):
        portable = MemoryError(str(error.__cause__ or error))
    elif isinstance(error, UserCodeError):
        portable = UserCodeError(str(error))
    portable.add_note("".join(traceback.format_exception(error)))
    return portable
