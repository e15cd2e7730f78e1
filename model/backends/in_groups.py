"""Running kernels on a CPU for a few seeds at a time, so that their numbers stay in its cache.

Small networks still go all at once, which spreads torch's overhead over the seeds.
"""

import dataclasses
from functools import partial
from typing import Any

import torch
from torch import Tensor

from model.kernels import Kernels, Scores
from model.weights import Weights, count_seeds
from observables.experiment.condition import Condition

_NUMBERS_AT_ONCE = 2**22


def on_a_cpu(kernels: Kernels, condition: Condition, device: torch.device) -> Kernels:
    """Return the kernels, changed to work in groups if the device is a CPU."""
    if device.type != "cpu":
        return kernels
    activations = condition.model.architecture.activations_per_example(condition.dimensions)
    groups_of = partial(_groups, activations)

    def step(weights: Weights, *arguments: Any) -> Tensor:
        *slots, batch, rates = arguments
        state = (weights, *slots)
        groups = groups_of(weights, batch.shape[1])

        def step_group(group: slice) -> Tensor:
            of_group = [_rows(tensors, group) for tensors in state]
            return kernels.step(*of_group, batch[group], rates)

        if len(groups) == len(batch) == 2 and _is_one_seed_twice(weights, batch):
            norm = step_group(groups[0])
            for tensors in state:
                for tensor in tensors.values():
                    tensor[1] = tensor[0]
            return torch.cat([norm, norm])
        return torch.cat([step_group(group) for group in groups])

    def evaluate(weights: Weights, prepared: None, examples: Tensor) -> Scores:
        groups = groups_of(weights, len(examples))
        parts = [kernels.evaluate(_rows(weights, group), prepared, examples) for group in groups]
        return Scores(
            losses=torch.cat([part.losses for part in parts]),
            correct=torch.cat([part.correct for part in parts]),
            pooled=torch.cat([part.pooled for part in parts]),
        )

    return dataclasses.replace(kernels, step=step, evaluate=evaluate)


def _groups(numbers_per_example: int, weights: Weights, examples: int) -> list[slice]:
    """Divide the seeds. Either all groups have one seed or none has, as those round differently."""
    seeds = count_seeds(weights)
    parameters = sum(weight.numel() for weight in weights.values()) // seeds
    numbers_per_seed = examples * numbers_per_example + parameters
    seeds_at_once = max(1, _NUMBERS_AT_ONCE // numbers_per_seed)
    count = max(1, seeds // seeds_at_once)
    return [slice(seeds * index // count, seeds * (index + 1) // count) for index in range(count)]


def _is_one_seed_twice(weights: Weights, batch: Tensor) -> bool:
    """Tell whether the two rows are those of a lone seed, which an ensemble carries twice."""
    return all(torch.equal(tensor[0], tensor[1]) for tensor in (batch, *weights.values()))


def _rows(tensors: Weights, rows: slice) -> Weights:
    return {name: tensor[rows] for name, tensor in tensors.items()}
