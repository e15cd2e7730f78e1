"""The reference: one seed's network, loss and optimiser in stock PyTorch.

It draws every seed's first weights, and every backend must match its steps.
"""

import copy
import pkgutil
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from model.task import inputs_and_labels
from observables.condition import Condition
from observables.settings import TrainingSettings
from observables.user_code import Code, Pointer

FIXED = "fixed:"
"""The prefix that marks a buffer or a frozen parameter, which the optimiser leaves alone."""
Network = Any
"""An `nn.Module` whose `forward` gives logits and whose `represent` gives representations."""


class Reference(nn.Module):
    """The paper's transformer: a pre-norm encoder of two tokens, their mean, and a linear map."""

    def __init__(self, condition: Condition) -> None:
        super().__init__()
        model = condition.model
        self.embedding = nn.Embedding(condition.tokens, model.width)
        self.position = nn.Parameter(torch.randn(2, model.width) * model.position_std)
        layers = [
            nn.TransformerEncoderLayer(
                model.width,
                model.heads,
                model.feedforward,
                dropout=0.0,
                activation=model.activation,
                batch_first=True,
                norm_first=True,
            )
            for _ in range(model.layers)
        ]
        if model.identical_layers:  # What nn.TransformerEncoder does with the layer it is given.
            layers = [copy.deepcopy(layers[0]) for _ in layers]
        self.layers = nn.Sequential(*layers)
        self.norm = nn.LayerNorm(model.width) if model.final_norm else nn.Identity()
        self.decoder = nn.Linear(model.width, condition.classes)

    def represent(self, pairs: Tensor) -> Tensor:
        return self.norm(self.layers(self.embedding(pairs) + self.position)).mean(dim=1)

    def forward(self, pairs: Tensor) -> Tensor:
        return self.decoder(self.represent(pairs))


class Quadratic(nn.Module):
    """Gromov's network of two layers (arXiv:2301.02679), with logits = W·(U[a] + V[b])²."""

    def __init__(self, condition: Condition) -> None:
        super().__init__()
        tokens, classes, width = condition.tokens, condition.classes, condition.model.width
        self.first = nn.Embedding(tokens, width)
        self.second = nn.Embedding(tokens, width)
        self.decoder = nn.Linear(width, classes, bias=False)
        for weight in self.parameters():
            nn.init.normal_(weight, std=0.5 / (2 * width) ** (1 / 3))

    def represent(self, pairs: Tensor) -> Tensor:
        return (self.first(pairs[:, 0]) + self.second(pairs[:, 1])).square()

    def forward(self, pairs: Tensor) -> Tensor:
        return self.decoder(self.represent(pairs))


def build_own_class(condition: Condition) -> Network:
    """Build the user's class. Raises `UserCodeError` if that fails or gives no usable module."""
    pointer = Pointer.parse(condition.model.kind)
    sizes = (condition.tokens, condition.classes, condition.model.width)
    code = Code(pointer, condition.files)
    with code.running(f"when built as {pointer.name}{sizes}"):
        network = code.fetch()(*sizes)
        if not (isinstance(network, nn.Module) and hasattr(network, "represent")):
            raise TypeError("it must be an nn.Module with represent(pairs) and forward(pairs)")
    if condition.files:  # Whoever calls the network later, it must find its files.
        for name in ("forward", "represent"):
            if not isinstance(method := getattr(network, name), nn.Module):
                setattr(network, name, partial(Code.call, code, method))
    return network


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
    return network


def tensors_of(network: nn.Module) -> dict[str, Tensor]:
    """Return a network's parameters and buffers by name. Untrained ones get the prefix `FIXED`."""
    named = [*network.named_parameters(), *network.named_buffers()]
    return {name if x.requires_grad else FIXED + name: x.detach() for name, x in named}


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
    return (torch.optim.AdamW if training.optimiser == "adamw" else torch.optim.Adam)(
        groups,
        lr=training.learning_rate,
        betas=training.betas,
        eps=training.eps,
        weight_decay=condition.weight_decay,
    )


def reference_loss(logits: Tensor, labels: Tensor, training: TrainingSettings) -> Tensor:
    """Return the batch's mean loss. "mse" sums over the classes, and "mean_mse" averages them."""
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
    training: TrainingSettings,
) -> None:
    """Take step number `step`, counted from 1, on rows (a, b, label)."""
    optimiser.zero_grad()
    inputs, labels = inputs_and_labels(batch)
    reference_loss(network(inputs), labels, training).backward()
    if training.clip_norm:
        nn.utils.clip_grad_norm_(network.parameters(), training.clip_norm)
    for group in optimiser.param_groups:
        group["lr"] = training.learning_rate_at(step)
    optimiser.step()
