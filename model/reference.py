"""The reference: one seed's first weights, loss and built-in optimiser in stock PyTorch.

Every backend must match its steps. The networks themselves are in `networks` and `own.classes`.
"""

import pkgutil
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from model import schedule, seeding
from model.own.user_code import Code, blamed
from model.task import inputs_and_labels
from model.weights import FIXED, unstack
from observables.experiment.condition import Condition
from observables.trajectory import Checkpoint

Network = Any
"""An `nn.Module` whose `forward` gives logits and whose `represent` gives representations."""


def initial_network(condition: Condition, seed: int) -> Network:
    """Build the seed's untrained network. It is drawn on the CPU, whatever device will train it."""
    build = pkgutil.resolve_name(condition.model.architecture.builder)
    if pointer := condition.model.own_class:
        with seeding.seeded(seed):  # The file may seed torch as it loads.
            Code(pointer, condition.files).fetch()
    with seeding.seeded(seed), torch.no_grad():
        network = build(condition)
        for weight in network.parameters():
            if weight.ndim == 2:
                weight.mul_(condition.model.init_scale)
    if condition.training.precision == "fp64":
        for tensor in (*network.parameters(), *network.buffers()):
            if tensor.is_complex():  # `double` passes over these.
                tensor.data = tensor.data.to(torch.complex128)
        network.double()
    return network


def restore_network(condition: Condition, checkpoint: Checkpoint, seed: int) -> Network:
    """Build one seed's network on the CPU, with a copy of its weights from the checkpoint."""
    network = initial_network(condition, seed)
    row = checkpoint.seeds.tolist().index(seed)
    weights = {name: torch.from_numpy(array) for name, array in checkpoint.weights.items()}
    put_tensors(network, unstack(weights, row, condition.model.architecture))
    network.eval()
    return network


def tensors_of(network: nn.Module) -> dict[str, Tensor]:
    """Return a network's parameters and buffers by name. Untrained ones get the prefix `FIXED`."""
    named = [*network.named_parameters(), *network.named_buffers()]
    return {
        name if tensor.requires_grad else FIXED + name: tensor.detach() for name, tensor in named
    }


def put_tensors(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Copy tensors that are named as in `tensors_of` into a network."""
    destinations = tensors_of(network)
    for name, tensor in tensors.items():
        destinations[name].copy_(tensor)


def has_diverged(network: nn.Module) -> bool:
    """Tell whether the squares of its weights, or of their gradients, have no finite sum."""
    weights = list(network.parameters())
    tensors = weights + [weight.grad.to_dense() for weight in weights if weight.grad is not None]
    return not all(tensor.detach().abs().square().sum().isfinite() for tensor in tensors)


def decay_of(weight: Tensor, condition: Condition) -> float:
    """Return the weight decay that applies to this weight."""
    decays = condition.training.decay == "all" or weight.ndim == 2
    return condition.weight_decay if decays else 0.0


def make_optimiser(network: Network, condition: Condition) -> torch.optim.Optimizer:
    training = condition.training
    decays: dict[float, list[Tensor]] = {}
    for weight in network.parameters():
        decays.setdefault(decay_of(weight, condition), []).append(weight)
    groups = [{"params": weights, "weight_decay": decay} for decay, weights in decays.items()]
    if training.optimiser == "sgd":
        return torch.optim.SGD(groups, lr=training.learning_rate, momentum=training.momentum)
    adam = torch.optim.AdamW if training.optimiser == "adamw" else torch.optim.Adam
    return adam(
        groups,
        lr=training.learning_rate,
        betas=training.betas,
        eps=training.eps,
        weight_decay=condition.weight_decay,
    )


def shaped(condition: Condition, outputs: Tensor) -> Tensor:
    """Return a network's outputs as [example, class], or [example, label, class] for several."""
    if condition.is_regression:
        return outputs.reshape(-1, condition.classes)
    return outputs.reshape(len(outputs), condition.labels, -1) if condition.labels > 1 else outputs


def make_loss(condition: Condition) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the function from a batch's outputs and labels to its mean loss."""
    pointer = condition.training.own_loss
    if pointer is None:
        return partial(_built_in_loss, condition)
    code = Code(pointer, condition.files)
    loss = code.fetch()
    return lambda outputs, labels: code.call(loss, shaped(condition, outputs), labels).mean()


def _built_in_loss(condition: Condition, outputs: Tensor, labels: Tensor) -> Tensor:
    """Only "mse" sums over the classes. A regression has no cross-entropy, and takes "mean_mse"."""
    kind = condition.training.loss
    outputs = shaped(condition, outputs)
    if condition.is_regression:
        targets = labels
    elif kind == "cross_entropy":
        return functional.cross_entropy(outputs.mT if condition.labels > 1 else outputs, labels)
    else:
        targets = functional.one_hot(labels, outputs.shape[-1]).to(outputs.dtype)
    if kind == "mse":
        return functional.mse_loss(outputs, targets, reduction="sum") / targets.shape[:-1].numel()
    return functional.mse_loss(outputs, targets)


def reference_loss(logits: Tensor, labels: Tensor, condition: Condition) -> Tensor:
    pointer = condition.training.own_loss
    with blamed(pointer, "as the loss") if pointer else nullcontext():
        return make_loss(condition)(logits, labels)


def reference_step(
    network: Network,
    optimiser: torch.optim.Optimizer,
    batch: Tensor,
    step: int,
    condition: Condition,
) -> None:
    """Take step number `step`, counted from 1, on rows of inputs with their labels."""
    training = condition.training
    optimiser.zero_grad()
    inputs, labels = inputs_and_labels(batch)
    reference_loss(network(inputs), labels, condition).backward()
    if training.clip_norm:
        nn.utils.clip_grad_norm_(network.parameters(), training.clip_norm)
    for group in optimiser.param_groups:
        group["lr"] = schedule.learning_rate_at(condition, step)
    optimiser.step()
