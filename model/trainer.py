"""The training loop, which decides when to log, what to keep, and when each seed ends."""

from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from model import team
from model.ensemble import initial_checkpoint
from model.kernels import Kernels
from observables import grokking
from observables.experiment.entry import Keep
from observables.trajectory import Checkpoint, SeedState, Trajectories

GPU_LAG = 2
"""How many logs a GPU may run ahead. While the host works out one log, the GPU then has the steps
up to the next log at work, and those up to the one after queued."""


class _PendingLog(NamedTuple):
    """A log that has been queued, but not yet recorded in the trajectories."""

    number: int
    seeds: list[int]
    values: Future[dict[str, np.ndarray]]
    weights: Callable[[], Checkpoint]


class Trainer:
    """Trains some seeds of one condition to their ends, and fills in their `trajectories`.

    The caller calls `advance` until `finished` is true, and then `close`. To save, it calls
    `checkpoint` and `take_kept` between two calls of `advance`.

    The device may run `lag` logs ahead of the host, which works out their spectra meanwhile. A seed
    that turns out to have ended loses those steps, so its logs are the same whatever the lag.
    """

    def __init__(
        self,
        trajectories: Trajectories,
        checkpoint: Checkpoint | None,
        kernels: Kernels,
        device: torch.device,
        lag: int | None = None,
        keep: Keep = "logs",
        snapshots: Collection[int] = (),
        cores: int = 1,
    ) -> None:
        """Go on with the checkpoint's seeds or, without one, start every unfinished seed anew.

        `keep` says what to keep of a seed that ends, and `snapshots` at which other steps to keep
        the weights. On a CPU, up to `cores` processes share the seeds.
        """
        self.trajectories = trajectories
        self._condition = trajectories.condition
        if checkpoint is None:
            unfinished = np.flatnonzero(trajectories.state == SeedState.UNFINISHED).tolist()
            checkpoint = initial_checkpoint(self._condition, unfinished)
        self._ensemble = team.form(self._condition, checkpoint, kernels, device, cores)
        if lag is None:
            lag = GPU_LAG if device.type == "cuda" else 0
        self._lag = lag
        self._host = ThreadPoolExecutor(max(1, lag))
        self._keep = keep
        self._snapshots = snapshots
        self._kept: list[Checkpoint] = []
        self._pending: deque[_PendingLog] = deque()
        self._logs = int(trajectories.logs[checkpoint.seeds[0]])
        self._grok_steps = {
            seed: grokking.grok_step(trajectories.of_seed(seed), self._condition.rules)
            for seed in self._ensemble.seeds
        }
        self.finished = False
        self.seed_steps = 0
        """The steps that it has taken, summed over its seeds."""

    @property
    def step(self) -> int:
        return self._ensemble.step

    def advance(
        self, stop: Callable[[], bool] = lambda: False, pause: Callable[[], bool] = lambda: False
    ) -> None:
        """Train up to the next log and take it.

        Returns early, after a whole step, once `stop` or `pause` is true. Only `stop` abandons a
        log half taken, which the next call then takes from its start. A first stage has no logs,
        but returns as often as if it had.
        """
        training = self._condition.training
        due = training.step_of(self._logs + 1)
        for _ in self._ensemble.steps(min(due, self.step + training.log_every)):
            self.seed_steps += len(self._ensemble.seeds)
            if self.step in self._snapshots:
                self._kept.append(self._ensemble.hold_weights(copy=False)())
            if stop() or pause():
                return
        if self.step < due:
            return
        finish = self._ensemble.start_log(stop)
        if finish is None:
            return
        self._logs += 1
        values = self._host.submit(finish)
        weights = self._ensemble.hold_weights(copy=self._lag > 0 and self._keep != "logs")
        self._pending.append(_PendingLog(self._logs, self._ensemble.seeds, values, weights))
        self._catch_up(0 if self._logs == training.logs else self._lag)

    def checkpoint(self) -> Checkpoint | None:
        """Bring `trajectories` up to date, and return what is needed to go on from here."""
        self._catch_up(0)
        return None if self.finished else self._ensemble.checkpoint()

    def close(self) -> None:
        self._host.shutdown()
        self._ensemble.close()

    def take_kept(self) -> list[Checkpoint]:
        """Hand over the snapshots and final states gathered since the last call."""
        self._catch_up(0)
        ends = self.trajectories.logs * self._condition.training.log_every
        has_ended = self.trajectories.state != SeedState.UNFINISHED
        taken = []
        for checkpoint in self._kept:
            # A seed may have been in a snapshot while its end was not yet known.
            ended_before = np.flatnonzero(has_ended & (ends < checkpoint.step))
            taken.append(checkpoint.without(ended_before.tolist()))
        self._kept = []
        return [checkpoint for checkpoint in taken if len(checkpoint.seeds)]

    def _catch_up(self, lag: int) -> None:
        """Record logs until at most `lag` are pending, and drop the seeds that have ended."""
        while len(self._pending) > lag:
            self._record(self._pending.popleft())
        seeds = self._ensemble.seeds
        state = self.trajectories.state
        going = [seed for seed in seeds if state[seed] == SeedState.UNFINISHED]
        self.finished = not going
        if going and going != seeds:
            self._ensemble.keep(going)

    def _record(self, pending: _PendingLog) -> None:
        """Write one log into the trajectories, and keep what is asked of the seeds that it ends."""
        log = pending.values.result()
        trajectories = self.trajectories
        rows = np.flatnonzero(trajectories.state[pending.seeds] == SeedState.UNFINISHED)
        seeds = [pending.seeds[row] for row in rows]
        for name, values in log.items():
            logged = trajectories.make_room(name, values.shape[1:])
            logged[seeds, pending.number - 1] = values[rows]
        trajectories.logs[seeds] = pending.number
        finite = np.isfinite(log["train_loss"] + log["weight_norm"] + log.get("htc", 0))
        for seed, is_finite in zip(seeds, finite[rows], strict=True):
            trajectories.state[seed] = self._state_of(seed) if is_finite else SeedState.DIVERGED
        ended = [seed for seed in seeds if trajectories.state[seed] != SeedState.UNFINISHED]
        resumable = [
            seed
            for seed in ended
            if SeedState(trajectories.state[seed]).keeps_optimiser(self._keep)
        ]
        if resumable:  # These are at the last step, so the ensemble has not run ahead of them.
            self._kept.append(self._ensemble.checkpoint().only(resumable))
            ended = [seed for seed in ended if seed not in resumable]
        if ended and self._keep != "logs":
            self._kept.append(pending.weights().only(ended))

    def _state_of(self, seed: int) -> SeedState:
        """Decide whether a seed's latest log ends it, and note the step if it has just grokked."""
        training = self._condition.training
        rules = self._condition.rules
        logs = int(self.trajectories.logs[seed])
        if logs == 1 and grokking.has_failed_start(self.trajectories.of_seed(seed), rules):
            return SeedState.FAILED_START
        if logs == training.logs:
            return SeedState.COMPLETED
        if not self._condition.stops_early:
            return SeedState.UNFINISHED
        step = training.step_of(logs)
        values = self.trajectories.values
        test = values["test_accuracy"][seed, :logs]
        train = values["train_accuracy"][seed, :logs]
        htc = values["htc"][seed, :logs]
        grok_step = self._grok_steps[seed]
        length = grokking.window_length(rules)
        can_grok = not grok_step and logs >= length
        if can_grok and grokking.has_grokked(test[-length:], train[-1], rules):
            grok_step = step
            self._grok_steps[seed] = step
        if grok_step and grokking.should_stop(htc, step - grok_step, rules):
            return SeedState.STOPPED_EARLY
        return SeedState.UNFINISHED
