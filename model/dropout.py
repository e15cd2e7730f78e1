"""The gradients of a network that draws random numbers in its steps, as dropout does."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, func

from model import seeding, task
from model.kernels import by_autograd
from model.reference import initial_network, reference_loss
from model.weights import FIXED, Weights, trained, unstack
from observables.experiment.condition import Condition


class DropoutGradients:
    """Passes one seed after another through the reference network, in training mode.

    In a batch of seeds, the numbers that one draws would depend on which others are beside it.
    """

    def __init__(self, condition: Condition, device: torch.device) -> None:
        self._condition = condition
        self._device = device
        self._network = initial_network(condition, 0).to(device)

    def __call__(
        self, weights: Weights, batch: Tensor, seeds: Sequence[int], number: int
    ) -> Weights:
        """Return the gradients of the step with this number. `seeds` has one for each row."""
        by_seed: dict[int, Weights] = {}
        with seeding.for_step(self._device, task.DROPOUT, number) as begin:
            for row, seed in enumerate(seeds):
                if seed not in by_seed:  # A lone seed is carried twice.
                    begin(seed)
                    of_seed = {name: tensor[row : row + 1] for name, tensor in weights.items()}
                    by_seed[seed] = by_autograd(
                        partial(self._loss, of_seed, batch[row]), trained(of_seed)
                    )
        used = [name for name in weights if any(name in grads for grads in by_seed.values())]
        return {
            name: torch.cat(
                [by_seed[seed].get(name, torch.zeros_like(weights[name][:1])) for seed in seeds]
            )
            for name in used
        }

    def _loss(self, weights: Weights, rows: Tensor, leaves: Weights) -> Tensor:
        tensors = unstack(weights | leaves, 0, self._condition.model.architecture)
        named = {name.removeprefix(FIXED): tensor for name, tensor in tensors.items()}
        inputs, labels = task.inputs_and_labels(rows)
        logits = func.functional_call(self._network, named, (inputs,))
        return reference_loss(logits, labels, self._condition)
