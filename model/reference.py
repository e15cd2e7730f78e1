"""The reference: one seed's first weights, loss and built-in optimiser in stock PyTorch.

Every backend must match its steps. The networks themselves are in `networks` and `own.classes`.
"""

import pkgutil
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from model import schedule
from model.own.user_code import Code
from model.task import inputs_and_labels
from model.weights import FIXED, unstack
from observables.experiment.condition import Condition
from observables.trajectory import Checkpoint

Network = Any
"""An `nn.Module` whose `forward` gives logits and whose `represent` gives representations."""


def initial_network(condition: Condition, seed: int) -> Network:
    """Build the seed's untrained network. It is drawn on the CPU, whatever device will train it."""
    build = pkgutil.resolve_name(condition.model.architecture.builder)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        if pointer := condition.model.own_class:  # The file may seed torch as it loads.
            Code(pointer, condition.files).fetch()
        torch.default_generator.manual_seed(seed)
        network = build(condition)
        for weight in network.parameters():
            if weight.ndim == 2:
                weight.mul_(condition.model.init_scale)
    return network.double() if condition.training.precision == "fp64" else network


def restore_network(condition: Condition, checkpoint: Checkpoint, seed: int) -> Network:
    """Build one seed's network on the CPU, with a copy of its weights from the checkpoint."""
    network = initial_network(condition, seed)
    row = checkpoint.seeds.tolist().index(seed)
    weights = {name: torch.from_numpy(array) for name, array in checkpoint.weights.items()}
    put_tensors(network, unstack(weights, row, condition.model.architecture))
    return network.eval()


def tensors_of(network: nn.Module) -> dict[str, Tensor]:
    """Return a network's parameters and buffers by name. Untrained ones get the prefix `FIXED`."""
    named = [*network.named_parameters(), *network.named_buffers()]
    return {
        name if tensor.requires_grad else FIXED + name: tensor.detach() for name, tensor in named
    }


def put_tensors(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    """Copy tensors that are named as in `tensors_of` into a network."""
    for name, destination in tensors_of(network).items():
        destination.copy_(tensors[name])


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


def reference_loss(logits: Tensor, labels: Tensor, condition: Condition) -> Tensor:
    """Return the batch's mean loss. "mse" sums over the classes, and "mean_mse" averages them."""
    training = condition.training
    if pointer := training.own_loss:
        code = Code(pointer, condition.files)
        with code.running("as the loss"):
            return code.fetch()(logits, labels).mean()
    if training.loss == "cross_entropy":
        return functional.cross_entropy(logits, labels)
    targets = functional.one_hot(labels, logits.shape[-1]).to(logits.dtype)
    if training.loss == "mean_mse":
        return functional.mse_loss(logits, targets)
    return functional.mse_loss(logits, targets, reduction="sum") / len(labels)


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
