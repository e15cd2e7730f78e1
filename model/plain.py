"""The plain path, on which whatever cannot be batched trains one seed after another."""

import inspect
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from model import schedule
from model.ensemble import initial_checkpoint
from model.kernels import Kernels
from model.learner import Learner
from model.own.optimiser_bytes import rows_of
from model.own.user_code import Code, UserCodeError, blamed
from model.reference import Network, has_diverged, initial_network, put_tensors
from model.solo import Solo
from model.weights import Weights, stack, unstack
from observables.column_names import START_ACCURACY
from observables.experiment.condition import Condition
from observables.support import memory
from observables.trajectory import OWN_OPTIMISER, Checkpoint, check_shape

_TRIAL_STEPS = 3
_TRIAL_BATCH = 16


class PlainEnsemble(Solo):
    """An ensemble whose seeds each have a `Learner`. It shares the batches and the logs' pass.

    Logs run on a twin of each network, in evaluation mode, so that they cannot change a step.
    """

    def __init__(
        self, condition: Condition, checkpoint: Checkpoint, kernels: Kernels, device: torch.device
    ) -> None:
        training = condition.training
        pointer = training.own_optimiser or training.own_loss or condition.model.own_class
        self._code = Code(pointer, condition.files) if pointer else None
        for own_code in condition.pointers:  # A file may seed torch as it loads.
            Code(own_code, condition.files).fetch()
        taken = checkpoint.step - condition.first_step
        self.learners = {
            seed: Learner(condition, seed, checkpoint.only([seed]).arrays, taken, device)
            for seed in checkpoint.seeds.tolist()
        }
        self._twins: dict[int, Network] = {}
        self._judged: Weights | None = None
        names = checkpoint.arrays.keys() & {"grad_norm", START_ACCURACY}
        numbers = {name: checkpoint.arrays[name] for name in names}
        super().__init__(
            condition, Checkpoint(checkpoint.step, checkpoint.seeds, numbers), kernels, device
        )
        self._with_closure = bool(training.own_optimiser) and self._needs_closure()

    @property
    def judged_weights(self) -> Weights:
        """The weights of an optimiser's evaluation mode if it has one, and otherwise its own."""
        if self._judged is None:
            taken = self.step - self.condition.first_step
            tensors = [learner.judged_tensors(taken) for learner in self.learners.values()]
            self._judged = dict(sorted(stack(tensors, self.condition.model.architecture).items()))
        return self._judged

    def prepare_log(self) -> list[Network]:
        for row, seed in enumerate(self.seeds):
            if seed not in self._twins:
                self._twins[seed] = initial_network(self.condition, seed).to(self.device)
            tensors = unstack(self.judged_weights, row, self.condition.model.architecture)
            # A network may work something out as its mode changes, as LoRA merges its weights.
            self._twins[seed].train()
            put_tensors(self._twins[seed], tensors)
            self._twins[seed].eval()
        return [self._twins[seed] for seed in self.seeds]

    def keep(self, seeds: list[int]) -> None:
        super().keep(seeds)
        self.learners = {seed: self.learners[seed] for seed in seeds}
        self._twins = {seed: twin for seed, twin in self._twins.items() if seed in seeds}
        self._judged = None

    def checkpoint(self) -> Checkpoint:
        checkpoint = super().checkpoint()
        checkpoint.arrays |= self.hold_weights(copy=False)().arrays
        by_seed = [learner.optimiser_arrays() for learner in self.learners.values()]
        checkpoint.arrays |= joined(by_seed)
        return checkpoint

    def _step(self, batch: Tensor, rates: Tensor) -> Tensor:
        training = self.condition.training
        step = self.step + 1
        number = step - self.condition.first_step
        # Without a schedule the rates are left alone, since an optimiser may adapt them itself.
        is_scheduled = training.schedule != "constant" or number <= training.warmup_steps
        factor = schedule.factor_at(self.condition, number) if is_scheduled else None
        is_logged = step % training.log_every == 0 or step == training.max_steps
        self._judged = None
        with self._running(f"in step {number}"):
            for row, learner in enumerate(self.learners.values()):
                try:
                    norm = learner.step(batch[row], number, factor, self._with_closure, is_logged)
                except Exception:
                    # Such code as `eigh` raises on NaN, and one seed must not end the others.
                    if not has_diverged(learner.network):
                        raise
                    learner.give_up()
                    norm = torch.tensor(torch.nan)
                if norm is not None:
                    self.grad_norm[row] = norm
        return self.grad_norm

    def _running(self, when: str) -> AbstractContextManager[None]:
        if self._code is None:
            return nullcontext()
        # Entering its folder takes a tenth of a small step, and a network does that when it must.
        is_network = self._code.pointer == self.condition.model.own_class
        return blamed(self._code.pointer, when) if is_network else self._code.running(when)

    def _needs_closure(self) -> bool:
        """Tell by a trial whether the optimiser fails without a closure.

        Its signature cannot tell. Most that take one would only throw away the gradient with it.
        """
        untrained = initial_checkpoint(self.condition, [0]).arrays
        learner = Learner(self.condition, 0, untrained, taken=0, device=self.device)
        if not inspect.signature(learner.optimiser.step).parameters:
            return False
        rows = self.examples[:_TRIAL_BATCH]
        try:
            with self._running("without a closure"):
                for number in range(1, _TRIAL_STEPS + 1):
                    learner.step(rows, number, None, with_closure=False, with_norm=False)
        except UserCodeError as error:
            if memory.has_run_out(error):
                raise
            return True
        return False


def joined(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Join several seeds' arrays along the axis of seeds."""
    whole = {}
    for name in parts[0]:
        arrays = [part[name] for part in parts]
        if name == OWN_OPTIMISER:
            whole[name] = rows_of(arrays)
            continue
        for array in arrays:  # A user's observable may differ between seeds.
            check_shape(name, array.shape[1:], arrays[0].shape[1:])
        whole[name] = np.concatenate(arrays)
    return whole


def in_this_process(
    condition: Condition, checkpoint: Checkpoint, kernels: Kernels, device: torch.device
) -> Solo:
    """Return the kind of ensemble that trains this condition."""
    kind = PlainEnsemble if condition.is_plain else Solo
    return kind(condition, checkpoint, kernels, device)
