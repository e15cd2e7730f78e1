"""Eager kernels for any network whose forward pass takes all seeds at once.

They work in fp32 or fp64, and on a GPU also in tf32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from model import device as devices
from model import update as updates
from model.backends import losses
from model.backends.losses import Loss
from model.kernels import GPU_CHUNK_NUMBERS, Kernels, Scores, by_autograd, step_arguments
from model.task import inputs_and_labels
from model.weights import Weights, count_seeds, trained
from observables.experiment.condition import Condition
from observables.experiment.settings import TrainingSettings

Forward = Callable[[Weights, Tensor], tuple[Tensor, Tensor]]
"""Takes the weights and the inputs [seed, example, input], and returns the logits and the
representations."""

_CPU_CHUNK_NUMBERS = 2**18  # They fit in the cache.


def chunk_numbers(device: torch.device) -> int:
    return GPU_CHUNK_NUMBERS if device.type == "cuda" else _CPU_CHUNK_NUMBERS


def build(
    condition: Condition,
    device: torch.device,
    forward: Forward,
    in_a_log: Forward | None = None,
    update: Callable[..., Tensor] = updates.update,
) -> Kernels:
    """Return kernels that differentiate `forward`. Logs use `in_a_log` instead, if it is given."""
    training = condition.training
    loss = losses.choose_loss(condition)
    devices.set_precision(training.precision, device, condition)
    dtype = devices.weight_type(training.precision)
    gradients = partial(_gradients, forward, loss)
    return Kernels(
        backend="eager",
        precision=devices.precision_in_force(dtype, device),
        step=partial(step, training, gradients, update),
        prepare=lambda weights: None,
        evaluate=partial(_evaluate, in_a_log or forward, loss),
        chunk_numbers=chunk_numbers(device),
    )


def step(
    training: TrainingSettings,
    gradients: Callable[[Weights, Tensor], Weights],
    update: Callable[..., Tensor],
    weights: Weights,
    *arguments: Any,
) -> Tensor:
    """Implement `Kernels.step`, from a function for the gradients and one for the update."""
    state, batch, rates = step_arguments(training, arguments)
    return update(training, weights, state, gradients(weights, batch), rates)


def _gradients(forward: Forward, loss: Loss, weights: Weights, batch: Tensor) -> Weights:
    inputs, labels = inputs_and_labels(batch)

    def total_loss(leaves: Weights) -> Tensor:
        logits, _ = forward(weights | leaves, inputs)
        return loss(logits, labels).mean(dim=1).sum()

    return by_autograd(total_loss, trained(weights))


@torch.no_grad()
def _evaluate(forward: Forward, loss: Loss, weights: Weights, _: None, rows: Tensor) -> Scores:
    inputs, labels = inputs_and_labels(rows.expand(count_seeds(weights), -1, -1))
    logits, represented = forward(weights, inputs)
    return Scores(loss(logits, labels), losses.is_correct(logits, labels), represented)
