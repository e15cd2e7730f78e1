"""Running kernels on a CPU for a few seeds at a time, so that their numbers stay in its cache.

Small networks still go all at once, which spreads torch's overhead over the seeds.
"""

import dataclasses
from functools import partial
from typing import Any

import torch
from torch import Tensor

from model.kernels import Kernels
from model.network import Scores, Weights
from observables.experiment.condition import Condition

_NUMBERS_AT_ONCE = 2**22


def on_a_cpu(kernels: Kernels, condition: Condition, device: torch.device) -> Kernels:
    """Return the kernels, changed to work in groups if the device is a CPU."""
    if device.type != "cpu":
        return kernels
    groups = partial(
        _groups, condition.model.architecture.activations_per_example(condition.dimensions)
    )

    def step(w: Weights, *arguments: Any) -> Tensor:
        *slots, batch, rates = arguments
        state, parts = (w, *slots), groups(w, batch.shape[1])
        if is_lone := len(parts) == len(batch) == 2 and _is_one_seed_twice(w, batch):
            parts = parts[:1]
        norms = [kernels.step(*(_of(x, part) for x in state), batch[part], rates) for part in parts]
        for tensor in (x for each in state for x in each.values()) if is_lone else ():
            tensor[1] = tensor[0]
        return torch.cat(norms * (1 + is_lone))

    def gradients(w: Weights, batch: Tensor) -> Weights:
        assert kernels.gradients
        parts = [kernels.gradients(_of(w, x), batch[x]) for x in groups(w, batch.shape[1])]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def evaluate(w: Weights, prepared: None, examples: Tensor) -> Scores:
        parts = [kernels.evaluate(_of(w, x), prepared, examples) for x in groups(w, len(examples))]
        return Scores(*map(torch.cat, zip(*parts, strict=True)))

    return dataclasses.replace(kernels, step=step, gradients=gradients, evaluate=evaluate)


def _groups(numbers_per_example: int, w: Weights, examples: int) -> list[slice]:
    """Divide the seeds. Either all groups have one seed or none has, as those round differently."""
    seeds = len(next(iter(w.values())))
    numbers = examples * numbers_per_example + sum(x.numel() for x in w.values()) // seeds
    count = max(1, seeds // max(1, _NUMBERS_AT_ONCE // numbers))
    return [slice(seeds * index // count, seeds * (index + 1) // count) for index in range(count)]


def _is_one_seed_twice(w: Weights, batch: Tensor) -> bool:
    """Tell whether the two rows are those of a lone seed, which an ensemble carries twice."""
    return all(torch.equal(x[0], x[1]) for x in (batch, *w.values()))


def _of(tensors: Weights, rows: slice) -> Weights:
    return {name: x[rows] for name, x in tensors.items()}
