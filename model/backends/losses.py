"""Each example's loss, and whether it is right, from logits [seed, example, class]."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from model.own.user_code import Code
from observables.experiment.condition import Condition
from observables.experiment.settings import TrainingSettings

Loss = Callable[[Tensor, Tensor], Tensor]
"""Takes the logits and the labels, and returns the losses [seed, example]."""


def choose_loss(condition: Condition) -> Loss:
    if pointer := condition.training.own_loss:
        return partial(_own_losses, Code(pointer, condition.files))
    if condition.training.loss == "cross_entropy":
        return _cross_entropies
    return partial(losses_of, condition.training)


def losses_of(training: TrainingSettings, logits: Tensor, labels: Tensor) -> Tensor:
    """Return each example's loss, if that is a built-in one, in a form that compiles well."""
    is_label = labels[..., None] == torch.arange(logits.shape[-1], device=logits.device)
    if training.loss == "cross_entropy":
        return -torch.where(is_label, logits.log_softmax(dim=-1), 0).sum(dim=-1)
    squares = (logits - is_label.to(logits.dtype)).square()
    return squares.sum(dim=-1) if training.loss == "mse" else squares.mean(dim=-1)


def is_correct(logits: Tensor, labels: Tensor) -> Tensor:
    """Tell for each example whether its label's logit is strictly the highest."""
    is_as_high = logits >= logits.gather(-1, labels[..., None])
    return is_as_high.to(logits.dtype).sum(dim=-1) == 1


def _cross_entropies(logits: Tensor, labels: Tensor) -> Tensor:
    losses = functional.cross_entropy(logits.flatten(0, -2), labels.flatten(), reduction="none")
    return losses.view(labels.shape)


def _own_losses(code: Code, logits: Tensor, labels: Tensor) -> Tensor:
    """Call a user's loss for each seed, on copies, which it is free to change."""
    with code.running("as the loss"):
        loss = code.fetch()
        by_seed = []
        for seed_logits, seed_labels in zip(logits, labels, strict=True):
            by_seed.append(loss(seed_logits.clone(), seed_labels.clone()))
        return torch.stack(by_seed)
