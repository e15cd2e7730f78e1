"""Training a condition's seeds together: when to log, and when each seed ends."""

from collections.abc import Callable

import numpy as np
import torch

from model import evaluation
from model.ensemble import Ensemble, initial_checkpoint
from model.kernels import Kernels
from observables import grokking
from observables.trajectory import Checkpoint, SeedState, Trajectories


class Trainer:
    """Takes one cohort of seeds to its end, filling in `trajectories`.

    The cohort is the checkpoint's seeds or, without one, every unfinished seed. With `overlap`,
    the host works out a log's spectra while the device is already taking the next steps. A seed
    that turns out to have ended loses those steps, so its logs are the same either way.
    """

    def __init__(
        self,
        trajectories: Trajectories,
        checkpoint: Checkpoint | None,
        kernels: Kernels,
        device: torch.device,
        overlap: bool = False,
    ) -> None:
        self.trajectories, self._condition = trajectories, trajectories.condition
        if checkpoint is None:
            unfinished = np.flatnonzero(trajectories.state == SeedState.UNFINISHED).tolist()
            checkpoint = initial_checkpoint(self._condition, unfinished)
        self._ensemble = Ensemble(self._condition, checkpoint, kernels, device)
        self._overlap = overlap
        self._pending: dict[str, np.ndarray] | None = None
        self._logs = int(trajectories.logs[checkpoint.seeds[0]])
        self._grok_steps = {
            seed: grokking.grok_step(trajectories.of_seed(seed), self._condition.observables)
            for seed in self._ensemble.seeds
        }
        self.finished = False

    @property
    def step(self) -> int:
        return self._ensemble.step

    def advance(
        self, stop: Callable[[], bool] = lambda: False, pause: Callable[[], bool] = lambda: False
    ) -> None:
        """Train up to the next log and take it.

        Returns early, after a whole step, once `stop` or `pause` is true. Only `stop` abandons a
        log half taken, which the next call then takes from its start.
        """
        training = self._condition.training
        for _ in self._ensemble.steps(training.step_of(self._logs + 1)):
            if stop() or pause():
                return
        self._record()
        if self.finished:
            return
        self._pending = evaluation.measure(self._ensemble, stop)
        if self._pending is not None:
            self._logs += 1
        if not self._overlap or self._logs == training.logs:
            self._record()

    def checkpoint(self) -> Checkpoint | None:
        """Bring `trajectories` up to date, and return what is needed to go on from here."""
        self._record()
        return None if self.finished else self._ensemble.checkpoint()

    def _record(self) -> None:
        if self._pending is None:
            return
        log, self._pending = evaluation.finish(self._condition, self._pending), None
        seeds, record = self._ensemble.seeds, self.trajectories
        for name, values in log.items():
            record.values[name][seeds, self._logs - 1] = values
        record.logs[seeds] = self._logs
        finite = np.isfinite(log["train_loss"] + log["weight_norm"] + log["htc"])
        for seed, is_finite in zip(seeds, finite, strict=True):
            record.state[seed] = self._state_of(seed) if is_finite else SeedState.DIVERGED
        going = [seed for seed in seeds if record.state[seed] == SeedState.UNFINISHED]
        self.finished = not going
        if going and going != seeds:
            self._ensemble.keep(going)

    def _state_of(self, seed: int) -> SeedState:
        training, rules = self._condition.training, self._condition.observables
        if self._logs == training.logs:
            return SeedState.COMPLETED
        if not training.early_stop:
            return SeedState.UNFINISHED
        step = training.step_of(self._logs)
        test, train, htc = (
            self.trajectories.values[name][seed, : self._logs]
            for name in ("test_accuracy", "train_accuracy", "htc")
        )
        grokked = self._grok_steps[seed]
        window = test[-rules.grok_logs :]
        can_grok = not grokked and len(window) == rules.grok_logs
        if can_grok and grokking.has_grokked(window, train[-1], rules):
            grokked = self._grok_steps[seed] = step
        if grokked and grokking.should_stop(htc, step - grokked, rules):
            return SeedState.STOPPED_EARLY
        return SeedState.UNFINISHED
