"""The usual ways to train an ensemble in PyTorch, against which the benchmark sets ours.

They take the same steps and the same full logs as our trainer.
"""

from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor, func, nn
from torch.nn import functional

from model import task
from model.networks import Perceptron, Quadratic, Transformer
from model.reference import Network, initial_network, make_optimiser, reference_step
from observables import fourier, spectrum
from observables.experiment.condition import Condition

Interval = Callable[[], None]
"""A function that takes every seed through `log_every` steps and one log."""

_CHUNK = {"cpu": 1_024, "cuda": 8_192}


class _OneHot(Quadratic):
    """The quadratic network as it is published: its first layer multiplies one-hot inputs."""

    def represent(self, pairs: Tensor) -> Tensor:
        a, b = functional.one_hot(pairs, self.first.num_embeddings).float().unbind(dim=1)
        return (a @ self.first.weight + b @ self.second.weight).square()


class _LookUpPerceptron(Perceptron):
    """The MLP with an embedding in place of the product with one-hot inputs."""

    def __init__(self, condition: Condition) -> None:
        super().__init__(condition)
        self.hidden[0] = nn.Embedding(2 * condition.tokens, condition.model.width)
        self.bias = nn.Parameter(torch.zeros(condition.model.width))

    def represent(self, inputs: Tensor) -> Tensor:
        table, *layers = self.hidden
        x = self.activation(table(inputs[:, 0]) + table(inputs[:, 1] + self.tokens) + self.bias)
        for layer in layers:
            x = self.activation(layer(x))
        return x


_OTHER_FORMS = {("quadratic", False): _OneHot, ("mlp", True): _LookUpPerceptron}
"""What a plain loop trains in place of the reference, by kind and by whether it looks rows up."""


def plain_loop(
    condition: Condition, seeds: int, device: torch.device, look_up: bool = False
) -> Interval:
    """Train as a researcher would write it: with stock modules, one seed at a time, in fp32."""
    examples = torch.from_numpy(task.examples(condition)).to(device)
    networks = [initial_network(condition, seed).to(device) for seed in range(seeds)]
    if form := _OTHER_FORMS.get((condition.model.kind, look_up)):
        networks = [form(condition).to(device) for _ in range(seeds)]
    for network in networks:
        if isinstance(network, Transformer):
            layer = cast(nn.TransformerEncoderLayer, network.layers[0])
            encoder = nn.TransformerEncoder(layer, len(network.layers), enable_nested_tensor=False)
            network.layers = nn.Sequential(encoder)
    optimisers = [make_optimiser(network, condition) for network in networks]
    training = condition.training
    train_size, _, _ = condition.split_sizes

    def interval() -> None:
        for network, optimiser in zip(networks, optimisers, strict=True):
            network.train()
            for step in range(training.log_every):
                if training.sampling == "full":
                    batch = examples[:train_size]
                else:
                    rows = torch.randint(train_size, (training.batch_size,), device=device)
                    batch = examples[rows]
                reference_step(network, optimiser, batch, step + 1, condition)
            network.eval()
            weights = {name: weight[None] for name, weight in network.state_dict().items()}
            _log(condition, examples, weights, partial(_represent_as_ensemble, network))

    return interval


def _represent_as_ensemble(network: Network, inputs: Tensor) -> Tensor:
    return network.represent(inputs)[None]


def vmap_ensemble(condition: Condition, seeds: int, device: torch.device) -> Interval:
    """Train by `torch.func`'s recipe for ensembles: stacked weights, `vmap` and one AdamW."""
    examples = torch.from_numpy(task.examples(condition)).to(device)
    networks = [initial_network(condition, seed).to(device) for seed in range(seeds)]
    weights, _ = func.stack_module_state(networks)
    template = initial_network(condition, 0).to("meta")
    training = condition.training
    template.forward = template.represent
    optimiser = torch.optim.AdamW(
        weights.values(), training.learning_rate, weight_decay=condition.weight_decay
    )

    def of_one_seed(tensors: dict[str, Tensor], pairs: Tensor) -> Tensor:
        return func.functional_call(template, tensors, (pairs,))

    def represent(pairs: Tensor, seed_axis: int | None = None) -> Tensor:
        # The fused attention kernels have no batching rule on every device.
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return func.vmap(of_one_seed, (0, seed_axis))(weights, pairs)

    def interval() -> None:
        for _ in range(training.log_every):
            size = (seeds, training.batch_size)
            batch = examples[torch.randint(condition.split_sizes[0], size, device=device)]
            inputs, labels = task.inputs_and_labels(batch)
            logits = _decode(weights, represent(inputs, 0))
            optimiser.zero_grad()
            mean_loss = functional.cross_entropy(logits.flatten(0, 1), labels.flatten())
            (seeds * mean_loss).backward()
            optimiser.step()
        _log(condition, examples, weights, represent)

    return interval


def _decode(weights: dict[str, Tensor], pooled: Tensor) -> Tensor:
    if "decoder.bias" not in weights:
        return pooled @ weights["decoder.weight"].mT
    return torch.baddbmm(weights["decoder.bias"][:, None], pooled, weights["decoder.weight"].mT)


@torch.no_grad()
def _log(
    condition: Condition,
    examples: Tensor,
    weights: dict[str, Tensor],
    represent: Callable[[Tensor], Tensor],
) -> list[np.ndarray]:
    """Measure each seed's losses, accuracies, weight norm, spectrum and Fourier probe."""
    chunk = _CHUNK[examples.device.type]
    rules = condition.observables
    train, probe, test = examples.split(list(condition.split_sizes))
    measured = []
    for rows in (train, test):
        totals = []
        for part in rows.split(chunk):
            inputs, labels = task.inputs_and_labels(part)
            logits = _decode(weights, represent(inputs))
            labels = labels.expand(len(logits), -1)
            losses = functional.cross_entropy(
                logits.flatten(0, 1), labels.flatten(), reduction="none"
            )
            correct = logits.argmax(-1) == labels
            totals.append(torch.stack([losses.view_as(labels), correct]).sum(-1))
        measured.append(torch.stack(totals).sum(0) / len(rows))
    squares = [weight.square().flatten(1).sum(1) for weight in weights.values()]
    measured.append(torch.stack(squares).sum(0).sqrt())
    probe_inputs, _ = task.inputs_and_labels(probe)
    pooled = torch.cat([represent(part) for part in probe_inputs.split(chunk)], dim=1).double()
    pooled -= pooled.mean(dim=1, keepdim=True)
    covariance = (pooled.mT @ pooled / (len(probe) - 1)).cpu().numpy()
    embedding = weights[cast(str, condition.model.architecture.fourier_weight)]
    if embedding.shape[1:] == (condition.features, 2 * condition.p):  # It multiplies one-hots.
        embedding = embedding.mT
    power = torch.fft.rfft(embedding[:, : condition.p], dim=1).abs().square().sum(-1).cpu().numpy()
    return [
        *(values.cpu().numpy() for values in measured),
        spectrum.normalised_spectrum(covariance, rules.ridge),
        fourier.top_frequency_share(power, condition.p, rules.fourier_modes),
    ]
