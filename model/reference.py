"""One seed's network and optimiser in stock PyTorch, which the fast path must match."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from observables.settings import Condition, TrainingSettings


class Reference(nn.Module):
    def __init__(self, condition: Condition) -> None:
        super().__init__()
        model = condition.model
        self.embedding = nn.Embedding(condition.p, model.width)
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
        self.decoder = nn.Linear(model.width, condition.p)

    def represent(self, pairs: Tensor) -> Tensor:
        return self.norm(self.layers(self.embedding(pairs) + self.position)).mean(dim=1)

    def forward(self, pairs: Tensor) -> Tensor:
        return self.decoder(self.represent(pairs))


def initial_network(condition: Condition, seed: int) -> Reference:
    """The seed's network before training. It is drawn on the CPU, whatever will train it."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        network = Reference(condition)
        for weight in network.parameters():
            if weight.ndim == 2:
                weight.mul_(condition.model.init_scale)
    return network


def decay_of(weight: Tensor, condition: Condition) -> float:
    decays = condition.training.decay == "all" or weight.ndim == 2
    return condition.weight_decay if decays else 0.0


def make_optimiser(network: Reference, condition: Condition) -> torch.optim.AdamW:
    training = condition.training
    decays: dict[float, list[Tensor]] = {}
    for weight in network.parameters():
        decays.setdefault(decay_of(weight, condition), []).append(weight)
    groups = [{"params": weights, "weight_decay": decay} for decay, weights in decays.items()]
    return torch.optim.AdamW(
        groups,
        lr=training.learning_rate,
        betas=training.betas,
        eps=training.eps,
        weight_decay=condition.weight_decay,
    )


def reference_loss(logits: Tensor, labels: Tensor, training: TrainingSettings) -> Tensor:
    if training.loss == "cross_entropy":
        return functional.cross_entropy(logits, labels)
    targets = functional.one_hot(labels, logits.shape[-1]).to(logits.dtype)
    return functional.mse_loss(logits, targets, reduction="sum") / len(labels)


def reference_step(
    network: Reference,
    optimiser: torch.optim.Optimizer,
    batch: Tensor,
    step: int,
    training: TrainingSettings,
) -> None:
    """Take step number `step`, counted from 1, on rows (a, b, label)."""
    optimiser.zero_grad()
    reference_loss(network(batch[:, :2]), batch[:, 2], training).backward()
    if training.clip_norm:
        nn.utils.clip_grad_norm_(network.parameters(), training.clip_norm)
    for group in optimiser.param_groups:
        group["lr"] = training.learning_rate * min(1, step / max(1, training.warmup_steps))
    optimiser.step()
