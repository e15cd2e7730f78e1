"""A user's optimiser for one seed: building it, switching its modes, and saving its state."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from model.own import optimiser_bytes
from model.own.user_code import Code
from observables.experiment.condition import Condition
from observables.experiment.pointers import Pointer


class OwnOptimiser:
    """Holds the optimiser. Each method raises `UserCodeError` if the user's code fails."""

    def __init__(self, condition: Condition, parameters: dict[str, nn.Parameter]) -> None:
        self._parameters = parameters
        self._code = Code(Pointer.parse(condition.training.optimiser), condition.files)
        rate = condition.training.learning_rate
        decay = condition.weight_decay
        named = copy.deepcopy(dict(condition.training.options))
        shown = "".join(f", {name}={value!r}" for name, value in named.items())
        with self._code.running(f"when called with (parameters, {rate}, {decay}{shown})"):
            function = self._code.fetch()
            if "names" in inspect.signature(function).parameters:
                named["names"] = list(parameters)
            self.optimiser = function(list(parameters.values()), rate, decay, **named)
            if not isinstance(self.optimiser, torch.optim.Optimizer):
                kind = type(self.optimiser).__name__
                raise TypeError(f"it must return a torch.optim.Optimizer, not {kind}")
            self._modes = [getattr(self.optimiser, name, None) for name in ("train", "eval")]
            if self.has_modes:
                self._switch("train")

    @property
    def has_modes(self) -> bool:
        """Whether it trains one set of weights and is judged on another, as schedule-free does."""
        return all(map(callable, self._modes))

    def save(self) -> np.ndarray:
        """With modes, a checkpoint's weights are the judged ones, so the trained ones go here."""
        with self._code.running("when its state was saved"):
            return optimiser_bytes.save(self.optimiser, self._parameters, self.has_modes)

    def restore(self, saved: np.ndarray) -> None:
        with self._code.running("when its saved state was restored"):
            optimiser_bytes.restore(self.optimiser, self._parameters, saved, self._code.modules())

    @contextmanager
    def evaluation_mode(self) -> Iterator[None]:
        """Give the network its judged weights during the block.

        Going back with `train` may round. So the state is also put back exactly, and a run is the
        same wherever its logs and saves fall.
        """
        before = self.save()
        self._switch("eval")
        yield
        self._switch("train")
        self.restore(before)

    def _switch(self, mode: str) -> None:
        with self._code.running("in eval() or train()"):
            getattr(self.optimiser, mode)()
